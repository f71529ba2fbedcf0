// Compiled once for each vector path, which VACFORM_PATH names.
#include "vacancy/training/kernels.hpp"

#include "simd/wide.hpp"
#include "vacancy/cpu/search.hpp"

namespace vacform::VACFORM_PATH {
namespace {

using namespace training;

std::int32_t list_bonds(const KernelJob& job, Requests requests, float cutoff, float shell_cutoff, const BondRows& out,
                        std::int64_t capacity) {
    Neighbours neighbours(job, cutoff);
    const Request* request = requests.first;
    for (; request < requests.last && out.start[request->row] + job.max_candidates + lanes <= capacity; ++request) {
        const std::int32_t row = request->row;
        neighbours.collect(request->sorted_index, 0);
        out.own_species[row] = job.bins.points[request->sorted_index].species;
        std::int64_t at = out.start[row];
        for (int in_shell = 1; in_shell >= 0; --in_shell) {
            for (int k = 0; k < neighbours.count; k += lanes) {
                const Int8 near = Float8::load(neighbours.length + k) < shell_cutoff;
                const Selection selected((in_shell ? near : ~near) & (Int8::make_sequence(k) < neighbours.count));
                selected.store(Float8::load(neighbours.x + k), out.x + at);
                selected.store(Float8::load(neighbours.y + k), out.y + at);
                selected.store(Float8::load(neighbours.z + k), out.z + at);
                selected.store(Float8::load(neighbours.length + k), out.length + at);
                selected.store(Int8::load(neighbours.species + k), out.species + at);
                selected.store(Int8::load(neighbours.sorted_index + k), out.other + at);
                at += selected.size();
            }
            if (in_shell) out.shell[row] = static_cast<std::int32_t>(at - out.start[row]);
        }
        out.start[row + 1] = at;
    }
    return static_cast<std::int32_t>(request - requests.first);
}

/// Calls `body(first, zero)` for vectors that cover `width` channels, the widest first. `zero` is such a vector.
template <class Body>
VACFORM_INLINE __attribute__((flatten)) void for_each_vector(int width, const Body& body) {
    int first = 0;
    for (; first + wide_lanes <= width; first += wide_lanes) body(first, WideFloat(0.0f));
    if (wide_lanes > lanes && first < width) body(first, Float8(0.0f));
}

/// One atom's bonds as the sums read them: a row of the table, and the harmonics from degree 1 on.
class Bonds {
public:
    static constexpr int max_harmonics = 15;

    Bonds(Scratch& scratch, std::int32_t max_bonds, const Table& table)
        : table_(table), rows_(scratch.allocate<std::int32_t>(max_bonds)),
          fractions_(scratch.allocate<float>(max_bonds)),
          harmonics_(scratch.allocate<float>(max_harmonics * round_up(max_bonds))) {}

    VACFORM_INLINE void load_row(const BondRows& bonds, std::int32_t row, int bond_count, bool octupoles) {
        count = bond_count;
        const Int8 own = bonds.own_species[row] * table_.per_centre;
        for (int k = 0; k < count; k += lanes) {
            const std::int64_t at = bonds.start[row] + k;
            const Vector3<Float8> u{Float8::load(bonds.x + at), Float8::load(bonds.y + at), Float8::load(bonds.z + at)};
            const Int8 part = own + Int8::load(bonds.species + at) * table_.per_neighbour;
            Float8 fraction, low[9], high[7];
            table_.layout.locate(Float8::load(bonds.length + at), part, fraction).store(rows_ + k);
            fraction.store(fractions_ + k);
            Moments<Float8> single;
            single.add(1.0f, u);
            single.compute_harmonics(low);
            float* out = harmonics_ + k * max_harmonics;
            VACFORM_UNROLL for (int m = 0; m < 8; ++m) low[1 + m].store(out + m * lanes);
            if (!octupoles) continue;
            compute_octupole_harmonics(u, high);
            VACFORM_UNROLL for (int m = 0; m < 7; ++m) high[m].store(out + (8 + m) * lanes);
        }
    }

    /// Harmonic m of bond k is at `[m * lanes]`.
    VACFORM_INLINE const float* get_harmonics(std::size_t k) const {
        return harmonics_ + k / lanes * lanes * max_harmonics + k % lanes;
    }

    template <class Vector = Float8>
    VACFORM_INLINE Vector read_table(std::size_t k, int channel) const {
        return interpolate(table_.values + rows_[k] + channel, table_.layout.width, Vector(fractions_[k]));
    }

    /// The gradient of `read_table`.
    template <class Vector>
    VACFORM_INLINE void add_table_gradient(std::size_t k, int channel, const Vector& gradient, float* d_table) const {
        float* row = d_table + rows_[k] + channel;
        add_to(row + table_.layout.width, gradient * fractions_[k]);
        add_to(row, gradient);
    }

    /// The moments of one degree. Its channels are the table's group `Degree - 1`.
    template <int Degree>
    VACFORM_INLINE void sum_moments(Float8* moments) const {
        Float8 sums[2 * Degree + 1];
        VACFORM_UNROLL for (Float8& each : sums) each = 0.0f;
        for (int k = 0; k < count; ++k) {
            const Float8 radial = read_table(k, (Degree - 1) * lanes);
            const float* y = get_harmonics(k) + (Degree * Degree - 1) * lanes;
            VACFORM_UNROLL for (int m = 0; m <= 2 * Degree; ++m) sums[m] += radial * y[m * lanes];
        }
        VACFORM_UNROLL for (int m = 0; m <= 2 * Degree; ++m) moments[m] = sums[m];
    }

    template <int Degree>
    VACFORM_INLINE void sum_moments_backward(const Float8* d_moments, float* d_table) const {
        for (int k = 0; k < count; ++k) {
            const float* y = get_harmonics(k) + (Degree * Degree - 1) * lanes;
            Float8 d_radial = d_moments[0] * y[0];
            VACFORM_UNROLL for (int m = 1; m <= 2 * Degree; ++m) d_radial += d_moments[m] * y[m * lanes];
            add_table_gradient(k, (Degree - 1) * lanes, d_radial, d_table);
        }
    }

    int count = 0;

private:
    const Table table_;
    std::int32_t* const rows_;
    float *const fractions_, *const harmonics_;
};

VACFORM_INLINE int count_bonds(const BondRows& bonds, std::int32_t row) {
    return static_cast<int>(bonds.start[row + 1] - bonds.start[row]);
}

void sum_neighbours(const NeighbourSums& task, Scratch& scratch, float* inputs, float* moments) {
    Bonds bonds(scratch, task.max_bonds, task.table);
    const int scalars = task.scalar_width(), angular = task.angular_width();
    for (std::int32_t row = 0; row < task.rows; ++row, inputs += task.input_width(), moments += task.moment_width()) {
        bonds.load_row(task.bonds, row, count_bonds(task.bonds, row), task.octupoles);
        for_each_vector(scalars, [&](int first, auto sum) {
            for (int k = 0; k < bonds.count; ++k) sum += bonds.read_table<decltype(sum)>(k, angular + first);
            sum.store(inputs + first);
        });
        Float8 y[9];
        bonds.sum_moments<1>(y + 1);
        bonds.sum_moments<2>(y + 4);
        write_invariants(y, inputs + scalars);
        VACFORM_UNROLL for (int m = 0; m < 8; ++m) y[1 + m].store(moments + m * lanes);
        if (!task.octupoles) continue;
        Octupoles<Float8> octupoles;
        bonds.sum_moments<3>(octupoles.sums);
        VACFORM_UNROLL for (int m = 0; m < 7; ++m) octupoles.sums[m].store(moments + (8 + m) * lanes);
        octupoles.compute_squared_norm().store(inputs + scalars + 3 * lanes);
    }
}

void sum_neighbours_backward(const NeighbourSums& task, Scratch& scratch, const float* moments, const float* d_inputs,
                             const float* d_sent, int sent, float* d_table) {
    Bonds bonds(scratch, task.max_bonds, task.table);
    const int scalars = task.scalar_width(), angular = task.angular_width();
    for (std::int32_t row = 0; row < task.rows;
         ++row, d_inputs += task.input_width(), moments += task.moment_width(), d_sent += sent) {
        bonds.load_row(task.bonds, row, count_bonds(task.bonds, row), task.octupoles);
        for_each_vector(scalars, [&](int first, auto zero) {
            const auto d_sum = decltype(zero)::load(d_inputs + first);
            for (int k = 0; k < bonds.count; ++k) bonds.add_table_gradient(k, angular + first, d_sum, d_table);
        });

        const auto moment = [&](int m) { return Float8::load(moments + m * lanes); };
        const auto d_invariant = [&](int which) { return Float8::load(d_inputs + scalars + which * lanes); };
        Float8 d[8];
        VACFORM_UNROLL for (int m = 0; m < 8; ++m) {
            d[m] = moment(m) * d_invariant(m < 3 ? 0 : 1) * 2.0f;
            if (m * lanes < sent) d[m] += Float8::load(d_sent + m * lanes);
        }
        const Float8 xy = moment(3), yz = moment(4), xz = moment(5), q = moment(6), z = moment(7);
        const Float8 d_cube = d_invariant(2);
        constexpr float three_root3 = 2 * one_and_a_half_root3;
        d[3] += d_cube * (yz * xz * three_root3 - z * xy * 6.0f);
        d[4] += d_cube * (z * yz * 3.0f + (xy * xz - q * yz) * three_root3);
        d[5] += d_cube * (z * xz * 3.0f + (xy * yz + q * xz) * three_root3);
        d[6] += d_cube * ((xz * xz - yz * yz) * one_and_a_half_root3 - z * q * 6.0f);
        d[7] += d_cube * ((z * z - q * q - xy * xy) * 3.0f + (yz * yz + xz * xz) * 1.5f);
        bonds.sum_moments_backward<1>(d, d_table);
        bonds.sum_moments_backward<2>(d + 3, d_table);
        if (!task.octupoles) continue;
        VACFORM_UNROLL for (int m = 0; m < 7; ++m) d[m] = moment(8 + m) * d_invariant(3) * 2.0f;
        bonds.sum_moments_backward<3>(d, d_table);
    }
}

/// Sums the groups of channels in vectors of either width.
class GroupSum {
public:
    template <class Vector>
    VACFORM_INLINE void add(const Vector& values) {
        if constexpr (lanes_of<Vector> == wide_lanes)
            wide_ += values;
        else
            narrow_ += values;
    }

    VACFORM_INLINE Float8 total() const { return sum_groups(wide_) + narrow_; }

private:
    WideFloat wide_ = 0.0f;
    Float8 narrow_ = 0.0f;
};

/// One site's edges, in short loops, which the processor overlaps better than one long one.
class Shell {
public:
    Shell(const ShellSums& task, Scratch& scratch)
        : bonds(scratch, task.max_bonds, task.table), along(scratch.allocate<float>(2 * lanes * task.max_bonds)),
          inputs(scratch.allocate<float>(task.message_width() * task.max_bonds)),
          sigmoids(scratch.allocate<float>(task.message_width() * task.max_bonds)), task_(task) {}

    VACFORM_INLINE void load_site(std::int64_t site) {
        const int width = task_.message_width();
        const std::int32_t row = task_.centres[site];
        const float *centre = task_.centre + site * width, *scales = task_.scales;
        bonds.load_row(task_.bonds, row, task_.bonds.shell[row], false);
        others = task_.bonds.other + task_.bonds.start[row];
        for (int k = 0; k < bonds.count; ++k) {
            const float* record = task_.records + std::int64_t{others[k]} * task_.record_width();
            const float *y = bonds.get_harmonics(k), *moments = record + width;
            Float8 dipole = 0.0f, quadrupole = 0.0f;
            VACFORM_UNROLL for (int m = 0; m < 3; ++m) dipole += Float8::load(moments + m * lanes) * y[m * lanes];
            if (task_.quadrupoles)
                VACFORM_UNROLL for (int m = 3; m < 8; ++m) quadrupole +=
                    Float8::load(moments + m * lanes) * y[m * lanes];
            dipole.store(along + 2 * k * lanes);
            quadrupole.store(along + (2 * k + 1) * lanes);
        }
        for_each_vector(width, [&](int c, auto zero) {
            using Vector = decltype(zero);
            const Vector own = Vector::load(centre + c), dipole_scale = Vector::load(scales + c),
                         quadrupole_scale = task_.quadrupoles ? Vector::load(scales + width + c) : zero;
            const float* messages = task_.records + c;
            const std::int64_t record_width = task_.record_width();
            for (int k = 0; k < bonds.count; ++k)
                (own + Vector::load(messages + others[k] * record_width) + dipole_scale * dipole<Vector>(k) +
                 quadrupole_scale * quadrupole<Vector>(k))
                    .store(inputs + k * width + c);
        });
        for_each_vector(bonds.count * width, [&](int k, auto zero) {
            (1.0f / inverse_sigmoid(decltype(zero)::load(inputs + k))).store(sigmoids + k);
        });
    }

    template <class Vector>
    VACFORM_INLINE Vector dipole(int k) const {
        return load_group<Vector>(along + 2 * k * lanes);
    }

    template <class Vector>
    VACFORM_INLINE Vector quadrupole(int k) const {
        return load_group<Vector>(along + (2 * k + 1) * lanes);
    }

    Bonds bonds;
    const std::int32_t* others = nullptr;
    float* const along;                   ///< [bond][2][lanes]: the neighbour's dipole and quadrupole along the bond
    float *const inputs, *const sigmoids; ///< [bond][messages]

private:
    const ShellSums task_;
};

template <class Vector>
VACFORM_INLINE Vector compute_silu_derivative(const Vector& x, const Vector& sigmoid) {
    return sigmoid * (x - x * sigmoid + 1.0f);
}

void sum_shells(const ShellSums& task, Scratch& scratch, float* sums) {
    Shell shell(task, scratch);
    const int width = task.message_width();
    for (std::int64_t site = 0; site < task.count; ++site) {
        shell.load_site(site);
        for_each_vector(width, [&](int c, auto sum) {
            using Vector = decltype(sum);
            for (int k = 0, at = c; k < shell.bonds.count; ++k, at += width)
                sum += shell.bonds.read_table<Vector>(k, c) *
                       (Vector::load(shell.inputs + at) * Vector::load(shell.sigmoids + at));
            sum.store(sums + site * width + c);
        });
    }
}

void sum_shells_backward(const ShellSums& task, Scratch& scratch, const float* d_sums, const ShellGradients& out) {
    Shell shell(task, scratch);
    const int width = task.message_width(), record_width = task.record_width();
    const bool quadrupoles = task.quadrupoles;
    for (std::int64_t site = 0; site < task.count; ++site) {
        shell.load_site(site);
        const int count = shell.bonds.count;
        float* const d_inputs = shell.inputs; // each is replaced by its gradient
        for_each_vector(width, [&](int c, auto zero) {
            using Vector = decltype(zero);
            const Vector d_sum = Vector::load(d_sums + site * width + c);
            Vector d_centre = zero, d_dipole_scale = zero, d_quadrupole_scale = zero;
            for (int k = 0, at = c; k < count; ++k, at += width) {
                const Vector input = Vector::load(shell.inputs + at), sigmoid = Vector::load(shell.sigmoids + at);
                const Vector d_input =
                    d_sum * shell.bonds.read_table<Vector>(k, c) * compute_silu_derivative(input, sigmoid);
                shell.bonds.add_table_gradient(k, c, d_sum * input * sigmoid, out.table);
                d_input.store(d_inputs + at);
                d_centre += d_input;
                d_dipole_scale += d_input * shell.dipole<Vector>(k);
                d_quadrupole_scale += d_input * shell.quadrupole<Vector>(k);
            }
            add_to(out.centre + site * width + c, d_centre);
            add_to(out.scales + c, d_dipole_scale);
            if (quadrupoles) add_to(out.scales + width + c, d_quadrupole_scale);
        });
        for (int k = 0; k < count; ++k) {
            float* d_record = out.records + std::int64_t{shell.others[k]} * record_width;
            GroupSum d_dipoles, d_quadrupoles;
            for_each_vector(width, [&](int c, auto zero) {
                using Vector = decltype(zero);
                const Vector d_input = Vector::load(d_inputs + k * width + c);
                add_to(d_record + c, d_input);
                d_dipoles.add(d_input * Vector::load(task.scales + c));
                if (quadrupoles) d_quadrupoles.add(d_input * Vector::load(task.scales + width + c));
            });
            const Float8 d_dipole = d_dipoles.total(), d_quadrupole = d_quadrupoles.total();
            const float* y = shell.bonds.get_harmonics(k);
            VACFORM_UNROLL for (int m = 0; m < 3; ++m) add_to(d_record + width + m * lanes, d_dipole * y[m * lanes]);
            if (quadrupoles)
                VACFORM_UNROLL for (int m = 3; m < 8; ++m)
                    add_to(d_record + width + m * lanes, d_quadrupole * y[m * lanes]);
        }
    }
}

void apply_gate(const float* in, std::int64_t rows, int width, float* out) {
    for (std::int64_t row = 0; row < rows; ++row, in += 2 * width, out += width)
        for_each_vector(width, [&](int c, auto zero) {
            using Vector = decltype(zero);
            (silu(Vector::load(in + c)) * Vector::load(in + width + c)).store(out + c);
        });
}

void apply_gate_backward(const float* in, std::int64_t rows, int width, const float* d_out, float* d_in) {
    for (std::int64_t row = 0; row < rows; ++row, in += 2 * width, d_in += 2 * width, d_out += width)
        for_each_vector(width, [&](int c, auto zero) {
            using Vector = decltype(zero);
            const Vector x = Vector::load(in + c), sigmoid = 1.0f / inverse_sigmoid(x), d = Vector::load(d_out + c);
            (d * Vector::load(in + width + c) * compute_silu_derivative(x, sigmoid)).store(d_in + c);
            (d * x * sigmoid).store(d_in + width + c);
        });
}

} // namespace

const training::Kernels training_kernels{list_bonds,          sum_neighbours, sum_neighbours_backward, sum_shells,
                                         sum_shells_backward, apply_gate,     apply_gate_backward};

} // namespace vacform::VACFORM_PATH
