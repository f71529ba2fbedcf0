// Vectors of eight floats or integers: one AVX2 register, or two SSE2, NEON or generic ones.
#pragma once

#include "math/space.hpp"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define VACFORM_INLINE inline __attribute__((always_inline))

namespace vacform::VACFORM_PATH {

#ifdef __AVX2__
constexpr int parts = 1;
#else
constexpr int parts = 2;
#endif
constexpr int part_lanes = lanes / parts;

typedef float FloatPart __attribute__((vector_size(4 * part_lanes)));
typedef std::int32_t IntPart __attribute__((vector_size(4 * part_lanes)));
typedef std::uint32_t UnsignedPart __attribute__((vector_size(4 * part_lanes)));

// Returns a `Result` whose part p is `expression`.
#define VACFORM_EACH_PART(Result, expression)                                                                          \
    Result result;                                                                                                     \
    VACFORM_UNROLL for (int p = 0; p < parts; ++p) result.part[p] = (expression);                                      \
    return result

#define VACFORM_OPERATOR(Result, Type, op)                                                                             \
    friend VACFORM_INLINE Result operator op(const Type& a, const Type& b) {                                           \
        VACFORM_EACH_PART(Result, a.part[p] op b.part[p]);                                                             \
    }

#define VACFORM_VECTOR_BASICS(Type, Part, Scalar)                                                                      \
    Part part[parts];                                                                                                  \
    typedef Part Unaligned __attribute__((aligned(4), may_alias));                                                     \
    Type() = default;                                                                                                  \
    VACFORM_INLINE Type(Scalar value) { VACFORM_UNROLL for (int p = 0; p < parts; ++p) part[p] = value - Part{}; }     \
    static VACFORM_INLINE Type load(const Scalar* from) {                                                              \
        VACFORM_EACH_PART(Type, *reinterpret_cast<const Unaligned*>(from + p * part_lanes));                           \
    }                                                                                                                  \
    VACFORM_INLINE void store(Scalar* to) const {                                                                      \
        VACFORM_UNROLL for (int p = 0; p < parts; ++p) * reinterpret_cast<Unaligned*>(to + p * part_lanes) = part[p];  \
    }                                                                                                                  \
    VACFORM_INLINE Scalar operator[](int lane) const { return part[lane / part_lanes][lane % part_lanes]; }            \
    VACFORM_INLINE void operator+=(const Type& other) { *this = *this + other; }                                       \
    VACFORM_OPERATOR(Type, Type, +)                                                                                    \
    VACFORM_OPERATOR(Type, Type, -)                                                                                    \
    VACFORM_OPERATOR(Type, Type, *)                                                                                    \
    VACFORM_OPERATOR(Int8, Type, <)                                                                                    \
    VACFORM_OPERATOR(Int8, Type, ==)

/// Also a mask, whose lanes are all ones or all zeros.
struct Int8 {
    VACFORM_VECTOR_BASICS(Int8, IntPart, std::int32_t)
    VACFORM_OPERATOR(Int8, Int8, &)
    VACFORM_OPERATOR(Int8, Int8, |)

    friend VACFORM_INLINE Int8 operator~(const Int8& a) { VACFORM_EACH_PART(Int8, ~a.part[p]); }
    friend VACFORM_INLINE Int8 wrapping_difference(const Int8& a, const Int8& b) {
        VACFORM_EACH_PART(Int8, IntPart(UnsignedPart(a.part[p]) - UnsignedPart(b.part[p])));
    }
    friend VACFORM_INLINE Int8 select(const Int8& mask, const Int8& a, const Int8& b) {
        return (mask & a) | (~mask & b);
    }

    /// first, first + 1, ..., first + 7.
    static VACFORM_INLINE Int8 make_sequence(std::int32_t first) {
        static constexpr std::int32_t steps[lanes] = {0, 1, 2, 3, 4, 5, 6, 7};
        return load(steps) + first;
    }
};

struct Float8 {
    VACFORM_VECTOR_BASICS(Float8, FloatPart, float)
    VACFORM_OPERATOR(Float8, Float8, /)

    /// Stores the first min(`count`, 8) lanes.
    VACFORM_INLINE void store_first(float* to, int count) const {
        if (count >= lanes) return store(to);
        VACFORM_UNROLL for (int lane = 0; lane < lanes - 1; ++lane) if (lane < count) to[lane] = (*this)[lane];
    }

    friend VACFORM_INLINE Float8 select(const Int8& mask, const Float8& a, const Float8& b) {
        VACFORM_EACH_PART(Float8, mask.part[p] < 0 ? a.part[p] : b.part[p]);
    }
    friend VACFORM_INLINE Int8 truncate(const Float8& a) {
        VACFORM_EACH_PART(Int8, __builtin_convertvector(a.part[p], IntPart));
    }
    friend VACFORM_INLINE Float8 scale_by_last_bits(const Float8& x, const Float8& rounded) {
        VACFORM_EACH_PART(Float8, FloatPart(UnsignedPart(x.part[p]) + (UnsignedPart(rounded.part[p]) << 23)));
    }
    friend VACFORM_INLINE float sum(const Float8& a) {
#ifdef __AVX2__
        __m128 four = _mm256_castps256_ps128(a.part[0]) + _mm256_extractf128_ps(a.part[0], 1);
        four += _mm_movehdup_ps(four);
        return four[0] + four[2];
#else
        return ((a[0] + a[4]) + (a[1] + a[5])) + ((a[2] + a[6]) + (a[3] + a[7]));
#endif
    }

#if defined(__AVX2__)
#define VACFORM_NATIVE(name, ...) _mm256_##name##_ps(__VA_ARGS__)
#elif defined(__SSE2__)
#define VACFORM_NATIVE(name, ...) _mm_##name##_ps(__VA_ARGS__)
#elif defined(__aarch64__)
#define VACFORM_NATIVE(name, ...) v##name##q_f32(__VA_ARGS__)
#else
#define VACFORM_NATIVE(name, ...) plain_##name(__VA_ARGS__)
    static VACFORM_INLINE FloatPart plain_min(FloatPart a, FloatPart b) { return a < b ? a : b; }
    static VACFORM_INLINE FloatPart plain_max(FloatPart a, FloatPart b) { return a > b ? a : b; }
    static VACFORM_INLINE FloatPart plain_sqrt(FloatPart a) {
        return FloatPart{sqrtf(a[0]), sqrtf(a[1]), sqrtf(a[2]), sqrtf(a[3])};
    }
#endif
    friend VACFORM_INLINE Float8 minimum(const Float8& a, const Float8& b) {
        VACFORM_EACH_PART(Float8, VACFORM_NATIVE(min, a.part[p], b.part[p]));
    }
    friend VACFORM_INLINE Float8 maximum(const Float8& a, const Float8& b) {
        VACFORM_EACH_PART(Float8, VACFORM_NATIVE(max, a.part[p], b.part[p]));
    }
    friend VACFORM_INLINE Float8 square_root(const Float8& a) {
        VACFORM_EACH_PART(Float8, VACFORM_NATIVE(sqrt, a.part[p]));
    }
};

template <class Vector>
VACFORM_INLINE void add_to(float* target, const Vector& amount) {
    (Vector::load(target) + amount).store(target);
}

VACFORM_INLINE Float8 to_float(const Int8& a) {
    VACFORM_EACH_PART(Float8, __builtin_convertvector(a.part[p], FloatPart));
}

/// One bit for each lane of a mask.
VACFORM_INLINE unsigned to_bits(const Int8& mask) {
    unsigned bits = 0;
    VACFORM_UNROLL for (int p = 0; p < parts; ++p) {
#if defined(__SSE2__)
        const unsigned of_part = VACFORM_NATIVE(movemask, FloatPart(mask.part[p]));
#else
        const IntPart weighted = mask.part[p] & IntPart{1, 2, 4, 8};
        const unsigned of_part = (weighted[0] + weighted[1]) + (weighted[2] + weighted[3]);
#endif
        bits |= of_part << (p * part_lanes);
    }
    return bits;
}

/// For each lane mask, the indices of its set lanes and their count.
struct LaneSets {
    std::int32_t members[256][lanes] = {};
    std::uint8_t size[256] = {};

    constexpr LaneSets() {
        for (int set = 0; set < 256; ++set)
            for (int lane = 0; lane < lanes; ++lane)
                if (set >> lane & 1) members[set][size[set]++] = lane;
    }
};
alignas(64) inline constexpr LaneSets lane_sets;

/// Moves the lanes that a mask selects to the front.
class Selection {
public:
    VACFORM_INLINE explicit Selection(const Int8& mask) : set_(to_bits(mask)) {}

#ifdef __AVX2__
    VACFORM_INLINE int size() const { return __builtin_popcount(set_); }
#else
    VACFORM_INLINE int size() const { return lane_sets.size[set_]; }
#endif

    /// Writes all of `to[0..lanes)`; the first `size()` values are valid.
    template <class Vector, class Scalar>
    VACFORM_INLINE void store(const Vector& values, Scalar* to) const {
#ifdef __AVX2__
        Vector moved;
        moved.part[0] = decltype(moved.part[0] + 0)(
            _mm256_permutevar8x32_epi32(__m256i(values.part[0]), __m256i(Int8::load(lane_sets.members[set_]).part[0])));
        moved.store(to);
#else
        Scalar from[lanes];
        values.store(from);
        VACFORM_UNROLL for (int lane = 0; lane < lanes; ++lane) to[lane] = from[lane_sets.members[set_][lane]];
#endif
    }

private:
    unsigned set_;
};

/// Subtracts all four fields, modulo 2^32.
VACFORM_INLINE Point subtract_points(const Point& a, const Point& b) {
    typedef std::uint32_t Fields __attribute__((vector_size(sizeof(Point))));
    return bit_cast<Point>(bit_cast<Fields>(a) - bit_cast<Fields>(b));
}

struct Points8 {
    Int8 x, y, z, species;
};

/// Loads `point(0)` ... `point(7)` and transposes them, which is faster than four gathers.
template <class PointOf>
VACFORM_INLINE Points8 load_points(const PointOf& point) {
    Points8 points;
    VACFORM_UNROLL for (int p = 0; p < parts; ++p) {
        IntPart rows[4];
        VACFORM_UNROLL for (int k = 0; k < 4; ++k) {
#ifdef __AVX2__
            rows[k] = IntPart(_mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(point(k + 4)),
                                                  reinterpret_cast<const __m128i*>(point(k))));
#else
            __builtin_memcpy(&rows[k], point(4 * p + k), sizeof(Point));
#endif
        }
#if defined(__AVX2__)
#define VACFORM_SHUFFLE(a, b, i, j)                                                                                    \
    IntPart(_mm256_shuffle_ps(__m256(a), __m256(b), (i) | (j) << 2 | (i) << 4 | (j) << 6))
#elif defined(__clang__)
#define VACFORM_SHUFFLE(a, b, i, j) __builtin_shufflevector(a, b, i, j, 4 + i, 4 + j)
#else
#define VACFORM_SHUFFLE(a, b, i, j) __builtin_shuffle(a, b, IntPart{i, j, 4 + i, 4 + j})
#endif
        const IntPart xy01 = VACFORM_SHUFFLE(rows[0], rows[1], 0, 1), xy23 = VACFORM_SHUFFLE(rows[2], rows[3], 0, 1);
        const IntPart zs01 = VACFORM_SHUFFLE(rows[0], rows[1], 2, 3), zs23 = VACFORM_SHUFFLE(rows[2], rows[3], 2, 3);
        points.x.part[p] = VACFORM_SHUFFLE(xy01, xy23, 0, 2);
        points.y.part[p] = VACFORM_SHUFFLE(xy01, xy23, 1, 3);
        points.z.part[p] = VACFORM_SHUFFLE(zs01, zs23, 0, 2);
        points.species.part[p] = VACFORM_SHUFFLE(zs01, zs23, 1, 3);
    }
    return points;
}

} // namespace vacform::VACFORM_PATH
