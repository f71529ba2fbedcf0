// Validation of positions and cells, and construction of grids and reduced cells, for both CPU and GPU.
#pragma once

#include "math/space.hpp"
#include "vacform/atoms.hpp"

namespace vacform {

void check_cutoff(double cutoff);
void check_counts(const AtomView& atoms);

/// Throws the `Error` for an atom whose position is not usable or whose species is out of range.
[[noreturn]] void reject_atom(std::int64_t index, const double* position, std::int32_t species, int species_count);

[[noreturn]] void reject_density(const Grid& grid, std::int64_t occupancy);

VACFORM_SHARED bool is_usable(const double* position, std::int32_t species, int species_count) {
    return is_usable(position) && species >= unknown_species && species < species_count;
}

/// The grid for owned atoms between the corners `low` and `high`.
Grid make_grid(const double* low, const double* high, double cutoff);

/// Whether to store only the occupied bins, so that memory does not grow with empty space.
inline bool is_sparse(const Grid& grid, std::int64_t atoms) { return grid.count_bins() > atoms + 4096; }

/// Checks and reduces a structure's cell.
ReducedCell reduce_cell(const Structure& structure, double cutoff);

/// Throws `Error` if `images` exceeds the limit, which only a degenerate cell does.
void check_image_count(std::int64_t atoms, std::int64_t images);

} // namespace vacform
