// Weighted sampling of sites, with the same result on any number of ranks.
#pragma once

#include "domain.h"

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace vacform::plugin {

using Position = std::array<double, 3>;

/// A site that may become a vacancy.
struct Candidate {
    double key; ///< the logarithm of its waiting time; the lowest is selected first
    std::int64_t id;
    int type;
    Position position;
    double energy, enthalpy, temperature;
};

/// A waiting time of mean 1, exponentially distributed, that depends only on these four numbers.
double sample_waiting_time(std::uint64_t seed, std::uint64_t step, std::uint64_t draw, std::uint64_t id);

/// The spheres around some positions, in the box at the time of construction.
class ExclusionZone {
public:
    /// A radius of 0 covers nothing.
    ExclusionZone(const LAMMPS_NS::Domain& domain, double radius);

    void add(const Position& centre);
    bool covers(const Position& position) const;

private:
    using Cell = std::array<std::int64_t, 3>;

    /// As fractions of the box, wrapped into it where it is periodic.
    Position to_fractional(const Position& position) const;
    Cell get_cell(const Position& fractions) const;
    static std::uint64_t get_cell_key(const Cell& cell);

    double radius_;
    Position origin_;
    std::array<double, 6> cell_matrix_, inverse_; ///< LAMMPS's h and h_inv
    std::array<bool, 3> periodic_;
    Cell cell_counts_;
    std::unordered_multimap<std::uint64_t, Position> centres_;
};

/// Selects up to `max_count` of all ranks' candidates, lowest key first, and skips those that `exclusion` covers.
/// Collective: every rank returns the same sites, and adds them to `exclusion`.
std::vector<Candidate> select_sites(MPI_Comm world, std::vector<Candidate> local_candidates, std::int64_t max_count,
                                    ExclusionZone& exclusion);

} // namespace vacform::plugin
