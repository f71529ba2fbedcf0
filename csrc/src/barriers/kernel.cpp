// All hops of one vacancy. docs/reference/barriers.md has the equations. Compiled once for each vector path.
#include "barriers/kernel.hpp"

#include "simd/dense.hpp"

namespace vacform::VACFORM_PATH {
namespace {

using namespace barriers;

constexpr int moment_groups = moment_width / lanes;

struct SiteMoments {
    Float8 group[moment_groups];

    VACFORM_INLINE explicit SiteMoments(const float* from) {
        VACFORM_UNROLL for (int g = 0; g < moment_groups; ++g) group[g] = Float8::load(from + g * lanes);
    }

    VACFORM_INLINE void add(const float* row, float sign = 1) {
        VACFORM_UNROLL for (int g = 0; g < moment_groups; ++g) group[g] += Float8::load(row + g * lanes) * sign;
    }

    VACFORM_INLINE void write_invariants(float* to) const {
        Float8 vector = 0.0f, quadrupole = 0.0f;
        VACFORM_UNROLL for (int g = 2; g < 5; ++g) vector += group[g] * group[g];
        VACFORM_UNROLL for (int g = 5; g < moment_groups; ++g) quadrupole += group[g] * group[g];
        group[0].store(to), group[1].store(to + lanes), vector.store(to + 2 * lanes), quadrupole.store(to + 3 * lanes);
    }
};

/// The hops whose term is recomputed. A term's value does not depend on the other hops in the list.
struct HopList {
    int count = 0, hops[max_hops];
};

class Hops {
public:
    Hops(const Tables& tables, const Workspace& work, const std::uint8_t* input_species)
        : t_(tables), work_(work), species_(work.species), vacancy_(tables.species - 1) {
        const auto vacancy = static_cast<std::uint8_t>(vacancy_);
        std::uint8_t* __restrict own = work.species;
        for (int site = 1, end = tables.stencil; site < end; ++site)
            own[site] = input_species[site] < vacancy ? input_species[site] : vacancy;
        own[0] = vacancy;
    }

    /// A hop without a jumper is omitted. Its terms are unused, and all become stale when its target is filled.
    HopList select_hops(std::uint64_t mask) const {
        HopList list;
        for (int hop = 0; hop < t_.hops; ++hop) {
            list.hops[list.count] = hop;
            list.count += (mask >> hop & 1) & (species_[1 + hop] != vacancy_);
        }
        return list;
    }

    void compute_pair_terms(const HopList& list, float* terms) const {
        for (int index = 0; index < list.count; ++index) {
            const int hop = list.hops[index], jumper = species_[1 + hop];
            terms[hop] = sum_pair_energies(1 + hop, jumper / lanes * lanes)[jumper % lanes];
        }
    }

    void compute_site_terms(const HopList& list, float* terms) const {
        if (list.count == 0) return;
        bool is_used[workspace_rows] = {};
        for (int index = 0; index < list.count; ++index) {
            const AffectedSite* affected_sites = t_.affected_sites + list.hops[index] * t_.affected_count;
            for (int row = 0; row < t_.affected_count; ++row) is_used[affected_sites[row].site] = true;
        }
        const Rows inputs(work_.first, site_inputs);
        std::uint8_t row_of_site[workspace_rows], species[workspace_rows];
        int row_count = 0;
        for (int site = 0; site < t_.centres; ++site) {
            if (!is_used[site]) continue;
            const std::int16_t* neighbours = t_.neighbours + site * t_.shell;
            SiteMoments moments(get_moment_row(0, species_[neighbours[0]]));
            for (int slot = 1; slot < t_.shell; ++slot) moments.add(get_moment_row(slot, species_[neighbours[slot]]));
            VACFORM_UNROLL for (int g = 0; g < moment_groups; ++g) moments.group[g].store(
                work_.moments + site * moment_width + g * lanes);
            moments.write_invariants(inputs[row_count]);
            species[row_count] = species_[site];
            row_of_site[site] = static_cast<std::uint8_t>(row_count++);
        }
        compute_site_energies(row_count, species, work_.energies);
        for (int index = 0; index < list.count; ++index)
            terms[list.hops[index]] = compute_site_energy_change(list.hops[index], row_of_site);
    }

    void compute_saddle_terms(const HopList& list, float* terms) const {
        if (list.count == 0) return;
        const int width = t_.mixing.outputs, views_per_hop = views / t_.hops, row_count = list.count * views_per_hop;
        const Rows first(work_.first, width), second(work_.second, width);
        for (int site = 0; site < t_.stencil; ++site)
            work_.rows[site] = static_cast<std::uint16_t>(species_[site] * width);
        int view_of_row[views];
        const float* conditions[views];
        for (int index = 0, row = 0; index < list.count; ++index)
            for (int hop = list.hops[index], view = hop * views_per_hop; view < (hop + 1) * views_per_hop; ++view) {
                conditions[row] = t_.values + t_.conditions + (view / 2 * t_.species + species_[1 + hop]) * 3 * width;
                view_of_row[row++] = view;
            }
        int column = 0;
        for (; width - column >= 6 * lanes && (width - column) % (4 * lanes); column += 6 * lanes)
            embed<6>(view_of_row, row_count, column);
        for (; width - column >= 4 * lanes; column += 4 * lanes) embed<4>(view_of_row, row_count, column);
        if (column < width) embed<2>(view_of_row, row_count, column);
        for (int row = 0; row < row_count; ++row)
            for (int k = 0; k < width; k += lanes) {
                const Float8 scaled = Float8::load(first[row] + k) * Float8::load(conditions[row] + k);
                (scaled + Float8::load(conditions[row] + width + k)).store(first[row] + k);
            }
        activate_all(first, row_count);
        multiply(t_.values, t_.mixing, first, second, row_count);
        for (int row = 0; row < row_count; ++row) add(conditions[row] + 2 * width, second[row], width);
        activate_all(second, row_count);
        for (int index = 0; index < list.count; ++index)
            for (int k = 0; k < width; k += lanes) {
                Float8 total = 0.0f;
                for (int view = 0; view < views_per_hop; ++view)
                    total += Float8::load(second[index * views_per_hop + view] + k);
                (total * (1.0f / static_cast<float>(views_per_hop))).store(first[index] + k);
            }
        multiply(t_.values, t_.pooled, first, second, list.count);
        for (int index = 0; index < list.count; ++index)
            add(t_.values + t_.pooled_biases + species_[1 + list.hops[index]] * width, second[index], width);
        activate_all(second, list.count);
        for (int index = 0; index < list.count; ++index) {
            const float* head = t_.values + t_.saddle_heads + species_[1 + list.hops[index]] * 2 * width;
            terms[list.hops[index]] =
                sum(sum_products(head, first[index], width) + sum_products(head + width, second[index], width));
        }
    }

    void combine_terms(const float* terms, float* heights, float* changes) const {
        float around_vacancy[round_up(max_species)];
        for (int first = 0; first < t_.species; first += lanes)
            sum_pair_energies(0, first).store(around_vacancy + first);
        for (int hop = 0; hop < t_.hops; ++hop) {
            const int jumper = species_[1 + hop];
            if (jumper == vacancy_) {
                heights[hop] = __builtin_inff(), changes[hop] = 0;
                continue;
            }
            // Exclude the jumping atom from the partners of its new site.
            const float pairs = around_vacancy[jumper] - get_pair_row(hop, jumper)[jumper] - terms[pair_terms + hop];
            const float change = changes[hop] = pairs + terms[site_terms + hop];
            const float saddle = t_.values[t_.saddle_offsets + hop * t_.species + jumper] + t_.tilt * change * change +
                                 terms[saddle_terms + hop];
            // No saddle lies below either end.
            heights[hop] = vacform::maximum(saddle, 0.5f * __builtin_fabsf(change)) + 0.5f * change;
        }
    }

private:
    const float* get_moment_row(int slot, int species) const {
        return t_.values + t_.moments + (slot * t_.species + species) * moment_width;
    }

    const float* get_pair_row(int pair, int partner) const {
        return t_.values + t_.pair_energies + (pair * t_.species + partner) * round_up(t_.species);
    }

    /// The pair energies that each of eight species would have at the vacancy (0) or at a jumping atom's site.
    Float8 sum_pair_energies(int site, int first) const {
        const std::int16_t* partners = t_.partners + site * t_.pairs;
        const int row = round_up(t_.species), step = t_.species * row;
        const float* table = get_pair_row(0, 0) + first;
        Float8 even = 0.0f, odd = 0.0f; // shells hold opposite pairs, so their size is even
        for (int pair = 0; pair < t_.pairs; pair += 2, table += 2 * step) {
            even += Float8::load(table + species_[partners[pair]] * row);
            odd += Float8::load(table + step + species_[partners[pair + 1]] * row);
        }
        return even + odd;
    }

    /// `row_of_site` indexes the initial state's energies in the workspace.
    float compute_site_energy_change(int hop, const std::uint8_t* row_of_site) const {
        const int jumper = species_[1 + hop];
        const Rows inputs(work_.first, site_inputs);
        const AffectedSite* affected_sites = t_.affected_sites + hop * t_.affected_count;
        std::uint8_t species[max_affected_sites];
        float after[max_affected_sites * lanes];
        for (int row = 0; row < t_.affected_count; ++row) {
            const auto [site, vacancy_slot, jumper_slot] = affected_sites[row];
            SiteMoments moments(work_.moments + site * moment_width);
            if (vacancy_slot < t_.shell) moments.add(get_moment_row(vacancy_slot, jumper));
            if (jumper_slot < t_.shell) moments.add(get_moment_row(jumper_slot, jumper), -1);
            moments.write_invariants(inputs[row]);
            species[row] = static_cast<std::uint8_t>(site == 0 ? jumper : site == 1 + hop ? vacancy_ : species_[site]);
        }
        compute_site_energies(t_.affected_count, species, after);
        Float8 change = 0.0f;
        for (int row = 0; row < t_.affected_count; ++row)
            change += Float8::load(after + row * lanes) -
                      Float8::load(work_.energies + row_of_site[affected_sites[row].site] * lanes);
        return sum(change);
    }

    /// From the invariants in the first work array. Each energy is left as the sum of `lanes` values.
    void compute_site_energies(int count, const std::uint8_t* species, float* energies) const {
        const int width = t_.site_layer.outputs;
        const Rows hidden(work_.second, width);
        multiply(t_.values, t_.site_layer, Rows(work_.first, site_inputs), hidden, count);
        for (int row = 0; row < count; ++row)
            add(t_.values + t_.site_biases + species[row] * width, hidden[row], width);
        activate_all(hidden, count);
        for (int row = 0; row < count; ++row)
            sum_products(t_.values + t_.site_head + species[row] * width, hidden[row], width)
                .store(energies + row * lanes);
    }

    /// Computes `Groups` vectors of the first layer's sums. The window is processed in blocks across all views, so that
    /// each block's table rows stay in the L1 cache.
    template <int Groups>
    void embed(const int* view_of_row, int row_count, int column) const {
        constexpr int block = 28;
        const int width = t_.mixing.outputs, window = t_.window, step = t_.species * width;
        const std::uint16_t* rows = work_.rows;
        for (int first = 0; first < window; first += block)
            for (int row = 0; row < row_count; row += 2) {
                const std::int16_t *forwards = t_.windows + view_of_row[row] * window, *backwards = forwards + window;
                const float* table = t_.values + t_.embeddings + first * step + column;
                float* out = work_.first + row * width + column;
                Float8 forward_sums[Groups], backward_sums[Groups];
                VACFORM_UNROLL for (int g = 0; g < Groups; ++g) {
                    forward_sums[g] = first ? Float8::load(out + g * lanes) : 0.0f;
                    backward_sums[g] = first ? Float8::load(out + width + g * lanes) : 0.0f;
                }
                const int last = first + block < window ? first + block : window;
                for (std::ptrdiff_t window_index = first; window_index < last; ++window_index, table += step) {
                    const float *one = table + rows[forwards[window_index]],
                                *other = table + rows[backwards[window_index]];
                    VACFORM_UNROLL for (int g = 0; g < Groups; ++g) {
                        forward_sums[g] += Float8::load(one + g * lanes);
                        backward_sums[g] += Float8::load(other + g * lanes);
                    }
                }
                VACFORM_UNROLL for (int g = 0; g < Groups; ++g) {
                    forward_sums[g].store(out + g * lanes);
                    backward_sums[g].store(out + width + g * lanes);
                }
            }
    }

    static void activate_all(const Rows& rows, int count) {
        float* values = rows.values;
        activate(values, count * rows.stride, [=](std::ptrdiff_t k) { return silu(load_pack(values + k)); });
    }

    static VACFORM_INLINE void add(const float* from, float* to, int count) {
        for (int k = 0; k < count; k += lanes) add_to(to + k, Float8::load(from + k));
    }

    static VACFORM_INLINE Float8 sum_products(const float* a, const float* b, int count) {
        Float8 total = 0.0f;
        for (int k = 0; k < count; k += lanes) total += Float8::load(a + k) * Float8::load(b + k);
        return total;
    }

    const Tables t_; // copies, which no store can alias
    const Workspace work_;
    const std::uint8_t* species_;
    const int vacancy_;
};

} // namespace

void evaluate_hops(const Tables& tables, const Workspace& work, const std::uint8_t* species, std::uint64_t stale_mask,
                   float* terms, float* heights, float* changes) {
    const Hops hops(tables, work, species);
    hops.compute_pair_terms(hops.select_hops(stale_mask >> pair_terms), terms + pair_terms);
    hops.compute_site_terms(hops.select_hops(stale_mask >> site_terms), terms + site_terms);
    hops.compute_saddle_terms(hops.select_hops(stale_mask >> saddle_terms), terms + saddle_terms);
    hops.combine_terms(terms, heights, changes);
}

} // namespace vacform::VACFORM_PATH
