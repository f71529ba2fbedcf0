// The ranges in the "domain" entry of a vacancy model's metadata.
#pragma once

#include "vacancy/math/strain.hpp"
#include "vacform/model.hpp"

namespace vacform {

struct Interval {
    double low, high;
};

/// A range that is missing from the metadata is not enforced.
struct DomainLimits {
    std::vector<Interval> fractions; ///< by species, or empty
    Interval stretch{};              ///< of the principal stretches of F
    Interval spacing{};              ///< of the nearest-neighbour distance at the same volume, in Å
    StrainLimits strain{};           ///< the last two, with their tolerances, for the kernels

    /// Throws `Error` if an entry is malformed.
    static DomainLimits parse(const Metadata& metadata);
};

} // namespace vacform
