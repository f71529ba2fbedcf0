// The sums that give a sample's reservoir, and the conversion of a site from the local reference to that reservoir.
#pragma once

#include "math/scalar.hpp"
#include "vacform/evaluator.hpp"
#include "vacform/reference.hpp"

namespace vacform {

/// Weighted sums over the sites of each species, in fixed point, so that they do not depend on the order of the sites.
/// With a = local energy - removal energy, they include the moments of a and v that give the mean squared shift, so one
/// reduction suffices.
class ReservoirSums {
public:
    /// The limit of `add` calls on one object, which prevents overflow.
    static constexpr std::int64_t max_site_count = 1 << 15;

    /// The number of integers in the totals.
    static std::size_t count_totals(std::size_t species_count) { return 2 * term_count * species_count; }

    explicit ReservoirSums(std::size_t species_count) : sums_(term_count * species_count) {}

    __attribute__((always_inline)) void add(const Site& site, const RemovalSite& removal, std::size_t species) {
        const double w = removal.crystallinity + min_weight, scaled = w * scale;
        const double a = clamp(site.energy - removal.removal_energy, 250), v = clamp(site.volume, 250);
        const double pressure = clamp(removal.pressure_GPa, 1e4f), wa = scaled * a, wv = scaled * v;
        const double terms[term_count] = {scaled,
                                          wa,
                                          wv,
                                          wa * a,
                                          wa * v,
                                          wv * v,
                                          scaled * pressure,
                                          wv * (pressure * eV_per_GPa_A3),
                                          scaled * clamp(removal.atomic_volume, 1e4f),
                                          scaled * minimum(removal.noise_variance, 1e4f)};
        std::int64_t* const sums = &sums_[term_count * species];
        VACFORM_UNROLL for (int k = 0; k < term_count; ++k) sums[k] +=
            bit_cast<std::int64_t>(terms[k] + rounder) - bit_cast<std::int64_t>(rounder);
    }

    /// Adds each sum to `totals` as a high and a low 32-bit part. The totals then hold more than 10^13 sites.
    void add_to(std::int64_t* totals) const;

    /// `totals` covers the entire sample.
    static Reservoir compute_reservoir(const std::int64_t* totals, std::size_t species_count);

private:
    enum Term {
        weight,
        a_sum,
        v_sum,
        aa_sum,
        av_sum,
        vv_sum,
        pressure_sum,
        work_sum,
        volume_sum,
        noise_sum,
        term_count
    };

    static constexpr double min_weight = 1e-4; ///< defines the reservoir of an element without crystalline atoms
    static constexpr double scale = 0x1p32;
    static constexpr double rounder = 0x1.8p52; ///< adding it leaves the nearest integer in the last bits

    /// The limits are far beyond any physical value, and keep each term below 2^16.
    static float clamp(float value, float limit) { return minimum(maximum(value, -limit), limit); }

    std::vector<std::int64_t> sums_;
};

/// The rule for λ, the fraction of the shift δ between the references that is applied. In a hot uniform crystal δ is
/// only thermal noise, of variance τ², and λ = 0 removes it.
namespace shrinkage {

// Thresholds on δ², in units of τ². The margins cover an underestimated τ and the heavy tails of the network's errors.
constexpr double sample_noise_factor = 3;
constexpr float site_noise_factor = 6.25f;
/// Added to τ², in eV²: at a rare composition the removal energy errs by this much, which τ does not show.
constexpr float model_variance = 0.005f * 0.005f;

inline double compute_signal_fraction(double mean_noise_variance, double mean_squared_shift) {
    const double noise = sample_noise_factor * (mean_noise_variance + model_variance);
    return mean_squared_shift > noise ? 1 - noise * noise / (mean_squared_shift * mean_squared_shift) : 0;
}

inline float compute_site_fraction(float signal_fraction, float shift, const RemovalSite& removal) {
    const float noise = site_noise_factor * (removal.noise_variance + model_variance);
    const float noise_ratio = minimum(noise / (shift * shift + 1e-30f), 1.0f);
    return maximum(maximum(1 - noise_ratio * noise_ratio, 1 - removal.crystallinity), signal_fraction);
}

} // namespace shrinkage

/// Applies sigma's lower bounds. The network's own sigma can collapse in single hot frames, and it omits the error
/// that all sites of one composition share.
__attribute__((always_inline)) inline void bound_sigma(Site& site, const RemovalSite& removal) {
    constexpr float typical_unstable_error = 0.6f, common_error = 0.0045f; // eV
    site.sigma = maximum(site.sigma, maximum(typical_unstable_error * (1 - removal.stability), common_error));
}

/// Converts sites from the local reference to a reservoir.
class ReservoirShift {
public:
    explicit ReservoirShift(const Reservoir& reservoir);

    __attribute__((always_inline)) void apply(Site& site, const RemovalSite& removal, std::size_t species) const {
        if (species >= enthalpies_.size() || std::isnan(enthalpies_[species])) {
            site.answered = 0;
            return;
        }
        const float shift = (removal.removal_energy + enthalpies_[species]) - pressure_ * site.volume - site.energy;
        const float fraction = shrinkage::compute_site_fraction(signal_fraction_, shift, removal);
        constexpr float max_value = 3.4e38f; // the network can overflow far outside its domain
        const float energy = site.energy + fraction * shift;
        site.energy = fabsf(energy) < max_value ? energy : 0;
        const float variance = fraction * (removal.noise_variance + shrinkage::model_variance);
        site.sigma = minimum(sqrtf(site.sigma * site.sigma + variance), max_value);
    }

private:
    std::vector<float> enthalpies_; ///< μ + PΩ by species, in eV
    float pressure_;                ///< eV/Å^3
    float signal_fraction_;
};

} // namespace vacform
