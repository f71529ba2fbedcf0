// The local strain check on the CPU, with neighbours in the lanes.
#pragma once

#include "vacancy/cpu/search.hpp"

namespace vacform::VACFORM_PATH {

/// One site's bonds. Each array is readable, and finite, for a whole group of lanes past `count`.
struct BondArrays {
    const float *x, *y, *z, *length; ///< the first three are unit vectors' components
    int count;
};

__attribute__((noinline)) inline StrainStatus classify_irregular_shell(const StrainLimits& limits, BondArrays bonds) {
    return classify_shell(limits, [&](const auto& visit) {
        for (int k = 0; k < bonds.count; ++k) visit(Bond<float>{{bonds.x[k], bonds.y[k], bonds.z[k]}, bonds.length[k]});
    });
}

/// Lane k is the sum of the lanes of `get_row(k)`.
template <class GetRow>
VACFORM_INLINE Float8 sum_rows(const GetRow& get_row) {
    Float8 totals;
#ifdef __AVX2__
    __m256 pairs[4];
    VACFORM_UNROLL for (int k = 0; k < 4; ++k) {
        const __m256 a = get_row(2 * k).part[0], b = get_row(2 * k + 1).part[0];
        pairs[k] = _mm256_blend_ps(a, b, 0xaa) + _mm256_permute_ps(_mm256_blend_ps(b, a, 0xaa), 0xb1);
    }
    const auto add_pairs = [](__m256 a, __m256 b) {
        return _mm256_blend_ps(a, b, 0xcc) + _mm256_shuffle_ps(a, b, 0x4e);
    };
    const __m256 low = add_pairs(pairs[0], pairs[1]), high = add_pairs(pairs[2], pairs[3]);
    totals.part[0] = _mm256_blend_ps(low, high, 0xf0) + _mm256_permute2f128_ps(low, high, 0x21);
#else
    float values[lanes];
    VACFORM_UNROLL for (int k = 0; k < lanes; ++k) values[k] = sum(get_row(k));
    totals = Float8::load(values);
#endif
    return totals;
}

/// The vectorised form of `vacform::classify_strain`, for the sites `get_bonds(0)` to `get_bonds(site_count - 1)`.
/// The sums have neighbours in the lanes, and the prefilter has sites.
template <class GetBonds>
VACFORM_INLINE void classify_sites(const StrainLimits& limits, int site_count, const GetBonds& get_bonds,
                                   StrainStatus* statuses) {
    if (limits.shell_size == 0) {
        for (int site = 0; site < site_count; ++site) statuses[site] = {};
        return;
    }
    StrainSums<Float8> rows[lanes];
    for (int first = 0; first < site_count; first += lanes) {
        const int row_count = site_count - first < lanes ? site_count - first : lanes;
        for (int row = 0; row < row_count; ++row) {
            const BondArrays bonds = get_bonds(first + row);
            StrainSums<Float8> sums;
            for (int k = 0; k < bonds.count; k += lanes) {
                const Int8 is_bond = Int8::make_sequence(0) < bonds.count - k;
                sums.add(limits, {{Float8::load(bonds.x + k), Float8::load(bonds.y + k), Float8::load(bonds.z + k)},
                                  select(is_bond, Float8::load(bonds.length + k), Float8(limits.radius))});
            }
            rows[row] = sums;
        }
#define VACFORM_SUM_ROWS(member) sum_rows([&](int row) { return rows[row].member; })
        const StrainSums<Float8> totals{{VACFORM_SUM_ROWS(moment.xx), VACFORM_SUM_ROWS(moment.yy),
                                         VACFORM_SUM_ROWS(moment.zz), VACFORM_SUM_ROWS(moment.xy),
                                         VACFORM_SUM_ROWS(moment.yz), VACFORM_SUM_ROWS(moment.xz)},
                                        VACFORM_SUM_ROWS(count),
                                        VACFORM_SUM_ROWS(fourth_powers),
                                        VACFORM_SUM_ROWS(gap_count)};
#undef VACFORM_SUM_ROWS
        const StrainMargins<Float8> margins = compute_regular_margins(limits, totals);
        for (int row = 0; row < row_count; ++row)
            if (!classify_margins({margins.inner[row], margins.outer[row]}, statuses[first + row]))
                statuses[first + row] = classify_irregular_shell(limits, get_bonds(first + row));
    }
}

/// Classifies the site whose neighbours were last collected.
__attribute__((noinline)) inline StrainStatus classify_neighbours(const StrainLimits& limits,
                                                                  const Neighbours& neighbours) {
    StrainStatus status;
    const BondArrays bonds{neighbours.x, neighbours.y, neighbours.z, neighbours.length, neighbours.count};
    classify_sites(limits, 1, [&](int) { return bonds; }, &status);
    return status;
}

inline void classify_strains(const KernelJob& job, BinRange range, const StrainLimits& limits, StrainStatus* statuses) {
    Neighbours neighbours(job, limits.radius);
    for (std::int32_t sorted_index = job.bins.start[range.begin], end = job.bins.start[range.end]; sorted_index < end;
         ++sorted_index) {
        if (job.bins.atom[sorted_index] >= job.bins.owned) continue;
        neighbours.collect(sorted_index, 0);
        statuses[job.bins.atom[sorted_index]] = classify_neighbours(limits, neighbours);
    }
}

} // namespace vacform::VACFORM_PATH
