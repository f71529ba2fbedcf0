// One interface to the LAMMPS functions that differ between releases, or whose headers PyPI's wheel lacks.
#pragma once

#include "atom.h"
#include "compute.h"
#include "fix.h"
#include "input.h"
#include "lammps.h"
#include "modify.h"
#include "update.h"

#include <cstdint>
#include <string>
#include <type_traits>

#if __has_include("label_map.h")
#include "label_map.h"
#else
namespace LAMMPS_NS {
/// Only called through a pointer, so the missing members do not matter.
class LabelMap {
public:
#if VACFORM_LAMMPS_RELEASE >= 20260211
    int find_type(const std::string& label, int mode) const;
#else
    int find(const std::string& label, int mode) const;
#endif
};
} // namespace LAMMPS_NS
#endif

namespace vacform::plugin {

/// Returns the atom type that has `label`, or -1.
inline int find_atom_type(const LAMMPS_NS::Atom& atom, const std::string& label) {
    if (!atom.labelmapflag) return -1;
#if VACFORM_LAMMPS_RELEASE >= 20260211
    return atom.lmap->find_type(label, LAMMPS_NS::Atom::ATOM);
#else
    return atom.lmap->find(label, LAMMPS_NS::Atom::ATOM);
#endif
}

/// Releases from late 2026 store per-atom callbacks as pointers to fixes; earlier ones store the fixes' indices.
template <class Atom>
constexpr bool has_indexed_callbacks = std::is_pointer_v<decltype(Atom::extra_grow)>;

/// Registers `fix` for the callbacks of `kind`. Call it from the fix's constructor.
template <class Atom>
void add_atom_callback(Atom& atom, [[maybe_unused]] LAMMPS_NS::Fix& fix, int kind) {
    if constexpr (has_indexed_callbacks<Atom>)
        atom.add_callback(kind); // records the index of the fix under construction
    else
        atom.add_callback(&fix, kind);
}

template <class Atom>
void remove_atom_callback(Atom& atom, LAMMPS_NS::Fix& fix, int kind) {
    if constexpr (has_indexed_callbacks<Atom>)
        atom.delete_callback(fix.id, kind);
    else
        atom.delete_callback(&fix, kind);
}

using CommandCreator = LAMMPS_NS::Input::CommandCreator;

/// Releases from late 2026 have one table of command styles for the process; earlier ones have one for each instance.
template <class Input, class = void>
constexpr bool has_command_registry = false;
template <class Input>
constexpr bool has_command_registry<Input, std::void_t<decltype(Input::command_styles())>> = true;

/// Returns the factory of the command style `name`, or null.
template <class Input>
CommandCreator find_command_creator([[maybe_unused]] Input& input, const std::string& name) {
    if constexpr (has_command_registry<Input>) {
        return Input::command_styles().find(name);
    } else {
        const auto entry = input.command_map->find(name);
        return entry == input.command_map->end() ? nullptr : entry->second;
    }
}

template <class Input>
void set_command_creator([[maybe_unused]] Input& input, const std::string& name, CommandCreator creator) {
    if constexpr (has_command_registry<Input>)
        Input::command_styles().set_plugin(name, creator);
    else
        (*input.command_map)[name] = creator;
}

enum class HostAccess { none, read, write };

/// KOKKOS copies the per-atom arrays to the host before a call of a fix that reads them, and back to the device after
/// a call that writes them. Inside a call, this therefore sets the writes of this call and the reads of the next.
inline void set_host_access(LAMMPS_NS::Fix& fix, HostAccess access) {
    constexpr auto all_arrays = ~decltype(fix.datamask_read){};
    fix.datamask_read = access == HostAccess::none ? 0 : all_arrays;
    fix.datamask_modify = access == HostAccess::write ? all_arrays : 0;
}

template <class Atom, class = void>
constexpr bool has_host_sync = false;
template <class Atom>
constexpr bool has_host_sync<Atom, std::void_t<decltype(&Atom::sync_host_arrays)>> = true;

/// Updates the host's per-atom arrays under KOKKOS, in the releases that offer this. Outputs and fixes without a KOKKOS
/// variant have done so already, but a KOKKOS style that evaluates a variable may not have.
template <class Atom>
void sync_host_arrays([[maybe_unused]] Atom& atom) {
    if constexpr (has_host_sync<Atom>) atom.sync_host_arrays(~std::uint64_t{});
}

/// Makes the next reader invoke `compute` again. Commands test the flag, and the library tests the steps.
inline void invalidate_values(LAMMPS_NS::Compute& compute) {
    compute.invoked_flag = LAMMPS_NS::Compute::INVOKED_NONE;
    compute.invoked_scalar = compute.invoked_vector = compute.invoked_array = compute.invoked_peratom = -1;
}

/// `rerun` has no flag of its own: it sets `whichflag` as `run` does.
inline bool is_rerun_active(const LAMMPS_NS::LAMMPS& lmp) {
    return lmp.update->whichflag == 1 && lmp.input->command && std::string(lmp.input->command) == "rerun";
}

} // namespace vacform::plugin
