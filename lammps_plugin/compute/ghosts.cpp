#include "compute/ghosts.hpp"

#include "vacform/error.hpp"

#include "atom.h"
#include "domain.h"
#include "force.h"
#include "neighbor.h"
#include "pair.h"
#include "update.h"
#include "utils.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <sstream>
#include <utility>

namespace vacform::plugin {
namespace {

using LAMMPS_NS::Comm;

/// In Å. Covers thermal motion where the skin does not: with no skin, or with rebuilds on a fixed schedule.
constexpr double min_margin = 1.0;

struct CommSettings : Comm {
    using Comm::bordergroup;
};

/// Sent from each owned atom to its ghosts before an evaluation.
struct GhostRecord {
    double position[3];
    std::int32_t species;
    std::uint32_t id; ///< the low bits of the atom's ID, to detect outdated communication lists
};
static_assert(sizeof(GhostRecord) == Ghosts::atom_record_width * sizeof(float));

/// Whether LAMMPS rebuilds its ghosts before any atom has moved by half the skin.
bool has_displacement_check(const LAMMPS_NS::LAMMPS& lmp) {
    const auto& neighbor = *lmp.neighbor;
    const bool is_stepping = lmp.update->whichflag != 0 && !lmp.update->setupflag;
    return is_stepping && neighbor.dist_check && neighbor.every == 1 && neighbor.delay <= 1 && !neighbor.build_once &&
           !neighbor.includegroup;
}

} // namespace

void Ghosts::ensure_cutoff(double range) {
    range_ = range;
    auto* lmp = context_.lmp;
    Comm& comm = *lmp->comm;
    if (comm.mode != Comm::SINGLE)
        context_.raise_error(
            "'comm_modify mode multi' omits ghost atoms that the model needs: use 'comm_modify mode single'");
    if (comm.*(&CommSettings::bordergroup) != 0)
        context_.raise_error("'comm_modify group' omits ghost atoms that the model needs: use 'comm_modify group all'");

    // `get_comm_cutoff()` still holds the last run's value here, but the pair style is already set up.
    const double skin = lmp->neighbor->skin;
    const double actual_cutoff =
        std::max(comm.cutghostuser, lmp->force->pair ? lmp->force->pair->cutforce + skin : 0.0);
    const double required_cutoff = range + std::max(skin, min_margin);
    if (actual_cutoff >= required_cutoff) return;
    comm.cutghostuser = required_cutoff;
    std::ostringstream message;
    message << "Compute vacform raises the communication cutoff to " << required_cutoff << " Angstrom\n";
    if (comm.me == 0) LAMMPS_NS::utils::logmesg(lmp, message.str());
}

/// Throws if an owned atom has moved so far that the ghost atoms no longer cover `range_` around it.
void Ghosts::check_ghost_coverage() const {
    auto* lmp = context_.lmp;
    if (has_displacement_check(*lmp)) return;
    auto& domain = *lmp->domain;
    const bool is_triclinic = domain.triclinic;

    // LAMMPS holds sub-domains and ghost cutoffs in Å for an orthogonal box, and as fractions for a triclinic one.
    const double* inverse = domain.h_inv;
    const double per_angstrom[3] = {std::hypot(inverse[0], inverse[5], inverse[4]), std::hypot(inverse[1], inverse[3]),
                                    inverse[2]};
    double low[3], high[3];
    for (int k = 0; k < 3; ++k) {
        const double subdomain_low = (is_triclinic ? domain.sublo_lamda : domain.sublo)[k];
        const double subdomain_high = (is_triclinic ? domain.subhi_lamda : domain.subhi)[k];
        const double slack = lmp->comm->cutghost[k] - range_ * (is_triclinic ? per_angstrom[k] : 1.0);
        const bool is_nonperiodic = !domain.periodicity[k];
        low[k] = is_nonperiodic && subdomain_low <= (is_triclinic ? 0.0 : domain.boxlo[k]) ? -HUGE_VAL
                                                                                           : subdomain_low - slack;
        high[k] = is_nonperiodic && subdomain_high >= (is_triclinic ? 1.0 : domain.boxhi[k]) ? HUGE_VAL
                                                                                             : subdomain_high + slack;
    }

    for (int i = 0; i < lmp->atom->nlocal; ++i) {
        double* position = lmp->atom->x[i];
        double fraction[3];
        if (is_triclinic) domain.x2lamda(position, fraction);
        const double* coordinates = is_triclinic ? fraction : position;
        for (int k = 0; k < 3; ++k)
            if (coordinates[k] < low[k] || coordinates[k] > high[k])
                fail("on step ", lmp->update->ntimestep, " atom ", lmp->atom->tag_enable ? lmp->atom->tag[i] : i,
                     " has moved beyond the cutoff of the ghost atoms. Rebuild them more often, with 'neigh_modify "
                     "every 1 delay 0 check yes', or with 'run 0' after moving atoms between runs");
    }
}

/// Fixes change positions (deform, press/berendsen) and types (set) after LAMMPS has sent them to the ghosts.
/// `Comm::forward_comm()` would not do: under KOKKOS it updates only the device's ghosts.
AtomView Ghosts::update_atoms(const std::vector<std::int32_t>& species_of_type) {
    const auto& atom = *context_.lmp->atom;
    const int owned = atom.nlocal, total = owned + atom.nghost;
    species_.resize(total);
    for (int i = 0; i < owned; ++i) species_[i] = species_of_type[atom.type[i]];

    const auto get_id = [&](int i) { return atom.tag_enable ? static_cast<std::uint32_t>(atom.tag[i]) : 0; };
    const auto require_current = [](bool is_current) {
        if (!is_current)
            fail("atoms were added, removed or moved since LAMMPS last built its ghosts: use 'run 0' first");
    };
    int matching_id_count = 0;
    const auto pack = [&](const int* atoms, int count, float* buffer) {
        for (int k = 0; k < count; ++k) {
            require_current(atoms[k] < total);
            const double* x = atom.x[atoms[k]];
            const GhostRecord record{{x[0] + image_shift_[0], x[1] + image_shift_[1], x[2] + image_shift_[2]},
                                     species_[atoms[k]],
                                     get_id(atoms[k])};
            std::memcpy(buffer + atom_record_width * k, &record, sizeof record);
        }
    };
    const auto unpack = [&](int first, int count, const float* buffer) {
        require_current(first >= owned && first + count <= total);
        for (int k = 0; k < count; ++k) {
            GhostRecord record;
            std::memcpy(&record, buffer + atom_record_width * k, sizeof record);
            std::copy_n(record.position, 3, atom.x[first + k]);
            species_[first + k] = record.species;
            matching_id_count += record.id == get_id(first + k);
        }
    };
    send_values(atom_record_width, pack, unpack, [&] {
        require_current(matching_id_count == atom.nghost);
        check_ghost_coverage();
    });
    return {total ? atom.x[0] : nullptr, species_.data(), owned, total};
}

void Ghosts::send_values(int width, Pack pack, Unpack unpack, const std::function<void()>& continuation) {
    pack_ = std::move(pack);
    unpack_ = std::move(unpack);
    doubles_per_atom_ = count_doubles(width);
    if (width > 0) context_.lmp->comm->forward_comm(owner_, doubles_per_atom_);
    context_.run_collective([&] {
        if (deferred_error_) std::rethrow_exception(std::exchange(deferred_error_, nullptr));
        continuation();
    });
}

int Ghosts::pack(int count, const int* atoms, double* buffer, const int* image) {
    const auto& box = *context_.lmp->domain;
    image_shift_ = {};
    if (image) image_shift_ = {image[0] * box.xprd, image[1] * box.yprd, image[2] * box.zprd};
    if (image && box.triclinic) {
        image_shift_[0] = image_shift_[0] + image[5] * box.xy + image[4] * box.xz;
        image_shift_[1] += image[3] * box.yz;
    }
    try {
        if (count > 0 && !deferred_error_) pack_(atoms, count, reinterpret_cast<float*>(buffer));
    } catch (...) {
        deferred_error_ = std::current_exception();
    }
    return count * doubles_per_atom_;
}

void Ghosts::unpack(int count, int first, const double* buffer) {
    try {
        if (count > 0 && !deferred_error_) unpack_(first, count, reinterpret_cast<const float*>(buffer));
    } catch (...) {
        deferred_error_ = std::current_exception();
    }
}

} // namespace vacform::plugin
