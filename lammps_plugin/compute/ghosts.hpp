// LAMMPS's ghost atoms: their cutoff, their consistency with the owned atoms, and forward communication.
#pragma once

#include "common/command_context.hpp"
#include "vacform/evaluator.hpp"

#include "compute.h"

#include <array>
#include <functional>
#include <vector>

namespace vacform::plugin {

class Ghosts {
public:
    /// LAMMPS calls back `owner`, which must pass those calls on to `pack` and `unpack`.
    Ghosts(CommandContext context, LAMMPS_NS::Compute* owner) : context_(context), owner_(owner) {}

    /// LAMMPS's buffers hold doubles, and it only copies them, so each holds two floats.
    static int count_doubles(int float_count) { return (float_count + 1) / 2; }

    /// The floats per atom that `update_atoms` sends.
    static constexpr int atom_record_width = 8;

    /// At the start of a run: increases the communication cutoff if it is too short for `range`, in Å.
    void ensure_cutoff(double range);

    /// Brings the ghosts' positions and species up to date. The view is valid until the atoms next change.
    AtomView update_atoms(const std::vector<std::int32_t>& species_of_type);

    /// Fills the ghosts of `source`, which packs and unpacks `width` floats per atom, then runs `continuation`.
    template <class Source, class Continuation>
    void exchange(Source& source, int width, Continuation&& continuation) {
        send_values(
            width, [&](const int* atoms, int count, float* buffer) { source.pack(atoms, count, buffer); },
            [&](int first, int count, const float* buffer) { source.unpack(first, count, buffer); }, continuation);
    }

    /// `image` has the receiver's periodic shift, in LAMMPS's order (x, y, z, yz, xz, xy), or is null.
    int pack(int count, const int* atoms, double* buffer, const int* image);
    void unpack(int count, int first, const double* buffer);

    std::size_t memory_usage() const { return species_.capacity() * sizeof species_[0]; }

private:
    using Pack = std::function<void(const int* atoms, int count, float* buffer)>;
    using Unpack = std::function<void(int first, int count, const float* buffer)>;

    void send_values(int width, Pack pack, Unpack unpack, const std::function<void()>& continuation);
    void check_ghost_coverage() const;

    CommandContext context_;
    LAMMPS_NS::Compute* owner_;
    double range_ = 0;
    std::vector<std::int32_t> species_; ///< of owned and ghost atoms

    Pack pack_;
    Unpack unpack_;
    int doubles_per_atom_ = 0;
    std::array<double, 3> image_shift_{}; ///< of the atoms that are being packed, in Å
    std::exception_ptr deferred_error_;   ///< rethrown once the communication has finished
};

} // namespace vacform::plugin
