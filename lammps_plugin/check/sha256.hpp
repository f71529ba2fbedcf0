// SHA-256 (FIPS 180-4). The plugin has no dependencies, so that it builds wherever LAMMPS does.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <istream>
#include <string>

namespace vacform::plugin {

/// Returns the digest of the rest of `input`, as lower-case hexadecimal digits.
inline std::string compute_sha256(std::istream& input) {
    // The constants are the first 32 fractional bits of the square and cube roots of the first primes.
    std::array<std::uint32_t, 8> state{};
    std::array<std::uint32_t, 64> round_constants{};
    const auto get_fraction = [](double root) {
        return static_cast<std::uint32_t>(std::ldexp(std::fmod(root, 1), 32));
    };
    for (int number = 2, count = 0; count < 64; ++number) {
        int divisor = 2;
        while (number % divisor != 0) ++divisor;
        if (divisor < number) continue;
        if (count < 8) state[count] = get_fraction(std::sqrt(number));
        round_constants[count++] = get_fraction(std::cbrt(number));
    }

    const auto rotate = [](std::uint32_t value, int bits) { return value >> bits | value << (32 - bits); };
    const auto compress = [&](const unsigned char* block) {
        std::uint32_t w[64];
        for (int t = 0; t < 16; ++t, block += 4)
            w[t] = std::uint32_t{block[0]} << 24 | block[1] << 16 | block[2] << 8 | block[3];
        for (int t = 16; t < 64; ++t)
            w[t] = w[t - 16] + (rotate(w[t - 15], 7) ^ rotate(w[t - 15], 18) ^ w[t - 15] >> 3) + w[t - 7] +
                   (rotate(w[t - 2], 17) ^ rotate(w[t - 2], 19) ^ w[t - 2] >> 10);
        auto working = state;
        for (int t = 0; t < 64; ++t) {
            const auto [a, b, c, d, e, f, g, h] = working;
            const std::uint32_t t1 =
                h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + round_constants[t] + w[t];
            const std::uint32_t t2 = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
            working = {t1 + t2, a, b, c, d + t1, e, f, g};
        }
        for (int k = 0; k < 8; ++k) state[k] += working[k];
    };

    unsigned char block[128];
    std::uint64_t byte_count = 0;
    for (; input.read(reinterpret_cast<char*>(block), 64); byte_count += 64) compress(block);
    const auto remainder = static_cast<std::size_t>(input.gcount());
    byte_count += remainder;
    const std::size_t padded_size = remainder < 56 ? 64 : 128;
    for (std::size_t k = remainder; k < padded_size; ++k) block[k] = k == remainder ? 0x80 : 0;
    for (int k = 0; k < 8; ++k) block[padded_size - 1 - k] = static_cast<unsigned char>(8 * byte_count >> 8 * k);
    for (std::size_t first = 0; first < padded_size; first += 64) compress(block + first);

    char digits[65];
    for (int k = 0; k < 8; ++k) std::snprintf(digits + 8 * k, 9, "%08x", state[k]);
    return digits;
}

} // namespace vacform::plugin
