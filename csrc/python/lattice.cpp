// Bindings of lattices.
#include "lattice.hpp"

#include "module.hpp"

namespace vacform::python {
namespace {

using namespace lattice;

/// An array with a row of `width` for each of `sites`, which `fill(site, row)` writes.
template <class T, class Fill>
py::array_t<T> map_sites(const SiteGrid& grid, const Input<std::int64_t>& sites, py::ssize_t width, const Fill& fill) {
    py::array_t<T> rows({sites.size(), width});
    T* out = rows.mutable_data();
    for (py::ssize_t i = 0, count = sites.size(); i < count; ++i) {
        grid.check_site(sites.data()[i]);
        fill(static_cast<std::int32_t>(sites.data()[i]), out + i * width);
    }
    return rows;
}

py::array_t<std::int32_t> find_neighbours(const SiteGrid& grid, const Input<std::int64_t>& sites,
                                          const Input<std::int32_t>& offsets) {
    const Stencil stencil(grid, to_offsets(offsets));
    return map_sites<std::int32_t>(grid, sites, stencil.size(),
                                   [&](std::int32_t site, std::int32_t* out) { stencil.write_sites(site, out); });
}

py::array_t<std::int32_t> get_site_offsets(const SiteGrid& grid, const Input<std::int64_t>& sites) {
    return map_sites<std::int32_t>(grid, sites, 3, [&](std::int32_t site, std::int32_t* out) {
        std::copy_n(grid.get_offset(site).data(), 3, out);
    });
}

py::array_t<double> compute_site_positions(const Crystal& crystal, const Input<std::int64_t>& sites) {
    return map_sites<double>(crystal.grid, sites, 3, [&](std::int32_t site, double* out) {
        std::copy_n(crystal.compute_position(site).data(), 3, out);
    });
}

py::array count_shell_pairs(const SiteGrid& grid, const Input<std::uint8_t>& occupancy, int species_count, int shell) {
    check_length(occupancy, "the occupancy", grid.size());
    return to_array(count_pairs(grid, occupancy.data(), species_count, shell)).reshape({species_count, species_count});
}

py::tuple map_atoms(const Input<double>& positions, const Input<double>& cell, const Input<bool>& pbc,
                    const std::optional<std::string>& kind) {
    Structure structure = make_empty_structure(cell, pbc);
    structure.count = count_atoms(positions);
    structure.positions = positions.data();
    const Mapping mapping = map_to_lattice(structure, kind ? std::optional(parse_kind(*kind)) : std::nullopt);
    return py::make_tuple(Crystal(mapping), to_array(mapping.site_of_atom));
}

} // namespace

void bind_lattice(py::module_& module) {
    module.attr("VACANT") = vacant;
    module.def("list_shell",
               [](const std::string& kind, int number) { return to_array(list_shell(parse_kind(kind), number)); });
    module.def("count_pairs", count_shell_pairs);
    module.def("map_to_lattice", map_atoms);
    py::class_<SiteGrid>(module, "SiteGrid")
        .def(py::init([](const std::string& kind, const std::array<Offset, 3>& periods) {
            return SiteGrid(parse_kind(kind), periods);
        }))
        .def_property_readonly("kind", [](const SiteGrid& self) { return get_kind_name(self.kind()); })
        .def_property_readonly("periods", &SiteGrid::periods)
        .def("__len__", &SiteGrid::size)
        .def("get_neighbours", find_neighbours)
        .def("get_offsets", get_site_offsets);
    py::class_<Crystal>(module, "Crystal")
        .def(py::init([](const SiteGrid& grid, const Input<double>& axes, const Vector& origin) {
            return Crystal{grid, to_matrix(axes, "axes"), origin};
        }))
        .def_readonly("grid", &Crystal::grid)
        .def_readonly("origin", &Crystal::origin)
        .def_property_readonly("axes", [](const Crystal& self) { return to_array(self.axes); })
        .def("compute_positions", compute_site_positions)
        .def("compute_deformation",
             [](const Crystal& self, double constant) { return to_array(self.compute_deformation(constant)); })
        .def("compute_strain",
             [](const Crystal& self, double constant) { return to_array(self.compute_strain(constant)); })
        .def("apply_deformation", [](const Crystal& self, const Input<double>& deformation) {
            return self.apply_deformation(to_matrix(deformation, "deformation"));
        });
}

} // namespace vacform::python
