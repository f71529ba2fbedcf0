// The last stage of every prediction: a reduction over the entire sample, and then each site's final values.
// docs/reference/definitions.md has the rules.
#pragma once

#include "vacform/evaluator.hpp"
#include "vacform/reference.hpp"

namespace vacform {

/// Sums over sites. Those of a sample's parts, such as MPI ranks, add element by element. They are integers, so the
/// total does not depend on the partition.
using SampleSums = std::vector<std::int64_t>;

/// Rejects the sites whose local strain, or whose sample's composition, is beyond the ranges in a model's metadata.
/// In the same two passes, it converts sites that have a `RemovalSite` to the reference. Not thread-safe.
class DomainCheck {
public:
    /// `deformation` is the one that the evaluator was given.
    explicit DomainCheck(const Metadata& metadata, const Deformation& deformation = {});
    DomainCheck(DomainCheck&&) noexcept;
    DomainCheck& operator=(DomainCheck&&) noexcept;
    ~DomainCheck();

    /// Throws `Error`, and changes nothing, if `options` are invalid for the model.
    void set_reference(const ReferenceOptions& options);
    Reference get_reference() const;

    /// The sample's reservoir in the last `finish_sites`, with the given chemical potentials in place of its own.
    const Reservoir& get_reservoir() const;

    /// Adds the local strain's status to the owned atoms' `sites`, for a network that ran outside the core.
    /// The native evaluators do this themselves.
    void classify_strains(const AtomView& atoms, SiteView sites, int threads);

    /// Reduces over the `count` owned atoms, whose `sites` are as an evaluator wrote them.
    SampleSums reduce_sites(SiteView sites, const std::int32_t* species, std::int32_t count, int threads);

    /// Sets each site's `answered` to 0 or 1, and converts its `energy` and `sigma` to the reference. `totals` is the
    /// sum of `reduce_sites` over the entire sample. Throws `Error`, on every part of the sample, if the given chemical
    /// potentials lack one of its elements.
    /// Returns which range was exceeded, with the remedy, if that explains most unanswered sites, and else "".
    std::string finish_sites(const SampleSums& totals, SiteView sites, const std::int32_t* species, std::int32_t count,
                             int threads);

    /// Runs both steps, for a sample that is not partitioned.
    std::string check_sample(SiteView sites, const std::int32_t* species, std::int32_t count, int threads) {
        return finish_sites(reduce_sites(sites, species, count, threads), sites, species, count, threads);
    }

    /// Whether a sample of these atoms passes the composition check whatever its sites' results are.
    bool is_composition_in_range(const std::int32_t* species, std::int32_t count) const;

    /// Whether the strain check of `site`, as an evaluator wrote it, passes whatever the other sites' results are.
    static bool is_strain_in_range(const Site& site);

    /// Sets `answered` to 0 or 1 for a site of a homogeneously strained lattice, which has no thermal noise.
    static void finish_ideal_site(Site& site);

private:
    struct State;
    std::unique_ptr<State> state_;
};

} // namespace vacform
