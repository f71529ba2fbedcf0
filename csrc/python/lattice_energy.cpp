// Bindings of lattice energies.
#include "lattice_energy/decoration.hpp"
#include "models.hpp"
#include "module.hpp"

namespace vacform::python {
namespace {

using lattice_energy::Decoration;
using lattice_energy::LocalModel;

Decoration make_decoration(const std::shared_ptr<LocalModel>& model, const lattice::SiteGrid& grid,
                           const Input<std::uint8_t>& species) {
    return {model, grid, to_vector(species)};
}

py::tuple run_swaps(Decoration& self, std::int64_t trials, double thermal_energy, std::uint64_t seed,
                    std::uint64_t stream) {
    Random random(seed, stream);
    const lattice_energy::Averages averages = self.swap(trials, thermal_energy, random);
    return py::make_tuple(averages.energy, averages.variance, averages.acceptance);
}

} // namespace

void bind_lattice_energy(py::module_& module) {
    py::class_<LocalModel, std::shared_ptr<LocalModel>>(module, "LocalModel")
        .def(py::init([](const PythonModel& model) { return std::make_shared<LocalModel>(*model.model); }));
    py::class_<Decoration>(module, "Decoration")
        .def(py::init(&make_decoration))
        .def("get_species", [](const Decoration& self) { return to_array(self.species()); })
        .def("compute_site_energies", [](Decoration& self) { return to_array(self.compute_site_energies()); })
        .def("get_energy", &Decoration::energy)
        .def("get_sorted_sites", [](const Decoration& self) { return to_array(self.sorted_sites()); })
        .def("restore", [](Decoration& self, const Input<std::int32_t>& sorted_sites,
                           double energy) { self.restore(to_vector(sorted_sites), energy); })
        .def("swap", run_swaps);
}

} // namespace vacform::python
