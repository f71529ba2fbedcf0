// The pressure and the temperature at each owned atom, and the checks that they belong to the current positions.
#pragma once

#include "compute/command_observer.hpp"
#include "compute/options.hpp"

namespace vacform::plugin {

class SiteConditions {
public:
    /// `owner` is the vacform compute. `energy_unit` is 1 eV in the run's units. Errors throw `vacform::Error`.
    SiteConditions(CommandContext context, const Options& options, const LAMMPS_NS::Compute& owner, double energy_unit);

    /// Collective; do not call it inside `CommandContext::run_collective`.
    void start_averaging();

    /// Call it from the owner's `init`. Stops if a source is missing or gives the wrong kind of value.
    void init();

    void record_velocity_change(VelocityChange change);

    bool is_pressure_per_atom() const { return stress_ || (pressure_ && pressure_->is_per_atom(context_)); }

    /// Reads the script's values. `change` is what commands have changed since the last run. Collective.
    void read_sources(AtomChange change);

    /// Computes the pressures of `stress`, after `read_sources`. Collective.
    void average_stress(const AtomView& atoms, Ghosts& ghosts);

    /// In the run's units; 0 if none was given.
    double get_pressure(int i) const {
        return stress_ ? stress_->get_pressure(i) : pressure_ ? pressure_->get_value(i) : 0;
    }

    /// Requires the keyword `temperature`.
    double get_temperature(int i) const { return temperature_->get_value(i); }

    std::size_t memory_usage() const;

private:
    bool uses_virial();
    bool is_frame_relaxed() const;
    void require_current_virial(AtomChange change);
    void require_velocities();

    CommandContext context_;
    const LAMMPS_NS::Compute& owner_;
    double energy_unit_;
    std::optional<Quantity> pressure_, temperature_;
    std::optional<Stress> stress_;

    bool is_reading_ = false;
    const char* command_without_velocities_ = nullptr; ///< that read the current positions, if it omitted vx, vy and vz
};

} // namespace vacform::plugin
