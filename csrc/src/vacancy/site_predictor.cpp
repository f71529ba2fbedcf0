#include "vacform/site_predictor.hpp"

#include "geometry/images.hpp"
#include "vacancy/reservoir.hpp"
#include "vacform/error.hpp"
#include "vacform/features.hpp"

#include <algorithm>

namespace vacform {
namespace {

constexpr double margin = 1e-3;            // Å; above the rounding of any distance
constexpr std::size_t atoms_per_site = 32; // below this ratio, one pass over all atoms is faster

/// A copy of a subset of atoms.
struct Selection {
    std::vector<double> positions;
    std::vector<std::int32_t> species;

    void add(const AtomView& atoms, std::size_t atom) {
        positions.insert(positions.end(), atoms.positions + 3 * atom, atoms.positions + 3 * atom + 3);
        species.push_back(atoms.species[atom]);
    }

    std::int32_t size() const { return static_cast<std::int32_t>(species.size()); }
    AtomView view(std::int32_t owned) const { return {positions.data(), species.data(), owned, size()}; }
};

/// The first `centres` atoms, then the others within `total_cutoff` of one, each once.
Selection select_within_cutoff(const Selection& atoms, std::int32_t centres, double total_cutoff,
                               std::vector<bool>& is_selected) {
    const std::vector<std::int32_t> zeros(atoms.size());
    Selection near;
    is_selected.assign(atoms.size(), false);
    for (std::int32_t atom = 0; atom < centres; ++atom) near.add(atoms.view(0), atom), is_selected[atom] = true;
    for (const std::int32_t atom :
         find_neighbour_pairs({atoms.positions.data(), zeros.data(), centres, atoms.size()}, total_cutoff).neighbour)
        if (!is_selected[atom]) near.add(atoms.view(0), atom), is_selected[atom] = true;
    return near;
}

void add_remaining(Selection& selection, const AtomView& atoms, const std::vector<bool>& is_selected) {
    for (std::int32_t atom = 0; atom < atoms.total; ++atom)
        if (!is_selected[atom]) selection.add(atoms, atom);
}

} // namespace

SitePredictor::SitePredictor(std::shared_ptr<const Model> model)
    : model_(model), evaluator_(make_evaluator(model)), full_predictor_(make_predictor(model)),
      check_(model->metadata()) {}

double SitePredictor::inner_cutoff() const { return model_->geometry().shell_cutoff + margin; }
double SitePredictor::total_cutoff() const { return inner_cutoff() + model_->cutoff(); }

void SitePredictor::predict(const Structure& structure, const std::int32_t* selected, std::int32_t count, Site* sites,
                            RemovalSite* removals, int threads) {
    if (removals) require_removal_energy(model_->metadata(), "predicting removal_energy and stability");
    std::vector<std::int32_t> distinct(selected, selected + count);
    for (const std::int32_t atom : distinct)
        if (atom < 0 || atom >= structure.count)
            fail("a selected atom's index must be from 0 to ", structure.count - 1, ", not ", atom);
    reason_.clear();
    if (count == 0) return;
    std::sort(distinct.begin(), distinct.end());
    distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());

    const bool needs_reservoir = check_.get_reference() == Reference::sample && !fixed_reservoir_;
    bool is_subset = !needs_reservoir &&
                     distinct.size() * atoms_per_site <= static_cast<std::size_t>(structure.count) &&
                     check_.is_composition_in_range(structure.species, structure.count);
    if (is_subset) {
        predict_subset(structure, distinct, threads);
        is_subset = std::all_of(sites_.begin(), sites_.begin() + distinct.size(), DomainCheck::is_strain_in_range);
    }
    if (!is_subset) {
        predict_all(structure, threads);
        reason_ = full_predictor_->get_unanswered_reason();
    } else if (fixed_reservoir_) {
        const ReservoirShift shift(*fixed_reservoir_);
        for (std::size_t k = 0; k < distinct.size(); ++k)
            shift.apply(sites_[k], removals_[k], structure.species[distinct[k]]);
    }
    for (std::int32_t i = 0; i < count; ++i) {
        const std::size_t index =
            is_subset ? std::lower_bound(distinct.begin(), distinct.end(), selected[i]) - distinct.begin()
                      : selected[i];
        sites[i] = sites_[index];
        if (removals) removals[i] = removals_[index];
    }
}

void SitePredictor::set_reference(const ReferenceOptions& options) {
    check_.set_reference(options);
    full_predictor_->set_reference(options);
    fixed_reservoir_ = options.reservoir;
}

const Reservoir& SitePredictor::compute_reservoir(const Structure& structure, int threads) {
    require_removal_energy(model_->metadata(), "computing a reservoir");
    predict_all(structure, threads);
    return full_predictor_->get_reservoir();
}

/// Resizes the result arrays. Returns that of the `RemovalSite`s, or null if the model has none.
RemovalSite* SitePredictor::reserve_sites(std::size_t count) {
    sites_.resize(count);
    if (!model_->metadata().has_removal_energy) return nullptr;
    removals_.resize(count);
    return removals_.data();
}

void SitePredictor::predict_all(const Structure& structure, int threads) {
    RemovalSite* const removals = reserve_sites(structure.count);
    full_predictor_->predict(structure, sites_.data(), removals, threads);
}

void SitePredictor::predict_subset(const Structure& structure, const std::vector<std::int32_t>& selected, int threads) {
    const int species_count = static_cast<int>(model_->elements().size());
    for (std::int64_t atom = 0; atom < structure.count; ++atom)
        if (!is_usable(structure.positions + 3 * atom, structure.species[atom], species_count))
            reject_atom(atom, structure.positions + 3 * atom, structure.species[atom], species_count);
    ThreadPool thread_pool;
    Images images;
    const AtomView atoms = images.build(structure, total_cutoff(), thread_pool);

    Selection all;
    all.positions.reserve(std::size_t{3} * atoms.total);
    std::vector<bool> is_selected(atoms.total);
    for (const std::int32_t atom : selected) all.add(atoms, atom), is_selected[atom] = true;
    const std::int32_t centres = all.size();
    add_remaining(all, atoms, is_selected);

    const Selection near = select_within_cutoff(all, centres, total_cutoff(), is_selected);
    Selection ordered = select_within_cutoff(near, centres, inner_cutoff(), is_selected);
    const std::int32_t owned = ordered.size();
    add_remaining(ordered, near.view(0), is_selected);
    evaluate(ordered.view(owned), threads);
}

Site SitePredictor::predict_first(const AtomView& atoms) {
    evaluate(atoms, 1);
    DomainCheck::finish_ideal_site(sites_[0]);
    return sites_[0];
}

/// Ghosts get empty messages. Only the outer owned atoms read those, and their own sites are not used.
void SitePredictor::evaluate(const AtomView& atoms, int threads) {
    constexpr std::int32_t step = 256;
    evaluator_->embed(atoms, threads);
    zeros_.resize(step * evaluator_->exchange_width());
    for (std::int32_t first = atoms.owned; first < atoms.total; first += step)
        evaluator_->unpack(first, std::min(step, atoms.total - first), zeros_.data());
    RemovalSite* const removals = reserve_sites(atoms.owned);
    evaluator_->read_out(sites_.data(), removals, threads);
    for (std::int32_t atom = 0; removals && atom < atoms.owned; ++atom) bound_sigma(sites_[atom], removals[atom]);
}

} // namespace vacform
