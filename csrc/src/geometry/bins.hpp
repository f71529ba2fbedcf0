#pragma once

#include "geometry/bin_view.hpp"
#include "support/buffer.hpp"
#include "support/thread_pool.hpp"
#include "vacform/atoms.hpp"

#include <vector>

namespace vacform {

/// Checks atoms and sorts them into bins, on the CPU. The order does not depend on the number of threads.
class Bins {
public:
    void build(const AtomView& atoms, double cutoff, int species_count, ThreadPool& thread_pool);

    const BinView& view() const { return view_; }
    const std::int32_t* sorted_index() const { return sorted_index_.data(); } ///< by the caller's index

    /// The first bin that starts at or after `sorted_index`.
    std::int32_t find_first_bin(std::int64_t sorted_index) const;

    /// The number of atoms in the grid. Ghosts outside it are sorted after them.
    std::int32_t binned_count() const { return view_.start[view_.bins]; }

    /// An upper bound on the number of atoms in any bin and its 26 neighbours.
    std::int32_t max_candidates() const { return max_candidates_; }

    std::size_t bytes() const;

private:
    void find_grid(const AtomView& atoms, double cutoff, int species_count, ThreadPool& thread_pool);
    void find_occupied_bins(const AtomView& atoms);
    std::int32_t compute_bin(const double* position) const;
    void sort(const AtomView& atoms, ThreadPool& thread_pool);

    BinView view_{};
    std::int32_t max_candidates_ = 0;
    Buffer<Point> points_;
    Buffer<std::int32_t> atom_, sorted_index_, start_, cursors_;
    std::vector<std::int64_t> keys_;
    std::vector<std::array<double, 6>> bounds_;
};

} // namespace vacform
