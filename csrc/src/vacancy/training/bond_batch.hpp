#pragma once

#include "geometry/images.hpp"
#include "vacancy/cpu/kernel_context.hpp"
#include "vacancy/training/kernels.hpp"
#include "vacform/model.hpp"

#include <vector>

namespace vacform::training {

/// The bonds that a two-hop network reads for selected sites of several structures.
/// It has a row for each site, and for each atom in a site's shell.
class BondBatch {
public:
    struct Cell {
        Structure structure;
        const std::int32_t* sites;
        std::int32_t site_count;
    };

    /// The shape of a table [centres][neighbours][knots][2][width]. The first two are each 1, or the number of species.
    struct Shape {
        int centres, neighbours, knots, width;
    };

    /// Every atom must be of one of the `species_count` species.
    BondBatch(const Geometry& geometry, int species_count, const std::vector<Cell>& cells);

    /// The kernels of the vector path that was selected at construction.
    const Kernels& kernels() const { return kernels_; }

    std::int32_t rows() const { return static_cast<std::int32_t>(own_species_.size()); }
    const std::vector<std::int32_t>& species() const { return own_species_; } ///< by row
    const std::vector<std::int32_t>& centres() const { return centres_; }     ///< each site's row

    NeighbourSums make_neighbour_sums(const float* table, const Shape& shape, bool octupoles) const;

    /// The caller fills in the arrays from `scales` on.
    ShellSums make_shell_sums(const float* table, const Shape& shape, bool quadrupoles) const;

private:
    void add_cell(const Cell& cell, KernelContext& context, Images& images);
    void append_rows(const std::vector<Request>& requests, KernelContext& context);
    void grow_buffers(std::int64_t capacity, std::int64_t copy_count = 0);
    BondRows view() const;
    Table make_table(const float* values, const Shape& shape, double limit) const;

    const Kernels& kernels_ = select_kernels();
    Geometry geometry_;
    int species_count_;
    std::int32_t max_bonds_ = 0;
    std::int64_t capacity_ = 0; ///< for bonds
    Buffer<float> floats_;
    Buffer<std::int32_t> integers_;
    std::vector<std::int64_t> start_{0};
    std::vector<std::int32_t> shell_, own_species_, centres_;
};

} // namespace vacform::training
