#pragma once

#include <array>
#include <cstdint>

namespace vacform {

/// A step of SplitMix64: every bit of the result depends on every bit of `x`.
inline std::uint64_t mix_bits(std::uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/// Blackman and Vigna's xoshiro256++. Unlike the standard distributions, it is reproducible across platforms, and its
/// state is four integers that a checkpoint can store.
struct Random {
    std::array<std::uint64_t, 4> state;

    /// Each pair of `seed` and `stream` gives its own sequence.
    explicit Random(std::uint64_t seed, std::uint64_t stream = 0) {
        state[0] = mix_bits(seed);
        state[1] = mix_bits(state[0] ^ stream);
        state[2] = mix_bits(state[1]);
        state[3] = mix_bits(state[2]);
        state[0] ^= mix_bits(state[3]);
    }

    std::uint64_t next() {
        auto& [a, b, c, d] = state;
        const std::uint64_t result = rotate(a + d, 23) + a, shifted = b << 17;
        c ^= a, d ^= b, b ^= c, a ^= d, c ^= shifted;
        d = rotate(d, 45);
        return result;
    }

    /// In [0, 1).
    double draw_uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }

    /// From 0 to `count` - 1.
    std::int32_t draw_index(std::int32_t count) { return static_cast<std::int32_t>(draw_uniform() * count); }

private:
    static std::uint64_t rotate(std::uint64_t x, int bits) { return x << bits | x >> (64 - bits); }
};

} // namespace vacform
