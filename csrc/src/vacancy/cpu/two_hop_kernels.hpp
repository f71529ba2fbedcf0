// The two-hop network on the CPU. Geometry has neighbours in the lanes, and the sums have channels.
#pragma once

#include "simd/dense.hpp"
#include "vacancy/cpu/strain_kernels.hpp"

namespace vacform::VACFORM_PATH {

/// Bonds as the sums read them: a direction, and a row and interpolation weight in a radial table.
struct TableBonds {
    float *x, *y, *z, *fraction;
    std::int32_t* row;

    TableBonds(const KernelJob& job, std::size_t count)
        : x(job.scratch.allocate<float>(count)), y(job.scratch.allocate<float>(count)),
          z(job.scratch.allocate<float>(count)), fraction(job.scratch.allocate<float>(count)),
          row(job.scratch.allocate<std::int32_t>(count)) {}

    VACFORM_INLINE void store(std::size_t at, const Vector3<WideFloat>& direction, const WideInt& rows,
                              const WideFloat& fractions) const {
        direction.x.store(x + at);
        direction.y.store(y + at);
        direction.z.store(z + at);
        fractions.store(fraction + at);
        rows.store(row + at);
    }
};

/// The moments of a radial table's first two groups of channels: V's and Q's.
class AngularSums {
public:
    static constexpr int bonds_at_once = wide_lanes / lanes;

#ifdef __AVX512F__
    /// Two bonds alternate in the lanes, so that both their directions come in one load.
    VACFORM_INLINE void add(const float* values, int width, const TableBonds& bonds, std::ptrdiff_t k) {
        WideFloat first = interpolate(values + bonds.row[k], width, WideFloat(bonds.fraction[k]));
        WideFloat second = interpolate(values + bonds.row[k + 1], width, WideFloat(bonds.fraction[k + 1]));
        sums_.add(
            interleave<0>(first, second), interleave<1>(first, second),
            {WideFloat::load_pair(bonds.x + k), WideFloat::load_pair(bonds.y + k), WideFloat::load_pair(bonds.z + k)});
    }

    VACFORM_INLINE Moments<Float8> moments() const {
        const auto& [sum, x, y, z, xx, yy, xy, yz, xz] = sums_;
        return {sum_pairs(sum), sum_pairs(x),  sum_pairs(y),  sum_pairs(z), sum_pairs(xx),
                sum_pairs(yy),  sum_pairs(xy), sum_pairs(yz), sum_pairs(xz)};
    }
#else
    /// With two groups of scalars, a loop over this needs exactly the 16 registers that AVX2 has.
    VACFORM_INLINE void add(const float* values, int width, const TableBonds& bonds, std::ptrdiff_t k) {
        const float* row = values + bonds.row[k];
        const Float8 fraction = bonds.fraction[k];
        const Float8 odd = interpolate(row, width, fraction), even = interpolate(row + lanes, width, fraction);
        sums_.add(odd, even, {bonds.x[k], bonds.y[k], bonds.z[k]});
    }

    VACFORM_INLINE const Moments<Float8>& moments() const { return sums_; }
#endif

private:
    Moments<WideFloat> sums_;
};

/// A gated layer and its outputs.
class Gated {
public:
    Gated(const KernelJob& job, const GatedLayer& layer)
        : out(job.scratch, layer.gate.outputs), values_(job.scratch, layer.gate.outputs), layer_(layer) {}

    void run(const float* weights, const Rows& in, int rows) const {
        multiply(weights, layer_.gate, in, out, rows);
        multiply(weights, layer_.value, in, values_, rows);
        float *gates = out.values, *values = values_.values;
        activate(gates, rows * out.stride,
                 [=](std::ptrdiff_t k) { return silu(load_pack(gates + k)) * load_pack(values + k); });
    }

    const Rows out;

private:
    const Rows values_;
    const GatedLayer layer_;
};

class EmbeddingKernel {
public:
    EmbeddingKernel(const KernelJob& job, const TwoHopNetwork& net, const TwoHopState& state)
        : net_(net), bins_(job.bins), state_(state), search_(job, net.validity.cutoff),
          candidates_(Search::allocate_array<std::int32_t>(job)), bonds_(job, job.max_candidates),
          inputs_(job.scratch, net.embed.gate.inputs), messages_(job.scratch, net.message_width()),
          embed_(job, net.embed) {}

    std::int64_t run(BinRange range, std::int32_t* shells, std::int64_t capacity) {
        std::int32_t* next = shells;
        for (std::int32_t bin = range.begin; bin < range.end; ++bin) {
            const BinView::Range owned = search_.load_bin(bin);
            for (std::int32_t sorted_index = owned.begin; sorted_index < owned.end; ++sorted_index) {
                prefetch(get_record(sorted_index), net_.record_width());
                prefetch(state_.hidden + std::int64_t{bins_.atom[sorted_index]} * net_.hidden_stride(),
                         net_.hidden_width());
                const int candidate_count = search_.find(sorted_index, candidates_);
                if (next - shells + candidate_count + max_lanes > capacity) return -1;
                next = prepare_bonds(sorted_index, candidate_count, next);
                if (net_.scalar_width() >= 2 * wide_lanes)
                    accumulate<WideFloat, 2>(sorted_index, candidate_count);
                else if (net_.scalar_width() >= wide_lanes)
                    accumulate<WideFloat, 1>(sorted_index, candidate_count);
                else
                    accumulate<Float8, 1>(sorted_index, candidate_count);
                if (net_.has_octupoles) accumulate_octupoles(candidate_count);
                sorted_indices_[rows_] = sorted_index;
                if (++rows_ == batch) finish_batch();
            }
        }
        finish_batch();
        return next - shells;
    }

private:
    /// Fills `bonds_`, applies the validity check, and appends the atom's shell to `shell`.
    VACFORM_INLINE std::int32_t* prepare_bonds(std::int32_t sorted_index, int candidate_count, std::int32_t* shell) {
        const RadialTable table = net_.radial;
        const ValidityCheck validity = net_.validity;
        const float shell_cutoff = net_.shell_cutoff;
        const TableBonds out = bonds_;
        const Point* points = bins_.points;
        const std::int32_t* candidates = candidates_;
        const WideInt first_part = net_.get_first_part(points[sorted_index].species);
        std::int32_t* next = shell;
        NeighbourAccumulator accumulator;
        for (int k = 0; k < candidate_count; k += wide_lanes) {
            WideBonds bonds(points, sorted_index, candidates + k, validity.cutoff);
            accumulator.add(bonds, validity.closest);
            WideFloat fraction;
            const WideInt row = table.locate(bonds.bond.length, first_part + bonds.species, fraction);
            out.store(k, bonds.bond.direction, select(bonds.valid, row, WideInt(table.zero_row())), fraction);
            const WideSelection in_shell(bonds.valid & (bonds.bond.length < shell_cutoff));
            in_shell.store(bonds.sorted_index, next);
            next += in_shell.size();
        }
        const NeighbourStatistics statistics = accumulator.result();
        complete_[rows_] = statistics.complete;
        state_.summaries[sorted_index] = static_cast<std::int32_t>(2 * (next - shell)) + validity.accepts(statistics);
        return next;
    }

    /// Sums the angular channels and `Groups` vectors of scalar ones in registers, then any further ones.
    template <class Vector, int Groups>
    __attribute__((noinline)) void accumulate(std::int32_t sorted_index, std::ptrdiff_t candidate_count) {
        const TableBonds bonds = bonds_;
        const float* values = net_.values;
        const int width = net_.radial.width;
        AngularSums angular;
        Vector scalars[Groups];
        constexpr int step = lanes_of<Vector>;
        const int species = bins_.points[sorted_index].species, one_hot = net_.one_hot_offset();
        const float* bias = net_.get_scalar_biases(species);
        VACFORM_UNROLL for (int g = 0; g < Groups; ++g) scalars[g] = Vector::load(bias + g * step);
        for (std::ptrdiff_t k = 0; k < candidate_count; k += AngularSums::bonds_at_once) {
            VACFORM_UNROLL for (int n = 0; n < AngularSums::bonds_at_once; ++n) {
                const float* row = values + bonds.row[k + n] + TwoHopNetwork::angular;
                VACFORM_UNROLL for (int g = 0; g < Groups; ++g) scalars[g] +=
                    interpolate(row + g * step, width, Vector(bonds.fraction[k + n]));
            }
            angular.add(values, width, bonds, k);
        }
        float* inputs = inputs_[rows_];
        VACFORM_UNROLL for (int g = 0; g < Groups; ++g) scalars[g].store(inputs + g * step);
        write_moments(net_, angular.moments(), inputs, get_record(sorted_index));
        for (int first = one_hot; first < net_.embed.gate.inputs; first += lanes) Float8(0.0f).store(inputs + first);
        if (species != unknown_species) inputs[one_hot + species] = 1;

        int first = Groups * step;
        for (; first + 2 * lanes <= net_.scalar_width(); first += 2 * lanes)
            accumulate_scalars<2>(bias, first, candidate_count);
        if (first < net_.scalar_width()) accumulate_scalars<1>(bias, first, candidate_count);
    }

    template <int Groups>
    VACFORM_INLINE void accumulate_scalars(const float* bias, int first, std::ptrdiff_t candidate_count) {
        const TableBonds bonds = bonds_;
        const float* values = net_.values + TwoHopNetwork::angular + first;
        const int width = net_.radial.width;
        Float8 sums[Groups];
        VACFORM_UNROLL for (int g = 0; g < Groups; ++g) sums[g] = Float8::load(bias + first + g * lanes);
        for (std::ptrdiff_t k = 0; k < candidate_count; ++k)
            VACFORM_UNROLL for (int g = 0; g < Groups; ++g) sums[g] +=
                interpolate(values + bonds.row[k] + g * lanes, width, Float8(bonds.fraction[k]));
        VACFORM_UNROLL for (int g = 0; g < Groups; ++g) sums[g].store(inputs_[rows_] + first + g * lanes);
    }

    __attribute__((noinline)) void accumulate_octupoles(std::ptrdiff_t candidate_count) {
        const TableBonds bonds = bonds_;
        const float* values = net_.values + TwoHopNetwork::angular + net_.scalar_width();
        Octupoles<Float8> octupoles;
        for (std::ptrdiff_t k = 0; k < candidate_count; ++k)
            octupoles.add(interpolate(values + bonds.row[k], net_.radial.width, Float8(bonds.fraction[k])),
                          {bonds.x[k], bonds.y[k], bonds.z[k]});
        octupoles.compute_squared_norm().store(inputs_[rows_] + net_.octupole_offset());
    }

    void finish_batch() {
        const int hidden = net_.hidden_width();
        embed_.run(net_.values, inputs_, rows_);
        for (int row = 0; row < rows_; ++row)
            copy_groups(embed_.out[row], hidden,
                        state_.hidden + std::int64_t{bins_.atom[sorted_indices_[row]]} * net_.hidden_stride());
        multiply(net_.values, net_.message, embed_.out, messages_, rows_);
        for (int row = 0; row < rows_; ++row) {
            copy_groups(messages_[row], net_.message_width(), get_record(sorted_indices_[row]));
            set_record_flag(get_record(sorted_indices_[row]), complete_[row]);
        }
        rows_ = 0;
    }

    VACFORM_INLINE float* get_record(std::int64_t sorted_index) const {
        return state_.records + sorted_index * net_.record_width();
    }

    const TwoHopNetwork net_;
    const BinView bins_;
    const TwoHopState state_;
    Search search_;
    std::int32_t* const candidates_;
    const TableBonds bonds_;
    const Rows inputs_, messages_;
    const Gated embed_;
    std::int32_t sorted_indices_[batch];
    bool complete_[batch];
    int rows_ = 0;
};

class ReadoutKernel {
public:
    ReadoutKernel(const KernelJob& job, const TwoHopNetwork& net, const TwoHopState& state)
        : net_(net), bins_(job.bins), state_(state), bonds_(job, std::size_t{batch} * job.max_candidates),
          lengths_(job.scratch.allocate<float>(std::size_t{batch} * job.max_candidates)),
          offsets_(job.scratch.allocate<Point>(std::size_t{batch} * job.max_candidates)),
          edges_(job.scratch.allocate<float>(edge_floats + 3 * lanes * job.max_candidates + activation_floats)),
          inputs_(job.scratch, net.hidden1.gate.inputs), centre_(job.scratch, net.message_width()),
          out_(job.scratch, net.head.outputs), first_(job, net.hidden1), second_(job, net.hidden2) {}

    void run(BinRange range, const std::int32_t* shells, SiteView sites) {
        for (std::int32_t sorted_index = bins_.start[range.begin], end = bins_.start[range.end]; sorted_index < end;
             ++sorted_index) {
            if (bins_.atom[sorted_index] >= bins_.owned) continue;
            if (const std::int32_t prefetch_index = sorted_index + batch / 2;
                prefetch_index < end && bins_.atom[prefetch_index] < bins_.owned)
                prefetch(state_.hidden + std::int64_t{bins_.atom[prefetch_index]} * net_.hidden_stride(),
                         net_.hidden_width());
            add_atom(sorted_index, shells);
            if (rows_ == batch) shells += finish_batch(shells, sites);
        }
        finish_batch(shells, sites);
    }

private:
    static constexpr int edge_floats = 2048; ///< activated at once, in the L1 cache

    /// `shells`, `offsets_` and `bonds_` all start with the batch's first atom.
    VACFORM_INLINE void add_atom(std::int32_t sorted_index, const std::int32_t* shells) {
        const std::int32_t summary = state_.summaries[sorted_index], atom = bins_.atom[sorted_index];
        const int begin = bounds_[rows_], end = begin + summary / 2;
        const Point* points = bins_.points;
        Point* offsets = offsets_;
        Point centre = points[sorted_index];
        centre.species = -net_.get_first_part(centre.species); // which the subtraction adds to each neighbour's species
        for (std::ptrdiff_t k = begin; k < end; k += 4)
            VACFORM_UNROLL for (int n = 0; n < 4; ++n) offsets[k + n] = subtract_points(points[shells[k + n]], centre);
        copy_groups(state_.hidden + static_cast<std::int64_t>(atom) * net_.hidden_stride(), net_.hidden_width(),
                    inputs_[rows_]);
        atoms_[rows_] = atom;
        is_valid_[rows_] = summary & 1;
        bounds_[++rows_] = end;
    }

    /// One shell would leave many lanes empty, so one loop processes the bonds of the entire batch.
    __attribute__((noinline)) void prepare_bonds() {
        const TwoHopNetwork net = net_;
        const TableBonds out = bonds_;
        const Point* offsets = offsets_;
        const int count = bounds_[rows_];
        __builtin_memset(offsets_ + count, 0, wide_lanes * sizeof(Point));
        float* const lengths = lengths_;
        for (int k = 0; k < count; k += wide_lanes) {
            auto offset = load_adjacent_points(offsets + k);
            Bond<WideFloat> bond = make_bond(compute_displacement(offset, Point{}));
            WideFloat fraction;
            const WideInt row = net.gate.locate(bond.length, net.get_gate_part(0, offset.species), fraction);
            out.store(k, bond.direction, row, fraction);
            bond.length.store(lengths + k);
        }
        float* const padded_arrays[] = {out.x, out.y, out.z, lengths};
        for (float* array : padded_arrays) Float8(0.0f).store(array + count);
    }

    __attribute__((noinline)) void classify_shells() {
        const StrainLimits limits = net_.strain_limits;
        const auto get_bonds = [&](int row) {
            const int first = bounds_[row];
            return BondArrays{bonds_.x + first, bonds_.y + first, bonds_.z + first, lengths_ + first,
                              bounds_[row + 1] - first};
        };
        classify_sites(limits, rows_, get_bonds, strain_statuses_);
    }

    /// Sums `Groups` vectors of channels, from `first` on, over each atom's shell. Three short loops are faster than
    /// one, whose dependency chain the processor could not overlap with the next bond's.
    template <class Vector, int Groups>
    __attribute__((noinline)) void gather(const std::int32_t* shells, int first) {
        constexpr int step = lanes_of<Vector>, width = Groups * step;
        const TwoHopNetwork net = net_;
        const TableBonds bonds = bonds_;
        const float* records = state_.records;
        const Point* points = bins_.points;
        float* const edges = edges_;
        const std::ptrdiff_t record_width = net.record_width();
        for (int top = 0, bottom; top < rows_; top = bottom) {
            float* out = edges;
            for (bottom = top; bottom < rows_ && out < edges + edge_floats; ++bottom) {
                const float* centre = centre_[bottom];
                std::uint32_t incomplete = 0;
                for (std::ptrdiff_t k = bounds_[bottom], end = bounds_[bottom + 1]; k < end; ++k, out += width) {
                    Edge<Vector> edge(net, records + shells[k] * record_width, {bonds.x[k], bonds.y[k], bonds.z[k]});
                    incomplete |= is_incomplete(edge.record);
                    VACFORM_UNROLL for (int g = 0; g < Groups; ++g) edge.compute_input(net, first + g * step, centre)
                        .store(out + g * step);
                }
                is_valid_[bottom] &= !incomplete;
            }
            VACFORM_UNROLL for (int k = 0; k < activation_floats; k += lanes) Float8(0.0f).store(out + k);
            activate(edges, out - edges, [=](std::ptrdiff_t k) { return silu(load_pack(edges + k)); });

            const float* in = edges;
            for (int row = top; row < bottom; ++row) {
                Vector sums[Groups];
                VACFORM_UNROLL for (int g = 0; g < Groups; ++g) sums[g] = 0.0f;
                for (std::ptrdiff_t k = bounds_[row], end = bounds_[row + 1]; k < end; ++k, in += width) {
                    const std::int32_t prefetch_index = shells[k + shell_overrun];
                    prefetch(records + prefetch_index * record_width, static_cast<int>(record_width));
                    __builtin_prefetch(points + prefetch_index);
                    const float* gate = net.values + first + bonds.row[k];
                    VACFORM_UNROLL for (int g = 0; g < Groups; ++g) sums[g] +=
                        interpolate(gate + g * step, net.gate.width, Vector(bonds.fraction[k])) *
                        Vector::load(in + g * step);
                }
                VACFORM_UNROLL for (int g = 0; g < Groups; ++g) sums[g].store(inputs_[row] + net.hidden_width() +
                                                                              first + g * step);
            }
        }
    }

    /// Returns the number of bonds in the batch.
    int finish_batch(const std::int32_t* shells, SiteView sites) {
        prepare_bonds();
        classify_shells();
        multiply(net_.values, net_.centre, inputs_, centre_, rows_);
        int first = 0;
        if constexpr (wide_lanes > lanes)
            for (; first + wide_lanes <= net_.message_width(); first += wide_lanes) gather<WideFloat, 1>(shells, first);
        for (; first < net_.message_width(); first += 3 * lanes) {
            const int left = (net_.message_width() - first) / lanes;
            left == 1   ? gather<Float8, 1>(shells, first)
            : left == 2 ? gather<Float8, 2>(shells, first)
                        : gather<Float8, 3>(shells, first);
        }
        first_.run(net_.values, inputs_, rows_);
        second_.run(net_.values, first_.out, rows_);
        multiply(net_.values, net_.head, second_.out, out_, rows_);
        for (int row = 0; row < rows_; ++row) {
            sites[atoms_[row]] = make_site(out_[row], is_valid_[row]);
            sites[atoms_[row]].answered |= strain_statuses_[row].bits;
        }
        for (int row = 0; row < rows_ && sites.first_removal; ++row)
            sites.get_removal(atoms_[row]) = make_removal_site<Float8>(out_[row] + lanes, sites[atoms_[row]].energy);
        const int bonds = bounds_[rows_];
        rows_ = 0;
        return bonds;
    }

    const TwoHopNetwork net_;
    const BinView bins_;
    const TwoHopState state_;
    const TableBonds bonds_;
    float* const lengths_; ///< of `bonds_`
    Point* const offsets_; ///< from each atom to its shell
    float* const edges_;
    const Rows inputs_, centre_, out_;
    const Gated first_, second_;
    std::int32_t atoms_[batch], bounds_[batch + 1] = {};
    bool is_valid_[batch];
    StrainStatus strain_statuses_[batch];
    int rows_ = 0;
};

inline std::int64_t embed(const KernelJob& job, BinRange range, const TwoHopNetwork& net, const TwoHopState& state,
                          std::int32_t* shells, std::int64_t capacity) {
    return EmbeddingKernel(job, net, state).run(range, shells, capacity);
}

inline void read_out(const KernelJob& job, BinRange range, const TwoHopNetwork& net, const TwoHopState& state,
                     const std::int32_t* shells, SiteView sites) {
    ReadoutKernel(job, net, state).run(range, shells, sites);
}

} // namespace vacform::VACFORM_PATH
