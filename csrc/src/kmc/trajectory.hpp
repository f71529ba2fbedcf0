// Rejection-free kinetic Monte Carlo of vacancies. docs/reference/kmc.md describes it.
#pragma once

#include "vacform/lattice_state.hpp"
#include "vacform/random.hpp"

namespace vacform::lattice {

/// The mutable state of a trajectory. With the models and settings, it determines every later hop.
struct Progress {
    Random random{0};
    std::int64_t hops = 0;
    std::int64_t extrapolated_hops = 0;     ///< made while a cluster was outside the model's domain
    double time = 0;                        ///< s
    double energy = 0;                      ///< the sum of the hops' energy changes, in eV
    std::vector<std::int64_t> hop_counts;   ///< [species][direction]
    std::vector<std::int32_t> atom_of_site; ///< -1 where vacant
    std::vector<Offset> atom_paths;         ///< each atom's net displacement
    std::vector<Offset> vacancy_paths;
};

class Trajectory {
public:
    static constexpr int order_shells = 2;

    /// With `extrapolate`, the trajectory continues when vacancies form a cluster outside the barrier model's domain.
    Trajectory(State state, const Arrhenius& arrhenius, Progress progress, bool extrapolate);

    /// If a hop makes a cluster that the model does not cover, this and later calls throw `Error` before the next hop.
    void advance(std::int64_t hops);

    const State& state() const { return state_; }
    const Progress& progress() const { return progress_; }

    /// [shell][species][species], as `count_pairs` gives them.
    const std::vector<std::int64_t>& pair_counts() const { return pair_counts_; }

private:
    void step();
    void set_rates(std::int32_t vacancy);
    void add_pairs(std::int32_t site, int sign);

    State state_;
    Arrhenius arrhenius_;
    Progress progress_;
    bool extrapolate_;
    std::vector<bool> is_outside_; ///< of each vacancy: whether its cluster is too large
    std::int32_t outside_count_ = 0;
    std::vector<std::array<double, max_hops>> rates_;
    std::size_t leaves_ = 1;
    std::vector<double> sums_; ///< a binary tree: node n is the sum of 2n and 2n + 1, and the leaves are vacancies
    std::vector<Stencil> shells_;
    std::vector<std::int64_t> pair_counts_;
};

} // namespace vacform::lattice
