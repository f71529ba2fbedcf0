#include "geometry/slabs.hpp"

#include "geometry/vectors.hpp"

#include <numeric>

namespace vacform {

using namespace vectors;

namespace {

constexpr std::int32_t min_atoms = 400000, slab_atoms = 65536;
constexpr int slab_layers = 3;                 // in a thinner slab the ghosts outweigh the memory saved
constexpr int min_layers = 2;                  // rounding can put an image in the layer next to its atom's
constexpr double max_resident_fraction = 0.45; // of all atoms in three slabs; above it the ghosts cancel the saving
constexpr double margin = 1e-3;                // Å

/// Unit vectors that are normal to all periodic cell vectors, or to all but one.
std::vector<Vector> list_normals(const ReducedCell& lattice) {
    std::vector<Vector> normals;
    for (int axis = 0; axis < 3; ++axis) {
        const Vector dual = get_row(lattice.duals[axis], 0);
        if (norm(dual) > 0) normals.push_back(dual * (1 / norm(dual)));
        Vector open{};
        open[axis] = 1;
        for (int k = 0; k < 3; ++k) open = open - get_row(lattice.vectors[k], 0) * lattice.duals[k][axis];
        if (norm(open) > 0.5) normals.push_back(open * (1 / norm(open)));
    }
    return normals;
}

/// Estimates, from a sample, the maximum fraction of the owned atoms within `thickness` along `normal`.
double estimate_max_fraction(const AtomView& atoms, const Vector& normal, double thickness) {
    std::vector<double> sample;
    for (std::int64_t atom = 0; atom < atoms.owned; atom += 499)
        sample.push_back(inner(normal, get_row(atoms.positions, atom)));
    std::sort(sample.begin(), sample.end());
    std::ptrdiff_t max_count = 0;
    for (auto first = sample.begin(); first != sample.end(); ++first)
        max_count = std::max(max_count, std::upper_bound(first, sample.end(), *first + thickness) - first);
    return static_cast<double>(max_count) / sample.size();
}

} // namespace

int Slabs::cut(const AtomView& atoms, const std::int32_t* owner, const ReducedCell& lattice, double cutoff) {
    if (atoms.owned < min_atoms) return 0;
    std::pair<double, Vector> best{1, {}};
    for (const Vector& normal : list_normals(lattice))
        best = std::min(best, {estimate_max_fraction(atoms, normal, (min_layers + 2 * slab_layers) * cutoff), normal});
    const auto [resident_fraction, normal] = best;
    if (resident_fraction > max_resident_fraction) return 0;

    double low = HUGE_VAL, high = -HUGE_VAL;
    for (std::int32_t atom = 0; atom < atoms.owned; ++atom) {
        const double along = inner(normal, get_row(atoms.positions, atom));
        low = std::min(low, along), high = std::max(high, along);
    }
    const int inner_layers = static_cast<int>(std::min<double>((high - low) / (cutoff + margin), atoms.owned / 4));
    atoms_ = atoms, owner_ = owner, layers_ = inner_layers + 2;
    sort(normal, low, (high - low) / inner_layers);

    // The first slab stays in memory until the last is embedded, so it has the minimum thickness.
    first_layer_ = {1, 1 + min_layers};
    const int end = layers_ - 1;
    for (int layer = first_layer_.back(); layer + min_layers <= end; ++layer) {
        const int first = first_layer_.back();
        if (layer - first >= slab_layers && start_[layer] - start_[first] >= slab_atoms) first_layer_.push_back(layer);
    }
    first_layer_.push_back(end);
    return static_cast<int>(first_layer_.size()) - 1;
}

void Slabs::sort(const Vector& normal, double low, double thickness) {
    std::int32_t *order = order_.reserve(atoms_.total), *sorted_index = sorted_index_.reserve(atoms_.total);
    start_.assign(2 * layers_ + 1, 0);
    const double per_length = 1 / thickness;
    for (std::int32_t atom = 0; atom < atoms_.total; ++atom) {
        const double along = (inner(normal, get_row(atoms_.positions, atom)) - low) * per_length + 1;
        const int owned = atom < atoms_.owned;
        sorted_index[atom] =
            static_cast<int>(std::clamp<double>(along, owned, layers_ - 1 - owned)) + (owned ? 0 : layers_);
        ++start_[sorted_index[atom] + 1];
    }
    std::partial_sum(start_.begin(), start_.end(), start_.begin());
    std::vector<std::int32_t> next = start_;
    for (std::int32_t atom = 0; atom < atoms_.total; ++atom)
        order[sorted_index[atom] = next[sorted_index[atom]]++] = atom;
}

Slab Slabs::gather(int slab, Storage& storage, ThreadPool& thread_pool) const {
    const int first = first_layer_[slab], last = first_layer_[slab + 1];
    const std::pair<std::int32_t, std::int32_t> runs[] = {{start_[first], start_[last]},
                                                          {start_[first - 1], start_[first]},
                                                          {start_[last], start_[last + 1]},
                                                          {start_[layers_ + first - 1], start_[layers_ + last + 1]}};
    std::int32_t total = 0;
    for (const auto& [begin, end] : runs) total += end - begin;
    double* positions = storage.positions.reserve(3 * std::size_t(total));
    std::int32_t *species = storage.species.reserve(total), *sources = storage.sources.reserve(total);
    std::int64_t offset = 0;
    for (const auto& run : runs) {
        thread_pool.run_ranges(run.second - run.first, 4096, [&](std::int64_t begin, std::int64_t end, int) {
            for (std::int64_t k = begin; k < end; ++k) {
                const std::int64_t atom = order_[run.first + k], index = offset + k;
                for (int axis = 0; axis < 3; ++axis) positions[3 * index + axis] = atoms_.positions[3 * atom + axis];
                species[index] = atoms_.species[atom];
                sources[index] = sorted_index_[owner_[atom]];
            }
        });
        offset += run.second - run.first;
    }
    return {{positions, species, runs[0].second - runs[0].first, total}, runs[0].first, sources};
}

} // namespace vacform
