// Which lattice sites each term of a barrier model reads, for every hop of a vacancy at the origin.
#pragma once

#include "barriers/kernel.hpp"
#include "vacform/lattice.hpp"

namespace vacform::barriers {

using lattice::Offset;

/// A signed permutation of the axes.
struct Symmetry {
    std::array<int, 3> axis, sign;

    Offset operator()(const Offset& offset) const {
        return {sign[0] * offset[axis[0]], sign[1] * offset[axis[1]], sign[2] * offset[axis[2]]};
    }
};

/// An offset, and the number of its shell from 0.
struct Bond {
    Offset offset;
    int shell;
};

/// The tables are those of the same names in `Tables`.
struct HopGeometry {
    /// `window` holds the saddle's sites for the hop along (1, 1, 0) in FCC or (1, 1, 1) in BCC.
    HopGeometry(lattice::Kind kind, int pair_shells, const std::vector<Offset>& window);

    static int count_site_shells(lattice::Kind kind) { return kind == lattice::Kind::fcc ? 1 : 2; }

    /// Returns, for each site of the stencil, the mask of the terms that read it.
    std::vector<std::uint64_t> compute_dependent_masks() const;

    int hops, centres;
    std::vector<Offset> stencil;
    std::vector<Bond> shell, pairs;
    std::vector<Symmetry> symmetries; ///< one for each two views
    std::vector<std::int16_t> neighbours, partners, windows;
    std::vector<AffectedSite> affected_sites;
};

} // namespace vacform::barriers
