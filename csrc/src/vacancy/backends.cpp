#include "vacancy/backends.hpp"

#include "vacancy/feature_plan.hpp"
#include "vacform/domain.hpp"
#include "vacform/error.hpp"

#include <charconv>

namespace vacform {
namespace {

constexpr const char* kind_names[] = {"cpu", "cuda", "hip", "emulated"};

const GpuBackend* find_backend([[maybe_unused]] Device::Kind kind) {
#ifdef VACFORM_HAS_CUDA
    if (kind == Device::cuda) return &cuda::get_backend();
#endif
#ifdef VACFORM_HAS_HIP
    if (kind == Device::hip) return &hip::get_backend();
#endif
#ifdef VACFORM_HAS_EMULATED_GPU
    if (kind == Device::emulated) return &emulated::get_backend();
#endif
    return nullptr;
}

/// The back end of a device that exists, which is null for the CPU.
const GpuBackend* get_device_backend(Device device) {
    const int count = get_device_count(device.kind);
    if (device.kind != Device::cpu && (device.index < 0 || device.index >= count))
        fail("there is no device ", device.name(), ": the indices here are 0 to ", count - 1);
    return find_backend(device.kind);
}

const GpuBackend* select_backend(const Model& model, Device device, const Deformation& deformation) {
    if (!is_vacancy_architecture(model.architecture()))
        fail(model.name(), " gives ",
             model.architecture() == Architecture::barriers ? "the barriers of hops" : "the energy of a whole cell",
             ", and this needs a model of vacancy formation, such as CoCrFeNi");
    make_strain_source(model.architecture(), model.geometry(), deformation); // checks the deformation
    const GpuBackend* gpu = get_device_backend(device);
    if (gpu && model.architecture() != Architecture::two_hop)
        fail("the native back end runs only two-hop models on a GPU, and ", model.name(),
             " is a Deep Sets model: use backend torch with this device, or device cpu");
    return gpu;
}

/// Applies the domain check to the sites of any device's predictor.
class CheckedPredictor final : public Predictor {
public:
    CheckedPredictor(std::unique_ptr<UncheckedPredictor> predictor, DomainCheck check)
        : predictor_(std::move(predictor)), check_(std::move(check)) {}

    void predict(const Structure& structure, Site* sites, RemovalSite* removals, int threads) override {
        reason_.clear();
        predictor_->predict(structure, sites, removals, threads);
        reason_ =
            check_.check_sample(SiteView::from_arrays(sites, removals), structure.species, structure.count, threads);
    }

    void set_reference(const ReferenceOptions& options) override { check_.set_reference(options); }
    const Reservoir& get_reservoir() const override { return check_.get_reservoir(); }
    std::string get_unanswered_reason() const override { return reason_; }
    std::size_t memory_usage() const override { return predictor_->memory_usage(); }

private:
    std::unique_ptr<UncheckedPredictor> predictor_;
    DomainCheck check_;
    std::string reason_;
};

} // namespace

Device Device::parse(const std::string& text) {
    const std::size_t colon = text.find(':');
    Device device;
    bool is_valid = true;
    if (colon != std::string::npos) {
        const char* end = text.data() + text.size();
        const auto result = std::from_chars(text.data() + colon + 1, end, device.index);
        is_valid = result.ec == std::errc{} && result.ptr == end && device.index >= 0;
    }
    for (const Kind kind : {cpu, cuda, hip, emulated})
        if (is_valid && text.substr(0, colon) == kind_names[kind]) return {kind, device.index};
    fail("unknown device '", text, "': the choices are cpu, cuda and hip, with an optional index as in cuda:1");
}

std::string Device::name() const { return kind_names[kind] + (kind == cpu ? "" : ":" + std::to_string(index)); }

bool is_built_for(Device::Kind kind) { return kind == Device::cpu || find_backend(kind); }

int get_device_count(Device::Kind kind) {
    if (kind == Device::emulated && !is_built_for(kind))
        fail("this vacform was built without device emulated, which is for tests. Build it with the CMake option "
             "VACFORM_EMULATED_GPU=ON, or use device cpu");
    if (!is_built_for(kind))
        fail("this vacform was built without device ", kind_names[kind], ". Install it again with ",
             kind == Device::cuda ? "nvcc" : "hipcc", " on the PATH and VACFORM_GPU=", kind_names[kind],
             " set, or use device cpu");
    return kind == Device::cpu ? 1 : find_backend(kind)->get_device_count();
}

int get_current_device_index(Device::Kind kind) {
    const GpuBackend* gpu = get_device_backend({kind});
    return gpu ? gpu->get_current_index() : 0;
}

void make_device_current(Device device) {
    if (const GpuBackend* gpu = get_device_backend(device)) gpu->make_current(device.index);
}

std::shared_ptr<void> copy_device_memory(const void* source, std::size_t bytes, Device device, bool to_host) {
    return get_device_backend(device)->copy_memory(source, bytes, device.index, to_host);
}

std::unique_ptr<Evaluator> make_evaluator(std::shared_ptr<const Model> model, Device device,
                                          const Deformation& deformation) {
    if (const GpuBackend* gpu = select_backend(*model, device, deformation))
        return gpu->create_evaluator(*model, device.index);
    return model->architecture() == Architecture::two_hop ? make_cpu_two_hop(*model)
                                                          : make_cpu_deepsets(*model, deformation);
}

std::unique_ptr<Predictor> make_predictor(std::shared_ptr<const Model> model, Device device,
                                          const Deformation& deformation) {
    const GpuBackend* gpu = select_backend(*model, device, deformation);
    auto predictor = gpu ? gpu->create_predictor(*model, device.index) : make_cpu_predictor(model, deformation);
    return std::make_unique<CheckedPredictor>(std::move(predictor), DomainCheck(model->metadata(), deformation));
}

std::unique_ptr<FeatureBuilder> make_feature_builder(const FeatureSpec& spec, Device device) {
    const GpuBackend* gpu = get_device_backend(device);
    return gpu ? gpu->create_feature_builder(spec, device.index) : make_cpu_feature_builder(spec);
}

} // namespace vacform
