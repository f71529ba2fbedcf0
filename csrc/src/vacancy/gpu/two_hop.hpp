// The two-hop network on the device, for one chunk of consecutive sorted indices at a time. Each step is a separate
// kernel, with its own number of threads per atom.
#pragma once

#include "vacancy/gpu/dense.hpp"
#include "vacancy/gpu/search.hpp"
#include "vacancy/networks.hpp"

namespace vacform::VACFORM_RUNTIME {

/// The radial table with two groups of channels in each 32 floats: lane by lane, both values with their steps. The
/// eight threads of an atom then read one cache line together.
inline RadialTable append_interleaved(std::vector<float>& values, const RadialTable& table, int parts) {
    RadialTable interleaved = table;
    interleaved.width = (table.width + 2 * lanes - 1) / (2 * lanes) * 2 * lanes;
    interleaved.values = static_cast<std::int32_t>((values.size() + 31) / 32 * 32);
    values.resize(interleaved.values + std::size_t{2} * parts * table.knots * interleaved.width);
    for (int row = 0; row < parts * table.knots; ++row)
        for (int channel = 0; channel < table.width; ++channel) {
            const int group = channel / lanes,
                      index_in_row = group / 2 * 4 * lanes + channel % lanes * 4 + group % 2 * 2;
            for (int step = 0; step < 2; ++step)
                values[interleaved.values + 2 * row * interleaved.width + index_in_row + step] =
                    values[table.values + (2 * row + step) * table.width + channel];
        }
    return interleaved;
}

/// The arguments common to all two-hop kernels.
struct TwoHopStage {
    static constexpr std::uint8_t valid_flag = 1, complete = 2;

    DeviceBinView bins;
    TwoHopNetwork net;
    RadialTable interleaved;
    Rows records;        ///< by sorted index, as are the next two
    Rows states;         ///< h, then the centre's part of the edges, which the gathered sums replace
    std::uint8_t* flags; ///< `valid_flag` and `complete` bits
    std::int32_t first;  ///< the sorted index of the chunk's row 0
    NeighbourLists lists;
    Rows work;

    VACFORM_KERNEL bool is_owned(std::int32_t sorted_index) const { return bins.atom[sorted_index] < bins.owned; }
};

/// The embedding's inputs, in `work`. Each of an atom's eight threads takes one lane of every group of channels.
struct SumNeighbours : TwoHopStage {
    using Lane = Pack<float, 1>;
    static constexpr int pairs_at_once = 2; ///< of groups of scalar channels

    VACFORM_KERNEL void operator()(std::int64_t index) const {
        const auto row = static_cast<std::int32_t>(index / lanes), lane = static_cast<std::int32_t>(index % lanes);
        const std::int32_t sorted_index = first + row;
        float* inputs = work[row] + lane;
        if (!is_owned(sorted_index)) { // a ghost's row also passes through the layers, so it must be finite
            for (int k = 0; k < round_up(net.embed.gate.inputs); k += lanes) inputs[k] = 0;
            return;
        }
        Moments<Lane> moments;
        const NeighbourStatistics statistics = accumulate<true>(row, lane, 0, moments);
        for (int offset = pairs_at_once * 2 * lanes; offset < net.scalar_width(); offset += pairs_at_once * 2 * lanes)
            accumulate<false>(row, lane, offset, moments);
        write_moments(net, moments, inputs, records[sorted_index] + lane);
        if (net.has_octupoles) inputs[net.octupole_offset()] = compute_octupole_norm(row, lane);
        const int one_hot = net.one_hot_offset();
        for (int k = one_hot; k < net.embed.gate.inputs; k += lanes)
            inputs[k] = k + lane - one_hot == bins.points[sorted_index].species;
        if (lane == 0)
            flags[sorted_index] =
                (net.validity.accepts(statistics) ? valid_flag : 0) | (statistics.complete ? complete : 0);
    }

    /// Sums up to four groups of scalar channels from `offset` on, and the angular ones if `Angular`.
    template <bool Angular>
    VACFORM_KERNEL NeighbourStatistics accumulate(std::int32_t row, int lane, int offset,
                                                  Moments<Lane>& moments) const {
        const int remaining = net.scalar_width() - offset;
        const std::int32_t own = bins.points[first + row].species, first_part = net.get_first_part(own);
        float sums[2 * pairs_at_once] = {};
        const NeighbourStatistics statistics = lists.for_each_neighbour(
            bins, row, first + row, net.validity.closest,
            [&](std::int32_t, std::int32_t species, const Bond<float>& bond) {
                float fraction;
                const float* table =
                    net.values + interleaved.locate(bond.length, first_part + species, fraction) + 4 * lane;
                if (Angular) {
                    const Four pair = Four::load(table);
                    moments.add(pair.item[0] + pair.item[1] * fraction, pair.item[2] + pair.item[3] * fraction,
                                {bond.direction.x, bond.direction.y, bond.direction.z});
                }
                VACFORM_UNROLL for (int p = 0; p < pairs_at_once; ++p) {
                    if (p * 2 * lanes >= remaining) break;
                    const Four pair = Four::load(table + 2 * (TwoHopNetwork::angular + offset + p * 2 * lanes));
                    sums[2 * p] += pair.item[0] + pair.item[1] * fraction;
                    sums[2 * p + 1] += pair.item[2] + pair.item[3] * fraction;
                }
            });
        VACFORM_UNROLL for (int g = 0; g < 2 * pairs_at_once; ++g) {
            const int channel = offset + g * lanes + lane;
            if (g * lanes < remaining) work[row][channel] = sums[g] + net.get_scalar_biases(own)[channel];
        }
        return statistics;
    }

    VACFORM_KERNEL float compute_octupole_norm(std::int32_t row, int lane) const {
        const std::int32_t first_part = net.get_first_part(bins.points[first + row].species);
        const float* values = net.values + TwoHopNetwork::angular + net.scalar_width() + lane;
        Octupoles<float> octupoles;
        lists.for_each_neighbour(
            bins, row, first + row, 0, [&](std::int32_t, std::int32_t species, const Bond<float>& bond) {
                float fraction;
                const float* table = values + net.radial.locate(bond.length, first_part + species, fraction);
                octupoles.add(table[0] + table[net.radial.width] * fraction, bond.direction);
            });
        return octupoles.compute_squared_norm();
    }
};

struct MarkRecords : TwoHopStage {
    VACFORM_KERNEL void operator()(std::int64_t row) const {
        const auto sorted_index = static_cast<std::int32_t>(first + row);
        if (is_owned(sorted_index)) set_record_flag(records[sorted_index], flags[sorted_index] & complete);
    }
};

/// The sums over an atom's shell. A thread takes four channels.
struct GatherShell : TwoHopStage {
    bool* shell_complete; ///< by row: no atom of the shell has an unknown neighbour

    VACFORM_SHARED int threads_per_row() const { return net.message_width() / 4; }

    VACFORM_KERNEL void operator()(std::int64_t index) const {
        const auto thread = static_cast<std::int32_t>(index);
        const std::int32_t row = thread / threads_per_row(), channel = thread % threads_per_row() * 4;
        if (!is_owned(first + row)) return;
        float* centre = states[first + row] + net.hidden_width();
        Four sum = 0.0f;
        std::uint32_t incomplete = 0;
        const std::int32_t first_part = net.get_first_part(bins.points[first + row].species);
        lists.for_each_neighbour(
            bins, row, first + row, 0, [&](std::int32_t sorted_index, std::int32_t species, const Bond<float>& bond) {
                const Edge<Four> edge(net, records[sorted_index], bond.direction, channel % lanes);
                incomplete |= is_incomplete(edge.record);
                float fraction;
                const std::int32_t part = net.get_gate_part(first_part, species);
                const float* gate = net.values + net.gate.locate(bond.length, part, fraction) + channel;
                sum +=
                    interpolate(gate, net.gate.width, Four(fraction)) * silu(edge.compute_input(net, channel, centre));
            });
        sum.store(centre + channel);
        if (channel == 0) shell_complete[row] = !incomplete;
    }
};

/// Writes the results from the head's outputs in `work`.
struct WriteSites : TwoHopStage {
    const bool* shell_complete;
    Site* sites;
    RemovalSite* removals; ///< may be null

    VACFORM_KERNEL void operator()(std::int64_t row) const {
        const auto sorted_index = static_cast<std::int32_t>(first + row);
        if (!is_owned(sorted_index)) return;
        Site site = make_site(work[row], (flags[sorted_index] & valid_flag) && shell_complete[row]);
        const auto for_each_bond = [&](const auto& visit) {
            lists.for_each_neighbour(bins, static_cast<std::int32_t>(row), sorted_index, 0,
                                     [&](std::int32_t, std::int32_t, const Bond<float>& bond) { visit(bond); });
        };
        site.answered |= classify_strain(net.strain_limits, for_each_bond).bits;
        sites[bins.atom[sorted_index]] = site;
        if (removals)
            removals[bins.atom[sorted_index]] = make_removal_site<Pack<float, lanes>>(work[row] + lanes, site.energy);
    }
};

/// Copies records, one thread a float. Each side is either the atoms' own records or a contiguous buffer.
struct CopyRecords : TwoHopStage {
    const std::int32_t* sources; ///< the atoms to read, or null to read `buffer`
    std::int32_t first_target;   ///< the first of consecutive atoms to write, or -1 to write `buffer`
    float* buffer;

    VACFORM_KERNEL void operator()(std::int64_t index) const {
        const std::int64_t k = index / net.record_width(), column = index % net.record_width();
        const float value = sources ? records[bins.sorted_index[sources[k]]][column] : buffer[index];
        (first_target < 0 ? buffer[index] : records[bins.sorted_index[first_target + k]][column]) = value;
    }
};

/// The two stages and their device buffers.
class TwoHopKernels {
public:
    void load(const Model& model, Transfer& transfer) {
        std::vector<float> values;
        stage_.net = pack_two_hop(model, values);
        const int parts = static_cast<int>(model.elements().size()) * std::max(stage_.net.pair_parts, 1);
        stage_.interleaved = append_interleaved(values, stage_.net.radial, parts);
        stage_.net.values = transfer.upload(values_, values.data(), values.size());
    }

    const TwoHopStage& stage() const { return stage_; }

    /// Also allocates all the memory that `read_out` needs.
    void embed(const DeviceBinView& bins) {
        const TwoHopNetwork& net = stage_.net;
        reserve(bins);
        stage_.lists.cutoff = net.validity.cutoff;
        for_each_chunk([&](std::int32_t rows) {
            const Rows states = stage_.states.from(stage_.first);
            launch(std::int64_t{rows} * lanes, SumNeighbours{stage_});
            multiply(net.values, net.embed, stage_.work, states, rows);
            multiply(net.values, net.message, states, stage_.records.from(stage_.first), rows);
            launch(rows, MarkRecords{stage_});
        });
    }

    /// Repeats the neighbour search, which is cheap on a GPU, instead of storing the shells.
    void read_out(Site* sites, RemovalSite* removals) {
        const TwoHopNetwork& net = stage_.net;
        stage_.lists.cutoff = net.shell_cutoff;
        const Rows first_layer = stage_.work, second_layer = stage_.work.from(0, get_first_layer_width());
        for_each_chunk([&](std::int32_t rows) {
            const Rows states = stage_.states.from(stage_.first);
            multiply(net.values, net.centre, states, states.from(0, net.hidden_width()), rows);
            const GatherShell gather{stage_, shell_complete_.data()};
            launch(std::int64_t{rows} * gather.threads_per_row(), gather);
            multiply(net.values, net.hidden1, states, first_layer, rows);
            multiply(net.values, net.hidden2, first_layer, second_layer, rows);
            multiply(net.values, net.head, second_layer, stage_.work, rows);
            launch(rows, WriteSites{stage_, shell_complete_.data(), sites, removals});
        });
    }

    std::size_t bytes() const {
        return sum_bytes(values_, records_, states_, work_, flags_, shell_complete_, neighbour_indices_, counts_);
    }

private:
    /// The head's outputs replace the first layer's, and must not overlap its inputs, which follow.
    int get_first_layer_width() const { return std::max(stage_.net.hidden1.gate.outputs, stage_.net.head.outputs); }

    void reserve(const DeviceBinView& bins) {
        const TwoHopNetwork& net = stage_.net;
        const std::size_t total = bins.total, rows = std::min(bins.total, chunk_rows);
        const auto table = [](DeviceBuffer<float>& buffer, std::size_t count, int width) {
            return Rows{buffer.reserve(count * width), width};
        };
        stage_.bins = bins;
        stage_.records = table(records_, total, net.record_width());
        stage_.states = table(states_, total, net.hidden_width() + net.message_width());
        stage_.work =
            table(work_, rows, std::max(round_up(net.embed.gate.inputs), get_first_layer_width() + net.head.inputs));
        stage_.flags = flags_.reserve(total);
        shell_complete_.reserve(rows);
        const std::int32_t capacity = get_list_capacity(net.validity);
        stage_.lists = {neighbour_indices_.reserve(rows * capacity), counts_.reserve(rows), capacity, 0};
    }

    /// Calls `body(rows)` with the chunk's neighbours listed.
    template <class Body>
    void for_each_chunk(const Body& body) {
        for (stage_.first = 0; stage_.first < stage_.bins.total; stage_.first += chunk_rows) {
            const std::int32_t rows = std::min(stage_.bins.total - stage_.first, chunk_rows);
            launch(rows, ListNeighbours{stage_.bins, stage_.lists, stage_.first});
            body(rows);
        }
    }

    TwoHopStage stage_{};
    DeviceBuffer<float> values_, records_, states_, work_;
    DeviceBuffer<std::uint8_t> flags_;
    DeviceBuffer<bool> shell_complete_;
    DeviceBuffer<std::int32_t> neighbour_indices_, counts_;
};

} // namespace vacform::VACFORM_RUNTIME
