#include "kmc/formation.hpp"

#include "lattice/algebra.hpp"
#include "vacform/error.hpp"

#include <algorithm>

namespace vacform::lattice {
namespace {

constexpr std::int64_t atoms_per_site = 24; // one isolated site costs about as much as this many in a full pass

std::vector<Offset> list_offsets_within(const Crystal& crystal, double total_cutoff) {
    const Matrix to_offsets = get_primitive_vectors(crystal.grid.kind());
    const Matrix duals = transpose(invert(to_offsets * crystal.axes));
    const double steps =
        total_cutoff * std::max({norm(get_row(duals, 0)), norm(get_row(duals, 1)), norm(get_row(duals, 2))});
    if (!(steps < 40))
        fail("the lattice's planes are ", total_cutoff / steps, " Å apart, far less than in any crystal");
    const int bound = static_cast<int>(steps);
    std::vector<Offset> offsets;
    for (int x = -bound; x <= bound; ++x)
        for (int y = -bound; y <= bound; ++y)
            for (int z = -bound; z <= bound; ++z)
                if (const Vector offset = to_vector({x, y, z}) * to_offsets; norm(offset * crystal.axes) < total_cutoff)
                    offsets.push_back({int(offset[0]), int(offset[1]), int(offset[2])});
    std::stable_sort(offsets.begin(), offsets.end(), [&](const Offset& a, const Offset& b) {
        return norm(crystal.to_cartesian(a)) < norm(crystal.to_cartesian(b));
    });
    return offsets;
}

} // namespace

FormationValues::FormationValues(std::shared_ptr<const Model> model, std::vector<std::int32_t> species,
                                 const Crystal& crystal)
    : model_(model), species_of_byte_(std::move(species)), crystal_(crystal), predictor_(model),
      offsets_(list_offsets_within(crystal, predictor_.total_cutoff())), stencil_(crystal.grid, offsets_) {}

std::unique_ptr<FormationValues> FormationValues::rebuild_for(const Crystal& crystal) const {
    return std::make_unique<FormationValues>(model_, species_of_byte_, crystal);
}

void FormationValues::invalidate(std::int32_t site) {
    if (values_.empty()) return;
    stencil_.for_each(site,
                      [values = values_.data()](std::size_t, std::int32_t near) { values[near].answered = stale; });
}

void FormationValues::get(const std::uint8_t* occupancy, const std::int32_t* sites, std::int32_t count, Site* values) {
    if (values_.empty()) {
        values_.resize(crystal_.grid.size(), {0, 0, 0, stale});
        check_composition(occupancy);
    }
    if (is_composition_rejected_) return void(std::fill_n(values, count, Site{}));
    const auto is_missing = [&](std::int32_t site) {
        return occupancy[site] != vacant && values_[site].answered == stale;
    };
    if (std::count_if(sites, sites + count, is_missing) * atoms_per_site > crystal_.grid.size()) compute_all(occupancy);
    for (std::int32_t i = 0; i < count; ++i) {
        if (is_missing(sites[i])) values_[sites[i]] = compute_one(occupancy, sites[i]);
        values[i] = occupancy[sites[i]] == vacant ? Site{} : values_[sites[i]];
    }
}

/// Hops and swaps conserve the composition, so one check suffices.
void FormationValues::check_composition(const std::uint8_t* occupancy) {
    std::vector<std::int32_t> species;
    for (std::int32_t site = 0; site < crystal_.grid.size(); ++site)
        if (occupancy[site] != vacant) species.push_back(species_of_byte_[occupancy[site]]);
    const auto count = static_cast<std::int32_t>(species.size());
    if (DomainCheck(model_->metadata()).is_composition_in_range(species.data(), count)) return;
    compute_all(occupancy);
    is_composition_rejected_ =
        std::none_of(values_.begin(), values_.end(), [](const Site& site) { return site.answered == 1; });
}

void FormationValues::add_atom(const Vector& position, std::uint8_t code) {
    positions_.insert(positions_.end(), position.begin(), position.end());
    species_.push_back(species_of_byte_[code]);
}

Site FormationValues::compute_one(const std::uint8_t* occupancy, std::int32_t site) {
    positions_.clear(), species_.clear();
    const double inner_cutoff = predictor_.inner_cutoff();
    std::int32_t owned = 0;
    stencil_.for_each(site, [&](std::size_t i, std::int32_t near) {
        if (occupancy[near] == vacant) return;
        const Vector position = crystal_.to_cartesian(offsets_[i]);
        add_atom(position, occupancy[near]);
        owned += inner(position, position) < inner_cutoff * inner_cutoff;
    });
    return predictor_.predict_first(
        {positions_.data(), species_.data(), owned, static_cast<std::int32_t>(species_.size())});
}

void FormationValues::compute_all(const std::uint8_t* occupancy) {
    positions_.clear(), species_.clear();
    for (std::int32_t site = 0; site < crystal_.grid.size(); ++site)
        if (occupancy[site] != vacant) add_atom(crystal_.compute_position(site), occupancy[site]);
    const auto count = static_cast<std::int32_t>(species_.size());
    std::vector<Site> sites(count);
    // The removal records hold the stability, which bounds sigma as in `compute_one`.
    std::vector<RemovalSite> removals(model_->metadata().has_removal_energy ? count : 0);
    ReferenceOptions options;
    options.reference = Reference::local;
    const auto predictor = make_predictor(model_);
    predictor->set_reference(options);
    predictor->predict({positions_.data(), species_.data(), count, crystal_.cell(), {true, true, true}}, sites.data(),
                       removals.empty() ? nullptr : removals.data(), 1);
    for (std::int32_t site = 0, atom = 0; site < crystal_.grid.size(); ++site)
        if (occupancy[site] != vacant) values_[site] = sites[atom++];
    positions_ = std::vector<double>(), species_ = std::vector<std::int32_t>(); // releases the memory
}

} // namespace vacform::lattice
