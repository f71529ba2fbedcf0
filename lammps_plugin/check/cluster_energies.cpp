#include "check/cluster_energies.hpp"

#include "check/pair_parameters.hpp"

#include "atom.h"
#include "comm.h"
#include "domain.h"
#include "fix.h"
#include "force.h"
#include "modify.h"
#include "neighbor.h"
#include "pair.h"
#include "update.h"
#include "utils.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace vacform::plugin {
namespace {

using LAMMPS_NS::LAMMPS;

/// Overwrites values, and restores them in reverse order at the end of the scope.
class UndoLog {
public:
    UndoLog() = default;
    UndoLog(const UndoLog&) = delete;
    ~UndoLog() {
        for (auto action = actions_.rbegin(); action != actions_.rend(); ++action) (*action)();
    }

    void add_action(std::function<void()> action) { actions_.push_back(std::move(action)); }

    template <class T, class Value>
    void fill_values(T* first, std::size_t count, Value value) {
        add_action(
            [first, saved = std::vector<T>(first, first + count)] { std::copy(saved.begin(), saved.end(), first); });
        std::fill_n(first, count, static_cast<T>(value));
    }

    template <class T, class Value>
    void set_value(T& variable, Value value) {
        fill_values(&variable, 1, value);
    }

private:
    std::vector<std::function<void()>> actions_;
};

/// Makes this rank's sub-domain the cube from 0 to `edge`, for the purpose of binning.
void replace_box(LAMMPS& lmp, UndoLog& undo, double edge) {
    auto& domain = *lmp.domain;
    undo.add_action([&domain] { domain.set_global_box(); });
    for (double* low : {domain.boxlo, domain.sublo, domain.sublo_lamda, lmp.comm->cutghost})
        undo.fill_values(low, 3, 0);
    for (double* high : {domain.boxhi, domain.subhi}) undo.fill_values(high, 3, edge);
    undo.fill_values(domain.subhi_lamda, 3, 1);
    for (double* tilt : {&domain.xy, &domain.xz, &domain.yz}) undo.set_value(*tilt, 0);
    domain.set_global_box();
    if (lmp.neighbor->style != LAMMPS_NS::Neighbor::NSQ) lmp.neighbor->setup_bins();
}

/// Makes the first `count` atoms the owned ones, with no charge, bond, group or exclusion.
void reset_atoms(LAMMPS& lmp, UndoLog& undo, int count) {
    auto& atom = *lmp.atom;
    undo.set_value(atom.nlocal, count);
    undo.set_value(atom.nfirst, count);
    if (count == 0) return;
    undo.fill_values(atom.x[0], 3 * count, 0);
    undo.fill_values(atom.type, count, 1);
    undo.fill_values(atom.mask, count, 0);
    undo.fill_values(atom.tag, count, 0);
    if (atom.q) undo.fill_values(atom.q, count, 0);
    if (atom.nspecial) undo.fill_values(atom.nspecial[0], 3 * count, 0);
    if (atom.molindex) undo.fill_values(atom.molindex, count, -1);
    if (lmp.neighbor->nex_type > 0)
        undo.fill_values(lmp.neighbor->ex_type[0], (atom.ntypes + 1) * (atom.ntypes + 1), 0);
}

/// Adds the total energies of `count` clusters to `energies`, on the rank for which `is_evaluating` holds.
void evaluate_batch(LAMMPS& lmp, const Cluster* clusters, int count, bool is_evaluating, double* energies) {
    double radius = 0;
    int atom_count = 0;
    for (int c = 0; c < count; ++c) {
        atom_count += static_cast<int>(clusters[c].positions.size());
        for (const auto& [x, y, z] : clusters[c].positions) radius = std::max(radius, std::hypot(x, y, z));
    }
    // The margin keeps every atom's stencil inside the bins.
    const double cutoff = std::max(lmp.neighbor->cutneighmax, 1.0), pitch = 2 * radius + cutoff + 1;
    const double bin_size = lmp.neighbor->binsizeflag ? lmp.neighbor->binsize_user : cutoff;
    const double margin = radius + cutoff + 2 * bin_size;
    const int per_edge = static_cast<int>(std::ceil(std::cbrt(count)));

    UndoLog undo;
    replace_box(lmp, undo, (per_edge - 1) * pitch + 2 * margin);
    if (!is_evaluating) count = atom_count = 0;
    reset_atoms(lmp, undo, atom_count);
    auto& atom = *lmp.atom;
    for (int c = 0, i = 0; c < count; ++c) {
        const int cell[3] = {c % per_edge, c / per_edge % per_edge, c / per_edge / per_edge};
        for (std::size_t k = 0; k < clusters[c].positions.size(); ++k, ++i) {
            for (int axis = 0; axis < 3; ++axis)
                atom.x[i][axis] = margin + cell[axis] * pitch + clusters[c].positions[k][axis];
            atom.type[i] = clusters[c].types[k % clusters[c].types.size()];
            atom.tag[i] = i + 1;
        }
    }

    lmp.neighbor->build(0);
    if (auto* omp_package = lmp.modify->get_fix_by_id("package_omp")) omp_package->pre_force(0);
    auto& pair = *lmp.force->pair;
    pair.compute(LAMMPS_NS::ENERGY_GLOBAL | LAMMPS_NS::ENERGY_ATOM, LAMMPS_NS::VIRIAL_NONE);
    for (int c = 0, i = 0; c < count; ++c)
        for (std::size_t k = 0; k < clusters[c].positions.size(); ++k) energies[c] += pair.eatom[i++];
}

std::vector<double> compute_total_energies(LAMMPS& lmp, const std::vector<Cluster>& clusters,
                                           std::optional<LAMMPS_NS::bigint> step) {
    auto& atom = *lmp.atom;
    int capacity = 0, evaluating_rank = 0;
    MPI_Allreduce(&atom.nmax, &capacity, 1, MPI_INT, MPI_MAX, lmp.world);
    const int candidate = atom.nmax == capacity ? lmp.comm->me : lmp.comm->nprocs;
    MPI_Allreduce(&candidate, &evaluating_rank, 1, MPI_INT, MPI_MIN, lmp.world);
    std::size_t max_size = 1;
    for (const Cluster& cluster : clusters) max_size = std::max(max_size, cluster.positions.size());
    const std::size_t batch_size = capacity / max_size;
    if (batch_size == 0) return {};

    // Borders without atoms empty the send lists, so the pair style's own communication moves nothing.
    UndoLog undo;
    constexpr int unused_step = -2; // the tally computes reset their sums once per step
    undo.set_value(lmp.update->ntimestep, step.value_or(unused_step));
    undo.set_value(atom.map_style, LAMMPS_NS::Atom::MAP_NONE);
    undo.set_value(atom.nghost, 0);
    reset_atoms(lmp, undo, 0);
    lmp.comm->setup();
    lmp.comm->borders();
    if (!lmp.force->pair->compute_flag) // `pair_modify compute no` does not change which potential this is
        for (auto* style : list_pair_styles(lmp)) undo.set_value(style->compute_flag, 1);

    std::vector<double> energies(clusters.size());
    for (std::size_t first = 0; first < clusters.size(); first += batch_size) {
        const int count = static_cast<int>(std::min(batch_size, clusters.size() - first));
        evaluate_batch(lmp, &clusters[first], count, lmp.comm->me == evaluating_rank, &energies[first]);
    }
    if (step) { // the last evaluation must not be on a step of the run
        lmp.update->ntimestep = unused_step;
        evaluate_batch(lmp, clusters.data(), 1, false, nullptr);
    }
    MPI_Bcast(energies.data(), static_cast<int>(energies.size()), MPI_DOUBLE, evaluating_rank, lmp.world);
    return energies;
}

} // namespace

bool can_evaluate_clusters(const LAMMPS& lmp) {
    using LAMMPS_NS::utils::strmatch;
    const auto& pair = *lmp.force->pair;
    if (pair.finitecutflag || pair.spinflag || pair.dipoleflag || pair.tip4pflag) return false;
    for (const char* pattern : {"/gpu$", "/intel$", "apip$", "^amoeba", "^hippo", "^bpm", "^brownian", "^comb", "^dpd",
                                "^list", "^meso", "^peri", "^reax", "^rheo", "^smd", "^sph", "^srp", "^tracker"})
        if (lmp.force->pair_match(pattern, 0, 1)) return false;
    return !(strmatch(lmp.update->integrate_style, "^respa") && strmatch(lmp.force->pair_style, "^hybrid"));
}

std::vector<double> compute_cluster_energies(LAMMPS& lmp, const std::vector<Cluster>& clusters,
                                             std::optional<LAMMPS_NS::bigint> step) {
    std::vector<Cluster> all_clusters = clusters;
    for (int type = 1; type <= lmp.atom->ntypes; ++type) all_clusters.push_back({{{0, 0, 0}}, {type}});
    std::vector<double> energies = compute_total_energies(lmp, all_clusters, step);
    if (energies.empty()) return {};

    const double* isolated_energies = &energies[clusters.size()];
    for (std::size_t c = 0; c < clusters.size(); ++c) {
        const auto& [positions, types] = clusters[c];
        for (std::size_t k = 0; k < positions.size(); ++k)
            energies[c] -= isolated_energies[types[k % types.size()] - 1];
        energies[c] /= static_cast<double>(positions.size());
    }
    energies.resize(clusters.size());
    return energies;
}

} // namespace vacform::plugin
