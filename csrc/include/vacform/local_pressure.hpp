// A continuum pressure at each atom, from the atoms' own virials and velocities.
#pragma once

#include "vacform/evaluator.hpp"

namespace vacform {

/// One owned atom's contribution, in any unit of pressure.
struct PressureSample {
    double virial;      ///< a third of minus the trace of its stress, as pressure times Å^3, with no kinetic part
    double velocity[3]; ///< streaming included
    double inertia;     ///< a third of its mass, in units that turn a squared velocity into pressure times Å^3
};

/// Averages over a sphere `passes` times, so the effective radius exceeds the ghost cutoff. The first pass also
/// computes the local density, and the streaming velocity, which is excluded from the pressure.
///
/// Call `start`, and then `passes` times: fill the ghosts with `pack` and `unpack`, and call `average`.
class LocalPressure {
public:
    static constexpr int passes = 4;
    static constexpr int exchange_width = 4;

    /// `radius` is the averaging radius, in Å. The ghost cutoff must be at least `radius`.
    explicit LocalPressure(double radius);
    ~LocalPressure();

    /// `atoms.species` must be all zero. `samples` has one entry for each owned atom, and outlives the first pass.
    void start(const AtomView& atoms, const PressureSample* samples, int threads);

    /// As in `Evaluator`.
    void pack(const std::int32_t* atoms, std::int32_t count, float* buffer) const;
    void unpack(std::int32_t first, std::int32_t count, const float* buffer);

    void average();

    /// The pressure at an owned atom, after the last pass.
    double at(std::int32_t atom) const;

    std::size_t memory_usage() const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

} // namespace vacform
