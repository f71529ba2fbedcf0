#include "check/training_potential.hpp"

#include "check/recipe_potential.hpp"
#include "io/json.hpp"

#include "utils.h"

#include <fstream>
#include <iterator>

namespace vacform::plugin {
namespace {

constexpr const char* table_name = "fingerprints.json";

/// Returns null unless `json` is an object that has `key`.
const Json* find_member(const Json* json, const std::string& key) {
    return json && json->is_object() && json->has(key) ? &(*json)[key] : nullptr;
}

Strings read_strings(const Json& json) {
    if (!json.is_list()) return {json.text()};
    Strings strings;
    for (const Json& item : json.items()) strings.push_back(item.text());
    return strings;
}

std::vector<double> read_numbers(const Json& json) {
    std::vector<double> numbers;
    for (const Json& item : json.items()) numbers.push_back(item.number());
    return numbers;
}

Fingerprint read_fingerprint(const Json& json) {
    constexpr std::size_t max_atom_count = 256, max_scale_count = 16;
    constexpr double max_coordinate = 10, min_scale = 0.5, max_scale = 10;
    Fingerprint fingerprint;
    const std::vector<double> coordinates = read_numbers(json["positions"]);
    fingerprint.scales = read_numbers(json["scales"]);
    const auto is_valid = [](const std::vector<double>& values, std::size_t max_count, double min, double max) {
        return !values.empty() && values.size() <= max_count &&
               std::all_of(values.begin(), values.end(), [&](double value) { return value >= min && value <= max; });
    };
    if (coordinates.size() % 3 != 0 || !is_valid(coordinates, 3 * max_atom_count, -max_coordinate, max_coordinate))
        fail("'positions' must be the coordinates of 1 to ", max_atom_count, " atoms, within ", max_coordinate);
    if (!is_valid(fingerprint.scales, max_scale_count, min_scale, max_scale))
        fail("'scales' must be 1 to ", max_scale_count, " distances from ", min_scale, " to ", max_scale);
    for (std::size_t k = 0; k < coordinates.size(); k += 3)
        fingerprint.positions.push_back({coordinates[k], coordinates[k + 1], coordinates[k + 2]});

    for (const Json& entry : json["energies"].members()) {
        const auto& [elements, energies] = fingerprint.compositions.emplace_back(
            Fingerprint::Composition{LAMMPS_NS::utils::split_words(entry.name()), read_numbers(entry)});
        if (elements.empty() || energies.empty() || energies.size() > fingerprint.scales.size())
            fail("'energies' must map elements to 1 to ", fingerprint.scales.size(), " numbers, unlike '", entry.name(),
                 "'");
    }
    return fingerprint;
}

/// Returns nothing for imported labels, which have no recipe.
std::optional<RecipePotential> read_recipe_potential(const Json& dataset) {
    const Json* recipe = find_member(&dataset, "recipe");
    const Json* table = find_member(recipe, "potential");
    if (!table) return std::nullopt;
    RecipePotential potential;
    potential.elements = read_strings((*recipe)["elements"]);
    potential.pair_style = (*table)["pair_style"].text();
    potential.pair_coeffs = read_strings((*table)["pair_coeff"]);
    if (const Json* credit = find_member(table, "credit")) potential.credit = credit->text();
    const std::string arguments = potential.pair_style + " " + join_items(potential.pair_coeffs, " ");
    for (const Json& file : dataset["sha256"].members())
        if (arguments.find(file.name()) != std::string::npos) potential.checksums[file.name()] = file.text();
    return potential;
}

/// Equal for data sets of one potential. Without files, the coefficients themselves define it.
std::string get_identity(const RecipePotential& potential) {
    Strings checksums;
    for (const auto& file : potential.checksums) checksums.push_back(file.second);
    std::sort(checksums.begin(), checksums.end());
    return potential.normalise_style() + " " + join_items(checksums.empty() ? potential.pair_coeffs : checksums, " ");
}

std::string describe_potential(const RecipePotential& potential) {
    std::string text = "'pair_style " + potential.pair_style + "' with 'pair_coeff " +
                       join_items(potential.pair_coeffs, "', 'pair_coeff ") + "'";
    if (!potential.credit.empty()) text += " (" + potential.credit.substr(0, potential.credit.find(';')) + ")";
    std::replace_if(text.begin(), text.end(), [](unsigned char letter) { return std::iscntrl(letter); }, ' ');
    return text;
}

std::optional<Json> read_table(const std::string& models_directory) {
    std::ifstream file(models_directory + "/" + table_name);
    if (!file) return std::nullopt;
    return Json::parse({std::istreambuf_iterator<char>(file), {}}, table_name);
}

/// A data set whose fingerprint must be recomputed, on the clusters of `fingerprint`.
struct PendingFingerprint {
    std::size_t potential_index;
    RecipePotential potential;
    Fingerprint fingerprint;
};

class ProvenanceReader {
public:
    explicit ProvenanceReader(std::string models_directory) : models_directory_(std::move(models_directory)) {}

    void read_metadata(const Json& metadata) {
        if (const Json* spacing = find_member(find_member(&metadata, "domain"), "spacing"))
            spacing_ = spacing->number();
        const Json* provenance = find_member(&metadata, "provenance");
        if (!read_datasets(provenance, true)) {
            potentials.clear();
            pending.clear();
        }
        // A base model's data sets may have more elements. They count if they share a potential with the later ones.
        while ((provenance = find_member(find_member(provenance, "fine_tuned_from"), "provenance")))
            read_datasets(provenance, false);
    }

    std::vector<TrainingPotential> potentials;
    std::vector<PendingFingerprint> pending;

private:
    /// Returns whether every data set has a potential.
    bool read_datasets(const Json* provenance, bool adds_potentials) {
        const Json* datasets = find_member(provenance, "data");
        if (!datasets || !datasets->is_list()) return false;
        for (const Json& dataset : datasets->items()) {
            const auto potential = read_recipe_potential(dataset);
            if (!potential) return false;
            const std::string identity = get_identity(*potential);
            if (find_index(identity, identities_) < 0 && adds_potentials) {
                identities_.push_back(identity);
                potentials.push_back({potential->get_style_name(), describe_potential(*potential), {}});
            }
            const int index = find_index(identity, identities_);
            if (index >= 0 && !potentials.empty()) add_fingerprint(index, dataset, *potential);
        }
        return true;
    }

    void add_fingerprint(std::size_t index, const Json& dataset, const RecipePotential& potential) {
        const Json* stored = find_member(&dataset, "fingerprint");
        if (!stored && !table_) table_ = read_table(models_directory_);
        if (!stored && table_) {
            if (!tabulated_.insert(index).second && find_member(&*table_, identities_[index])) return;
            stored = find_member(&*table_, identities_[index]);
        }
        if (stored) {
            potentials[index].fingerprints.push_back(read_fingerprint(*stored));
        } else if (table_ && spacing_ > 0) {
            Fingerprint fingerprint = read_fingerprint(table_->members().at(0)); // for its cluster's geometry
            const double factor = spacing_ / fingerprint.scales[0];
            for (double& scale : fingerprint.scales) scale *= factor;
            pending.push_back({index, potential, std::move(fingerprint)});
        }
    }

    std::string models_directory_;
    double spacing_ = 0;
    std::optional<Json> table_;
    Strings identities_;
    std::set<std::size_t> tabulated_;
};

} // namespace

Cluster Fingerprint::build_cluster(std::size_t scale_index, std::vector<int> types) const {
    Cluster cluster{positions, std::move(types)};
    for (auto& position : cluster.positions)
        for (double& coordinate : position) coordinate *= scales[scale_index];
    return cluster;
}

std::vector<TrainingPotential> read_training_potentials(const CommandContext& context, const std::string& metadata_json,
                                                        const std::string& models_directory) {
    ProvenanceReader reader(models_directory);
    context.run_collective([&] {
        try {
            reader.read_metadata(Json::parse(metadata_json, "metadata"));
        } catch (const Error& error) {
            fail("cannot read the training potential from the model's metadata: ", error.what(),
                 ". 'check no' skips the comparison with the simulation");
        }
    });
    for (auto& [index, potential, fingerprint] : reader.pending)
        if (recompute_fingerprint(context, potential, fingerprint))
            reader.potentials[index].fingerprints.push_back(std::move(fingerprint));
    return std::move(reader.potentials);
}

} // namespace vacform::plugin
