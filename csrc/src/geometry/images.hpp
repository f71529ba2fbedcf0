#pragma once

#include "geometry/limits.hpp"
#include "support/buffer.hpp"
#include "support/thread_pool.hpp"

#include <vector>

namespace vacform {

/// A structure as owned and ghost atoms: its atoms, wrapped into the cell, and their images within a cutoff of it.
class Images {
public:
    /// The view is valid until the next call.
    AtomView build(const Structure& structure, double cutoff, ThreadPool& thread_pool);

    /// For each atom of the view, the index of its original atom.
    const std::int32_t* owner() const { return owner_.data(); }

    const ReducedCell& lattice() const { return lattice_; }

    std::size_t bytes() const { return sum_bytes(positions_, species_, owner_); }

private:
    ReducedCell lattice_{};
    std::vector<std::int64_t> first_image_; ///< of each range of atoms
    Buffer<double> positions_;
    Buffer<std::int32_t> species_, owner_;
};

} // namespace vacform
