// The layout of the feature arrays, and how one atom's row is written.
#pragma once

#include "math/moments.hpp"
#include "math/radial.hpp"
#include "vacancy/math/deepsets.hpp"
#include "vacancy/math/site.hpp"

namespace vacform {

/// A `FeatureSpec` as plain data. The tables are offsets into `values`.
struct FeatureParameters {
    const float* values;
    ValidityCheck validity;
    float listed_cutoff; ///< neighbours nearer than this get a slot in the padded arrays
    std::int32_t species_count;
    std::int32_t functions, shell_functions; ///< the tables' widths before padding
    std::int32_t harmonics;                  ///< 9, or 16 with those of l = 3
    RadialTable basis, shell_basis;
    StrainSource strain;
};

/// One batch of rows. Only the arrays of the architecture in use are set.
struct FeatureRows {
    const std::int32_t* sites; ///< the atom of each row
    std::int64_t slots;        ///< the width of the padded arrays
    bool* inside;

    bool* complete;
    float *moments, *shell_direction, *shell_radial;
    std::int32_t* shell_index;

    std::int32_t* neighbour_species;
    float *neighbour_features, *invariants;

    /// Writes functions [first, first + lanes) of one species' moments. `add_bonds(sums)` must call
    /// `sums.add(radial, direction)` for each neighbour of that species.
    template <class Channels, class AddBonds>
    VACFORM_SHARED void write_moments(const FeatureParameters& parameters, std::int64_t row, int species, int first,
                                      const AddBonds& add_bonds) const {
        const std::int64_t step = std::int64_t{parameters.species_count} * parameters.functions;
        float* out = moments + row * parameters.harmonics * step + species * parameters.functions + first;
        Moments<Channels> sums;
        add_bonds(sums);
        Channels harmonics[9];
        sums.compute_harmonics(harmonics);
        VACFORM_UNROLL for (int m = 0; m < 9; ++m) harmonics[m].store_first(out + m * step,
                                                                            parameters.functions - first);
        if (parameters.harmonics == 9) return;
        Octupoles<Channels> octupoles;
        add_bonds(octupoles);
        VACFORM_UNROLL
        for (int m = 0; m < 7; ++m) octupoles.sums[m].store_first(out + (9 + m) * step, parameters.functions - first);
    }

    /// An infinite bond, to the atom itself, makes padding.
    template <class Channels>
    VACFORM_SHARED void write_shell(const FeatureParameters& parameters, std::int64_t row, int slot, std::int32_t atom,
                                    const Bond<float>& bond) const {
        const std::int64_t at = row * slots + slot;
        shell_index[at] = atom;
        shell_direction[3 * at] = bond.direction.x;
        shell_direction[3 * at + 1] = bond.direction.y;
        shell_direction[3 * at + 2] = bond.direction.z;
        float fraction;
        const float* table = parameters.values + parameters.shell_basis.locate(bond.length, 0, fraction);
        for (int first = 0; first < parameters.shell_functions; first += lanes)
            interpolate(table + first, parameters.shell_basis.width, Channels(fraction))
                .store_first(shell_radial + at * parameters.shell_functions + first,
                             parameters.shell_functions - first);
    }

    template <class Channels>
    VACFORM_SHARED void pad_shell(const FeatureParameters& parameters, std::int64_t row, int filled) const {
        for (int slot = filled; slot < slots; ++slot)
            write_shell<Channels>(parameters, row, slot, sites[row], {{0.0f, 0.0f, 0.0f}, INFINITY});
    }
};

} // namespace vacform
