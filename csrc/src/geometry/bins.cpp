#include "geometry/bins.hpp"

#include "geometry/limits.hpp"

#include <utility>

namespace vacform {
namespace {
constexpr std::int64_t grain = 4096; // the minimum number of atoms in a task
}

void Bins::build(const AtomView& atoms, double cutoff, int species_count, ThreadPool& thread_pool) {
    check_counts(atoms);
    find_grid(atoms, cutoff, species_count, thread_pool);
    view_.owned = atoms.owned;
    if (is_sparse(view_.grid, atoms.total)) {
        find_occupied_bins(atoms);
    } else {
        view_.keys = nullptr;
        view_.bins = static_cast<std::int32_t>(view_.grid.count_bins());
    }
    sort(atoms, thread_pool);
}

void Bins::find_grid(const AtomView& atoms, double cutoff, int species_count, ThreadPool& thread_pool) {
    const double initial_bound = atoms.owned > 0 ? max_coordinate : 0;
    bounds_.assign(thread_pool.threads(),
                   {initial_bound, initial_bound, initial_bound, -initial_bound, -initial_bound, -initial_bound});
    thread_pool.run_ranges(atoms.total, grain, [&](std::int64_t begin, std::int64_t end, int thread) {
        auto bounds = bounds_[thread];
        for (std::int64_t atom = begin; atom < end; ++atom) {
            const double* position = atoms.positions + 3 * atom;
            if (!is_usable(position, atoms.species[atom], species_count))
                reject_atom(atom, position, atoms.species[atom], species_count);
            if (atom >= atoms.owned) continue;
            for (int axis = 0; axis < 3; ++axis) {
                bounds[axis] = std::min(bounds[axis], position[axis]);
                bounds[3 + axis] = std::max(bounds[3 + axis], position[axis]);
            }
        }
        bounds_[thread] = bounds;
    });
    auto all = bounds_[0];
    for (const auto& bounds : bounds_)
        for (int axis = 0; axis < 3; ++axis) {
            all[axis] = std::min(all[axis], bounds[axis]);
            all[3 + axis] = std::max(all[3 + axis], bounds[3 + axis]);
        }
    view_.grid = make_grid(&all[0], &all[3], cutoff);
}

void Bins::find_occupied_bins(const AtomView& atoms) {
    // Consecutive atoms mostly share bins, so a small cache removes most duplicates before the sort.
    std::array<std::int64_t, 4093> recent;
    recent.fill(Grid::outside);
    keys_.clear();
    for (std::int64_t atom = 0; atom < atoms.total; ++atom) {
        const std::int64_t key = view_.grid.compute_key(atoms.positions + 3 * atom);
        if (key != Grid::outside && std::exchange(recent[key % recent.size()], key) != key) keys_.push_back(key);
    }
    std::sort(keys_.begin(), keys_.end());
    keys_.erase(std::unique(keys_.begin(), keys_.end()), keys_.end());
    view_.keys = keys_.data();
    view_.bins = static_cast<std::int32_t>(keys_.size());
}

inline std::int32_t Bins::compute_bin(const double* position) const {
    const std::int64_t key = view_.grid.compute_key(position);
    if (key == Grid::outside) return view_.bins;
    return view_.keys ? view_.find_occupied_bin(key) : static_cast<std::int32_t>(key);
}

/// A counting sort, in which each part of the atoms has its own cursor into each bin.
void Bins::sort(const AtomView& atoms, ThreadPool& thread_pool) {
    const std::int64_t total = atoms.total, slots = view_.bins + 1;
    const std::int64_t max_parts = std::min(total / grain, 2 * total / slots); // the cursors stay under 8 bytes an atom
    const std::int64_t parts = std::clamp<std::int64_t>(max_parts, 1, thread_pool.threads());
    std::int32_t* cursors = cursors_.reserve(parts * slots);
    std::int32_t* sorted_index = sorted_index_.reserve(total);
    thread_pool.run(parts, [&](std::int64_t part, int) {
        std::int32_t* counts = cursors + part * slots;
        std::fill_n(counts, slots, 0);
        for (std::int64_t atom = total * part / parts, end = total * (part + 1) / parts; atom < end; ++atom)
            ++counts[sorted_index[atom] = compute_bin(atoms.positions + 3 * atom)];
    });

    std::int32_t* start = start_.reserve(slots);
    std::int32_t next = 0, occupancy = 0;
    for (std::int64_t bin = 0; bin < slots; ++bin) {
        start[bin] = next;
        for (std::int64_t part = 0; part < parts; ++part) next += std::exchange(cursors[part * slots + bin], next);
        if (bin < view_.bins) occupancy = std::max(occupancy, next - start[bin]);
    }
    if (occupancy > view_.grid.max_occupancy) reject_density(view_.grid, occupancy);
    max_candidates_ = 27 * occupancy;

    Point* points = points_.reserve(total + max_lanes);
    std::int32_t* atom_of = atom_.reserve(total);
    thread_pool.run(parts, [&](std::int64_t part, int) {
        std::int32_t* cursor = cursors + part * slots;
        for (std::int64_t atom = total * part / parts, end = total * (part + 1) / parts; atom < end; ++atom) {
            const std::int32_t destination = cursor[sorted_index[atom]]++;
            points[destination] = make_point(atoms.positions + 3 * atom, atoms.species[atom]);
            atom_of[destination] = static_cast<std::int32_t>(atom);
            sorted_index[atom] = destination;
        }
    });
    std::fill_n(points + total, max_lanes, Point{});
    view_.points = points;
    view_.atom = atom_of;
    view_.start = start;
}

std::int32_t Bins::find_first_bin(std::int64_t sorted_index) const {
    return static_cast<std::int32_t>(std::lower_bound(view_.start, view_.start + view_.bins, sorted_index) -
                                     view_.start);
}

std::size_t Bins::bytes() const {
    return sum_bytes(points_, atom_, sorted_index_, start_, cursors_) + keys_.capacity() * sizeof(keys_[0]);
}

} // namespace vacform
