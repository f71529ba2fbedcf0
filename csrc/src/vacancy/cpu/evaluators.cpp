#include "vacancy/backends.hpp"
#include "vacancy/cpu/kernel_context.hpp"
#include "vacancy/networks.hpp"
#include "vacancy/stage_checker.hpp"

#include <cstring>

namespace vacform {
namespace {

/// The base class of both architectures' CPU evaluators.
class CpuEvaluator : public Evaluator {
protected:
    explicit CpuEvaluator(const Model& model)
        : cutoff_(model.cutoff()), species_count_(static_cast<int>(model.elements().size())) {}

    const float* store_values(const std::vector<float>& values) {
        std::copy(values.begin(), values.end(), values_.reserve(values.size()));
        return values_.data();
    }

    void bin(const AtomView& atoms, int threads) {
        stages_.begin_embed();
        context_.set_thread_count(threads);
        context_.bins.build(atoms, cutoff_, species_count_, context_.thread_pool);
    }

    KernelContext context_;
    StageChecker stages_;
    Buffer<float> values_;

private:
    double cutoff_;
    int species_count_;
};

class CpuTwoHop final : public CpuEvaluator {
public:
    explicit CpuTwoHop(const Model& model) : CpuEvaluator(model) {
        std::vector<float> values;
        net_ = pack_two_hop(model, values);
        net_.values = store_values(values);
    }

    int exchange_width() const override { return net_.record_width(); }

    void embed(const AtomView& atoms, int threads) override {
        bin(atoms, threads);
        state_ = {records_.reserve(std::size_t(atoms.total) * net_.record_width()),
                  hidden_.reserve(std::size_t(atoms.owned) * net_.hidden_stride()), summaries_.reserve(atoms.total)};
        if (staging_shells_.size() < std::size_t(threads)) staging_shells_.resize(threads);
        const std::size_t chunks = context_.count_chunks();
        if (shells_.size() < chunks || shells_.size() > 2 * chunks) shells_.resize(chunks);
        context_.thread_pool.run(context_.count_chunks(),
                                 [&](std::int64_t chunk, int thread) { embed_chunk(chunk, thread); });
        stages_.end_embed(atoms.owned, atoms.total);
    }

    void pack(const std::int32_t* atoms, std::int32_t count, float* buffer) override {
        stages_.check_pack(atoms, count);
        for (std::int64_t k = 0; k < count; ++k) copy_record(get_record(atoms[k]), buffer + k * exchange_width());
    }

    void unpack(std::int32_t first, std::int32_t count, const float* buffer) override {
        stages_.check_unpack(first, count);
        for (std::int64_t k = 0; k < count; ++k) copy_record(buffer + k * exchange_width(), get_record(first + k));
    }

    void read_out(Site* sites, RemovalSite* removals, int threads) override {
        read_out_to(SiteView::from_arrays(sites, removals), threads);
    }

    /// Each atom's site overwrites its hidden values, which no other atom reads. The records' memory is then idle.
    std::optional<Readout> read_out_in_place(int threads) override {
        static_assert(lanes * sizeof(float) % sizeof(Site) == 0);
        static_assert(sizeof(Site) + sizeof(RemovalSite) <= 2 * lanes * sizeof(float));
        Site* const first = reinterpret_cast<Site*>(state_.hidden);
        const std::size_t stride_bytes = net_.hidden_stride() * sizeof(float);
        const SiteView sites{first, stride_bytes / sizeof(Site),
                             net_.has_removal_energy() ? reinterpret_cast<RemovalSite*>(first + 1) : nullptr,
                             stride_bytes};
        read_out_to(sites, threads);
        stages_ = {};
        return Readout{sites, records_.data(), records_.bytes()};
    }

    std::size_t memory_usage() const override {
        std::size_t bytes = context_.bytes() + sum_bytes(values_, records_, hidden_, summaries_);
        for (const auto* list : {&shells_, &staging_shells_})
            for (const auto& buffer : *list) bytes += buffer.bytes();
        return bytes;
    }

private:
    void read_out_to(SiteView sites, int threads) {
        stages_.check_embedded();
        context_.set_thread_count(threads);
        context_.thread_pool.run(context_.count_chunks(), [&](std::int64_t chunk, int thread) {
            context_.kernels.read_out(context_.make_job(thread), context_.get_chunk(chunk), net_, state_,
                                      shells_[chunk].data(), sites);
        });
    }

    void embed_chunk(std::int64_t chunk, int thread) {
        // The shells' total size is unknown in advance, so they are staged in a large buffer and then copied.
        Buffer<std::int32_t>&staging = staging_shells_[thread], &stored = shells_[chunk];
        std::int64_t size = -1;
        for (std::size_t capacity = std::max<std::size_t>(staging.capacity(), 32 * KernelContext::chunk_atoms);
             size < 0; capacity *= 2)
            size = context_.kernels.embed(context_.make_job(thread), context_.get_chunk(chunk), net_, state_,
                                          staging.reserve(capacity), capacity);
        if (stored.capacity() < std::size_t(size + shell_overrun)) stored.reserve(size + size / 32 + shell_overrun);
        std::fill_n(std::copy_n(staging.data(), size, stored.data()), shell_overrun, 0);
    }

    float* get_record(std::int64_t atom) const {
        return state_.records + std::int64_t{context_.bins.sorted_index()[atom]} * exchange_width();
    }

    void copy_record(const float* from, float* to) const { std::memcpy(to, from, exchange_width() * sizeof(float)); }

    TwoHopNetwork net_;
    TwoHopState state_{};
    Buffer<float> records_, hidden_;
    Buffer<std::int32_t> summaries_;
    std::vector<Buffer<std::int32_t>> shells_, staging_shells_; ///< by chunk, and by thread
};

/// A one-hop network needs no message passing, so all of it runs in `read_out`.
class CpuDeepSets final : public CpuEvaluator {
public:
    CpuDeepSets(const Model& model, const Deformation& deformation) : CpuEvaluator(model) {
        std::vector<float> values;
        net_ = pack_deepsets(model, deformation, values);
        net_.values = store_values(values);
    }

    int exchange_width() const override { return 0; }

    void embed(const AtomView& atoms, int threads) override {
        bin(atoms, threads);
        stages_.end_embed(atoms.owned, atoms.total);
    }

    void pack(const std::int32_t*, std::int32_t, float*) override {}
    void unpack(std::int32_t, std::int32_t, const float*) override {}

    void read_out(Site* sites, RemovalSite*, int threads) override {
        stages_.check_embedded();
        context_.set_thread_count(threads);
        context_.thread_pool.run(context_.count_chunks(), [&](std::int64_t chunk, int thread) {
            context_.kernels.evaluate_deepsets(context_.make_job(thread), context_.get_chunk(chunk), net_, sites);
        });
    }

    std::size_t memory_usage() const override { return context_.bytes() + values_.bytes(); }

private:
    DeepSetsNetwork net_;
};

} // namespace

std::unique_ptr<Evaluator> make_cpu_two_hop(const Model& model) { return std::make_unique<CpuTwoHop>(model); }

std::unique_ptr<Evaluator> make_cpu_deepsets(const Model& model, const Deformation& deformation) {
    return std::make_unique<CpuDeepSets>(model, deformation);
}

} // namespace vacform
