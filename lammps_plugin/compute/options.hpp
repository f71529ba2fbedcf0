// The arguments of `compute vacform`. Errors throw `vacform::Error`.
#pragma once

#include "common/arguments.hpp"
#include "common/quantity.hpp"
#include "compute/stress.hpp"
#include "vacform/evaluator.hpp"
#include "vacform/reference.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace vacform::plugin {

enum class Output { energy, volume, enthalpy, sigma, answered, local_pressure, removal_energy, stability, occupancy };
constexpr std::size_t output_count = 9;

/// The output for a site outside the model's domain.
enum class Outside { number, keep, error };

struct Options {
    std::string model;
    Strings elements; ///< the tokens between the model and the first keyword
    std::vector<Output> outputs{Output::energy};
    std::optional<Quantity> pressure, temperature;
    std::optional<StressOptions> stress;
    ReferenceOptions reference;
    Outside outside = Outside::number;
    double outside_number = 1e20; ///< never the minimum, adds nothing to a Boltzmann sum, and is safe in a histogram
    bool is_checked = true;
    Deformation deformation;
    std::string backend = "native";
    Device::Kind device_kind = Device::cpu;
    std::optional<int> device_index; ///< the N of `device cuda:N`

    /// `arguments` follow `compute ID group vacform`. `energy_unit` is 1 eV in the run's units.
    static Options parse(const Strings& arguments, double energy_unit);

    /// Checks the options that depend on the model, and gives the chemical potentials the model's element names.
    void resolve_for_model(const Metadata& metadata);

    bool has_pressure() const { return pressure || stress; }
    bool has_output(Output output) const { return std::count(outputs.begin(), outputs.end(), output) > 0; }
};

/// The model's species for each atom type, from `element_names` or else from the type labels. Entry 0 is unused.
std::vector<std::int32_t> map_types_to_species(const LAMMPS_NS::Atom& atom, const Strings& element_names,
                                               const Strings& model_elements);

} // namespace vacform::plugin
