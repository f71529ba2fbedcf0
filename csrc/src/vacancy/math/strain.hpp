// The comparison of a site's local strain with the ranges of a model's metadata. docs/reference/definitions.md has the
// rule.
//
// The sum of r rᵀ over the first coordination shell is F Fᵀ times a constant, so no reference configuration is needed.
#pragma once

#include "math/space.hpp"

namespace vacform {

/// A sum of outer products v vᵀ.
template <class T>
struct SymmetricTensor {
    T xx = 0.0f, yy = 0.0f, zz = 0.0f, xy = 0.0f, yz = 0.0f, xz = 0.0f;

    VACFORM_SHARED void add(const Vector3<T>& v, const T& weight) {
        const Vector3<T> w{v.x * weight, v.y * weight, v.z * weight};
        xx += w.x * v.x;
        yy += w.y * v.y;
        zz += w.z * v.z;
        xy += w.x * v.y;
        yz += w.y * v.z;
        xz += w.x * v.z;
    }

    VACFORM_SHARED void compute_invariants(T* out) const {
        out[0] = xx + yy + zz;
        out[1] = xx * yy + yy * zz + xx * zz - xy * xy - yz * yz - xz * xz;
        out[2] = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz);
    }
};

/// Each quantity that has a limit. The spacing is the cube root of det F.
enum class StrainBound : std::int32_t { min_stretch, max_stretch, min_spacing, max_spacing };

enum class StrainClass : std::int32_t {
    inside,       ///< within the limits by more than thermal noise, or the shell defines no strain
    near_inside,  ///< within the limits, but thermal noise could hide a strain beyond them
    near_outside, ///< beyond a limit, by no more than the shell's own disorder explains
    outside
};

/// The bits of `Site::answered` above the lowest, from `Evaluator::read_out` until `DomainCheck::finish_sites`.
struct StrainStatus {
    static constexpr float value_unit = 1e-4f;

    std::int32_t bits = 0;

    /// `value` is the measured stretch or spacing that violates `bound`.
    static VACFORM_SHARED StrainStatus encode(StrainClass kind, StrainBound bound = {}, float value = 0) {
        return {static_cast<std::int32_t>(kind) << 1 | static_cast<std::int32_t>(bound) << 3 |
                truncate(value / value_unit + 0.5f) << 5};
    }

    VACFORM_SHARED StrainClass get_class() const { return static_cast<StrainClass>(bits >> 1 & 3); }
    VACFORM_SHARED int get_bound_index() const { return bits >> 3 & 3; }
    VACFORM_SHARED std::int32_t get_quantised_value() const { return bits >> 5; }
};

/// Limits of the eigenvalues and the determinant of a shell's sum of r rᵀ, in Å² and Å⁶.
struct MomentRange {
    float min_eigenvalue, max_eigenvalue, min_determinant, max_determinant;

    /// Positive exactly if the tensor with these principal invariants is within the limits: all eigenvalues exceed c if
    /// the coefficients of the characteristic polynomial, shifted by c, are all positive.
    template <class T>
    VACFORM_SHARED T compute_margin(const T (&invariants)[3]) const {
        const T trace = invariants[0], minors = invariants[1], determinant = invariants[2];
        const T low = min_eigenvalue, high = max_eigenvalue;
        const T above = minimum(minimum(trace - low * 3.0f, minors + low * (low * 3.0f - trace * 2.0f)),
                                determinant - low * (minors - low * (trace - low)));
        const T below = minimum(minimum(high * 3.0f - trace, minors + high * (high * 3.0f - trace * 2.0f)),
                                high * (minors - high * (trace - high)) - determinant);
        return minimum(minimum(above, below), minimum(determinant - min_determinant, T(max_determinant) - determinant));
    }
};

/// Built by `DomainLimits::parse`.
struct StrainLimits {
    std::int32_t shell_size;          ///< 12 in FCC and HCP, 14 in BCC; 0 disables the check
    float shell_edge;                 ///< usually separates that many neighbours from the others, in Å
    float radius;                     ///< no neighbour at or beyond this distance is considered
    float spacing;                    ///< the unstrained nearest-neighbour distance
    float unstrained_moment;          ///< each eigenvalue of the sum of r rᵀ without strain
    float gap_edge;                   ///< between `shell_edge` and the next shell
    float max_fourth_power_ratios[2]; ///< of the sum of r⁴ to the squared sum of r², with and without a gap
    float bounds[4];                  ///< indexed by `StrainBound`, relative to the unstrained crystal
    MomentRange inner, outer;         ///< of `StrainClass::inside` and `near_inside`
};

/// Writes the square roots of the minimum and maximum eigenvalue, and their geometric mean twice, in the order
/// of `StrainBound`.
VACFORM_SHARED void compute_stretches(const SymmetricTensor<float>& moment, float unit, float (&values)[4]) {
    float invariants[3], deviator_invariants[3];
    moment.compute_invariants(invariants);
    const float mean = invariants[0] / 3;
    SymmetricTensor<float> deviator = moment;
    deviator.xx -= mean, deviator.yy -= mean, deviator.zz -= mean;
    deviator.compute_invariants(deviator_invariants);
    const float radius = sqrtf(maximum(-deviator_invariants[1] / 3, 1e-12f));
    const float cosine = deviator_invariants[2] / (2 * radius * radius * radius);
    const float angle = acosf(minimum(maximum(cosine, -1.0f), 1.0f)) / 3;
    values[0] = sqrtf(maximum(mean + 2 * radius * cosf(angle + 2.09439510f), 0.0f) / unit);
    values[1] = sqrtf((mean + 2 * radius * cosf(angle)) / unit);
    values[2] = values[3] = sqrtf(cbrtf(maximum(invariants[2], 0.0f)) / unit);
}

/// The sums over the neighbours within `shell_edge`. T holds one site, or one in each lane.
template <class T>
struct StrainSums {
    SymmetricTensor<T> moment; ///< of r rᵀ
    T count = 0.0f, fourth_powers = 0.0f;
    T gap_count = 0.0f; ///< of all neighbours within `gap_edge`

    VACFORM_SHARED void add(const StrainLimits& limits, const Bond<T>& bond) {
        const T weight = select(bond.length < limits.shell_edge, T(1.0f), T(0.0f));
        const T square = bond.length * bond.length * weight;
        moment.add(bond.direction, square);
        count += weight;
        fourth_powers += square * square;
        gap_count += select(bond.length < limits.gap_edge, T(1.0f), T(0.0f));
    }
};

/// Each is positive if the site is within the range of that name.
template <class T>
struct StrainMargins {
    T inner, outer;
};

template <class T>
VACFORM_SHARED StrainMargins<T> compute_margins(const StrainLimits& limits, const SymmetricTensor<T>& moment) {
    T invariants[3];
    moment.compute_invariants(invariants);
    return {limits.inner.compute_margin(invariants), limits.outer.compute_margin(invariants)};
}

/// The prefilter, which decides nearly every site of a crystal. Both margins are negative unless the shell is complete
/// and has similar bond lengths.
template <class T>
VACFORM_SHARED StrainMargins<T> compute_regular_margins(const StrainLimits& limits, const StrainSums<T>& sums) {
    const T squares = sums.moment.xx + sums.moment.yy + sums.moment.zz;
    const float size = static_cast<float>(limits.shell_size);
    const T ratio = select(sums.gap_count < size + 1.5f, T(limits.max_fourth_power_ratios[0]),
                           T(limits.max_fourth_power_ratios[1]));
    const T regularity = select(sums.count == size, ratio * squares * squares - sums.fourth_powers, T(-1.0f));
    const StrainMargins<T> margins = compute_margins(limits, sums.moment);
    return {minimum(margins.inner, regularity), minimum(margins.outer, regularity)};
}

/// Sets `status` and returns true if a margin is positive.
VACFORM_SHARED bool classify_margins(const StrainMargins<float>& margins, StrainStatus& status) {
    status = margins.inner > 0 ? StrainStatus{} : StrainStatus::encode(StrainClass::near_inside);
    return margins.inner > 0 || margins.outer > 0;
}

/// A shell's sum of r rᵀ, and the standard deviation that its disorder gives a stretch.
struct StrainEstimate {
    SymmetricTensor<float> moment;
    float noise = INFINITY; ///< infinite if the shell is not that of a crystal
};

/// The nearest neighbours of one site: its first coordination shell and a few more.
class NearestNeighbours {
public:
    /// `for_each_bond(visit)` calls `visit(const Bond<float>&)` for each neighbour, in any order.
    template <class ForEachBond>
    VACFORM_SHARED NearestNeighbours(const StrainLimits& limits, const ForEachBond& for_each_bond)
        : shell_size_(limits.shell_size), spacing_square_(limits.spacing * limits.spacing) {
        // Every neighbour within `radius` is a candidate, unless there are too many.
        for (float radius = limits.radius;; radius *= 0.95f) {
            count_ = 0;
            for_each_bond([&](const Bond<float>& bond) {
                const int k = count_ < capacity ? count_ : capacity;
                const Vector3<float>& u = bond.direction;
                x_[k] = u.x * bond.length, y_[k] = u.y * bond.length, z_[k] = u.z * bond.length;
                length_[k] = bond.length;
                count_ += bond.length < radius;
            });
            if (count_ <= capacity) break;
            count_ = 0;
            if (radius < limits.spacing / 2) break; // no crystal is this dense, and atoms may even coincide
        }
        for (int k = count_; k < capacity; ++k) x_[k] = y_[k] = z_[k] = length_[k] = padding;
        compute_sorted_indices(length_, sorted_index_);
    }

    /// A centrosymmetric shell consists of the shortest pairs of opposite neighbours. Unlike the nearest neighbours,
    /// those are a deformed copy of the lattice's shell even where the next shell is as near, as on the Bain path.
    VACFORM_SHARED StrainEstimate estimate_strain() const {
        if (count_ < shell_size_) return {};
        float mismatch[capacity];
        int partner[capacity];
        for (int k = 0; k < capacity; ++k) mismatch[k] = INFINITY, partner[k] = 0;
        for (int n = 0; n < count_; ++n) {
            for (int k = 0; k < capacity; ++k) {
                const Vector3<float> sum{x_[k] + x_[n], y_[k] + y_[n], z_[k] + z_[n]};
                const float square = dot(sum, sum);
                const int is_better = -int(square < mismatch[k]);
                partner[k] = (n & is_better) | (partner[k] & ~is_better);
                mismatch[k] = minimum(square, mismatch[k]);
            }
        }
        float pair_square[capacity];
        int unpaired_count = 0;
        for (int k = 0; k < capacity; ++k) {
            const bool is_paired = (k < count_) & (mismatch[k] < max_mismatch * spacing_square_);
            unpaired_count += !is_paired & (sorted_index_[k] < shell_size_);
            const Vector3<float> axis = get_pair_axis(k, partner[k]);
            // Only mutual partners form a pair: otherwise `k < partner[k]` would depend on the neighbours' order.
            const bool is_first_of_pair = (k < partner[k]) & (partner[partner[k]] == k);
            pair_square[k] = (is_paired & is_first_of_pair) ? dot(axis, axis) : padding;
        }
        if (unpaired_count > 0)
            return unpaired_count == 6 && shell_size_ == 12 ? estimate_hcp(mismatch) : StrainEstimate{};

        int pair_index[capacity], pair_count = 0;
        compute_sorted_indices(pair_square, pair_index);
        StrainEstimate estimate;
        Vector3<float> total{0, 0, 0};
        float total_mismatch = 0;
        for (int k = 0; k < count_; ++k) {
            if (2 * pair_index[k] >= shell_size_ || pair_square[k] == padding) continue;
            const int n = partner[k];
            estimate.moment.add(get_pair_axis(k, n), 2.0f);
            total = {total.x + x_[k] + x_[n], total.y + y_[k] + y_[n], total.z + z_[k] + z_[n]};
            total_mismatch += mismatch[k];
            ++pair_count;
        }
        if (2 * pair_count < shell_size_) return {};
        // The pairs' common offset is the centre's own displacement, which does not enter their axes.
        const float variance = (total_mismatch - dot(total, total) / to_float(pair_count)) / to_float(pair_count);
        const float asymmetry = sqrtf(maximum(variance, 0.0f) / spacing_square_);
        if (asymmetry < max_asymmetry) estimate.noise = asymmetry / asymmetry_per_noise;
        return estimate;
    }

private:
    static constexpr int capacity = 24;
    static constexpr float padding = 1e6f;
    // In units of the spacing. For independent displacements, the rms of r + r_opposite is 4.5 times the noise.
    static constexpr float asymmetry_per_noise = 4.5f, max_asymmetry = 0.2f, max_hcp_asymmetry = 0.1f;
    static constexpr float max_mismatch = 0.18f; ///< of |r + r_opposite|²; HCP's unpaired neighbours have 1/3

    VACFORM_SHARED Vector3<float> get_pair_axis(int k, int n) const {
        return {(x_[k] - x_[n]) / 2, (y_[k] - y_[n]) / 2, (z_[k] - z_[n]) / 2};
    }

    /// Sets `indices[k]` to the index that `values[k]` would have after a stable sort.
    VACFORM_SHARED void compute_sorted_indices(const float* values, int (&indices)[capacity]) const {
        for (int k = 0; k < capacity; ++k) indices[k] = 0;
        for (int n = 0; n < count_; ++n) {
            for (int k = 0; k < capacity; ++k)
                indices[k] += (values[n] < values[k]) | ((values[n] == values[k]) & (n < k));
        }
    }

    /// An HCP shell has opposite pairs only in the basal plane, but equal bond lengths |F⁻¹ r|.
    VACFORM_SHARED StrainEstimate estimate_hcp(const float* mismatch) const {
        StrainEstimate estimate;
        float total_mismatch = 0, total_residual = 0;
        for (int k = 0; k < count_; ++k) {
            if (sorted_index_[k] >= shell_size_) continue;
            estimate.moment.add({x_[k], y_[k], z_[k]}, 1.0f);
            if (mismatch[k] < max_mismatch * spacing_square_) total_mismatch += mismatch[k];
        }
        const SymmetricTensor<float>& m = estimate.moment;
        const SymmetricTensor<float> adjugate{m.yy * m.zz - m.yz * m.yz, m.xx * m.zz - m.xz * m.xz,
                                              m.xx * m.yy - m.xy * m.xy, m.yz * m.xz - m.xy * m.zz,
                                              m.xy * m.xz - m.xx * m.yz, m.xy * m.yz - m.yy * m.xz};
        const float scale = 4 / (m.xx * adjugate.xx + m.xy * adjugate.xy + m.xz * adjugate.xz);
        for (int k = 0; k < count_; ++k) {
            if (sorted_index_[k] >= shell_size_) continue;
            const float x = x_[k], y = y_[k], z = z_[k];
            const float square = scale * (adjugate.xx * x * x + adjugate.yy * y * y + adjugate.zz * z * z +
                                          2 * (adjugate.xy * x * y + adjugate.yz * y * z + adjugate.xz * x * z));
            total_residual += (square - 1) * (square - 1) / 4;
        }
        // Both factors scale the measure to the asymmetry of an FCC shell with the same displacements.
        const float asymmetry =
            maximum(0.7f * sqrtf(total_mismatch / 6 / spacing_square_), 4 * sqrtf(total_residual / 12));
        if (asymmetry < max_hcp_asymmetry) estimate.noise = asymmetry / asymmetry_per_noise;
        return estimate;
    }

    int shell_size_, count_;
    float spacing_square_;
    float x_[capacity + 1], y_[capacity + 1], z_[capacity + 1],
        length_[capacity + 1];   ///< the last entry absorbs overflow
    int sorted_index_[capacity]; ///< by length
};

/// The exact test, for any site. `for_each_bond` is as for `NearestNeighbours`.
template <class ForEachBond>
VACFORM_SHARED StrainStatus classify_shell(const StrainLimits& limits, const ForEachBond& for_each_bond) {
    constexpr float significance = 4, spacing_noise_factor = 0.58f; // the spacing is the mean of three stretches
    const StrainEstimate estimate = NearestNeighbours(limits, for_each_bond).estimate_strain();
    const float noise = estimate.noise;
    if (noise == INFINITY) return {};
    if (StrainStatus status; classify_margins(compute_margins(limits, estimate.moment), status)) return status;

    float values[4];
    compute_stretches(estimate.moment, limits.unstrained_moment, values);
    // However narrow the ranges are, they include the anisotropy and the scatter of the spacing that noise alone gives.
    const float min_stretch = minimum(1 - 3.5f * noise, values[2] - 2 * noise);
    const float max_stretch = maximum(1 + 3.5f * noise, values[2] + 2 * noise);
    const float scatter = 1.5f * spacing_noise_factor * noise;
    const float middle = (limits.bounds[2] + limits.bounds[3]) / 2;
    const float excesses[4] = {minimum(limits.bounds[0], min_stretch) - values[0],
                               values[1] - maximum(limits.bounds[1], max_stretch),
                               (minimum(limits.bounds[2], middle - scatter) - values[2]) / spacing_noise_factor,
                               (values[3] - maximum(limits.bounds[3], middle + scatter)) / spacing_noise_factor};
    int worst = 0;
    for (int k = 1; k < 4; ++k)
        if (excesses[k] > excesses[worst]) worst = k;
    if (excesses[worst] <= 0) return StrainStatus::encode(StrainClass::near_inside);
    const StrainClass kind = excesses[worst] > significance * noise ? StrainClass::outside : StrainClass::near_outside;
    return StrainStatus::encode(kind, static_cast<StrainBound>(worst), values[worst]);
}

/// The prefilter and then, if needed, the exact test. This is the form for a GPU thread; vacancy/cpu/strain_kernels.hpp
/// vectorises the prefilter's sums.
template <class ForEachBond>
VACFORM_SHARED StrainStatus classify_strain(const StrainLimits& limits, const ForEachBond& for_each_bond) {
    if (limits.shell_size == 0) return {};
    StrainSums<float> sums;
    for_each_bond([&](const Bond<float>& bond) { sums.add(limits, bond); });
    if (StrainStatus status; classify_margins(compute_regular_margins(limits, sums), status)) return status;
    return classify_shell(limits, for_each_bond);
}

} // namespace vacform
