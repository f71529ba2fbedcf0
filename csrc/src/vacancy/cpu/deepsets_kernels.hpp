// The Deep Sets network on the CPU. Nearly all its work is the encoder's second layer, once for each neighbour.
#pragma once

#include "simd/dense.hpp"
#include "vacancy/cpu/feature_kernels.hpp"
#include "vacancy/cpu/strain_kernels.hpp"

namespace vacform::VACFORM_PATH {

class DeepSets {
public:
    DeepSets(const KernelJob& job, const DeepSetsNetwork& net)
        : net_(net), bins_(job.bins), neighbours_(job, net.validity.cutoff),
          features_(job.scratch.allocate<float>(4 * std::size_t(job.max_candidates))),
          order_(Search::allocate_array<std::int32_t>(job)),
          encoded_(job.scratch.allocate<float>(max_tiles * height * net.encoder1.outputs)),
          active_(job.scratch.allocate<std::int32_t>(max_tiles * net.encoder1.outputs)),
          pooled_(job.scratch, net.hidden.inputs), hidden_(job.scratch, net.hidden.outputs), out_(job.scratch, lanes) {}

    void run(BinRange range, Site* sites) {
        for (std::int32_t sorted_index = bins_.start[range.begin], end = bins_.start[range.end]; sorted_index < end;
             ++sorted_index) {
            if (bins_.atom[sorted_index] >= bins_.owned) continue;
            atoms_[rows_] = bins_.atom[sorted_index];
            is_valid_[rows_] = net_.validity.accepts(neighbours_.collect(sorted_index, net_.validity.closest));
            strain_statuses_[rows_] = classify_neighbours(net_.strain_limits, neighbours_);
            pool(pooled_[rows_]);
            if (++rows_ == batch) finish_batch(sites);
        }
        finish_batch(sites);
    }

private:
    static constexpr int panel = DeepSetsNetwork::panel;
    static constexpr int height = 6 / tile_divisor; ///< neighbours in a tile
    static constexpr int max_tiles = 48 / height;   ///< in the L1 cache at once

    void pool(float* pooled) {
        const int count = neighbours_.count;
        compute_neighbour_features(neighbours_, net_.strain, features_, pooled + net_.encoder2.outputs);
        // Neighbours of one species activate similar units, so they share tiles, which skip inactive units.
        std::int32_t* next = order_;
        for (int species = 0; species < net_.species_count; ++species)
            next += neighbours_.select_neighbours([&](int k) { return Int8::load(neighbours_.species + k) == species; },
                                                  next);

        for (int k = 0; k < net_.encoder2.outputs; ++k) pooled[k] = 0;
        for (int done = 0; done < count; done += max_tiles * height) {
            const int remaining = count - done < max_tiles * height ? count - done : max_tiles * height;
            const int tiles = (remaining + height - 1) / height;
            for (int tile = 0; tile < tiles; ++tile)
                encode(tile, order_ + done + tile * height, remaining - tile * height);
            for (int first = 0; first < net_.encoder2.outputs; first += panel)
                for (int tile = 0; tile < tiles; ++tile) add_tile(tile, first, remaining - tile * height, pooled);
        }
    }

    /// The first layer for one tile, and the list of the units that are above zero in any of its rows.
    void encode(int tile, const std::int32_t* selected, int remaining) {
        const int width = net_.encoder1.outputs;
        float* const encoded = encoded_ + tile * height * width;
        for (int r = 0; r < height; ++r) {
            const int k = selected[r < remaining ? r : 0];
            const float* weights =
                net_.values + net_.encoder1.weights + neighbours_.species[k] * first_layer_terms * width;
            const float* f = features_ + 4 * k;
            const Float8 features[4] = {f[0], f[1], f[2], f[3]};
            for (int first = 0; first < width; first += lanes)
                relu(compute_first_layer(weights + first, width, features)).store(encoded + r * width + first);
        }
        std::int32_t *const active = active_ + tile * width, *next = active;
        for (int first = 0; first < width; first += lanes) {
            Float8 total = 0.0f;
            VACFORM_UNROLL for (int r = 0; r < height; ++r) total += Float8::load(encoded + r * width + first);
            const Selection is_active(~(total == 0.0f));
            is_active.store(Int8::make_sequence(first), next);
            next += is_active.size();
        }
        active_counts_[tile] = static_cast<int>(next - active);
    }

    /// Adds one panel of the second layer's outputs, summed over the tile's rows, to `pooled`.
    VACFORM_INLINE void add_tile(int tile, int first, int remaining, float* pooled) const {
        const std::ptrdiff_t width = net_.encoder2.inputs;
        const float* weights = net_.values + net_.encoder2.weights + first * width;
        const float *bias = net_.values + net_.encoder2.bias + first, *encoded = encoded_ + tile * height * width;
        Float8 sums[height][2];
        VACFORM_UNROLL for (int r = 0; r < height; ++r) sums[r][0] = Float8::load(bias),
                                                        sums[r][1] = Float8::load(bias + lanes);
        for (const std::int32_t *unit = active_ + tile * width, *end = unit + active_counts_[tile]; unit != end;
             ++unit) {
            const std::ptrdiff_t k = *unit;
            const Float8 low = Float8::load(weights + k * panel), high = Float8::load(weights + k * panel + lanes);
            VACFORM_UNROLL for (int r = 0; r < height; ++r) {
                const Float8 input = encoded[r * width + k];
                sums[r][0] += low * input;
                sums[r][1] += high * input;
            }
        }
        VACFORM_UNROLL for (int g = 0; g < 2; ++g) {
            Float8 total = 0.0f;
            VACFORM_UNROLL for (int r = 0; r < height; ++r) total += relu(sums[r][g]) * (r < remaining ? 1.0f : 0.0f);
            add_to(pooled + first + g * lanes, total);
        }
    }

    void finish_batch(Site* sites) {
        multiply(net_.values, net_.hidden, pooled_, hidden_, rows_);
        float* hidden = hidden_.values;
        activate(hidden, rows_ * hidden_.stride, [=](std::ptrdiff_t k) { return relu(load_pack(hidden + k)); });
        multiply(net_.values, net_.head, hidden_, out_, rows_);
        for (int row = 0; row < rows_; ++row) {
            sites[atoms_[row]] = make_site(out_[row], is_valid_[row]);
            sites[atoms_[row]].answered |= strain_statuses_[row].bits;
        }
        rows_ = 0;
    }

    const DeepSetsNetwork net_;
    const BinView bins_;
    Neighbours neighbours_;
    float* const features_;
    std::int32_t* const order_;
    float* const encoded_;
    std::int32_t* const active_;
    int active_counts_[max_tiles];
    const Rows pooled_, hidden_, out_;
    std::int32_t atoms_[batch];
    bool is_valid_[batch];
    StrainStatus strain_statuses_[batch];
    int rows_ = 0;
};

inline void evaluate_deepsets(const KernelJob& job, BinRange range, const DeepSetsNetwork& net, Site* sites) {
    DeepSets(job, net).run(range, sites);
}

} // namespace vacform::VACFORM_PATH
