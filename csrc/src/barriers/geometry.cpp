#include "barriers/geometry.hpp"

#include <algorithm>
#include <map>

namespace vacform::barriers {
namespace {

Offset add_offsets(const Offset& a, const Offset& b, int sign = 1) {
    return {a[0] + sign * b[0], a[1] + sign * b[1], a[2] + sign * b[2]};
}

std::vector<Bond> list_bonds(lattice::Kind kind, int shells) {
    std::vector<Bond> all;
    for (int shell = 0; shell < shells; ++shell)
        for (const Offset& offset : lattice::list_shell(kind, shell + 1)) all.push_back({offset, shell});
    return all;
}

std::vector<Symmetry> find_symmetries(const Offset& from, const Offset& to) {
    std::vector<Symmetry> symmetries;
    std::array<int, 3> axes{0, 1, 2};
    do {
        for (int flips = 0; flips < 8; ++flips) {
            const Symmetry symmetry{axes, {flips & 1 ? -1 : 1, flips & 2 ? -1 : 1, flips & 4 ? -1 : 1}};
            if (symmetry(from) == to) symmetries.push_back(symmetry);
        }
    } while (std::next_permutation(axes.begin(), axes.end()));
    return symmetries;
}

} // namespace

HopGeometry::HopGeometry(lattice::Kind kind, int pair_shells, const std::vector<Offset>& window)
    : shell(list_bonds(kind, count_site_shells(kind))), pairs(list_bonds(kind, pair_shells)) {
    // A site is appended to the stencil on its first use.
    std::map<Offset, std::int16_t> indices;
    const auto add_site = [&](const Offset& offset) {
        const auto [entry, added] = indices.emplace(offset, static_cast<std::int16_t>(stencil.size()));
        if (added) stencil.push_back(offset);
        return entry->second;
    };
    const auto find_slot = [&](const Offset& offset) {
        const auto matches = [&](const Bond& bond) { return bond.offset == offset; };
        return static_cast<std::int16_t>(std::find_if(shell.begin(), shell.end(), matches) - shell.begin());
    };

    const Offset origin{};
    const std::vector<Offset> jumps = lattice::list_shell(kind, 1);
    hops = static_cast<int>(jumps.size());
    add_site(origin);
    for (const Offset& jump : jumps) add_site(jump);
    for (const Offset& jump : jumps) {
        const auto add_affected_site = [&](const Offset& at) {
            affected_sites.push_back(
                {add_site(at), find_slot(add_offsets(origin, at, -1)), find_slot(add_offsets(jump, at, -1))});
        };
        for (const Bond& bond : shell) add_affected_site(bond.offset);
        for (const Bond& bond : shell)
            if (find_slot(add_offsets(jump, bond.offset)) == static_cast<int>(shell.size()))
                add_affected_site(add_offsets(jump, bond.offset));
    }
    centres = static_cast<int>(stencil.size());
    for (int centre = 0; centre < centres; ++centre)
        for (const Bond& bond : shell) neighbours.push_back(add_site(add_offsets(stencil[centre], bond.offset)));
    for (int centre = 0; centre <= hops; ++centre)
        for (const Bond& bond : pairs) partners.push_back(add_site(add_offsets(stencil[centre], bond.offset)));
    for (const Offset& jump : jumps)
        for (const Symmetry& symmetry : find_symmetries(jumps.back(), jump)) {
            symmetries.push_back(symmetry);
            for (const Offset& offset : window) windows.push_back(add_site(symmetry(offset)));
            for (const Offset& offset : window) windows.push_back(add_site(add_offsets(jump, symmetry(offset), -1)));
        }
}

std::vector<std::uint64_t> HopGeometry::compute_dependent_masks() const {
    std::vector<std::uint64_t> masks(stencil.size());
    const std::size_t affected_count = affected_sites.size() / hops, window_count = windows.size() / hops;
    for (int hop = 0; hop < hops; ++hop) {
        const auto mark_sites = [&](int first_term, const std::int16_t* sites, std::size_t count) {
            const std::uint64_t bit = std::uint64_t{1} << (first_term + hop);
            masks[1 + hop] |= bit; // every term reads the jumper
            for (std::size_t index = 0; index < count; ++index) masks[sites[index]] |= bit;
        };
        mark_sites(pair_terms, partners.data() + (1 + hop) * pairs.size(), pairs.size());
        mark_sites(saddle_terms, windows.data() + hop * window_count, window_count);
        for (std::size_t row = hop * affected_count; row < (hop + 1) * affected_count; ++row) {
            mark_sites(site_terms, &affected_sites[row].site, 1);
            mark_sites(site_terms, neighbours.data() + affected_sites[row].site * shell.size(), shell.size());
        }
    }
    return masks;
}

} // namespace vacform::barriers
