#pragma once

#include "math/scalar.hpp"

#include <cstddef>

namespace vacform {

/// One thread's workspace, from which a kernel allocates its arrays.
class Scratch {
public:
    Scratch() = default;
    Scratch(const Scratch&) = delete;
    ~Scratch();

    /// Returns the next array, padded by `max_lanes` values. Repeating the previous sequence of requests allocates no
    /// memory.
    template <class T>
    __attribute__((always_inline)) T* allocate(std::size_t count) {
        return static_cast<T*>(allocate_bytes((count + max_lanes) * sizeof(T)));
    }

    /// Makes all arrays available for reuse.
    void reset() { used_count_ = 0; }
    std::size_t bytes() const;

private:
    void* allocate_bytes(std::size_t bytes);

    static constexpr int max_arrays = 32;
    void* arrays_[max_arrays] = {};
    std::size_t sizes_[max_arrays] = {};
    int used_count_ = 0;
};

} // namespace vacform
