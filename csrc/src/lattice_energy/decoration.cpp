#include "lattice_energy/decoration.hpp"

#include "simd/vector_path.hpp"
#include "vacform/error.hpp"

#include <algorithm>
#include <numeric>

namespace vacform::lattice_energy {
namespace {

const lattice::SiteGrid& validate_grid(const lattice::SiteGrid& grid, const LocalModel& model) {
    if (grid.kind() != model.kind)
        fail("the model is for ", get_kind_name(model.kind), ", not ", get_kind_name(grid.kind()));
    return grid;
}

} // namespace

Decoration::Decoration(std::shared_ptr<const LocalModel> model, const lattice::SiteGrid& grid,
                       std::vector<std::uint8_t> species)
    : model_(std::move(model)), environment_(validate_grid(grid, *model_), model_->environment),
      cluster_stencil_(grid, model_->cluster_sites), kernel_(VACFORM_SELECT_FOR_PATH(compute_site_energies)),
      species_(std::move(species)),
      gathered_(std::max(2 * environment_.size() * environment_.size(), cluster_stencil_.size())),
      networks_(grid.size()), workspace_(workspace_size), trial_(2 * environment_.size()), affected_(trial_.size()) {
    const int elements = model_->network.elements;
    if (species_.size() != networks_.size() || *std::max_element(species_.begin(), species_.end()) >= elements)
        fail("each of the ", grid.size(), " sites needs one of the model's ", elements, " species");

    // In a small cell a cluster can include images of the centre, and then occurs among the terms once for each.
    std::vector<std::int32_t> sites(cluster_stencil_.size());
    cluster_stencil_.write_sites(0, sites.data());
    for (int size = 1; size <= max_cluster_sites; ++size)
        for (const Term& term : model_->terms[size]) {
            const auto copies = std::count_if(term.sites.begin(), term.sites.begin() + size,
                                              [&](std::uint8_t index) { return sites[index] == 0; });
            site_weights_[size].push_back(1.0f / static_cast<float>(size));
            image_weights_[size].push_back(1.0f / static_cast<float>(copies));
        }

    starts_.resize(elements + 1);
    for (const std::uint8_t each : species_) ++starts_[each + 1];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    sorted_.resize(species_.size());
    std::vector<std::int32_t> next = starts_;
    const auto batch_size = static_cast<std::int32_t>(affected_.size());
    for (std::int32_t site = 0; site < grid.size(); ++site) {
        sorted_[next[species_[site]]++] = affected_[site % batch_size] = site;
        if (site % batch_size == batch_size - 1 || site == grid.size() - 1)
            evaluate_networks(affected_.data(), site % batch_size + 1, &networks_[site - site % batch_size]);
    }
}

void Decoration::restore(std::vector<std::int32_t> sorted_sites, double total_energy) {
    const std::size_t site_count = species_.size();
    if (sorted_sites.size() != site_count)
        fail("sorted_sites has ", sorted_sites.size(), " elements, expected ", site_count);
    std::vector<bool> is_listed(site_count);
    for (std::size_t index = 0; index < site_count; ++index) {
        const auto site = static_cast<std::size_t>(sorted_sites[index]);
        if (site >= site_count || is_listed[site] || species_[site] != species_[sorted_[index]])
            fail("sorted_sites[", index, "] is ", sorted_sites[index],
                 ", expected each site once, in order of species");
        is_listed[site] = true;
    }
    sorted_ = std::move(sorted_sites);
    energy_ = total_energy;
}

void Decoration::evaluate_networks(const std::int32_t* sites, int count, float* energies) {
    for (int row = 0; row < count; ++row)
        environment_.gather(sites[row], species_.data(), &gathered_[row * environment_.size()]);
    kernel_(model_->network, gathered_.data(), count, workspace_.data(), energies);
}

template <int Size>
double Decoration::sum_terms(const std::uint8_t* neighbour_species, const Weights& weights) const {
    const int elements = model_->network.elements;
    const float *values = model_->values.data(), *weight = weights[Size].data();
    double total = 0;
    for (const Term& term : model_->terms[Size]) {
        int index = 0;
        for (int k = 0; k < Size; ++k) index = index * elements + neighbour_species[term.sites[k]];
        total += *weight++ * values[term.table + index];
    }
    return total;
}

double Decoration::sum_clusters(std::int32_t site, const Weights& weights) {
    std::uint8_t* neighbour_species = gathered_.data();
    cluster_stencil_.gather(site, species_.data(), neighbour_species);
    return sum_terms<1>(neighbour_species, weights) + sum_terms<2>(neighbour_species, weights) +
           sum_terms<3>(neighbour_species, weights) + sum_terms<4>(neighbour_species, weights);
}

std::vector<double> Decoration::compute_site_energies() {
    std::vector<double> energies(species_.size());
    for (std::size_t site = 0; site < energies.size(); ++site)
        energies[site] = networks_[site] + sum_clusters(static_cast<std::int32_t>(site), site_weights_);
    return energies;
}

double Decoration::energy() {
    if (!energy_) {
        const std::vector<double> energies = compute_site_energies();
        energy_ = std::accumulate(energies.begin(), energies.end(), 0.0);
    }
    return *energy_;
}

/// Swaps two sites' species and returns the change of energy. `trial_` gets the networks of the sites in `affected_`.
double Decoration::exchange_species(std::int32_t one, std::int32_t other) {
    double change = 0;
    for (const auto& [site, new_species] : {std::pair(one, species_[other]), std::pair(other, species_[one])}) {
        change -= sum_clusters(site, image_weights_);
        species_[site] = new_species;
        change += sum_clusters(site, image_weights_);
    }
    affected_.resize(trial_.size());
    environment_.write_sites(one, affected_.data());
    environment_.write_sites(other, affected_.data() + environment_.size());
    std::sort(affected_.begin(), affected_.end());
    affected_.erase(std::unique(affected_.begin(), affected_.end()), affected_.end());
    for (const std::int32_t site : affected_) __builtin_prefetch(&networks_[site]);
    evaluate_networks(affected_.data(), static_cast<int>(affected_.size()), trial_.data());
    for (std::size_t k = 0; k < affected_.size(); ++k) change += double{trial_[k]} - networks_[affected_[k]];
    return change;
}

Averages Decoration::swap(std::int64_t trials, double thermal_energy, Random& random) {
    const auto count = static_cast<std::int32_t>(species_.size());
    if (species_[sorted_.front()] == species_[sorted_.back()]) fail("all atoms are of one element, so none can swap");
    if (trials < 1 || !(thermal_energy >= 0))
        fail("a run needs at least one trial and kT >= 0, not ", trials, " trials and ", thermal_energy, " eV");
    const double start = energy();
    double energy_change = 0, sum = 0, squares = 0, accepted = 0;
    for (std::int64_t trial = 0; trial < trials; ++trial) {
        // An index of `sorted_` keeps its species, so the proposal distribution is symmetric.
        const std::int32_t first = random.draw_index(count), low = starts_[species_[sorted_[first]]];
        const std::int32_t same_species_count = starts_[species_[sorted_[first]] + 1] - low,
                           drawn = random.draw_index(count - same_species_count);
        std::int32_t &one = sorted_[first], &other = sorted_[drawn < low ? drawn : drawn + same_species_count];
        const double change = exchange_species(one, other);
        if (change <= 0 || random.draw_uniform() < std::exp(-change / thermal_energy)) {
            for (std::size_t k = 0; k < affected_.size(); ++k) networks_[affected_[k]] = trial_[k];
            std::swap(one, other);
            energy_change += change, ++accepted;
        } else {
            std::swap(species_[one], species_[other]);
        }
        sum += energy_change, squares += energy_change * energy_change;
    }
    energy_ = start + energy_change;
    const auto n = static_cast<double>(trials);
    return {start + sum / n, std::max(0.0, squares / n - sum * sum / (n * n)), accepted / n};
}

} // namespace vacform::lattice_energy
