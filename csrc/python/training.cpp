// Bindings of the training kernels. src/vacform/networks/fused makes differentiable functions of them.
#include "arrays.hpp"
#include "module.hpp"
#include "simd/vector_path.hpp"
#include "support/buffer.hpp"
#include "vacancy/training/bond_batch.hpp"
#include "vacancy/training/encoder.hpp"

#include <numeric>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace vacform::python {
namespace {

using training::BondBatch;
using training::select_kernels;
using Floats = Input<float>;
using Shape = std::vector<py::ssize_t>;
using CellArrays = std::tuple<Input<double>, Input<double>, Input<std::int32_t>, Input<std::int32_t>>;

const float* get_checked_data(const Floats& array, const Shape& shape) {
    if (Shape(array.shape(), array.shape() + array.ndim()) != shape)
        fail("an array has the shape ", format_array_shape(array), ", expected (", join_items(shape), ")");
    return array.data();
}

/// Allocates an array aligned to a cache line. With NumPy's alignment, every wide vector could span two lines.
Floats allocate_aligned(const Shape& shape) {
    const auto count = std::accumulate(shape.begin(), shape.end(), py::ssize_t{1}, std::multiplies<>());
    auto* values = static_cast<float*>(HostMemory::allocate((count + 1) * sizeof(float)));
    return Floats(shape, values, py::capsule(values, HostMemory::release));
}

Floats zeros_like(const Floats& array) {
    Floats zeros = allocate_aligned(Shape(array.shape(), array.shape() + array.ndim()));
    std::fill_n(zeros.mutable_data(), zeros.size(), 0.0f);
    return zeros;
}

BondBatch::Shape get_table_shape(const Floats& table) {
    if (table.ndim() != 5 || table.shape(3) != 2)
        fail("a table must be [centres, neighbours, knots, 2, channels], not of shape ", format_array_shape(table));
    return {validate_count(table.shape(0)), validate_count(table.shape(1)), validate_count(table.shape(2)),
            validate_count(table.shape(4))};
}

BondBatch make_batch(const std::string& geometry, int species_count, const std::vector<CellArrays>& input) {
    std::vector<BondBatch::Cell> cells;
    for (const auto& [positions, lattice, species, sites] : input) {
        const std::int32_t count = count_atoms(positions);
        check_length(species, "species", count);
        const Structure structure{
            positions.data(), species.data(), count, to_matrix(lattice, "cell"), {true, true, true}};
        cells.push_back({structure, sites.data(), validate_count(sites.size())});
    }
    return {Geometry::parse(geometry, Architecture::two_hop), species_count, cells};
}

py::tuple sum_neighbours(const BondBatch& batch, const Floats& table, bool octupoles) {
    const auto task = batch.make_neighbour_sums(table.data(), get_table_shape(table), octupoles);
    Floats inputs = allocate_aligned({task.rows, task.input_width()}),
           moments = allocate_aligned({task.rows, task.moment_width()});
    Scratch scratch;
    batch.kernels().sum_neighbours(task, scratch, inputs.mutable_data(), moments.mutable_data());
    return py::make_tuple(inputs, moments);
}

Floats sum_neighbours_backward(const BondBatch& batch, const Floats& table, bool octupoles, const Floats& moments,
                               const Floats& d_inputs, const Floats& d_sent) {
    const auto task = batch.make_neighbour_sums(table.data(), get_table_shape(table), octupoles);
    const int sent = (d_sent.ndim() == 2 && d_sent.shape(1) == 3 * lanes ? 3 : 8) * lanes;
    Floats d_table = zeros_like(table);
    Scratch scratch;
    batch.kernels().sum_neighbours_backward(task, scratch, get_checked_data(moments, {task.rows, task.moment_width()}),
                                            get_checked_data(d_inputs, {task.rows, task.input_width()}),
                                            get_checked_data(d_sent, {task.rows, sent}), sent, d_table.mutable_data());
    return d_table;
}

training::ShellSums make_shell_task(const BondBatch& batch, const Floats& table, const Floats& scales,
                                    const Floats& centre, const Floats& records) {
    auto task = batch.make_shell_sums(table.data(), get_table_shape(table), scales.ndim() == 2 && scales.shape(0) == 2);
    task.scales = get_checked_data(scales, {1 + task.quadrupoles, task.message_width()});
    task.centre = get_checked_data(centre, {task.count, task.message_width()});
    task.records = get_checked_data(records, {batch.rows(), task.record_width()});
    return task;
}

Floats sum_shells(const BondBatch& batch, const Floats& table, const Floats& scales, const Floats& centre,
                  const Floats& records) {
    const auto task = make_shell_task(batch, table, scales, centre, records);
    Floats sums = allocate_aligned({task.count, task.message_width()});
    Scratch scratch;
    batch.kernels().sum_shells(task, scratch, sums.mutable_data());
    return sums;
}

py::tuple sum_shells_backward(const BondBatch& batch, const Floats& table, const Floats& scales, const Floats& centre,
                              const Floats& records, const Floats& d_sums) {
    const auto task = make_shell_task(batch, table, scales, centre, records);
    Floats d[] = {zeros_like(table), zeros_like(scales), zeros_like(centre), zeros_like(records)};
    Scratch scratch;
    batch.kernels().sum_shells_backward(
        task, scratch, get_checked_data(d_sums, {task.count, task.message_width()}),
        {d[0].mutable_data(), d[1].mutable_data(), d[2].mutable_data(), d[3].mutable_data()});
    return py::make_tuple(d[0], d[1], d[2], d[3]);
}

int get_gated_width(const Floats& in) {
    if (in.ndim() != 2 || in.shape(1) % (2 * lanes))
        fail("gates and values must be a matrix with a multiple of 16 columns, not of shape ", format_array_shape(in));
    return validate_count(in.shape(1) / 2);
}

Floats apply_gate(const Floats& in) {
    const int width = get_gated_width(in);
    Floats out = allocate_aligned({in.shape(0), width});
    select_kernels().apply_gate(in.data(), in.shape(0), width, out.mutable_data());
    return out;
}

Floats apply_gate_backward(const Floats& in, const Floats& d_out) {
    const int width = get_gated_width(in);
    Floats d_in = allocate_aligned({in.shape(0), 2 * width});
    select_kernels().apply_gate_backward(in.data(), in.shape(0), width, get_checked_data(d_out, {in.shape(0), width}),
                                         d_in.mutable_data());
    return d_in;
}

using ReluMask = Input<std::uint16_t>;

training::Encoder make_encoder_task(const Input<std::int32_t>& species, const Floats& features, const Floats& first,
                                    const Floats& weights, const Floats& bias) {
    if (species.ndim() != 2 || first.ndim() != 3 || first.shape(2) % (2 * lanes))
        fail("an encoder needs species by site and neighbour, and a width that is a multiple of 16");
    if (std::any_of(species.data(), species.data() + species.size(), [&](int each) { return each >= first.shape(0); }))
        fail("a neighbour is of a species that the encoder lacks");
    const std::int32_t neighbours = validate_count(species.shape(1)), width = validate_count(first.shape(2));
    return {species.shape(0),
            neighbours,
            width,
            species.data(),
            get_checked_data(features, {species.shape(0), neighbours, 4}),
            get_checked_data(first, {first.shape(0), first_layer_terms, width}),
            get_checked_data(weights, {width, width}),
            get_checked_data(bias, {width})};
}

py::tuple pool_neighbours(const Input<std::int32_t>& species, const Floats& features, const Floats& first,
                          const Floats& weights, const Floats& bias) {
    const auto task = make_encoder_task(species, features, first, weights, bias);
    Floats pooled(Shape{task.sites, task.width});
    ReluMask relu_mask(species.size() * task.width / lanes);
    Scratch scratch;
    (VACFORM_SELECT_FOR_PATH(encoder_kernels))
        .pool_neighbours(task, scratch, pooled.mutable_data(), relu_mask.mutable_data());
    return py::make_tuple(pooled, relu_mask);
}

py::tuple pool_neighbours_backward(const Input<std::int32_t>& species, const Floats& features, const Floats& first,
                                   const Floats& weights, const Floats& bias, const ReluMask& relu_mask,
                                   const Floats& d_pooled) {
    const auto task = make_encoder_task(species, features, first, weights, bias);
    if (const auto expected = species.size() * task.width / lanes; relu_mask.size() != expected)
        fail("relu_mask has ", relu_mask.size(), " elements, expected ", expected);
    Floats d[] = {zeros_like(weights), zeros_like(bias)};
    Scratch scratch;
    (VACFORM_SELECT_FOR_PATH(encoder_kernels))
        .pool_neighbours_backward(task, scratch, relu_mask.data(), get_checked_data(d_pooled, {task.sites, task.width}),
                                  {d[0].mutable_data(), d[1].mutable_data()});
    return py::make_tuple(d[0], d[1]);
}

/// By default glibc returns large blocks to the system at once, so each training step would page-fault them in again.
void retain_freed_memory() {
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
}

} // namespace

void bind_training(py::module_& module) {
    py::class_<BondBatch>(module, "BondBatch")
        .def(py::init(&make_batch))
        .def("get_species", [](const BondBatch& self) { return to_array(self.species()); })
        .def("get_centres", [](const BondBatch& self) { return to_array(self.centres()); })
        .def("sum_neighbours", sum_neighbours)
        .def("sum_neighbours_backward", sum_neighbours_backward)
        .def("sum_shells", sum_shells)
        .def("sum_shells_backward", sum_shells_backward);
    module.def("gate", apply_gate);
    module.def("gate_backward", apply_gate_backward);
    module.def("pool", pool_neighbours);
    module.def("pool_backward", pool_neighbours_backward);
    module.def("retain_freed_memory", retain_freed_memory);
}

} // namespace vacform::python
