#include "pair/packed_eam.hpp"

#include "atom.h"
#include "comm.h"
#include "error.h"
#include "force.h"
#include "memory.h"
#include "neigh_list.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VACFORM_CLONE_FOR_FMA __attribute__((target_clones("fma", "default")))
#else
#define VACFORM_CLONE_FOR_FMA
#endif

namespace vacform::plugin {

PackedEam::PackedEam(LAMMPS_NS::LAMMPS* lammps) : Pair(lammps) {
    manybody_flag = one_coeff = comm_forward = comm_reverse = 1;
    restartinfo = single_enable = 0;
}

PackedEam::~PackedEam() {
    if (!allocated) return;
    memory->destroy(setflag);
    memory->destroy(cutsq);
}

void PackedEam::settings(int argc, char** argv) {
    table_.assign(argc == 1 ? std::clamp(std::atol(argv[0]), 0L, 1L << 30) : 0, 0);
}

void* PackedEam::extract(const char* name, int& dimension) {
    dimension = 0;
    return std::strcmp(name, "table") == 0 ? table_.data() : nullptr;
}

void PackedEam::coeff(int, char**) {
    std::size_t offset = 0;
    const auto read = [&](void* target, std::size_t bytes) {
        if (bytes > table_.size() - offset) return false;
        std::memcpy(target, table_.data() + offset, bytes);
        offset += bytes;
        return true;
    };
    const auto is_valid_count = [](std::int64_t count) { return count > 0 && count <= 1 << 20; };
    const int type_count = atom->ntypes;
    bool is_valid = !allocated && force->newton_pair && read(&header_, sizeof header_) &&
                    header_.type_count == type_count && is_valid_count(header_.radial_count) &&
                    is_valid_count(header_.density_count);
    if (is_valid) {
        radial_.resize(16 * header_.radial_count * type_count * type_count);
        embedding_.resize(4 * header_.density_count * type_count);
        is_valid = read(radial_.data(), 8 * radial_.size()) && read(embedding_.data(), 8 * embedding_.size());
    }
    if (!is_valid) error->all(FLERR, "vacform: this pair style is internal to `vacform label`; use eam/alloy");
    allocated = 1;
    memory->create(setflag, type_count + 1, type_count + 1, "pair:setflag");
    memory->create(cutsq, type_count + 1, type_count + 1, "pair:cutsq");
    std::fill_n(setflag[0], (type_count + 1) * (type_count + 1), 1);
}

VACFORM_CLONE_FOR_FMA void PackedEam::sum_densities() {
    const double *positions = atom->x[0], cutoff_squared = header_.cutoff * header_.cutoff;
    const double inverse_step = 1 / header_.radial_step;
    const int *types = atom->type, interval_count = static_cast<int>(header_.radial_count);
    double* const densities = values_.data();
    std::size_t bond_count = 0;
    for (int row = 0; row < list->inum; ++row) {
        const int i = list->ilist[row], *neighbours = list->firstneigh[i], neighbour_count = list->numneigh[i];
        std::int32_t* const others = distances_.atoms.data();
        double* __restrict lengths = distances_.lengths.data(), * __restrict inverses = distances_.inverses.data();
        const double x = positions[3 * i], y = positions[3 * i + 1], z = positions[3 * i + 2];
        int count = 0;
        for (int k = 0; k < neighbour_count; ++k) {
            const std::ptrdiff_t j = others[count] = neighbours[k] & NEIGHMASK;
            const double dx = x - positions[3 * j], dy = y - positions[3 * j + 1], dz = z - positions[3 * j + 2];
            lengths[count] = dx * dx + dy * dy + dz * dz;
            count += lengths[count] < cutoff_squared;
        }
        for (int k = 0; k < count; ++k) inverses[k] = 1 / (lengths[k] = std::sqrt(lengths[k]));

        const auto* tables = reinterpret_cast<const Functions*>(radial_.data()) +
                             std::size_t{4} * interval_count * header_.type_count * (types[i] - 1);
        Bond* const bonds = bonds_.data() + bond_count;
        double density = 0, energy = 0;
        for (int k = 0; k < count; ++k) {
            const int j = others[k];
            const double coordinate = lengths[k] * inverse_step, inverse = inverses[k];
            const int interval = std::min(static_cast<int>(coordinate), interval_count - 1);
            const double t = coordinate - interval;
            const Functions* cubic = tables + 4 * ((types[j] - 1) * interval_count + interval);
            const Functions linear = cubic[0] * t + cubic[1], quadratic = linear * t + cubic[2];
            const Functions value = quadratic * t + cubic[3];
            const Functions slope = ((cubic[0] * t + linear) * t + quadratic) * (inverse_step * inverse);
            const double pair_energy = value[2] * inverse;
            density += value[0];
            densities[j] += value[1];
            energy += pair_energy;
            if (eflag_atom) eatom[j] += pair_energy / 2;
            bonds[k] = {j, static_cast<float>(slope[0]), static_cast<float>(slope[1]),
                        static_cast<float>((slope[2] - pair_energy * inverse) * inverse)};
        }
        densities[i] += density;
        if (eflag_global) eng_vdwl += energy;
        if (eflag_atom) eatom[i] += energy / 2;
        bond_ends_[row] = bond_count += count;
    }
}

void PackedEam::embed_atoms() {
    const auto interval_count = static_cast<double>(header_.density_count);
    for (int i = 0; i < atom->nlocal; ++i) {
        // Beyond its table, the embedding energy is linear. The order of the arguments also maps a NaN into the table.
        const double coordinate = values_[i] / header_.density_step;
        const double clamped = std::min(interval_count, std::max(-1.0, coordinate));
        const auto interval = static_cast<std::int64_t>(std::clamp(clamped, 0.0, interval_count - 1));
        const double t = clamped - interval;
        const double* cubic = &embedding_[4 * ((atom->type[i] - 1) * header_.density_count + interval)];
        const double slope = (3 * cubic[0] * t + 2 * cubic[1]) * t + cubic[2];
        const double energy =
            ((cubic[0] * t + cubic[1]) * t + cubic[2]) * t + cubic[3] + slope * (coordinate - clamped);
        values_[i] = slope / header_.density_step;
        if (eflag_global) eng_vdwl += energy;
        if (eflag_atom) eatom[i] += energy;
    }
}

VACFORM_CLONE_FOR_FMA void PackedEam::sum_forces() {
    const double* __restrict positions = atom->x[0], * __restrict slopes = values_.data();
    double* __restrict forces = atom->f[0];
    const Bond* bond = bonds_.data();
    for (int row = 0; row < list->inum; ++row) {
        const int i = list->ilist[row];
        const double x = positions[3 * i], y = positions[3 * i + 1], z = positions[3 * i + 2], own_slope = slopes[i];
        double fx = 0, fy = 0, fz = 0;
        for (const Bond* end = bonds_.data() + bond_ends_[row]; bond < end; ++bond) {
            const std::ptrdiff_t j = bond->other;
            const double factor = own_slope * bond->own_density + slopes[j] * bond->other_density + bond->energy;
            const double gx = factor * (x - positions[3 * j]), gy = factor * (y - positions[3 * j + 1]),
                         gz = factor * (z - positions[3 * j + 2]);
            fx -= gx, fy -= gy, fz -= gz;
            forces[3 * j] += gx, forces[3 * j + 1] += gy, forces[3 * j + 2] += gz;
        }
        forces[3 * i] += fx, forces[3 * i + 1] += fy, forces[3 * i + 2] += fz;
    }
}

void PackedEam::compute(int eflag, int vflag) {
    ev_init(eflag, vflag);
    if (vflag_atom) error->all(FLERR, "vacform: the labeller's pair style has no per-atom virial");
    std::size_t total_count = 0, max_count = 0;
    for (int row = 0; row < list->inum; ++row) {
        const std::size_t count = list->numneigh[list->ilist[row]];
        total_count += count, max_count = std::max(max_count, count);
    }
    const auto grow = [](auto& vector, std::size_t size) { vector.resize(std::max(vector.size(), size)); };
    grow(bonds_, total_count), grow(bond_ends_, list->inum);
    grow(distances_.atoms, max_count), grow(distances_.lengths, max_count), grow(distances_.inverses, max_count);
    values_.assign(atom->nlocal + atom->nghost, 0.0);

    sum_densities();
    comm->reverse_comm(this);
    embed_atoms();
    comm->forward_comm(this);
    sum_forces();
    if (vflag_fdotr) virial_fdotr_compute();
}

int PackedEam::pack_forward_comm(int count, int* atoms, double* buffer, int, int*) {
    for (int k = 0; k < count; ++k) buffer[k] = values_[atoms[k]];
    return count;
}

void PackedEam::unpack_forward_comm(int count, int first, double* buffer) {
    std::copy_n(buffer, count, values_.data() + first);
}

int PackedEam::pack_reverse_comm(int count, int first, double* buffer) {
    std::copy_n(values_.data() + first, count, buffer);
    return count;
}

void PackedEam::unpack_reverse_comm(int count, int* atoms, double* buffer) {
    for (int k = 0; k < count; ++k) values_[atoms[k]] += buffer[k];
}

} // namespace vacform::plugin
