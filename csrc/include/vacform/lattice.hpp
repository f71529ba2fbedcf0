// The sites of a periodic FCC or BCC cell, and the mapping of atoms to them.
#pragma once

#include "vacform/atoms.hpp"

#include <optional>
#include <string>
#include <vector>

namespace vacform::lattice {

enum class Kind { fcc, bcc };

/// Reads "fcc" or "bcc".
Kind parse_kind(const std::string& name);
const char* get_kind_name(Kind kind);

/// A lattice vector along the cubic axes, in half cube edges: (1, 1, 0) is an FCC bond, and (1, 1, 1) a BCC one.
using Offset = std::array<std::int32_t, 3>;
using Vector = std::array<double, 3>;
using Matrix = std::array<double, 9>; ///< row by row

/// The occupancy code of a vacant site. An occupancy has one byte for each site; other values are species.
constexpr std::uint8_t vacant = 255;

constexpr std::int32_t max_sites = 500'000'000;

/// The `number`-th shell of neighbours, from 1, in ascending order. So entries i and size - 1 - i are opposite.
std::vector<Offset> list_shell(Kind kind, int number);

/// Shells 1 to `count`, one after another.
std::vector<Offset> list_shells(Kind kind, int count);

/// Numbers the sites of any supercell, with no tables. In primitive coordinates the periods have a triangular basis
/// (Hermite's normal form), so the sites fill a box whose faces join with a shift.
class SiteGrid {
public:
    /// `periods` are the cell's three vectors.
    SiteGrid(Kind kind, const std::array<Offset, 3>& periods);

    Kind kind() const { return kind_; }
    const std::array<Offset, 3>& periods() const { return periods_; }
    std::int32_t size() const { return static_cast<std::int32_t>(nx_ * ny_ * nz_); }

    /// One of the vectors from site 0 to `site`; not the shortest.
    Offset get_offset(std::int32_t site) const;

    /// The site at `offset` from site 0. These two throw `Error` if it is not a lattice vector.
    std::int32_t find_site(const Offset& offset) const { return wrap(to_primitive(offset)); }
    std::int32_t find_neighbour(std::int32_t site, const Offset& offset) const {
        return wrap(get_coordinates(site) + to_primitive(offset));
    }

    /// Throws `Error` unless `site` is from 0 to size() - 1. The calls above do not check that.
    void check_site(std::int64_t site) const;

private:
    friend class Stencil;

    struct Primitive {
        std::int64_t x, y, z;

        Primitive operator+(const Primitive& other) const { return {x + other.x, y + other.y, z + other.z}; }
    };

    Primitive to_primitive(const Offset& offset) const;

    Primitive get_coordinates(std::int32_t site) const {
        const auto nx = static_cast<std::int32_t>(nx_), ny = static_cast<std::int32_t>(ny_);
        return {site % nx, site / nx % ny, site / nx / ny};
    }

    /// Wraps `value` into [0, period), and returns the number of periods subtracted.
    static std::int64_t fold(std::int64_t& value, std::int64_t period) {
        std::int64_t wrap_counts = (value >= period) - (value < 0);
        if (static_cast<std::uint64_t>(value - wrap_counts * period) >= static_cast<std::uint64_t>(period))
            wrap_counts = value / period - (value % period < 0);
        value -= wrap_counts * period;
        return wrap_counts;
    }

    std::int32_t wrap(Primitive p) const {
        const std::int64_t layers = fold(p.z, nz_);
        p.y -= layers * zy_;
        p.x -= layers * zx_ + fold(p.y, ny_) * yx_;
        fold(p.x, nx_);
        return static_cast<std::int32_t>(p.x + nx_ * (p.y + ny_ * p.z));
    }

    Kind kind_;
    std::array<Offset, 3> periods_;
    std::int64_t nx_, ny_, nz_, yx_, zx_, zy_; ///< the periods are (nx, 0, 0), (yx, ny, 0) and (zx, zy, nz)
};

/// A fixed list of offsets that applies to any centre. In a small cell, a site may occur more than once.
class Stencil {
public:
    Stencil(const SiteGrid& grid, const std::vector<Offset>& offsets);

    std::size_t size() const { return steps_.size(); }

    /// Calls `visit(i, the site at offset i from centre)` for each offset, in order.
    template <class Visit>
    void for_each(std::int32_t centre, const Visit& visit) const {
        const SiteGrid grid = grid_; // a copy, since a byte that `visit` stores could alias any member
        const SiteGrid::Primitive at = grid.get_coordinates(centre);
        const std::size_t count = size();
        const auto fits = [](std::int64_t x, std::int64_t radius, std::int64_t n) {
            return x >= radius && x + radius < n;
        };
        if (fits(at.x, radius_.x, grid.nx_) && fits(at.y, radius_.y, grid.ny_) && fits(at.z, radius_.z, grid.nz_)) {
            const std::int64_t* strides = strides_.data();
            for (std::size_t i = 0; i < count; ++i) visit(i, static_cast<std::int32_t>(centre + strides[i]));
        } else {
            const SiteGrid::Primitive* steps = steps_.data();
            for (std::size_t i = 0; i < count; ++i) visit(i, grid.wrap(at + steps[i]));
        }
    }

    void write_sites(std::int32_t centre, std::int32_t* out) const {
        for_each(centre, [=](std::size_t i, std::int32_t site) { out[i] = site; });
    }

    void gather(std::int32_t centre, const std::uint8_t* occupancy, std::uint8_t* out) const {
        for_each(centre, [=](std::size_t i, std::int32_t site) { out[i] = occupancy[site]; });
    }

private:
    SiteGrid grid_;
    std::vector<SiteGrid::Primitive> steps_;
    std::vector<std::int64_t> strides_; ///< the differences of site numbers, away from the box's faces
    SiteGrid::Primitive radius_{};
};

/// [i * species_count + j] counts the atoms of species j in one shell of all the atoms of species i.
std::vector<std::int64_t> count_pairs(const SiteGrid& grid, const std::uint8_t* occupancy, int species_count,
                                      int shell_number = 1);

/// The Cartesian positions of a grid's sites.
struct Crystal {
    SiteGrid grid;
    Matrix axes;   ///< the Cartesian vectors of the offsets (1, 0, 0), (0, 1, 0) and (0, 0, 1), in Å
    Vector origin; ///< of site 0

    Vector to_cartesian(const Offset& offset) const;
    Matrix cell() const;

    /// A site's ideal position, inside the cell.
    Vector compute_position(std::int32_t site) const;

    /// F, from a cube of edge `constant` along x, y and z to this crystal. It includes the crystal's rotation.
    Matrix compute_deformation(double constant) const;

    /// Green's strain, (F^T F - 1) / 2, along the cubic axes.
    Matrix compute_strain(double constant) const;

    /// Returns this crystal with every Cartesian vector r mapped to F r. Throws `Error` unless det F is positive.
    Crystal apply_deformation(const Matrix& deformation) const;
};

struct Mapping : Crystal {
    std::vector<std::int32_t> site_of_atom;

    /// The sites' bytes, given each atom's species, which must be from 0 to `species_count` - 1.
    std::vector<std::uint8_t> build_occupancy(const std::int32_t* species, int species_count = vacant) const;
};

/// Finds the lattice of ideal, relaxed or thermally displaced positions; `structure.species` is not read. Of the 24
/// equivalent choices of cubic axes, it selects the one nearest to x, y and z. Throws an `Error` that names the cause
/// if the atoms are not on one periodic lattice, or not on one of type `kind`.
Mapping map_to_lattice(const Structure& structure, std::optional<Kind> kind = {});

} // namespace vacform::lattice
