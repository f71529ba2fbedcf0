#include "compute/back_ends.hpp"

#include "vacform/device.hpp"

#include "info.h"
#include "modify.h"

#include <dlfcn.h>

#include <filesystem>

namespace vacform::plugin {
namespace {

namespace fs = std::filesystem;

fs::path get_plugin_directory() {
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(&get_plugin_directory), &library);
    return fs::path(library.dli_fname).parent_path(); // plugin.cpp loads this library by an absolute path
}

std::string get_kind_name(Device::Kind kind) {
    const std::string name = Device{kind}.name();
    return name.substr(0, name.find(':'));
}

/// Returns the GPU of `kind` that KOKKOS or the GPU package has made current, if either runs on one.
std::optional<Device> find_lammps_device(LAMMPS_NS::LAMMPS& lmp, Device::Kind kind) {
    const auto has_api = [&](const char* package) {
        return LAMMPS_NS::Info::has_accelerator_feature(package, "api", get_kind_name(kind));
    };
    if (kind == Device::cpu || !is_built_for(kind)) return std::nullopt;
    if ((lmp.kokkos && has_api("KOKKOS")) || (lmp.modify->get_fix_by_id("package_gpu") && has_api("GPU")))
        return Device{kind, get_current_device_index(kind)};
    return std::nullopt;
}

BackEnd create_back_end(const Options& options, const std::optional<Device>& device, int node_rank) {
    const Device::Kind kind = options.device_kind;
    if (options.backend == "torch")
        return open_torch_back_end(options, device ? device->name() : get_kind_name(kind), node_rank);
    const auto model = Model::load(resolve_model(options.model, get_models_directory()));
    const Device selected = device ? *device : Device{kind, node_rank % get_device_count(kind)};
    return {model->metadata(), make_evaluator(model, selected, options.deformation)};
}

} // namespace

std::string get_models_directory() {
    return (get_plugin_directory() / VACFORM_MODELS_DIRECTORY).lexically_normal().string();
}

int get_node_rank([[maybe_unused]] MPI_Comm world) {
    int rank = 0;
#ifndef MPI_STUBS
    MPI_Comm node;
    MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &rank);
    MPI_Comm_free(&node);
#endif
    return rank;
}

BackEnd open_back_end(LAMMPS_NS::LAMMPS& lmp, const Options& options, int node_rank) {
    const auto lammps_device = find_lammps_device(lmp, options.device_kind);
    const auto device = options.device_index ? Device{options.device_kind, *options.device_index} : lammps_device;
    BackEnd back_end = create_back_end(options, device, node_rank);
    if (lammps_device) make_device_current(*lammps_device); // a new evaluator leaves its own device current
    return back_end;
}

} // namespace vacform::plugin
