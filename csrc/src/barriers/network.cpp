#include "barriers/network.hpp"

#include "io/packing.hpp"
#include "vacform/error.hpp"

#include <algorithm>
#include <numeric>

namespace vacform::barriers {
namespace {

using lattice::Matrix;

constexpr double strain_unit = 0.04;
constexpr int channels = scalar_channels + 2 * lanes, bond_terms = 4, bulk_terms = 4, strain_components = 6;
constexpr int max_pair_shells = 12, max_window_sites = 256, window_shells = 12;

/// One extent of a tensor, which sets the shapes of others.
int get_extent(const Model& model, const char* name, std::size_t limit, std::size_t step = 1) {
    const auto& shape = model.tensor(name).shape;
    if (shape.empty() || shape[0] > limit || shape[0] % step)
        fail("the row count of the tensor '", name, "' must be a multiple of ", step, ", up to ", limit);
    return static_cast<int>(shape[0]);
}

struct Sizes {
    int elements, site, saddle, context, window, pair_shells;

    explicit Sizes(const Model& model)
        : elements(static_cast<int>(model.elements().size())),
          site(get_extent(model, "site.hidden", max_layer_width, 2 * lanes)),
          saddle(get_extent(model, "saddle.mixing", max_layer_width, 2 * lanes)),
          context(get_extent(model, "context.strain", max_layer_width)),
          window(get_extent(model, "saddle.window", max_window_sites)),
          pair_shells(get_extent(model, "pair.energy", max_pair_shells)) {}
};

void check_tensors(const Model& model, lattice::Kind kind) {
    const auto [n, site, saddle, context, window, pair_shells] = Sizes(model);
    if (n >= max_species) fail("a barrier model has at most ", max_species - 1, " elements, not ", n);
    const std::map<std::string, std::vector<int>> shapes{
        {"site.radial", {HopGeometry::count_site_shells(kind), bond_terms, n, channels}},
        {"site.hidden", {site, site_inputs}},
        {"site.bias", {bulk_terms, n + 1, site}},
        {"site.head", {n + 1, site}},
        {"pair.energy", {pair_shells, bond_terms, n, n}},
        {"context.strain", {context, strain_components}},
        {"context.jumper", {n, context}},
        {"context.weight", {3 * saddle + 1, context}},
        {"context.bias", {n, 3 * saddle + 1}},
        {"saddle.window", {window, 3}},
        {"saddle.embedding", {window, n + 1, saddle}},
        {"saddle.mixing", {saddle, saddle}},
        {"saddle.pooled", {saddle, saddle}},
        {"saddle.bias", {n, saddle}},
        {"saddle.head", {n, 2 * saddle}},
        {"saddle.tilt", {1}}};
    for (const auto& [name, shape] : shapes)
        get_checked_tensor(model, name, std::vector<std::size_t>(shape.begin(), shape.end()));
    if (model.tensors().size() > shapes.size()) fail("the model has a tensor that its architecture does not use");
}

HopGeometry read_geometry(const Model& model, lattice::Kind kind) {
    check_tensors(model, kind);
    const std::vector<float>& values = model.tensor("saddle.window").values;
    const Offset jump = lattice::list_shell(kind, 1).back();
    const auto near = lattice::list_shells(kind, window_shells);
    std::vector<Offset> window;
    for (auto row = values.begin(); row != values.end(); row += 3) {
        const auto match = std::find_if(near.begin(), near.end(),
                                        [&](const Offset& site) { return std::equal(site.begin(), site.end(), row); });
        if (match == near.end() || *match == jump)
            fail("row ", window.size(), " of the tensor 'saddle.window' is not a lattice site beside the hop");
        window.push_back(*match);
    }
    return {kind, Sizes(model).pair_shells, window};
}

Range read_range(const Json& json) {
    const auto& ends = json.items();
    if (ends.size() != 2) fail("'", json.name(), "' must be two numbers [low, high], not ", ends.size());
    return {ends[0].number(), ends[1].number()};
}

Domain read_domain(const Model& model, const Json& json) {
    Domain domain{read_range(json["lattice_constant"]),
                  json["distortion"].number(),
                  {},
                  static_cast<int>(json["largest_cluster"].integer(1, 1000))};
    for (const std::string& element : model.elements())
        domain.fractions.push_back(read_range(json["fraction_ranges"][element]));
    return domain;
}

Json parse_metadata(const Model& model) {
    if (model.architecture() != Architecture::barriers)
        fail(model.name(), " is not a barrier model, such as CoCrFeNi-barriers, so it cannot predict hops");
    return Json::parse(model.metadata().text, "metadata");
}

/// Appends the tables. `u` is the strain in units of `strain_unit`.
class TableBuilder {
public:
    TableBuilder(const Network& network, const Matrix& strain, std::vector<float>& values)
        : model_(network.model), geometry_(network.geometry), sizes_(model_), n_(sizes_.elements), values_(values) {
        std::transform(strain.begin(), strain.end(), u_.begin(), [](double x) { return x / strain_unit; });
        mean_ = (u_[0] + u_[4] + u_[8]) / 3;
        values.clear();
    }

    void append_site_tables(Tables& t) {
        t.moments = append(0, 0, get_zero);
        for (const Bond& bond : geometry_.shell) {
            const auto [x, y, z] = compute_direction(bond.offset);
            const double root3 = std::sqrt(3.0);
            const double angular[]{1,
                                   1,
                                   x,
                                   y,
                                   z,
                                   root3 * x * y,
                                   root3 * y * z,
                                   root3 * x * z,
                                   root3 / 2 * (x * x - y * y),
                                   1.5 * z * z - 0.5};
            const auto terms = compute_bond_terms(bond);
            const float* radial = get_values("site.radial") + bond.shell * bond_terms * n_ * channels;
            append(n_ + 1, moment_width, [&](int species, int k) {
                const int group = k / lanes, channel = (group < 2 ? group : group < 5 ? 2 : 3) * lanes + k % lanes;
                return species == n_ ? 0
                                     : angular[group] *
                                           combine_terms(terms, radial + species * channels + channel, n_ * channels);
            });
        }
        t.site_layer = append_layer("site.hidden", site_inputs, sizes_.site);
        const double distortion = std::inner_product(u_.begin(), u_.end(), u_.begin(), 0.0) / 3 - mean_ * mean_;
        const std::array<double, bulk_terms> bulk{1, mean_, mean_ * mean_, distortion};
        const int count = (n_ + 1) * sizes_.site;
        t.site_biases = append(
            1, count, [&, bias = get_values("site.bias")](int, int k) { return combine_terms(bulk, bias + k, count); });
        t.site_head = copy("site.head");
    }

    void append_pair_tables(Tables& t) {
        t.pair_energies = append(0, 0, get_zero);
        for (const Bond& bond : geometry_.pairs) {
            const auto terms = compute_bond_terms(bond);
            const float* energy = get_values("pair.energy") + bond.shell * bond_terms * n_ * n_;
            append(n_ + 1, round_up(n_ + 1), [&](int a, int b) {
                if (a == n_ || b >= n_) return 0.0;
                return (combine_terms(terms, energy + a * n_ + b, n_ * n_) +
                        combine_terms(terms, energy + b * n_ + a, n_ * n_)) /
                       2;
            });
        }
    }

    /// The rows for a missing jumper are padding: the kernel reads them and discards the results.
    void append_saddle_tables(Tables& t) {
        const int width = sizes_.saddle, per_hop = views / 2 / geometry_.hops;
        std::vector<double> offsets(geometry_.hops * (n_ + 1));
        t.conditions = append(0, 0, get_zero);
        for (int view = 0; view < views / 2; ++view)
            for (int jumper = 0; jumper <= n_; ++jumper) {
                const std::vector<double> outputs =
                    evaluate_context(geometry_.symmetries[view], std::min(jumper, n_ - 1));
                append(1, 3 * width, [&](int, int k) { return outputs[k] + (k < width); });
                offsets[view / per_hop * (n_ + 1) + jumper] += outputs.back() / per_hop;
            }
        t.embeddings = copy("saddle.embedding");
        t.mixing = append_layer("saddle.mixing", width, width);
        t.pooled = append_layer("saddle.pooled", width, width);
        t.pooled_biases = copy("saddle.bias"), append(1, width, get_zero);
        t.saddle_heads = copy("saddle.head"), append(1, 2 * width, get_zero);
        t.saddle_offsets = append(geometry_.hops, n_ + 1, [&](int hop, int k) { return offsets[hop * (n_ + 1) + k]; });
        t.tilt = *get_values("saddle.tilt");
    }

private:
    static double get_zero(int, int) { return 0; }

    static lattice::Vector compute_direction(const Offset& offset) {
        const double length = std::hypot(offset[0], offset[1], offset[2]);
        return {offset[0] / length, offset[1] / length, offset[2] / length};
    }

    template <std::size_t Count>
    static double combine_terms(const std::array<double, Count>& terms, const float* weights, int stride) {
        double sum = 0;
        for (std::size_t k = 0; k < Count; ++k) sum += terms[k] * weights[k * stride];
        return sum;
    }

    const float* get_values(const char* name) const { return model_.tensor(name).values.data(); }

    std::array<double, bond_terms> compute_bond_terms(const Bond& bond) const {
        const lattice::Vector along = compute_direction(bond.offset);
        double stretch = 0;
        for (int k = 0; k < 9; ++k) stretch += along[k / 3] * u_[k] * along[k % 3];
        return {1, stretch, stretch * stretch, mean_};
    }

    /// Returns the context network's outputs for a jumper, with the strain rotated into this view's frame.
    std::vector<double> evaluate_context(const Symmetry& symmetry, int jumper) const {
        Matrix rotated;
        for (int i = 0; i < 3; ++i)
            for (int j = 0; j < 3; ++j)
                rotated[3 * symmetry.axis[i] + symmetry.axis[j]] = symmetry.sign[i] * symmetry.sign[j] * u_[3 * i + j];
        const std::array<double, strain_components> strain{rotated[0], rotated[4], rotated[8],
                                                           rotated[5], rotated[2], rotated[1]};
        const int outputs = 3 * sizes_.saddle + 1, units = sizes_.context;
        const float *first = get_values("context.strain"), *embedding = get_values("context.jumper") + jumper * units;
        const float *weight = get_values("context.weight"), *bias = get_values("context.bias") + jumper * outputs;
        std::vector<double> result(bias, bias + outputs);
        for (int unit = 0; unit < units; ++unit) {
            const double input = embedding[unit] + combine_terms(strain, first + unit * strain_components, 1);
            const double hidden = input / (1 + std::exp(-input));
            for (int out = 0; out < outputs; ++out) result[out] += weight[out * units + unit] * hidden;
        }
        return result;
    }

    template <class Value>
    std::int32_t append(int rows, int columns, const Value& value) {
        return append_matrix(values_, rows, columns, value);
    }

    std::int32_t copy(const char* name) {
        const std::vector<float>& source = model_.tensor(name).values;
        return append(1, static_cast<int>(source.size()), [&](int, int k) { return source[k]; });
    }

    Layer append_layer(const char* name, int inputs, int outputs) {
        const float* weight = get_values(name);
        return {append(inputs, outputs, [&](int in, int out) { return weight[out * inputs + in]; }),
                append(1, outputs, get_zero), inputs, outputs};
    }

    const Model& model_;
    const HopGeometry& geometry_;
    const Sizes sizes_;
    const int n_;
    std::vector<float>& values_;
    Matrix u_;
    double mean_;
};

} // namespace

Network::Network(const Model& model) : Network(model, parse_metadata(model)) {}

Network::Network(const Model& model, const Json& metadata)
    : model(model), kind(lattice::parse_kind(metadata["lattice"].text())),
      constant(metadata["lattice_constant"].number()), domain(read_domain(model, metadata["domain"])),
      geometry(read_geometry(model, kind)) {
    if (!(constant > 1 && constant < 10)) fail("'lattice_constant' must be from 1 to 10 Å, not ", constant);
}

Tables Network::fold(const Matrix& strain, std::vector<float>& values) const {
    Tables t{};
    t.species = static_cast<int>(model.elements().size()) + 1;
    t.hops = geometry.hops;
    t.stencil = static_cast<int>(geometry.stencil.size());
    t.shell = static_cast<int>(geometry.shell.size());
    t.centres = geometry.centres;
    t.neighbours = geometry.neighbours.data();
    t.affected_count = static_cast<int>(geometry.affected_sites.size()) / t.hops;
    t.affected_sites = geometry.affected_sites.data();
    t.pairs = static_cast<int>(geometry.pairs.size());
    t.partners = geometry.partners.data();
    t.window = static_cast<int>(geometry.windows.size()) / views;
    t.windows = geometry.windows.data();
    TableBuilder builder(*this, strain, values);
    builder.append_site_tables(t);
    builder.append_pair_tables(t);
    builder.append_saddle_tables(t);
    return t;
}

} // namespace vacform::barriers
