// The per-device factories, which the public factories select by device and architecture.
#pragma once

#include "vacform/features.hpp"
#include "vacform/predictor.hpp"

namespace vacform {

/// A device's part of a `Predictor`: its sites are as an evaluator writes them.
class UncheckedPredictor {
public:
    virtual ~UncheckedPredictor() = default;
    virtual void predict(const Structure& structure, Site* sites, RemovalSite* removals, int threads) = 0;
    virtual std::size_t memory_usage() const = 0;
};

std::unique_ptr<FeatureBuilder> make_cpu_feature_builder(const FeatureSpec& spec);
std::unique_ptr<Evaluator> make_cpu_two_hop(const Model& model);
std::unique_ptr<Evaluator> make_cpu_deepsets(const Model& model, const Deformation& deformation);
std::unique_ptr<UncheckedPredictor> make_cpu_predictor(std::shared_ptr<const Model> model,
                                                       const Deformation& deformation);

/// Copies `bytes` of a GPU's memory to a new allocation on that GPU or, if `to_host`, in host memory.
std::shared_ptr<void> copy_device_memory(const void* source, std::size_t bytes, Device device, bool to_host);

/// One compilation of vacancy/gpu/backend.cu. Its evaluators and predictors take two-hop models only.
class GpuBackend {
public:
    virtual int get_device_count() const = 0;
    virtual int get_current_index() const = 0;
    virtual void make_current(int device) const = 0;
    virtual std::unique_ptr<Evaluator> create_evaluator(const Model& model, int device) const = 0;
    virtual std::unique_ptr<UncheckedPredictor> create_predictor(const Model& model, int device) const = 0;
    virtual std::unique_ptr<FeatureBuilder> create_feature_builder(const FeatureSpec& spec, int device) const = 0;
    virtual std::shared_ptr<void> copy_memory(const void* source, std::size_t bytes, int device,
                                              bool to_host) const = 0;

protected:
    ~GpuBackend() = default;
};

namespace cuda {
const GpuBackend& get_backend();
}
namespace hip {
const GpuBackend& get_backend();
}
namespace emulated {
const GpuBackend& get_backend();
}

} // namespace vacform
