// Binning on the device.
#pragma once

#include "geometry/limits.hpp"
#include "vacancy/gpu/memory.hpp"

namespace vacform::VACFORM_RUNTIME {

/// Atoms sorted by bin, and by the caller's index within a bin. An atom's index in that order is its sorted index.
/// In a sparse grid the bins are the slots of a hash table of the occupied keys, which needs no sort.
struct DeviceBinView {
    static constexpr Key empty_key = ~Key{0};

    Grid grid;
    Key* keys;         ///< the hash table, or null if a bin's number is its key
    std::int32_t bins; ///< a power of two if there is a table. Atoms outside the grid go in one more bin
    std::int32_t owned, total;
    std::int32_t* start;              ///< the first sorted index of each bin
    std::int32_t *bin, *sorted_index; ///< by the caller's index
    std::int32_t* atom;               ///< the caller's index, by sorted index
    Point* points;                    ///< by sorted index

    VACFORM_KERNEL std::int32_t hash_to_slot(Key key) const {
        return static_cast<std::int32_t>(key * 0x9E3779B97F4A7C15ull >> 33) & (bins - 1);
    }

    VACFORM_KERNEL std::int32_t insert(Key key) const {
        for (std::int32_t slot = hash_to_slot(key);; slot = (slot + 1) & (bins - 1)) {
            const Key previous = atomicCAS(keys + slot, empty_key, key);
            if (previous == empty_key || previous == key) return slot;
        }
    }

    /// The slot of `key`, or else an empty slot, which is a bin without atoms.
    VACFORM_KERNEL std::int32_t find(Key key) const {
        std::int32_t slot = hash_to_slot(key);
        while (keys[slot] != empty_key && keys[slot] != key) slot = (slot + 1) & (bins - 1);
        return slot;
    }
};

/// The values that the host needs to size the grid, or to reject the atoms.
struct AtomBounds {
    static constexpr int none = INT32_MAX;

    int low[3] = {none, none, none},
        high[3] = {-none, -none, -none}; ///< of the owned atoms, rounded outwards to integer Å
    int first_unusable = none;
    int excess_occupancy = 0;
};

struct MeasureAtoms {
    static constexpr std::int64_t threads = 1 << 15; ///< few enough that their atomics cost little

    AtomView atoms;
    int species_count;
    AtomBounds* bounds;

    VACFORM_KERNEL void operator()(std::int64_t thread) const {
        double low[3] = {max_coordinate, max_coordinate, max_coordinate};
        double high[3] = {-max_coordinate, -max_coordinate, -max_coordinate};
        for (std::int64_t atom = thread; atom < atoms.total; atom += threads) {
            const double* position = atoms.positions + 3 * atom;
            if (!is_usable(position, atoms.species[atom], species_count)) {
                atomicMin(&bounds->first_unusable, static_cast<int>(atom));
            } else if (atom < atoms.owned) {
                for (int axis = 0; axis < 3; ++axis) {
                    low[axis] = fmin(low[axis], position[axis]);
                    high[axis] = fmax(high[axis], position[axis]);
                }
            }
        }
        for (int axis = 0; axis < 3; ++axis) {
            atomicMin(&bounds->low[axis], static_cast<int>(floor(low[axis])));
            atomicMax(&bounds->high[axis], static_cast<int>(ceil(high[axis])));
        }
    }
};

/// Writes each bin's count to `start`, and each atom's nondeterministic arrival order within its bin to `sorted_index`.
struct CountAtoms {
    const double* positions;
    DeviceBinView view;

    VACFORM_KERNEL void operator()(std::int64_t atom) const {
        const std::int64_t key = view.grid.compute_key(positions + 3 * atom);
        const std::int32_t bin = key == Grid::outside ? view.bins
                                 : view.keys          ? view.insert(key)
                                                      : static_cast<std::int32_t>(key);
        view.bin[atom] = bin;
        view.sorted_index[atom] = atomicAdd(view.start + bin, 1);
    }
};

struct FindExcess {
    DeviceBinView view;
    AtomBounds* bounds;

    VACFORM_KERNEL void operator()(std::int64_t bin) const {
        if (view.start[bin] > view.grid.max_occupancy) atomicMax(&bounds->excess_occupancy, view.start[bin]);
    }
};

struct ListArrivals {
    DeviceBinView view;
    std::int32_t* arrivals;

    VACFORM_KERNEL void operator()(std::int64_t atom) const {
        arrivals[view.start[view.bin[atom]] + view.sorted_index[atom]] = static_cast<std::int32_t>(atom);
    }
};

/// Orders each bin by the caller's index, so that sums over neighbours are deterministic.
struct SortAtoms {
    AtomView atoms;
    DeviceBinView view;
    const std::int32_t* arrivals;

    VACFORM_KERNEL void operator()(std::int64_t atom) const {
        const std::int32_t bin = view.bin[atom];
        std::int32_t sorted_index = view.start[bin];
        if (bin == view.bins)
            sorted_index += view.sorted_index[atom];
        else
            for (std::int32_t k = view.start[bin], end = view.start[bin + 1]; k < end; ++k)
                sorted_index += arrivals[k] < atom;
        view.sorted_index[atom] = sorted_index;
        view.atom[sorted_index] = static_cast<std::int32_t>(atom);
        view.points[sorted_index] = make_point(atoms.positions + 3 * atom, atoms.species[atom]);
    }
};

[[noreturn]] inline void reject_device_atom(const AtomView& atoms, std::int64_t index, int species_count,
                                            Transfer& transfer) {
    double position[3];
    transfer.download(position, atoms.positions + 3 * index, 3);
    reject_atom(index, position, transfer.fetch(atoms.species + index), species_count);
}

class DeviceBins {
public:
    /// Copies `atoms` to the device, for `build`.
    AtomView upload(const AtomView& atoms, Transfer& transfer) {
        check_counts(atoms);
        return {transfer.upload(positions_, atoms.positions, std::size_t{3} * atoms.total),
                transfer.upload(species_, atoms.species, atoms.total), atoms.owned, atoms.total};
    }

    /// `atoms` are in device memory.
    void build(const AtomView& atoms, double cutoff, int species_count, Transfer& transfer) {
        constexpr std::int32_t max_atoms = 1 << 29; // the hash table's size fits an int32
        if (atoms.total > max_atoms) fail("one GPU takes at most ", max_atoms, " atoms and ghosts, not ", atoms.total);
        const AtomBounds initial_bounds;
        AtomBounds* bounds = transfer.upload(bounds_, &initial_bounds, 1);
        launch(atoms.total < MeasureAtoms::threads ? atoms.total : MeasureAtoms::threads,
               MeasureAtoms{atoms, species_count, bounds});
        const AtomBounds measured = transfer.fetch(bounds);
        if (measured.first_unusable != AtomBounds::none)
            reject_device_atom(atoms, measured.first_unusable, species_count, transfer);
        allocate_grid(atoms, measured, cutoff);

        launch(atoms.total, CountAtoms{atoms.positions, view_});
        launch(view_.bins, FindExcess{view_, bounds});
        if (const int excess = transfer.fetch(bounds).excess_occupancy) reject_density(view_.grid, excess);
        exclusive_scan(view_.start, view_.bins + 1);
        launch(atoms.total, ListArrivals{view_, arrivals_.reserve(atoms.total)});
        launch(atoms.total, SortAtoms{atoms, view_, arrivals_.data()});
    }

    const DeviceBinView& view() const { return view_; }

    std::size_t bytes() const {
        return sum_bytes(positions_, species_, keys_, start_, bin_, sorted_index_, atom_, arrivals_, points_);
    }

private:
    void allocate_grid(const AtomView& atoms, const AtomBounds& bounds, double cutoff) {
        double low[3] = {}, high[3] = {};
        for (int axis = 0; axis < 3 && atoms.owned > 0; ++axis)
            low[axis] = bounds.low[axis], high[axis] = bounds.high[axis];
        view_.grid = make_grid(low, high, cutoff);
        view_.owned = atoms.owned;
        view_.total = atoms.total;
        if (is_sparse(view_.grid, atoms.total)) {
            for (view_.bins = 2; view_.bins < 2 * atoms.total;) view_.bins *= 2;
            view_.keys = keys_.reserve(view_.bins);
            fill_bytes(view_.keys, 0xFF, sizeof(Key) * view_.bins);
        } else {
            view_.bins = static_cast<std::int32_t>(view_.grid.count_bins());
            view_.keys = nullptr;
        }
        view_.start = start_.reserve(get_scan_capacity(view_.bins + 1));
        fill_bytes(view_.start, 0, sizeof(std::int32_t) * (view_.bins + 1));
        view_.bin = bin_.reserve(atoms.total);
        view_.sorted_index = sorted_index_.reserve(atoms.total);
        view_.atom = atom_.reserve(atoms.total);
        view_.points = points_.reserve(atoms.total);
    }

    DeviceBinView view_{};
    DeviceBuffer<AtomBounds> bounds_;
    DeviceBuffer<double> positions_;
    DeviceBuffer<Key> keys_;
    DeviceBuffer<std::int32_t> species_, start_, bin_, sorted_index_, atom_, arrivals_;
    DeviceBuffer<Point> points_;
};

} // namespace vacform::VACFORM_RUNTIME
