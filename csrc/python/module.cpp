// The module vacform._core. src/vacform/_core.pyi lists what it holds.
#include "module.hpp"

#include "features.hpp"
#include "models.hpp"

namespace py = pybind11;

PYBIND11_MODULE(_core, module) {
    using namespace vacform;
    py::register_local_exception_translator([](std::exception_ptr thrown) {
        try {
            std::rethrow_exception(thrown);
        } catch (const Error& error) {
            // A message may quote a corrupt file or a path, which need not be UTF-8.
            py::set_error(py::module_::import("vacform.errors").attr("VacformError"),
                          py::bytes(error.what()).attr("decode")("utf-8", "replace"));
        }
    });
    module.def("get_vector_path", get_vector_path);
    module.def("get_device_count",
               [](const std::string& device) { return get_device_count(Device::parse(device).kind); });
    module.def("is_built_for", [](const std::string& device) { return is_built_for(Device::parse(device).kind); });
    python::bind_dlpack(module);
    python::bind_features(module);
    python::bind_models(module);
    python::bind_text(module);
    python::bind_lattice(module);
    python::bind_kmc(module);
    python::bind_barriers(module);
    python::bind_lattice_energy(module);
    python::bind_training(module);
}
