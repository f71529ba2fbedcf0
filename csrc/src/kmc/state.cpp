#include "geometry/limits.hpp"
#include "kmc/caches.hpp"
#include "kmc/formation.hpp"
#include "lattice/algebra.hpp"
#include "vacform/error.hpp"
#include "vacform/lattice_state.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace vacform::lattice {
namespace {

constexpr double boltzmann = 8.617333262e-5; // eV/K

// Selects no term. It keeps a queued vacancy's mask nonzero if only its own pair energies changed.
constexpr TermMask queued_bit = TermMask{1} << 63;

const Model& select_primary_model(const std::shared_ptr<const Model>& barrier_model,
                                  const std::shared_ptr<const Model>& vacancy_model) {
    if (!barrier_model && !vacancy_model) fail("a lattice state needs a barrier model, a vacancy model or both");
    return barrier_model ? *barrier_model : *vacancy_model;
}

std::vector<std::int64_t> count_species(const std::vector<std::uint8_t>& occupancy, int species_count) {
    std::vector<std::int64_t> counts(species_count);
    for (const std::uint8_t code : occupancy) {
        if (code == vacant) continue;
        if (code >= species_count) fail("a species must be from 0 to ", species_count - 1, ", not ", int(code));
        ++counts[code];
    }
    return counts;
}

/// For each element of `from`, its species in `to`, which must have those that occur.
std::vector<std::int32_t> map_species(const Model& from, const Model& to, const std::vector<std::int64_t>& counts) {
    std::vector<std::int32_t> species;
    for (const std::string& element : from.elements()) {
        const auto matches = std::find(to.elements().begin(), to.elements().end(), element);
        if (matches == to.elements().end() && counts[species.size()] > 0)
            fail(element, " is not in the vacancy model ", to.name());
        species.push_back(static_cast<std::int32_t>(matches - to.elements().begin()));
    }
    return species;
}

/// Returns the length of the shortest period, in half edges.
double compute_shortest_period(const SiteGrid& grid) {
    Structure box;
    box.cell = Crystal{grid, {1, 0, 0, 0, 1, 0, 0, 0, 1}, {}}.cell();
    box.periodic = {true, true, true};
    const auto vectors = reduce_cell(box, 1);
    return std::min({norm(get_row(vectors.vectors[0], 0)), norm(get_row(vectors.vectors[1], 0)),
                     norm(get_row(vectors.vectors[2], 0))});
}

/// A vacancy at an offset from a changed site has that site at the opposite offset in its own stencil.
std::vector<TermMask> compute_invalidated_masks(const BarrierEvaluator& evaluator) {
    const std::vector<SiteOffset>& stencil = evaluator.stencil();
    const std::vector<TermMask> dependent_masks = evaluator.compute_dependent_masks();
    std::vector<TermMask> masks;
    for (const auto& [x, y, z] : stencil) {
        const auto opposite = std::find(stencil.begin(), stencil.end(), SiteOffset{-x, -y, -z});
        masks.push_back(dependent_masks.at(opposite - stencil.begin()) | queued_bit);
    }
    return masks;
}

} // namespace

Arrhenius::Arrhenius(double temperature_K, double attempt_frequency_THz)
    : inverse_kT_(1 / (boltzmann * temperature_K)), frequency_(attempt_frequency_THz * 1e12) {
    // Below 100 K, times and their squares would overflow a double.
    if (!(temperature_K >= 100 && temperature_K <= 10000))
        fail("the temperature must be from 100 to 10000 K, not ", temperature_K);
    if (!(attempt_frequency_THz >= 1e-3 && attempt_frequency_THz <= 1e5))
        fail("the attempt frequency is in THz (1e12 per second), from 0.001 to 100000, not ", attempt_frequency_THz);
}

double Arrhenius::compute_rate(float barrier) const { return frequency_ * std::exp(-barrier * inverse_kT_); }

State::State(const Crystal& crystal, std::vector<std::uint8_t> occupancy, std::shared_ptr<const Model> barrier_model,
             std::shared_ptr<const Model> vacancy_model, std::vector<std::int32_t> vacancies)
    : reference_(crystal), crystal_(crystal), occupancy_(std::move(occupancy)),
      species_count_(static_cast<int>(select_primary_model(barrier_model, vacancy_model).elements().size())),
      vacancies_(std::move(vacancies)) {
    if (occupancy_.size() != static_cast<std::size_t>(crystal.grid.size()))
        fail("the occupancy has ", occupancy_.size(), " entries for ", crystal.grid.size(), " sites");
    const std::vector<std::int64_t> counts = count_species(occupancy_, species_count_);
    list_vacancies();
    if (barrier_model) {
        use_barrier_model(barrier_model);
        evaluator_->check_composition(counts.data());
        update_all();
    }
    if (vacancy_model)
        formation_ = std::make_unique<FormationValues>(
            vacancy_model, map_species(select_primary_model(barrier_model, vacancy_model), *vacancy_model, counts),
            crystal);
}

State::State(State&&) noexcept = default;
State::~State() = default;

void State::list_vacancies() {
    std::vector<std::int32_t> matches;
    for (std::int32_t site = 0; site < crystal_.grid.size(); ++site)
        if (occupancy_[site] == vacant) matches.push_back(site);
    if (vacancies_.empty()) vacancies_ = matches;
    std::vector<std::int32_t> sorted = vacancies_;
    std::sort(sorted.begin(), sorted.end());
    if (sorted != matches) fail("the list of vacancies does not match the vacant sites");
    for (std::size_t vacancy = 0; vacancy < vacancies_.size(); ++vacancy)
        vacancy_of_site_[vacancies_[vacancy]] = vacancy;
}

void State::use_barrier_model(std::shared_ptr<const Model> model) {
    BarrierEvaluator& evaluator = evaluator_.emplace(model);
    if (evaluator.lattice() != get_kind_name(crystal_.grid.kind()))
        fail("the structure is on the ", get_kind_name(crystal_.grid.kind()), " lattice, but the model ", model->name(),
             " is for ", evaluator.lattice());
    evaluator.check_period(compute_shortest_period(crystal_.grid));
    evaluator.set_cube((crystal_.axes * 2.0).data());
    const std::vector<SiteOffset>& stencil = evaluator.stencil();
    hop_offsets_.assign(stencil.begin() + 1, stencil.begin() + 1 + evaluator.hop_count());
    gathered_.resize((stencil.size() / HopCache::key_alignment + 1) * HopCache::key_alignment);
    stencil_cache_ = std::make_unique<StencilCache>(crystal_.grid, stencil);
    hop_cache_ = std::make_unique<HopCache>(gathered_.size());
    invalidated_masks_ = compute_invalidated_masks(evaluator);
    vacancy_hops_.resize(vacancies_.size());
    stale_masks_.resize(vacancies_.size());
    updated_.reserve(vacancies_.size());
}

void State::check_barrier_model() const {
    if (!evaluator_) fail("this lattice state has no barrier model, so it cannot compute hops");
}

/// The terms of `result` that are not in `stale_mask` must be current.
void State::evaluate_hops(std::int32_t site, TermMask stale_mask, VacancyHops& result) {
    const std::int32_t* sites = stencil_cache_->find_sites(site);
    const std::uint8_t* occupancy = occupancy_.data();
    std::uint8_t* bytes = gathered_.data();
    const std::size_t count = invalidated_masks_.size();
    for (std::size_t index = 1; index < count; ++index) bytes[index] = occupancy[sites[index]]; // the centre is unread
    hop_cache_->find_or_compute(bytes, result, [&] {
        Hops& hops = result.hops;
        evaluator_->update(bytes, stale_mask, result.terms, hops.barrier.data(), hops.energy_change.data());
        result.has_other_vacancy = std::memchr(bytes, vacant, count) != nullptr;
        hops.answered =
            !result.has_other_vacancy || evaluator_->count_cluster_vacancies(bytes) <= evaluator_->max_cluster_size();
    });
}

/// Marks the terms that read `site` as stale, and appends their vacancies to `updated_`.
void State::invalidate_around(std::int32_t site) {
    const std::int32_t* sites = stencil_cache_->find_sites(site);
    for (std::size_t index = 0; index < invalidated_masks_.size(); ++index) {
        if (occupancy_[sites[index]] != vacant) continue;
        const std::int32_t vacancy = vacancy_of_site_.at(sites[index]);
        if (!stale_masks_[vacancy]) updated_.push_back(vacancy);
        stale_masks_[vacancy] |= invalidated_masks_[index];
    }
}

void State::update_all() {
    updated_.resize(vacancy_hops_.size());
    std::iota(updated_.begin(), updated_.end(), 0);
    for (const std::int32_t vacancy : updated_) evaluate_hops(vacancies_[vacancy], all_terms, vacancy_hops_[vacancy]);
}

Hops State::get_hops(std::int32_t site) {
    check_barrier_model();
    crystal_.grid.check_site(site);
    if (occupancy_[site] == vacant) return get_vacancy_hops(vacancy_of_site_.at(site));
    VacancyHops result;
    evaluate_hops(site, all_terms, result);
    return result.hops;
}

void State::check_clusters() const {
    for (const VacancyHops& vacancy : vacancy_hops_)
        if (!vacancy.hops.answered)
            fail("more than ", evaluator_->max_cluster_size(), " vacancies form one cluster, within two ",
                 "nearest-neighbour distances of one of them, which is outside the domain of the model ",
                 evaluator_->model().name());
}

std::int32_t State::hop(std::int32_t site, int direction) {
    check_barrier_model();
    crystal_.grid.check_site(site);
    if (occupancy_[site] != vacant) fail("site ", site, " holds an atom, and a hop starts from a vacant site");
    if (direction < 0 || direction >= evaluator_->hop_count())
        fail("a hop's direction must be from 0 to ", evaluator_->hop_count() - 1, ", not ", direction);
    const std::int32_t target = crystal_.grid.find_neighbour(site, hop_offsets_[direction]);
    if (occupancy_[target] == vacant) fail("site ", target, " is vacant too, so no atom can hop from there");
    swap(site, target);
    return target;
}

void State::swap(std::int32_t first, std::int32_t second) {
    crystal_.grid.check_site(first), crystal_.grid.check_site(second);
    updated_.clear();
    if (occupancy_[first] == occupancy_[second]) return;
    if (occupancy_[second] == vacant) std::swap(first, second);
    std::swap(occupancy_[first], occupancy_[second]);
    if (formation_) formation_->invalidate(first), formation_->invalidate(second);

    // Stencils are symmetric, so a vacancy with no other in its stencil is in no other vacancy's stencil.
    bool is_first_shared = true, is_second_shared = true;
    std::int32_t moved_vacancy = -1;
    if (occupancy_[second] == vacant) {
        auto entry = vacancy_of_site_.extract(first);
        moved_vacancy = entry.mapped();
        entry.key() = vacancies_[moved_vacancy] = second;
        vacancy_of_site_.insert(std::move(entry));
    }
    if (!evaluator_) return;
    if (moved_vacancy >= 0) {
        VacancyHops& moved = vacancy_hops_[moved_vacancy];
        is_first_shared = moved.has_other_vacancy;
        evaluate_hops(second, all_terms, moved);
        is_second_shared = moved.has_other_vacancy;
        stale_masks_[moved_vacancy] = queued_bit;
        updated_.push_back(moved_vacancy);
    }
    if (is_first_shared) invalidate_around(first);
    if (is_second_shared) invalidate_around(second);
    for (const std::int32_t vacancy : updated_) {
        const TermMask stale_mask = std::exchange(stale_masks_[vacancy], 0);
        if (vacancy != moved_vacancy) evaluate_hops(vacancies_[vacancy], stale_mask, vacancy_hops_[vacancy]);
    }
}

void State::set_deformation(const Matrix& deformation) {
    const Crystal crystal = reference_.apply_deformation(deformation);
    std::unique_ptr<FormationValues> formation = formation_ ? formation_->rebuild_for(crystal) : nullptr;
    if (evaluator_) {
        evaluator_->set_cube((crystal.axes * 2.0).data());
        hop_cache_->clear();
    }
    crystal_ = crystal;
    formation_ = std::move(formation);
    update_all();
}

void State::compute_formation(const std::int32_t* sites, std::int32_t count, Site* values) {
    if (!formation_) fail("this lattice state has no vacancy model, so it cannot compute formation values");
    for (std::int32_t i = 0; i < count; ++i) crystal_.grid.check_site(sites[i]);
    formation_->get(occupancy_.data(), sites, count, values);
}

State make_state(const Structure& structure, std::shared_ptr<const Model> barrier_model,
                 std::shared_ptr<const Model> vacancy_model, std::vector<std::int32_t>& site_of_atom) {
    const auto species_count = static_cast<int>(select_primary_model(barrier_model, vacancy_model).elements().size());
    Mapping mapping = map_to_lattice(
        structure, barrier_model ? std::optional(parse_kind(BarrierEvaluator(barrier_model).lattice())) : std::nullopt);
    State state(mapping, mapping.build_occupancy(structure.species, species_count), barrier_model, vacancy_model);
    if (barrier_model) state.check_clusters();
    site_of_atom = std::move(mapping.site_of_atom);
    return state;
}

} // namespace vacform::lattice
