// The host side of the GPU back end. nvcc, hipcc and the C++ compiler each compile this same file.
#include "vacancy/gpu/runtime.hpp"

#include "vacancy/backends.hpp"
#include "vacancy/feature_plan.hpp"
#include "vacancy/gpu/features.hpp"
#include "vacancy/gpu/images.hpp"
#include "vacancy/gpu/two_hop.hpp"
#include "vacancy/stage_checker.hpp"

namespace vacform::VACFORM_RUNTIME {
namespace {

class GpuTwoHop final : public Evaluator, public UncheckedPredictor {
public:
    GpuTwoHop(const Model& model, int device)
        : device_(device), cutoff_(model.cutoff()), species_count_(static_cast<int>(model.elements().size())) {
        const DeviceScope scope(device_);
        kernels_.load(model, transfer_);
    }

    int exchange_width() const override { return kernels_.stage().net.record_width(); }

    void embed(const AtomView& atoms, int threads) override {
        const DeviceScope scope(device_);
        stages_.begin_embed();
        transfer_.thread_pool.set_thread_count(threads);
        embed_on_device(bins_.upload(atoms, transfer_));
        // MPI ranks agree on failure after this stage, so the exchange's buffers are allocated here.
        const std::size_t records = std::max(atoms.total - atoms.owned, 1024);
        staging_.reserve(records * exchange_width());
        sources_.reserve(records);
        wait_for_stream();
        stages_.end_embed(atoms.owned, atoms.total);
    }

    void pack(const std::int32_t* atoms, std::int32_t count, float* buffer) override {
        stages_.check_pack(atoms, count);
        for_each_staging_batch(count, [&](std::size_t offset, std::size_t size) {
            const std::size_t floats = size * exchange_width();
            transfer_.upload(sources_.data(), atoms + offset, size);
            launch(floats, CopyRecords{kernels_.stage(), sources_.data(), -1, staging_.data()});
            transfer_.download(buffer + offset * exchange_width(), staging_.data(), floats);
        });
    }

    void unpack(std::int32_t first, std::int32_t count, const float* buffer) override {
        stages_.check_unpack(first, count);
        for_each_staging_batch(count, [&](std::size_t offset, std::size_t size) {
            const std::size_t floats = size * exchange_width();
            transfer_.upload(staging_.data(), buffer + offset * exchange_width(), floats);
            launch(floats,
                   CopyRecords{kernels_.stage(), nullptr, static_cast<std::int32_t>(first + offset), staging_.data()});
        });
    }

    void read_out(Site* sites, RemovalSite* removals, int threads) override {
        stages_.check_embedded();
        const DeviceScope scope(device_);
        transfer_.thread_pool.set_thread_count(threads);
        read_out_to_host(sites, removals);
    }

    void predict(const Structure& structure, Site* sites, RemovalSite* removals, int threads) override {
        const DeviceScope scope(device_);
        transfer_.thread_pool.set_thread_count(threads);
        const AtomView atoms = images_.build(structure, cutoff_, transfer_);
        embed_on_device(atoms);
        launch(std::int64_t{atoms.total - atoms.owned} * exchange_width(),
               CopyRecords{kernels_.stage(), images_.owner() + atoms.owned, atoms.owned, nullptr});
        read_out_to_host(sites, removals);
    }

    std::size_t memory_usage() const override {
        return bins_.bytes() + images_.bytes() + kernels_.bytes() + sum_bytes(staging_, sources_, sites_, removals_);
    }

private:
    void embed_on_device(const AtomView& atoms) {
        bins_.build(atoms, cutoff_, species_count_, transfer_);
        sites_.reserve(atoms.owned);
        if (kernels_.stage().net.has_removal_energy()) removals_.reserve(atoms.owned);
        kernels_.embed(bins_.view());
    }

    void read_out_to_host(Site* sites, RemovalSite* removals) {
        kernels_.read_out(sites_.data(), removals ? removals_.data() : nullptr);
        transfer_.download(sites, sites_.data(), bins_.view().owned);
        if (removals) transfer_.download(removals, removals_.data(), bins_.view().owned);
    }

    /// Calls `body(offset, size)` for batches of `count` records that fit the staging buffer.
    template <class Body>
    void for_each_staging_batch(std::int32_t count, const Body& body) {
        const DeviceScope scope(device_);
        const std::int64_t capacity = std::min(staging_.capacity() / exchange_width(), sources_.capacity());
        for (std::int64_t offset = 0; offset < count; offset += capacity)
            body(offset, std::min(capacity, count - offset));
    }

    int device_;
    double cutoff_;
    int species_count_;
    StageChecker stages_;
    Transfer transfer_;
    DeviceBins bins_;
    DeviceImages images_;
    TwoHopKernels kernels_;
    DeviceBuffer<float> staging_;
    DeviceBuffer<std::int32_t> sources_;
    DeviceBuffer<Site> sites_;
    DeviceBuffer<RemovalSite> removals_;
};

class GpuFeatureBuilder final : public FeatureBuilder {
public:
    GpuFeatureBuilder(const FeatureSpec& spec, int device)
        : device_(device), plan_(spec, DeviceMemory::allocate, DeviceMemory::release) {
        const DeviceScope scope(device_);
        plan_.parameters.values = transfer_.upload(values_, plan_.values.data(), plan_.values.size());
    }

    void bin(const AtomView& atoms, int threads) override {
        const DeviceScope scope(device_);
        owned_ = -1;
        transfer_.thread_pool.set_thread_count(threads);
        bins_.build(bins_.upload(atoms, transfer_), plan_.parameters.validity.cutoff, plan_.parameters.species_count,
                    transfer_);
        owned_ = atoms.owned;
    }

    std::vector<Array> rows(const std::int32_t* sites, std::int32_t count, int threads) override {
        check_sites(sites, count, owned_);
        const DeviceScope scope(device_);
        transfer_.thread_pool.set_thread_count(threads);
        FeatureBatch batch{};
        batch.parameters = plan_.parameters;
        batch.rows.sites = transfer_.upload(sites_, sites, count);
        const std::int32_t capacity = get_list_capacity(plan_.parameters.validity);
        batch.lists = {neighbour_indices_.reserve(std::int64_t{count} * capacity), neighbour_counts_.reserve(count),
                       capacity, plan_.parameters.validity.cutoff};
        const Widths initial_widths;
        launch(count, ListBonds{batch, bins_.view(), transfer_.upload(widths_, &initial_widths, 1)});
        const Widths widths = transfer_.fetch(widths_.data());

        batch.width = widths.bonds;
        batch.rows.slots = widths.slots;
        batch.bonds = bonds_.reserve(count * batch.width);
        batch.species = species_.reserve(count * batch.width);
        batch.counts = counts_.reserve(count);
        synchronise(); // the last batch's memory is reused, and its consumer may run in another stream
        std::vector<Array> arrays = plan_.make_arrays(count, batch.rows);
        launch(count, ListBonds{batch, bins_.view(), nullptr});
        if (plan_.architecture == Architecture::two_hop) {
            const SumMoments kernel{batch};
            launch(std::int64_t{count} * kernel.threads_per_row(), kernel);
        } else {
            batch.nearer = nearer_.reserve(count * batch.width);
            launch(count * batch.width, DescribeNeighbours{batch});
            launch(count, LocalStrain{batch});
        }
        wait_for_stream();
        return arrays;
    }

private:
    int device_;
    FeaturePlan plan_;
    Transfer transfer_;
    DeviceBins bins_;
    DeviceBuffer<float> values_, nearer_;
    DeviceBuffer<std::int32_t> sites_, species_, counts_, neighbour_indices_, neighbour_counts_;
    DeviceBuffer<ListedBond> bonds_;
    DeviceBuffer<Widths> widths_;
    std::int32_t owned_ = -1;
};

class Backend final : public GpuBackend {
public:
    int get_device_count() const override { return count_devices(); }
    int get_current_index() const override { return get_current_device(); }
    void make_current(int device) const override { select_device(device); }

    std::unique_ptr<Evaluator> create_evaluator(const Model& model, int device) const override {
        // The device stays selected: restoring device 0 would make each MPI rank create a context there too.
        select_device(device);
        return std::make_unique<GpuTwoHop>(model, device);
    }

    std::unique_ptr<UncheckedPredictor> create_predictor(const Model& model, int device) const override {
        return std::make_unique<GpuTwoHop>(model, device);
    }

    std::unique_ptr<FeatureBuilder> create_feature_builder(const FeatureSpec& spec, int device) const override {
        return std::make_unique<GpuFeatureBuilder>(spec, device);
    }

    std::shared_ptr<void> copy_memory(const void* source, std::size_t bytes, int device, bool to_host) const override {
        const DeviceScope scope(device);
        const auto allocate = to_host ? HostMemory::allocate : DeviceMemory::allocate;
        const auto release = to_host ? HostMemory::release : DeviceMemory::release;
        const std::shared_ptr<void> copy(allocate(std::max<std::size_t>(bytes, 1)), release);
        if (bytes > 0) (to_host ? start_download : start_device_copy)(copy.get(), source, bytes);
        wait_for_stream();
        return copy;
    }
};

} // namespace

const GpuBackend& get_backend() {
    static const Backend instance{};
    return instance;
}

} // namespace vacform::VACFORM_RUNTIME
