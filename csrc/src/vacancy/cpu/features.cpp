#include "geometry/limits.hpp"
#include "vacancy/backends.hpp"
#include "vacancy/cpu/kernel_context.hpp"
#include "vacancy/feature_plan.hpp"
#include "vacform/error.hpp"

#include <numeric>

namespace vacform {
namespace {

std::vector<Request> make_sorted_requests(const Bins& bins, const std::int32_t* sites, std::int32_t count) {
    std::vector<Request> requests(count);
    for (std::int32_t row = 0; row < count; ++row) requests[row] = {bins.sorted_index()[sites[row]], row};
    std::sort(requests.begin(), requests.end(), [](Request a, Request b) { return a.sorted_index < b.sorted_index; });
    return requests;
}

class CpuFeatureBuilder final : public FeatureBuilder {
public:
    explicit CpuFeatureBuilder(const FeatureSpec& spec) : plan_(spec, HostMemory::allocate, HostMemory::release) {}

    void bin(const AtomView& atoms, int threads) override {
        owned_ = -1;
        context_.set_thread_count(threads);
        context_.bins.build(atoms, plan_.parameters.validity.cutoff, plan_.parameters.species_count,
                            context_.thread_pool);
        owned_ = atoms.owned;
    }

    std::vector<Array> rows(const std::int32_t* sites, std::int32_t count, int threads) override {
        check_sites(sites, count, owned_);
        context_.set_thread_count(threads);
        const std::vector<Request> requests = make_sorted_requests(context_.bins, sites, count);
        const auto run = [&](auto kernel, const auto&... arguments) {
            context_.thread_pool.run_ranges(count, 256, [&](std::int64_t begin, std::int64_t end, int thread) {
                kernel(context_.make_job(thread), Requests{requests.data() + begin, requests.data() + end},
                       arguments...);
            });
        };

        std::int32_t* counts = counts_.reserve(count);
        run(context_.kernels.count_neighbours, plan_.parameters.listed_cutoff, counts);
        FeatureRows rows{};
        rows.sites = sites;
        rows.slots = std::accumulate(counts, counts + count, 1, [](int a, int b) { return std::max(a, b); });
        std::vector<Array> arrays = plan_.make_arrays(count, rows);
        const bool two_hop = plan_.architecture == Architecture::two_hop;
        run(two_hop ? context_.kernels.compute_two_hop_features : context_.kernels.compute_deepsets_features,
            plan_.parameters, rows);
        return arrays;
    }

private:
    FeaturePlan plan_;
    KernelContext context_;
    Buffer<std::int32_t> counts_;
    std::int32_t owned_ = -1;
};

} // namespace

std::unique_ptr<FeatureBuilder> make_cpu_feature_builder(const FeatureSpec& spec) {
    return std::make_unique<CpuFeatureBuilder>(spec);
}

Pairs find_neighbour_pairs(const AtomView& atoms, double cutoff) {
    check_cutoff(cutoff);
    KernelContext context;
    context.set_thread_count(1);
    context.bins.build(atoms, cutoff, 1, context.thread_pool);
    std::vector<std::int32_t> sites(atoms.owned), counts(atoms.owned);
    std::iota(sites.begin(), sites.end(), 0);
    const std::vector<Request> sorted = make_sorted_requests(context.bins, sites.data(), atoms.owned);
    const Requests requests{sorted.data(), sorted.data() + sorted.size()};
    context.kernels.count_neighbours(context.make_job(0), requests, static_cast<float>(cutoff), counts.data());

    Pairs pairs;
    std::vector<std::int64_t> offsets;
    for (std::int32_t atom = 0; atom < atoms.owned; ++atom) {
        offsets.push_back(static_cast<std::int64_t>(pairs.centre.size()));
        pairs.centre.insert(pairs.centre.end(), counts[atom], atom);
    }
    pairs.neighbour.resize(pairs.centre.size());
    context.kernels.list_neighbours(context.make_job(0), requests, static_cast<float>(cutoff), offsets.data(),
                                    pairs.neighbour.data());
    return pairs;
}

} // namespace vacform
