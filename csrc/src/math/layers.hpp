// The layout of dense layers, and their activation, for every architecture.
#pragma once

#include "math/scalar.hpp"

namespace vacform {

/// No layer may be wider than this.
constexpr int max_width = 256;

/// A dense layer, as offsets into its network's values. `outputs` is a multiple of `lanes`.
struct Layer {
    std::int32_t weights; ///< [inputs][outputs], and rows of zeros up to a multiple of `lanes`
    std::int32_t bias;    ///< [outputs]
    std::int32_t inputs, outputs;
};

/// silu(gate(x)) * value(x).
struct GatedLayer {
    Layer gate, value;
};

/// exp(-x), within 3e-6 of its value, and limited to the range from 2^-100 to 2^100.
template <class T>
VACFORM_SHARED T exp_negative(const T& x) {
    constexpr float rounder = 12582912.0f; // adding 1.5 * 2^23 leaves the nearest integer in the last bits
    const T power = minimum(maximum(x * -1.44269504f, -100.0f), 100.0f);
    const T rounded = power + rounder;
    const T f = power - (rounded - rounder);
    T series = f * 9.56051021e-3f + 5.59170392e-2f; // 2^f on [-1/2, 1/2]
    series = series * f + 0.240249811f;
    series = series * f + 0.693121968f;
    series = series * f + 0.999999191f;
    return scale_by_last_bits(series, rounded);
}

template <class T>
VACFORM_SHARED T inverse_sigmoid(const T& x) {
    return exp_negative(x) + 1.0f;
}

template <class T>
VACFORM_SHARED T silu(const T& x) {
    return x / inverse_sigmoid(x);
}

} // namespace vacform
