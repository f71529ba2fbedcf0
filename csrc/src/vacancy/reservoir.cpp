#include "vacancy/reservoir.hpp"

#include "vacform/error.hpp"

#include <algorithm>
#include <array>

namespace vacform {
namespace {

constexpr std::int64_t low_mask = 0xffffffff;
constexpr double max_chemical_potential = 1e4; // eV

void check_chemical_potential(const std::string& element, double value) {
    if (!(std::abs(value) <= max_chemical_potential))
        fail("the chemical potential of ", element, " must be a number of eV from ", -max_chemical_potential, " to ",
             max_chemical_potential, ", not ", value);
}

void check_reservoir(const Reservoir& reservoir, const std::vector<std::string>& elements) {
    if (reservoir.chemical_potentials.size() != elements.size())
        fail("the reservoir has ", reservoir.chemical_potentials.size(), " chemical potentials, expected ",
             elements.size());
    for (std::size_t species = 0; species < elements.size(); ++species)
        if (const double value = reservoir.chemical_potentials[species]; !std::isnan(value))
            check_chemical_potential(elements[species], value);
    if (!(std::abs(reservoir.pressure_GPa) <= 1e4 && std::abs(reservoir.atomic_volume) <= 1e4))
        fail("the reservoir's pressure_GPa and atomic_volume must be at most 10000 in magnitude, not ",
             reservoir.pressure_GPa, " and ", reservoir.atomic_volume);
    if (!(reservoir.signal_fraction >= 0 && reservoir.signal_fraction <= 1))
        fail("the reservoir's signal_fraction must be from 0 to 1, not ", reservoir.signal_fraction);
}

} // namespace

Reference parse_reference(const std::string& name) {
    if (name == "sample") return Reference::sample;
    if (name == "local") return Reference::local;
    fail("unknown reference '", name, "': the choices are sample and local");
}

void require_removal_energy(const Metadata& metadata, const std::string& feature) {
    if (!metadata.has_removal_energy)
        fail(feature, " needs a model that predicts removal energies, and ", metadata.name,
             " does not: retrain it as a two-hop network with this release, or use a model such as CoCrFeNi");
}

Reference ReferenceOptions::resolve(const Metadata& metadata) const {
    const auto& elements = metadata.elements;
    if (!chemical_potentials.empty() || reservoir) {
        const std::string feature = reservoir ? "setting a reservoir" : "setting chemical potentials";
        require_removal_energy(metadata, feature);
        if (reference == Reference::local) fail(feature, " implies the reference 'sample', not 'local': omit one");
    }
    if (reference == Reference::sample) require_removal_energy(metadata, "the reference 'sample'");
    for (const auto& [element, value] : chemical_potentials) {
        if (!std::count(elements.begin(), elements.end(), element))
            fail("a chemical potential is given for '", element, "', but the elements of the model ", metadata.name,
                 " are ", join_items(elements));
        check_chemical_potential(element, value);
    }
    if (reservoir) check_reservoir(*reservoir, elements);
    return reference.value_or(metadata.has_removal_energy ? Reference::sample : Reference::local);
}

void ReservoirSums::add_to(std::int64_t* totals) const {
    for (const std::int64_t sum : sums_) {
        *totals++ += sum >> 32;
        *totals++ += sum & low_mask;
    }
}

Reservoir ReservoirSums::compute_reservoir(const std::int64_t* totals, std::size_t species_count) {
    std::vector<std::array<double, term_count>> by_species(species_count);
    std::array<double, term_count> all{};
    for (auto& sums : by_species)
        for (int k = 0; k < term_count; ++k, totals += 2) {
            // The carry is propagated first, because the split into the two parts depends on the partition.
            sums[k] = static_cast<double>(totals[0] + (totals[1] >> 32)) + (totals[1] & low_mask) / scale;
            all[k] += sums[k];
        }

    Reservoir reservoir{std::vector<double>(species_count, NAN)};
    if (all[weight] == 0) return reservoir;
    reservoir.pressure_GPa = all[pressure_sum] / all[weight];
    reservoir.atomic_volume = all[volume_sum] / all[weight];
    const double pressure = reservoir.pressure_GPa * eV_per_GPa_A3;
    // The sum of w δ², where δ = enthalpy - (a + pressure v).
    double squared_shift = all[aa_sum] + pressure * (2 * all[av_sum] + pressure * all[vv_sum]);
    for (std::size_t species = 0; species < species_count; ++species) {
        const auto& sums = by_species[species];
        if (sums[weight] == 0) continue;
        const double enthalpy = (sums[a_sum] + sums[work_sum]) / sums[weight];
        reservoir.chemical_potentials[species] = enthalpy - pressure * reservoir.atomic_volume;
        squared_shift += enthalpy * (enthalpy * sums[weight] - 2 * (sums[a_sum] + pressure * sums[v_sum]));
    }
    reservoir.signal_fraction =
        shrinkage::compute_signal_fraction(all[noise_sum] / all[weight], squared_shift / all[weight]);
    return reservoir;
}

ReservoirShift::ReservoirShift(const Reservoir& reservoir)
    : pressure_(static_cast<float>(reservoir.pressure_GPa * eV_per_GPa_A3)),
      signal_fraction_(static_cast<float>(reservoir.signal_fraction)) {
    const double work = reservoir.pressure_GPa * eV_per_GPa_A3 * reservoir.atomic_volume;
    for (const double value : reservoir.chemical_potentials) enthalpies_.push_back(static_cast<float>(value + work));
}

} // namespace vacform
