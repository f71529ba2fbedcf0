#include "lattice_energy/local_model.hpp"

#include "io/json.hpp"
#include "io/packing.hpp"
#include "vacform/error.hpp"

#include <algorithm>

namespace vacform::lattice_energy {
namespace {

using lattice::Offset;

constexpr std::size_t network_tensors = 6, max_orbit_members = 48;

lattice::Kind read_kind(const Model& model) {
    if (model.architecture() != Architecture::local_energy)
        fail(model.name(), " is not a lattice energy of the architecture local, such as MoNbTaW-energy");
    return lattice::parse_kind(Json::parse(model.metadata().text, "metadata")["lattice"].text());
}

} // namespace

LocalModel::LocalModel(const Model& model)
    : kind(read_kind(model)), environment(lattice::list_shells(kind, network_shells)), cluster_sites{Offset{}} {
    const std::size_t elements = model.elements().size(), neighbours = environment.size();
    if (elements > max_element_count)
        fail("a lattice energy has at most ", max_element_count, " elements, not ", elements);
    environment.insert(environment.begin(), Offset{});

    const std::size_t width = model.tensor("head").values.size();
    if (width % (2 * lanes) || width > max_width)
        fail("the size of the tensor 'head' must be a multiple of ", 2 * lanes, ", up to ", max_width);
    const auto outputs = static_cast<std::int32_t>(width);
    network.elements = static_cast<int>(elements), network.neighbours = static_cast<int>(neighbours);
    network.moments = append_tensor(model, "moments", {neighbours, elements, moment_groups * lanes});
    network.centre = append_tensor(model, "first.centre", {elements, width});
    network.head = append_tensor(model, "head", {width});
    network.second = {append_tensor(model, "second.weight", {width, width}),
                      append_tensor(model, "second.bias", {width}), outputs, outputs};
    const std::int32_t weights = append_tensor(model, "first.weight", {invariant_count, width});
    network.first = {weights, static_cast<std::int32_t>(values.size()), invariant_count, outputs};
    values.resize(values.size() + width); // its bias is part of `centre`

    for (std::size_t orbit = 0; network_tensors + 2 * orbit < model.tensors().size(); ++orbit)
        add_orbit(model, "cluster." + std::to_string(orbit));
    network.values = values.data();
}

std::int32_t LocalModel::append_tensor(const Model& model, const std::string& name,
                                       const std::vector<std::size_t>& shape) {
    const Tensor& tensor = get_checked_tensor(model, name, shape);
    const auto start = static_cast<std::int32_t>(values.size());
    values.insert(values.end(), tensor.values.begin(), tensor.values.end());
    return start;
}

void LocalModel::add_orbit(const Model& model, const std::string& name) {
    const Tensor& offsets = model.tensor(name + ".offsets");
    const auto& shape = offsets.shape;
    if (shape.size() != 3 || shape[0] > max_orbit_members || shape[1] > max_cluster_sites || shape[2] != 3)
        fail("the tensor '", name, ".offsets' must hold at most ", max_orbit_members, " clusters of 1 to ",
             max_cluster_sites, " offsets");
    const std::size_t size = shape[1];
    const std::int32_t table = append_tensor(model, name + ".energy", std::vector<std::size_t>(size, network.elements));

    std::vector<Offset> allowed = lattice::list_shells(kind, cluster_shells);
    allowed.push_back({});
    const auto find_site_index = [&](const float* site, const float* centre) {
        const auto offset = std::find_if(allowed.begin(), allowed.end(), [&](const Offset& at) {
            return at[0] == site[0] - centre[0] && at[1] == site[1] - centre[1] && at[2] == site[2] - centre[2];
        });
        if (offset == allowed.end()) fail("'", name, "' must join sites within ", cluster_shells, " shells");
        if (!std::count(cluster_sites.begin(), cluster_sites.end(), *offset)) cluster_sites.push_back(*offset);
        return static_cast<std::uint8_t>(std::find(cluster_sites.begin(), cluster_sites.end(), *offset) -
                                         cluster_sites.begin());
    };
    for (std::size_t member = 0; member < shape[0]; ++member) {
        const float* sites = &offsets.values[3 * size * member];
        for (std::size_t centre = 0; centre < size; ++centre) {
            Term term{{}, table};
            for (std::size_t k = 0; k < size; ++k) term.sites[k] = find_site_index(sites + 3 * k, sites + 3 * centre);
            terms[size].push_back(term);
        }
    }
}

} // namespace vacform::lattice_energy
