#include "fix/site_sampling.hpp"

#include "vacform/random.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

namespace vacform::plugin {
namespace {

/// A triangular matrix in LAMMPS's order (xx, yy, zz, yz, xz, xy), times a vector.
Position multiply_triangular(const std::array<double, 6>& h, const Position& v) {
    return {h[0] * v[0] + h[5] * v[1] + h[4] * v[2], h[1] * v[1] + h[3] * v[2], h[2] * v[2]};
}

bool has_lower_key(const Candidate& a, const Candidate& b) { return std::tie(a.key, a.id) < std::tie(b.key, b.id); }

std::vector<Candidate> gather_candidates(MPI_Comm world, int rank_count, std::vector<Candidate>& local_candidates) {
    int bytes = static_cast<int>(local_candidates.size() * sizeof(Candidate));
    std::vector<int> sizes(rank_count), offsets(rank_count + 1);
    MPI_Allgather(&bytes, 1, MPI_INT, sizes.data(), 1, MPI_INT, world);
    std::partial_sum(sizes.begin(), sizes.end(), offsets.begin() + 1);
    std::vector<Candidate> all(offsets.back() / sizeof(Candidate));
    if (!all.empty())
        MPI_Allgatherv(local_candidates.data(), bytes, MPI_BYTE, all.data(), sizes.data(), offsets.data(), MPI_BYTE,
                       world);
    return all;
}

} // namespace

double sample_waiting_time(std::uint64_t seed, std::uint64_t step, std::uint64_t draw, std::uint64_t id) {
    const std::uint64_t bits = mix_bits(mix_bits(mix_bits(mix_bits(seed) ^ step) ^ draw) ^ id);
    const double uniform = (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
    return -std::log1p(-uniform);
}

ExclusionZone::ExclusionZone(const LAMMPS_NS::Domain& domain, double radius) : radius_(radius) {
    std::copy_n(domain.boxlo, 3, origin_.begin());
    std::copy_n(domain.h, 6, cell_matrix_.begin());
    std::copy_n(domain.h_inv, 6, inverse_.begin());
    if (!domain.triclinic) {
        std::fill_n(&cell_matrix_[3], 3, 0.0);
        std::fill_n(&inverse_[3], 3, 0.0);
    }
    const Position heights{1 / std::hypot(inverse_[0], inverse_[5], inverse_[4]),
                           1 / std::hypot(inverse_[1], inverse_[3]), 1 / inverse_[2]};
    for (int k = 0; k < 3; ++k) {
        periodic_[k] = domain.periodicity[k];
        cell_counts_[k] = static_cast<std::int64_t>(std::clamp(heights[k] / std::max(radius, 1.0), 1.0, 1e6));
    }
}

Position ExclusionZone::to_fractional(const Position& position) const {
    Position fractional =
        multiply_triangular(inverse_, {position[0] - origin_[0], position[1] - origin_[1], position[2] - origin_[2]});
    for (int k = 0; k < 3; ++k)
        if (periodic_[k]) fractional[k] -= std::floor(fractional[k]);
    return fractional;
}

ExclusionZone::Cell ExclusionZone::get_cell(const Position& fractions) const {
    Cell cell;
    for (int k = 0; k < 3; ++k)
        cell[k] = static_cast<std::int64_t>(std::clamp(fractions[k] * cell_counts_[k], 0.0, cell_counts_[k] - 1.0));
    return cell;
}

std::uint64_t ExclusionZone::get_cell_key(const Cell& cell) { return (cell[0] << 40) + (cell[1] << 20) + cell[2]; }

void ExclusionZone::add(const Position& centre) {
    if (radius_ == 0) return;
    const Position fractional = to_fractional(centre);
    centres_.emplace(get_cell_key(get_cell(fractional)), fractional);
}

bool ExclusionZone::covers(const Position& position) const {
    if (centres_.empty()) return false;
    const Position fractional = to_fractional(position);
    const Cell centre_cell = get_cell(fractional);
    for (int neighbour = 0; neighbour < 27; ++neighbour) {
        Cell cell{centre_cell[0] + neighbour % 3 - 1, centre_cell[1] + neighbour / 3 % 3 - 1,
                  centre_cell[2] + neighbour / 9 - 1};
        Position image = fractional;
        bool exists = true;
        for (int k = 0; k < 3; ++k) {
            const int period_shift = (cell[k] >= cell_counts_[k]) - (cell[k] < 0);
            exists &= period_shift == 0 || periodic_[k];
            cell[k] -= period_shift * cell_counts_[k];
            image[k] -= period_shift;
        }
        if (!exists) continue;
        for (auto [entry, end] = centres_.equal_range(get_cell_key(cell)); entry != end; ++entry) {
            const Position& centre = entry->second;
            const auto [x, y, z] =
                multiply_triangular(cell_matrix_, {image[0] - centre[0], image[1] - centre[1], image[2] - centre[2]});
            if (x * x + y * y + z * z < radius_ * radius_) return true;
        }
    }
    return false;
}

std::vector<Candidate> select_sites(MPI_Comm world, std::vector<Candidate> local_candidates, std::int64_t max_count,
                                    ExclusionZone& exclusion) {
    int rank_count = 1;
    MPI_Comm_size(world, &rank_count);
    std::sort(local_candidates.begin(), local_candidates.end(), has_lower_key);

    // Each round gathers the candidates up to the lowest key that starts any rank's next batch.
    const std::ptrdiff_t batch_size = std::max(16, 256 / rank_count);
    std::vector<Candidate> selected;
    auto next = local_candidates.begin();
    for (double key_limit = 0; key_limit < HUGE_VAL && static_cast<std::int64_t>(selected.size()) < max_count;) {
        double next_batch_key = local_candidates.end() - next > batch_size ? next[batch_size].key : HUGE_VAL;
        MPI_Allreduce(&next_batch_key, &key_limit, 1, MPI_DOUBLE, MPI_MIN, world);
        std::vector<Candidate> batch;
        for (; next != local_candidates.end() && next->key <= key_limit; ++next)
            if (!exclusion.covers(next->position)) batch.push_back(*next);

        std::vector<Candidate> gathered = gather_candidates(world, rank_count, batch);
        std::sort(gathered.begin(), gathered.end(), has_lower_key);
        for (const Candidate& candidate : gathered) {
            if (static_cast<std::int64_t>(selected.size()) == max_count) break;
            if (exclusion.covers(candidate.position)) continue;
            exclusion.add(candidate.position);
            selected.push_back(candidate);
        }
    }
    return selected;
}

} // namespace vacform::plugin
