// DLPack, through which arrays pass to and from torch, CuPy or JAX without leaving the device.
#pragma once

#include "arrays.hpp"
#include "vacancy/backends.hpp"
#include "vacform/features.hpp"

namespace vacform::python {

using DlpackDevice = std::pair<std::int32_t, std::int32_t>; ///< the device type and index

/// The memory layout of the protocol's `DLManagedTensor`, and the codes in use here.
struct DlpackTensor {
    enum DeviceType : std::int32_t { cpu = 1, cuda = 2, rocm = 10 };
    enum TypeCode : std::uint8_t { integer = 0, floating = 2, boolean = 6 };
    static constexpr const char* capsule_name = "dltensor"; ///< a capsule's name until its consumer takes over

    void* data;
    std::int32_t device_type, device_index, dimensions;
    std::uint8_t type_code, bits;
    std::uint16_t vector_lanes;
    std::int64_t *shape, *strides;
    std::uint64_t byte_offset;
    void* context;
    void (*deleter)(DlpackTensor*);

    static DlpackDevice get_device(Device device) {
        if (device.kind == Device::cuda) return {cuda, device.index};
        if (device.kind == Device::hip) return {rocm, device.index};
        return {cpu, 0};
    }
};

/// A computed array on a device, for `torch.from_dlpack` and other DLPack consumers.
struct DeviceArray {
    Array array;
    Device device;

    DlpackDevice get_dlpack_device() const { return DlpackTensor::get_device(device); }

    /// The array API standard's `__dlpack__`. The capsule is unversioned, which every `max_version` allows.
    py::capsule export_dlpack(std::optional<std::int64_t> stream, const py::object& /*max_version*/,
                              std::optional<DlpackDevice> dl_device, std::optional<bool> copy) const {
        const DlpackDevice own = get_dlpack_device(), target = dl_device.value_or(own);
        const bool to_host = target != own;
        if (to_host && target != DlpackDevice{DlpackTensor::cpu, 0})
            throw py::buffer_error("dl_device must be the array's device, " + format_device(own) +
                                   ", or the CPU, (1, 0), not " + format_device(target));
        if (to_host && copy == false)
            throw py::buffer_error("dl_device=(1, 0) needs a copy from " + device.name() + ", but copy=False");
        // The array's kernels have finished, so a valid stream needs no synchronisation.
        if (stream) check_stream(*stream, target.first);
        if (!to_host && copy != true) return create_capsule();

        DeviceArray result{array, to_host ? Device{} : device};
        std::size_t byte_count = array.type == Array::boolean ? 1 : 4;
        for (const std::int64_t size : array.shape) byte_count *= size;
        result.array.data = copy_device_memory(array.data.get(), byte_count, device, to_host);
        return result.create_capsule();
    }

private:
    static std::string format_device(DlpackDevice device) { return py::repr(py::cast(device)); }

    static void check_stream(std::int64_t stream, std::int32_t device_type) {
        if (stream == -1) return; // the consumer synchronises by itself
        if (device_type == DlpackTensor::cpu) fail("stream must be None for an array in host memory, not ", stream);
        if (device_type == DlpackTensor::cuda && stream < 1)
            fail("stream must be None, -1, 1, 2 or a stream's address on CUDA, not ", stream);
        if (device_type == DlpackTensor::rocm && stream != 0 && stream < 3)
            fail("stream must be None, -1, 0 or a stream's address on ROCm, not ", stream);
    }

    py::capsule create_capsule() const {
        struct Export {
            Array array;
            DlpackTensor tensor;
        };
        auto* owned_data = new Export{array, {}};
        DlpackTensor& tensor = owned_data->tensor;
        tensor.data = array.data.get();
        std::tie(tensor.device_type, tensor.device_index) = get_dlpack_device();
        tensor.dimensions = static_cast<std::int32_t>(array.shape.size());
        tensor.type_code = array.type == Array::float32 ? DlpackTensor::floating
                           : array.type == Array::int32 ? DlpackTensor::integer
                                                        : DlpackTensor::boolean;
        tensor.bits = array.type == Array::boolean ? 8 : 32;
        tensor.vector_lanes = 1;
        tensor.shape = owned_data->array.shape.data();
        tensor.context = owned_data;
        tensor.deleter = [](DlpackTensor* self) { delete static_cast<Export*>(self->context); };
        return py::capsule(
            &tensor, DlpackTensor::capsule_name, +[](PyObject* capsule) {
                if (!PyCapsule_IsValid(capsule, DlpackTensor::capsule_name)) return;
                auto* self = static_cast<DlpackTensor*>(PyCapsule_GetPointer(capsule, DlpackTensor::capsule_name));
                self->deleter(self);
            });
    }
};

/// Calls `array.__dlpack__`. torch exports only from its current GPU, so a tensor's GPU is current during the call.
inline py::object request_capsule(const py::object& array, const py::object& stream) {
    const py::object torch = py::module_::import("sys").attr("modules").attr("get")("torch");
    if (torch.is_none() || !py::isinstance(array, torch.attr("Tensor")))
        return array.attr("__dlpack__")(py::arg("stream") = stream);
    const py::object scope = torch.attr("cuda").attr("device_of")(array);
    const auto exit_scope = [&] { scope.attr("__exit__")(py::none(), py::none(), py::none()); };
    scope.attr("__enter__")();
    py::object capsule;
    try {
        capsule = array.attr("detach")().attr("__dlpack__")(py::arg("stream") = stream);
    } catch (...) {
        exit_scope();
        throw;
    }
    exit_scope();
    return capsule;
}

/// Points `structure` to `positions`, which are in host memory or on `device`. The result keeps them alive.
inline py::object borrow_positions(const py::object& positions, Device device, Structure& structure) {
    constexpr std::int32_t pinned_cuda = 3, pinned_rocm = 11;
    const bool is_dlpack = !py::isinstance<py::array>(positions) && py::hasattr(positions, "__dlpack_device__");
    const DlpackDevice source =
        is_dlpack ? positions.attr("__dlpack_device__")().cast<DlpackDevice>() : DlpackDevice{DlpackTensor::cpu, 0};
    const bool on_host =
        source.first == DlpackTensor::cpu || source.first == pinned_cuda || source.first == pinned_rocm;
    // On the emulated device, another library's host array is treated as device memory.
    if (on_host && !(is_dlpack && device.kind == Device::emulated)) {
        const Input<double> array(positions);
        structure.count = count_atoms(array);
        structure.positions = array.data();
        return array;
    }

    if (source != DlpackTensor::get_device(device))
        fail("the positions are on GPU ", source.second, ", but the device is ", device.name(),
             ": pass the device that they are on");
    // Passing the default stream, which the kernels use, makes it wait for pending writes to the positions.
    const py::object stream = on_host ? py::object(py::none()) : py::int_(device.kind == Device::cuda ? 1 : 0);
    const py::capsule capsule = request_capsule(positions, stream);
    const DlpackTensor& tensor = *capsule.get_pointer<DlpackTensor>();
    if (tensor.dimensions != 2 || tensor.shape[1] != 3 || tensor.type_code != DlpackTensor::floating ||
        tensor.bits != 64 ||
        (tensor.strides && (tensor.strides[1] != 1 || (tensor.strides[0] != 3 && tensor.shape[0] > 1))))
        fail("positions on a device must be a contiguous float64 array of the shape (atoms, 3)");
    structure.count = validate_count(tensor.shape[0]);
    structure.positions = reinterpret_cast<const double*>(static_cast<const char*>(tensor.data) + tensor.byte_offset);
    structure.positions_on_device = true;
    return capsule;
}

inline void bind_dlpack(py::module_& module) {
    py::class_<DeviceArray>(module, "DeviceArray")
        .def("__dlpack__", &DeviceArray::export_dlpack, py::kw_only(), py::arg("stream") = py::none(),
             py::arg("max_version") = py::none(), py::arg("dl_device") = py::none(), py::arg("copy") = py::none())
        .def("__dlpack_device__", &DeviceArray::get_dlpack_device);
}

} // namespace vacform::python
