// Dense layers over the rows of many atoms.
//
// Loading a weight costs a thread as much as four multiply-adds, even as a warp-wide broadcast. So each thread computes
// a tile of rows and outputs, and reuses each weight and each input.
#pragma once

#include "math/layers.hpp"
#include "math/pack.hpp"
#include "vacancy/gpu/runtime.hpp"

namespace vacform::VACFORM_RUNTIME {

using Four = Pack<float, 4>;

/// One row of floats for each atom, aligned to 16 bytes.
struct Rows {
    float* values;
    std::int32_t stride;

    VACFORM_SHARED float* operator[](std::int64_t row) const { return values + row * stride; }
    Rows from(std::int64_t row, int column = 0) const { return {(*this)[row] + column, stride}; }
};

/// Each thread sums two sets of four outputs: a gate and its value, or else eight outputs in a row.
template <bool Gated>
struct MultiplyRows {
    static constexpr int tile = 8; ///< rows
    static constexpr int columns = Gated ? 4 : 8;

    const float* values;
    Layer first, second;
    Rows in, out;
    std::int32_t rows;

    VACFORM_SHARED int threads_per_tile() const { return first.outputs / columns; }

    VACFORM_KERNEL void operator()(std::int64_t index) const {
        const auto thread = static_cast<std::int32_t>(index);
        const int top = thread / threads_per_tile() * tile, column = thread % threads_per_tile() * columns;
        const int other = Gated ? column : column + 4;
        Four a[tile], b[tile];
        const float* inputs[tile];
        VACFORM_UNROLL for (int r = 0; r < tile; ++r) {
            a[r] = Four::load(values + first.bias + column);
            b[r] = Four::load(values + second.bias + other);
            inputs[r] = in[top + r < rows ? top + r : top];
        }
        const float *weights_a = values + first.weights + column, *weights_b = values + second.weights + other;
        for (int group = 0; group < first.inputs; group += 4) {
            Four x[tile];
            VACFORM_UNROLL for (int r = 0; r < tile; ++r) x[r] = Four::load(inputs[r] + group);
            VACFORM_UNROLL for (int k = 0; k < 4; ++k) {
                const int at = (group + k) * first.outputs;
                const Four weight_a = Four::load(weights_a + at), weight_b = Four::load(weights_b + at);
                VACFORM_UNROLL for (int r = 0; r < tile; ++r) {
                    a[r] += weight_a * x[r].item[k];
                    b[r] += weight_b * x[r].item[k];
                }
            }
        }
        VACFORM_UNROLL for (int r = 0; r < tile; ++r) {
            if (top + r >= rows) break;
            (Gated ? silu(a[r]) * b[r] : a[r]).store(out[top + r] + column);
            if (!Gated) b[r].store(out[top + r] + other);
        }
    }

    void run() const { launch(std::int64_t{(rows + tile - 1) / tile} * threads_per_tile(), *this); }
};

inline void multiply(const float* values, const Layer& layer, Rows in, Rows out, std::int32_t rows) {
    MultiplyRows<false>{values, layer, layer, in, out, rows}.run();
}

inline void multiply(const float* values, const GatedLayer& layer, Rows in, Rows out, std::int32_t rows) {
    MultiplyRows<true>{values, layer.gate, layer.value, in, out, rows}.run();
}

} // namespace vacform::VACFORM_RUNTIME
