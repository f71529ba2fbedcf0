#pragma once

#include "vacform/lattice.hpp"
#include "vacform/site_predictor.hpp"

namespace vacform::lattice {

/// The vacancy formation values of ideal sites, computed on demand and cached until the local environment changes.
class FormationValues {
public:
    /// `species[code]` is the model's species for each byte of an occupancy.
    FormationValues(std::shared_ptr<const Model> model, std::vector<std::int32_t> species, const Crystal& crystal);

    /// Invalidates the cached values that depend on `site`.
    void invalidate(std::int32_t site);

    /// A vacant site is unanswered.
    void get(const std::uint8_t* occupancy, const std::int32_t* sites, std::int32_t count, Site* values);

    /// Returns an empty cache for the same model on another crystal.
    std::unique_ptr<FormationValues> rebuild_for(const Crystal& crystal) const;

private:
    static constexpr std::int32_t stale = -1; ///< as `Site::answered`

    Site compute_one(const std::uint8_t* occupancy, std::int32_t site);
    void check_composition(const std::uint8_t* occupancy);
    void compute_all(const std::uint8_t* occupancy);
    void add_atom(const Vector& position, std::uint8_t code);

    std::shared_ptr<const Model> model_;
    std::vector<std::int32_t> species_of_byte_;
    Crystal crystal_;
    SitePredictor predictor_;
    std::vector<Offset> offsets_; ///< all within the model's total cutoff, nearest first
    Stencil stencil_;
    std::vector<Site> values_; ///< empty until the first `get`
    bool is_composition_rejected_ = false;
    std::vector<double> positions_;
    std::vector<std::int32_t> species_;
};

} // namespace vacform::lattice
