// The widest vector of this path, for the hot loops: sixteen lanes with AVX-512, otherwise the eight of vector.hpp.
// Channels always come in groups of eight.
#pragma once

#include "simd/vector.hpp"

namespace vacform::VACFORM_PATH {

#ifdef __AVX512F__

constexpr int wide_lanes = max_lanes;

struct WideMask {
    __mmask16 all;

    friend VACFORM_INLINE WideMask operator&(WideMask a, WideMask b) { return {_kand_mask16(a.all, b.all)}; }
    friend VACFORM_INLINE WideMask operator|(WideMask a, WideMask b) { return {_kor_mask16(a.all, b.all)}; }
    friend VACFORM_INLINE WideMask operator~(WideMask a) { return {_knot_mask16(a.all)}; }
    friend VACFORM_INLINE unsigned to_bits(WideMask a) { return a.all; }
};

/// GCC 12 warns of an uninitialised value inside the intrinsics that take no mask.
constexpr __mmask16 all_lanes = 0xffff;

struct WideInt {
    __m512i all;

    WideInt() = default;
    VACFORM_INLINE WideInt(__m512i values) : all(values) {}
    VACFORM_INLINE WideInt(std::int32_t value) : all(_mm512_set1_epi32(value)) {}
    static VACFORM_INLINE WideInt load(const std::int32_t* from) { return _mm512_loadu_si512(from); }
    VACFORM_INLINE void store(std::int32_t* to) const { _mm512_storeu_si512(to, all); }
    static VACFORM_INLINE WideInt make_sequence(std::int32_t first) {
        return WideInt(_mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)) + first;
    }

    friend VACFORM_INLINE WideInt operator+(const WideInt& a, const WideInt& b) {
        return _mm512_add_epi32(a.all, b.all);
    }
    friend VACFORM_INLINE WideInt operator*(const WideInt& a, const WideInt& b) {
        return _mm512_mullo_epi32(a.all, b.all);
    }
    friend VACFORM_INLINE WideInt operator&(const WideInt& a, const WideInt& b) {
        return _mm512_and_si512(a.all, b.all);
    }
    friend VACFORM_INLINE WideInt wrapping_difference(const WideInt& a, const WideInt& b) {
        return _mm512_sub_epi32(a.all, b.all);
    }
    friend VACFORM_INLINE WideMask operator<(const WideInt& a, const WideInt& b) {
        return {_mm512_cmplt_epi32_mask(a.all, b.all)};
    }
    friend VACFORM_INLINE WideMask operator==(const WideInt& a, const WideInt& b) {
        return {_mm512_cmpeq_epi32_mask(a.all, b.all)};
    }
    friend VACFORM_INLINE WideInt select(WideMask mask, const WideInt& a, const WideInt& b) {
        return _mm512_mask_blend_epi32(mask.all, b.all, a.all);
    }
};

struct WideFloat {
    __m512 all;

    WideFloat() = default;
    VACFORM_INLINE WideFloat(__m512 values) : all(values) {}
    VACFORM_INLINE WideFloat(float value) : all(_mm512_set1_ps(value)) {}
    static VACFORM_INLINE WideFloat load(const float* from) { return _mm512_loadu_ps(from); }
    static VACFORM_INLINE WideFloat load_twice(const float* eight) {
        return __m512(_mm512_maskz_broadcast_f64x4(0xff, __m256d(_mm256_loadu_ps(eight))));
    }
    /// Two values, alternating.
    static VACFORM_INLINE WideFloat load_pair(const float* two) {
        double both;
        __builtin_memcpy(&both, two, sizeof both);
        return __m512(_mm512_set1_pd(both));
    }
    VACFORM_INLINE void store(float* to) const { _mm512_storeu_ps(to, all); }

    VACFORM_INLINE void operator+=(const WideFloat& other) { all += other.all; }
    friend VACFORM_INLINE WideFloat operator+(const WideFloat& a, const WideFloat& b) { return a.all + b.all; }
    friend VACFORM_INLINE WideFloat operator-(const WideFloat& a, const WideFloat& b) { return a.all - b.all; }
    friend VACFORM_INLINE WideFloat operator*(const WideFloat& a, const WideFloat& b) { return a.all * b.all; }
    friend VACFORM_INLINE WideFloat operator/(const WideFloat& a, const WideFloat& b) { return a.all / b.all; }
    friend VACFORM_INLINE WideMask operator<(const WideFloat& a, const WideFloat& b) {
        return {_mm512_cmp_ps_mask(a.all, b.all, _CMP_LT_OQ)};
    }

    friend VACFORM_INLINE WideFloat minimum(const WideFloat& a, const WideFloat& b) {
        return _mm512_maskz_min_ps(all_lanes, a.all, b.all);
    }
    friend VACFORM_INLINE WideFloat maximum(const WideFloat& a, const WideFloat& b) {
        return _mm512_maskz_max_ps(all_lanes, a.all, b.all);
    }
    friend VACFORM_INLINE WideFloat scale_by_last_bits(const WideFloat& x, const WideFloat& rounded) {
        typedef std::uint32_t Bits __attribute__((vector_size(64)));
        return __m512(Bits(x.all) + (Bits(rounded.all) << 23));
    }
    friend VACFORM_INLINE WideFloat select(WideMask mask, const WideFloat& a, const WideFloat& b) {
        return _mm512_mask_blend_ps(mask.all, b.all, a.all);
    }
    friend VACFORM_INLINE WideFloat square_root(const WideFloat& a) { return _mm512_maskz_sqrt_ps(all_lanes, a.all); }
    friend VACFORM_INLINE WideInt truncate(const WideFloat& a) { return _mm512_maskz_cvttps_epi32(all_lanes, a.all); }

    /// The first eight lanes, or the last.
    template <int Which>
    VACFORM_INLINE Float8 half() const {
        Float8 result;
        result.part[0] = FloatPart(_mm512_maskz_extractf64x4_pd(0xff, __m512d(all), Which));
        return result;
    }
    friend VACFORM_INLINE Float8 sum_groups(const WideFloat& a) { return a.half<0>() + a.half<1>(); }
    friend VACFORM_INLINE float sum(const WideFloat& a) { return sum(sum_groups(a)); }
};

VACFORM_INLINE WideFloat to_float(const WideInt& a) { return _mm512_maskz_cvtepi32_ps(all_lanes, a.all); }

/// Interleaves the lanes of the first halves of `a` and `b`, or of the second halves.
template <int Which>
VACFORM_INLINE WideFloat interleave(const WideFloat& a, const WideFloat& b) {
    const WideInt order = _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    return _mm512_permutex2var_ps(a.all, (order + Which * lanes).all, b.all);
}

/// Sums the two vectors that `interleave` combined.
VACFORM_INLINE Float8 sum_pairs(const WideFloat& a) {
    const __m512i order = _mm512_set_epi32(15, 13, 11, 9, 7, 5, 3, 1, 14, 12, 10, 8, 6, 4, 2, 0);
    return sum_groups(WideFloat(_mm512_maskz_permutexvar_ps(all_lanes, order, a.all)));
}

/// The inverse of `to_bits`.
VACFORM_INLINE WideMask make_mask(unsigned bits) { return {static_cast<__mmask16>(bits)}; }

struct WidePoints {
    WideInt x, y, z, species;
};

/// As `load_points`.
template <class PointOf>
VACFORM_INLINE WidePoints load_wide_points(const PointOf& point) {
    __m512 rows[4];
    VACFORM_UNROLL for (int k = 0; k < 4; ++k) {
        rows[k] = _mm512_setzero_ps();
        VACFORM_UNROLL for (int quarter = 0; quarter < 4; ++quarter) rows[k] = _mm512_mask_broadcast_f32x4(
            rows[k], 0xf << 4 * quarter, _mm_loadu_ps(reinterpret_cast<const float*>(point(4 * quarter + k))));
    }
    const __m512 xy01 = _mm512_shuffle_ps(rows[0], rows[1], 0x44), xy23 = _mm512_shuffle_ps(rows[2], rows[3], 0x44);
    const __m512 zs01 = _mm512_shuffle_ps(rows[0], rows[1], 0xee), zs23 = _mm512_shuffle_ps(rows[2], rows[3], 0xee);
    return {__m512i(_mm512_shuffle_ps(xy01, xy23, 0x88)), __m512i(_mm512_shuffle_ps(xy01, xy23, 0xdd)),
            __m512i(_mm512_shuffle_ps(zs01, zs23, 0x88)), __m512i(_mm512_shuffle_ps(zs01, zs23, 0xdd))};
}

/// `first[0..wide_lanes)`.
VACFORM_INLINE WidePoints load_adjacent_points(const Point* first) {
    const WideInt fourths = _mm512_set_epi32(29, 25, 21, 17, 13, 9, 5, 1, 28, 24, 20, 16, 12, 8, 4, 0);
    __m512i xy[2], zs[2];
    VACFORM_UNROLL for (int half = 0; half < 2; ++half) {
        const __m512i low = _mm512_loadu_si512(first + 8 * half), high = _mm512_loadu_si512(first + 8 * half + 4);
        xy[half] = _mm512_permutex2var_epi32(low, fourths.all, high);
        zs[half] = _mm512_permutex2var_epi32(low, (fourths + 2).all, high);
    }
    return {_mm512_maskz_shuffle_i32x4(all_lanes, xy[0], xy[1], 0x44),
            _mm512_maskz_shuffle_i32x4(all_lanes, xy[0], xy[1], 0xee),
            _mm512_maskz_shuffle_i32x4(all_lanes, zs[0], zs[1], 0x44),
            _mm512_maskz_shuffle_i32x4(all_lanes, zs[0], zs[1], 0xee)};
}

/// As `Selection`.
class WideSelection {
public:
    VACFORM_INLINE explicit WideSelection(WideMask mask) : set_(mask.all) {}
    VACFORM_INLINE int size() const { return __builtin_popcount(set_); }

    VACFORM_INLINE void store(const WideInt& values, std::int32_t* to) const {
        _mm512_storeu_si512(to, _mm512_maskz_compress_epi32(set_, values.all));
    }

    VACFORM_INLINE void store(const WideFloat& values, float* to) const {
        _mm512_storeu_ps(to, _mm512_maskz_compress_ps(set_, values.all));
    }

private:
    __mmask16 set_;
};

#else

constexpr int wide_lanes = lanes;
using WideMask = Int8;
using WideInt = Int8;
using WideFloat = Float8;
using WideSelection = Selection;

VACFORM_INLINE Float8 sum_groups(const Float8& a) { return a; }

VACFORM_INLINE WideMask make_mask(unsigned bits) {
    static constexpr std::int32_t powers[lanes] = {1, 2, 4, 8, 16, 32, 64, 128};
    return (Int8(static_cast<std::int32_t>(bits)) & Int8::load(powers)) == Int8::load(powers);
}

template <class PointOf>
VACFORM_INLINE Points8 load_wide_points(const PointOf& point) {
    return load_points(point);
}

VACFORM_INLINE Points8 load_adjacent_points(const Point* first) {
    return load_points([first](int k) { return first + k; });
}

#endif

template <class Vector>
constexpr int lanes_of = sizeof(Vector) / sizeof(float);

} // namespace vacform::VACFORM_PATH
