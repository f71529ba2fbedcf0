// A recipe's potential, and its fingerprint for models that were saved without one.
#pragma once

#include "check/training_potential.hpp"

namespace vacform::plugin {

struct RecipePotential {
    Strings elements; ///< by atom type
    std::string pair_style, credit;
    Strings pair_coeffs;
    std::map<std::string, std::string> checksums; ///< SHA-256 by file name

    /// Returns `pair_style` with single spaces and without an accelerator suffix.
    std::string normalise_style() const;

    /// Returns the first token of `normalise_style()`.
    std::string get_style_name() const;
};

/// Replaces the compositions of `fingerprint` by each element and each pair of `potential`, evaluated in a private
/// LAMMPS instance. Returns false if the potential's files are not found with their checksums, or if its style is not
/// one that reads only data. Collective.
bool recompute_fingerprint(const CommandContext& context, const RecipePotential& potential, Fingerprint& fingerprint);

} // namespace vacform::plugin
