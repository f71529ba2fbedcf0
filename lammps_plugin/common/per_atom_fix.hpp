// A fix whose per-atom values follow their atoms between ranks and through restart files.
#pragma once

#include "common/command_context.hpp"
#include "common/lammps_api.hpp"

#include "atom.h"
#include "fix.h"
#include "update.h"

#include <algorithm>
#include <cstdio>
#include <vector>

namespace vacform::plugin {

class PerAtomFix : public LAMMPS_NS::Fix {
public:
    PerAtomFix(LAMMPS_NS::LAMMPS* lammps, int argc, char** argv, const char* command)
        : Fix(lammps, argc, argv), context_{lammps, command} {
        restart_global = 1;
    }

    ~PerAtomFix() override {
        if (width_ == 0) return;
        remove_atom_callback(*atom, *this, LAMMPS_NS::Atom::GROW);
        remove_atom_callback(*atom, *this, LAMMPS_NS::Atom::RESTART);
    }

    void grow_arrays(int atom_count) override { atom_values_.resize(static_cast<std::size_t>(atom_count) * width_); }
    void copy_arrays(int from, int to, int) override {
        std::copy_n(get_atom_values(from), width_, get_atom_values(to));
    }
    void set_arrays(int i) override { std::fill_n(get_atom_values(i), width_, 0.0); }
    double memory_usage() override { return static_cast<double>(atom_values_.capacity() * sizeof(double)); }

    int pack_exchange(int i, double* buffer) override {
        std::copy_n(get_atom_values(i), width_, buffer);
        return width_;
    }

    int unpack_exchange(int i, double* buffer) override {
        std::copy_n(buffer, width_, get_atom_values(i));
        return width_;
    }

    // In a restart file, each fix's values for an atom start with their count, itself included.
    int size_restart(int) override { return width_ + 1; }
    int maxsize_restart() override { return width_ + 1; }

    int pack_restart(int i, double* buffer) override {
        buffer[0] = width_ + 1;
        return pack_exchange(i, buffer + 1) + 1;
    }

    void unpack_restart(int i, int preceding_fix_count) override {
        double* stored = atom->extra[i];
        for (int k = 0; k < preceding_fix_count; ++k) stored += static_cast<int>(stored[0]);
        unpack_exchange(i, stored + 1);
    }

    /// The global state is stored as the format's version, the number of values, and the values.
    void write_restart(FILE* file) override {
        if (comm->me != 0) return;
        std::vector<double> numbers{restart_version, static_cast<double>(state_.size())};
        for (const double* value : state_) numbers.push_back(*value);
        const int bytes = static_cast<int>(numbers.size() * sizeof(double));
        std::fwrite(&bytes, sizeof bytes, 1, file);
        std::fwrite(numbers.data(), sizeof(double), numbers.size(), file);
    }

    void restart(char* buffer) override {
        const auto* numbers = reinterpret_cast<const double*>(buffer);
        if (numbers[0] > restart_version)
            context_.raise_error("the restart file has format version " + std::to_string(static_cast<int>(numbers[0])) +
                                 ", expected at most " + std::to_string(static_cast<int>(restart_version)) +
                                 ": update vacform");
        const std::size_t count = std::min(state_.size(), static_cast<std::size_t>(numbers[1]));
        for (std::size_t k = 0; k < count; ++k) *state_[k] = numbers[2 + k];
        is_restarted_ = true;
    }

protected:
    /// Allocates `width` zeros per atom. Call it last in a constructor: LAMMPS does not remove the callbacks of a fix
    /// whose constructor throws.
    void allocate_atom_values(int width) {
        width_ = maxexchange = width;
        restart_peratom = create_attribute = 1;
        PerAtomFix::grow_arrays(atom->nmax);
        add_atom_callback(*atom, *this, LAMMPS_NS::Atom::GROW);
        add_atom_callback(*atom, *this, LAMMPS_NS::Atom::RESTART);
    }

    double* get_atom_values(int i) { return atom_values_.data() + static_cast<std::size_t>(i) * width_; }

    /// Thermo's `time`.
    double get_elapsed_time() const {
        return update->atime + static_cast<double>(update->ntimestep - update->atimestep) * update->dt;
    }

    /// The first multiple of `interval` after `step`.
    static LAMMPS_NS::bigint get_next_multiple(LAMMPS_NS::bigint step, LAMMPS_NS::bigint interval) {
        return (step / interval + 1) * interval;
    }

    CommandContext context_;
    std::vector<double*> state_; ///< stored in restart files in this order, so only append to it
    bool is_restarted_ = false;

private:
    static constexpr double restart_version = 1;

    int width_ = 0;
    std::vector<double> atom_values_;
};

} // namespace vacform::plugin
