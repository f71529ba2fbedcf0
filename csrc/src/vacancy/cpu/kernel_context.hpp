#pragma once

#include "geometry/bins.hpp"
#include "vacancy/cpu/kernels.hpp"

#include <deque>

namespace vacform {

/// The state that every caller of the CPU kernels needs: a thread pool, bins and scratch arrays.
class KernelContext {
public:
    const Kernels& kernels = select_kernels();
    ThreadPool thread_pool;
    Bins bins;

    void set_thread_count(int threads) {
        thread_pool.set_thread_count(threads);
        while (static_cast<int>(scratch_.size()) < threads) scratch_.emplace_back();
    }

    /// The first argument of one call of a kernel.
    KernelJob make_job(int thread) {
        scratch_[thread].reset();
        return {bins.view(), bins.max_candidates(), scratch_[thread]};
    }

    /// Bins are distributed among threads in chunks of about this many atoms.
    static constexpr std::int64_t chunk_atoms = 512;

    std::int64_t count_chunks() const { return (bins.binned_count() + chunk_atoms - 1) / chunk_atoms; }

    BinRange get_chunk(std::int64_t index) const {
        return {bins.find_first_bin(index * chunk_atoms), bins.find_first_bin((index + 1) * chunk_atoms)};
    }

    std::size_t bytes() const {
        std::size_t total = bins.bytes();
        for (const Scratch& scratch : scratch_) total += scratch.bytes();
        return total;
    }

private:
    std::deque<Scratch> scratch_;
};

} // namespace vacform
