// The interface of the vacancy models' CPU kernels. Only plain data crosses it; see simd/kernel_interface.hpp.
#pragma once

#include "geometry/kernel_job.hpp"
#include "simd/kernel_interface.hpp"
#include "vacancy/math/features.hpp"
#include "vacancy/math/two_hop.hpp"

namespace vacform {

/// The two-hop network's intermediate values, from `embed` until `read_out`.
struct TwoHopState {
    float* records; ///< [sorted_index][record_width]
    float* hidden;  ///< [owned atom][hidden_stride]
    /// By sorted index: twice the size of an owned atom's shell, plus 1 if it passes the validity check.
    std::int32_t* summaries;
};

/// The prefetch distance of `read_out`, in bonds: about one batch.
constexpr int shell_overrun = 448;

struct Kernels {
    /// Sets `counts[row]` to the number of neighbours of known species nearer than `cutoff`.
    void (*count_neighbours)(const KernelJob&, Requests, float cutoff, std::int32_t* counts);

    /// Writes those neighbours' indices from `neighbours[offsets[row]]` on.
    void (*list_neighbours)(const KernelJob&, Requests, float cutoff, const std::int64_t* offsets,
                            std::int32_t* neighbours);

    void (*compute_two_hop_features)(const KernelJob&, Requests, const FeatureParameters&, const FeatureRows&);
    void (*compute_deepsets_features)(const KernelJob&, Requests, const FeatureParameters&, const FeatureRows&);

    /// Also writes the sorted indices of each owned atom's shell consecutively to `shells`. Returns their number, or -1
    /// if `capacity` is too small.
    std::int64_t (*embed)(const KernelJob&, BinRange, const TwoHopNetwork&, const TwoHopState&, std::int32_t* shells,
                          std::int64_t capacity);

    /// `shells` must be followed by `shell_overrun` valid sorted indices. An atom's site may alias its hidden values.
    void (*read_out)(const KernelJob&, BinRange, const TwoHopNetwork&, const TwoHopState&, const std::int32_t* shells,
                     SiteView sites);

    void (*evaluate_deepsets)(const KernelJob&, BinRange, const DeepSetsNetwork&, Site* sites);

    /// Sets `sums[owned atom][5]` to the sums of `fields[sorted_index][4]` and of 1 over the atoms within `radius`,
    /// itself included, with the weight 1 - r²/radius² or its square.
    void (*compute_weighted_sums)(const KernelJob&, BinRange, float radius, bool squared, const float* fields,
                                  float* sums);

    /// Writes `statuses[owned atom]`. `read_out` and `evaluate_deepsets` include this in their sites.
    void (*classify_strains)(const KernelJob&, BinRange, const StrainLimits&, StrainStatus* statuses);
};

/// The kernels of `get_vector_path()`.
const Kernels& select_kernels();

} // namespace vacform

VACFORM_IN_EACH_PATH(extern const Kernels kernels)
