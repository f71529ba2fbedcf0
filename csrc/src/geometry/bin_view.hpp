#pragma once

#include "math/space.hpp"

namespace vacform {

/// `std::lower_bound` without branches, for `count` of at least 1.
template <class T>
VACFORM_SHARED std::int32_t find_lower_bound(const T* sorted, std::int32_t count, T value) {
    std::int32_t first = 0;
    for (; count > 1; count -= count / 2) first += (sorted[first + count / 2 - 1] < value) * (count / 2);
    return first + (sorted[first] < value);
}

/// Atoms sorted by bin, and by the caller's index within a bin, so that owned atoms come first there.
/// An atom's index in that order is its sorted index.
struct BinView {
    Grid grid;
    const Point* points;       ///< by sorted index; `max_lanes` more may be read past the end
    const std::int32_t* atom;  ///< the caller's index, by sorted index
    const std::int32_t* start; ///< the first sorted index of each bin, and of the atoms outside the grid
    const std::int64_t* keys;  ///< the key of each bin if only occupied ones are kept, else null
    std::int32_t bins, owned;

    struct Range {
        std::int32_t begin, end;
    };

    /// The first of the occupied bins whose key is at least `key`.
    VACFORM_SHARED std::int32_t find_occupied_bin(std::int64_t key) const { return find_lower_bound(keys, bins, key); }

    /// The bin of the atom at `sorted_index`.
    VACFORM_SHARED std::int32_t find_bin(std::int32_t sorted_index) const {
        return find_lower_bound(start, bins + 1, sorted_index + 1) - 1;
    }

    /// The sorted indices of one of the 9 rows of bins around a bin that holds an owned atom.
    VACFORM_SHARED Range get_row_range(std::int32_t bin, int row) const {
        if (!keys) {
            const std::int64_t first = grid.get_row_start(bin, row);
            return {start[first], start[first + 3]};
        }
        const std::int64_t first_key = grid.get_row_start(keys[bin], row);
        const std::int32_t first = find_occupied_bin(first_key);
        std::int32_t last = first;
        while (last < bins && keys[last] < first_key + 3) ++last;
        return {start[first], start[last]};
    }
};

} // namespace vacform
