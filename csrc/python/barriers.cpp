// Bindings of the barrier model's evaluator.
#include "vacform/barriers.hpp"
#include "lattice.hpp"
#include "models.hpp"
#include "module.hpp"

namespace vacform::python {
namespace {

py::tuple evaluate(BarrierEvaluator& evaluator, const Input<std::uint8_t>& species) {
    const auto sites = static_cast<py::ssize_t>(evaluator.stencil().size());
    if (species.ndim() != 2 || species.shape(1) != sites)
        fail("the species must have the shape (vacancies, ", sites, "), not ", format_array_shape(species));
    const py::ssize_t count = species.shape(0), hops = evaluator.hop_count();
    py::array_t<float> barriers({count, hops}), changes({count, hops});
    py::array_t<std::int32_t> cluster_sizes(count);
    for (py::ssize_t row = 0; row < count; ++row) {
        evaluator.evaluate(species.data(row), barriers.mutable_data(row), changes.mutable_data(row));
        cluster_sizes.mutable_data()[row] = evaluator.count_cluster_vacancies(species.data(row));
    }
    return py::make_tuple(barriers, changes, cluster_sizes);
}

void check_composition(const BarrierEvaluator& evaluator, const Input<std::int64_t>& counts) {
    if (counts.size() != evaluator.vacancy())
        fail("counts has ", counts.size(), " entries, expected ", int{evaluator.vacancy()},
             ": one count for each of the model's elements");
    evaluator.check_composition(counts.data());
}

} // namespace

void bind_barriers(py::module_& module) {
    py::class_<BarrierEvaluator>(module, "BarrierEvaluator")
        .def(py::init([](const PythonModel& model) { return BarrierEvaluator(model.model); }))
        .def_property_readonly("hop_count", &BarrierEvaluator::hop_count)
        .def_property_readonly("stencil", [](const BarrierEvaluator& self) { return to_array(self.stencil()); })
        .def("check_period", &BarrierEvaluator::check_period)
        .def("check_composition", check_composition)
        .def("set_cube", [](BarrierEvaluator& self,
                            const Input<double>& cube) { self.set_cube(to_matrix(cube, "the cube").data()); })
        .def("evaluate", evaluate);
}

} // namespace vacform::python
