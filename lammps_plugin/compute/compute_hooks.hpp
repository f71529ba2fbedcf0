// The hidden fix that passes to `compute vacform` the events for which LAMMPS calls only fixes.
#pragma once

#include "common/lammps_api.hpp"

namespace vacform::plugin {

class ComputeVacform;

/// Its argument is the compute's ID. It does no work during a run's steps, so only the setup needs atoms on the host.
class ComputeHooks final : public LAMMPS_NS::Fix {
public:
    ComputeHooks(LAMMPS_NS::LAMMPS* lammps, int argc, char** argv);

    int setmask() override { return LAMMPS_NS::FixConst::PRE_EXCHANGE | LAMMPS_NS::FixConst::MIN_PRE_EXCHANGE; }
    void init() override { set_host_access(*this, HostAccess::write); }
    void setup_pre_exchange() override;
    void setup(int) override { set_host_access(*this, HostAccess::none); }
    void min_setup(int) override { set_host_access(*this, HostAccess::none); }
    void post_run() override;

private:
    ComputeVacform* compute_;
};

} // namespace vacform::plugin
