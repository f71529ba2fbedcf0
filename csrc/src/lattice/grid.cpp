#include "lattice/algebra.hpp"
#include "vacform/error.hpp"

#include <algorithm>
#include <map>

namespace vacform::lattice {
namespace {

constexpr int max_shells = 100;

bool is_lattice_vector(Kind kind, const Offset& offset) {
    const auto [i, j, k] = offset;
    return ((kind == Kind::fcc ? i ^ j ^ k : (i ^ j) | (j ^ k)) & 1) == 0;
}

/// Shells 1 to `count`, each as a list.
std::vector<std::vector<Offset>> enumerate_shells(Kind kind, int count) {
    if (count < 1 || count > max_shells) fail("a shell's number must be from 1 to ", max_shells, ", not ", count);
    for (int radius = 4;; radius *= 2) {
        std::map<int, std::vector<Offset>> by_square;
        for (int i = -radius; i <= radius; ++i)
            for (int j = -radius; j <= radius; ++j)
                for (int k = -radius; k <= radius; ++k)
                    if (const int square = i * i + j * j + k * k;
                        square > 0 && square <= radius * radius && is_lattice_vector(kind, {i, j, k}))
                        by_square[square].push_back({i, j, k});
        std::vector<std::vector<Offset>> shell_offsets;
        for (auto& entry : by_square) {
            shell_offsets.push_back(std::move(entry.second));
            if (static_cast<int>(shell_offsets.size()) == count) return shell_offsets;
        }
    }
}

} // namespace

Kind parse_kind(const std::string& name) {
    if (name != "fcc" && name != "bcc") fail("unknown lattice '", name, "': the choices are fcc and bcc");
    return name == "fcc" ? Kind::fcc : Kind::bcc;
}

const char* get_kind_name(Kind kind) { return kind == Kind::fcc ? "fcc" : "bcc"; }

std::vector<Offset> list_shell(Kind kind, int number) { return enumerate_shells(kind, number).back(); }

std::vector<Offset> list_shells(Kind kind, int count) {
    std::vector<Offset> all;
    for (const auto& one : enumerate_shells(kind, count)) all.insert(all.end(), one.begin(), one.end());
    return all;
}

SiteGrid::SiteGrid(Kind kind, const std::array<Offset, 3>& periods) : kind_(kind), periods_(periods) {
    const Matrix cell = make_matrix(to_vector(periods[0]), to_vector(periods[1]), to_vector(periods[2]));
    const double sites = std::abs(determinant(cell) / determinant(get_primitive_vectors(kind)));
    if (sites < 0.5 || sites > max_sites) fail("a cell must have from 1 to ", max_sites, " sites, not ", sites);

    std::array<std::array<std::int64_t, 3>, 3> rows;
    for (int i = 0; i < 3; ++i) {
        const Primitive period = to_primitive(periods[i]);
        rows[i] = {period.x, period.y, period.z};
    }
    const auto subtract = [&](int from, int other, int column) {
        const std::int64_t times = rows[from][column] / rows[other][column];
        for (int k = 0; k < 3; ++k) rows[from][k] -= times * rows[other][k];
    };
    for (int column = 2; column >= 0; --column) {
        for (int i = 0; i < column; ++i) // Euclid's algorithm
            while (rows[i][column] != 0) {
                subtract(column, i, column);
                std::swap(rows[column], rows[i]);
            }
        if (rows[column][column] < 0)
            for (std::int64_t& entry : rows[column]) entry = -entry;
    }
    subtract(1, 0, 0), subtract(2, 1, 1), subtract(2, 0, 0);
    nx_ = rows[0][0], ny_ = rows[1][1], nz_ = rows[2][2];
    yx_ = rows[1][0], zx_ = rows[2][0], zy_ = rows[2][1];
}

SiteGrid::Primitive SiteGrid::to_primitive(const Offset& offset) const {
    const std::int64_t i = offset[0], j = offset[1], k = offset[2];
    if (!is_lattice_vector(kind_, offset))
        fail("the offset (", i, ", ", j, ", ", k, ") is not a vector of the ", get_kind_name(kind_), " lattice");
    if (kind_ == Kind::fcc) return {(j + k - i) / 2, (i + k - j) / 2, (i + j - k) / 2};
    return {(j + k) / 2, (i + k) / 2, (i + j) / 2};
}

Offset SiteGrid::get_offset(std::int32_t site) const {
    const Primitive p = get_coordinates(site);
    const Vector offset = Vector{double(p.x), double(p.y), double(p.z)} * get_primitive_vectors(kind_);
    return {std::int32_t(offset[0]), std::int32_t(offset[1]), std::int32_t(offset[2])};
}

void SiteGrid::check_site(std::int64_t site) const {
    if (site < 0 || site >= size()) fail("a site must be from 0 to ", size() - 1, ", not ", site);
}

Stencil::Stencil(const SiteGrid& grid, const std::vector<Offset>& offsets) : grid_(grid) {
    for (const Offset& offset : offsets) {
        const SiteGrid::Primitive step = grid.to_primitive(offset);
        steps_.push_back(step);
        strides_.push_back(step.x + grid.nx_ * (step.y + grid.ny_ * step.z));
        radius_ = {std::max(radius_.x, std::abs(step.x)), std::max(radius_.y, std::abs(step.y)),
                   std::max(radius_.z, std::abs(step.z))};
    }
}

std::vector<std::int64_t> count_pairs(const SiteGrid& grid, const std::uint8_t* occupancy, int species_count,
                                      int shell_number) {
    if (species_count < 1 || species_count > vacant) fail("there must be 1 to 255 species, not ", species_count);
    const Stencil stencil(grid, list_shell(grid.kind(), shell_number));
    std::vector<std::int64_t> counts(species_count * species_count);
    for (std::int32_t site = 0; site < grid.size(); ++site) {
        if (occupancy[site] >= species_count) continue;
        std::int64_t* of_centre = &counts[occupancy[site] * species_count];
        stencil.for_each(site, [&](std::size_t, std::int32_t other) {
            if (occupancy[other] < species_count) ++of_centre[occupancy[other]];
        });
    }
    return counts;
}

Vector Crystal::to_cartesian(const Offset& offset) const { return to_vector(offset) * axes; }

Matrix Crystal::cell() const {
    const auto& periods = grid.periods();
    return make_matrix(to_cartesian(periods[0]), to_cartesian(periods[1]), to_cartesian(periods[2]));
}

Vector Crystal::compute_position(std::int32_t site) const {
    const Matrix box = cell();
    const Vector point = origin + to_cartesian(grid.get_offset(site));
    Vector wrap_counts = point * invert(box);
    for (double& wrap_count : wrap_counts)
        wrap_count = std::floor(wrap_count + 1e-7); // a site on a face goes to the lower one
    return point - wrap_counts * box;
}

Matrix Crystal::compute_deformation(double constant) const { return transpose(axes) * (2 / constant); }

Matrix Crystal::compute_strain(double constant) const {
    const Matrix gradient = compute_deformation(constant);
    Matrix green = transpose(gradient) * gradient * 0.5;
    for (int i = 0; i < 3; ++i) green[4 * i] -= 0.5;
    return green;
}

Crystal Crystal::apply_deformation(const Matrix& deformation) const {
    const double volume_ratio = determinant(deformation);
    if (!(volume_ratio > 0 && std::isfinite(volume_ratio)))
        fail("a deformation gradient must be finite, with a determinant above 0, not ", volume_ratio,
             ". The identity leaves the cell as it is");
    return {grid, axes * transpose(deformation), origin * transpose(deformation)};
}

std::vector<std::uint8_t> Mapping::build_occupancy(const std::int32_t* species, int species_count) const {
    std::vector<std::uint8_t> bytes(grid.size(), vacant);
    for (std::size_t atom = 0; atom < site_of_atom.size(); ++atom) {
        if (species[atom] < 0 || species[atom] >= species_count)
            fail("the atom at index ", atom, " has species ", species[atom],
                 ", but on a lattice it must be one of the ", "model's, from 0 to ", species_count - 1,
                 ". A vacancy is a site with no atom");
        bytes[site_of_atom[atom]] = static_cast<std::uint8_t>(species[atom]);
    }
    return bytes;
}

} // namespace vacform::lattice
