#include "styles.hpp"

#include "compute/compute_hooks.hpp"
#include "compute/compute_vacform.hpp"
#include "compute/stress.hpp"
#include "fix/fix_vacform.hpp"
#include "pair/packed_eam.hpp"

namespace {

using namespace vacform::plugin;

template <class Base, class Command>
void* create(void* lammps, int argc, char** argv) {
    return static_cast<Base*>(new Command(static_cast<LAMMPS_NS::LAMMPS*>(lammps), argc, argv));
}

void* create_packed_eam(void* lammps, int, char**) {
    return static_cast<LAMMPS_NS::Pair*>(new PackedEam(static_cast<LAMMPS_NS::LAMMPS*>(lammps)));
}

} // namespace

extern "C" __attribute__((visibility("default"))) const Styles vacform_styles{
    create<LAMMPS_NS::Compute, ComputeVacform>, create<LAMMPS_NS::Fix, FixVacform>,
    create<LAMMPS_NS::Fix, VirialAverage>, create<LAMMPS_NS::Fix, ComputeHooks>, create_packed_eam};
