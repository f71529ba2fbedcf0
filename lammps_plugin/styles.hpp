// What the plugin's two libraries share. LAMMPS loads the first (plugin.cpp), and that loads the second (styles.cpp).
#pragma once

namespace vacform::plugin {

/// Creates a style from its command's arguments.
using Create = void* (*)(void* lammps, int argc, char** argv);

struct Styles {
    Create compute, fix, average, hooks, packed_eam;
};

/// The fix that `compute vacform`'s keyword `average` adds for itself.
constexpr const char* average_style = "VACFORM/AVERAGE";

/// The fix that every `compute vacform` adds for itself.
constexpr const char* hooks_style = "VACFORM/HOOKS";

} // namespace vacform::plugin
