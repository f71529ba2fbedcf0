#pragma once

#include "math/scalar.hpp"

namespace vacform {

struct alignas(16) Quad {
    float x, y, z, w;
};

/// N scalars or vectors with element-wise operations. A GPU thread holds its channels in one. The CPU uses one to
/// interleave long dependency chains, for instruction-level parallelism.
template <class T, int N>
struct Pack {
    T item[N];

// Returns a pack whose item k is `expression`.
#define VACFORM_EACH_ITEM(expression)                                                                                  \
    Pack result;                                                                                                       \
    VACFORM_UNROLL for (int k = 0; k < N; ++k) result.item[k] = (expression);                                          \
    return result

    Pack() = default;
    VACFORM_SHARED Pack(float value) { VACFORM_UNROLL for (int k = 0; k < N; ++k) item[k] = value; }

    /// `from`, and `to` of `store`, must be aligned to 16 bytes, which a GPU moves in one instruction.
    static VACFORM_SHARED Pack load(const float* from) {
        Pack pack;
        VACFORM_UNROLL for (int k = 0; k < N; k += 4) {
            const Quad quad = *reinterpret_cast<const Quad*>(from + k);
            pack.item[k] = quad.x, pack.item[k + 1] = quad.y, pack.item[k + 2] = quad.z, pack.item[k + 3] = quad.w;
        }
        return pack;
    }

    VACFORM_SHARED void store(float* to) const {
        if constexpr (N == 1) {
            *to = item[0];
        } else {
            VACFORM_UNROLL
            for (int k = 0; k < N; k += 4)
                *reinterpret_cast<Quad*>(to + k) = {item[k], item[k + 1], item[k + 2], item[k + 3]};
        }
    }

    /// Stores the first min(`count`, N) items, at any alignment.
    VACFORM_SHARED void store_first(float* to, int count) const {
        VACFORM_UNROLL for (int k = 0; k < N; ++k) if (k < count) to[k] = item[k];
    }

    VACFORM_SHARED void operator+=(const Pack& other) { *this = *this + other; }
    friend VACFORM_SHARED Pack operator+(const Pack& a, const Pack& b) { VACFORM_EACH_ITEM(a.item[k] + b.item[k]); }
    friend VACFORM_SHARED Pack operator-(const Pack& a, const Pack& b) { VACFORM_EACH_ITEM(a.item[k] - b.item[k]); }
    friend VACFORM_SHARED Pack operator*(const Pack& a, const Pack& b) { VACFORM_EACH_ITEM(a.item[k] * b.item[k]); }
    friend VACFORM_SHARED Pack operator/(const Pack& a, const Pack& b) { VACFORM_EACH_ITEM(a.item[k] / b.item[k]); }
    friend VACFORM_SHARED Pack minimum(const Pack& a, const Pack& b) {
        VACFORM_EACH_ITEM(minimum(a.item[k], b.item[k]));
    }
    friend VACFORM_SHARED Pack maximum(const Pack& a, const Pack& b) {
        VACFORM_EACH_ITEM(maximum(a.item[k], b.item[k]));
    }
    friend VACFORM_SHARED Pack scale_by_last_bits(const Pack& a, const Pack& b) {
        VACFORM_EACH_ITEM(scale_by_last_bits(a.item[k], b.item[k]));
    }
#undef VACFORM_EACH_ITEM
};

} // namespace vacform
