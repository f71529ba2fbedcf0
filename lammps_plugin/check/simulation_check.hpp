// The `check` keyword: compares the simulation's interactions and elements with those of the model.
#pragma once

#include "check/pair_parameters.hpp"
#include "check/training_potential.hpp"

#include <tuple>

namespace vacform::plugin {

class SimulationCheck {
public:
    /// `type_elements` has the model's element, or "NULL", for each atom type. `energy_unit` is 1 eV in the run's
    /// units.
    SimulationCheck(CommandContext context, std::string model_name, Strings type_elements,
                    std::vector<TrainingPotential> potentials, double energy_unit);

    /// Stops the run unless the simulation is the model's. Call it at the start of each setup, on every rank.
    void verify_setup();

    /// Stops if a pair parameter has changed since `verify_setup`, as under `fix adapt`. Call it before each
    /// evaluation.
    void verify_parameters() const;

    /// Whether the last call of `verify_setup` returned.
    bool has_passed() const { return has_passed_; }

private:
    struct Comparison {
        bool is_evaluated = false;
        std::string mismatch;    ///< empty if every energy agrees
        Strings actual_elements; ///< on a mismatch, the element that each type interacts as, or "NULL" if none
    };

    bool verify_interactions();
    Comparison compare_potential(const TrainingPotential& potential);
    Comparison compare_energies(const Fingerprint& fingerprint, std::optional<LAMMPS_NS::bigint> step);
    void verify_style_name();
    void verify_type_metadata() const;
    [[noreturn]] void reject_potential(const TrainingPotential& potential, const std::string& evidence) const;
    [[noreturn]] void reject_elements(const Strings& actual_elements) const;
    void warn_once(const std::string& message);

    CommandContext context_;
    std::string model_name_;
    Strings type_elements_;
    std::vector<TrainingPotential> potentials_;
    double energy_unit_;

    bool has_passed_ = false;
    std::vector<PairParameter> parameters_; ///< at the last call of `verify_setup`

    /// The coefficients' generation, the cutoff, the parameters and each sub-style's `compute_flag`.
    using PairState = std::tuple<int, double, std::vector<PairParameter>, std::vector<int>>;
    PairState verified_state_; ///< when the energies last agreed
    std::set<std::string> logged_warnings_;
};

} // namespace vacform::plugin
