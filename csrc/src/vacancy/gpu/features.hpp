// Both networks' features on the device. One kernel lists each row's bonds, and finer-grained ones read the lists.
#pragma once

#include "math/pack.hpp"
#include "vacancy/gpu/search.hpp"
#include "vacancy/math/features.hpp"

namespace vacform::VACFORM_RUNTIME {

using Channels = Pack<float, lanes>;

struct alignas(16) ListedBond {
    Bond<float> bond;
};

/// The maximum neighbour count of any row within the cutoff, and within `FeatureParameters::listed_cutoff`.
struct Widths {
    int bonds = 1, slots = 1;
};

/// The arguments common to all feature kernels.
struct FeatureBatch {
    FeatureParameters parameters;
    FeatureRows rows;
    NeighbourLists lists;
    std::int64_t width; ///< of the next three arrays, whose rows hold `counts` entries
    ListedBond* bonds;
    std::int32_t* species;
    float* nearer; ///< Deep Sets only: `AngleSums::nearer`
    std::int32_t* counts;
};

/// Runs twice: first with `widths` to search and to measure the rows, then without to fill them.
struct ListBonds : FeatureBatch {
    DeviceBinView bins;
    Widths* widths;

    VACFORM_KERNEL void operator()(std::int64_t row) const {
        const std::int32_t centre = bins.sorted_index[rows.sites[row]];
        if (widths) lists.fill(bins, static_cast<std::int32_t>(row), centre);
        int count = 0, slots = 0;
        const NeighbourStatistics statistics = lists.for_each_neighbour(
            bins, static_cast<std::int32_t>(row), centre, parameters.validity.closest,
            [&](std::int32_t sorted_index, std::int32_t atom_species, const Bond<float>& bond) {
                const bool has_slot = bond.length < parameters.listed_cutoff;
                if (!widths) {
                    // A bounds check, in case the compiler rounds the two passes differently.
                    if (count == width || (has_slot && slots == rows.slots)) return;
                    bonds[row * width + count] = {bond};
                    species[row * width + count] = atom_species;
                    if (rows.shell_index && has_slot)
                        rows.write_shell<Channels>(parameters, row, slots, bins.atom[sorted_index], bond);
                }
                ++count;
                slots += has_slot;
            });
        if (widths) {
            atomicMax(&widths->bonds, count);
            atomicMax(&widths->slots, slots);
            return;
        }
        counts[row] = count;
        rows.inside[row] = parameters.validity.accepts(statistics);
        if (rows.shell_index) {
            rows.complete[row] = statistics.complete;
            rows.pad_shell<Channels>(parameters, row, slots);
        }
    }
};

/// One thread for each row, species and group of radial functions.
struct SumMoments : FeatureBatch {
    VACFORM_SHARED int threads_per_row() const { return parameters.species_count * (parameters.basis.width / lanes); }

    VACFORM_KERNEL void operator()(std::int64_t index) const {
        const std::int64_t row = index / threads_per_row();
        const int part = static_cast<int>(index % threads_per_row());
        const int own = part % parameters.species_count, first = part / parameters.species_count * lanes;
        rows.write_moments<Channels>(parameters, row, own, first, [&](auto& sums) {
            for (std::int64_t at = row * width, end = at + counts[row]; at < end; ++at) {
                if (species[at] != own) continue;
                const ListedBond listed = bonds[at];
                const Vector3<float>& u = listed.bond.direction;
                float fraction;
                const float* table = parameters.values + parameters.basis.locate(listed.bond.length, 0, fraction);
                sums.add(interpolate(table + first, parameters.basis.width, Channels(fraction)), {u.x, u.y, u.z});
            }
        });
    }
};

/// One thread for each row and slot. For Deep Sets every bond has a slot, so `width` is `rows.slots`.
struct DescribeNeighbours : FeatureBatch {
    VACFORM_KERNEL void operator()(std::int64_t at) const {
        const std::int64_t row = at / width;
        const int j = static_cast<int>(at % width), count = counts[row];
        float features[4] = {};
        if (j < count) {
            const ListedBond own = bonds[at];
            AngleSums<float> sums;
            for (int k = 0; k < count; ++k) {
                const ListedBond other = bonds[row * width + k];
                sums.add(own.bond, other.bond, k < j);
            }
            sums.write_features(own.bond, count, features);
            nearer[at] = sums.nearer;
        }
        rows.neighbour_species[at] = j < count ? species[at] : -1;
        for (int k = 0; k < 4; ++k) rows.neighbour_features[4 * at + k] = features[k];
    }
};

struct LocalStrain : FeatureBatch {
    VACFORM_KERNEL void operator()(std::int64_t row) const {
        SymmetricTensor<float> strain;
        for (std::int64_t at = row * width, end = at + counts[row]; at < end; ++at)
            parameters.strain.add(strain, bonds[at].bond, nearer[at]);
        parameters.strain.write_invariants(strain, rows.invariants + 3 * row);
    }
};

} // namespace vacform::VACFORM_RUNTIME
