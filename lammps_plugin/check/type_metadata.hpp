// The elements that the atom types' labels and masses imply. Lists have one entry per type, or "NULL".
#pragma once

#include "common/arguments.hpp"

#include "atom.h"

namespace vacform::plugin {

/// Returns the element whose symbol, in any letter case, is each type's label.
Strings get_labelled_elements(const LAMMPS_NS::Atom& atom);

/// Describes the first type that is labelled as another element than its entry in `type_elements`, or returns "".
std::string find_label_conflict(const LAMMPS_NS::Atom& atom, const Strings& type_elements);

/// Likewise for a mass that is another element's. Equal masses for all types, or a mass of no element, are ignored.
std::string find_mass_conflict(const LAMMPS_NS::Atom& atom, const Strings& type_elements);

} // namespace vacform::plugin
