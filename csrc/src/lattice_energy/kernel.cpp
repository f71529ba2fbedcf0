// The network part of a site's energy. docs/reference/lattice-energies.md has the equations. Compiled for each vector
// path.
#include "lattice_energy/kernel.hpp"

#include "simd/dense.hpp"

namespace vacform::VACFORM_PATH {
namespace {

using namespace lattice_energy;

VACFORM_INLINE void write_site_invariants(const SiteNetwork& net, const std::uint8_t* neighbour_species, float* to) {
    Float8 sums[moment_groups];
    VACFORM_UNROLL for (int g = 0; g < moment_groups; ++g) sums[g] = 0.0f;
    for (int slot = 0; slot < net.neighbours; ++slot) {
        const float* row =
            net.values + net.moments + (slot * net.elements + neighbour_species[slot]) * moment_groups * lanes;
        VACFORM_UNROLL for (int g = 0; g < moment_groups; ++g) sums[g] += Float8::load(row + g * lanes);
    }
    const Float8* m = sums + scalar_groups;
    const Float8 invariants[] = {sums[0],
                                 sums[1],
                                 m[0] * m[0] + m[1] * m[1] + m[2] * m[2],
                                 m[3] * m[3] + m[4] * m[4] + m[5] * m[5],
                                 m[6] * m[6] + m[7] * m[7],
                                 m[8] * m[8]};
    VACFORM_UNROLL for (int g = 0; g < invariant_count / lanes; ++g) invariants[g].store(to + g * lanes);
}

void apply_silu(const Rows& rows, int count) {
    float* values = rows.values;
    activate(values, count * rows.stride, [=](std::ptrdiff_t k) { return silu(load_pack(values + k)); });
}

} // namespace

void compute_site_energies(const SiteNetwork& net, const std::uint8_t* environment, int count, float* workspace,
                           float* energies) {
    const int width = net.first.outputs, step = 1 + net.neighbours;
    const Rows inputs(workspace, invariant_count), first(workspace + workspace_rows * max_width, width),
        second(workspace + 2 * workspace_rows * max_width, width);
    for (int top = 0; top < count; top += batch, environment += batch * step) {
        const int rows = count - top < batch ? count - top : batch;
        for (int row = 0; row < rows; ++row) write_site_invariants(net, environment + row * step + 1, inputs[row]);
        multiply(net.values, net.first, inputs, first, rows);
        for (int row = 0; row < rows; ++row) {
            const float* own = net.values + net.centre + environment[row * step] * width;
            for (int k = 0; k < width; k += lanes) add_to(first[row] + k, Float8::load(own + k));
        }
        apply_silu(first, rows);
        multiply(net.values, net.second, first, second, rows);
        apply_silu(second, rows);
        for (int row = 0; row < rows; ++row) {
            Float8 total = 0.0f;
            for (int k = 0; k < width; k += lanes)
                total += Float8::load(second[row] + k) * Float8::load(net.values + net.head + k);
            energies[top + row] = sum(total);
        }
    }
}

} // namespace vacform::VACFORM_PATH
