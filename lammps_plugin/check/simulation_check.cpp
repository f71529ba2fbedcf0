#include "check/simulation_check.hpp"

#include "check/type_metadata.hpp"
#include "common/lammps_api.hpp"

#include "force.h"
#include "pair.h"
#include "utils.h"

#include <atomic>
#include <iomanip>

namespace vacform::plugin {
namespace {

using LAMMPS_NS::utils::strmatch;

/// In eV per atom. Single precision and other table grids stay below it; unrelated potentials differ by tenths of an
/// eV.
constexpr double energy_tolerance = 1e-3;

/// Scaling a cohesive energy of 10 eV by this fraction changes it by `energy_tolerance`.
constexpr double parameter_tolerance = 1e-4;

constexpr const char* override_remedy = "'check no' skips this check";

/// Returns a number that changes with each `pair_coeff` command, or 0 if that cannot be tracked.
///
/// LAMMPS has no such counter, but `pair_coeff` writes 1 to `setflag`, which it otherwise only tests against 0. So any
/// 1 is replaced by a new, larger number. Two-body styles write `setflag` to restart files and are left untouched.
int get_coefficient_generation(const LAMMPS_NS::LAMMPS& lmp) {
    static std::atomic<int> last_generation{1};
    const auto& pair = *lmp.force->pair;
    const bool is_hybrid = strmatch(lmp.force->pair_style, "^hybrid");
    if (!pair.manybody_flag || (pair.restartinfo && !is_hybrid) || strmatch(lmp.force->pair_style, "^uf3") ||
        strmatch(lmp.force->pair_style, "^hybrid/scaled"))
        return 0;

    std::vector<int*> flags;
    for (int i = 1; i <= lmp.atom->ntypes; ++i)
        for (int j = i; j <= lmp.atom->ntypes; ++j)
            if (pair.setflag[i][j]) flags.push_back(&pair.setflag[i][j]);
    if (flags.empty()) return 0;
    if (std::any_of(flags.begin(), flags.end(), [](const int* flag) { return *flag == 1; })) {
        const int generation = ++last_generation;
        for (int* flag : flags) *flag = generation;
    }
    return *flags[0];
}

/// A fingerprint's cluster, with the simulation's atom types for its elements.
struct Probe {
    const Fingerprint::Composition* composition;
    std::size_t scale_index;
    std::vector<int> types;

    double get_expected_energy() const { return composition->energies[scale_index]; }
};

/// Every composition is probed with each element's first type. An element's further types are probed alone, mixed with
/// its first type, and mixed with each other element.
std::vector<Probe> list_probes(const Fingerprint& fingerprint, const Strings& type_elements) {
    std::map<std::string, std::vector<int>> types_of_element;
    for (std::size_t i = 0; i < type_elements.size(); ++i)
        if (type_elements[i] != "NULL") types_of_element[type_elements[i]].push_back(static_cast<int>(i + 1));

    std::vector<Probe> probes;
    for (const auto& composition : fingerprint.compositions) {
        const Strings& elements = composition.elements;
        std::vector<int> first_types;
        for (const auto& element : elements)
            if (const auto types = types_of_element.find(element); types != types_of_element.end())
                first_types.push_back(types->second[0]);
        if (first_types.size() < elements.size()) continue;
        for (std::size_t scale = 0; scale < composition.energies.size(); ++scale)
            probes.push_back({&composition, scale, first_types});

        for (std::size_t k = 0; k < elements.size() && elements.size() <= 2; ++k)
            for (const int type : types_of_element[elements[k]]) {
                if (type == first_types[k]) continue;
                std::vector<int> types = first_types;
                types[k] = type;
                probes.push_back({&composition, 0, types});
                if (elements.size() == 1) probes.push_back({&composition, 0, {first_types[0], type}});
            }
    }
    return probes;
}

bool is_close(double actual, double expected) { return std::abs(actual - expected) <= energy_tolerance; }

/// Returns the element whose pure cluster has `energy` at the first scale, or "NULL".
std::string identify_element(const Fingerprint& fingerprint, double energy) {
    for (const auto& [elements, energies] : fingerprint.compositions)
        if (elements.size() == 1 && is_close(energy, energies[0])) return elements[0];
    return "NULL";
}

} // namespace

SimulationCheck::SimulationCheck(CommandContext context, std::string model_name, Strings type_elements,
                                 std::vector<TrainingPotential> potentials, double energy_unit)
    : context_(context), model_name_(std::move(model_name)), type_elements_(std::move(type_elements)),
      potentials_(std::move(potentials)), energy_unit_(energy_unit) {}

void SimulationCheck::verify_setup() {
    has_passed_ = false;
    const auto& force = *context_.lmp->force;
    const bool has_interactions = force.pair && !strmatch(force.pair_style, "^zero");
    parameters_.clear();
    if (has_interactions && !potentials_.empty()) parameters_ = read_pair_parameters(*context_.lmp, type_elements_);
    if (has_interactions && !potentials_.empty() && verify_interactions()) {
        if (const auto conflict = find_label_conflict(*context_.lmp->atom, type_elements_); !conflict.empty())
            warn_once(conflict + ". The interactions agree with the elements given");
    } else {
        verify_type_metadata();
    }
    has_passed_ = true;
}

void SimulationCheck::verify_parameters() const {
    if (parameters_.empty()) return;
    const auto parameters = read_pair_parameters(*context_.lmp, type_elements_);
    for (std::size_t k = 0; k < std::min(parameters.size(), parameters_.size()); ++k) {
        const PairParameter &actual = parameters[k], &expected = parameters_[k];
        if (!actual.has_same_key(expected)) return; // redefined after the run; the next setup verifies it
        if (std::abs(actual.value - expected.value) <= parameter_tolerance * std::abs(expected.value)) continue;
        std::ostringstream evidence;
        evidence << "on step " << context_.lmp->update->ntimestep << ", its parameter '" << actual.name
                 << "' for atom types " << actual.first_type << " and " << actual.second_type << " is " << actual.value
                 << ", expected " << expected.value << " as at the start of the run (see 'fix adapt')";
        reject_potential(potentials_[0], evidence.str());
    }
}

/// Returns false if the energies could not be compared.
bool SimulationCheck::verify_interactions() {
    auto& lmp = *context_.lmp;
    const bool has_fingerprints = std::all_of(potentials_.begin(), potentials_.end(),
                                              [](const auto& potential) { return !potential.fingerprints.empty(); });
    if (!has_fingerprints || !can_evaluate_clusters(lmp)) {
        verify_style_name();
        warn_once("only the pair style's name, the type labels and the masses were compared with the model " +
                  model_name_ + ", which was trained on " + potentials_[0].description +
                  (has_fingerprints ? std::string(": 'pair_style ") + lmp.force->pair_style + "' cannot be probed"
                                    : ": its metadata has no reference energies, and they could not be recomputed from "
                                      "files in the working directory or LAMMPS_POTENTIALS"));
        return false;
    }

    const int generation = get_coefficient_generation(lmp);
    std::vector<int> compute_flags;
    for (const auto* style : list_pair_styles(lmp)) compute_flags.push_back(style->compute_flag);
    const PairState state{generation, lmp.force->pair->cutforce, parameters_, compute_flags};
    if (generation != 0 && state == verified_state_) return true;

    // A model whose data sets have several potentials accepts each of them.
    std::optional<Comparison> first_failure;
    for (const auto& potential : potentials_) {
        const Comparison comparison = compare_potential(potential);
        if (!comparison.is_evaluated) return false;
        if (comparison.mismatch.empty()) {
            verified_state_ = state;
            return true;
        }
        if (!first_failure) first_failure = comparison;
    }
    if (first_failure->actual_elements != type_elements_) reject_elements(first_failure->actual_elements);
    reject_potential(potentials_[0], first_failure->mismatch);
}

/// Returns the first comparison that fails, or else the last.
SimulationCheck::Comparison SimulationCheck::compare_potential(const TrainingPotential& potential) {
    // The factors of `hybrid/scaled` can be variables, so it is probed on the run's first and last steps.
    const auto& lmp = *context_.lmp;
    std::vector<std::optional<LAMMPS_NS::bigint>> steps{std::nullopt};
    if (strmatch(lmp.force->pair_style, "^hybrid/scaled")) {
        steps = {lmp.update->ntimestep};
        if (lmp.update->whichflag == 1 && !is_rerun_active(lmp) && lmp.update->nsteps > 0)
            steps.push_back(lmp.update->laststep);
    }
    Comparison comparison;
    for (const auto& step : steps)
        for (const auto& fingerprint : potential.fingerprints) {
            comparison = compare_energies(fingerprint, step);
            if (!comparison.is_evaluated || !comparison.mismatch.empty()) return comparison;
        }
    return comparison;
}

SimulationCheck::Comparison SimulationCheck::compare_energies(const Fingerprint& fingerprint,
                                                              std::optional<LAMMPS_NS::bigint> step) {
    const std::vector<Probe> probes = list_probes(fingerprint, type_elements_);
    if (probes.empty()) return {true, "", {}};
    std::vector<Cluster> clusters;
    for (const Probe& probe : probes) clusters.push_back(fingerprint.build_cluster(probe.scale_index, probe.types));
    const std::vector<double> energies = compute_cluster_energies(*context_.lmp, clusters, step);
    if (energies.empty()) return {};

    // LAMMPS converts only potential files that state their units. It reads the others' eV as kcal/mol.
    const bool is_unconverted =
        std::abs(std::log(std::abs(energies[0] / probes[0].get_expected_energy()))) < std::log(energy_unit_) / 2;
    const double unit = is_unconverted ? 1 : energy_unit_;

    Comparison comparison{true, "", type_elements_};
    std::size_t identified_count = 0;
    double max_difference = energy_tolerance;
    for (std::size_t p = 0; p < probes.size(); ++p) {
        const Probe& probe = probes[p];
        const double actual = energies[p] / unit, expected = probe.get_expected_energy();
        if (probe.types.size() == 1 && probe.scale_index == 0) {
            auto& element = comparison.actual_elements[probe.types[0] - 1];
            if (!is_close(actual, expected)) element = identify_element(fingerprint, actual);
            identified_count += element != "NULL";
        }
        if (std::abs(actual - expected) <= max_difference) continue;
        max_difference = std::abs(actual - expected);
        std::ostringstream text;
        text << std::fixed << std::setprecision(4) << "a cluster of " << join_items(probe.composition->elements, "-")
             << " (atom type" << (probe.types.size() > 1 ? "s " : " ") << join_items(probe.types) << ") has " << actual
             << " eV per atom, expected " << expected;
        comparison.mismatch = text.str();
    }
    // One chance agreement does not make it the model's potential: most types must be recognised.
    const std::size_t null_count = std::count(type_elements_.begin(), type_elements_.end(), "NULL");
    if (2 * identified_count <= type_elements_.size() - null_count) comparison.actual_elements = type_elements_;
    if (comparison.mismatch.empty() && is_unconverted)
        warn_once("LAMMPS reads the potential's eV as kcal/mol, since its file states no units. The compute's energies "
                  "are converted, but forces and pressures are 23 times too small: use 'units metal', or add "
                  "'UNITS: metal' to the first line of an EAM file");
    return comparison;
}

void SimulationCheck::verify_style_name() {
    auto& force = *context_.lmp->force;
    for (const auto& potential : potentials_) {
        const std::string family = potential.style.substr(0, potential.style.find('/'));
        if (family == "hybrid" || force.pair_match("^" + family, 0, 1)) return;
    }
    reject_potential(potentials_[0], "the pair styles differ");
}

void SimulationCheck::verify_type_metadata() const {
    const auto& atom = *context_.lmp->atom;
    for (const auto& conflict : {find_label_conflict(atom, type_elements_), find_mass_conflict(atom, type_elements_)})
        if (!conflict.empty())
            context_.raise_error(
                conflict + ". List the elements in the order of the atom types, with NULL for one that the model " +
                model_name_ + " lacks; " + override_remedy);
}

void SimulationCheck::reject_potential(const TrainingPotential& potential, const std::string& evidence) const {
    context_.raise_error(
        "the model " + model_name_ + " was trained on " + potential.description + ", but this simulation's " +
        "'pair_style " + context_.lmp->force->pair_style + "' has other interactions for the elements " +
        join_items(type_elements_, " ") + ": " + evidence +
        ". Use the model's potential with the elements in the order of pair_coeff, or a model that was trained "
        "on this one; " +
        override_remedy);
}

void SimulationCheck::reject_elements(const Strings& actual_elements) const {
    const std::size_t index =
        std::mismatch(actual_elements.begin(), actual_elements.end(), type_elements_.begin()).first -
        actual_elements.begin();
    const std::string actual =
        actual_elements[index] == "NULL" ? "no element of its potential" : actual_elements[index];
    context_.raise_error("the elements given to the model " + model_name_ + ", '" + join_items(type_elements_, " ") +
                         "', contradict pair_coeff, whose interactions are those of '" +
                         join_items(actual_elements, " ") + "': atom type " + std::to_string(index + 1) +
                         " is given as " + type_elements_[index] + " but interacts as " + actual +
                         ". List the elements as in pair_coeff, with NULL for one that the " + "model lacks; " +
                         override_remedy);
}

void SimulationCheck::warn_once(const std::string& message) {
    if (logged_warnings_.insert(message).second) context_.warn(message);
}

} // namespace vacform::plugin
