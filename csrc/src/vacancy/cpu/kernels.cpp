// Compiled once for each vector path, which VACFORM_PATH names.
#include "vacancy/cpu/deepsets_kernels.hpp"
#include "vacancy/cpu/feature_kernels.hpp"
#include "vacancy/cpu/smoothing_kernels.hpp"
#include "vacancy/cpu/two_hop_kernels.hpp"

namespace vacform::VACFORM_PATH {

const Kernels kernels{count_neighbours, list_neighbours,   compute_two_hop_features, compute_deepsets_features, embed,
                      read_out,         evaluate_deepsets, compute_weighted_sums,    classify_strains};

} // namespace vacform::VACFORM_PATH
