// Dense layers over a small batch of atoms, in tiles that fill the vector registers.
#pragma once

#include "math/pack.hpp"
#include "simd/kernel_interface.hpp"
#include "simd/scratch.hpp"
#include "simd/wide.hpp"

namespace vacform::VACFORM_PATH {

/// One row of values for each atom of a batch. Unused rows stay finite, since partial tiles are computed in full.
struct Rows {
    float* values;
    int stride;

    Rows(float* values, int stride) : values(values), stride(stride) {}

    Rows(Scratch& scratch, int width)
        : values(scratch.allocate<float>(batch * round_up(width))), stride(round_up(width)) {
        __builtin_memset(values, 0, sizeof(float) * batch * stride);
    }

    VACFORM_INLINE float* operator[](int row) const { return values + row * stride; }
};

VACFORM_INLINE void copy_groups(const float* from, int count, float* to) {
    for (int k = 0; k < count; k += lanes) Float8::load(from + k).store(to + k);
}

/// Prefetches `count` floats, whose address is a multiple of 32 bytes.
VACFORM_INLINE void prefetch(const float* first, int count) {
    constexpr int line = 16;
    __builtin_prefetch(first);
    __builtin_prefetch(first + line);
    for (int k = 2 * line; k < count; k += line) __builtin_prefetch(first + k);
}

/// out = start + in x weights, for the first `rows` rows.
struct Product {
    Strided in;
    const float* weights; ///< [inputs][outputs]
    std::ptrdiff_t inputs, outputs;
    const float* start;
    std::ptrdiff_t start_stride; ///< 0 for a bias
    Rows out;
    int rows;
};

/// `Groups` vectors of outputs from `first` on.
template <class Vector, int Height, int Groups>
__attribute__((noinline)) void multiply_columns(const Product& product, int first) {
    const auto [in, weights, inputs, outputs, start, start_stride, out, rows] = product;
    for (int top = 0; top < rows; top += Height) {
        Vector sums[Height][Groups];
        VACFORM_UNROLL for (int r = 0; r < Height; ++r) VACFORM_UNROLL for (int g = 0; g < Groups; ++g) sums[r][g] =
            Vector::load(start + (top + r) * start_stride + first + g * lanes_of<Vector>);
        const float *x = in.values + top * in.row_stride, *w = weights + first;
        for (std::ptrdiff_t remaining = inputs; remaining > 0; --remaining, x += in.column_stride, w += outputs) {
            Vector weight[Groups];
            VACFORM_UNROLL for (int g = 0; g < Groups; ++g) weight[g] = Vector::load(w + g * lanes_of<Vector>);
            VACFORM_UNROLL for (int r = 0; r < Height; ++r) {
                const Vector input = x[r * in.row_stride];
                VACFORM_UNROLL for (int g = 0; g < Groups; ++g) sums[r][g] += weight[g] * input;
            }
        }
        VACFORM_UNROLL for (int r = 0; r < Height; ++r) VACFORM_UNROLL for (int g = 0; g < Groups; ++g) sums[r][g]
            .store(out[top + r] + first + g * lanes_of<Vector>);
    }
}

/// Divides the tile height where a `Float8` occupies two of only 16 registers.
#if defined(__SSE2__) && !defined(__AVX2__)
constexpr int tile_divisor = 2;
#else
constexpr int tile_divisor = 1;
#endif

inline void multiply(const Product& product) {
    int first = 0;
    if constexpr (wide_lanes > lanes) {
        const auto remaining = [&] { return (product.outputs - first) / wide_lanes; };
        for (; remaining() == 4 || remaining() > 6; first += 4 * wide_lanes)
            multiply_columns<WideFloat, 6, 4>(product, first);
        for (; remaining() >= 3; first += 3 * wide_lanes) multiply_columns<WideFloat, 6, 3>(product, first);
        if (remaining() == 2) multiply_columns<WideFloat, 6, 2>(product, first);
        if (remaining() == 1) multiply_columns<WideFloat, 8, 1>(product, first);
        first += remaining() * wide_lanes;
    }
    if (product.outputs - first == lanes) return multiply_columns<Float8, 8 / tile_divisor, 1>(product, first);
    if (product.outputs % (2 * lanes) != 0) {
        multiply_columns<Float8, 4 / tile_divisor, 3>(product, 0);
        first = 3 * lanes;
    }
    for (; first < product.outputs; first += 2 * lanes) multiply_columns<Float8, 6 / tile_divisor, 2>(product, first);
}

inline void multiply(const float* values, const Layer& layer, const Rows& in, const Rows& out, int rows) {
    multiply({{in.values, in.stride, 1},
              values + layer.weights,
              layer.inputs,
              layer.outputs,
              values + layer.bias,
              0,
              out,
              rows});
}

/// Activations process this many values at once, and so may access that far past the end of an array.
constexpr int activation_vectors = 4 / parts, activation_floats = activation_vectors * wide_lanes;
using ActivationPack = Pack<WideFloat, activation_vectors>;
static_assert(batch * lanes % activation_floats == 0, "activations must stay within `Rows`");

VACFORM_INLINE ActivationPack load_pack(const float* from) {
    ActivationPack pack;
    VACFORM_UNROLL for (int k = 0; k < activation_vectors; ++k) pack.item[k] = WideFloat::load(from + k * wide_lanes);
    return pack;
}

/// Sets `values[k..]` to `function(k)` for each pack among the first `count` values.
template <class Function>
__attribute__((noinline, flatten)) void activate(float* values, std::ptrdiff_t count, const Function function) {
    for (std::ptrdiff_t first = 0; first < count; first += activation_floats) {
        const ActivationPack pack = function(first);
        VACFORM_UNROLL for (int k = 0; k < activation_vectors; ++k) pack.item[k].store(values + first + k * wide_lanes);
    }
}

} // namespace vacform::VACFORM_PATH
