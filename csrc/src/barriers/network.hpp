// A barrier model's metadata and tensors, checked, and folded with a strain into the kernel's tables.
#pragma once

#include "barriers/geometry.hpp"
#include "io/json.hpp"
#include "vacform/model.hpp"

namespace vacform::barriers {

struct Range {
    double low, high;
};

/// The ranges of the training data.
struct Domain {
    Range lattice_constant; ///< Å: the cube root of the strained cube's volume
    double distortion;      ///< the largest norm of Green's strain at constant volume
    std::vector<Range> fractions;
    int max_cluster_size;
};

class Network {
public:
    /// Throws `Error` unless the metadata and the tensors are those of a barrier model. `model` must outlive this.
    explicit Network(const Model& model);

    /// Fills `values`, and returns tables that point into them and into this. `strain` is Green's, on the cubic axes.
    Tables fold(const lattice::Matrix& strain, std::vector<float>& values) const;

    const Model& model;
    lattice::Kind kind;
    double constant; ///< Å
    Domain domain;
    HopGeometry geometry;

private:
    Network(const Model& model, const Json& metadata);
};

} // namespace vacform::barriers
