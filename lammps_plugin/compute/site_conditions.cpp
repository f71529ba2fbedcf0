#include "compute/site_conditions.hpp"

#include "common/lammps_api.hpp"
#include "common/scoped_override.hpp"

#include "force.h"
#include "pair.h"

namespace vacform::plugin {
namespace {

/// In eV/Å. The root-mean-square force of a relaxed frame is below it; that of a metal at 1 K is about as large.
constexpr double max_relaxed_force = 0.04;

} // namespace

SiteConditions::SiteConditions(CommandContext context, const Options& options, const LAMMPS_NS::Compute& owner,
                               double energy_unit)
    : context_(context), owner_(owner), energy_unit_(energy_unit), pressure_(options.pressure),
      temperature_(options.temperature) {
    if (options.stress) stress_.emplace(context, *options.stress, owner.id);
}

void SiteConditions::start_averaging() {
    if (stress_) stress_->start_averaging();
}

void SiteConditions::init() {
    auto& lmp = *context_.lmp;
    const auto& update = *lmp.update;
    if (is_rerun_active(lmp))
        command_without_velocities_ = has_velocity_fields(lmp.input->narg, lmp.input->arg) ? nullptr : "rerun";
    else if (update.whichflag != 0 && update.nsteps > 0)
        command_without_velocities_ = nullptr;

    if (pressure_) pressure_->validate(context_);
    if (temperature_) temperature_->validate(context_);
    if (stress_) stress_->validate();

    // With the virial tallied on the last step, the script can still ask for enthalpies after the run.
    if ((stress_ || (pressure_ && !pressure_->is_constant())) && update.whichflag == 1)
        lmp.modify->addstep_compute_all(update.laststep);
}

void SiteConditions::record_velocity_change(VelocityChange change) {
    if (change == VelocityChange::assigned) command_without_velocities_ = nullptr;
    if (change == VelocityChange::omitted) command_without_velocities_ = "read_dump";
}

bool SiteConditions::uses_virial() {
    return stress_ || (pressure_ && pressure_->find_dependencies(context_, owner_.igroup).virial);
}

void SiteConditions::require_current_virial(AtomChange change) {
    const auto* pair = context_.lmp->force->pair;
    if (pair && !pair->compute_flag && uses_virial())
        context_.raise_error(std::string("'pair_modify compute no' omits the virial from the pressure of compute ") +
                             owner_.id + ": use 'pair_modify compute yes', or give 'pressure' a number");

    // The per-atom virials are stored by the indices that the owned and ghost atoms had.
    const bool is_misaligned = change == AtomChange::ghosts && stress_ && !stress_->is_averaging();
    if (is_misaligned || (change == AtomChange::types && uses_virial()))
        context_.raise_error(std::string("atoms were changed or reordered since the virial for compute ") + owner_.id +
                             " was tallied: use 'run 0' first");
}

bool SiteConditions::is_frame_relaxed() const {
    const auto& atom = *context_.lmp->atom;
    double local_sums[2] = {}, sums[2] = {};
    for (int i = 0; i < atom.nlocal; ++i)
        for (int axis = 0; axis < 3; ++axis) {
            local_sums[0] += atom.f[i][axis] * atom.f[i][axis];
            local_sums[1] += atom.v[i][axis] * atom.v[i][axis];
        }
    MPI_Allreduce(local_sums, sums, 2, MPI_DOUBLE, MPI_SUM, context_.lmp->world);
    const double rms_force = std::sqrt(sums[0] / std::max(1.0, static_cast<double>(atom.natoms))) / energy_unit_;
    return rms_force < max_relaxed_force && sums[1] == 0;
}

/// Stops if the pressure or the temperature would come from velocities that do not belong to the frame.
void SiteConditions::require_velocities() {
    if (!command_without_velocities_ || is_frame_relaxed()) return;
    const auto reject = [&](const char* consequence, const char* remedy) {
        context_.raise_error(std::string("'") + command_without_velocities_ +
                             "' does not read vx, vy and vz, so compute " + owner_.id + consequence +
                             ". Read the velocities too, or " + remedy);
    };
    const char* const incomplete_pressure = " would lack the thermal part of the pressure";
    const char* const temperature_remedy = "give the frames' temperature to the compute, as in 'temperature 900'";
    if (stress_ && !temperature_) reject(incomplete_pressure, temperature_remedy);
    if (temperature_ && temperature_->find_dependencies(context_, 0).velocities)
        reject(" would have a wrong temperature", temperature_remedy);
    if (pressure_ &&
        (pressure_->is_pressure_compute(context_) || pressure_->find_dependencies(context_, owner_.igroup).velocities))
        reject(incomplete_pressure,
               "give 'pressure' a number, or a variable that adds N k T / V to a 'compute pressure NULL virial'");
}

void SiteConditions::read_sources(AtomChange change) {
    if (is_reading_)
        context_.raise_error(std::string("circular dependency: the temperature or the pressure depends on compute ") +
                             owner_.id);
    const ScopedOverride reading(is_reading_, true);
    require_current_virial(change);
    require_velocities();
    if (pressure_) pressure_->update(context_, owner_.igroup);
    if (!temperature_) return;
    temperature_->update(context_, 0); // `stress` averages over atoms of any group
    context_.run_collective([&] {
        for (int i = 0; i < context_.lmp->atom->nlocal; ++i)
            if (get_temperature(i) < 0) fail("the temperature must be 0 or more, not ", get_temperature(i));
    });
}

void SiteConditions::average_stress(const AtomView& atoms, Ghosts& ghosts) {
    if (stress_) stress_->update(atoms, ghosts, temperature_ ? &*temperature_ : nullptr);
}

std::size_t SiteConditions::memory_usage() const {
    return (pressure_ ? pressure_->memory_usage() : 0) + (temperature_ ? temperature_->memory_usage() : 0) +
           (stress_ ? stress_->memory_usage() : 0);
}

} // namespace vacform::plugin
