// Prediction for complete structures, for callers that have a cell and no ghost atoms.
#pragma once

#include "vacform/evaluator.hpp"
#include "vacform/reference.hpp"

namespace vacform {

/// Makes a structure's periodic images, and runs an evaluator's three stages over them. Reuses its workspace.
class Predictor {
public:
    virtual ~Predictor() = default;

    /// Writes `sites[0..structure.count)`, in host memory, and `removals` as `Evaluator::read_out` does. Without
    /// `removals`, the reference is local.
    virtual void predict(const Structure& structure, Site* sites, RemovalSite* removals, int threads) = 0;

    /// Predicts under the local reference.
    void predict(const Structure& structure, Site* sites, int threads) { predict(structure, sites, nullptr, threads); }

    /// As in `DomainCheck`.
    virtual void set_reference(const ReferenceOptions& options) = 0;
    virtual const Reservoir& get_reservoir() const = 0;

    /// What `DomainCheck::finish_sites` returned in the last `predict`.
    virtual std::string get_unanswered_reason() const = 0;

    /// The current size of the workspace, in bytes.
    virtual std::size_t memory_usage() const = 0;
};

std::unique_ptr<Predictor> make_predictor(std::shared_ptr<const Model> model, Device device = {},
                                          const Deformation& deformation = {});

} // namespace vacform
