// Compiled once for each vector path, which VACFORM_PATH names.
#include "vacancy/training/encoder.hpp"

#include "simd/wide.hpp"

namespace vacform::VACFORM_PATH {
namespace {

using namespace training;

/// The first layer's units that are above zero for one neighbour. The second layer skips all others.
class ActiveUnits {
public:
    ActiveUnits(const Encoder& task, Scratch& scratch)
        : units(scratch.allocate<std::int32_t>(task.width)), values(scratch.allocate<float>(task.width)), task_(task) {}

    /// Returns false if the neighbour slot is padding.
    VACFORM_INLINE bool load_neighbour(std::int64_t neighbour) {
        const int species = task_.species[neighbour], width = task_.width;
        if (species < 0) return false;
        const float *weights = task_.first + species * first_layer_terms * width, *f = task_.features + 4 * neighbour;
        const WideFloat features[4] = {f[0], f[1], f[2], f[3]};
        int active_count = 0;
        for (int first = 0; first < width; first += wide_lanes) {
            const WideFloat value = compute_first_layer(weights + first, width, features);
            const WideSelection is_active(WideFloat(0.0f) < value);
            is_active.store(value, values + active_count);
            is_active.store(WideInt::make_sequence(first), units + active_count);
            active_count += is_active.size();
        }
        count = active_count;
        return true;
    }

    std::int32_t* const units;
    float* const values;
    int count = 0;

private:
    const Encoder task_;
};

/// Outputs are processed `wide` vectors at a time, and the remainder 16 values at a time.
constexpr int wide = 8 / parts, narrow = 16 / wide_lanes;

template <int Groups>
VACFORM_INLINE void add_outputs(const Encoder& task, const ActiveUnits& active, int first, float* pooled,
                                std::uint16_t* relu_mask) {
    WideFloat sums[Groups];
    VACFORM_UNROLL for (int g = 0; g < Groups; ++g) sums[g] = WideFloat::load(task.bias + first + g * wide_lanes);
    for (int k = 0; k < active.count; ++k) {
        const float* weights = task.weights + active.units[k] * task.width + first;
        const WideFloat input = active.values[k];
        VACFORM_UNROLL for (int g = 0; g < Groups; ++g) sums[g] += WideFloat::load(weights + g * wide_lanes) * input;
    }
    VACFORM_UNROLL for (int g = 0; g < Groups; ++g) {
        add_to(pooled + first + g * wide_lanes, maximum(WideFloat(0.0f), sums[g]));
        relu_mask[first / wide_lanes + g] = static_cast<std::uint16_t>(to_bits(WideFloat(0.0f) < sums[g]));
    }
}

void pool_neighbours(const Encoder& encoder, Scratch& scratch, float* pooled, std::uint16_t* relu_mask) {
    const Encoder task = encoder;
    ActiveUnits active(task, scratch);
    for (std::int64_t site = 0, neighbour = 0; site < task.sites; ++site, pooled += task.width) {
        __builtin_memset(pooled, 0, sizeof(float) * task.width);
        for (int k = 0; k < task.neighbours; ++k, ++neighbour, relu_mask += task.width / wide_lanes) {
            if (!active.load_neighbour(neighbour)) continue;
            int first = 0;
            for (; first + wide * wide_lanes <= task.width; first += wide * wide_lanes)
                add_outputs<wide>(task, active, first, pooled, relu_mask);
            for (; first < task.width; first += narrow * wide_lanes)
                add_outputs<narrow>(task, active, first, pooled, relu_mask);
        }
    }
}

template <int Groups>
VACFORM_INLINE void add_gradients(const Encoder& task, const ActiveUnits& active, int first,
                                  const std::uint16_t* relu_mask, const float* d_pooled, const EncoderGradients& out) {
    WideFloat d[Groups];
    VACFORM_UNROLL for (int g = 0; g < Groups; ++g) {
        const WideMask is_active = make_mask(relu_mask[first / wide_lanes + g]);
        d[g] = select(is_active, WideFloat::load(d_pooled + first + g * wide_lanes), WideFloat(0.0f));
        add_to(out.bias + first + g * wide_lanes, d[g]);
    }
    for (int k = 0, count = active.count; k < count; ++k) {
        const int row = active.units[k] * task.width + first;
        const WideFloat input = active.values[k];
        VACFORM_UNROLL for (int g = 0; g < Groups; ++g) add_to(out.weights + row + g * wide_lanes, d[g] * input);
    }
}

void pool_neighbours_backward(const Encoder& encoder, Scratch& scratch, const std::uint16_t* relu_mask,
                              const float* d_pooled, const EncoderGradients& gradients) {
    const Encoder task = encoder;
    const EncoderGradients out = gradients;
    ActiveUnits active(task, scratch);
    for (std::int64_t site = 0, neighbour = 0; site < task.sites; ++site, d_pooled += task.width)
        for (int j = 0; j < task.neighbours; ++j, ++neighbour, relu_mask += task.width / wide_lanes) {
            if (!active.load_neighbour(neighbour)) continue;
            int first = 0;
            for (; first + wide * wide_lanes <= task.width; first += wide * wide_lanes)
                add_gradients<wide>(task, active, first, relu_mask, d_pooled, out);
            for (; first < task.width; first += narrow * wide_lanes)
                add_gradients<narrow>(task, active, first, relu_mask, d_pooled, out);
        }
}

} // namespace

const training::EncoderKernels encoder_kernels{pool_neighbours, pool_neighbours_backward};

} // namespace vacform::VACFORM_PATH
