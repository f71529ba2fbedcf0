// The Deep Sets encoder and its sum over neighbours, with their gradients, for training on a CPU.
#pragma once

#include "vacancy/cpu/kernels.hpp"

namespace vacform::training {

struct Encoder {
    std::int64_t sites;
    std::int32_t neighbours, width; ///< the width is a multiple of 16
    const std::int32_t* species;    ///< [site][neighbour]; negative where there is none
    const float* features;          ///< [site][neighbour][4]
    const float* first;             ///< [species][first_layer_terms][width]
    const float *weights, *bias;    ///< of the second layer: [in][out] and [out]
};

/// Accumulators shaped like the fields of `Encoder`. The first layer is fixed, and has no gradient.
struct EncoderGradients {
    float *weights, *bias;
};

/// `relu_mask` has a bit for each output of each neighbour, set where the output is positive. There is one 16-bit mask
/// for each vector of outputs, so `width / lanes` masks per neighbour suffice.
struct EncoderKernels {
    void (*pool_neighbours)(const Encoder&, Scratch&, float* pooled, std::uint16_t* relu_mask);
    void (*pool_neighbours_backward)(const Encoder&, Scratch&, const std::uint16_t* relu_mask, const float* d_pooled,
                                     const EncoderGradients&);
};

} // namespace vacform::training

VACFORM_IN_EACH_PATH(extern const training::EncoderKernels encoder_kernels)
