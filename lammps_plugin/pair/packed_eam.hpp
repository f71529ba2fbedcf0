// The labeller's pair style for `eam/alloy` and `eam/fs` potentials. src/vacform/labelling/packed_eam.py writes its
// table.
//
// One table row holds all three radial functions of a pair, on the coarsest grid that reproduces them, and each pair
// reads it once. The table then fits the L2 cache, which makes a force evaluation several times faster.
#pragma once

#include "pair.h"

#include <cstdint>
#include <vector>

namespace vacform::plugin {

class PackedEam : public LAMMPS_NS::Pair {
public:
    explicit PackedEam(LAMMPS_NS::LAMMPS* lammps);
    ~PackedEam() override;

    /// Allocates the table's bytes, which the caller fills through `extract` before `coeff` parses them.
    void settings(int argc, char** argv) override;
    void* extract(const char* name, int& dimension) override;
    void coeff(int, char**) override;
    double init_one(int, int) override { return header_.cutoff; }
    void compute(int eflag, int vflag) override;

    int pack_forward_comm(int count, int* atoms, double* buffer, int, int*) override;
    void unpack_forward_comm(int count, int first, double* buffer) override;
    int pack_reverse_comm(int count, int first, double* buffer) override;
    void unpack_reverse_comm(int count, int* atoms, double* buffer) override;

private:
    /// The density at the first atom, that at the second, r times the pair energy, and padding.
    using Functions = double __attribute__((vector_size(32), aligned(8)));

    /// The start of the table. The cubics of the radial and the embedding functions follow.
    struct Header {
        double cutoff, radial_step, density_step;
        std::int64_t type_count, radial_count, density_count;
    };

    /// A pair within the cutoff, with the derivatives of its densities and its energy, divided by r.
    struct Bond {
        std::int32_t other;
        float own_density, other_density, energy;
    };

    /// The same pair, for the vectorised square roots.
    struct Distances {
        std::vector<std::int32_t> atoms;
        std::vector<double> lengths, inverses;
    };

    void sum_densities();
    void embed_atoms();
    void sum_forces();

    std::vector<char> table_;
    Header header_{};
    std::vector<double> radial_;    ///< [type, type, interval, power from 3 to 0] of `Functions`
    std::vector<double> embedding_; ///< [type, interval, power from 3 to 0]
    std::vector<double> values_;    ///< each atom's density, and after `embed_atoms` the embedding energy's derivative
    std::vector<Bond> bonds_;
    std::vector<std::size_t> bond_ends_; ///< for each atom of the neighbour list
    Distances distances_;
};

} // namespace vacform::plugin
