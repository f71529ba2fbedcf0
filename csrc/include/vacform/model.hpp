// A trained model, as read from its file. docs/reference/model-format.md specifies the file.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace vacform {

/// No model has more elements than this.
constexpr int max_elements = 118;

enum class Architecture { two_hop, deepsets, barriers, local_energy, crysfracgnn };

/// Whether models of this architecture predict vacancy formation from positions. The others work on a lattice.
inline bool is_vacancy_architecture(Architecture kind) {
    return kind == Architecture::two_hop || kind == Architecture::deepsets;
}

/// Reads "two-hop", "deepsets", "barriers", "local" or "crysfracgnn".
Architecture parse_architecture(const std::string& name);

/// The metadata's "geometry" entry. Lengths are in Å.
struct Geometry {
    double cutoff = 0;
    double closest = 0;              ///< a site with a nearer neighbour is unanswered
    std::int32_t min_neighbours = 0; ///< a site whose neighbour count is outside this range is unanswered
    std::int32_t max_neighbours = 0;
    double shell_cutoff = 0;            ///< two-hop only: the cutoff of message passing
    std::int32_t degree = 2;            ///< two-hop only: the highest l of the moments, 2 or 3
    std::int32_t strain_neighbours = 0; ///< Deep Sets only: how many nearest neighbours give the local strain
    double strain_norm = 0;             ///< Deep Sets only: a third of their summed r^2 without strain, in Å^2

    /// Parses and checks the metadata's "geometry" entry, given as JSON.
    static Geometry parse(const std::string& text, Architecture architecture);
};

/// A row-major array.
struct Tensor {
    std::vector<std::size_t> shape;
    std::vector<float> values;
};

/// The entries of a model's metadata that the core uses.
struct Metadata {
    std::string text; ///< all metadata, as JSON
    std::string name;
    Architecture architecture = Architecture::two_hop;
    std::vector<std::string> elements;
    Geometry geometry; ///< all zero for a lattice model
    /// Whether the network has the ten outputs of format 4, and so gives a `RemovalSite` for each site.
    bool has_removal_energy = false;

    /// Parses and checks metadata, given as JSON.
    static Metadata parse(const std::string& text);
};

/// Immutable, so any number of evaluators and threads may share one.
class Model {
public:
    /// Reads and checks a model file. A missing, corrupt or too new file throws `Error`.
    static std::shared_ptr<const Model> load(const std::string& path);

    const Metadata& metadata() const { return metadata_; }
    const std::string& name() const { return metadata_.name; }
    Architecture architecture() const { return metadata_.architecture; }
    const std::vector<std::string>& elements() const { return metadata_.elements; }
    const Geometry& geometry() const { return metadata_.geometry; }

    /// The minimum ghost cutoff, in Å.
    double cutoff() const { return metadata_.geometry.cutoff; }

    const std::map<std::string, Tensor>& tensors() const { return tensors_; }

    /// The tensor called `name`; throws `Error` if there is none.
    const Tensor& tensor(const std::string& name) const;

private:
    Metadata metadata_;
    std::map<std::string, Tensor> tensors_;
};

/// The names of the models in `models_directory`, sorted.
std::vector<std::string> list_bundled_models(const std::string& models_directory);

/// The file of a bundled model's name, or else `name_or_path` itself if that is a file.
/// Otherwise throws an `Error` that lists the bundled names.
std::string resolve_model(const std::string& name_or_path, const std::string& models_directory);

} // namespace vacform
