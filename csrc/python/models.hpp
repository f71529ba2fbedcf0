// Bindings of models and their evaluation.
#pragma once

#include "dlpack.hpp"
#include "support/thread_pool.hpp"
#include "vacform/site_predictor.hpp"

namespace vacform::python {

/// pybind11 cannot hold a pointer to const.
struct PythonModel {
    std::shared_ptr<const Model> model;

    py::dict tensors() const {
        py::dict named;
        for (const auto& [name, tensor] : model->tensors())
            named[name.c_str()] = py::array_t<float>(tensor.shape, tensor.values.data());
        return named;
    }
};

/// The results of one prediction.
struct Prediction {
    py::array_t<Site> sites;
    std::optional<py::array_t<RemovalSite>> removals;
    std::string unanswered_reason;
    std::vector<double> chemical_potentials;

    Prediction(std::size_t count, bool has_removal_energy) : sites(count) {
        if (has_removal_energy) removals.emplace(count);
    }

    SiteView get_view() {
        return SiteView::from_arrays(sites.mutable_data(), removals ? removals->mutable_data() : nullptr);
    }

    void check_sample(DomainCheck& check, const std::int32_t* species, int threads) {
        unanswered_reason = check.check_sample(get_view(), species, validate_count(sites.size()), threads);
        chemical_potentials = check.get_reservoir().chemical_potentials;
    }
};

class PythonPredictor {
public:
    PythonPredictor(const PythonModel& model, const std::string& device,
                    const std::optional<Input<double>>& deformation)
        : model_(model.model), device_(Device::parse(device)),
          predictor_(make_predictor(model.model, device_, to_deformation(deformation))) {}

    Prediction predict(const py::object& positions, const Input<double>& cell, const Input<bool>& pbc,
                       const Input<std::int32_t>& species, const ReferenceOptions& options, int threads) {
        Structure structure = make_empty_structure(cell, pbc);
        const py::object borrowed = borrow_positions(positions, device_, structure);
        check_length(species, "the elements", structure.count);
        structure.species = species.data();

        Prediction result(structure.count, model_->metadata().has_removal_energy);
        const SiteView view = result.get_view();
        workspace_lock_.run([&] {
            predictor_->set_reference(options);
            predictor_->predict(structure, view.first, view.first_removal, threads);
            result.unanswered_reason = predictor_->get_unanswered_reason();
            result.chemical_potentials = predictor_->get_reservoir().chemical_potentials;
        });
        return result;
    }

    std::size_t memory_usage() const { return predictor_->memory_usage(); }

private:
    std::shared_ptr<const Model> model_;
    Device device_;
    std::unique_ptr<Predictor> predictor_;
    WorkspaceLock workspace_lock_;
};

class PythonSitePredictor {
public:
    explicit PythonSitePredictor(const PythonModel& model) : model_(model.model), predictor_(model.model) {}

    Prediction predict(const Input<double>& positions, const Input<double>& cell, const Input<bool>& pbc,
                       const Input<std::int32_t>& species, const Input<std::int32_t>& selected,
                       const ReferenceOptions& options, int threads) {
        Prediction result(selected.size(), model_->metadata().has_removal_energy);
        const SiteView view = result.get_view();
        predictor_.set_reference(options);
        predictor_.predict(make_structure(positions, cell, pbc, species), selected.data(),
                           validate_count(selected.size()), view.first, view.first_removal, threads);
        result.unanswered_reason = predictor_.get_unanswered_reason();
        return result;
    }

    Reservoir compute_reservoir(const Input<double>& positions, const Input<double>& cell, const Input<bool>& pbc,
                                const Input<std::int32_t>& species, const ReferenceOptions& options, int threads) {
        predictor_.set_reference(options);
        return predictor_.compute_reservoir(make_structure(positions, cell, pbc, species), threads);
    }

private:
    static Structure make_structure(const Input<double>& positions, const Input<double>& cell, const Input<bool>& pbc,
                                    const Input<std::int32_t>& species) {
        Structure structure = make_empty_structure(cell, pbc);
        const AtomView atoms = make_atom_view(positions, species, 0);
        structure.positions = atoms.positions, structure.species = atoms.species, structure.count = atoms.total;
        return structure;
    }

    std::shared_ptr<const Model> model_;
    SitePredictor predictor_;
};

/// The three stages as the LAMMPS plugin calls them, so that tests can drive that route without LAMMPS.
class PythonEvaluator {
public:
    PythonEvaluator(const PythonModel& model, const std::string& device)
        : evaluator_(make_evaluator(model.model, Device::parse(device))), check_(model.model->metadata()) {}

    void embed(const Input<double>& positions, const Input<std::int32_t>& species, std::int32_t owned, int threads) {
        evaluator_->embed(make_atom_view(positions, species, owned), threads);
        species_.assign(species.data(), species.data() + owned);
    }

    py::array_t<float> pack(const Input<std::int32_t>& atoms) {
        const std::int32_t count = validate_count(atoms.size());
        py::array_t<float> buffer({count, evaluator_->exchange_width()});
        evaluator_->pack(atoms.data(), count, buffer.mutable_data());
        return buffer;
    }

    void unpack(std::int32_t first, const Input<float>& buffer) {
        if (buffer.ndim() != 2 || buffer.shape(1) != evaluator_->exchange_width())
            fail("the buffer must have ", evaluator_->exchange_width(), " columns, not the shape ",
                 format_array_shape(buffer));
        evaluator_->unpack(first, validate_count(buffer.shape(0)), buffer.data());
    }

    /// Returns the sites under the local reference, which needs no other rank's sums.
    py::array_t<Site> read_out(int threads) {
        Prediction result(species_.size(), false);
        evaluator_->read_out(result.sites.mutable_data(), nullptr, threads);
        result.check_sample(check_, species_.data(), threads);
        return result.sites;
    }

private:
    std::unique_ptr<Evaluator> evaluator_;
    DomainCheck check_;
    std::vector<std::int32_t> species_; ///< of the owned atoms
};

/// The last stage for a sample whose network ran outside the core. It updates `prediction` in place.
inline void finish_prediction(Prediction& prediction, const std::string& metadata, const Input<double>& positions,
                              const Input<std::int32_t>& species, const std::optional<Input<double>>& deformation,
                              const ReferenceOptions& options, int threads) {
    DomainCheck check(Metadata::parse(metadata), to_deformation(deformation));
    check.set_reference(options);
    const AtomView atoms = make_atom_view(positions, species, validate_count(prediction.sites.size()));
    if (atoms.owned > atoms.total) fail("sites has ", atoms.owned, " entries, expected at most ", atoms.total);
    check.classify_strains(atoms, prediction.get_view(), threads);
    prediction.check_sample(check, atoms.species, threads);
}

// NumPy would run the next two functions on one thread, which takes longer than the network does on a GPU.

template <class Body>
void for_each_atom(std::int64_t count, int threads, const Body& body) {
    ThreadPool thread_pool;
    thread_pool.set_thread_count(threads);
    thread_pool.run_ranges(count, 1 << 17, [&](std::int64_t begin, std::int64_t end, int) {
        for (std::int64_t atom = begin; atom < end; ++atom) body(atom);
    });
}

/// `table[numbers]`, or None if a number is past the table or its entry is below `unknown_species`.
inline py::object look_up_species(const Input<std::int64_t>& numbers, const Input<std::int32_t>& table, int threads) {
    struct Missing {};
    py::array_t<std::int32_t> species(numbers.size());
    try {
        for_each_atom(numbers.size(), threads,
                      [in = numbers.data(), entries = table.data(), size = table.size(),
                       out = species.mutable_data()](std::int64_t atom) {
                          if (in[atom] < 0 || in[atom] >= size || entries[in[atom]] < unknown_species) throw Missing{};
                          out[atom] = entries[in[atom]];
                      });
    } catch (const Missing&) {
        return py::none();
    }
    return species;
}

/// Energy, volume, sigma and answered as separate arrays, with `fill`, if given, at the unanswered sites.
inline py::tuple split_sites(const Input<Site>& sites, std::optional<double> fill, int threads) {
    const py::ssize_t count = sites.size();
    py::array_t<double> energy(count), volume(count), sigma(count);
    py::array_t<bool> answered(count);
    for_each_atom(count, threads,
                  [fill, in = sites.data(), e = energy.mutable_data(), v = volume.mutable_data(),
                   s = sigma.mutable_data(), a = answered.mutable_data()](std::int64_t atom) {
                      const Site site = in[atom];
                      const bool keep = site.answered || !fill;
                      e[atom] = keep ? site.energy : *fill;
                      v[atom] = keep ? site.volume : *fill;
                      s[atom] = keep ? site.sigma : *fill;
                      a[atom] = site.answered;
                  });
    return py::make_tuple(energy, volume, sigma, answered);
}

inline void bind_references(py::module_& module) {
    py::class_<Reservoir>(module, "Reservoir")
        .def(py::init<std::vector<double>, double, double, double>())
        .def_readonly("chemical_potentials", &Reservoir::chemical_potentials)
        .def_readonly("pressure_GPa", &Reservoir::pressure_GPa)
        .def_readonly("atomic_volume", &Reservoir::atomic_volume)
        .def_readonly("signal_fraction", &Reservoir::signal_fraction);
    py::class_<ReferenceOptions>(module, "ReferenceOptions")
        .def(py::init([](const std::optional<std::string>& reference,
                         const std::map<std::string, double>& chemical_potentials,
                         const std::optional<Reservoir>& reservoir) {
            return ReferenceOptions{reference ? std::optional(parse_reference(*reference)) : std::nullopt,
                                    chemical_potentials, reservoir};
        }));
}

inline void bind_models(py::module_& module) {
    PYBIND11_NUMPY_DTYPE(Site, energy, volume, sigma, answered);
    PYBIND11_NUMPY_DTYPE(RemovalSite, removal_energy, pressure_GPa, atomic_volume, stability, crystallinity,
                         noise_variance, local_energy);
    module.attr("SITE") = py::dtype::of<Site>();
    module.attr("REMOVAL_SITE") = py::dtype::of<RemovalSite>();
    bind_references(module);
    py::class_<Prediction>(module, "Prediction")
        .def(py::init<std::size_t, bool>())
        .def_readonly("sites", &Prediction::sites)
        .def_readonly("removals", &Prediction::removals)
        .def_readonly("unanswered_reason", &Prediction::unanswered_reason)
        .def_readonly("chemical_potentials", &Prediction::chemical_potentials);
    module.def("list_bundled_models", list_bundled_models);
    module.def("resolve_model", [](const std::string& name, const std::string& folder) {
        return py::bytes(resolve_model(name, folder));
    });
    module.def("look_up_species", look_up_species);
    module.def("split_sites", split_sites);
    module.def("finish_prediction", finish_prediction);
    py::class_<PythonModel>(module, "Model")
        .def(py::init([](const std::string& path) { return PythonModel{Model::load(path)}; }))
        .def("get_metadata_json", [](const PythonModel& self) { return self.model->metadata().text; })
        .def("has_removal_energy", [](const PythonModel& self) { return self.model->metadata().has_removal_energy; })
        .def("get_tensors", &PythonModel::tensors);
    py::class_<PythonPredictor>(module, "Predictor")
        .def(py::init<const PythonModel&, const std::string&, const std::optional<Input<double>>&>())
        .def("predict", &PythonPredictor::predict)
        .def("get_memory_usage", &PythonPredictor::memory_usage);
    py::class_<PythonSitePredictor>(module, "SitePredictor")
        .def(py::init<const PythonModel&>())
        .def("predict", &PythonSitePredictor::predict)
        .def("compute_reservoir", &PythonSitePredictor::compute_reservoir);
    py::class_<PythonEvaluator>(module, "Evaluator")
        .def(py::init<const PythonModel&, const std::string&>())
        .def("embed", &PythonEvaluator::embed)
        .def("pack", &PythonEvaluator::pack)
        .def("unpack", &PythonEvaluator::unpack)
        .def("read_out", &PythonEvaluator::read_out);
}

} // namespace vacform::python
