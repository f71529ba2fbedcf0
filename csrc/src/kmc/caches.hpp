// Fixed-size caches for a lattice state. A hit returns exactly what a miss would compute, so they change no result.
#pragma once

#include "vacform/lattice_state.hpp"
#include "vacform/random.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

namespace vacform::lattice {

/// A direct-mapped cache of the sites in a stencil, by centre. It saves the periodic wrapping of each offset.
class StencilCache {
public:
    static constexpr std::size_t max_bytes = 1 << 20;

    StencilCache(const SiteGrid& grid, const std::vector<Offset>& offsets)
        : stencil_(grid, offsets),
          centres_(std::min<std::size_t>(max_bytes / sizeof(std::int32_t) / (offsets.size() + 1), grid.size()), -1),
          sites_(new std::int32_t[centres_.size() * offsets.size()]) {}

    /// Returns the site at each offset from `centre`. The pointer is valid until the next call.
    const std::int32_t* find_sites(std::int32_t centre) {
        const std::size_t slot = static_cast<std::uint32_t>(centre) % static_cast<std::uint32_t>(centres_.size());
        std::int32_t* sites = sites_.get() + slot * stencil_.size();
        if (std::exchange(centres_[slot], centre) != centre) stencil_.write_sites(centre, sites);
        return sites;
    }

private:
    Stencil stencil_;
    std::vector<std::int32_t> centres_;
    std::unique_ptr<std::int32_t[]> sites_; ///< uninitialised, so unused slots take no physical memory
};

/// A direct-mapped cache of a vacancy's hops, keyed on its stencil's occupancy. A hit compares the entire key.
class HopCache {
    static_assert(std::is_trivially_copyable_v<VacancyHops>);

public:
    static constexpr std::size_t max_bytes = 3 << 20; ///< ten times as much does not raise one vacancy's hit rate
    static constexpr std::size_t key_alignment = 16;

    /// `key_size` is in bytes, and must be a multiple of `key_alignment`.
    explicit HopCache(std::size_t key_size)
        : key_size_(key_size), entry_size_(key_size + sizeof(VacancyHops)),
          tags_(max_bytes / (entry_size_ + sizeof(std::uint16_t))),
          entries_(new std::uint8_t[tags_.size() * entry_size_]) {}

    /// Sets `value` to the entry of `key`. On a miss, calls `compute()`, which must set `value`, and stores the result.
    template <class Compute>
    void find_or_compute(const std::uint8_t* key, VacancyHops& value, const Compute& compute) {
        const std::uint64_t hash = compute_hash(key);
        const std::size_t slot = (hash >> 32) * tags_.size() >> 32;
        const auto tag = static_cast<std::uint16_t>(hash | 1);
        std::uint8_t* entry = entries_.get() + slot * entry_size_;
        if (tags_[slot] == tag && std::memcmp(entry, key, key_size_) == 0) {
            std::memcpy(&value, entry + key_size_, sizeof value);
            return;
        }
        compute();
        tags_[slot] = tag;
        std::memcpy(entry, key, key_size_);
        std::memcpy(entry + key_size_, &value, sizeof value);
    }

    void clear() { std::fill(tags_.begin(), tags_.end(), 0); }

private:
    std::uint64_t compute_hash(const std::uint8_t* key) const {
        std::uint64_t hashes[2] = {}; // independent dependency chains
        for (std::size_t offset = 0; offset < key_size_; offset += key_alignment)
            for (int chain = 0; chain < 2; ++chain) {
                std::uint64_t word;
                std::memcpy(&word, key + offset + chain * sizeof word, sizeof word);
                hashes[chain] = (hashes[chain] ^ hashes[chain] >> 29 ^ word) * 0x9e3779b97f4a7c15;
            }
        return mix_bits(hashes[0] ^ mix_bits(hashes[1]));
    }

    std::size_t key_size_, entry_size_;
    std::vector<std::uint16_t> tags_; ///< hash bits that reject most misses without reading the entry; 0 if empty
    std::unique_ptr<std::uint8_t[]> entries_; ///< uninitialised, so unused slots take no physical memory
};

} // namespace vacform::lattice
