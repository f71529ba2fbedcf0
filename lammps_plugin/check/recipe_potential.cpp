#include "check/recipe_potential.hpp"

#include "check/sha256.hpp"
#include "vacform/model.hpp"

#define LAMMPS_LIB_MPI // declares lammps_open
#include "library.h"
#include "utils.h"

#include <filesystem>
#include <fstream>
#include <memory>

namespace vacform::plugin {
namespace {

namespace utils = LAMMPS_NS::utils;

/// A model file holds no code, so its recipe must not select a style that runs any, such as python or mliap.
const Strings data_only_styles{"adp",    "eam",  "eam/alloy", "eam/fs", "eam/he",
                               "lj/cut", "meam", "meam/ms",   "morse",  "snap"};

/// Searches as LAMMPS does, and in the working directory. Returns "" unless the file has `checksum`.
std::string find_verified_file(const std::string& name, const std::string& checksum) {
    for (const std::string& candidate : {name, std::filesystem::path(name).filename().string()}) {
        const std::string path = utils::get_potential_file_path(candidate);
        std::error_code error;
        if (!std::filesystem::is_regular_file(path, error) || path.find('"') != std::string::npos) continue;
        std::ifstream file(path, std::ios::binary);
        if (compute_sha256(file) == checksum) return path;
    }
    return "";
}

/// Returns the command with every argument quoted, or "" if one is neither a verified file nor a plain token.
std::string build_command(const std::string& name, const std::string& arguments, const RecipePotential& potential) {
    std::string command = name;
    for (std::string token : utils::split_words(arguments)) {
        if (const auto file = potential.checksums.find(token); file != potential.checksums.end())
            token = find_verified_file(token, file->second);
        else if (find_index(token, data_only_styles) < 0 && !utils::strmatch(token, "^[a-zA-Z0-9*.+-]+$"))
            token.clear();
        if (token.empty()) return "";
        command += " \"" + token + "\"";
    }
    return command;
}

/// Returns nothing if the potential cannot be set up.
std::vector<double> evaluate_in_private_instance(MPI_Comm communicator, const RecipePotential& potential,
                                                 const std::vector<Cluster>& clusters) {
    Strings commands{"units metal",
                     "region box block 0 20 0 20 0 20",
                     "create_box " + std::to_string(potential.elements.size()) + " box",
                     "create_atoms 1 single 1 1 1",
                     "mass * 1",
                     build_command("pair_style", potential.normalise_style(), potential)};
    for (const auto& arguments : potential.pair_coeffs)
        commands.push_back(build_command("pair_coeff", arguments, potential));
    commands.push_back("run 0 post no");
    if (find_index("", commands) >= 0) return {};

    const char* arguments[] = {"vacform", "-screen", "none", "-log", "none", "-nocite"};
    const std::unique_ptr<void, void (*)(void*)> instance(
        lammps_open(std::size(arguments), const_cast<char**>(arguments), communicator, nullptr), lammps_close);
    if (!instance) return {};
    for (const auto& command : commands) {
        lammps_command(instance.get(), command.c_str());
        if (lammps_has_error(instance.get())) return {};
    }
    return compute_cluster_energies(*static_cast<LAMMPS_NS::LAMMPS*>(instance.get()), clusters);
}

} // namespace

std::string RecipePotential::normalise_style() const {
    Strings tokens = utils::split_words(pair_style);
    if (tokens.empty()) return "";
    const auto slash = tokens[0].rfind('/');
    if (slash != std::string::npos &&
        find_index(tokens[0].substr(slash + 1), {"opt", "omp", "kk", "gpu", "intel"}) >= 0)
        tokens[0].erase(slash);
    return join_items(tokens, " ");
}

std::string RecipePotential::get_style_name() const {
    const std::string style = normalise_style();
    return style.substr(0, style.find(' '));
}

bool recompute_fingerprint(const CommandContext& context, const RecipePotential& potential, Fingerprint& fingerprint) {
    if (find_index(potential.get_style_name(), data_only_styles) < 0) return false;

    std::vector<Cluster> clusters;
    fingerprint.compositions.clear();
    const int element_count = static_cast<int>(potential.elements.size());
    if (element_count > max_elements) return false;
    for (int first = 0; first < element_count; ++first)
        for (int second = first; second < element_count; ++second) {
            Strings elements{potential.elements[first]};
            if (second != first) elements.push_back(potential.elements[second]);
            fingerprint.compositions.push_back({elements, {}});
            clusters.push_back(fingerprint.build_cluster(0, {first + 1, second + 1}));
        }

    const int rank = context.lmp->comm->me;
    MPI_Comm single_rank_communicator;
    MPI_Comm_split(context.lmp->world, rank, 0, &single_rank_communicator);
    std::vector<double> energies;
    context.run_collective([&] {
        if (rank == 0) energies = evaluate_in_private_instance(single_rank_communicator, potential, clusters);
    });
    MPI_Comm_free(&single_rank_communicator);

    int count = static_cast<int>(energies.size());
    MPI_Bcast(&count, 1, MPI_INT, 0, context.lmp->world);
    energies.resize(count);
    MPI_Bcast(energies.data(), count, MPI_DOUBLE, 0, context.lmp->world);
    for (int c = 0; c < count; ++c) fingerprint.compositions[c].energies = {energies[c]};
    return count > 0;
}

} // namespace vacform::plugin
