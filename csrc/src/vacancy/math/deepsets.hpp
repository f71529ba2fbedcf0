// The Deep Sets network: bond angles, local strain and the layout of its weights.
#pragma once

#include "vacancy/math/site.hpp"
#include "vacancy/math/strain.hpp"

namespace vacform {

/// The angle between unit vectors whose dot product is `cosine`. acos loses half its precision near 0 and π, and
/// collinear neighbours are common in crystals, so this is 2 asin(chord / 2) with the chord to the nearer of ±b.
template <class T>
VACFORM_SHARED T compute_bond_angle(const Vector3<T>& a, const Vector3<T>& b, const T& cosine) {
    const auto obtuse = cosine < 0.0f;
    const T sign = select(obtuse, T(-1.0f), T(1.0f));
    const Vector3<T> chord{a.x - sign * b.x, a.y - sign * b.y, a.z - sign * b.z};
    const T s = dot(chord, chord);
    T series = s * 2.487434e-5f - 5.51504269e-5f; // a fit on [0, 2], within 2e-7
    series = series * s + 2.41208464e-4f;
    series = series * s + 6.0312437e-4f;
    series = series * s + 4.72113493e-3f;
    series = series * s + 4.16622512e-2f;
    series = series * s + 1.00000009f;
    return select(obtuse, T(3.14159265f), T(0.0f)) + sign * (series * square_root(s));
}

/// Sums, for one neighbour j, over all neighbours k of the same atom, j included.
template <class T>
struct AngleSums {
    T angle = 0.0f, cosine = 0.0f, cosine_squared = 0.0f;
    T nearer = 0.0f; ///< how many neighbours come before j in order of distance

    /// `k_first` breaks a tie in distance.
    template <class Mask>
    VACFORM_SHARED void add(const Bond<T>& j, const Bond<T>& k, const Mask& k_first) {
        const T c = dot(j.direction, k.direction);
        angle += compute_bond_angle(j.direction, k.direction, c);
        cosine += c;
        cosine_squared += c * c;
        nearer += select((k.length < j.length) | ((k.length == j.length) & k_first), T(1.0f), T(0.0f));
    }

    /// r and the means of θ, cos θ and cos² θ over the other neighbours, which are 0 if there is none.
    VACFORM_SHARED void write_features(const Bond<T>& j, int neighbours, T (&out)[4]) const {
        const float weight = neighbours > 1 ? 1.0f / static_cast<float>(neighbours - 1) : 0.0f;
        out[0] = j.length;
        out[1] = angle * weight;
        out[2] = (cosine - 1.0f) * weight;
        out[3] = (cosine_squared - 1.0f) * weight;
    }
};

/// The source of an atom's strain invariants: the user's F, or else Σ r rᵀ / norm over its nearest neighbours.
struct StrainSource {
    float neighbours, inverse_norm;
    bool is_fixed;
    float fixed_invariants[3];

    template <class T>
    VACFORM_SHARED void add(SymmetricTensor<T>& strain, const Bond<T>& bond, const T& nearer) const {
        strain.add(bond.direction, select(nearer < neighbours, bond.length * bond.length * inverse_norm, T(0.0f)));
    }

    VACFORM_SHARED void write_invariants(const SymmetricTensor<float>& strain, float* out) const {
        strain.compute_invariants(out);
        if (is_fixed)
            for (int k = 0; k < 3; ++k) out[k] = fixed_invariants[k];
    }
};

/// This argument order propagates a NaN from an overflow, which leaves the site unanswered.
template <class T>
VACFORM_SHARED T relu(const T& x) {
    return maximum(T(0.0f), x);
}

constexpr int first_layer_terms = 5; ///< the bias, and a neighbour's four features

/// A vector of the first layer's units, before the ReLU. `weights` is one species' [first_layer_terms][width].
template <class T>
VACFORM_SHARED T compute_first_layer(const float* weights, int width, const T (&features)[4]) {
    T value = T::load(weights);
    VACFORM_UNROLL for (int n = 0; n < 4; ++n) value += T::load(weights + (1 + n) * width) * features[n];
    return value;
}

/// The weights as offsets into `values`.
struct DeepSetsNetwork {
    static constexpr int panel = 2 * lanes;

    const float* values;
    ValidityCheck validity;
    StrainSource strain;
    StrainLimits strain_limits;
    std::int32_t species_count;
    /// Takes the 4 features. Its weights are [species][bias, then inputs][outputs]; see `FoldedEncoder`.
    Layer encoder1;
    Layer encoder2; ///< its weights are [outputs / panel][inputs][panel], so that a panel stays in the L1 cache
    Layer hidden, head;
};

} // namespace vacform
