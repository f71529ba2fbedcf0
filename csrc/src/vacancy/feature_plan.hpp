// The parts of a feature builder that are the same on every device.
#pragma once

#include "vacancy/math/features.hpp"
#include "vacform/features.hpp"

namespace vacform {

ValidityCheck make_validity_check(const Geometry& geometry);

/// Checks `deformation`, which only Deep Sets models take.
StrainSource make_strain_source(Architecture architecture, const Geometry& geometry, const Deformation& deformation);

/// Checks that `table` is [knots][functions], finite, and zero in its last row.
void check_basis(const Tensor& table, const std::string& name);

/// Appends to `values` a table of `parts` parts that spans the distances from `closest` to `limit`.
/// `rows` is [parts][knots][width], and `width` a multiple of `lanes`.
RadialTable append_table(std::vector<float>& values, const std::vector<float>& rows, int parts, int width,
                         double closest, double limit);

/// A checked `FeatureSpec`, and the output arrays of the last batch.
class FeaturePlan {
public:
    /// The two functions manage the memory of the builder's device.
    FeaturePlan(const FeatureSpec& spec, void* (*allocate)(std::size_t), void (*release)(void*));

    const Architecture architecture;
    std::vector<float> values;
    FeatureParameters parameters; ///< points to `values`, until a GPU builder points it to a copy

    /// Makes the arrays for `count` rows of `rows.slots` slots, and points `rows` to them.
    std::vector<Array> make_arrays(std::int64_t count, FeatureRows& rows);

private:
    struct Block {
        std::shared_ptr<void> data;
        std::size_t bytes = 0;
    };

    void* (*allocate_)(std::size_t);
    void (*release_)(void*);
    std::map<std::string, Block> blocks_;
};

/// Checks that `sites` are among the `owned` atoms of the last call of `FeatureBuilder::bin`.
void check_sites(const std::int32_t* sites, std::int32_t count, std::int32_t owned);

} // namespace vacform
