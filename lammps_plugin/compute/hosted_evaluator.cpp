// The C++ side of `backend torch`. src/vacform/torch_backend/hosting.py is the Python side, and mirrors these structs.
#include "compute/back_ends.hpp"

#include "vacform/error.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <string>

namespace vacform::plugin {
namespace {

constexpr int protocol_version = 2;

/// A module that Python has loaded for one compute.
struct SessionInfo {
    std::int64_t handle = 0;
    const char* metadata = nullptr; ///< JSON
    std::int32_t exchange_width = 0;
};

/// Each returns null, or an error message that is valid until the next call.
struct PythonCallbacks {
    const char* (*open)(const char* model, const char* device, std::int32_t node_rank, const double* deformation,
                        SessionInfo* session) = nullptr;
    const char* (*embed)(std::int64_t handle, const AtomView* atoms, float* messages, std::int32_t threads) = nullptr;
    const char* (*read_out)(std::int64_t handle, Site* sites, RemovalSite* removals, std::int32_t threads) = nullptr;
    const char* (*close)(std::int64_t handle) = nullptr;
};

void throw_on_error(const char* message) {
    if (message) fail(message);
}

/// A function of the Python interpreter in this process, or null. The plugin does not link to Python.
template <class Function>
Function* find_python_function(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

bool is_python_running() {
    const auto is_initialised = find_python_function<int()>("Py_IsInitialized");
    return is_initialised && is_initialised();
}

PythonCallbacks connect_to_python() {
    if (!is_python_running())
        fail("'backend torch' needs LAMMPS to run inside Python: start it with 'vacform lammps -in SCRIPT' in place "
             "of 'lmp -in SCRIPT', or use 'backend native'");
    PythonCallbacks callbacks;
    const std::string call = "__import__('importlib').import_module('vacform.torch_backend.hosting').connect(" +
                             std::to_string(reinterpret_cast<std::uintptr_t>(&callbacks)) + ", " +
                             std::to_string(protocol_version) + ")";
    const int gil_state = find_python_function<int()>("PyGILState_Ensure")();
    find_python_function<int(const char*, void*)>("PyRun_SimpleStringFlags")(call.c_str(), nullptr);
    find_python_function<void(int)>("PyGILState_Release")(gil_state);
    if (!callbacks.open)
        fail("'backend torch' cannot import vacform.torch_backend: the Python that hosts LAMMPS needs PyTorch (the "
             "'train' extra) and vacform of the same release as this plugin. Python's error is above");
    return callbacks;
}

/// Python runs the two stages. This class stores the messages between them, so the exchange does not call Python.
class HostedEvaluator final : public Evaluator {
public:
    HostedEvaluator(const Options& options, const std::string& device, int node_rank)
        : callbacks_(connect_to_python()) {
        const double* deformation = options.deformation ? options.deformation->data() : nullptr;
        throw_on_error(callbacks_.open(options.model.c_str(), device.c_str(), node_rank, deformation, &session_));
    }

    ~HostedEvaluator() override {
        if (is_python_running()) callbacks_.close(session_.handle);
    }

    const char* get_metadata_json() const { return session_.metadata; }
    int exchange_width() const override { return session_.exchange_width; }
    std::size_t memory_usage() const override { return messages_.capacity() * sizeof(float); }

    void embed(const AtomView& atoms, int threads) override {
        messages_.resize(count_floats(atoms.total));
        throw_on_error(callbacks_.embed(session_.handle, &atoms, messages_.data(), threads));
    }

    void pack(const std::int32_t* atoms, std::int32_t count, float* buffer) override {
        for (std::int32_t k = 0; k < count; ++k)
            std::copy_n(messages_.data() + count_floats(atoms[k]), count_floats(1), buffer + count_floats(k));
    }

    void unpack(std::int32_t first, std::int32_t count, const float* buffer) override {
        std::copy_n(buffer, count_floats(count), messages_.data() + count_floats(first));
    }

    void read_out(Site* sites, RemovalSite* removals, int threads) override {
        throw_on_error(callbacks_.read_out(session_.handle, sites, removals, threads));
    }

private:
    std::size_t count_floats(std::size_t atoms) const { return atoms * session_.exchange_width; }

    PythonCallbacks callbacks_;
    SessionInfo session_;
    std::vector<float> messages_; ///< [owned and ghost atoms][exchange width]
};

} // namespace

BackEnd open_torch_back_end(const Options& options, const std::string& device, int node_rank) {
    auto evaluator = std::make_unique<HostedEvaluator>(options, device, node_rank);
    Metadata metadata = Metadata::parse(evaluator->get_metadata_json());
    return {std::move(metadata), std::move(evaluator)};
}

} // namespace vacform::plugin
