// Vacancy formation values of selected sites. The network runs only on the atoms that they depend on.
#pragma once

#include "vacform/domain.hpp"
#include "vacform/predictor.hpp"

#include <vector>

namespace vacform {

/// Runs on the CPU, and matches `Predictor` to rounding. Not thread-safe.
class SitePredictor {
public:
    /// Throws `Error` unless this is a vacancy model.
    explicit SitePredictor(std::shared_ptr<const Model> model);

    /// Writes a site for each of the atoms `selected[0..count)`, which may repeat, and likewise the optional
    /// `removals`. The entire sample is evaluated if the sites depend on it: under the sample reference, unless the
    /// options fix the reservoir, and near the limits of the model's strain or composition.
    void predict(const Structure& structure, const std::int32_t* selected, std::int32_t count, Site* sites,
                 RemovalSite* removals, int threads);

    /// As in `DomainCheck`.
    void set_reference(const ReferenceOptions& options);

    /// Evaluates the entire sample, and returns `DomainCheck::get_reservoir`.
    const Reservoir& compute_reservoir(const Structure& structure, int threads);

    /// As in `Predictor`.
    const std::string& get_unanswered_reason() const { return reason_; }

    /// The site of the first of `atoms`, which lie on an ideal lattice, under the local reference. The owned ones
    /// must be all those within `inner_cutoff()` of it. The caller checks the sample's composition.
    Site predict_first(const AtomView& atoms);

    double inner_cutoff() const; ///< of the atoms whose messages a site reads, in Å
    double total_cutoff() const; ///< of the atoms that a site depends on

private:
    void evaluate(const AtomView& atoms, int threads);
    RemovalSite* reserve_sites(std::size_t count);
    void predict_all(const Structure& structure, int threads);
    void predict_subset(const Structure& structure, const std::vector<std::int32_t>& selected, int threads);

    std::shared_ptr<const Model> model_;
    std::unique_ptr<Evaluator> evaluator_;
    std::unique_ptr<Predictor> full_predictor_;
    DomainCheck check_;
    std::string reason_;
    std::vector<Site> sites_;
    std::vector<RemovalSite> removals_;
    std::optional<Reservoir> fixed_reservoir_;
    std::vector<float> zeros_;
};

} // namespace vacform
