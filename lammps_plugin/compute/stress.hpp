// The `stress` keyword: from a stress/atom compute to a continuum pressure at each atom.
#pragma once

#include "common/per_atom_fix.hpp"
#include "common/quantity.hpp"
#include "compute/ghosts.hpp"
#include "vacform/local_pressure.hpp"

#include <string>
#include <vector>

namespace vacform::plugin {

struct StressOptions {
    std::string compute;
    double radius = 8;                ///< Å
    std::int64_t sample_interval = 0; ///< steps between the samples of the time average; 0 for none
    double time = 0;                  ///< the decay time of a sample's weight
};

/// The hidden fix that keeps a running average of each atom's virial. Its arguments: compute-ID, every, time.
class VirialAverage final : public PerAtomFix {
public:
    VirialAverage(LAMMPS_NS::LAMMPS* lammps, int argc, char** argv);

    int setmask() override { return LAMMPS_NS::FixConst::END_OF_STEP; }
    void init() override;
    void setup(int) override;
    void end_of_step() override;

    bool has_samples() const { return last_step_ >= 0; }
    double get_mean(int i) { return get_atom_values(i)[0]; }

private:
    /// Adds a sample to every atom's average, or only to those that have none.
    void add_sample(bool updates_all_atoms);

    StressOptions options_;
    double last_step_ = -1, last_time_ = 0;
};

class Stress {
public:
    /// `owner` is the ID of the vacform compute. Errors throw `vacform::Error`.
    Stress(CommandContext context, const StressOptions& options, const std::string& owner);
    Stress(const Stress&) = delete;
    ~Stress();

    /// Adds the hidden fix, if there is a time average. Collective; do not call it inside
    /// `CommandContext::run_collective`.
    void start_averaging();

    /// At the start of a run: stops if the source is missing or is not a per-atom stress.
    void validate() const;

    /// Computes the pressures now. `temperature`, unless null, gives the thermal part in place of the velocities.
    /// Collective.
    void update(const AtomView& atoms, Ghosts& ghosts, const Quantity* temperature);

    bool is_averaging() const { return is_averaging_; }
    double get_pressure(int atom) const { return pressure_.at(atom); }
    std::size_t memory_usage() const { return pressure_.memory_usage(); }

private:
    VirialAverage* get_average_fix() const;

    CommandContext context_;
    StressOptions options_;
    std::string fix_id_;
    bool is_averaging_ = false;
    LocalPressure pressure_;
};

} // namespace vacform::plugin
