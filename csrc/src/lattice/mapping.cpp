// Maps positions to lattice sites. The bonds common to most atoms give approximate primitive vectors. Requiring each
// cell vector to be an integer combination of them makes them exact.
#include "geometry/images.hpp"
#include "lattice/algebra.hpp"
#include "vacform/error.hpp"
#include "vacform/features.hpp"

#include <algorithm>
#include <complex>
#include <iomanip>
#include <random>
#include <utility>

namespace vacform::lattice {
namespace {

// Lengths here are in nearest-neighbour distances.
constexpr double bond_cutoff = 1.35;
constexpr double bond_scatter = 0.35;     // bonds that differ by less are treated as equal
constexpr double max_displacement = 0.4;  // an atom halfway through a hop has 0.5, and one in a stacking fault 0.58
constexpr double max_slip = 0.45;         // between the displacements of two neighbours
constexpr double min_bond_fraction = 0.6; // of atoms that must have a bond; each of HCP's out-of-plane bonds has 0.5
constexpr double max_distortion = 0.2;    // 0.28 turns FCC into BCC
constexpr double max_vacant_fraction = 0.25;
constexpr std::size_t counting_atoms = 128,
                      seed_atoms = 8; // the atoms over which bonds are counted, and those that supply candidates

constexpr const char* defects_hint =
    "Interstitials, faults, dislocations and boundaries do that; if the cause is heat, quench it first";

[[noreturn]] void reject_structure(const std::string& cause) {
    fail("the structure is not on an FCC or BCC lattice: ", cause);
}

/// A random sample of atoms, and the vectors to their neighbours.
struct Sample {
    std::vector<Vector> positions, bonds;
    std::vector<std::size_t> first_bond; ///< of each atom, and one past the last

    std::size_t count_leading_bonds(std::size_t atoms) const { return first_bond[std::min(atoms, positions.size())]; }
};

Sample sample_atoms(const Structure& structure, std::int32_t count, double cutoff) {
    const std::vector<std::int32_t> zeros(structure.count);
    Structure plain = structure;
    plain.species = zeros.data();
    ThreadPool thread_pool;
    Images images;
    AtomView atoms = images.build(plain, cutoff, thread_pool);

    // Shuffle the sampled atoms to the front of the local copy; the rest are treated as ghosts.
    double* positions = const_cast<double*>(atoms.positions);
    std::mt19937_64 random;
    for (std::int64_t i = 0; i < count; ++i)
        if (const std::int64_t other = i + random() % (atoms.owned - i); other != i)
            std::swap_ranges(positions + 3 * i, positions + 3 * i + 3, positions + 3 * other);
    atoms.owned = count;

    const Pairs pairs = find_neighbour_pairs(atoms, cutoff);
    Sample sample;
    std::size_t pair = 0;
    for (std::int32_t atom = 0; atom < count; ++atom) {
        sample.positions.push_back(get_row(positions, atom));
        sample.first_bond.push_back(pair);
        for (; pair < pairs.centre.size() && pairs.centre[pair] == atom; ++pair)
            sample.bonds.push_back(get_row(positions, pairs.neighbour[pair]) - get_row(positions, atom));
    }
    sample.first_bond.push_back(pair);
    return sample;
}

/// The mean of each bond that most atoms have, shortest first.
std::vector<Vector> find_common_bonds(const Sample& sample, double spacing) {
    const auto is_close = [&](const Vector& a, const Vector& b, double scatter = bond_scatter) {
        return inner(a - b, a - b) < scatter * spacing * scatter * spacing;
    };
    std::vector<Vector> common;
    for (std::size_t seed = 0; seed < sample.count_leading_bonds(seed_atoms); ++seed) {
        Vector mean = sample.bonds[seed];
        const auto is_known = [&] {
            return std::any_of(common.begin(), common.end(), [&](const Vector& bond) { return is_close(bond, mean); });
        };
        if (is_known()) continue;
        double match_count = 0;
        for (const double scatter : {0.5, bond_scatter, bond_scatter}) {
            Vector sum{};
            match_count = 0;
            for (std::size_t i = 0; i < sample.count_leading_bonds(counting_atoms); ++i)
                if (is_close(sample.bonds[i], mean, scatter)) sum = sum + sample.bonds[i], ++match_count;
            if (match_count > 0) mean = sum * (1 / match_count);
        }
        if (match_count > min_bond_fraction * std::min(counting_atoms, sample.positions.size()) && !is_known())
            common.push_back(mean);
    }
    std::stable_sort(common.begin(), common.end(), [](const Vector& a, const Vector& b) { return norm(a) < norm(b); });
    return common;
}

/// Returns the three shortest independent bonds, which in three dimensions are a basis.
Matrix estimate_basis(const std::vector<Vector>& bonds, double spacing) {
    for (std::size_t k = 2; k < bonds.size(); ++k)
        for (std::size_t j = 1; j < k; ++j)
            if (const Matrix basis = make_matrix(bonds[0], bonds[j], bonds[k]);
                std::abs(determinant(basis)) > 0.3 * std::pow(spacing, 3))
                return basis;
    reject_structure(
        "the directions to neighbours differ from atom to atom, as in HCP, twins, several grains or a melt");
}

/// The basis that fits all the sample's short bonds best.
Matrix fit_basis(const Matrix& rough, const Sample& sample, const std::vector<Vector>& common, double spacing) {
    const Matrix to_steps = invert(rough);
    std::vector<Vector> short_steps; // the sample's cutoff truncates longer bonds, which would bias their mean
    for (const Vector& bond : common)
        if (norm(bond) < 1.1 * std::max(spacing, norm(get_row(rough, 2))))
            short_steps.push_back(round_to_integers(bond * to_steps));
    Matrix normal{}, moments{};
    for (const Vector& bond : sample.bonds) {
        const Vector steps = round_to_integers(bond * to_steps);
        if (std::find(short_steps.begin(), short_steps.end(), steps) == short_steps.end()) continue;
        add_outer(normal, steps, steps);
        add_outer(moments, steps, bond);
    }
    return invert(normal) * moments;
}

struct Fit {
    Matrix axes{};
    double distortion = HUGE_VAL; ///< about the norm of the strain's deviator
};

/// The cubic axes with which the lattice of `basis` is the least distorted one of `kind`.
Fit fit_axes(const Matrix& basis, Kind kind) {
    std::vector<Vector> bonds;
    for (int code = 0; code < 27; ++code)
        if (code != 13) bonds.push_back(Vector{code % 3 - 1.0, code / 3 % 3 - 1.0, code / 9 - 1.0} * basis);
    std::stable_sort(bonds.begin(), bonds.end(), [](const Vector& a, const Vector& b) { return norm(a) < norm(b); });
    bonds.resize(14);

    const Matrix from_primitive = invert(get_primitive_vectors(kind));
    const double volume = std::abs(determinant(basis));
    const double unit = std::cbrt(volume * determinant(from_primitive));
    Fit best;
    double min_score = HUGE_VAL;
    for (const Vector& a : bonds)
        for (const Vector& b : bonds)
            for (const Vector& c : bonds) {
                if (std::abs(inner(a, cross(b, c)) / volume - 1) > 0.01) continue;
                const Matrix axes = from_primitive * make_matrix(a, b, c);
                const double excess = trace(axes * transpose(axes)) / (unit * unit) - 3;
                // The second term only chooses among the cube's rotations.
                if (const double score = excess - 1e-7 * trace(axes) / unit; score < min_score - 1e-13)
                    min_score = score, best = {axes, std::sqrt(std::max(excess, 0.0) / 2)};
            }
    return best;
}

std::pair<Kind, Matrix> identify_lattice(const Matrix& basis, std::optional<Kind> expected) {
    if (expected)
        if (const Fit fit = fit_axes(basis, *expected); fit.distortion <= max_distortion) return {*expected, fit.axes};
    const Fit fcc = fit_axes(basis, Kind::fcc), bcc = fit_axes(basis, Kind::bcc);
    const Kind kind = fcc.distortion <= bcc.distortion ? Kind::fcc : Kind::bcc;
    const Fit& fit = kind == Kind::fcc ? fcc : bcc;
    if (fit.distortion > max_distortion)
        reject_structure("its atoms form another lattice, or one that is sheared by more than about 20%");
    if (expected)
        fail("the structure is on the ", get_kind_name(kind), " lattice, but must be on ", get_kind_name(*expected));
    return {kind, fit.axes};
}

/// Returns the origin near `near` that puts the sample's atoms at integer coordinates, on average.
Vector find_origin(const Sample& sample, const Matrix& primitive, const Vector& near) {
    const Matrix to_steps = invert(primitive);
    Vector shift{};
    for (int axis = 0; axis < 3; ++axis) {
        std::complex<double> sum;
        for (const Vector& position : sample.positions)
            sum += std::polar(1.0, 2 * M_PI * ((position - near) * to_steps)[axis]);
        shift[axis] = std::arg(sum) / (2 * M_PI);
    }
    return near + shift * primitive;
}

Offset to_offset(const Vector& v) {
    if (!(norm(v) < 2e9)) reject_structure("its lattice vectors are too short for its size");
    return {std::int32_t(v[0]), std::int32_t(v[1]), std::int32_t(v[2])};
}

/// Sets each atom's site, and returns its displacement from there.
std::vector<Vector> assign_sites(const Structure& structure, Mapping& mapping, double spacing) {
    const Matrix to_offsets = get_primitive_vectors(mapping.grid.kind());
    const Matrix primitive = to_offsets * mapping.axes, to_steps = invert(primitive);
    std::vector<Vector> displacements(structure.count);
    std::int32_t outlier_count = 0, first_outlier = 0;
    mapping.site_of_atom.resize(structure.count);
    for (std::int32_t atom = 0; atom < structure.count; ++atom) {
        const Vector position = get_row(structure.positions, atom) - mapping.origin;
        const Vector steps = round_to_integers(position * to_steps);
        displacements[atom] = position - steps * primitive;
        if (norm(displacements[atom]) > max_displacement * spacing && outlier_count++ == 0) first_outlier = atom;
        mapping.site_of_atom[atom] = mapping.grid.find_site(to_offset(steps * to_offsets));
    }
    if (outlier_count > 0)
        fail("the structure is not on one lattice: ", outlier_count, " of ", structure.count,
             " atoms, the first at index ", first_outlier, ", lie more than ", std::setprecision(2),
             max_displacement * spacing, " Å from every ", get_kind_name(mapping.grid.kind()), " site. ", defects_hint);
    return displacements;
}

/// Returns each site's atom index, or -1 at vacant sites.
std::vector<std::int32_t> map_sites_to_atoms(const Mapping& mapping) {
    std::vector<std::int32_t> atoms(mapping.grid.size(), -1);
    for (std::size_t atom = 0; atom < mapping.site_of_atom.size(); ++atom)
        if (const std::int32_t other = std::exchange(atoms[mapping.site_of_atom[atom]], atom); other >= 0)
            fail("the atoms at indices ", other, " and ", atom,
                 " share one lattice site: one is an interstitial, or a periodic copy of the other");
    return atoms;
}

/// Atom by atom, a cell with one stacking fault resembles a sheared lattice. Only the bonds across it reveal it.
void check_bonds(const Mapping& mapping, const std::vector<Vector>& displacements, double spacing) {
    const std::vector<std::int32_t> atoms = map_sites_to_atoms(mapping);
    std::vector<Offset> bonds = list_shell(mapping.grid.kind(), 1);
    bonds.resize(bonds.size() / 2);
    const Stencil stencil(mapping.grid, bonds);
    std::size_t slipped = 0;
    for (std::size_t atom = 0; atom < displacements.size(); ++atom)
        stencil.for_each(mapping.site_of_atom[atom], [&](std::size_t, std::int32_t site) {
            slipped += atoms[site] >= 0 && norm(displacements[atoms[site]] - displacements[atom]) > max_slip * spacing;
        });
    if (slipped > 6 + displacements.size() / 2000) // thermal noise alone stretches a few bonds that far
        fail("the structure is not on one lattice: ", slipped, " bonds differ by more than ", std::setprecision(2),
             max_slip * spacing, " Å from those of ", get_kind_name(mapping.grid.kind()), ". ", defects_hint);
}

} // namespace

Mapping map_to_lattice(const Structure& structure, std::optional<Kind> expected) {
    if (structure.positions_on_device) fail("positions must be in host memory to be mapped to a lattice");
    if (structure.count < 1) fail("the structure has no atoms, so it has no lattice");
    for (int axis = 0; axis < 3; ++axis)
        if (!structure.periodic[axis])
            fail("a lattice needs a cell that is periodic in all three directions, but it is open along vector ", axis);
    const ReducedCell reduced = reduce_cell(structure, 1);
    const Matrix cell =
        make_matrix(get_row(reduced.vectors[0], 0), get_row(reduced.vectors[1], 0), get_row(reduced.vectors[2], 0));
    const double volume = std::abs(determinant(cell)) / structure.count;
    if (volume > 1000)
        fail("the cell has ", volume, " Å^3 for each atom, far more than a crystal. Are the lengths in Å?");
    const double spacing = std::cbrt(std::sqrt(2.0) * volume); // exact for FCC, and 3% long for BCC

    // The longer a cell vector is, the more precise the mean bond must be to count the steps along it.
    const double steps = std::max({norm(get_row(cell, 0)), norm(get_row(cell, 1)), norm(get_row(cell, 2))}) / spacing;
    const auto count = static_cast<std::int32_t>(std::min<double>(structure.count, 1024 + steps * steps));
    const Sample sample = sample_atoms(structure, count, bond_cutoff * spacing);
    const std::vector<Vector> common = find_common_bonds(sample, spacing);
    const Matrix counts =
        round_to_integers(cell * invert(fit_basis(estimate_basis(common, spacing), sample, common, spacing)));
    if (!(std::abs(determinant(counts)) > 0.5)) reject_structure("its bonds do not fit its cell");
    const auto [kind, axes] = identify_lattice(invert(counts) * cell, expected);

    const Matrix periods = round_to_integers(structure.cell * invert(axes));
    const SiteGrid grid(
        kind, {to_offset(get_row(periods, 0)), to_offset(get_row(periods, 1)), to_offset(get_row(periods, 2))});
    if (structure.count > 1.5 * grid.size()) reject_structure("it has two or more atoms for each lattice point");
    if (structure.count < (1 - max_vacant_fraction) * grid.size())
        fail("the structure's ", structure.count, " atoms leave more than a quarter of its ", grid.size(),
             " lattice sites vacant. It must be a bulk crystal, with no vacuum");

    const Vector origin = find_origin(sample, get_primitive_vectors(kind) * axes, get_row(structure.positions, 0));
    Mapping mapping{{grid, axes, origin}, {}};
    const double bond = norm(get_row(get_primitive_vectors(kind), 0)) * std::cbrt(determinant(axes));
    check_bonds(mapping, assign_sites(structure, mapping, bond), bond);
    return mapping;
}

} // namespace vacform::lattice
