// The two-hop network's sums over bonds and their gradients, for training on a CPU. Only plain data crosses this
// interface; see simd/kernel_interface.hpp.
#pragma once

#include "vacancy/cpu/kernels.hpp"

namespace vacform::training {

/// The bonds of a set of atoms, one row per atom. A row's bonds to its shell come first.
struct BondRows {
    float *x, *y, *z, *length; ///< by bond; `lanes` more may be read past the end
    std::int32_t *species, *other;

    std::int64_t* start; ///< by row, and one more
    std::int32_t *shell, *own_species;
};

/// A radial table, laid out as `RadialTable` says, and the part of it that each bond reads.
struct Table {
    const float* values;
    RadialTable layout;
    std::int32_t per_centre, per_neighbour; ///< the steps in the part for each species of the two atoms
};

/// The sums over all neighbours. The table has a group of channels for each degree from 1 on, then the scalar ones.
struct NeighbourSums {
    BondRows bonds;
    std::int32_t rows, max_bonds;
    Table table;
    bool octupoles;

    VACFORM_SHARED int angular_width() const { return (2 + octupoles) * lanes; }
    VACFORM_SHARED int scalar_width() const { return table.layout.width - angular_width(); }
    VACFORM_SHARED int input_width() const { return scalar_width() + (3 + octupoles) * lanes; }
    VACFORM_SHARED int moment_width() const { return (octupoles ? 15 : 8) * lanes; }
};

/// The sums over the shells of the rows `centres`. The table holds the gates.
struct ShellSums {
    BondRows bonds;
    const std::int32_t* centres;
    std::int32_t count, max_bonds;
    Table table;
    bool quadrupoles;
    const float* scales;  ///< [1 + quadrupoles][messages]
    const float* centre;  ///< [count][messages]
    const float* records; ///< [row][record_width], as in `TwoHopNetwork`

    VACFORM_SHARED int message_width() const { return table.layout.width; }
    VACFORM_SHARED int record_width() const { return message_width() + (quadrupoles ? 8 : 3) * lanes; }
};

/// Accumulators shaped like the fields of `ShellSums`.
struct ShellGradients {
    float *table, *scales, *centre, *records;
};

struct Kernels {
    /// Appends each request's row, with `other` as sorted indices. A row needs capacity for `max_candidates + lanes`
    /// bonds. Returns the number of rows that fit in `capacity`.
    std::int32_t (*list_bonds)(const KernelJob&, Requests, float cutoff, float shell_cutoff, const BondRows&,
                               std::int64_t capacity);

    /// Writes the embedding's inputs (the scalars, then the invariants) and the moments (V, Q, and optionally O).
    void (*sum_neighbours)(const NeighbourSums&, Scratch&, float* inputs, float* moments);

    /// Adds to the table's gradient. `d_sent` is that of the first `sent` floats of each row of `moments`.
    void (*sum_neighbours_backward)(const NeighbourSums&, Scratch&, const float* moments, const float* d_inputs,
                                    const float* d_sent, int sent, float* d_table);

    void (*sum_shells)(const ShellSums&, Scratch&, float* sums);
    void (*sum_shells_backward)(const ShellSums&, Scratch&, const float* d_sums, const ShellGradients&);

    /// `in` is [rows][2][width], the gates and then the values.
    void (*apply_gate)(const float* in, std::int64_t rows, int width, float* out);
    void (*apply_gate_backward)(const float* in, std::int64_t rows, int width, const float* d_out, float* d_in);
};

/// The kernels of `get_vector_path()`.
const Kernels& select_kernels();

} // namespace vacform::training

VACFORM_IN_EACH_PATH(extern const training::Kernels training_kernels)
