// The settings of a pair style that can change without a `pair_coeff` command.
#pragma once

#include "common/arguments.hpp"

#include "lammps.h"
#include "pair.h"

namespace vacform::plugin {

/// One entry of a table that `Pair::extract` exposes, and that `fix adapt` or a library caller can therefore write.
struct PairParameter {
    std::size_t style_index; ///< into `list_pair_styles`
    const char* name;
    int first_type, second_type;
    double value;

    bool has_same_key(const PairParameter& other) const {
        return style_index == other.style_index && name == other.name && first_type == other.first_type &&
               second_type == other.second_type;
    }
    bool operator==(const PairParameter& other) const { return has_same_key(other) && value == other.value; }
};

/// Returns a hybrid's sub-styles, or the only style, or nothing.
std::vector<LAMMPS_NS::Pair*> list_pair_styles(const LAMMPS_NS::LAMMPS& lmp);

/// Returns the parameters for the atom types whose entry in `type_elements` is not "NULL".
std::vector<PairParameter> read_pair_parameters(const LAMMPS_NS::LAMMPS& lmp, const Strings& type_elements);

} // namespace vacform::plugin
