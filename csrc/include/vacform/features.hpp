// The networks' inputs as arrays, for training and for networks that run outside the core.
// docs/reference/model-format.md defines each array.
#pragma once

#include "vacform/evaluator.hpp"
#include "vacform/model.hpp"

namespace vacform {

/// The parameters that features depend on. It holds no weights.
struct FeatureSpec {
    Architecture architecture = Architecture::two_hop;
    Geometry geometry;
    std::int32_t species_count = 0;
    Tensor basis;            ///< two-hop only: [knots][functions]
    Tensor shell_basis;      ///< two-hop only: [knots][functions]
    Deformation deformation; ///< Deep Sets only
};

/// A contiguous row-major array in the memory of the builder's device, valid for as long as `data` is held.
struct Array {
    enum Type { float32, int32, boolean };

    std::string name;
    Type type;
    std::vector<std::int64_t> shape;
    std::shared_ptr<void> data;
};

/// Bins atoms once, then computes the features of any batch of the owned ones.
class FeatureBuilder {
public:
    virtual ~FeatureBuilder() = default;

    /// Checks and copies `atoms`, which are in host memory.
    virtual void bin(const AtomView& atoms, int threads) = 0;

    /// Computes one row for each of the owned atoms `sites[0..count)`. The memory of released arrays is reused.
    virtual std::vector<Array> rows(const std::int32_t* sites, std::int32_t count, int threads) = 0;
};

std::unique_ptr<FeatureBuilder> make_feature_builder(const FeatureSpec& spec, Device device = {});

/// Each owned atom with each other atom, ghosts included, that is nearer than a cutoff. Sorted by `centre`.
struct Pairs {
    std::vector<std::int32_t> centre, neighbour;
};

/// `atoms.species` must be all zero.
Pairs find_neighbour_pairs(const AtomView& atoms, double cutoff);

} // namespace vacform
