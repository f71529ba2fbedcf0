// The barrier kernel's inputs. Only plain data crosses this interface; see simd/kernel_interface.hpp.
#pragma once

#include "simd/kernel_interface.hpp"

namespace vacform::barriers {

// A site's moments: scalar channels, then the three components of the vector channels and the five of the quadrupoles.
constexpr int scalar_channels = 2 * lanes, moment_width = scalar_channels + 8 * lanes;
constexpr int site_inputs = scalar_channels + 2 * lanes;
constexpr int max_species = 17, max_affected_sites = 24;
constexpr int views = 96; ///< of all hops together: each of the cube's 48 symmetries, forwards and backwards
constexpr int max_hops = 12;

// Offsets of the three terms that are stored for each hop: the jumper's pair energy on its initial site, the change of
// the site energies, and the saddle network's output. Bit k of a term mask selects the term at index k.
constexpr int pair_terms = 0, site_terms = max_hops, saddle_terms = 2 * max_hops, term_count = 3 * max_hops;

/// A site whose energy a hop changes. A slot is the index of the vacancy or the jumper in its shell, or else `shell`.
struct AffectedSite {
    std::int16_t site, vacancy_slot, jumper_slot;
};

/// Sites are indices into the stencil, and numbers marked @ are offsets into `values`. `species` counts the vacancy.
struct Tables {
    const float* values;
    int species, hops, stencil;

    int shell, centres;             ///< the first `centres` sites have energies that some hop changes
    const std::int16_t* neighbours; ///< [centres][shell]
    int affected_count;
    const AffectedSite* affected_sites; ///< [hops][affected_count]
    std::int32_t moments;               ///< @ [shell][species][moment_width], zero for the vacancy
    Layer site_layer;                   ///< without its bias, which is
    std::int32_t site_biases;           ///< @ [species][site_layer.outputs]
    std::int32_t site_head;             ///< @ the same

    int pairs;
    const std::int16_t* partners; ///< [1 + hops][pairs], around the vacancy and around each jumper
    std::int32_t pair_energies;   ///< @ [pairs][species][round_up(species)]

    int window;
    const std::int16_t* windows; ///< [views][window]; the views of a hop are together, and come in pairs
    std::int32_t embeddings;     ///< @ [window][species][width]
    std::int32_t conditions;     ///< @ [views / 2][species][3 * width]: a gain, a bias, and the next layer's bias
    Layer mixing, pooled;        ///< width by width, without their biases
    std::int32_t pooled_biases;  ///< @ [species][width]
    std::int32_t saddle_heads;   ///< @ [species][2 * width], for the inputs of `pooled` and for its outputs
    std::int32_t saddle_offsets; ///< @ [hops][species]
    float tilt;                  ///< 1/eV: the saddle rises by this times the square of the energy change
};

/// Layers are computed in full tiles, so the padding rows of `first` and `second` are read and must start as zeros.
struct Workspace {
    std::uint8_t* species; ///< [stencil]
    std::uint16_t* rows;   ///< [stencil]: the species times the saddle's width
    float* moments;        ///< [centres][moment_width]
    float* energies;       ///< [centres][lanes]
    float *first, *second; ///< [workspace_rows][max_layer_width]
};

constexpr int max_layer_width = 128, workspace_rows = views + 24;

/// Recomputes the `terms` that `stale_mask` selects, and then all outputs from the terms.
using Kernel = void(const Tables&, const Workspace&, const std::uint8_t* species, std::uint64_t stale_mask,
                    float* terms, float* barriers, float* changes);

} // namespace vacform::barriers

VACFORM_IN_EACH_PATH(barriers::Kernel evaluate_hops)
