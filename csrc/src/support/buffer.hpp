#pragma once

#include <cstddef>
#include <utility>

namespace vacform {

/// Cache-line aligned memory, in huge pages for large sizes. `allocate` throws `Error` on failure.
struct HostMemory {
    static void* allocate(std::size_t bytes);
    static void release(void* memory) noexcept;
};

/// An uninitialised array that reallocates only to grow, or to shrink by a factor of 8 or more.
template <class T, class Memory = HostMemory>
class Buffer {
public:
    Buffer() = default;
    Buffer(Buffer&& other) noexcept { swap(other); }
    Buffer& operator=(Buffer&& other) noexcept { return swap(other), *this; }
    ~Buffer() { Memory::release(data_); }

    /// Ensures a capacity of at least `count` values, and may discard the contents.
    T* reserve(std::size_t count) {
        const bool is_oversized = bytes() > (std::size_t{1} << 24) && count < capacity_ / 8;
        if (count > capacity_ || is_oversized || !data_) {
            Memory::release(std::exchange(data_, nullptr));
            capacity_ = 0;
            const std::size_t new_capacity = count + count / 64 + 16; // ghost counts drift from step to step
            data_ = static_cast<T*>(Memory::allocate(new_capacity * sizeof(T)));
            capacity_ = new_capacity;
        }
        return data_;
    }

    T* data() const { return data_; }
    T& operator[](std::size_t index) const { return data_[index]; }
    std::size_t capacity() const { return capacity_; }
    std::size_t bytes() const { return capacity_ * sizeof(T); }

private:
    void swap(Buffer& other) noexcept {
        std::swap(data_, other.data_);
        std::swap(capacity_, other.capacity_);
    }

    T* data_ = nullptr;
    std::size_t capacity_ = 0;
};

template <class... Buffers>
std::size_t sum_bytes(const Buffers&... buffers) {
    return (buffers.bytes() + ...);
}

} // namespace vacform
