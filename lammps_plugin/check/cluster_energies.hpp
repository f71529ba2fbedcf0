// Evaluates the simulation's own pair style on small isolated clusters.
#pragma once

#include "lammps.h"
#include "lmptype.h"

#include <array>
#include <optional>
#include <vector>

namespace vacform::plugin {

struct Cluster {
    std::vector<std::array<double, 3>> positions; ///< Å, centred on the origin
    std::vector<int> types;                       ///< atom k has the type `types[k % types.size()]`
};

/// False for pair styles that keep state between evaluations, or whose results arrive through a package's fix.
bool can_evaluate_clusters(const LAMMPS_NS::LAMMPS& lmp);

/// Returns each cluster's energy per atom less that of its isolated atoms, in the run's units. The result is empty if
/// no rank has allocated per-atom arrays yet. A pair style with variables evaluates them on `step`. Collective.
///
/// The clusters temporarily replace one rank's atoms and box, so the cost does not depend on the system's size, and
/// LAMMPS's own neighbour build supplies whatever lists the style needs (hybrid, OPENMP, KOKKOS). Atoms and box are
/// restored bit for bit. Forces, neighbour lists and ghost communication are not: call this only after
/// `LAMMPS::init()` and before a setup that rebuilds them.
std::vector<double> compute_cluster_energies(LAMMPS_NS::LAMMPS& lmp, const std::vector<Cluster>& clusters,
                                             std::optional<LAMMPS_NS::bigint> step = {});

} // namespace vacform::plugin
