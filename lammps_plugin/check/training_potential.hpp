// The potentials that labelled a model's training data, according to its metadata.
#pragma once

#include "check/cluster_energies.hpp"
#include "common/arguments.hpp"
#include "common/command_context.hpp"

#include <map>

namespace vacform::plugin {

/// Energies of small clusters, which identify a potential's interactions. vacform/lammps/fingerprint.py writes it.
struct Fingerprint {
    struct Composition {
        Strings elements;             ///< atom k is of `elements[k % elements.size()]`
        std::vector<double> energies; ///< eV per atom, relative to isolated atoms, for the leading `scales`
    };

    std::vector<std::array<double, 3>> positions; ///< in nearest-neighbour distances
    std::vector<double> scales;                   ///< nearest-neighbour distances, in Å
    std::vector<Composition> compositions;

    Cluster build_cluster(std::size_t scale_index, std::vector<int> types) const;
};

struct TrainingPotential {
    std::string style;                     ///< the pair style's name, without an accelerator suffix
    std::string description;               ///< for messages
    std::vector<Fingerprint> fingerprints; ///< one per data set; empty if none is stored or can be recomputed
};

/// Returns the distinct potentials of the model's data sets; none if any labels were imported. Collective.
///
/// A fingerprint comes from the metadata, else from the table in `models_directory`, else from the potential's files.
std::vector<TrainingPotential> read_training_potentials(const CommandContext& context, const std::string& metadata_json,
                                                        const std::string& models_directory);

} // namespace vacform::plugin
