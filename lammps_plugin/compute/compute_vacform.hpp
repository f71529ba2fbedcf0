// `compute vacform`: passes a rank's atoms to an evaluator, and exchanges its messages between ranks.
#pragma once

#include "check/simulation_check.hpp"
#include "compute/back_ends.hpp"
#include "compute/ghosts.hpp"
#include "compute/options.hpp"
#include "compute/site_conditions.hpp"
#include "vacform/domain.hpp"

#include "compute.h"

#include <vector>

namespace vacform::plugin {

/// Every output of one site, in the run's units, before `outside` is applied. `removal_energy`, `stability` and
/// `occupancy` are 0 unless the compute outputs one of them.
struct SiteOutputs {
    std::array<double, output_count> by_output;

    double operator[](Output output) const { return by_output[static_cast<int>(output)]; }
};

class ComputeVacform final : public LAMMPS_NS::Compute {
public:
    ComputeVacform(LAMMPS_NS::LAMMPS* lammps, int argc, char** argv);
    ~ComputeVacform() override;

    void init() override;
    void compute_peratom() override;
    void compute_vector() override;
    double memory_usage() override;

    int pack_forward_comm(int count, int* atoms, double* buffer, int is_periodic, int* image) override {
        return ghosts_.pack(count, atoms, buffer, is_periodic ? image : nullptr);
    }
    void unpack_forward_comm(int count, int first, double* buffer) override { ghosts_.unpack(count, first, buffer); }

    bool has_pressure() const { return options_.has_pressure(); }

    /// Evaluates, unless that has been done for this step. Collective.
    void evaluate_if_stale();

    /// `i` is an owned atom. An atom outside the group is unanswered.
    SiteOutputs get_site_outputs(int i) const;

    // For `ComputeHooks`.
    std::string get_hooks_id() const { return std::string(id) + "_VACFORM_HOOKS"; }
    void verify_simulation();
    void finish_run();

    /// For `observe_commands`.
    void record_command(const CommandEffect& effect);

private:
    void validate_units_and_box();
    void create_simulation_check();
    void require_current_state();
    void read_out();
    void check_domain(const AtomView& atoms);
    void allocate_columns();
    double get_outside_value(Output output) const;
    void fill_columns();
    void report_unanswered();

    CommandContext context_;
    Ghosts ghosts_;
    Options options_;
    BackEnd back_end_;
    std::optional<SiteConditions> conditions_;
    std::optional<DomainCheck> domain_check_;
    std::optional<SimulationCheck> simulation_check_;
    std::vector<std::int32_t> species_of_type_;
    double energy_unit_ = 1; ///< one eV, in the run's units
    double work_unit_ = 1;   ///< one unit of pressure times one Å^3, in the run's units of energy

    Readout readout_;
    double** values_ = nullptr; ///< [atom][output]

    // The storage of `readout_` and `values_` if the evaluator's workspace is too small for them.
    std::vector<Site> site_buffer_;
    std::vector<RemovalSite> removal_buffer_;
    std::vector<std::byte> value_buffer_;

    std::vector<double> global_vector_; ///< each output's mean, then the count of unanswered sites

    bool has_removal_outputs_ = false, has_occupancy_ = false;
    AtomChange change_since_run_ = AtomChange::none;
    bool is_unanswered_logged_ = false, is_reason_logged_ = false;
    std::string unanswered_reason_; ///< from `DomainCheck`; the same on all ranks
};

} // namespace vacform::plugin
