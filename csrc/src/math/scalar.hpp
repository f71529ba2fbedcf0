// The arithmetic is written once, as templates over a number type T. GPU threads use `float`, whose operations are
// below. The CPU uses the vectors of simd/vector.hpp and simd/wide.hpp, which have the same operations.
#pragma once

#include <cmath>
#include <cstdint>

#if defined(__CUDACC__) || defined(__HIPCC__)
#define VACFORM_SHARED __attribute__((host)) __attribute__((device)) inline __attribute__((always_inline))
#else
#define VACFORM_SHARED inline __attribute__((always_inline))
#endif

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define VACFORM_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define VACFORM_UNROLL
#else
#define VACFORM_UNROLL _Pragma("GCC unroll 16")
#endif

namespace vacform {

/// Channels are stored and processed in groups of this many.
constexpr int lanes = 8;

/// The lane count of the widest CPU vector. A load or store may extend this far past the end of an array.
constexpr int max_lanes = 16;

VACFORM_SHARED constexpr int round_up(int count, int step = lanes) { return (count + step - 1) / step * step; }

template <class To, class From>
VACFORM_SHARED To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
    return to;
}

VACFORM_SHARED float minimum(float a, float b) { return a < b ? a : b; }
VACFORM_SHARED float maximum(float a, float b) { return a > b ? a : b; }
VACFORM_SHARED float select(bool mask, float a, float b) { return mask ? a : b; }
VACFORM_SHARED float square_root(float x) { return sqrtf(x); }
VACFORM_SHARED std::int32_t truncate(float x) { return static_cast<std::int32_t>(x); }
VACFORM_SHARED float to_float(std::int32_t x) { return static_cast<float>(x); }

/// a - b, modulo 2^32.
VACFORM_SHARED std::int32_t wrapping_difference(std::int32_t a, std::int32_t b) {
    return static_cast<std::int32_t>(static_cast<std::uint32_t>(a) - static_cast<std::uint32_t>(b));
}

/// x times 2^n, where n is held in the last bits of `rounded`, and the result is a normal number.
VACFORM_SHARED float scale_by_last_bits(float x, float rounded) {
    return bit_cast<float>(bit_cast<std::uint32_t>(x) + (bit_cast<std::uint32_t>(rounded) << 23));
}

template <class T>
struct Vector3 {
    T x, y, z;
};

template <class T>
VACFORM_SHARED T dot(const Vector3<T>& a, const Vector3<T>& b) {
    return a.x * b.x + a.y * b.y + a.z * b.z;
}

} // namespace vacform
