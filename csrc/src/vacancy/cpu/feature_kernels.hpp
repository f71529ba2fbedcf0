#pragma once

#include "vacancy/cpu/search.hpp"

namespace vacform::VACFORM_PATH {

inline void count_neighbours(const KernelJob& job, Requests requests, float cutoff, std::int32_t* counts) {
    Neighbours neighbours(job, cutoff);
    for (const Request* request = requests.first; request < requests.last; ++request)
        counts[request->row] = neighbours.collect(request->sorted_index, 0).neighbours;
}

inline void list_neighbours(const KernelJob& job, Requests requests, float cutoff, const std::int64_t* offsets,
                            std::int32_t* out) {
    Neighbours neighbours(job, cutoff);
    for (const Request* request = requests.first; request < requests.last; ++request) {
        neighbours.collect(request->sorted_index, 0);
        for (int k = 0; k < neighbours.count; ++k)
            out[offsets[request->row] + k] = job.bins.atom[neighbours.sorted_index[k]];
    }
}

inline void compute_two_hop_features(const KernelJob& job, Requests requests, const FeatureParameters& parameters,
                                     const FeatureRows& rows) {
    Neighbours neighbours(job, parameters.validity.cutoff);
    std::int32_t *selected = Search::allocate_array<std::int32_t>(job),
                 *table_rows = Search::allocate_array<std::int32_t>(job);
    float* fractions = Search::allocate_array<float>(job);

    for (const Request* request = requests.first; request < requests.last; ++request) {
        const std::int64_t row = request->row;
        const NeighbourStatistics statistics = neighbours.collect(request->sorted_index, parameters.validity.closest);
        rows.inside[row] = parameters.validity.accepts(statistics);
        rows.complete[row] = statistics.complete;

        for (int k = 0; k < neighbours.count; k += lanes) {
            Float8 fraction;
            parameters.basis.locate(Float8::load(neighbours.length + k), Int8(0), fraction).store(table_rows + k);
            fraction.store(fractions + k);
        }
        for (int species = 0; species < parameters.species_count; ++species) {
            const int count = neighbours.select_neighbours(
                [&](int k) { return Int8::load(neighbours.species + k) == species; }, selected);
            for (int first = 0; first < parameters.functions; first += lanes)
                rows.write_moments<Float8>(parameters, row, species, first, [&](auto& sums) {
                    for (int n = 0; n < count; ++n) {
                        const int k = selected[n];
                        const float* table = parameters.values + table_rows[k] + first;
                        sums.add(interpolate(table, parameters.basis.width, Float8(fractions[k])),
                                 neighbours.get_bond<Float8>(k).direction);
                    }
                });
        }

        const int shell = neighbours.select_neighbours(
            [&](int k) { return Float8::load(neighbours.length + k) < parameters.listed_cutoff; }, selected);
        for (int slot = 0; slot < shell; ++slot) {
            const int k = selected[slot];
            rows.write_shell<Float8>(parameters, row, slot, job.bins.atom[neighbours.sorted_index[k]],
                                     neighbours.get_bond<float>(k));
        }
        rows.pad_shell<Float8>(parameters, row, shell);
    }
}

/// Writes four features for each neighbour, and the atom's three strain invariants.
inline void compute_neighbour_features(const Neighbours& neighbours, const StrainSource& rule, float* features,
                                       float* invariants) {
    const int count = neighbours.count;
    SymmetricTensor<Float8> strain;
    for (int first = 0; first < count; first += lanes) {
        const Bond<Float8> bonds = neighbours.load_bonds(first);
        const Int8 index = Int8::make_sequence(first);
        AngleSums<Float8> sums;
        for (int k = 0; k < count; ++k) sums.add(bonds, neighbours.get_bond<Float8>(k), Int8(k) < index);
        rule.add(strain, bonds, sums.nearer);

        Float8 columns[4];
        sums.write_features(bonds, count, columns);
        for (int lane = 0; lane < lanes && first + lane < count; ++lane)
            for (int k = 0; k < 4; ++k) features[4 * (first + lane) + k] = columns[k][lane];
    }
    rule.write_invariants(
        {sum(strain.xx), sum(strain.yy), sum(strain.zz), sum(strain.xy), sum(strain.yz), sum(strain.xz)}, invariants);
}

inline void compute_deepsets_features(const KernelJob& job, Requests requests, const FeatureParameters& parameters,
                                      const FeatureRows& rows) {
    Neighbours neighbours(job, parameters.validity.cutoff);
    for (const Request* request = requests.first; request < requests.last; ++request) {
        const std::int64_t row = request->row;
        rows.inside[row] =
            parameters.validity.accepts(neighbours.collect(request->sorted_index, parameters.validity.closest));
        float* features = rows.neighbour_features + 4 * row * rows.slots;
        compute_neighbour_features(neighbours, parameters.strain, features, rows.invariants + 3 * row);
        for (int k = 4 * neighbours.count; k < 4 * rows.slots; ++k) features[k] = 0;
        for (int k = 0; k < rows.slots; ++k)
            rows.neighbour_species[row * rows.slots + k] = k < neighbours.count ? neighbours.species[k] : -1;
    }
}

} // namespace vacform::VACFORM_PATH
