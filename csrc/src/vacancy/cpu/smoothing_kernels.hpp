// Weighted sums over each atom's neighbours.
#pragma once

#include "vacancy/cpu/search.hpp"

namespace vacform::VACFORM_PATH {

/// Weights all of a bin's candidates, most of them by zero, which is faster than filtering them first.
template <bool squared>
class Smoother {
public:
    Smoother(const KernelJob& job, float radius) : bins_(job.bins), search_(job, radius), radius_(radius) {
        for (float*& column : columns_) column = Search::allocate_array<float>(job);
    }

    void run(BinRange range, const float* fields, float* sums) {
        for (std::int32_t bin = range.begin; bin < range.end; ++bin) {
            const BinView::Range owned = search_.load_bin(bin);
            if (owned.begin == owned.end) continue;
            fill_columns(fields);
            std::int32_t centre = owned.begin;
            for (; centre + centres_per_pass <= owned.end; centre += centres_per_pass)
                accumulate<centres_per_pass>(centre, sums);
            for (; centre < owned.end; ++centre) accumulate<1>(centre, sums);
        }
    }

private:
    static constexpr int width = 4;
    static constexpr int centres_per_pass = wide_lanes > lanes ? 3 : 1; ///< centres whose sums fit in the registers

    /// An atom's fields have the size of a `Point`, so the same transposition applies.
    void fill_columns(const float* fields) const {
        Search::Candidates near = search_.candidates();
        for (std::size_t k = 0; k < near.count; k += wide_lanes) {
            auto next =
                load_wide_points([&](int lane) { return fields + std::size_t{width} * near.sorted_index[k + lane]; });
            WideInt values[width] = {next.x, next.y, next.z, next.species};
            VACFORM_UNROLL for (int f = 0; f < width; ++f)
                __builtin_memcpy(columns_[f] + k, &values[f], sizeof values[f]);
        }
    }

    template <int Centres>
    __attribute__((noinline)) void accumulate(std::int32_t first, float* sums) const {
        Search::Candidates near = search_.candidates();
        // The weight times R² is R² - |c|² - |p|² + 2 c·p.
        WideFloat x[Centres], y[Centres], z[Centres], rest[Centres], totals[Centres][width + 1];
        VACFORM_UNROLL for (int n = 0; n < Centres; ++n) {
            const Vector3<float> c = compute_displacement(bins_.points[first + n], near.origin);
            x[n] = 2 * c.x, y[n] = 2 * c.y, z[n] = 2 * c.z, rest[n] = radius_ * radius_ - dot(c, c);
            VACFORM_UNROLL for (int f = 0; f <= width; ++f) totals[n][f] = 0.0f;
        }
        for (std::size_t k = 0; k < near.count; k += wide_lanes) {
            WideFloat weights[Centres];
            VACFORM_UNROLL for (int n = 0; n < Centres; ++n) {
                weights[n] = maximum(rest[n] - WideFloat::load(near.norm + k) + WideFloat::load(near.x + k) * x[n] +
                                         WideFloat::load(near.y + k) * y[n] + WideFloat::load(near.z + k) * z[n],
                                     0.0f);
                if (squared) weights[n] = weights[n] * weights[n];
                totals[n][width] += weights[n];
            }
            VACFORM_UNROLL for (int f = 0; f < width; ++f) VACFORM_UNROLL for (int n = 0; n < Centres; ++n)
                totals[n][f] += WideFloat::load(columns_[f] + k) * weights[n];
        }
        const float inverse_square = 1 / (radius_ * radius_);
        const float scale = squared ? inverse_square * inverse_square : inverse_square;
        VACFORM_UNROLL for (int n = 0; n < Centres; ++n) {
            float* out = sums + std::size_t{width + 1} * bins_.atom[first + n];
            VACFORM_UNROLL for (int f = 0; f <= width; ++f) out[f] = sum(totals[n][f]) * scale;
        }
    }

    const BinView bins_;
    Search search_;
    const float radius_;
    float* columns_[width];
};

inline void compute_weighted_sums(const KernelJob& job, BinRange range, float radius, bool squared, const float* fields,
                                  float* sums) {
    if (squared)
        Smoother<true>(job, radius).run(range, fields, sums);
    else
        Smoother<false>(job, radius).run(range, fields, sums);
}

} // namespace vacform::VACFORM_PATH
