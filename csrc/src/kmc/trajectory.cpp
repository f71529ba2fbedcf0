#include "kmc/trajectory.hpp"

#include "vacform/error.hpp"

#include <cmath>

namespace vacform::lattice {
namespace {

void check_progress(const Progress& progress, const State& state) {
    const auto& occupancy = state.occupancy();
    bool is_consistent = progress.atom_of_site.size() == occupancy.size() &&
                         progress.vacancy_paths.size() == state.vacancies().size() &&
                         progress.hop_counts.size() == state.species_count() * state.hop_offsets().size();
    for (std::size_t site = 0; is_consistent && site < occupancy.size(); ++site)
        is_consistent = occupancy[site] == vacant ||
                        static_cast<std::uint32_t>(progress.atom_of_site[site]) < progress.atom_paths.size();
    if (!is_consistent) fail("the trajectory's arrays do not fit its lattice");
    if (state.vacancies().empty() || state.hop_offsets().empty())
        fail("a trajectory needs a vacancy and a barrier model");
}

} // namespace

Trajectory::Trajectory(State state, const Arrhenius& arrhenius, Progress progress, bool extrapolate)
    : state_(std::move(state)), arrhenius_(arrhenius), progress_(std::move(progress)), extrapolate_(extrapolate),
      is_outside_(state_.vacancies().size()), rates_(state_.vacancies().size()) {
    check_progress(progress_, state_);
    while (leaves_ < rates_.size()) leaves_ *= 2;
    sums_.resize(2 * leaves_);
    for (std::size_t vacancy = 0; vacancy < rates_.size(); ++vacancy) set_rates(vacancy);

    const SiteGrid& grid = state_.crystal().grid;
    for (int number = 1; number <= order_shells; ++number) {
        shells_.emplace_back(grid, list_shell(grid.kind(), number));
        const auto counts = count_pairs(grid, state_.occupancy().data(), state_.species_count(), number);
        pair_counts_.insert(pair_counts_.end(), counts.begin(), counts.end());
    }
}

/// Sums are recomputed, never adjusted, so rounding does not accumulate and a resumed trajectory is bit-identical.
void Trajectory::set_rates(std::int32_t vacancy) {
    const Hops& hops = state_.get_vacancy_hops(vacancy);
    outside_count_ += !hops.answered - is_outside_[vacancy];
    is_outside_[vacancy] = !hops.answered;
    double sum = 0;
    for (std::size_t hop = 0; hop < state_.hop_offsets().size(); ++hop)
        sum += rates_[vacancy][hop] = arrhenius_.compute_rate(hops.barrier[hop]);
    std::size_t node = leaves_ + vacancy;
    sums_[node] = sum;
    while (node /= 2) sums_[node] = sums_[2 * node] + sums_[2 * node + 1];
}

void Trajectory::add_pairs(std::int32_t site, int sign) {
    const std::uint8_t* occupancy = state_.occupancy().data();
    const int count = state_.species_count(), own = occupancy[site];
    std::int64_t* pairs = pair_counts_.data();
    for (const Stencil& neighbours : shells_) {
        neighbours.for_each(site, [&](std::size_t, std::int32_t near) {
            if (const int other = occupancy[near]; other != vacant)
                pairs[own * count + other] += sign, pairs[other * count + own] += sign;
        });
        pairs += count * count;
    }
}

void Trajectory::advance(std::int64_t hops) {
    for (; hops > 0; --hops) {
        const bool is_outside = outside_count_ > 0;
        if (is_outside && !extrapolate_) state_.check_clusters();
        step();
        progress_.extrapolated_hops += is_outside;
    }
}

void Trajectory::step() {
    const double total = sums_[1];
    if (!(total > 0 && std::isfinite(total)))
        fail("the hops' rates sum to ", total, " per second, expected a finite positive value");

    // Rounding may leave `threshold` past the last rate. Neither selection may then pick a rate of zero.
    double threshold = progress_.random.draw_uniform() * total;
    std::size_t node = 1;
    while (node < leaves_) {
        node *= 2;
        if (threshold >= sums_[node] && sums_[node + 1] > 0) threshold -= sums_[node++];
    }
    const auto vacancy = static_cast<std::int32_t>(node - leaves_);
    int direction = 0;
    for (int hop = 0; hop < max_hops && threshold >= 0; ++hop)
        if (rates_[vacancy][hop] > 0) direction = hop, threshold -= rates_[vacancy][hop];

    const Offset offset = state_.hop_offsets()[direction];
    const std::int32_t site = state_.vacancies()[vacancy], target = state_.crystal().grid.find_neighbour(site, offset);
    const std::int32_t atom = progress_.atom_of_site[target];
    __builtin_prefetch(&progress_.atom_paths[atom]);
    progress_.time -= std::log1p(-progress_.random.draw_uniform()) / total;
    progress_.energy += state_.get_vacancy_hops(vacancy).energy_change[direction];
    ++progress_.hop_counts[state_.occupancy()[target] * state_.hop_offsets().size() + direction];
    ++progress_.hops;

    add_pairs(target, -1);
    state_.swap(site, target);
    add_pairs(site, 1);
    for (const std::int32_t updated : state_.updated()) set_rates(updated);

    std::swap(progress_.atom_of_site[site], progress_.atom_of_site[target]);
    for (int axis = 0; axis < 3; ++axis) {
        progress_.vacancy_paths[vacancy][axis] += offset[axis];
        progress_.atom_paths[atom][axis] -= offset[axis];
    }
}

} // namespace vacform::lattice
