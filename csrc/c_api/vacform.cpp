#include "vacform.h"

#include "support/thread_pool.hpp"
#include "vacform/error.hpp"
#include "vacform/lattice_state.hpp"
#include "vacform/site_predictor.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <dlfcn.h>
#include <filesystem>
#include <numeric>

using namespace vacform;

struct vacform_model {
    std::shared_ptr<const Model> model;
};

struct vacform_predictor {
    SitePredictor predictor;
    int threads;
    std::shared_ptr<const Model> model;
};

struct vacform_lattice {
    lattice::State state;
    std::vector<std::int32_t> initial_sites;
};

static_assert(VACFORM_VACANT == lattice::vacant && VACFORM_MAX_HOPS == lattice::max_hops);
static_assert(VACFORM_MAX_ELEMENTS == max_elements);

namespace {

thread_local char last_error[2048]; // of fixed size, so that an allocation failure can be reported too

vacform_status record_error(vacform_status status, const char* message) noexcept {
    std::snprintf(last_error, sizeof last_error, "%s", message);
    return status;
}

template <class Body>
vacform_status translate_exceptions(const Body& body) noexcept {
    try {
        body();
        return VACFORM_OK;
    } catch (const Error& error) {
        return record_error(VACFORM_BAD_INPUT, error.what());
    } catch (const std::bad_alloc&) {
        return record_error(VACFORM_OUT_OF_MEMORY, "out of memory");
    } catch (const std::exception& error) {
        return record_error(VACFORM_INTERNAL_ERROR, error.what());
    } catch (...) {
        return record_error(VACFORM_INTERNAL_ERROR, "unknown exception");
    }
}

template <class T>
T& require_pointer(T* pointer, const char* name) {
    if (!pointer) fail("the argument '", name, "' is NULL");
    return *pointer;
}

#define REQUIRED(argument) require_pointer(argument, #argument)

/// Resolved at load time: the loader may hold a relative path, and the program can change its working directory.
const std::string models_directory = [] {
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(&record_error), &library);
    std::error_code ignored;
    return (std::filesystem::canonical(library.dli_fname, ignored).parent_path() / VACFORM_MODELS_DIRECTORY).string();
}();

void check_count(std::int32_t count) {
    if (count < 0) fail("a count must be 0 or more, not ", count);
}

Structure to_core(const vacform_structure& input) {
    check_count(input.count);
    if (input.count > 0)
        require_pointer(input.positions, "structure->positions"), require_pointer(input.species, "structure->species");
    Structure structure{input.positions, input.species, input.count};
    std::copy_n(input.cell, 9, structure.cell.begin());
    std::copy_n(input.periodic, 3, structure.periodic.begin());
    return structure;
}

/// Copies the `count` sites that `compute` writes to `out`, with NaN in the unanswered ones.
template <class Compute>
void write_sites(std::int32_t count, vacform_site* out, const Compute& compute) {
    check_count(count);
    if (count == 0) return;
    if (!out) fail("the array for the results is NULL");
    std::vector<Site> sites(count);
    compute(sites.data());
    for (const Site& site : sites)
        *out++ = site.answered ? vacform_site{site.energy, site.volume, site.sigma, 1} : vacform_site{NAN, NAN, NAN, 0};
}

/// `removals` may be null.
void predict_selected(vacform_predictor& self, const Structure& atoms, const std::int32_t* selected, std::int32_t count,
                      vacform_site* sites, vacform_removal* removals) {
    if (!selected && count > atoms.count)
        fail("count is ", count, ", but the structure has only ", atoms.count, " atoms");
    write_sites(count, sites, [&](Site* out) {
        std::vector<std::int32_t> first(selected ? 0 : count);
        std::iota(first.begin(), first.end(), 0);
        std::vector<RemovalSite> records(removals ? count : 0);
        self.predictor.predict(atoms, selected ? selected : first.data(), count, out,
                               removals ? records.data() : nullptr, self.threads);
        for (std::size_t i = 0; i < records.size(); ++i)
            removals[i] = out[i].answered ? vacform_removal{records[i].removal_energy, records[i].stability}
                                          : vacform_removal{NAN, NAN};
    });
}

} // namespace

const char* vacform_last_error(void) { return last_error; }
const char* vacform_version(void) { return VACFORM_VERSION; }

vacform_status vacform_model_load(const char* name_or_path, vacform_model** model) {
    return translate_exceptions([&] {
        vacform_model*& out = REQUIRED(model);
        out = new vacform_model{Model::load(resolve_model(&REQUIRED(name_or_path), models_directory))};
    });
}

void vacform_model_free(vacform_model* model) { delete model; }

int32_t vacform_model_element_count(const vacform_model* model) {
    return model ? static_cast<int32_t>(model->model->elements().size()) : 0;
}

const char* vacform_model_element(const vacform_model* model, int32_t species) {
    if (species < 0 || species >= vacform_model_element_count(model)) return nullptr;
    return model->model->elements()[species].c_str();
}

vacform_status vacform_model_species(const vacform_model* model, const char* element, int32_t* species) {
    return translate_exceptions([&] {
        const auto& elements = REQUIRED(model).model->elements();
        const auto match = std::find(elements.begin(), elements.end(), &REQUIRED(element));
        if (match == elements.end())
            fail(element, " is not in the model ", model->model->name(), ", whose elements are ", join_items(elements));
        REQUIRED(species) = static_cast<int32_t>(match - elements.begin());
    });
}

int32_t vacform_model_has_removal_energy(const vacform_model* model) {
    return model && model->model->metadata().has_removal_energy;
}

vacform_status vacform_predictor_create(const vacform_model* model, int32_t threads, vacform_predictor** predictor) {
    return translate_exceptions([&] {
        vacform_predictor*& out = REQUIRED(predictor);
        ThreadPool().set_thread_count(threads); // checks the count
        out = new vacform_predictor{SitePredictor(REQUIRED(model).model), threads, model->model};
    });
}

void vacform_predictor_free(vacform_predictor* predictor) { delete predictor; }

vacform_status vacform_predict(vacform_predictor* predictor, const vacform_structure* structure,
                               const int32_t* selected, int32_t count, vacform_site* sites) {
    return translate_exceptions(
        [&] { predict_selected(REQUIRED(predictor), to_core(REQUIRED(structure)), selected, count, sites, nullptr); });
}

vacform_status vacform_predict_removal(vacform_predictor* predictor, const vacform_structure* structure,
                                       const int32_t* selected, int32_t count, vacform_site* sites,
                                       vacform_removal* removals) {
    return translate_exceptions([&] {
        if (count > 0) REQUIRED(removals);
        predict_selected(REQUIRED(predictor), to_core(REQUIRED(structure)), selected, count, sites, removals);
    });
}

vacform_status vacform_compute_occupancy(const vacform_site* site, double temperature_K, double pressure_GPa,
                                         double* occupancy) {
    return translate_exceptions([&] {
        constexpr double boltzmann_constant = 1.380649e-23 / 1.602176634e-19; // eV/K
        if (!(temperature_K > 0) || std::isinf(temperature_K))
            fail("temperature_K must be positive and finite, not ", temperature_K);
        if (!std::isfinite(pressure_GPa)) fail("pressure_GPa must be finite, not ", pressure_GPa);
        const vacform_site& values = REQUIRED(site);
        const double enthalpy = values.energy + pressure_GPa * eV_per_GPa_A3 * values.volume;
        REQUIRED(occupancy) = values.answered ? 1 / (1 + std::exp(enthalpy / boltzmann_constant / temperature_K)) : NAN;
    });
}

vacform_status vacform_predictor_set_reference(vacform_predictor* predictor, int32_t reference) {
    return translate_exceptions([&] {
        if (reference != VACFORM_REFERENCE_SAMPLE && reference != VACFORM_REFERENCE_LOCAL)
            fail("reference must be VACFORM_REFERENCE_SAMPLE or VACFORM_REFERENCE_LOCAL, not ", reference);
        ReferenceOptions options;
        options.reference = reference == VACFORM_REFERENCE_SAMPLE ? Reference::sample : Reference::local;
        REQUIRED(predictor).predictor.set_reference(options);
    });
}

vacform_status vacform_predictor_set_chemical_potentials(vacform_predictor* predictor,
                                                         const double* chemical_potentials) {
    return translate_exceptions([&] {
        vacform_predictor& self = REQUIRED(predictor);
        const double* value = &REQUIRED(chemical_potentials);
        ReferenceOptions options;
        for (const std::string& element : self.model->elements()) {
            if (!std::isnan(*value)) options.chemical_potentials[element] = *value;
            ++value;
        }
        if (options.chemical_potentials.empty())
            fail("chemical_potentials must have at least one value that is not NaN");
        self.predictor.set_reference(options);
    });
}

vacform_status vacform_compute_reservoir(vacform_predictor* predictor, const vacform_structure* structure,
                                         vacform_reservoir* reservoir) {
    return translate_exceptions([&] {
        vacform_predictor& self = REQUIRED(predictor);
        vacform_reservoir& out = REQUIRED(reservoir);
        const Reservoir& result = self.predictor.compute_reservoir(to_core(REQUIRED(structure)), self.threads);
        out = {{}, result.pressure_GPa, result.atomic_volume, result.signal_fraction};
        std::fill_n(out.chemical_potentials, max_elements, NAN);
        std::copy(result.chemical_potentials.begin(), result.chemical_potentials.end(), out.chemical_potentials);
    });
}

vacform_status vacform_predictor_set_reservoir(vacform_predictor* predictor, const vacform_reservoir* reservoir) {
    return translate_exceptions([&] {
        vacform_predictor& self = REQUIRED(predictor);
        const auto& [values, pressure_GPa, atomic_volume, signal_fraction] = REQUIRED(reservoir);
        ReferenceOptions options;
        options.reservoir = {
            {values, values + self.model->elements().size()}, pressure_GPa, atomic_volume, signal_fraction};
        self.predictor.set_reference(options);
    });
}

const char* vacform_predictor_get_unanswered_reason(const vacform_predictor* predictor) {
    return predictor ? predictor->predictor.get_unanswered_reason().c_str() : "";
}

vacform_status vacform_lattice_create(const vacform_structure* structure, const vacform_model* barrier_model,
                                      const vacform_model* vacancy_model, vacform_lattice** lattice) {
    return translate_exceptions([&] {
        vacform_lattice*& out = REQUIRED(lattice);
        std::vector<std::int32_t> sites;
        auto state = lattice::make_state(to_core(REQUIRED(structure)), barrier_model ? barrier_model->model : nullptr,
                                         vacancy_model ? vacancy_model->model : nullptr, sites);
        out = new vacform_lattice{std::move(state), std::move(sites)};
    });
}

void vacform_lattice_free(vacform_lattice* lattice) { delete lattice; }

vacform_status vacform_lattice_get_arrays(const vacform_lattice* lattice, vacform_lattice_arrays* arrays) {
    return translate_exceptions([&] {
        const auto& [state, initial_sites] = REQUIRED(lattice);
        REQUIRED(arrays) = {state.crystal().grid.size(),
                            static_cast<int32_t>(initial_sites.size()),
                            static_cast<int32_t>(state.vacancies().size()),
                            state.occupancy().data(),
                            initial_sites.data(),
                            state.vacancies().data()};
    });
}

vacform_status vacform_lattice_position(const vacform_lattice* lattice, int32_t site, double position[3]) {
    return translate_exceptions([&] {
        const auto& crystal = REQUIRED(lattice).state.crystal();
        crystal.grid.check_site(site);
        std::copy_n(crystal.compute_position(site).begin(), 3, &REQUIRED(position));
    });
}

vacform_status vacform_lattice_hops(vacform_lattice* lattice, int32_t site, double temperature_K,
                                    double attempt_frequency_THz, vacform_hops* hops) {
    return translate_exceptions([&] {
        lattice::State& state = REQUIRED(lattice).state;
        const lattice::Arrhenius arrhenius(temperature_K, attempt_frequency_THz);
        const lattice::Hops site_hops = state.get_hops(site);
        vacform_hops out{};
        out.count = static_cast<int32_t>(state.hop_offsets().size());
        out.answered = site_hops.answered;
        for (int hop = 0; hop < out.count; ++hop) {
            const lattice::Offset& offset = state.hop_offsets()[hop];
            out.target[hop] = state.crystal().grid.find_neighbour(site, offset);
            std::copy_n(state.crystal().to_cartesian(offset).begin(), 3, out.vector[hop]);
            out.barrier[hop] = site_hops.barrier[hop];
            out.energy_change[hop] = site_hops.energy_change[hop];
            out.rate[hop] = arrhenius.compute_rate(site_hops.barrier[hop]);
        }
        REQUIRED(hops) = out;
    });
}

vacform_status vacform_lattice_formation(vacform_lattice* lattice, const int32_t* sites, int32_t count,
                                         vacform_site* values) {
    return translate_exceptions([&] {
        lattice::State& state = REQUIRED(lattice).state;
        write_sites(count, values, [&](Site* out) { state.compute_formation(&REQUIRED(sites), count, out); });
    });
}

vacform_status vacform_lattice_hop(vacform_lattice* lattice, int32_t site, int32_t direction) {
    return translate_exceptions([&] { REQUIRED(lattice).state.hop(site, direction); });
}

vacform_status vacform_lattice_swap(vacform_lattice* lattice, int32_t first, int32_t second) {
    return translate_exceptions([&] { REQUIRED(lattice).state.swap(first, second); });
}

vacform_status vacform_lattice_set_deformation(vacform_lattice* lattice, const double deformation[9]) {
    return translate_exceptions([&] {
        lattice::Matrix matrix;
        std::copy_n(&REQUIRED(deformation), 9, matrix.begin());
        REQUIRED(lattice).state.set_deformation(matrix);
    });
}

vacform_status vacform_lattice_updated(const vacform_lattice* lattice, const int32_t** vacancies, int32_t* count) {
    return translate_exceptions([&] {
        const auto& updated = REQUIRED(lattice).state.updated();
        int32_t& size = REQUIRED(count);
        REQUIRED(vacancies) = updated.data();
        size = static_cast<int32_t>(updated.size());
    });
}
