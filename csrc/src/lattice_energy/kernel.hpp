// The site network kernel's inputs. Only plain data crosses this interface; see simd/kernel_interface.hpp.
#pragma once

#include "simd/kernel_interface.hpp"

namespace vacform::lattice_energy {

/// A site's moments are groups of `lanes` channels: two of scalars, then x y z, yz zx xy, two of Eg, and xyz.
constexpr int scalar_groups = 2, moment_groups = scalar_groups + 9;
constexpr int invariant_count = (scalar_groups + 4) * lanes;

/// Numbers marked @ are offsets into `values`.
struct SiteNetwork {
    const float* values;
    int elements, neighbours;
    std::int32_t moments; ///< @ [neighbours][elements][moment_groups * lanes]
    Layer first, second;
    std::int32_t centre; ///< @ [elements][first.outputs], added to the first layer
    std::int32_t head;   ///< @ [second.outputs]
};

/// Layers are computed in full tiles, so a kernel's workspace must start as zeros.
constexpr int workspace_rows = 32, workspace_size = 3 * workspace_rows * max_width;

/// `environment` is [count][1 + neighbours]: each site's species, then those of its neighbours.
using Kernel = void(const SiteNetwork&, const std::uint8_t* environment, int count, float* workspace, float* energies);

} // namespace vacform::lattice_energy

VACFORM_IN_EACH_PATH(lattice_energy::Kernel compute_site_energies)
