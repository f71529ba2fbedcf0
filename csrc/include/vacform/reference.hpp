// The reservoir that receives a removed atom. docs/reference/definitions.md has the equations.
#pragma once

#include "vacform/model.hpp"

#include <optional>

namespace vacform {

constexpr double eV_per_GPa_A3 = 1e-21 / 1.602176634e-19;

enum class Reference {
    sample, ///< the sample's crystalline atoms, with one chemical potential for each element
    local   ///< a crystal in the state of each site's local environment
};

/// Reads "sample" or "local".
Reference parse_reference(const std::string& name);

/// The state of a sample's crystalline atoms.
struct Reservoir {
    std::vector<double> chemical_potentials; ///< eV, by species; NaN for one without an accepted site
    double pressure_GPa = 0;                 ///< the mean static pressure
    double atomic_volume = 0;                ///< Å^3
    /// The fraction of the mean squared difference between the two references that thermal noise does not explain.
    double signal_fraction = 0;
};

struct ReferenceOptions {
    /// The default is `sample` for a model with removal energies, and else `local`.
    std::optional<Reference> reference;
    /// In eV, by element. They replace the sample's own, and must include each of the model's elements that it has.
    std::map<std::string, double> chemical_potentials;
    /// Replaces the sample's entire reservoir. The sites of a species whose chemical potential is NaN are unanswered.
    std::optional<Reservoir> reservoir;

    /// Returns the reference that applies. Throws `Error` if the options conflict, or the model does not support them.
    Reference resolve(const Metadata& metadata) const;
};

/// Throws an `Error` that names `feature` and the remedy, unless the model predicts removal energies.
void require_removal_energy(const Metadata& metadata, const std::string& feature);

} // namespace vacform
