// A pressure or a temperature that the script supplies.
#pragma once

#include "common/command_context.hpp"

#include "compute.h"
#include "fix.h"

#include <string>
#include <vector>

namespace vacform::plugin {

/// A number, or `c_ID`, `f_ID` (with or without `[I]`) or `v_name`, global or per-atom, in the run's units.
class Quantity {
public:
    /// `name` is for messages. Throws `vacform::Error` if `source` is none of those.
    Quantity(const std::string& name, const std::string& source);

    /// At the start of a run: stops if the source is missing or gives the wrong kind of value.
    void validate(const CommandContext& context) const;

    /// Reads the source now, for the atoms of `group`. Collective.
    void update(const CommandContext& context, int group);

    struct Dependencies {
        bool velocities = false, virial = false;
    };

    /// Reads the source with perturbed and with actual velocities. A fix's time average, whose inputs are hidden,
    /// counts as depending on both. Collective.
    Dependencies find_dependencies(const CommandContext& context, int group);

    bool is_per_atom(const CommandContext& context) const;

    /// Whether the source is a `compute pressure`, whose kinetic term comes from the velocities.
    bool is_pressure_compute(const CommandContext& context) const {
        return kind_ == 'c' && get_compute(context).pressflag;
    }

    bool is_constant() const { return kind_ == 0; }
    double get_value(int atom) const { return per_atom_.empty() ? value_ : per_atom_[atom]; }
    std::size_t memory_usage() const { return per_atom_.capacity() * sizeof(double); }

private:
    LAMMPS_NS::Compute& get_compute(const CommandContext& context) const;
    LAMMPS_NS::Fix& get_fix(const CommandContext& context) const;
    int get_variable_index(const CommandContext& context) const;
    void read_compute(const CommandContext& context);
    void read_fix(const CommandContext& context);
    void read_variable(const CommandContext& context, int group);

    /// Whether the source has a global, not a per-atom, value, which takes precedence. Raises an error if neither.
    template <class Source>
    bool is_global(const CommandContext& context, const Source& source) const;

    template <class Source>
    void copy_per_atom(const CommandContext& context, const Source& source);

    std::string label_, id_;
    char kind_ = 0; ///< 'c', 'f' or 'v'; 0 for a number
    int index_ = 0; ///< the I of `[I]`, or 0
    double value_ = 0;
    std::vector<double> per_atom_;
};

} // namespace vacform::plugin
