#include "compute/compute_hooks.hpp"

#include "compute/compute_vacform.hpp"

namespace vacform::plugin {

ComputeHooks::ComputeHooks(LAMMPS_NS::LAMMPS* lammps, int argc, char** argv)
    : Fix(lammps, argc, argv),
      compute_(argc == 4 ? dynamic_cast<ComputeVacform*>(modify->get_compute_by_id(argv[3])) : nullptr) {
    if (!compute_ || compute_->get_hooks_id() != id)
        CommandContext{lammps, "Compute vacform"}.raise_error(std::string("fix ") + style +
                                                              " is internal to the compute");
}

void ComputeHooks::setup_pre_exchange() { compute_->verify_simulation(); }

void ComputeHooks::post_run() { compute_->finish_run(); }

} // namespace vacform::plugin
