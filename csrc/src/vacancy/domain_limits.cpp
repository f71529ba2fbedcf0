#include "vacancy/domain_limits.hpp"

#include "io/json.hpp"
#include "vacform/error.hpp"

#include <algorithm>

namespace vacform {
namespace {

// Relative to the unstrained spacing.
constexpr double strain_tolerance = 0.005; // for the lattice constant's variation between cells, and for rounding
constexpr double hcp_tolerance = 0.03;     // the metadata has no c/a, so a deviation from the ideal one reads as strain
constexpr double stretch_band = 0.04, spacing_band = 0.015; // of `StrainClass::near_inside`: about 2 sd at 900 K
constexpr double max_shell_radius = 1.55;
// The coefficient of variation of r² in a regular shell, with and without a gap to the next shell. It is about 0.11 at
// 900 K. The 10-fold coordinated lattice on the Bain path has 0.15 and no gap, but the sum of r rᵀ of unstrained FCC.
constexpr double max_length_variations[2] = {0.19, 0.115};

Interval read_interval(const Json& json) {
    const auto& items = json.items();
    if (items.size() != 2 || !(items[0].number() >= 0 && items[0].number() <= items[1].number()))
        fail("the domain's '", json.name(), "' must be two numbers [low, high] with 0 <= low <= high");
    return {items[0].number(), items[1].number()};
}

/// Whether every training set came from a recipe. Imported frames need not state their F.
bool has_only_recipe_data(const Json& metadata) {
    if (!metadata.has("provenance") || !metadata["provenance"].has("data")) return false;
    const auto& datasets = metadata["provenance"]["data"].items();
    return std::all_of(datasets.begin(), datasets.end(), [](const Json& dataset) { return dataset.has("recipe"); });
}

MomentRange make_moment_range(const StrainLimits& limits, double stretch_margin, double spacing_margin) {
    const auto to_moment = [&](double stretch, int power) {
        return static_cast<float>(std::pow(limits.unstrained_moment * std::pow(std::max(stretch, 0.0), 2), power));
    };
    return {to_moment(limits.bounds[0] + stretch_margin, 1), to_moment(limits.bounds[1] - stretch_margin, 1),
            to_moment(limits.bounds[2] + spacing_margin, 3), to_moment(limits.bounds[3] - spacing_margin, 3)};
}

void read_strain_ranges(const Json& metadata, const Geometry& geometry, DomainLimits& limits) {
    const Json& domain = metadata["domain"];
    for (const char* key : {"lattice", "spacing", "spacing_range", "stretch_range"})
        if (!domain.has(key)) return;
    const std::string& lattice = domain["lattice"].text();
    if (lattice != "fcc" && lattice != "bcc" && lattice != "hcp")
        fail("the domain's 'lattice' must be fcc, bcc or hcp, not '", lattice, "'");
    const double spacing = domain["spacing"].number();
    if (!(spacing > 0.1 && spacing < 100)) fail("the domain's 'spacing' must be from 0.1 to 100 Å, not ", spacing);
    limits.spacing = read_interval(domain["spacing_range"]);
    limits.stretch = read_interval(domain["stretch_range"]);
    if (limits.stretch.low == 1 && limits.stretch.high == 1 && !has_only_recipe_data(metadata))
        limits.stretch = {0, 10};

    const bool is_bcc = lattice == "bcc";
    const double min_spacing = limits.spacing.low / spacing, max_spacing = limits.spacing.high / spacing;
    const double stretch_tolerance = lattice == "hcp" ? hcp_tolerance : strain_tolerance;
    StrainLimits& strain = limits.strain;
    strain.shell_size = is_bcc ? 14 : 12;
    const double listed_cutoff = geometry.shell_cutoff > 0 ? geometry.shell_cutoff : geometry.cutoff;
    strain.radius = static_cast<float>(std::min(listed_cutoff, max_shell_radius * spacing));
    strain.shell_edge = std::min(strain.radius, static_cast<float>((is_bcc ? 1.394 : 1.207) * spacing));
    strain.spacing = static_cast<float>(spacing);
    strain.unstrained_moment = static_cast<float>((is_bcc ? 16.0 / 3 : 4.0) * spacing * spacing);
    const double unstrained_variation = is_bcc ? 0.14 : 0; // BCC's shell has two bond lengths
    strain.gap_edge = std::min(strain.radius, static_cast<float>((is_bcc ? 1.48 : 1.29) * spacing));
    for (int k = 0; k < 2; ++k)
        strain.max_fourth_power_ratios[k] = static_cast<float>(
            (1 + std::pow(unstrained_variation, 2) + std::pow(max_length_variations[k], 2)) / strain.shell_size);
    // The spacing also varies with the composition, which the training stretches do not include.
    strain.bounds[0] = static_cast<float>(std::min(limits.stretch.low, min_spacing) - stretch_tolerance);
    strain.bounds[1] = static_cast<float>(std::max(limits.stretch.high, max_spacing) + stretch_tolerance);
    strain.bounds[2] = static_cast<float>(min_spacing - strain_tolerance);
    strain.bounds[3] = static_cast<float>(max_spacing + strain_tolerance);
    strain.inner = make_moment_range(strain, stretch_band, spacing_band);
    strain.outer = make_moment_range(strain, 0, 0);
}

} // namespace

DomainLimits DomainLimits::parse(const Metadata& metadata) {
    DomainLimits limits;
    const Json json = Json::parse(metadata.text, "metadata");
    if (!is_vacancy_architecture(metadata.architecture) || !json.has("domain")) return limits;
    if (json["domain"].has("fraction_ranges"))
        for (const std::string& element : metadata.elements)
            limits.fractions.push_back(read_interval(json["domain"]["fraction_ranges"][element]));
    read_strain_ranges(json, metadata.geometry, limits);
    return limits;
}

} // namespace vacform
