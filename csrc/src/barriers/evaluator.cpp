#include "barriers/network.hpp"
#include "simd/vector_path.hpp"
#include "support/buffer.hpp"
#include "vacform/barriers.hpp"
#include "vacform/error.hpp"

#include <algorithm>
#include <iomanip>
#include <numeric>

namespace vacform {

using namespace barriers;

struct BarrierEvaluator::State {
    explicit State(std::shared_ptr<const Model> barrier_model)
        : model(std::move(barrier_model)), network(*model), lattice(get_kind_name(network.kind)),
          species(network.geometry.stencil.size()), table_rows(species.size()) {
        const std::size_t centres = network.geometry.centres, rows = workspace_rows * max_layer_width;
        const std::size_t total = 2 * rows + centres * (moment_width + lanes);
        float* all = arrays.reserve(total);
        std::fill_n(all, total, 0.0f);
        work = {species.data(), table_rows.data(), all + 2 * rows, all + 2 * rows + centres * moment_width, all,
                all + rows};
        set_strain({});

        const auto& stencil = network.geometry.stencil;
        const auto square = [](const SiteOffset& at) { return at[0] * at[0] + at[1] * at[1] + at[2] * at[2]; };
        for (std::size_t site = 1; site < stencil.size(); ++site)
            if (square(stencil[site]) <= 4 * square(stencil[1])) cluster_sites.push_back(site);
    }

    void set_strain(const lattice::Matrix& green) {
        std::vector<float> folded;
        tables = network.fold(green, folded);
        float* aligned = values.reserve(folded.size());
        std::copy(folded.begin(), folded.end(), aligned);
        tables.values = aligned;
        folded_strain = green;
    }

    std::shared_ptr<const Model> model;
    Network network;
    std::string lattice;
    Kernel* kernel = VACFORM_SELECT_FOR_PATH(evaluate_hops);
    std::vector<std::uint8_t> species;
    std::vector<std::uint16_t> table_rows, cluster_sites;
    Buffer<float> values, arrays;
    lattice::Matrix folded_strain;
    Tables tables;
    Workspace work;
};

BarrierEvaluator::BarrierEvaluator(std::shared_ptr<const Model> model)
    : state_(std::make_unique<State>(std::move(model))) {}
BarrierEvaluator::BarrierEvaluator(BarrierEvaluator&&) noexcept = default;
BarrierEvaluator& BarrierEvaluator::operator=(BarrierEvaluator&&) noexcept = default;
BarrierEvaluator::~BarrierEvaluator() = default;

const Model& BarrierEvaluator::model() const { return *state_->model; }
const std::string& BarrierEvaluator::lattice() const { return state_->lattice; }
double BarrierEvaluator::lattice_constant() const { return state_->network.constant; }
std::uint8_t BarrierEvaluator::vacancy() const { return static_cast<std::uint8_t>(model().elements().size()); }
int BarrierEvaluator::hop_count() const { return state_->tables.hops; }
const std::vector<SiteOffset>& BarrierEvaluator::stencil() const { return state_->network.geometry.stencil; }
int BarrierEvaluator::max_cluster_size() const { return state_->network.domain.max_cluster_size; }

int BarrierEvaluator::count_cluster_vacancies(const std::uint8_t* species) const {
    const std::uint8_t empty = vacancy();
    int size = 1;
    for (const std::uint16_t site : state_->cluster_sites) size += species[site] >= empty;
    return size;
}

void BarrierEvaluator::check_period(double half_edges) const {
    double stencil_radius = 0;
    for (const SiteOffset& site : stencil())
        stencil_radius = std::max(stencil_radius, std::hypot(site[0], site[1], site[2]));
    if (!(half_edges > stencil_radius + 1e-6))
        fail("the cell repeats after ", std::setprecision(3), half_edges / 2,
             " lattice constants, so a hop would meet ", "its own image: the model ", model().name(),
             " needs more than ", stencil_radius / 2, ". Repeat the cell");
}

void BarrierEvaluator::check_composition(const std::int64_t* counts) const {
    const auto& ranges = state_->network.domain.fractions;
    const auto atoms = static_cast<double>(std::accumulate(counts, counts + ranges.size(), std::int64_t{0}));
    for (std::size_t k = 0; k < ranges.size(); ++k) {
        const double fraction = static_cast<double>(counts[k]) / atoms;
        if (!(fraction >= ranges[k].low && fraction <= ranges[k].high))
            fail("the fraction of ", model().elements()[k], " is ", std::setprecision(3), fraction,
                 ", outside the domain of the model ", model().name(), ", which is ", ranges[k].low, " to ",
                 ranges[k].high);
    }
}

void BarrierEvaluator::set_cube(const double cube[9]) {
    const Domain& domain = state_->network.domain;
    const auto at = [&](int row, int column) { return cube[3 * row + column % 3]; };
    double volume = 0;
    for (int k = 0; k < 3; ++k) volume += at(0, k) * (at(1, k + 1) * at(2, k + 2) - at(1, k + 2) * at(2, k + 1));
    const double edge = std::cbrt(std::abs(volume)), reference = lattice_constant();
    if (!(edge >= domain.lattice_constant.low && edge <= domain.lattice_constant.high))
        fail("the volume is that of a lattice constant of ", std::setprecision(4), edge,
             " Å, outside the domain of the model ", model().name(), ", which is ", domain.lattice_constant.low, " to ",
             domain.lattice_constant.high, " Å");
    lattice::Matrix green;
    double squares = 0;
    for (int i = 0; i < 3; ++i)
        for (int j = 0; j < 3; ++j) {
            const double metric = std::inner_product(cube + 3 * i, cube + 3 * i + 3, cube + 3 * j, 0.0);
            green[3 * i + j] = (metric / (reference * reference) - (i == j)) / 2;
            squares += std::pow((metric / (edge * edge) - (i == j)) / 2, 2);
        }
    if (!(std::sqrt(squares) <= domain.distortion))
        fail("the lattice's distortion, the norm of its strain at constant volume, is ", std::setprecision(3),
             std::sqrt(squares), ", outside the domain of the model ", model().name(), ", which ends at ",
             domain.distortion);
    if (green != state_->folded_strain) state_->set_strain(green);
}

void BarrierEvaluator::evaluate(const std::uint8_t* species, float* barriers, float* energy_changes) {
    HopTerms terms;
    update(species, all_terms, terms, barriers, energy_changes);
}

void BarrierEvaluator::update(const std::uint8_t* species, TermMask stale_mask, HopTerms& terms, float* barriers,
                              float* energy_changes) {
    static_assert(std::tuple_size_v<HopTerms> == term_count);
    state_->kernel(state_->tables, state_->work, species, stale_mask, terms.data(), barriers, energy_changes);
}

std::vector<TermMask> BarrierEvaluator::compute_dependent_masks() const {
    return state_->network.geometry.compute_dependent_masks();
}

} // namespace vacform
