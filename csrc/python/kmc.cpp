// Bindings of lattice states and trajectories.
#include "kmc/trajectory.hpp"
#include "lattice.hpp"
#include "models.hpp"
#include "module.hpp"

namespace vacform::python {
namespace {

using namespace lattice;

std::shared_ptr<const Model> get_model_or_null(const PythonModel* model) { return model ? model->model : nullptr; }

/// A read-only array over `values`, which keeps `owner` alive.
template <class T>
py::array make_view(const std::vector<T>& values, const py::object& owner) {
    py::array_t<T> view(values.size(), values.data(), owner);
    view.attr("setflags")(false);
    return view;
}

py::tuple get_hops(State& state, std::int32_t site, double temperature_K, double attempt_frequency_THz) {
    const Arrhenius arrhenius(temperature_K, attempt_frequency_THz);
    const Hops hops = state.get_hops(site);
    const std::size_t count = state.hop_offsets().size();
    py::array_t<std::int32_t> targets(count);
    py::array_t<double> vectors({count, std::size_t{3}}), barriers(count), changes(count), rates(count);
    for (std::size_t hop = 0; hop < count; ++hop) {
        const Offset& offset = state.hop_offsets()[hop];
        targets.mutable_data()[hop] = state.crystal().grid.find_neighbour(site, offset);
        std::copy_n(state.crystal().to_cartesian(offset).begin(), 3, vectors.mutable_data() + 3 * hop);
        barriers.mutable_data()[hop] = hops.barrier[hop];
        changes.mutable_data()[hop] = hops.energy_change[hop];
        rates.mutable_data()[hop] = arrhenius.compute_rate(hops.barrier[hop]);
    }
    return py::make_tuple(targets, vectors, barriers, changes, rates, hops.answered);
}

py::array_t<Site> predict_formation(State& state, const Input<std::int32_t>& sites) {
    py::array_t<Site> values(sites.size());
    state.compute_formation(sites.data(), validate_count(sites.size()), values.mutable_data());
    return values;
}

/// `arrays` has the keys that `export_arrays` gives.
Trajectory make_trajectory(const Crystal& crystal, const PythonModel& model, double temperature_K,
                           double attempt_frequency_THz, bool extrapolate, const py::dict& arrays) {
    const auto integers = [&](const char* name) { return arrays[name].cast<Input<std::int32_t>>(); };
    Progress progress;
    progress.random.state = arrays["random"].cast<std::array<std::uint64_t, 4>>();
    progress.hops = arrays["hops"].cast<std::int64_t>();
    progress.extrapolated_hops = arrays["extrapolated_hops"].cast<std::int64_t>();
    progress.time = arrays["time"].cast<double>();
    progress.energy = arrays["energy"].cast<double>();
    progress.hop_counts = to_vector(arrays["hop_counts"].cast<Input<std::int64_t>>());
    progress.atom_of_site = to_vector(integers("atom_of_site"));
    progress.atom_paths = to_offsets(integers("atom_paths"));
    progress.vacancy_paths = to_offsets(integers("vacancy_paths"));
    const Arrhenius arrhenius(temperature_K, attempt_frequency_THz);
    return Trajectory(State(crystal, to_vector(arrays["occupancy"].cast<Input<std::uint8_t>>()), model.model, nullptr,
                            to_vector(integers("vacancies"))),
                      arrhenius, std::move(progress), extrapolate);
}

/// With `include_lattice`, returns everything needed to resume; otherwise only the arrays whose size is independent of
/// the cell.
py::dict export_arrays(const Trajectory& trajectory, bool include_lattice) {
    const Progress& progress = trajectory.progress();
    const py::ssize_t species = trajectory.state().species_count();
    py::dict arrays;
    arrays["hops"] = progress.hops;
    arrays["extrapolated_hops"] = progress.extrapolated_hops;
    arrays["time"] = progress.time;
    arrays["energy"] = progress.energy;
    arrays["hop_counts"] = to_array(progress.hop_counts).reshape({species, py::ssize_t{-1}});
    arrays["pair_counts"] = to_array(trajectory.pair_counts()).reshape({py::ssize_t{-1}, species, species});
    arrays["vacancy_paths"] = to_array(progress.vacancy_paths);
    if (!include_lattice) return arrays;
    arrays["random"] = py::array_t<std::uint64_t>(4, progress.random.state.data());
    arrays["occupancy"] = to_array(trajectory.state().occupancy());
    arrays["vacancies"] = to_array(trajectory.state().vacancies());
    arrays["atom_of_site"] = to_array(progress.atom_of_site);
    arrays["atom_paths"] = to_array(progress.atom_paths);
    return arrays;
}

} // namespace

void bind_kmc(py::module_& module) {
    module.def("check_rate_settings", [](double temperature_K, double attempt_frequency_THz) {
        Arrhenius(temperature_K, attempt_frequency_THz);
    });
    py::class_<State>(module, "LatticeState")
        .def(py::init([](const Crystal& crystal, const Input<std::uint8_t>& occupancy, const PythonModel* barrier_model,
                         const PythonModel* vacancy_model) {
            return State(crystal, to_vector(occupancy), get_model_or_null(barrier_model),
                         get_model_or_null(vacancy_model));
        }))
        .def("get_crystal", [](const State& self) { return self.crystal(); })
        .def("get_occupancy", [](const py::object& self) { return make_view(self.cast<State&>().occupancy(), self); })
        .def("get_vacancies", [](const State& self) { return to_array(self.vacancies()); })
        .def("get_updated", [](const State& self) { return to_array(self.updated()); })
        .def("get_hop_offsets", [](const State& self) { return to_array(self.hop_offsets()); })
        .def("get_hops", get_hops)
        .def("compute_formation", predict_formation)
        .def("hop", &State::hop)
        .def("swap", &State::swap)
        .def("check_clusters", &State::check_clusters)
        .def("set_deformation",
             [](State& self, const Input<double>& input) { self.set_deformation(to_matrix(input, "deformation")); });
    py::class_<Trajectory>(module, "Trajectory")
        .def(py::init(&make_trajectory))
        .def("advance", &Trajectory::advance)
        .def("get_hop_count", [](const Trajectory& self) { return self.progress().hops; })
        .def("export_arrays", export_arrays);
}

} // namespace vacform::python
