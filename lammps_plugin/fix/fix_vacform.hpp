// `fix vacform`: removes atoms at the rates, or with the weights, that a compute's enthalpies give.
#pragma once

#include "common/per_atom_fix.hpp"
#include "compute/compute_vacform.hpp"
#include "fix/site_sampling.hpp"

#include "region.h"

#include <fstream>

namespace vacform::plugin {

/// Draws at the end of a step, when the ghosts and the virial are current, and removes the selected atoms in the next
/// step's reneighbouring. Until then a draw changes no persistent state, so a new run or a restart repeats it.
class FixVacform final : public PerAtomFix {
public:
    FixVacform(LAMMPS_NS::LAMMPS* lammps, int argc, char** argv);

    int setmask() override { return LAMMPS_NS::FixConst::END_OF_STEP | LAMMPS_NS::FixConst::PRE_EXCHANGE; }
    void init() override;
    void setup(int) override;
    void end_of_step() override;
    void pre_exchange() override;
    void post_run() override { set_host_access(*this, HostAccess::read); } // the step may change before `run pre no`
    double compute_vector(int entry) override { return *state_[entry]; }

private:
    struct Draw {
        LAMMPS_NS::bigint step;
        double time;
        double interval; ///< the simulation time that it covers
        ExclusionZone exclusion;
        double expected = 0;
        std::vector<Candidate> selected{};
    };

    void parse_arguments(const Strings& arguments);
    ComputeVacform& get_compute() const;
    LAMMPS_NS::Region* get_region() const;
    void open_file();
    bool is_due(LAMMPS_NS::bigint step) const;
    void request_host_arrays();
    void draw_sites();
    std::vector<Candidate> find_candidates(Draw& draw);
    std::vector<Candidate> remove_selected_atoms();
    void count_finite_size_particles();
    void record_events(const std::vector<Candidate>& events);

    std::int64_t draw_interval_ = 0, seed_ = 0;
    std::string compute_id_, region_id_, file_name_;
    std::optional<Quantity> temperature_;
    double attempt_frequency_ = 0; ///< `rate`, or 0
    std::int64_t count_ = 0;       ///< `count`, or 0
    double separation_ = 0;

    bool is_rerun_ = false;
    std::optional<Draw> pending_;
    std::ofstream file_;

    // The global vector.
    double removed_count_ = 0, last_removed_count_ = 0, energy_ = 0, enthalpy_ = 0, expected_count_ = 0;

    double draw_count_ = 0;     ///< part of the random key, so that `reset_timestep` does not repeat the same numbers
    double uncovered_time_ = 0; ///< the elapsed time minus the draws' intervals
};

} // namespace vacform::plugin
