#include "geometry/limits.hpp"

#include "geometry/vectors.hpp"
#include "vacform/error.hpp"

#include <algorithm>
#include <limits>
#include <vector>

namespace vacform {

using namespace vectors;

namespace {

constexpr double max_cutoff = 30;  // Å; counts of images along an axis fit in a byte
constexpr double min_side = 4;     // Å; with max_coordinate, fewer than 2^21 bins along an axis
constexpr double min_height = 0.5; // Å
constexpr double max_density = 3;  // atoms per Å^3; metals have 0.09 and diamond 0.18
constexpr double margin = 1e-4;    // Å; above the rounding of any distance
constexpr const char* units_hint = "Are the lengths in Å?";

[[noreturn]] void reject_thin_cell(double height) {
    fail("the cell is ", height, " Å thick in a periodic direction, and must be at least ", min_height,
         " Å. Give a cell whose periodic vectors are non-zero and independent, or set pbc to False there");
}

/// Shortens vectors by adding the others to them, so that a skewed cell needs no more images than a compact one.
void reduce_basis(std::vector<Vector>& basis) {
    const std::size_t n = basis.size();
    bool changed = true;
    const auto try_candidate = [&](Vector& vector, const Vector& candidate) {
        if (inner(candidate, candidate) < inner(vector, vector) * (1 - 1e-9)) vector = candidate, changed = true;
        if (inner(vector, vector) < min_height * min_height) reject_thin_cell(norm(vector));
    };
    for (Vector& vector : basis) try_candidate(vector, vector);
    for (int sweep = 0; changed && sweep < 10000; ++sweep) {
        changed = false;
        for (std::size_t i = 0; i < n; ++i) {
            for (std::size_t step = 1; step < n; ++step) {
                const Vector& other = basis[(i + step) % n];
                try_candidate(basis[i], basis[i] - other * std::round(inner(basis[i], other) / inner(other, other)));
            }
            if (n < 3) continue;
            for (const double a : {-1.0, 1.0})
                for (const double b : {-1.0, 1.0})
                    try_candidate(basis[i], basis[i] + basis[(i + 1) % 3] * a + basis[(i + 2) % 3] * b);
        }
    }
}

/// The component of `basis[axis]` that is normal to the other vectors. Its length is the cell's height.
Vector compute_normal_component(const std::vector<Vector>& basis, std::size_t axis) {
    std::vector<Vector> normals;
    for (std::size_t step = 1; step <= basis.size(); ++step) {
        Vector vector = basis[(axis + step) % basis.size()];
        for (const Vector& normal : normals) vector = vector - normal * (inner(vector, normal) / inner(normal, normal));
        if (inner(vector, vector) < min_height * min_height) reject_thin_cell(norm(vector));
        normals.push_back(vector);
    }
    return normals.back();
}

} // namespace

void check_cutoff(double cutoff) {
    if (!(cutoff > 0 && cutoff <= max_cutoff))
        fail("the cutoff must be above 0 and at most ", max_cutoff, " Å, not ", cutoff);
}

void check_counts(const AtomView& atoms) {
    if (atoms.owned < 0 || atoms.total < atoms.owned)
        fail("the number of owned atoms must be from 0 to the total, ", atoms.total, ", not ", atoms.owned);
}

void reject_atom(std::int64_t index, const double* position, std::int32_t species, int species_count) {
    const auto [x, y, z] = Vector{position[0], position[1], position[2]};
    if (!std::isfinite(x) || !std::isfinite(y) || !std::isfinite(z))
        fail("the position of the atom at index ", index, " is not finite (NaN or infinite): ", x, " ", y, " ", z);
    if (!is_usable(position))
        fail("the atom at index ", index, " is at ", x, " ", y, " ", z, ", past the limit of ", max_coordinate,
             " Å on a coordinate");
    fail("the atom at index ", index, " has species ", species, ", which must be from 0 to ", species_count - 1,
         ", or -1 for an element that the model lacks");
}

void reject_density(const Grid& grid, std::int64_t occupancy) {
    fail("the atoms are too dense: ", occupancy, " lie in one cube of ", 1 / grid.inverse_side, " Å, and the limit is ",
         grid.max_occupancy, " (", max_density, " per Å^3). ", units_hint);
}

Grid make_grid(const double* low, const double* high, double cutoff) {
    const double side = std::max(cutoff, min_side) + margin;
    Grid grid{};
    grid.inverse_side = 1 / side;
    grid.max_occupancy = static_cast<std::int32_t>(max_density * side * side * side);
    for (int axis = 0; axis < 3; ++axis) {
        grid.low[axis] = low[axis];
        grid.size[axis] = static_cast<std::int64_t>((high[axis] - low[axis] + margin) / side) + 3;
    }
    return grid;
}

ReducedCell reduce_cell(const Structure& structure, double cutoff) {
    check_cutoff(cutoff);
    std::vector<Vector> basis;
    for (int axis = 0; axis < 3; ++axis) {
        if (!structure.periodic[axis]) continue;
        const double* row = &structure.cell[3 * axis];
        if (!is_usable(row))
            fail("cell vector ", axis, " is ", row[0], " ", row[1], " ", row[2],
                 ", but its entries must be finite and within ", max_coordinate, " Å");
        basis.push_back({row[0], row[1], row[2]});
    }
    reduce_basis(basis);

    ReducedCell lattice{};
    double min_volume = 1; // the product of the heights
    for (std::size_t axis = 0; axis < basis.size(); ++axis) {
        const Vector normal = compute_normal_component(basis, axis);
        const double height = norm(normal);
        const Vector dual = normal * (1 / (height * height));
        std::copy(basis[axis].begin(), basis[axis].end(), lattice.vectors[axis]);
        std::copy(dual.begin(), dual.end(), lattice.duals[axis]);
        lattice.cutoff[axis] = (cutoff + margin) / height;
        min_volume *= height;
    }
    if (basis.size() == 3 && structure.count > 2 * max_density * min_volume)
        fail("the atoms are too dense: ", structure.count, " lie in a cell of about ", min_volume,
             " Å^3, and the limit is ", max_density, " per Å^3. ", units_hint);
    return lattice;
}

void check_image_count(std::int64_t atoms, std::int64_t images) {
    const std::int64_t limit = std::min(32 * atoms + 2000000, std::numeric_limits<std::int32_t>::max() - 64 - atoms);
    if (images > limit)
        fail("the cell is too thin for its ", atoms, " atoms: they need ", images,
             " periodic images, and the limit is ", limit, ". ", units_hint);
}

} // namespace vacform
