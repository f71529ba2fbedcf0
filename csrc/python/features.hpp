// Bindings of the geometry: periodic images, neighbour pairs and features.
#pragma once

#include "dlpack.hpp"
#include "geometry/images.hpp"
#include "vacform/features.hpp"

namespace vacform::python {

inline Tensor to_tensor(const std::optional<Input<float>>& array) {
    if (!array) return {};
    return {{array->shape(), array->shape() + array->ndim()}, {array->data(), array->data() + array->size()}};
}

inline py::tuple build_periodic_images(const Input<double>& positions, const Input<double>& cell,
                                       const Input<bool>& pbc, double cutoff) {
    Structure structure = make_empty_structure(cell, pbc);
    structure.count = count_atoms(positions);
    structure.positions = positions.data();
    const std::vector<std::int32_t> species(structure.count);
    structure.species = species.data();

    auto* images = new Images;
    const py::capsule owner_capsule(images, [](void* owned_data) { delete static_cast<Images*>(owned_data); });
    ThreadPool thread_pool;
    const AtomView all = images->build(structure, cutoff, thread_pool);
    return py::make_tuple(py::array_t<double>({all.total, 3}, all.positions, owner_capsule),
                          py::array_t<std::int32_t>(all.total, images->owner(), owner_capsule));
}

inline py::tuple find_pairs(const Input<double>& positions, std::int32_t owned, double cutoff) {
    const std::vector<std::int32_t> species(count_atoms(positions));
    const Pairs pairs = find_neighbour_pairs({positions.data(), species.data(), owned, count_atoms(positions)}, cutoff);
    const auto count = static_cast<py::ssize_t>(pairs.centre.size());
    return py::make_tuple(py::array_t<std::int32_t>(count, pairs.centre.data()),
                          py::array_t<std::int32_t>(count, pairs.neighbour.data()));
}

class PythonFeatureBuilder {
public:
    PythonFeatureBuilder(const std::string& architecture, const std::string& geometry, std::int32_t species_count,
                         const std::optional<Input<float>>& basis, const std::optional<Input<float>>& shell_basis,
                         const std::optional<Input<double>>& deformation, const std::string& device)
        : device_(Device::parse(device)) {
        const Architecture kind = parse_architecture(architecture);
        builder_ = make_feature_builder({kind, Geometry::parse(geometry, kind), species_count, to_tensor(basis),
                                         to_tensor(shell_basis), to_deformation(deformation)},
                                        device_);
    }

    void bin(const Input<double>& positions, const Input<std::int32_t>& species, std::int32_t owned, int threads) {
        const AtomView atoms = make_atom_view(positions, species, owned);
        workspace_lock_.run([&] { builder_->bin(atoms, threads); });
    }

    py::dict rows(const Input<std::int32_t>& sites, int threads) {
        std::vector<Array> arrays;
        workspace_lock_.run([&] { arrays = builder_->rows(sites.data(), validate_count(sites.size()), threads); });
        py::dict named;
        for (const Array& array : arrays)
            named[array.name.c_str()] =
                device_.kind == Device::cpu ? to_numpy(array) : py::cast(DeviceArray{array, device_});
        return named;
    }

private:
    static py::object to_numpy(const Array& array) {
        using SharedData = std::shared_ptr<void>;
        const py::capsule owner_capsule(new SharedData(array.data),
                                        [](void* owned_data) { delete static_cast<SharedData*>(owned_data); });
        const char* type = array.type == Array::float32 ? "f4" : array.type == Array::int32 ? "i4" : "?";
        return py::array(py::dtype(type), array.shape, array.data.get(), owner_capsule);
    }

    Device device_;
    std::unique_ptr<FeatureBuilder> builder_;
    WorkspaceLock workspace_lock_;
};

inline void bind_features(py::module_& module) {
    using OptionalFloats = const std::optional<Input<float>>&;
    module.def("build_periodic_images", build_periodic_images);
    module.def("find_neighbour_pairs", find_pairs);
    py::class_<PythonFeatureBuilder>(module, "FeatureBuilder")
        .def(py::init<const std::string&, const std::string&, std::int32_t, OptionalFloats, OptionalFloats,
                      const std::optional<Input<double>>&, const std::string&>())
        .def("bin", &PythonFeatureBuilder::bin)
        .def("compute_rows", &PythonFeatureBuilder::rows);
}

} // namespace vacform::python
