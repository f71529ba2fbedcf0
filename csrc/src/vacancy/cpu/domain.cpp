#include "vacform/domain.hpp"

#include "vacancy/cpu/kernel_context.hpp"
#include "vacancy/domain_limits.hpp"
#include "vacancy/reservoir.hpp"
#include "vacform/error.hpp"

#include <iomanip>
#include <numeric>

namespace vacform {
namespace {

// A composition's excess is the Euclidean distance of its atomic fractions from their ranges. It shifts the chemical
// potentials, and so every energy, by up to about `energy_per_excess`. A shift of one sigma is tolerated.
constexpr double energy_per_excess = 0.4; // eV
constexpr double min_composition_tolerance = 0.05, max_composition_tolerance = 0.1;
constexpr double sigma_unit = 1e-6; // eV
constexpr std::int64_t sites_per_task = ReservoirSums::max_site_count;
constexpr int prefetch_distance = 16; // in sites, whose stride may be too long for the hardware prefetcher

/// The layout of `SampleSums`. "Accepted" sites pass every check of their own local environment.
enum SumIndex : std::size_t {
    site_count,
    accepted_site_count,
    accepted_sigma_sum,
    near_inside_count, ///< of accepted sites only
    near_outside_count,
    outside_count,
    bound_counts,                         ///< by `StrainBound`, over the near-outside and outside sites
    bound_value_sums = bound_counts + 4,  ///< likewise
    species_counts = bound_value_sums + 4 ///< by species, over all atoms; the totals of `ReservoirSums` follow
};

/// An evaluator's workspace can split a site's records over two cache lines.
__attribute__((always_inline)) inline void prefetch_site(const SiteView& sites, std::int64_t atom) {
    __builtin_prefetch(&sites[atom]);
    if (sites.first_removal) __builtin_prefetch(&sites.get_removal(atom).noise_variance);
}

std::int64_t count_atoms(const SampleSums& counts) {
    return std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
}

double compute_excess(const std::vector<Interval>& ranges, const SampleSums& counts) {
    const auto total = static_cast<double>(count_atoms(counts));
    double square = 0;
    for (std::size_t k = 0; k < ranges.size() && total > 0; ++k) {
        const double fraction = static_cast<double>(counts[k]) / total;
        square += std::pow(fraction - std::clamp(fraction, ranges[k].low, ranges[k].high), 2);
    }
    return std::sqrt(square);
}

std::string format_number(double value, int decimals) {
    std::ostringstream text;
    text << std::fixed << std::setprecision(decimals) << value;
    return text.str();
}

std::string format_range(const Interval& range, int decimals, double scale = 1) {
    const std::string low = format_number(scale * range.low, decimals);
    const std::string high = format_number(scale * range.high, decimals);
    return low == high ? low : low + " to " + high;
}

} // namespace

struct DomainCheck::State {
    Metadata metadata;
    ReferenceOptions options;
    Reference reference;
    Reservoir reservoir;
    DomainLimits limits;
    std::string deformation_reason; ///< not empty if the given deformation is beyond the ranges
    KernelContext context;
    Buffer<StrainStatus> statuses;

    std::size_t get_reservoir_offset() const { return species_counts + metadata.elements.size(); }

    void update_reservoir(const SampleSums& totals) {
        const auto& elements = metadata.elements;
        Reservoir updated = ReservoirSums::compute_reservoir(&totals[get_reservoir_offset()], elements.size());
        if (const auto& given = options.chemical_potentials; !given.empty()) {
            std::vector<std::string> missing;
            for (std::size_t species = 0; species < elements.size(); ++species) {
                const auto entry = given.find(elements[species]);
                updated.chemical_potentials[species] = entry == given.end() ? NAN : entry->second;
                if (entry == given.end() && totals[species_counts + species] > 0) missing.push_back(elements[species]);
            }
            if (!missing.empty())
                fail("the given chemical potentials lack ", join_items(missing),
                     ": give one for each of the sample's elements, or none");
            updated.signal_fraction = 1;
        }
        reservoir = std::move(updated);
    }

    std::string describe_strain(int bound_index, double value) const {
        const bool is_stretch = bound_index <= static_cast<int>(StrainBound::max_stretch);
        return (is_stretch ? "a principal stretch of " + format_number(value, 3)
                           : "the volume of a nearest-neighbour distance of " +
                                 format_number(value * limits.strain.spacing, 3) + " Angstrom") +
               ", and the model " + metadata.name + " was trained on " +
               format_range(is_stretch ? limits.stretch : limits.spacing, 3) +
               ". Check the lattice constant and the strain, or train a model on this strain";
    }

    void check_deformation(const std::array<double, 9>& matrix) {
        SymmetricTensor<float> moment;
        for (int row = 0; row < 9; row += 3)
            moment.add({float(matrix[row]), float(matrix[row + 1]), float(matrix[row + 2])}, 1.0f);
        float values[4];
        compute_stretches(moment, 1, values);
        for (int k = 0; k < 4; ++k)
            if (k % 2 ? values[k] > limits.strain.bounds[k] : values[k] < limits.strain.bounds[k])
                deformation_reason = "The given deformation has " + describe_strain(k, values[k]);
    }

    /// Returns "" if the composition of all atoms passes. That of the accepted sites would be biased toward the ranges,
    /// because the network rejects the sites of a majority element more often.
    std::string check_composition(const SampleSums& totals) const {
        const auto& elements = metadata.elements;
        const SampleSums all(totals.begin() + species_counts, totals.begin() + get_reservoir_offset());
        const auto accepted_count = static_cast<double>(totals[accepted_site_count]);
        const double mean_sigma = sigma_unit * totals[accepted_sigma_sum] / std::max(accepted_count, 1.0);
        const double resolution = 1.0 / std::max<std::int64_t>(count_atoms(all), 1); // one atom's fraction
        const double tolerance = std::clamp(std::max(mean_sigma / energy_per_excess, resolution),
                                            min_composition_tolerance, max_composition_tolerance);
        if (compute_excess(limits.fractions, all) <= tolerance) return "";

        std::vector<std::string> actual, expected;
        for (std::size_t k = 0; k < elements.size(); ++k) {
            actual.push_back(format_number(100.0 * all[k] / count_atoms(all), 1) + "% " + elements[k]);
            expected.push_back(format_range(limits.fractions[k], 1, 100) + "% " + elements[k]);
        }
        return "The sample has " + join_items(actual) + ", and the model " + metadata.name + " was trained on " +
               join_items(expected) + ". Check the elements, or use or train a model for this composition";
    }
};

DomainCheck::DomainCheck(const Metadata& metadata, const Deformation& deformation) : state_(std::make_unique<State>()) {
    state_->metadata = metadata;
    set_reference({});
    state_->limits = DomainLimits::parse(metadata);
    if (deformation && state_->limits.strain.shell_size > 0) state_->check_deformation(*deformation);
}

DomainCheck::DomainCheck(DomainCheck&&) noexcept = default;
DomainCheck& DomainCheck::operator=(DomainCheck&&) noexcept = default;
DomainCheck::~DomainCheck() = default;

void DomainCheck::set_reference(const ReferenceOptions& options) {
    state_->reference = options.resolve(state_->metadata);
    state_->options = options;
}

Reference DomainCheck::get_reference() const { return state_->reference; }
const Reservoir& DomainCheck::get_reservoir() const { return state_->reservoir; }

void DomainCheck::classify_strains(const AtomView& atoms, SiteView sites, int threads) {
    const StrainLimits& limits = state_->limits.strain;
    if (limits.shell_size == 0) return;
    KernelContext& context = state_->context;
    context.set_thread_count(threads);
    context.bins.build(atoms, limits.radius, static_cast<int>(state_->metadata.elements.size()), context.thread_pool);
    StrainStatus* statuses = state_->statuses.reserve(atoms.owned);
    context.thread_pool.run(context.count_chunks(), [&](std::int64_t chunk, int thread) {
        context.kernels.classify_strains(context.make_job(thread), context.get_chunk(chunk), limits, statuses);
    });
    for (std::int32_t atom = 0; atom < atoms.owned; ++atom) sites[atom].answered |= statuses[atom].bits;
}

SampleSums DomainCheck::reduce_sites(SiteView sites, const std::int32_t* species, std::int32_t count, int threads) {
    const std::size_t species_count = state_->metadata.elements.size(), offset = state_->get_reservoir_offset();
    const std::size_t reservoir_species_count = state_->metadata.has_removal_energy ? species_count : 0;
    const std::size_t size = offset + ReservoirSums::count_totals(reservoir_species_count);
    ThreadPool& thread_pool = state_->context.thread_pool;
    thread_pool.set_thread_count(threads);
    std::vector<SampleSums> thread_sums(threads, SampleSums(size + 16)); // padded against false sharing
    thread_pool.run_ranges(count, sites_per_task, [&](std::int64_t begin, std::int64_t end, int thread) {
        std::int64_t* const sums = thread_sums[thread].data();
        std::int64_t sigma_sum = 0, near_inside = 0, accepted = 0;
        ReservoirSums reservoir_sums(reservoir_species_count);
        const std::size_t summed_species_count = sites.first_removal ? reservoir_species_count : 0;
        for (std::int64_t atom = begin; atom < end; ++atom) {
            if (atom + prefetch_distance < end) prefetch_site(sites, atom + prefetch_distance);
            const Site site = sites[atom];
            const StrainStatus status{site.answered};
            const StrainClass kind = status.get_class();
            const bool is_accepted = (site.answered & 1) && kind != StrainClass::outside;
            if (static_cast<std::size_t>(species[atom]) < species_count) ++sums[species_counts + species[atom]];
            if (is_accepted) sigma_sum += static_cast<std::int64_t>(minimum(site.sigma, 1.0f) * float(1 / sigma_unit));
            if (is_accepted && static_cast<std::size_t>(species[atom]) < summed_species_count)
                reservoir_sums.add(site, sites.get_removal(atom), species[atom]);
            accepted += is_accepted;
            near_inside += is_accepted && kind == StrainClass::near_inside;
            if (kind < StrainClass::near_outside) continue;
            ++sums[kind == StrainClass::outside ? outside_count : near_outside_count];
            ++sums[bound_counts + status.get_bound_index()];
            sums[bound_value_sums + status.get_bound_index()] += status.get_quantised_value();
        }
        sums[accepted_site_count] += accepted;
        sums[accepted_sigma_sum] += sigma_sum;
        sums[near_inside_count] += near_inside;
        reservoir_sums.add_to(sums + offset);
    });
    SampleSums totals(size);
    for (const SampleSums& sums : thread_sums)
        std::transform(totals.begin(), totals.end(), sums.begin(), totals.begin(), std::plus{});
    totals[site_count] = count;
    return totals;
}

std::string DomainCheck::finish_sites(const SampleSums& totals, SiteView sites, const std::int32_t* species,
                                      std::int32_t count, int threads) {
    if (state_->metadata.has_removal_energy) state_->update_reservoir(totals);
    const bool shifts = sites.first_removal && state_->reference == Reference::sample;
    std::string reason = state_->deformation_reason;
    const std::string composition_reason = state_->check_composition(totals);
    // A single site near a limit cannot distinguish strain from thermal noise, so all such sites are rejected if two
    // thirds of the sites that are not clearly inside are beyond a limit.
    const bool rejects_near = totals[near_outside_count] + totals[outside_count] > 2 * totals[near_inside_count];
    const bool rejects_all = !reason.empty() || !composition_reason.empty();
    const std::int64_t accepted_count = totals[accepted_site_count];

    // `near_inside_count` omits the sites that are not accepted, so every site must be accepted to skip this pass.
    if (sites.first_removal || rejects_all || accepted_count < totals[site_count] || totals[near_inside_count] ||
        totals[near_outside_count]) {
        const StrainClass first_rejected = rejects_near ? StrainClass::near_inside : StrainClass::outside;
        ThreadPool& thread_pool = state_->context.thread_pool;
        thread_pool.set_thread_count(threads);
        thread_pool.run_ranges(count, sites_per_task, [&](std::int64_t begin, std::int64_t end, int) {
            const ReservoirShift shift(state_->options.reservoir.value_or(state_->reservoir));
            for (std::int64_t atom = begin; atom < end; ++atom) {
                if (atom + prefetch_distance < end) prefetch_site(sites, atom + prefetch_distance);
                std::int32_t& answered = sites[atom].answered;
                answered = (answered & 1) && !rejects_all && StrainStatus{answered}.get_class() < first_rejected;
                if (sites.first_removal) bound_sigma(sites[atom], sites.get_removal(atom));
                if (shifts) shift.apply(sites[atom], sites.get_removal(atom), species[atom]);
            }
        });
    }
    if (!reason.empty()) return reason;
    if (!composition_reason.empty()) return composition_reason;

    const std::int64_t strained_count =
        totals[outside_count] + (rejects_near ? totals[near_outside_count] + totals[near_inside_count] : 0);
    if (strained_count == 0 || 2 * strained_count < totals[site_count] - accepted_count) return "";
    const auto counts = totals.begin() + bound_counts;
    const int bound_index = static_cast<int>(std::max_element(counts, counts + 4) - counts);
    const double mean = double(StrainStatus::value_unit) * totals[bound_value_sums + bound_index] / counts[bound_index];
    return "The local strain of " + std::to_string(strained_count) + " of the sample's " +
           std::to_string(totals[site_count]) + " sites is out of range: on average they have " +
           state_->describe_strain(bound_index, mean);
}

bool DomainCheck::is_composition_in_range(const std::int32_t* species, std::int32_t count) const {
    SampleSums counts(state_->metadata.elements.size());
    for (std::int32_t atom = 0; atom < count; ++atom)
        if (static_cast<std::size_t>(species[atom]) < counts.size()) ++counts[species[atom]];
    return compute_excess(state_->limits.fractions, counts) <= min_composition_tolerance;
}

bool DomainCheck::is_strain_in_range(const Site& site) {
    return StrainStatus{site.answered}.get_class() == StrainClass::inside;
}

void DomainCheck::finish_ideal_site(Site& site) {
    site.answered = (site.answered & 1) && StrainStatus{site.answered}.get_class() < StrainClass::near_outside;
}

} // namespace vacform
