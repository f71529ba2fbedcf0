#pragma once

#include "geometry/limits.hpp"
#include "support/buffer.hpp"
#include "support/thread_pool.hpp"

#include <vector>

namespace vacform {

/// A subset of a structure's atoms as owned atoms, with their ghosts.
struct Slab {
    AtomView atoms;
    std::int32_t first;          ///< the index of its first atom in slab order
    const std::int32_t* sources; ///< for each ghost, at its index in `atoms`, the slab-order index of its original
};

/// Cuts a large structure into parallel slabs. Each ghost within the cutoff of a slab copies an atom of that slab or of
/// one beside it, where the last is beside the first.
class Slabs {
public:
    /// The buffers of one slab's arrays.
    struct Storage {
        Buffer<double> positions;
        Buffer<std::int32_t> species, sources;
    };

    /// `atoms` and `owner` are those of `Images`. Returns the number of slabs, or 0 if cutting would save little.
    int cut(const AtomView& atoms, const std::int32_t* owner, const ReducedCell& lattice, double cutoff);

    Slab gather(int slab, Storage& storage, ThreadPool& thread_pool) const;

    /// The structure's atom indices in slab order.
    const std::int32_t* order() const { return order_.data(); }

    std::size_t bytes() const { return sum_bytes(order_, sorted_index_); }

private:
    void sort(const std::array<double, 3>& normal, double low, double thickness);

    AtomView atoms_;
    const std::int32_t* owner_ = nullptr;
    int layers_ = 0;                  ///< each at least as thick as the cutoff; the first and last hold only images
    std::vector<std::int32_t> start_; ///< the first slab-order index of each layer's atoms, then of each layer's images
    std::vector<int> first_layer_;    ///< of each slab, and one more
    Buffer<std::int32_t> order_, sorted_index_;
};

} // namespace vacform
