#include "vacform/local_pressure.hpp"

#include "vacancy/cpu/kernel_context.hpp"
#include "vacform/error.hpp"

#include <cmath>

namespace vacform {
namespace {

constexpr double min_radius = 6, max_radius = 20; // Å; below 6, the lattice's discreteness biases the density
constexpr float unit_volume = 10;                 // Å^3; keeps a density's ninth power within a float's range

/// An atom's fields in the first pass, and in the others. Their sums are followed by that of the weights.
enum FirstPassField { velocity = 0, virial = 3 };
enum LaterPassField { energy = 0, density_weight = 1, weighted_density = 2, density = 3 };
constexpr std::size_t width = LocalPressure::exchange_width, weight_index = width;

} // namespace

struct LocalPressure::State {
    float radius = 0;
    KernelContext context;
    Buffer<float> fields; ///< [sorted_index][width]
    Buffer<float> sums;   ///< [owned atom][width + 1]
    const PressureSample* samples = nullptr;
    std::int32_t owned = 0;
    int pass = 0;

    float* get_fields(std::int32_t atom) const { return fields.data() + width * context.bins.sorted_index()[atom]; }

    void set_fields(std::int32_t atom, const std::array<float, width>& values) {
        std::copy(values.begin(), values.end(), get_fields(atom));
    }

    /// Near a surface the sphere is partly empty, and underestimates the material's density. Weighting by the eighth
    /// power of the density favours nearby filled spheres, and has a negligible effect in bulk.
    void set_later_pass_fields(std::int32_t atom, float pressure_volume, float atoms_per_unit) {
        const float square = atoms_per_unit * atoms_per_unit, weight = (square * square) * (square * square);
        set_fields(atom, {pressure_volume, weight, weight * atoms_per_unit, atoms_per_unit});
    }

    void finish_pass(std::int32_t atom) {
        const float* sum = sums.data() + (width + 1) * atom;
        if (pass > 0)
            return set_later_pass_fields(atom, sum[energy] / sum[weight_index],
                                         sum[weighted_density] / sum[density_weight]);

        const PressureSample& sample = samples[atom];
        double thermal = 0;
        for (int axis = 0; axis < 3; ++axis)
            thermal += sample.inertia * std::pow(sample.velocity[axis] - sum[velocity + axis] / sum[weight_index], 2);
        // The streaming velocity includes the fraction (2 - Σw²/Σw) / Σw of this atom's thermal energy.
        thermal /= std::max(1 - (2 - 16.0 / 33) / sum[weight_index], 0.5);
        const float volume = 32 * M_PI / 105 * radius * radius * radius; // the integral of (1 - r²/R²)²
        set_later_pass_fields(atom, sum[virial] / sum[weight_index] + thermal,
                              sum[weight_index] * unit_volume / volume);
    }
};

LocalPressure::LocalPressure(double radius) : state_(std::make_unique<State>()) {
    if (!(radius >= min_radius && radius <= max_radius))
        fail("the radius must be from ", min_radius, " to ", max_radius, " Å, not ", radius);
    state_->radius = static_cast<float>(radius);
}

LocalPressure::~LocalPressure() = default;

void LocalPressure::start(const AtomView& atoms, const PressureSample* samples, int threads) {
    State& state = *state_;
    state.context.set_thread_count(threads);
    state.context.bins.build(atoms, state.radius, 1, state.context.thread_pool);
    state.fields.reserve(width * atoms.total);
    state.sums.reserve((width + 1) * atoms.owned);
    state.samples = samples;
    state.owned = atoms.owned;
    state.pass = 0;
    for (std::int32_t atom = 0; atom < atoms.owned; ++atom) {
        const auto& [virial, v, inertia] = samples[atom];
        if (!std::isfinite(virial + v[0] + v[1] + v[2])) fail("an atom's stress or velocity is not finite");
        state.set_fields(atom, {float(v[0]), float(v[1]), float(v[2]), float(virial)});
    }
}

void LocalPressure::pack(const std::int32_t* atoms, std::int32_t count, float* buffer) const {
    for (std::int32_t k = 0; k < count; ++k, buffer += exchange_width)
        std::copy_n(state_->get_fields(atoms[k]), exchange_width, buffer);
}

void LocalPressure::unpack(std::int32_t first, std::int32_t count, const float* buffer) {
    for (std::int32_t k = 0; k < count; ++k, buffer += exchange_width)
        std::copy_n(buffer, exchange_width, state_->get_fields(first + k));
}

void LocalPressure::average() {
    State& state = *state_;
    KernelContext& context = state.context;
    // The squared weight gives a smoother density on a lattice; the linear one has a larger effective radius.
    context.thread_pool.run(context.count_chunks(), [&](std::int64_t chunk, int thread) {
        context.kernels.compute_weighted_sums(context.make_job(thread), context.get_chunk(chunk), state.radius,
                                              state.pass == 0, state.fields.data(), state.sums.data());
    });
    context.thread_pool.run_ranges(state.owned, 4096, [&](std::int64_t begin, std::int64_t end, int) {
        for (auto atom = static_cast<std::int32_t>(begin); atom < end; ++atom) state.finish_pass(atom);
    });
    ++state.pass;
}

double LocalPressure::at(std::int32_t atom) const {
    const float* fields = state_->get_fields(atom);
    return double{fields[energy]} * fields[density] / unit_volume;
}

std::size_t LocalPressure::memory_usage() const {
    return state_->context.bytes() + sum_bytes(state_->fields, state_->sums);
}

} // namespace vacform
