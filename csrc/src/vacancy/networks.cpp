#include "vacancy/networks.hpp"

#include "io/packing.hpp"
#include "vacancy/domain_limits.hpp"
#include "vacancy/feature_plan.hpp"
#include "vacform/error.hpp"

#include <algorithm>
#include <set>

namespace vacform {
namespace {

constexpr int site_outputs = 4, removal_outputs = 6;
constexpr int max_paired_species = 16;          // the table size is quadratic in the species count
constexpr std::size_t max_table_rows = 1 << 17; // over all parts; only tables for pairs can exceed it

/// Reads tensors with their shapes checked, and appends to the packed values.
class Packer {
public:
    Packer(const Model& model, std::vector<float>& values, std::size_t width_limit)
        : model_(model), values_(values), width_limit_(width_limit) {
        values.clear();
    }

    const float* read_tensor(const std::string& name, std::initializer_list<int> shape) {
        used_names_.insert(name);
        return get_checked_tensor(model_, name, std::vector<std::size_t>(shape.begin(), shape.end())).values.data();
    }

    /// The extent of each of a matrix's `blocks` equal blocks along `axis`, which must be a multiple of `step`.
    int get_extent(const std::string& name, int axis, int step = lanes, int blocks = 1) const {
        const auto& shape = model_.tensor(name).shape;
        if (shape.size() != 2 || shape[axis] % (blocks * step) != 0 || shape[axis] > blocks * width_limit_)
            fail("the tensor '", name, "' has the shape ", format_shape(shape), ", but must be a matrix whose ",
                 axis ? "columns" : "rows", " number a multiple of ", blocks * step, ", up to ", blocks * width_limit_);
        return static_cast<int>(shape[axis]) / blocks;
    }

    const Tensor& read_basis(const std::string& name) {
        check_basis(model_.tensor(name), name);
        used_names_.insert(name);
        return model_.tensor(name);
    }

    /// Appends `rows` x `columns` values, and returns their offset, which is always a multiple of `lanes`.
    template <class Value>
    std::int32_t append_values(int rows, int columns, const Value& value) {
        return append_matrix(values_, rows, columns, value);
    }

    std::int32_t pack_vector(const std::string& name, int size) {
        const float* values = read_tensor(name, {size});
        return append_values(1, size, [&](int, int k) { return values[k]; });
    }

    /// `weight` is [width][inputs], and `bias` may be null.
    Layer pack_layer(const float* weight, const float* bias, int inputs, int width) {
        return {append_values(round_up(inputs), width,
                              [&](int in, int out) { return in < inputs ? weight[out * inputs + in] : 0; }),
                append_values(1, width, [&](int, int out) { return bias ? bias[out] : 0; }), inputs, width};
    }

    Layer pack_layer(const std::string& name, int inputs, int width, bool has_bias = true) {
        return pack_layer(read_tensor(name + ".weight", {width, inputs}),
                          has_bias ? read_tensor(name + ".bias", {width}) : nullptr, inputs, width);
    }

    GatedLayer pack_gated_layer(const std::string& name, int inputs) {
        const int width = get_extent(name + ".weight", 0, lanes, 2);
        const float *weight = read_tensor(name + ".weight", {2 * width, inputs}),
                    *bias = read_tensor(name + ".bias", {2 * width});
        return {pack_layer(weight, bias, inputs, width),
                pack_layer(weight + width * inputs, bias + width, inputs, width)};
    }

    /// Packs the last layer, with the outputs' scale and shift folded in. Its first group of lanes is the argument of
    /// `make_site`, and its second, if any, that of `make_removal_site`.
    Layer pack_head(int inputs) {
        const bool has_removal_energy = model_.metadata().has_removal_energy;
        const int outputs = site_outputs + has_removal_energy * removal_outputs, width = round_up(outputs);
        const float *weight = read_tensor("head.weight", {outputs, inputs}),
                    *bias = read_tensor("head.bias", {outputs});
        const float *scale = read_tensor("output_scale", {outputs}), *shift = read_tensor("output_shift", {outputs});
        const float* limits = read_tensor("output_limits", {site_outputs - 1, 2});
        double gain[2 * lanes] = {}, offset[2 * lanes] = {};
        int rows[2 * lanes] = {};
        for (int out = 0; out < outputs; ++out) {
            const int lane = out < site_outputs ? out : lanes + out - site_outputs;
            const double factor = out == site_outputs + removal_outputs - 1 ? -2 : 1;
            rows[lane] = out, gain[lane] = factor * scale[out], offset[lane] = factor * shift[out];
        }
        for (int out = 0; out < site_outputs - 1; ++out) {
            const double low = limits[2 * out], high = limits[2 * out + 1];
            if (!(low < high))
                fail("row ", out, " of the tensor 'output_limits' must have low < high, not ", low, " and ", high);
            rows[site_outputs + out] = out;
            gain[site_outputs + out] = 2 * gain[out] / (high - low);
            offset[site_outputs + out] = (2 * offset[out] - low - high) / (high - low);
        }
        return {append_values(inputs, width,
                              [&](int in, int lane) { return weight[rows[lane] * inputs + in] * gain[lane]; }),
                append_values(1, width, [&](int, int lane) { return bias[rows[lane]] * gain[lane] + offset[lane]; }),
                inputs, width};
    }

    /// Packs a table of `basis` times the matrices `layers`, with their channels concatenated. Each layer is a name and
    /// a channel count, and has the shape [centres][channels] by [neighbours][functions].
    RadialTable pack_radial_table(const Tensor& basis, const std::vector<std::pair<std::string, int>>& layers,
                                  int centres, int neighbours, double limit) {
        const int functions = static_cast<int>(basis.shape[1]), columns = neighbours * functions;
        if (const std::size_t parts = centres * neighbours; parts * basis.shape[0] > max_table_rows)
            fail("a radial table has ", basis.shape[0], " knots for each of ", parts,
                 " pairs of elements, and the limit is ", max_table_rows / parts);
        std::vector<std::vector<const float*>> channels(centres);
        for (const auto& [name, count] : layers) {
            const float* weight = read_tensor(name + ".weight", {centres * count, columns});
            for (int row = 0; row < centres * count; ++row) channels[row / count].push_back(weight + row * columns);
        }
        std::vector<float> rows;
        for (int part = 0; part < centres * neighbours; ++part)
            for (std::size_t knot = 0; knot < basis.shape[0]; ++knot)
                for (const float* weights : channels[part / neighbours])
                    rows.push_back(static_cast<float>(
                        inner(&basis.values[knot * functions], weights + part % neighbours * functions, functions)));
        return append_table(values_, rows, centres * neighbours, static_cast<int>(channels[0].size()),
                            model_.geometry().closest, limit);
    }

    void reject_unused_tensors() const {
        for (const auto& [name, tensor] : model_.tensors())
            if (!used_names_.count(name))
                fail("the model has a tensor '", name, "' that its architecture does not use");
    }

    static double inner(const float* a, const float* b, std::size_t count) {
        double sum = 0;
        for (std::size_t k = 0; k < count; ++k) sum += static_cast<double>(a[k]) * b[k];
        return sum;
    }

private:
    const Model& model_;
    std::vector<float>& values_;
    std::size_t width_limit_;
    std::set<std::string> used_names_;
};

/// The Deep Sets encoder, rewritten exactly so that most of its first layer's outputs are zero, and can be skipped.
///
/// For neighbours of one species, about 90% of the units are always active or always inactive. Since relu(z) = z +
/// relu(-z), a unit that is active for a typical neighbour can be negated, which deactivates it. The remaining linear
/// parts z sum to five more units for each species: one for each feature, and a constant.
struct FoldedEncoder {
    static constexpr int terms = first_layer_terms, features = terms - 1;

    int units;
    std::vector<double> first;  ///< [species][terms][units]
    std::vector<double> second; ///< [units][outputs]

    /// `affine(species, unit, term)` is the first layer, with the embedding in its constant term 0.
    template <class Affine>
    FoldedEncoder(int species, int width, int outputs, double cutoff, const Affine& affine, const float* weight2)
        : units(round_up(width + species * terms)), first(species * terms * units), second(units * outputs) {
        const double typical[terms] = {1, 0.8 * cutoff, 1.6, 0, 1.0 / 3};
        for (int unit = 0; unit < width; ++unit)
            for (int out = 0; out < outputs; ++out) second[unit * outputs + out] = weight2[out * width + unit];

        for (int s = 0; s < species; ++s) {
            double* species_weights = &first[s * terms * units];
            double* linear = &second[(width + s * terms) * outputs];
            for (int unit = 0; unit < width; ++unit) {
                double z = 0;
                for (int term = 0; term < terms; ++term) z += affine(s, unit, term) * typical[term];
                for (int term = 0; term < terms; ++term) {
                    const double weight = affine(s, unit, term);
                    species_weights[term * units + unit] = z > 0 ? -weight : weight;
                    for (int out = 0; out < outputs && z > 0; ++out)
                        linear[term * outputs + out] += weight * second[unit * outputs + out];
                }
            }
            // No feature is below -1, so the ReLU is the identity after adding 1. The constant unit subtracts that 1.
            for (int term = 0; term < terms; ++term)
                species_weights[width + s * terms + term] = species_weights[term * units + width + s * terms + term] =
                    1;
            for (int term = 1; term < terms; ++term)
                for (int out = 0; out < outputs; ++out) linear[out] -= linear[term * outputs + out];
        }
    }
};

} // namespace

TwoHopNetwork pack_two_hop(const Model& model, std::vector<float>& values) {
    Packer packer(model, values, TwoHopNetwork::max_width);
    const Geometry& geometry = model.geometry();
    const int species = static_cast<int>(model.elements().size());
    const auto& dipole_shape = model.tensor("dipole.weight").shape;
    const bool pairs = !dipole_shape.empty() && dipole_shape[0] > lanes;
    if (pairs && species > max_paired_species)
        fail("the model has pair tables for ", species, " elements, and the limit is ", max_paired_species);
    const int centres = pairs ? species : 1, scalars = packer.get_extent("scalar.weight", 0, lanes, centres);
    const int messages = packer.get_extent("message.weight", 0);
    const Tensor &basis = packer.read_basis("basis"), &shell_basis = packer.read_basis("shell_basis");

    TwoHopNetwork net{};
    net.validity = make_validity_check(geometry);
    net.strain_limits = DomainLimits::parse(model.metadata()).strain;
    net.shell_cutoff = static_cast<float>(geometry.shell_cutoff);
    net.pair_parts = pairs ? species : 0;
    net.has_octupoles = geometry.degree == 3;
    std::vector<std::pair<std::string, int>> radial{{"dipole", lanes}, {"quadrupole", lanes}, {"scalar", scalars}};
    if (net.has_octupoles) radial.emplace_back("octupole", lanes);
    net.radial = packer.pack_radial_table(basis, radial, centres, species, geometry.cutoff);
    net.gate = packer.pack_radial_table(shell_basis, {{"gate", messages}}, centres, centres, geometry.shell_cutoff);

    net.scalar_bias = packer.pack_vector("scalar.bias", centres * scalars);
    net.bond_scale = packer.pack_vector("bond_scale", messages);
    net.sends_quadrupoles = model.tensors().count("quadrupole_scale") > 0;
    if (net.sends_quadrupoles) net.quadrupole_scale = packer.pack_vector("quadrupole_scale", messages);
    net.embed = packer.pack_gated_layer("embed", net.one_hot_offset() + species);
    net.message = packer.pack_layer("message", net.hidden_width(), messages, false);
    net.centre = packer.pack_layer("centre", net.hidden_width(), messages);
    net.hidden1 = packer.pack_gated_layer("hidden1", net.hidden_width() + messages);
    net.hidden2 = packer.pack_gated_layer("hidden2", net.hidden1.gate.outputs);
    net.head = packer.pack_head(net.hidden2.gate.outputs);
    packer.reject_unused_tensors();
    return net;
}

DeepSetsNetwork pack_deepsets(const Model& model, const Deformation& deformation, std::vector<float>& values) {
    constexpr int panel = DeepSetsNetwork::panel, features = FoldedEncoder::features, invariants = 3;
    if (model.metadata().has_removal_energy) fail("a Deep Sets model must have a format version of at most 3");
    Packer packer(model, values, max_width);
    const int species = static_cast<int>(model.elements().size()),
              embedded = packer.get_extent("embedding.weight", 1, 1);
    const int first = packer.get_extent("encoder1.weight", 0), second = packer.get_extent("encoder2.weight", 0, panel);

    DeepSetsNetwork net{};
    net.validity = make_validity_check(model.geometry());
    net.strain_limits = DomainLimits::parse(model.metadata()).strain;
    net.strain = make_strain_source(Architecture::deepsets, model.geometry(), deformation);
    net.species_count = species;

    const int stride = embedded + features;
    const float* embedding = packer.read_tensor("embedding.weight", {species, embedded});
    const float *weight1 = packer.read_tensor("encoder1.weight", {first, stride}),
                *bias1 = packer.read_tensor("encoder1.bias", {first});
    const auto affine = [&](int s, int unit, int term) {
        const float* row = weight1 + unit * stride;
        return term > 0 ? row[embedded + term - 1]
                        : bias1[unit] + Packer::inner(row, embedding + s * embedded, embedded);
    };
    const FoldedEncoder folded(species, first, second, model.cutoff(), affine,
                               packer.read_tensor("encoder2.weight", {second, first}));
    const int units = folded.units;
    const std::int32_t encoder1 = packer.append_values(species * FoldedEncoder::terms, units,
                                                       [&](int row, int k) { return folded.first[row * units + k]; });
    net.encoder1 = {encoder1, encoder1, features, units};
    net.encoder2 = {packer.append_values(
                        second / panel * units, panel,
                        [&](int row, int k) { return folded.second[row % units * second + row / units * panel + k]; }),
                    packer.pack_vector("encoder2.bias", second), units, second};
    net.hidden = packer.pack_layer("hidden", second + invariants, packer.get_extent("hidden.weight", 0));
    net.head = packer.pack_head(net.hidden.outputs);
    packer.reject_unused_tensors();
    return net;
}

void check_network(const Model& model) {
    std::vector<float> values;
    if (model.architecture() == Architecture::two_hop)
        pack_two_hop(model, values);
    else
        pack_deepsets(model, {}, values);
}

} // namespace vacform
