#include "vacancy/feature_plan.hpp"

#include "io/packing.hpp"
#include "vacform/error.hpp"

#include <algorithm>

namespace vacform {
namespace {

constexpr std::size_t max_knots = 1024;

RadialTable append_basis(std::vector<float>& values, const Tensor& basis, double closest, double limit) {
    const std::size_t knots = basis.shape[0], functions = basis.shape[1];
    const int width = round_up(static_cast<int>(functions));
    std::vector<float> rows(knots * width);
    for (std::size_t knot = 0; knot < knots; ++knot)
        std::copy_n(&basis.values[knot * functions], functions, &rows[knot * width]);
    return append_table(values, rows, 1, width, closest, limit);
}

} // namespace

ValidityCheck make_validity_check(const Geometry& geometry) {
    return {static_cast<float>(geometry.cutoff), static_cast<float>(geometry.closest), geometry.min_neighbours,
            geometry.max_neighbours};
}

StrainSource make_strain_source(Architecture architecture, const Geometry& geometry, const Deformation& deformation) {
    if (architecture != Architecture::deepsets) {
        if (deformation)
            fail("only Deep Sets models take a deformation; a two-hop model reads strain from the positions");
        return {};
    }
    StrainSource rule{static_cast<float>(geometry.strain_neighbours),
                      static_cast<float>(1 / geometry.strain_norm),
                      deformation.has_value(),
                      {}};
    if (!deformation) return rule;

    const auto& f = *deformation;
    const double determinant =
        f[0] * (f[4] * f[8] - f[5] * f[7]) - f[1] * (f[3] * f[8] - f[5] * f[6]) + f[2] * (f[3] * f[7] - f[4] * f[6]);
    if (!std::isfinite(determinant) || determinant <= 0)
        fail("the deformation must be a deformation gradient F (the identity without strain), finite and with a "
             "positive determinant, but its determinant is ",
             determinant);
    SymmetricTensor<double> cauchy_green;
    for (int row = 0; row < 3; ++row) cauchy_green.add({f[3 * row], f[3 * row + 1], f[3 * row + 2]}, 1.0);
    double invariants[3];
    cauchy_green.compute_invariants(invariants);
    std::copy_n(invariants, 3, rule.fixed_invariants);
    return rule;
}

void check_basis(const Tensor& table, const std::string& name) {
    const auto& shape = table.shape;
    if (shape.size() != 2 || shape[0] < 2 || shape[0] > max_knots || shape[1] < 1 || shape[1] > max_width)
        fail("'", name, "' must be a table of 2 to ", max_knots, " rows and 1 to ", max_width, " columns");
    check_finite(table, name);
    if (!std::all_of(table.values.end() - shape[1], table.values.end(), [](float value) { return value == 0; }))
        fail("the last row of '", name, "' must be zero, so that values are continuous at the cutoff");
}

RadialTable append_table(std::vector<float>& values, const std::vector<float>& rows, int parts, int width,
                         double closest, double limit) {
    const int knots = static_cast<int>(rows.size()) / (parts * width);
    const RadialTable table{static_cast<std::int32_t>(values.size()), knots, width, static_cast<float>(closest),
                            static_cast<float>((knots - 1) / (limit - closest))};
    for (int row = 0; row < parts * knots; ++row) {
        const float* current = &rows[static_cast<std::size_t>(row) * width];
        const float* next = row % knots == knots - 1 ? current : current + width;
        values.insert(values.end(), current, current + width);
        for (int k = 0; k < width; ++k) values.push_back(next[k] - current[k]);
    }
    return table;
}

FeaturePlan::FeaturePlan(const FeatureSpec& spec, void* (*allocate)(std::size_t), void (*release)(void*))
    : architecture(spec.architecture), parameters{}, allocate_(allocate), release_(release) {
    const Geometry& geometry = spec.geometry;
    parameters.validity = make_validity_check(geometry);
    parameters.strain = make_strain_source(architecture, geometry, spec.deformation);
    parameters.listed_cutoff = parameters.validity.cutoff;
    parameters.species_count = spec.species_count;
    if (spec.species_count < 1 || spec.species_count > max_elements)
        fail("the number of species must be from 1 to ", max_elements, ", not ", spec.species_count);
    if (architecture == Architecture::two_hop) {
        check_basis(spec.basis, "basis");
        check_basis(spec.shell_basis, "shell_basis");
        parameters.listed_cutoff = static_cast<float>(geometry.shell_cutoff);
        parameters.harmonics = (geometry.degree + 1) * (geometry.degree + 1);
        parameters.functions = static_cast<std::int32_t>(spec.basis.shape[1]);
        parameters.shell_functions = static_cast<std::int32_t>(spec.shell_basis.shape[1]);
        parameters.basis = append_basis(values, spec.basis, geometry.closest, geometry.cutoff);
        parameters.shell_basis = append_basis(values, spec.shell_basis, geometry.closest, geometry.shell_cutoff);
    }
    parameters.values = values.data();
}

std::vector<Array> FeaturePlan::make_arrays(std::int64_t count, FeatureRows& rows) {
    std::vector<Array> arrays;
    const auto add = [&](auto*& pointer, const char* name, Array::Type type, std::vector<std::int64_t> shape) {
        shape.insert(shape.begin(), count);
        std::size_t bytes = sizeof(*pointer);
        for (const std::int64_t extent : shape) bytes *= extent;
        Block& block = blocks_[name];
        if (block.data.use_count() != 1 || block.bytes < bytes) {
            block = {};
            block = {std::shared_ptr<void>(allocate_(std::max<std::size_t>(bytes, 1)), release_), bytes};
        }
        pointer = static_cast<std::remove_reference_t<decltype(pointer)>>(block.data.get());
        arrays.push_back({name, type, std::move(shape), block.data});
    };
    if (architecture == Architecture::two_hop) {
        add(rows.moments, "moments", Array::float32,
            {parameters.harmonics, parameters.species_count * parameters.functions});
        add(rows.shell_index, "shell_index", Array::int32, {rows.slots});
        add(rows.shell_direction, "shell_direction", Array::float32, {rows.slots, 3});
        add(rows.shell_radial, "shell_radial", Array::float32, {rows.slots, parameters.shell_functions});
        add(rows.complete, "complete", Array::boolean, {});
    } else {
        add(rows.neighbour_species, "neighbour_species", Array::int32, {rows.slots});
        add(rows.neighbour_features, "neighbour_features", Array::float32, {rows.slots, 4});
        add(rows.invariants, "invariants", Array::float32, {3});
    }
    add(rows.inside, "inside", Array::boolean, {});
    return arrays;
}

void check_sites(const std::int32_t* sites, std::int32_t count, std::int32_t owned) {
    if (owned < 0) fail("no atoms have been binned: call bin first");
    for (std::int32_t row = 0; row < count; ++row)
        if (sites[row] < 0 || sites[row] >= owned)
            fail("site ", sites[row], " does not exist: there are ", owned, " atoms, numbered from 0");
}

} // namespace vacform
