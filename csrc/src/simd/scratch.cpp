#include "simd/scratch.hpp"

#include "support/buffer.hpp"

#include <stdexcept>

namespace vacform {
namespace {

constexpr std::size_t line = 64;

/// A vector that is stored across two pages is slow. The searches store at any alignment, and mostly near an array's
/// start, so each array starts in the first half of a page.
#ifdef VACFORM_SANITIZED
constexpr std::size_t page = line; // slack around an array would hide an overrun
#else
constexpr std::size_t page = 4096;
#endif

} // namespace

Scratch::~Scratch() {
    for (void* array : arrays_) HostMemory::release(array);
}

void* Scratch::allocate_bytes(std::size_t bytes) {
    if (used_count_ == max_arrays) throw std::logic_error("a kernel exceeded Scratch::max_arrays");
    const int k = used_count_++;
    bytes += page - line;
    if (sizes_[k] < bytes) {
        void* larger = HostMemory::allocate(bytes);
        HostMemory::release(std::exchange(arrays_[k], larger));
        sizes_[k] = bytes;
    }
    // Arrays start at different lines, so that they do not compete for one set of the cache.
    const std::size_t target_offset = k * 5 % max_arrays * line,
                      actual_offset = reinterpret_cast<std::uintptr_t>(arrays_[k]) % page;
    return static_cast<char*>(arrays_[k]) + (page + target_offset - actual_offset) % page;
}

std::size_t Scratch::bytes() const {
    std::size_t total = 0;
    for (const std::size_t size : sizes_) total += size;
    return total;
}

} // namespace vacform
