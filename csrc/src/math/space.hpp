// Positions, bins and periodic images.
#pragma once

#include "math/scalar.hpp"

namespace vacform {

/// The maximum absolute coordinate, in Å. It keeps the number of bins within 64 bits.
constexpr double max_coordinate = 4e6;

/// The step of a `Point`'s coordinates, 2^-22 Å.
constexpr float point_unit = 1.0f / (1 << 22);

VACFORM_SHARED bool is_usable(const double* position) {
    return fabs(position[0]) <= max_coordinate && fabs(position[1]) <= max_coordinate &&
           fabs(position[2]) <= max_coordinate;
}

/// A position in fixed point, modulo 1024 Å. Nearby atoms' differences are equally precise in a box of any size.
struct alignas(16) Point {
    std::int32_t x, y, z, species;
};

VACFORM_SHARED std::int32_t to_fixed_point(double coordinate) {
    // Doubles of this size are spaced by `point_unit`, so the sum's low bits are the answer.
    return static_cast<std::int32_t>(bit_cast<std::uint64_t>(coordinate + 1.5 * (1 << 30)));
}

VACFORM_SHARED Point make_point(const double* position, std::int32_t species) {
    return {to_fixed_point(position[0]), to_fixed_point(position[1]), to_fixed_point(position[2]), species};
}

/// The vector from `centre` to one point or to eight, in Å.
template <class Points>
VACFORM_SHARED auto compute_displacement(const Points& to, const Point& centre) {
    return Vector3<decltype(to_float(to.x))>{to_float(wrapping_difference(to.x, centre.x)) * point_unit,
                                             to_float(wrapping_difference(to.y, centre.y)) * point_unit,
                                             to_float(wrapping_difference(to.z, centre.z)) * point_unit};
}

template <class T>
struct Bond {
    Vector3<T> direction; ///< zero between coincident atoms
    T length;
};

template <class T>
VACFORM_SHARED Bond<T> make_bond(const Vector3<T>& vector) {
    const T length = square_root(dot(vector, vector));
    const T inverse = 1.0f / maximum(length, 1e-12f);
    return {{vector.x * inverse, vector.y * inverse, vector.z * inverse}, length};
}

/// Cubic bins, no smaller than the cutoff, that cover the owned atoms and one more layer on each side.
struct Grid {
    static constexpr std::int64_t outside = -1;

    double low[3]; ///< the corner of bin (1, 1, 1)
    double inverse_side;
    std::int64_t size[3];
    std::int32_t max_occupancy; ///< the maximum number of atoms in a bin

    VACFORM_SHARED std::int64_t count_bins() const { return size[0] * size[1] * size[2]; }

    /// The linear index of a position's bin, with x varying fastest.
    VACFORM_SHARED std::int64_t compute_key(const double* position) const {
        std::int64_t key = 0;
        VACFORM_UNROLL
        for (int axis = 2; axis >= 0; --axis) {
            const double along = (position[axis] - low[axis]) * inverse_side + 1.0;
            const auto bin = static_cast<std::int64_t>(along);
            if (along < 0 || bin >= size[axis]) return outside;
            key = key * size[axis] + bin;
        }
        return key;
    }

    /// The 27 bins around `key` are 9 rows of 3 consecutive keys. This is the first key of a row.
    VACFORM_SHARED std::int64_t get_row_start(std::int64_t key, int row) const {
        return key - 1 + (row % 3 - 1) * size[0] + (row / 3 - 1) * size[0] * size[1];
    }
};

/// Which lattice translation brings an atom into the cell, and how many images it needs on each side.
struct ImageRange {
    std::int32_t shift[3];
    std::uint8_t below[3], above[3];
    std::uint8_t padding[2]; ///< named so that it is written: compute-sanitizer would report reading it otherwise

    VACFORM_SHARED int count_copies(int axis) const { return below[axis] + 1 + above[axis]; }
    VACFORM_SHARED int count_images() const { return count_copies(0) * count_copies(1) * count_copies(2) - 1; }
};

/// A reduced cell. The entries of open directions are zero.
struct ReducedCell {
    double vectors[3][3];
    double duals[3][3]; ///< duals[i] . vectors[j] is 1 if i == j, else 0
    double cutoff[3];   ///< the cutoff, in fractional coordinates

    VACFORM_SHARED ImageRange compute_image_range(const double* position) const {
        ImageRange image_range{};
        VACFORM_UNROLL
        for (int axis = 0; axis < 3; ++axis) {
            if (cutoff[axis] == 0) continue;
            const double* dual = duals[axis];
            const double along = position[0] * dual[0] + position[1] * dual[1] + position[2] * dual[2];
            auto cells = static_cast<std::int32_t>(along);
            cells -= along < cells;
            const double fraction = along - cells;
            image_range.shift[axis] = -cells;
            image_range.below[axis] = static_cast<std::uint8_t>(cutoff[axis] + fraction);
            image_range.above[axis] = static_cast<std::uint8_t>(cutoff[axis] + 1 - fraction);
        }
        return image_range;
    }

    VACFORM_SHARED void translate(const double* position, int a, int b, int c, double* moved) const {
        VACFORM_UNROLL
        for (int k = 0; k < 3; ++k)
            moved[k] = position[k] + (a * vectors[0][k] + b * vectors[1][k] + c * vectors[2][k]);
    }
};

/// The arrays of a structure's atoms, wrapped into the cell, followed by their images.
struct ImageArrays {
    double* positions;
    std::int32_t* species;
    std::int32_t* owner; ///< the index of each entry's original atom

    /// Writes atom `atom`, and its images from the index `next` on. Returns the index after them.
    VACFORM_SHARED std::int64_t write(const ReducedCell& lattice, const ImageRange& image_range, std::int64_t atom,
                                      const double* position, std::int32_t atom_species, std::int64_t next) const {
        const std::int32_t* shift = image_range.shift;
        for (int a = -image_range.below[0]; a <= image_range.above[0]; ++a)
            for (int b = -image_range.below[1]; b <= image_range.above[1]; ++b)
                for (int c = -image_range.below[2]; c <= image_range.above[2]; ++c) {
                    const std::int64_t index = (a | b | c) == 0 ? atom : next++;
                    lattice.translate(position, shift[0] + a, shift[1] + b, shift[2] + c, positions + 3 * index);
                    species[index] = atom_species;
                    owner[index] = static_cast<std::int32_t>(atom);
                }
        return next;
    }
};

} // namespace vacform
