// The neighbour search on the CPU.
#pragma once

#include "simd/wide.hpp"
#include "vacancy/cpu/kernels.hpp"

namespace vacform::VACFORM_PATH {

/// Gathers the atoms near a bin once, and then scans them for each owned atom of that bin.
class Search {
public:
    Search(const KernelJob& job, float cutoff)
        : bins_(job.bins), cutoff_squared_(cutoff * cutoff * 1.0001f + 1e-3f), x_(allocate_array<float>(job)),
          y_(allocate_array<float>(job)), z_(allocate_array<float>(job)), norm_(allocate_array<float>(job)),
          sorted_index_(allocate_array<std::int32_t>(job)) {}

    /// Allocates an array with capacity for any atom's neighbours.
    template <class T>
    static VACFORM_INLINE T* allocate_array(const KernelJob& job) {
        return job.scratch.allocate<T>(job.max_candidates + wide_lanes);
    }

    /// Prepares for the owned atoms of `bin`, and returns their sorted indices.
    BinView::Range load_bin(std::int32_t bin) {
        const std::int32_t first = bins_.start[bin];
        std::int32_t end = first;
        while (end < bins_.start[bin + 1] && bins_.atom[end] < bins_.owned) ++end;
        if (end > first) gather(bin, {first, end});
        return loaded_ = {first, end};
    }

    /// Loads the bin of the atom at `sorted_index`, unless it is already loaded.
    VACFORM_INLINE void load_bin_of_atom(std::int32_t sorted_index) {
        if (sorted_index < loaded_.begin || sorted_index >= loaded_.end) load_bin(bins_.find_bin(sorted_index));
    }

    /// Lists the sorted indices of the atoms within the cutoff, and returns their number. The list includes the atom
    /// itself, and may include atoms marginally beyond the cutoff. It is padded with the atom's own sorted index.
    VACFORM_INLINE int find(std::int32_t sorted_index, std::int32_t* indices) const {
        // |p - c|² < r² is rearranged to |p|² - 2 c·p < r² - |c|², which takes three multiply-adds.
        const Vector3<float> c = compute_displacement(bins_.points[sorted_index], origin_);
        const WideFloat x = -2 * c.x, y = -2 * c.y, z = -2 * c.z, limit = cutoff_squared_ - dot(c, c);
        const float *xs = x_, *ys = y_, *zs = z_, *norms = norm_;
        const std::int32_t* sorted_indices = sorted_index_;
        std::int32_t* next = indices;
        for (std::size_t k = 0, end = candidates_; k < end; k += wide_lanes) {
            const WideFloat measure = WideFloat::load(norms + k) + WideFloat::load(xs + k) * x +
                                      WideFloat::load(ys + k) * y + WideFloat::load(zs + k) * z;
            const WideSelection near(measure < limit);
            near.store(WideInt::load(sorted_indices + k), next);
            next += near.size();
        }
        WideInt(sorted_index).store(next);
        return static_cast<int>(next - indices);
    }

    /// The atoms near the loaded bin, padded to full vectors with distant points.
    struct Candidates {
        const float *x, *y, *z, *norm; ///< relative to `origin`, and the squared length of that
        const std::int32_t* sorted_index;
        std::size_t count;
        Point origin;
    };

    VACFORM_INLINE Candidates candidates() const { return {x_, y_, z_, norm_, sorted_index_, candidates_, origin_}; }

private:
    /// Collects the atoms of the 27 bins that are within the cutoff of the owned atoms' bounding box.
    void gather(std::int32_t bin, BinView::Range owned) {
        const Point* points = bins_.points;
        const Point origin = origin_ = points[owned.begin];
        Vector3<float> low{0, 0, 0}, high{0, 0, 0};
        for (std::int32_t sorted_index = owned.begin + 1; sorted_index < owned.end; ++sorted_index) {
            const Vector3<float> p = compute_displacement(points[sorted_index], origin);
            low = {minimum(low.x, p.x), minimum(low.y, p.y), minimum(low.z, p.z)};
            high = {maximum(high.x, p.x), maximum(high.y, p.y), maximum(high.z, p.z)};
        }

        float *xs = x_, *ys = y_, *zs = z_;
        std::int32_t* sorted_indices = sorted_index_;
        const WideFloat cutoff_squared = cutoff_squared_;
        std::size_t count = 0;
        for (int row = 0; row < 9; ++row) {
            const BinView::Range range = bins_.get_row_range(bin, row);
            for (std::int32_t first = range.begin; first < range.end; first += wide_lanes) {
                Vector3<WideFloat> p = compute_displacement(load_adjacent_points(points + first), origin);
                Vector3<WideFloat> beyond{p.x - minimum(maximum(p.x, low.x), high.x),
                                          p.y - minimum(maximum(p.y, low.y), high.y),
                                          p.z - minimum(maximum(p.z, low.z), high.z)};
                const WideInt sorted_index = WideInt::make_sequence(first);
                const WideSelection near((dot(beyond, beyond) < cutoff_squared) & (sorted_index < range.end));
                near.store(p.x, xs + count);
                near.store(p.y, ys + count);
                near.store(p.z, zs + count);
                near.store(sorted_index, sorted_indices + count);
                count += near.size();
            }
        }
        WideFloat(1e6f).store(xs + count);
        WideFloat(0.0f).store(ys + count);
        WideFloat(0.0f).store(zs + count);
        WideInt(0).store(sorted_indices + count);
        for (std::size_t k = 0; k < count; k += wide_lanes) {
            Vector3<WideFloat> p{WideFloat::load(xs + k), WideFloat::load(ys + k), WideFloat::load(zs + k)};
            dot(p, p).store(norm_ + k);
        }
        candidates_ = count;
    }

    const BinView bins_;
    const float cutoff_squared_;
    float *const x_, *const y_, *const z_, *const norm_; ///< the candidates, relative to `origin_`
    std::int32_t* const sorted_index_;
    std::size_t candidates_ = 0;
    Point origin_{};
    BinView::Range loaded_{0, 0};
};

/// The bonds from one atom to a vector of those that `Search::find` listed.
/// Never declare one `const`: GCC then copies all of it to the stack.
struct WideBonds {
    Bond<WideFloat> bond;
    WideInt sorted_index, species;
    WideMask near;  ///< within the cutoff, including the atom itself
    WideMask valid; ///< near, of a known species, and not the atom itself

    VACFORM_INLINE WideBonds(const Point* points, std::int32_t centre, const std::int32_t* sorted_indices,
                             float cutoff) {
        auto others = load_wide_points([=](int k) { return points + static_cast<std::uint32_t>(sorted_indices[k]); });
        bond = make_bond(compute_displacement(others, points[centre]));
        sorted_index = WideInt::load(sorted_indices);
        species = others.species;
        near = bond.length < cutoff;
        valid = near & ~((sorted_index == centre) | (species < 0));
    }
};

/// Accumulates an atom's `NeighbourStatistics`.
class NeighbourAccumulator {
public:
    VACFORM_INLINE void add(const WideBonds& bonds, float closest) {
        neighbours_ += __builtin_popcount(to_bits(bonds.valid));
        too_close_ = too_close_ | (bonds.valid & (bonds.bond.length < closest));
        unknown_ = unknown_ | (bonds.near & (bonds.species < 0));
    }

    VACFORM_INLINE NeighbourStatistics result() const {
        return {neighbours_, to_bits(too_close_) != 0, to_bits(unknown_) == 0};
    }

private:
    int neighbours_ = 0;
    WideMask too_close_{0}, unknown_{0};
};

/// Exactly the valid neighbours of one atom, followed by a group of zero bonds.
class Neighbours {
public:
    Neighbours(const KernelJob& job, float cutoff)
        : search(job, cutoff), x(Search::allocate_array<float>(job)), y(Search::allocate_array<float>(job)),
          z(Search::allocate_array<float>(job)), length(Search::allocate_array<float>(job)),
          sorted_index(Search::allocate_array<std::int32_t>(job)), species(Search::allocate_array<std::int32_t>(job)),
          candidate_indices_(Search::allocate_array<std::int32_t>(job)), points_(job.bins.points), cutoff_(cutoff) {}

    /// Never inlined, so that the counting pass and the filling pass round identically.
    __attribute__((noinline)) NeighbourStatistics collect(std::int32_t centre, float closest) {
        search.load_bin_of_atom(centre);
        const int candidate_count = search.find(centre, candidate_indices_);
        NeighbourAccumulator accumulator;
        count = 0;
        for (int k = 0; k < candidate_count; k += wide_lanes) {
            WideBonds bonds(points_, centre, candidate_indices_ + k, cutoff_);
            accumulator.add(bonds, closest);
            const WideSelection valid(bonds.valid);
            valid.store(bonds.bond.direction.x, x + count);
            valid.store(bonds.bond.direction.y, y + count);
            valid.store(bonds.bond.direction.z, z + count);
            valid.store(bonds.bond.length, length + count);
            valid.store(bonds.sorted_index, sorted_index + count);
            valid.store(bonds.species, species + count);
            count += valid.size();
        }
        const Float8 zero = 0.0f;
        zero.store(x + count), zero.store(y + count), zero.store(z + count), zero.store(length + count);
        return accumulator.result();
    }

    /// Lists the neighbours that pass `test(k)`, a mask for the eight from k on. Returns their number.
    template <class Test>
    VACFORM_INLINE int select_neighbours(const Test& test, std::int32_t* selected) const {
        int selected_count = 0;
        for (int k = 0; k < count; k += lanes) {
            const Int8 index = Int8::make_sequence(k);
            const Selection selection(test(k) & (index < count));
            selection.store(index, selected + selected_count);
            selected_count += selection.size();
        }
        return selected_count;
    }

    /// Bond k, in every lane if T has several.
    template <class T>
    VACFORM_INLINE Bond<T> get_bond(int k) const {
        return {{x[k], y[k], z[k]}, length[k]};
    }

    VACFORM_INLINE Bond<Float8> load_bonds(int k) const {
        return {{Float8::load(x + k), Float8::load(y + k), Float8::load(z + k)}, Float8::load(length + k)};
    }

    Search search;
    int count = 0;
    float *const x, *const y, *const z, *const length;
    std::int32_t *const sorted_index, *const species;

private:
    std::int32_t* const candidate_indices_;
    const Point* const points_;
    const float cutoff_;
};

} // namespace vacform::VACFORM_PATH
