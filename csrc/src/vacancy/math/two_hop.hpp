// The two-hop network, a vector of channels at a time. docs/reference/model-format.md gives its equations.
#pragma once

#include "math/moments.hpp"
#include "math/radial.hpp"
#include "vacancy/math/site.hpp"
#include "vacancy/math/strain.hpp"

namespace vacform {

/// The weights as offsets into `values`, which is host or device memory.
struct TwoHopNetwork {
    static constexpr int angular = 2 * lanes; ///< radial channels of V, then of Q
    static constexpr int max_width = 128;     ///< of any layer

    const float* values;
    ValidityCheck validity;
    StrainLimits strain_limits;
    float shell_cutoff;
    RadialTable radial; ///< one part a species of neighbour: the angular channels, the scalar ones, and those of O
    RadialTable gate;
    std::int32_t pair_parts; ///< 0, or the number of species, if both tables have that many parts for each centre's
    bool has_octupoles;
    std::int32_t scalar_bias, bond_scale;
    bool sends_quadrupoles;
    std::int32_t quadrupole_scale; ///< if it does
    GatedLayer embed, hidden1, hidden2;
    Layer message, centre, head;

    VACFORM_SHARED int scalar_width() const { return radial.width - angular - has_octupoles * lanes; }

    /// Offsets in the embedding's inputs, after the scalars, |V|², |Q|² and tr Q³.
    VACFORM_SHARED int octupole_offset() const { return scalar_width() + 3 * lanes; }
    VACFORM_SHARED int one_hot_offset() const { return octupole_offset() + has_octupoles * lanes; }

    /// A centre's first part of either table, and its scalar biases. An unknown species uses those of species 0.
    VACFORM_SHARED std::int32_t get_first_part(std::int32_t species) const {
        return species > 0 ? species * pair_parts : 0;
    }
    VACFORM_SHARED const float* get_scalar_biases(std::int32_t species) const {
        return values + scalar_bias + (species > 0 && pair_parts ? species * scalar_width() : 0);
    }

    /// The part of `gate` for a centre's `first_part` and a neighbour's species.
    template <class Index>
    VACFORM_SHARED Index get_gate_part(std::int32_t first, const Index& species) const {
        return (species & Index(pair_parts ? -1 : 0)) + first;
    }

    VACFORM_SHARED int hidden_width() const { return embed.gate.outputs; }
    VACFORM_SHARED bool has_removal_energy() const { return head.outputs > lanes; }

    /// The floats that the CPU stores for each owned atom: its hidden values, or later its results.
    VACFORM_SHARED int hidden_stride() const { return hidden_width() > head.outputs ? hidden_width() : head.outputs; }
    VACFORM_SHARED int message_width() const { return message.outputs; }

    /// A record holds what an atom sends to its shell and its ghosts: the message m, the components of V, and
    /// optionally Q.
    VACFORM_SHARED int record_width() const { return message_width() + (sends_quadrupoles ? 8 : 3) * lanes; }
};

/// The lowest bit of a record's first float is set if an atom of unknown species is within its owner's cutoff. A
/// separate column would break the records' alignment, and a NaN would invalidate the values of `outside keep`.
VACFORM_SHARED void set_record_flag(float* record, bool complete) {
    record[0] = bit_cast<float>((bit_cast<std::uint32_t>(record[0]) & ~1u) | !complete);
}

VACFORM_SHARED std::uint32_t is_incomplete(const float* record) { return bit_cast<std::uint32_t>(record[0]) & 1u; }

constexpr float one_and_a_half_root3 = 2.598076211f;

/// Writes |V|², |Q|² and tr Q³, a group of channels each. `y` is as `Moments::harmonics` gives it.
template <class Channels>
VACFORM_SHARED void write_invariants(const Channels (&y)[9], float* invariants) {
    const Channels xy = y[4], yz = y[5], xz = y[6], d = y[7], z = y[8];
    const Channels in_plane = d * d + xy * xy, tilted = yz * yz + xz * xz;
    (y[1] * y[1] + y[2] * y[2] + y[3] * y[3]).store(invariants);
    (in_plane + tilted + z * z).store(invariants + lanes);
    (z * (z * z - in_plane * 3.0f + tilted * 1.5f) +
     (d * (xz * xz - yz * yz) + xy * yz * xz * 2.0f) * one_and_a_half_root3)
        .store(invariants + 2 * lanes);
}

/// Writes the invariants to the embedding's `inputs`, and the moments for message passing to `record`.
template <class Channels>
VACFORM_SHARED void write_moments(const TwoHopNetwork& net, const Moments<Channels>& moments, float* inputs,
                                  float* record) {
    Channels y[9];
    moments.compute_harmonics(y);
    VACFORM_UNROLL
    for (int axis = 0; axis < 3; ++axis) y[1 + axis].store(record + net.message_width() + axis * lanes);
    if (net.sends_quadrupoles) {
        VACFORM_UNROLL
        for (int m = 3; m < 8; ++m) y[1 + m].store(record + net.message_width() + m * lanes);
    }
    write_invariants(y, inputs + net.scalar_width());
}

/// Loads one group of channels, repeated if `Channels` is wider than a group.
template <class Channels>
VACFORM_SHARED Channels load_group(const float* from) {
    if constexpr (sizeof(Channels) > lanes * sizeof(float))
        return Channels::load_twice(from);
    else
        return Channels::load(from);
}

/// One shell neighbour's input to the activation. The activations are gated by bond length and summed.
template <class Channels>
struct Edge {
    const float* record;
    Channels dipole, quadrupole = 0.0f; ///< the neighbour's, along the bond

    /// `lane` is where `Channels` start within a group, if they are narrower than one.
    VACFORM_SHARED Edge(const TwoHopNetwork& net, const float* neighbour_record, const Vector3<float>& u, int lane = 0)
        : record(neighbour_record) {
        const float* v = record + net.message_width() + lane;
        dipole = load_group<Channels>(v) * u.x + load_group<Channels>(v + lanes) * u.y +
                 load_group<Channels>(v + 2 * lanes) * u.z;
        if (!net.sends_quadrupoles) return;
        Moments<float> bond;
        bond.add(1.0f, u);
        float y[9];
        bond.compute_harmonics(y);
        VACFORM_UNROLL
        for (int m = 3; m < 8; ++m) quadrupole += load_group<Channels>(v + m * lanes) * y[1 + m];
    }

    /// The channels from `first` on. `centre` is the atom's own part of all channels.
    VACFORM_SHARED Channels compute_input(const TwoHopNetwork& net, int first, const float* centre) const {
        const Channels sum = Channels::load(centre + first) + Channels::load(record + first) +
                             Channels::load(net.values + net.bond_scale + first) * dipole;
        if (!net.sends_quadrupoles) return sum;
        return sum + Channels::load(net.values + net.quadrupole_scale + first) * quadrupole;
    }
};

} // namespace vacform
