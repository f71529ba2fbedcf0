// The geometric validity check and the outputs, which both vacancy architectures share.
#pragma once

#include "math/layers.hpp"
#include "vacform/evaluator.hpp"

namespace vacform {

/// Summary of one atom's neighbour search.
struct NeighbourStatistics {
    std::int32_t neighbours;  ///< within the cutoff, and of a known species
    bool has_close_neighbour; ///< one of them is nearer than `ValidityCheck::closest`
    bool complete;            ///< neither the atom nor any within the cutoff is of an unknown species
};

struct ValidityCheck {
    float cutoff, closest;
    std::int32_t min_neighbours, max_neighbours;

    VACFORM_SHARED bool accepts(const NeighbourStatistics& statistics) const {
        return statistics.complete && !statistics.has_close_neighbour && statistics.neighbours >= min_neighbours &&
               statistics.neighbours <= max_neighbours;
    }
};

/// Far outside the domain the network can overflow, and `outside keep` must not pass a NaN to LAMMPS.
VACFORM_SHARED float zero_if_not_finite(float value) { return fabsf(value) < 3.4e38f ? value : 0; }

/// Converts the head's first four outputs, already scaled and shifted, to a result. `out[4..7)` are the first three
/// again, normalised so that their limits are -1 and 1.
VACFORM_SHARED Site make_site(const float* out, bool is_valid) {
    constexpr float max_log = 88.0f;
    const bool is_in_range = fabsf(out[4]) <= 1 && fabsf(out[5]) <= 1 && fabsf(out[6]) <= 1;
    return {zero_if_not_finite(out[0]), zero_if_not_finite(out[1]), expf(minimum(out[2], max_log)),
            is_valid && is_in_range && out[3] < 0};
}

/// Converts the head's second group of lanes: its outputs 4 to 9, of which the last is scaled to -2 log τ.
/// `Channels` holds one group, so that the exponentials are one vector operation.
template <class Channels>
VACFORM_SHARED RemovalSite make_removal_site(const float* out, float local_energy) {
    alignas(16) float exponentials[lanes], sigmoids[lanes];
    const Channels exponential = exp_negative(Channels::load(out));
    exponential.store(exponentials);
    (Channels(1.0f) / (exponential + 1.0f)).store(sigmoids);
    return {zero_if_not_finite(out[0]),
            zero_if_not_finite(out[1]),
            zero_if_not_finite(out[2]),
            zero_if_not_finite(sigmoids[3]),
            sigmoids[4],
            exponentials[5],
            local_energy};
}

} // namespace vacform
