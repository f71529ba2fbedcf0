#include "vacancy/training/bond_batch.hpp"

#include "simd/vector_path.hpp"
#include "vacancy/feature_plan.hpp"
#include "vacform/error.hpp"

#include <algorithm>

namespace vacform::training {

const Kernels& select_kernels() { return VACFORM_SELECT_FOR_PATH(training_kernels); }

BondBatch::BondBatch(const Geometry& geometry, int species_count, const std::vector<Cell>& cells)
    : geometry_(geometry), species_count_(species_count) {
    std::int64_t atoms = 0;
    for (const Cell& cell : cells) atoms += cell.structure.count;
    constexpr int typical_bond_count = 72;
    grow_buffers(atoms * typical_bond_count);
    KernelContext context;
    Images images;
    context.set_thread_count(1);
    for (const Cell& cell : cells) add_cell(cell, context, images);

    const BondRows bonds = view();
    for (float* column : {bonds.x, bonds.y, bonds.z, bonds.length}) std::fill_n(column + start_.back(), lanes, 0.0f);
    std::fill_n(bonds.species + start_.back(), lanes, 0);
}

void BondBatch::add_cell(const Cell& cell, KernelContext& context, Images& images) {
    const Structure& structure = cell.structure;
    check_sites(cell.sites, cell.site_count, structure.count);
    if (std::any_of(structure.species, structure.species + structure.count,
                    [](std::int32_t species) { return species < 0; }))
        fail("a training cell has an atom of an element that the model lacks");
    context.bins.build(images.build(structure, geometry_.cutoff, context.thread_pool), geometry_.cutoff, species_count_,
                       context.thread_pool);
    const BinView& bins = context.bins.view();

    constexpr std::int32_t unused = -1, requested = -2;
    std::vector<std::int32_t> row_of(structure.count, unused);
    const auto append_requested = [&] {
        std::vector<Request> requests;
        for (std::int32_t sorted_index = 0; sorted_index < context.bins.binned_count(); ++sorted_index) {
            if (bins.atom[sorted_index] >= bins.owned || row_of[bins.atom[sorted_index]] != requested) continue;
            requests.push_back({sorted_index, rows() + static_cast<std::int32_t>(requests.size())});
            row_of[bins.atom[sorted_index]] = requests.back().row;
        }
        append_rows(requests, context);
    };
    const std::int32_t first = rows();
    for (std::int32_t k = 0; k < cell.site_count; ++k) row_of[cell.sites[k]] = requested;
    append_requested();
    for (std::int32_t k = 0; k < cell.site_count; ++k) centres_.push_back(row_of[cell.sites[k]]);

    const auto for_each_shell_atom = [&, last = rows()](const auto& body) {
        std::int32_t* others = view().other;
        for (std::int32_t row = first; row < last; ++row)
            std::for_each(others + start_[row], others + start_[row] + shell_[row], body);
    };
    for_each_shell_atom([&](std::int32_t& other) {
        other = images.owner()[bins.atom[other]];
        if (row_of[other] == unused) row_of[other] = requested;
    });
    append_requested();
    for_each_shell_atom([&](std::int32_t& other) { other = row_of[other]; });
}

void BondBatch::append_rows(const std::vector<Request>& requests, KernelContext& context) {
    const std::size_t total = rows() + requests.size();
    start_.resize(total + 1);
    shell_.resize(total);
    own_species_.resize(total);
    const Request *next = requests.data(), *end = next + requests.size();
    while (next < end) {
        next += kernels_.list_bonds(context.make_job(0), {next, end}, static_cast<float>(geometry_.cutoff),
                                    static_cast<float>(geometry_.shell_cutoff), view(), capacity_);
        if (next < end)
            grow_buffers(capacity_ + capacity_ / 2 + context.bins.max_candidates() + lanes, start_[next->row]);
    }
    for (const Request& request : requests)
        max_bonds_ = std::max(max_bonds_, static_cast<std::int32_t>(start_[request.row + 1] - start_[request.row]));
}

void BondBatch::grow_buffers(std::int64_t capacity, std::int64_t copy_count) {
    const auto move = [&](auto& buffer, int columns) {
        std::decay_t<decltype(buffer)> larger;
        larger.reserve(columns * capacity + lanes);
        for (int column = 0; column < columns && copy_count > 0; ++column)
            std::copy_n(buffer.data() + column * capacity_, copy_count, larger.data() + column * capacity);
        buffer = std::move(larger);
    };
    move(floats_, 4);
    move(integers_, 2);
    capacity_ = capacity;
}

BondRows BondBatch::view() const {
    auto& self = const_cast<BondBatch&>(*this); // only `list_bonds` writes through the view
    float* floats = floats_.data();
    return {floats,
            floats + capacity_,
            floats + 2 * capacity_,
            floats + 3 * capacity_,
            integers_.data(),
            integers_.data() + capacity_,
            self.start_.data(),
            self.shell_.data(),
            self.own_species_.data()};
}

Table BondBatch::make_table(const float* values, const Shape& shape, double limit) const {
    const auto [centres, neighbours, knots, width] = shape;
    for (const int parts : {centres, neighbours})
        if (parts != 1 && parts != species_count_)
            fail("a table must have 1 or ", species_count_, " parts on each species axis, not ", parts);
    if (knots < 2 || width < lanes || width % lanes)
        fail("a table needs at least 2 knots and a multiple of 8 channels, not ", knots, " and ", width);
    const RadialTable layout{0, knots, width, static_cast<float>(geometry_.closest),
                             static_cast<float>((knots - 1) / (limit - geometry_.closest))};
    return {values, layout, centres > 1 ? neighbours : 0, neighbours > 1};
}

NeighbourSums BondBatch::make_neighbour_sums(const float* values, const Shape& shape, bool octupoles) const {
    const NeighbourSums sums{view(), rows(), max_bonds_, make_table(values, shape, geometry_.cutoff), octupoles};
    if (sums.scalar_width() < 0)
        fail("the table has ", shape.width, " channels, expected at least ", sums.angular_width());
    return sums;
}

ShellSums BondBatch::make_shell_sums(const float* values, const Shape& shape, bool quadrupoles) const {
    const Table gates = make_table(values, shape, geometry_.shell_cutoff);
    const auto count = static_cast<std::int32_t>(centres_.size());
    return {view(), centres_.data(), count, max_bonds_, gates, quadrupoles, nullptr, nullptr, nullptr};
}

} // namespace vacform::training
