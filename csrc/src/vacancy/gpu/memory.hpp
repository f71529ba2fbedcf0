// Device memory, copies to and from it, and prefix sums in it.
#pragma once

#include "support/buffer.hpp"
#include "support/thread_pool.hpp"
#include "vacancy/gpu/runtime.hpp"

namespace vacform::VACFORM_RUNTIME {

template <class T>
using DeviceBuffer = Buffer<T, DeviceMemory>;

/// Makes a device current within a scope. Other libraries in the process, such as torch, share that setting.
class DeviceScope {
public:
    explicit DeviceScope(int index) : index_(index), previous_(get_current_device()) { select_device(index); }
    DeviceScope(const DeviceScope&) = delete;
    ~DeviceScope() {
        if (previous_ != index_) restore_device(previous_);
    }

private:
    int index_, previous_;
};

/// Copies between the device and ordinary host memory. The runtime would stage large copies through pinned memory on
/// one thread, at a fraction of the link's speed. Here all threads fill one pinned chunk while the other is in flight.
class Transfer {
public:
    ThreadPool thread_pool;

    template <class T>
    T* upload(T* to, const T* from, std::size_t count) {
        upload_bytes(reinterpret_cast<char*>(to), reinterpret_cast<const char*>(from), count * sizeof(T));
        return to;
    }

    template <class T>
    T* upload(DeviceBuffer<T>& buffer, const T* from, std::size_t count) {
        return upload(buffer.reserve(count), from, count);
    }

    template <class T>
    void download(T* to, const T* from, std::size_t count) {
        download_bytes(reinterpret_cast<char*>(to), reinterpret_cast<const char*>(from), count * sizeof(T));
    }

    template <class T>
    T fetch(const T* from) {
        T value;
        download(&value, from, 1);
        return value;
    }

private:
    static constexpr std::size_t chunk = copy_chunk_bytes;

    static std::size_t get_chunk_size(std::size_t offset, std::size_t bytes) {
        return bytes - offset < chunk ? bytes - offset : chunk;
    }
    char* get_staging_chunk(std::size_t offset) { return staging_.reserve(2 * chunk) + offset % (2 * chunk); }

    void copy_on_host(char* to, const char* from, std::size_t bytes) {
        thread_pool.run_ranges(bytes, chunk / 32, [&](std::int64_t begin, std::int64_t end, int) {
            std::memcpy(to + begin, from + begin, end - begin);
        });
    }

    void upload_bytes(char* to, const char* from, std::size_t bytes) {
        if (bytes <= chunk) {
            if (bytes > 0) start_upload(to, from, bytes);
            return wait_for_stream();
        }
        for (std::size_t offset = 0; offset < bytes; offset += chunk) {
            copy_on_host(get_staging_chunk(offset), from + offset, get_chunk_size(offset, bytes));
            wait_for_stream(); // for the previous chunk, whose staging buffer is filled next
            start_upload(to + offset, get_staging_chunk(offset), get_chunk_size(offset, bytes));
        }
        wait_for_stream();
    }

    void download_bytes(char* to, const char* from, std::size_t bytes) {
        if (bytes <= chunk) {
            if (bytes > 0) start_download(to, from, bytes);
            return wait_for_stream();
        }
        start_download(get_staging_chunk(0), from, chunk);
        for (std::size_t offset = 0; offset < bytes; offset += chunk) {
            wait_for_stream();
            const std::size_t next = offset + chunk;
            if (next < bytes) start_download(get_staging_chunk(next), from + next, get_chunk_size(next, bytes));
            copy_on_host(to + offset, get_staging_chunk(offset), get_chunk_size(offset, bytes));
        }
    }

    Buffer<char, PinnedMemory> staging_;
};

constexpr std::int64_t run_length = 32;

template <class T>
struct SumRuns {
    const T* values;
    std::int64_t count;
    T* sums;

    VACFORM_KERNEL void operator()(std::int64_t run) const {
        T sum = 0;
        for (std::int64_t k = run * run_length; k < (run + 1) * run_length && k < count; ++k) sum += values[k];
        sums[run] = sum;
    }
};

template <class T>
struct ScanRuns {
    T* values;
    std::int64_t count;
    const T* before; ///< the sum before each run, or null if there is only one

    VACFORM_KERNEL void operator()(std::int64_t run) const {
        T sum = before ? before[run] : 0;
        for (std::int64_t k = run * run_length; k < (run + 1) * run_length && k < count; ++k) {
            const T value = values[k];
            values[k] = sum;
            sum += value;
        }
    }
};

/// The capacity that an array needs for `exclusive_scan` of its first `count` values. The rest hold partial sums.
inline std::int64_t get_scan_capacity(std::int64_t count) { return count + count / (run_length - 1) + 16; }

/// Replaces each value by the sum of those before it.
template <class T>
void exclusive_scan(T* values, std::int64_t count) {
    const std::int64_t runs = (count + run_length - 1) / run_length;
    T* sums = runs > 1 ? values + count : nullptr;
    if (sums) {
        launch(runs, SumRuns<T>{values, count, sums});
        exclusive_scan(sums, runs);
    }
    launch(runs, ScanRuns<T>{values, count, sums});
}

} // namespace vacform::VACFORM_RUNTIME
