// The neighbour search on the device.
//
// Only one candidate in seven is a neighbour, so the threads of a warp diverge. One kernel therefore only builds the
// lists, and the arithmetic kernels iterate over them without divergence.
#pragma once

#include "vacancy/gpu/bins.hpp"
#include "vacancy/math/site.hpp"

#include <algorithm>

namespace vacform::VACFORM_RUNTIME {

/// Calls `visit(sorted_index)` for each other atom within `cutoff` of the owned atom `centre`, plus a rounding margin.
template <class Visit>
VACFORM_KERNEL void search_neighbours(const DeviceBinView& bins, std::int32_t centre, float cutoff,
                                      const Visit& visit) {
    const Point origin = bins.points[centre];
    const std::int32_t centre_bin = bins.bin[bins.atom[centre]];
    const std::int64_t key = bins.keys ? static_cast<std::int64_t>(bins.keys[centre_bin]) : centre_bin;
    const float cutoff_squared = cutoff * cutoff * 1.0001f;
    for (int range = 0; range < (bins.keys ? 27 : 9); ++range) {
        const std::int64_t first = bins.keys ? bins.find(bins.grid.get_row_start(key, range / 3) + range % 3)
                                             : bins.grid.get_row_start(key, range);
        const std::int32_t end = bins.start[first + (bins.keys ? 1 : 3)];
        for (std::int32_t sorted_index = bins.start[first]; sorted_index < end; ++sorted_index) {
            const Point point = bins.points[sorted_index];
            const Vector3<float> vector = compute_displacement(point, origin);
            if (dot(vector, vector) < cutoff_squared && sorted_index != centre) visit(sorted_index);
        }
    }
}

/// The results of `search` for some rows.
struct NeighbourLists {
    std::int32_t* sorted_indices; ///< [rows][capacity]
    std::int32_t* counts;         ///< a row with more than `capacity` is searched again each time that it is read
    std::int32_t capacity;
    float cutoff;

    VACFORM_KERNEL void fill(const DeviceBinView& bins, std::int32_t row, std::int32_t centre) const {
        std::int32_t *own = sorted_indices + std::int64_t{row} * capacity, count = 0;
        search_neighbours(bins, centre, cutoff, [&](std::int32_t sorted_index) {
            if (count < capacity) own[count] = sorted_index;
            ++count;
        });
        counts[row] = count;
    }

    /// Calls `visit(sorted_index, species, bond)` for each neighbour of a known species.
    template <class Visit>
    VACFORM_KERNEL NeighbourStatistics for_each_neighbour(const DeviceBinView& bins, std::int32_t row,
                                                          std::int32_t centre, float closest,
                                                          const Visit& visit) const {
        const Point origin = bins.points[centre];
        NeighbourStatistics statistics{0, false, origin.species != unknown_species};
        const auto visit_candidate = [&](std::int32_t sorted_index) {
            const Point point = bins.points[sorted_index];
            const Bond<float> bond = make_bond(compute_displacement(point, origin));
            if (!(bond.length < cutoff)) return;
            if (point.species == unknown_species) {
                statistics.complete = false;
                return;
            }
            ++statistics.neighbours;
            statistics.has_close_neighbour |= bond.length < closest;
            visit(sorted_index, point.species, bond);
        };
        const std::int32_t *own = sorted_indices + std::int64_t{row} * capacity, count = counts[row];
        if (count > capacity)
            search_neighbours(bins, centre, cutoff, visit_candidate);
        else
            for (int k = 0; k < count; ++k) visit_candidate(own[k]);
        return statistics;
    }
};

/// The capacity for the neighbours of any site that can be answered, capped at 160.
inline std::int32_t get_list_capacity(const ValidityCheck& validity) {
    return round_up(std::min(validity.max_neighbours, 160));
}

/// Lists the neighbours of the owned atoms among consecutive sorted indices.
struct ListNeighbours {
    DeviceBinView bins;
    NeighbourLists lists;
    std::int32_t first;

    VACFORM_KERNEL void operator()(std::int64_t index) const {
        const auto row = static_cast<std::int32_t>(index);
        if (bins.atom[first + row] < bins.owned) lists.fill(bins, row, first + row);
    }
};

} // namespace vacform::VACFORM_RUNTIME
