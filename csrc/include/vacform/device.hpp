#pragma once

#include <string>

namespace vacform {

/// Where an evaluator or a feature builder runs.
struct Device {
    /// `emulated` runs the GPU kernels serially on the CPU, for tests. It needs the CMake option VACFORM_EMULATED_GPU.
    enum Kind { cpu, cuda, hip, emulated };

    Kind kind = cpu;
    int index = 0;

    /// Reads "cpu", "cuda", "hip" or "emulated", with an optional index as in "cuda:1".
    static Device parse(const std::string& text);

    std::string name() const;
};

/// Whether this binary was compiled with support for `kind`.
bool is_built_for(Device::Kind kind);

/// Returns the number of devices of `kind`. Throws `Error`, with the remedy, if there is none.
int get_device_count(Device::Kind kind);

/// Returns the index of the calling thread's current device of `kind`; 0 for the CPU.
int get_current_device_index(Device::Kind kind);

/// Makes `device` the calling thread's current one. Does nothing for the CPU.
void make_device_current(Device device);

/// The vector instructions that the CPU kernels use here: "avx512", "avx2" or "portable".
/// The environment variable VACFORM_VECTOR_PATH overrides the choice for evaluators made afterwards.
std::string get_vector_path();

} // namespace vacform
