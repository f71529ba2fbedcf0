// A decorated lattice under a `local` model: its sites' energies, and swap Monte Carlo with local updates.
#pragma once

#include "lattice_energy/local_model.hpp"
#include "vacform/random.hpp"

#include <memory>

namespace vacform::lattice_energy {

/// Over the trial swaps of one run. Energies are in eV.
struct Averages {
    double energy, variance, acceptance;
};

/// Energies exclude the elements' reference energies, which are in the metadata and which no swap changes.
class Decoration {
public:
    /// `species` has one entry for each site of `grid`.
    Decoration(std::shared_ptr<const LocalModel> model, const lattice::SiteGrid& grid,
               std::vector<std::uint8_t> species);

    const std::vector<std::uint8_t>& species() const { return species_; }

    /// Each cluster's energy is shared equally among its sites.
    std::vector<double> compute_site_energies();

    /// The sum of `compute_site_energies`, updated incrementally by swaps.
    double energy();

    /// Runs Metropolis trials at `thermal_energy` = kT. Each proposes to swap two unlike atoms at any distance.
    Averages swap(std::int64_t trials, double thermal_energy, Random& random);

    /// The sites in order of species. Trials are drawn from this list, so a checkpoint needs its exact order.
    const std::vector<std::int32_t>& sorted_sites() const { return sorted_; }

    /// Continues a run whose species the constructor got, from that run's `sorted_sites` and `energy`.
    void restore(std::vector<std::int32_t> sorted_sites, double total_energy);

private:
    using Weights = std::array<std::vector<float>, max_cluster_sites + 1>; ///< one for each of the model's terms

    template <int Size>
    double sum_terms(const std::uint8_t* neighbour_species, const Weights& weights) const;
    double sum_clusters(std::int32_t site, const Weights& weights);
    double exchange_species(std::int32_t one, std::int32_t other);
    void evaluate_networks(const std::int32_t* sites, int count, float* energies);

    std::shared_ptr<const LocalModel> model_;
    lattice::Stencil environment_, cluster_stencil_;
    Kernel* kernel_;
    Weights site_weights_, image_weights_;
    std::vector<std::uint8_t> species_, gathered_;
    std::vector<float> networks_, workspace_, trial_;
    std::vector<std::int32_t> affected_;
    std::vector<std::int32_t> sorted_, starts_; ///< the sites in order of species, and where each species starts
    std::optional<double> energy_;
};

} // namespace vacform::lattice_energy
