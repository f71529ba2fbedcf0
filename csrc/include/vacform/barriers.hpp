// Migration barriers of a vacancy on an FCC or BCC lattice. docs/reference/barriers.md describes the model.
#pragma once

#include "vacform/model.hpp"

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace vacform {

/// From one lattice site to another, in half edges of the conventional cube: {1, 1, 0} is a hop in FCC.
using SiteOffset = std::array<int, 3>;

/// The intermediate results of one vacancy's hops. Each depends on only part of the stencil.
using HopTerms = std::array<float, 36>;

/// Bit k selects index k of `HopTerms`.
using TermMask = std::uint64_t;
constexpr TermMask all_terms = ~TermMask{0};

/// Computes all hops of one vacancy from the neighbouring species. It holds a workspace, so each thread needs its own.
class BarrierEvaluator {
public:
    /// Starts at the model's own unstrained lattice. Throws `Error` unless this is a barrier model.
    explicit BarrierEvaluator(std::shared_ptr<const Model> model);
    BarrierEvaluator(BarrierEvaluator&&) noexcept;
    BarrierEvaluator& operator=(BarrierEvaluator&&) noexcept;
    ~BarrierEvaluator();

    const Model& model() const;
    const std::string& lattice() const; ///< "fcc" or "bcc"
    double lattice_constant() const;    ///< Å: the model measures strain from a cube with this edge

    /// The species code of an empty site. The model's elements are lower, and any higher code is empty too.
    std::uint8_t vacancy() const;

    /// 12 in FCC and 8 in BCC.
    int hop_count() const;

    /// The sites that `evaluate` reads, as offsets from the vacancy. The first is the vacancy, and the jumpers of its
    /// hops follow. The set has the cube's symmetry, so it also lists the vacancies that a change at one site affects.
    const std::vector<SiteOffset>& stencil() const;

    /// Throws `Error` unless a periodic cell whose shortest period has this length, in half edges, is wide enough.
    void check_period(double half_edges) const;

    /// Throws `Error` unless the model was trained on such an alloy. `counts` has the atoms of each of its elements.
    void check_composition(const std::int64_t* counts) const;

    /// Sets the strain. The rows of `cube` are the edges of the strained conventional cube, in Å, in any orientation.
    /// Throws `Error`, and changes nothing, if that strain is outside the model's domain.
    void set_cube(const double cube[9]);

    /// `species` has a code for each site of the stencil; the first is ignored and treated as vacant. Writes
    /// `hop_count()` values in eV to each output. A hop without a jumping atom has an infinite barrier and no energy
    /// change. The result is deterministic.
    void evaluate(const std::uint8_t* species, float* barriers, float* energy_changes);

    /// Like `evaluate`, with bit-identical outputs, but recomputes only the `terms` in `stale_mask`. The others must be
    /// from an earlier call at this strain, and no site that they read may have changed since.
    void update(const std::uint8_t* species, TermMask stale_mask, HopTerms& terms, float* barriers,
                float* energy_changes);

    /// Returns, for each site of the stencil, the terms that read it.
    std::vector<TermMask> compute_dependent_masks() const;

    /// Counts the vacancies within two nearest-neighbour distances of this one, itself included.
    int count_cluster_vacancies(const std::uint8_t* species) const;

    /// The maximum cluster size in the training data. A larger `count_cluster_vacancies` is outside the domain.
    int max_cluster_size() const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

} // namespace vacform
