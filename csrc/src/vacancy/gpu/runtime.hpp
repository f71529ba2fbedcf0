// The abstraction over CUDA, HIP and their emulation on the CPU.
//
// A kernel is a struct of plain data whose `operator()(index)` does one thread's work. Threads never cooperate, except
// through atomics, so running them one after another on the CPU is a faithful emulation. All work goes to the
// device's default stream.
#pragma once

#include "math/scalar.hpp"
#include "vacform/error.hpp"

#include <cstdlib>
#include <cstring>

#if defined(__HIPCC__)
#include <hip/hip_runtime.h>
#define VACFORM_API(name) hip##name
#define VACFORM_RUNTIME hip
#elif defined(__CUDACC__)
#include <cuda_runtime.h>
#define VACFORM_API(name) cuda##name
#define VACFORM_RUNTIME cuda
#else
#include "support/buffer.hpp"
#define VACFORM_RUNTIME emulated
#endif

#ifdef VACFORM_API
#define VACFORM_KERNEL __device__ inline __attribute__((always_inline))
#else
#define VACFORM_KERNEL inline
#endif

namespace vacform::VACFORM_RUNTIME {

using Key = unsigned long long; ///< the type that 64-bit atomics take

[[noreturn]] inline void reject_allocation(std::size_t bytes) {
    fail("out of GPU memory: cannot allocate ", bytes >> 20,
         " MiB more. Use more GPUs or fewer atoms, free the GPU of other programs, or use device cpu");
}

#ifdef VACFORM_API

#ifdef __HIPCC__
constexpr const char* runtime_name = "HIP";
constexpr auto out_of_memory = hipErrorOutOfMemory;
inline hipError_t allocate_pinned(void** memory, std::size_t bytes) { return hipHostMalloc(memory, bytes); }
inline hipError_t release_pinned(void* memory) { return hipHostFree(memory); }
#else
constexpr const char* runtime_name = "CUDA";
constexpr auto out_of_memory = cudaErrorMemoryAllocation;
inline cudaError_t allocate_pinned(void** memory, std::size_t bytes) { return cudaMallocHost(memory, bytes); }
inline cudaError_t release_pinned(void* memory) { return cudaFreeHost(memory); }
#endif

using Status = VACFORM_API(Error_t);

/// Clears an error, which the runtime would otherwise report again at the next launch.
inline void clear_error(Status status) {
    if (status != VACFORM_API(Success)) static_cast<void>(VACFORM_API(GetLastError)());
}

inline void check_status(Status status, const char* operation) {
    if (status == VACFORM_API(Success)) return;
    clear_error(status);
    if (status == out_of_memory)
        fail("out of GPU memory while ", operation, ". Free the GPU of other programs, or use device cpu");
    fail(runtime_name, " failed while ", operation, ": ", VACFORM_API(GetErrorString)(status));
}

inline int count_devices() {
    int count = 0;
    const Status status = VACFORM_API(GetDeviceCount)(&count);
    clear_error(status);
    if (status != VACFORM_API(Success) || count < 1)
        fail("no ", runtime_name, " device is usable here (",
             status == VACFORM_API(Success) ? "none was found" : VACFORM_API(GetErrorString)(status),
             "). Run on a machine with a GPU and its driver, or use device cpu");
    return count;
}

inline int get_current_device() {
    int index = 0;
    check_status(VACFORM_API(GetDevice)(&index), "asking for the current device");
    return index;
}

inline void select_device(int index) { check_status(VACFORM_API(SetDevice)(index), "selecting the device"); }
inline void restore_device(int index) noexcept { clear_error(VACFORM_API(SetDevice)(index)); }
inline void synchronise() { check_status(VACFORM_API(DeviceSynchronize)(), "running kernels"); }

struct DeviceMemory {
    static void* allocate(std::size_t bytes) {
        void* memory = nullptr;
        const Status status = VACFORM_API(Malloc)(&memory, bytes);
        if (status == out_of_memory) clear_error(status), reject_allocation(bytes);
        check_status(status, "allocating memory");
        return memory;
    }
    static void release(void* memory) noexcept {
        if (memory) clear_error(VACFORM_API(Free)(memory));
    }
};

/// Host memory that the device copies at full speed, and while the host does other work.
struct PinnedMemory {
    static void* allocate(std::size_t bytes) {
        void* memory = nullptr;
        check_status(allocate_pinned(&memory, bytes), "pinning host memory");
        return memory;
    }
    static void release(void* memory) noexcept {
        if (memory) clear_error(release_pinned(memory));
    }
};

constexpr std::size_t copy_chunk_bytes = std::size_t{8} << 20;
constexpr std::int32_t chunk_rows = 1 << 18; ///< atoms whose workspace is resident at once: enough to saturate any GPU

/// The host buffer must not be accessed before `wait_for_stream`.
inline void start_upload(void* to, const void* from, std::size_t bytes) {
    check_status(VACFORM_API(MemcpyAsync)(to, from, bytes, VACFORM_API(MemcpyHostToDevice), nullptr),
                 "copying to the device");
}

inline void start_download(void* to, const void* from, std::size_t bytes) {
    check_status(VACFORM_API(MemcpyAsync)(to, from, bytes, VACFORM_API(MemcpyDeviceToHost), nullptr),
                 "copying from the device");
}

inline void start_device_copy(void* to, const void* from, std::size_t bytes) {
    check_status(VACFORM_API(MemcpyAsync)(to, from, bytes, VACFORM_API(MemcpyDeviceToDevice), nullptr),
                 "copying on the device");
}

/// Waits for all kernels and copies in the default stream.
inline void wait_for_stream() { check_status(VACFORM_API(StreamSynchronize)(nullptr), "running kernels"); }

inline void fill_bytes(void* memory, int byte, std::size_t bytes) {
    check_status(VACFORM_API(MemsetAsync)(memory, byte, bytes, nullptr), "clearing memory");
}

constexpr int block_threads = 128;

template <class Kernel>
__global__ void __launch_bounds__(block_threads) run_threads(std::int64_t count, const Kernel kernel) {
    const std::int64_t index = std::int64_t{blockIdx.x} * block_threads + threadIdx.x;
    if (index < count) kernel(index);
}

template <class Kernel>
void launch(std::int64_t count, const Kernel& kernel) {
    if (count == 0) return;
    run_threads<<<static_cast<unsigned>((count + block_threads - 1) / block_threads), block_threads>>>(count, kernel);
    check_status(VACFORM_API(GetLastError)(),
                 "starting a kernel (was vacform built for this GPU? See VACFORM_GPU_ARCHITECTURES)");
}

#else

// Two devices, so that tests can tell a valid index from an invalid one.
inline int count_devices() { return 2; }
inline int get_current_device() { return 0; }
inline void select_device(int) {}
inline void restore_device(int) noexcept {}
inline void synchronise() {}

struct DeviceMemory {
    /// The emulated device has little memory, and poisons it with a value that is both a NaN and an invalid index.
    static void* allocate(std::size_t bytes) {
        if (bytes > std::size_t{32} << 20) reject_allocation(bytes);
        auto* values = static_cast<std::uint32_t*>(HostMemory::allocate(bytes));
        for (std::size_t k = 0; k < bytes / sizeof *values; ++k) values[k] = 0x7FC0BAD1;
        return values;
    }
    static void release(void* memory) noexcept { HostMemory::release(memory); }
};

using PinnedMemory = HostMemory;

constexpr std::size_t copy_chunk_bytes = 4096; // so that small tests take several chunks
constexpr std::int32_t chunk_rows = 203;

inline void start_upload(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }
inline void start_download(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }
inline void start_device_copy(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }
inline void wait_for_stream() {}
inline void fill_bytes(void* memory, int byte, std::size_t bytes) { std::memset(memory, byte, bytes); }

/// Runs odd threads in descending order and then even ones in ascending order, to expose order dependence.
template <class Kernel>
void launch(std::int64_t count, const Kernel& kernel) {
    const std::int64_t odd = count / 2;
    for (std::int64_t step = 0; step < count; ++step) kernel(step < odd ? 2 * (odd - step) - 1 : 2 * (step - odd));
}

template <class T>
T exchange_value(T* address, T value) {
    return std::exchange(*address, value);
}
inline int atomicAdd(int* address, int value) { return exchange_value(address, *address + value); }
inline int atomicMin(int* address, int value) { return exchange_value(address, value < *address ? value : *address); }
inline int atomicMax(int* address, int value) { return exchange_value(address, value > *address ? value : *address); }
inline Key atomicCAS(Key* address, Key expected, Key value) {
    return exchange_value(address, *address == expected ? value : *address);
}

#endif

} // namespace vacform::VACFORM_RUNTIME
