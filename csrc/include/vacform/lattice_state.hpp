// A lattice that updates its vacancies' hops and formation values incrementally. docs/reference/c-api.md describes its
// use.
#pragma once

#include "vacform/barriers.hpp"
#include "vacform/evaluator.hpp"
#include "vacform/lattice.hpp"

#include <unordered_map>

namespace vacform::lattice {

class FormationValues;
class HopCache;
class StencilCache;

constexpr int max_hops = 12;

/// The hops from one vacant site. A hop whose target is vacant too has an infinite barrier.
struct Hops {
    std::array<float, max_hops> barrier{}, energy_change{}; ///< eV
    bool answered = true; ///< false in a larger cluster of vacancies than the barrier model was trained on
};

/// Everything that a state derives from the occupancy of one vacancy's stencil.
struct VacancyHops {
    Hops hops;
    HopTerms terms{};
    bool has_other_vacancy = false; ///< in the stencil
};

/// Converts barriers to rates: the attempt frequency times exp(-barrier / kT).
class Arrhenius {
public:
    /// Throws `Error` if either is out of range.
    Arrhenius(double temperature_K, double attempt_frequency_THz);

    double compute_rate(float barrier) const; ///< per second

private:
    double inverse_kT_, frequency_;
};

/// A call that throws `Error` changes nothing. Not thread-safe. Its caches of hops take at most 4 MiB.
class State {
public:
    /// Either model may be null. The bytes of `occupancy` index the elements of the barrier model, if there is one, and
    /// else those of the vacancy model. `vacancies` may list the vacant sites, to fix their order.
    State(const Crystal& crystal, std::vector<std::uint8_t> occupancy, std::shared_ptr<const Model> barrier_model,
          std::shared_ptr<const Model> vacancy_model, std::vector<std::int32_t> vacancies = {});
    State(State&&) noexcept;
    ~State();

    const Crystal& crystal() const { return crystal_; }
    const std::vector<std::uint8_t>& occupancy() const { return occupancy_; }
    int species_count() const { return species_count_; }

    /// The site of each vacancy. A vacancy keeps its index as it moves.
    const std::vector<std::int32_t>& vacancies() const { return vacancies_; }

    /// The vacancies whose hops the last change recomputed.
    const std::vector<std::int32_t>& updated() const { return updated_; }

    /// From a vacancy to the atoms that may jump into it. There are none without a barrier model.
    const std::vector<Offset>& hop_offsets() const { return hop_offsets_; }

    const Hops& get_vacancy_hops(std::int32_t vacancy) const { return vacancy_hops_[vacancy].hops; }

    /// The hops of any site. An occupied site is treated as vacant.
    Hops get_hops(std::int32_t site);

    /// Moves the vacancy on `site` along one of `hop_offsets`, and returns its new site.
    std::int32_t hop(std::int32_t site, int direction);

    /// Exchanges the occupants of any two sites.
    void swap(std::int32_t first, std::int32_t second);

    /// Sets F, from the crystal that the state was made with.
    void set_deformation(const Matrix& deformation);

    void compute_formation(const std::int32_t* sites, std::int32_t count, Site* values);

    /// Throws `Error` unless the hops of every vacancy are `answered`.
    void check_clusters() const;

private:
    void use_barrier_model(std::shared_ptr<const Model> model);
    void check_barrier_model() const;
    void list_vacancies();
    void evaluate_hops(std::int32_t site, TermMask stale_mask, VacancyHops& result);
    void invalidate_around(std::int32_t site);
    void update_all();

    Crystal reference_, crystal_;
    std::vector<std::uint8_t> occupancy_;
    int species_count_;
    std::vector<std::int32_t> vacancies_, updated_;
    std::unordered_map<std::int32_t, std::int32_t> vacancy_of_site_;

    std::optional<BarrierEvaluator> evaluator_;
    std::unique_ptr<StencilCache> stencil_cache_;
    std::unique_ptr<HopCache> hop_cache_;
    std::vector<Offset> hop_offsets_;
    std::vector<std::uint8_t> gathered_; ///< a stencil's occupancy, padded with zeros to a cache key
    std::vector<VacancyHops> vacancy_hops_;
    std::vector<TermMask> invalidated_masks_; ///< for each offset from a changed site: the terms of a vacancy there
    std::vector<TermMask> stale_masks_;       ///< for each vacancy; zero between calls

    std::unique_ptr<FormationValues> formation_;
};

/// The state of atoms whose species index the elements of the first model that is not null. Sets `site_of_atom`.
State make_state(const Structure& structure, std::shared_ptr<const Model> barrier_model,
                 std::shared_ptr<const Model> vacancy_model, std::vector<std::int32_t>& site_of_atom);

} // namespace vacform::lattice
