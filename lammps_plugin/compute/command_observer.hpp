// Notifies each `compute vacform` of the input commands that change or write atoms, for which LAMMPS has no callback.
#pragma once

#include "lammps.h"

namespace vacform::plugin {

/// What a command changed. Each value includes the earlier ones.
enum class AtomChange { none, ghosts, types, positions };

enum class VelocityChange {
    none,
    assigned, ///< the velocities now belong to the positions
    omitted   ///< a frame was read without them
};

struct CommandEffect {
    AtomChange atoms = AtomChange::none;
    VelocityChange velocities = VelocityChange::none;
};

/// Wraps the factories of `set`, `write_dump` and similar commands, once for each table of command styles. In an
/// instance without a `compute vacform`, they return LAMMPS's own command.
void observe_commands(LAMMPS_NS::LAMMPS& lmp);

/// Whether the arguments of a `rerun` or `read_dump` command include the velocities.
bool has_velocity_fields(int argc, char** argv);

} // namespace vacform::plugin
