// A `local` model's metadata and tensors, checked and arranged for evaluation.
#pragma once

#include "lattice_energy/kernel.hpp"
#include "vacform/lattice.hpp"
#include "vacform/model.hpp"

namespace vacform::lattice_energy {

constexpr int max_element_count = 16, max_cluster_sites = 4, cluster_shells = 8, network_shells = 2;

/// A cluster that has the centre among its sites.
struct Term {
    std::array<std::uint8_t, max_cluster_sites> sites; ///< indices into `LocalModel::cluster_sites`
    std::int32_t table;                                ///< an offset into `LocalModel::values`
};

struct LocalModel {
    /// Throws `Error` unless the metadata and the tensors are those of a `local` model.
    explicit LocalModel(const Model& model);
    LocalModel(const LocalModel&) = delete;

    lattice::Kind kind;
    std::vector<lattice::Offset> environment;   ///< the centre, and the neighbours that the network reads
    std::vector<lattice::Offset> cluster_sites; ///< the centre, and the sites that share a cluster with it
    std::array<std::vector<Term>, max_cluster_sites + 1> terms; ///< by their number of sites
    std::vector<float> values;
    SiteNetwork network;

private:
    std::int32_t append_tensor(const Model& model, const std::string& name, const std::vector<std::size_t>& shape);
    void add_orbit(const Model& model, const std::string& name);
};

} // namespace vacform::lattice_energy
