// A model's tensors, checked and rearranged for the fused kernels.
#pragma once

#include "vacancy/math/deepsets.hpp"
#include "vacancy/math/two_hop.hpp"
#include "vacform/model.hpp"

namespace vacform {

/// These fill `values`, which the result's offsets refer to. The caller points the result to its own copy of them.
TwoHopNetwork pack_two_hop(const Model& model, std::vector<float>& values);
DeepSetsNetwork pack_deepsets(const Model& model, const Deformation& deformation, std::vector<float>& values);

/// Throws an `Error` unless the model's tensors are exactly those of its architecture, with shapes that fit.
void check_network(const Model& model);

} // namespace vacform
