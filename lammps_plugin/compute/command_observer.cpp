#include "compute/command_observer.hpp"

#include "common/lammps_api.hpp"
#include "compute/compute_vacform.hpp"

#include "command.h"
#include "utils.h"

#include <memory>
#include <mutex>
#include <utility>

namespace vacform::plugin {
namespace {

using LAMMPS_NS::Command;
using LAMMPS_NS::Compute;
using LAMMPS_NS::LAMMPS;
using LAMMPS_NS::utils::strmatch;

struct ObservedStyle {
    const char* name;
    AtomChange change;
};

constexpr ObservedStyle observed_styles[] = {
    {"balance", AtomChange::ghosts},
    {"change_box", AtomChange::positions},
    {"create_atoms", AtomChange::positions},
    {"create_bonds", AtomChange::ghosts},
    {"delete_atoms", AtomChange::positions},
    {"delete_bonds", AtomChange::ghosts},
    {"displace_atoms", AtomChange::positions},
    {"read_data", AtomChange::positions},
    {"read_dump", AtomChange::positions},
    {"replicate", AtomChange::positions},
    {"RESET_ATOMS_ID", AtomChange::ghosts},
    {"set", AtomChange::none}, // depends on the keywords
    {"velocity", AtomChange::none},
    {"write_data", AtomChange::ghosts},
    {"write_dump", AtomChange::none},
    {"write_restart", AtomChange::ghosts},
};
constexpr std::size_t style_count = std::size(observed_styles);

CommandCreator original_creators[style_count] = {};

CommandEffect get_effect(const ObservedStyle& style, int argc, char** argv) {
    const std::string name = style.name;
    CommandEffect effect{style.change};
    if (name == "velocity") effect.velocities = VelocityChange::assigned;
    if (name == "read_dump")
        effect.velocities = has_velocity_fields(argc, argv) ? VelocityChange::assigned : VelocityChange::omitted;
    if (name == "set")
        for (int k = 2; k < argc; ++k) { // the first two arguments select the atoms
            if (strmatch(argv[k], "^type")) effect.atoms = std::max(effect.atoms, AtomChange::types);
            if (strmatch(argv[k], "^[xyz]$")) effect.atoms = AtomChange::positions;
            if (strmatch(argv[k], "^v[xyz]$")) effect.velocities = VelocityChange::assigned;
        }
    return effect;
}

/// Between runs, LAMMPS reuses a compute's last values, whatever has happened to the atoms since.
void notify_computes(LAMMPS& lmp, const CommandEffect& effect) {
    for (Compute* compute : lmp.modify->get_compute_list()) {
        if (auto* vacform_compute = dynamic_cast<ComputeVacform*>(compute)) {
            vacform_compute->record_command(effect);
            invalidate_values(*compute);
        }
        // These styles may hold values that are derived from ours.
        for (const char* pattern : {"^reduce", "^slice", "^global/atom", "^chunk/spread"})
            if (strmatch(compute->style, pattern)) invalidate_values(*compute);
    }
}

class ObservedCommand final : public Command {
public:
    ObservedCommand(LAMMPS* lammps, std::size_t style_index) : Command(lammps), style_index_(style_index) {}

    void command(int argc, char** argv) override {
        // The effect comes first: a command that runs other commands invalidates `argv`.
        const CommandEffect effect = get_effect(observed_styles[style_index_], argc, argv);
        notify_computes(*lmp, {}); // the command may read the values
        std::unique_ptr<Command>(original_creators[style_index_](lmp))->command(argc, argv);
        notify_computes(*lmp, effect);
    }

private:
    std::size_t style_index_;
};

template <std::size_t style_index>
Command* create_command(LAMMPS* lmp) {
    for (Compute* compute : lmp->modify->get_compute_list())
        if (dynamic_cast<ComputeVacform*>(compute)) return new ObservedCommand(lmp, style_index);
    return original_creators[style_index](lmp);
}

void wrap_creator(LAMMPS_NS::Input& input, std::size_t style_index, CommandCreator wrapper) {
    const char* name = observed_styles[style_index].name;
    const CommandCreator current = find_command_creator(input, name);
    CommandCreator& original = original_creators[style_index];
    if (!original) original = current;
    // Any other creator is this wrapper, or another plugin's, which may call this one.
    if (current && current == original) set_command_creator(input, name, wrapper);
}

template <std::size_t... style_indices>
void wrap_creators(LAMMPS_NS::Input& input, std::index_sequence<style_indices...>) {
    (wrap_creator(input, style_indices, create_command<style_indices>), ...);
}

} // namespace

void observe_commands(LAMMPS& lmp) {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    wrap_creators(*lmp.input, std::make_index_sequence<style_count>());
}

bool has_velocity_fields(int argc, char** argv) {
    const Strings arguments(argv, argv + argc);
    return find_index("vx", arguments) >= 0 && find_index("vy", arguments) >= 0 && find_index("vz", arguments) >= 0;
}

} // namespace vacform::plugin
