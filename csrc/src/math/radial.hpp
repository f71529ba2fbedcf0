// Radial functions as tables that are read by linear interpolation.
#pragma once

#include "math/scalar.hpp"

namespace vacform {

/// Each row holds `width` values and then their `width` steps to the next row. The last row is zero.
/// A table with one part for each species, or each pair of species, stores the parts consecutively.
struct RadialTable {
    std::int32_t values; ///< the offset of the first row
    std::int32_t knots, width;
    float closest, knots_per_length;

    VACFORM_SHARED std::int32_t zero_row() const { return values + (knots - 1) * 2 * width; }

    /// Returns the offset of the row at or before `length` in part `part`, and sets the interpolation weight
    /// `fraction`.
    template <class T, class Index>
    VACFORM_SHARED Index locate(const T& length, const Index& part, T& fraction) const {
        const T knot_position =
            minimum(maximum((length - closest) * knots_per_length, 0.0f), static_cast<float>(knots - 1));
        const Index knot = truncate(knot_position);
        fraction = knot_position - to_float(knot);
        return (part * knots + knot) * (2 * width) + values;
    }
};

/// Interpolates a vector of channels in one row of a table with `width` channels.
template <class Channels>
VACFORM_SHARED Channels interpolate(const float* row, int width, const Channels& fraction) {
    return Channels::load(row) + Channels::load(row + width) * fraction;
}

} // namespace vacform
