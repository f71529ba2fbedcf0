#include "compute/compute_vacform.hpp"

#include "common/lammps_api.hpp"
#include "compute/compute_hooks.hpp"
#include "styles.hpp"

#include "atom.h"
#include "domain.h"
#include "force.h"
#include "modify.h"
#include "update.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace vacform::plugin {
namespace {

constexpr double kcal_per_mol_in_eV = 23.060547830619;

/// Returns 1 / (1 + exp(H/kT)), or its limit if `thermal_energy` is 0. An overflow of exp gives the correct 0.
double compute_occupancy(double enthalpy, double thermal_energy) {
    return enthalpy == 0 ? 0.5 : 1 / (1 + std::exp(enthalpy / std::abs(thermal_energy)));
}

} // namespace

ComputeVacform::ComputeVacform(LAMMPS_NS::LAMMPS* lammps, int argc, char** argv)
    : Compute(lammps, argc, argv), context_{lammps, "Compute vacform"}, ghosts_(context_, this) {
    const int node_rank = get_node_rank(world);
    context_.run_collective([&] {
        validate_units_and_box();
        options_ = Options::parse({argv + 3, argv + argc}, energy_unit_);
        back_end_ = open_back_end(*lmp, options_, node_rank);
        options_.resolve_for_model(back_end_.metadata);
        domain_check_.emplace(back_end_.metadata, options_.deformation);
        species_of_type_ = map_types_to_species(*atom, options_.elements, back_end_.metadata.elements);
        conditions_.emplace(context_, options_, *this, energy_unit_);
    });
    if (options_.is_checked) create_simulation_check();

    has_removal_outputs_ = options_.has_output(Output::removal_energy) || options_.has_output(Output::stability);
    has_occupancy_ = options_.has_output(Output::occupancy);
    const int outputs = static_cast<int>(options_.outputs.size());
    peratom_flag = 1;
    size_peratom_cols = outputs == 1 ? 0 : outputs;
    global_vector_.resize(outputs + 1);
    vector = global_vector_.data();
    vector_flag = 1;
    size_vector = outputs + 1;
    extvector = 0;
    dynamic_group_allow = 1;
    comm_forward = Ghosts::count_doubles(
        std::max({Ghosts::atom_record_width, LocalPressure::exchange_width, back_end_.evaluator->exchange_width()}));
    conditions_->start_averaging();
    observe_commands(*lmp);
}

ComputeVacform::~ComputeVacform() {
    if (modify->get_fix_by_id(get_hooks_id())) modify->delete_fix(get_hooks_id());
}

void ComputeVacform::create_simulation_check() {
    const Metadata& metadata = back_end_.metadata;
    Strings type_elements;
    for (int type = 1; type <= atom->ntypes; ++type)
        type_elements.push_back(species_of_type_[type] == unknown_species ? "NULL"
                                                                          : metadata.elements[species_of_type_[type]]);
    simulation_check_.emplace(context_, metadata.name, std::move(type_elements),
                              read_training_potentials(context_, metadata.text, get_models_directory()), energy_unit_);
}

void ComputeVacform::verify_simulation() {
    if (simulation_check_) simulation_check_->verify_setup();
}

void ComputeVacform::validate_units_and_box() {
    const std::string units = update->unit_style;
    if (!domain->box_exist) fail("define the simulation box first");
    if (units != "metal" && units != "real") fail("'units ", units, "' is not supported; the choices are metal, real");
    if (domain->dimension != 3) fail("expected 'dimension 3', not 'dimension 2'");
    energy_unit_ = units == "real" ? kcal_per_mol_in_eV : 1.0;
    work_unit_ = 1 / force->nktv2p;
}

void ComputeVacform::init() {
    if (!modify->get_fix_by_id(get_hooks_id())) modify->add_fix(get_hooks_id() + " all " + hooks_style + " " + id, 0);
    invoked_flag &= ~INVOKED_PERATOM;
    if (update->whichflag != 0) change_since_run_ = AtomChange::none;

    ghosts_.ensure_cutoff(std::max(back_end_.metadata.geometry.cutoff, options_.stress ? options_.stress->radius : 0));
    conditions_->init();

    // A variable's style, and so the default reference, can change between runs.
    ReferenceOptions reference = options_.reference;
    if (!reference.reference && reference.chemical_potentials.empty() && conditions_->is_pressure_per_atom())
        reference.reference = Reference::local;
    domain_check_->set_reference(reference);
}

void ComputeVacform::finish_run() {
    change_since_run_ = AtomChange::none; // `run pre no` does not call `init`
    invoked_flag &= ~INVOKED_PERATOM;     // a library caller may now move atoms
}

void ComputeVacform::record_command(const CommandEffect& effect) {
    if (update->whichflag == 0) change_since_run_ = std::max(change_since_run_, effect.atoms);
    conditions_->record_velocity_change(effect.velocities);
}

void ComputeVacform::require_current_state() {
    // The library's extract_compute calls this without checking `is_initialized`.
    if (!is_initialized() || !update->first_update || (simulation_check_ && !simulation_check_->has_passed()))
        context_.raise_error(std::string("compute ") + id + " has no values before its first run: use 'run 0' first");
    if (update->whichflag != 0) change_since_run_ = AtomChange::none;
    if (change_since_run_ == AtomChange::positions)
        context_.raise_error("atoms were added, removed or moved since the last run: use 'run 0' first");
    if (simulation_check_) simulation_check_->verify_parameters();
}

void ComputeVacform::compute_peratom() {
    require_current_state();
    sync_host_arrays(*atom);
    conditions_->read_sources(change_since_run_);
    const AtomView atoms = ghosts_.update_atoms(species_of_type_);
    conditions_->average_stress(atoms, ghosts_);

    Evaluator& evaluator = *back_end_.evaluator;
    invoked_peratom = -1; // `embed` may overwrite the previous values, which can be in its workspace
    context_.run_collective([&] { evaluator.embed(atoms, comm->nthreads); });
    ghosts_.exchange(evaluator, evaluator.exchange_width(), [&] {
        read_out();
        if (options_.backend == "torch") domain_check_->classify_strains(atoms, readout_.sites, comm->nthreads);
        allocate_columns();
    });

    check_domain(atoms);
    fill_columns();
    report_unanswered();
    invoked_peratom = update->ntimestep; // set last, so that the library never returns a failed call's values
}

void ComputeVacform::evaluate_if_stale() {
    if (!(invoked_flag & INVOKED_PERATOM) || invoked_peratom != update->ntimestep) compute_peratom();
    if (update->whichflag != 0) invoked_flag |= INVOKED_PERATOM; // between runs, nothing would clear it
}

void ComputeVacform::compute_vector() {
    evaluate_if_stale();
    invoked_vector = update->ntimestep;
}

SiteOutputs ComputeVacform::get_site_outputs(int i) const {
    const Site& site = readout_.sites[i];
    const double pressure = conditions_->get_pressure(i);
    const double energy = site.energy * energy_unit_, enthalpy = energy + pressure * site.volume * work_unit_;
    const bool answered = site.answered && (atom->mask[i] & groupbit);
    const RemovalSite removal = has_removal_outputs_ ? readout_.sites.get_removal(i) : RemovalSite{};
    const double occupancy =
        has_occupancy_ ? compute_occupancy(enthalpy, force->boltz * conditions_->get_temperature(i)) : 0;
    return {{energy, site.volume, enthalpy, site.sigma * energy_unit_, answered ? 1.0 : 0.0, pressure,
             removal.removal_energy * energy_unit_, removal.stability, occupancy}};
}

void ComputeVacform::read_out() {
    if (const auto in_place = back_end_.evaluator->read_out_in_place(comm->nthreads)) {
        readout_ = *in_place;
        return;
    }
    site_buffer_.resize(atom->nlocal);
    if (back_end_.metadata.has_removal_energy) removal_buffer_.resize(atom->nlocal + 1); // null would mean "none"
    back_end_.evaluator->read_out(site_buffer_.data(), removal_buffer_.data(), comm->nthreads);
    readout_ = {SiteView::from_arrays(site_buffer_.data(), removal_buffer_.data())};
}

/// Applies the domain check and the reference. Both reduce over all atoms, regardless of the compute's group.
void ComputeVacform::check_domain(const AtomView& atoms) {
    SampleSums sums = domain_check_->reduce_sites(readout_.sites, atoms.species, atoms.owned, comm->nthreads);
    MPI_Allreduce(MPI_IN_PLACE, sums.data(), static_cast<int>(sums.size()), MPI_LONG_LONG, MPI_SUM, world);
    context_.run_collective([&] {
        unanswered_reason_ =
            domain_check_->finish_sites(sums, readout_.sites, atoms.species, atoms.owned, comm->nthreads);
    });
}

/// Uses the layout of LAMMPS's per-atom arrays: `nmax` contiguous rows, and a pointer to each.
void ComputeVacform::allocate_columns() {
    const std::size_t rows = std::max(atom->nmax, 1), columns = options_.outputs.size();
    const std::size_t bytes = rows * (columns * sizeof(double) + sizeof(double*));
    const bool fits_in_work_space = bytes <= readout_.idle_bytes;
    if (!fits_in_work_space) value_buffer_.resize(bytes);
    auto* first = static_cast<double*>(fits_in_work_space ? readout_.idle_memory : value_buffer_.data());
    values_ = reinterpret_cast<double**>(first + rows * columns);
    for (std::size_t i = 0; i < rows; ++i) values_[i] = first + i * columns;
    array_atom = columns > 1 ? values_ : nullptr;
    vector_atom = columns > 1 ? nullptr : first;
}

/// An unanswered site must not read as a likely vacancy, whatever number `outside` gives to energies.
double ComputeVacform::get_outside_value(Output output) const {
    return output == Output::occupancy && !std::isnan(options_.outside_number) ? 0 : options_.outside_number;
}

__attribute__((flatten)) void ComputeVacform::fill_columns() {
    constexpr int prefetch_distance = 16; // the sites' stride may be too long for the hardware prefetcher
    const auto& outputs = options_.outputs;
    const std::size_t columns = outputs.size();
    const int* mask = atom->mask;

    // Each output's sum over the answered sites, then the counts of the unanswered and the answered ones.
    std::vector<double> sums(columns + 2), totals(columns + 2);
    for (int i = 0, owned = atom->nlocal; i < owned; ++i) {
        if (i + prefetch_distance < owned) __builtin_prefetch(&readout_.sites[i + prefetch_distance]);
        double* row = values_[i];
        if (!(mask[i] & groupbit)) {
            std::fill_n(row, columns, 0.0);
            continue;
        }
        const SiteOutputs site = get_site_outputs(i);
        const bool answered = site[Output::answered] != 0;
        sums[columns + answered] += 1;
        if (answered) {
            for (std::size_t c = 0; c < columns; ++c) sums[c] += row[c] = site[outputs[c]];
            continue;
        }
        for (std::size_t c = 0; c < columns; ++c) {
            const double value = site[outputs[c]];
            const bool is_prediction = outputs[c] != Output::answered && outputs[c] != Output::local_pressure;
            const bool is_kept = !is_prediction || (options_.outside == Outside::keep && std::isfinite(value));
            row[c] = is_kept ? value : get_outside_value(outputs[c]);
        }
    }

    MPI_Allreduce(sums.data(), totals.data(), static_cast<int>(sums.size()), MPI_DOUBLE, MPI_SUM, world);
    const double unanswered = totals[columns], answered = totals[columns + 1];
    for (std::size_t c = 0; c < columns; ++c) {
        if (outputs[c] == Output::answered)
            global_vector_[c] = answered / std::max(1.0, answered + unanswered);
        else
            global_vector_[c] = answered > 0 ? totals[c] / answered : get_outside_value(outputs[c]);
    }
    global_vector_[columns] = unanswered;
}

void ComputeVacform::report_unanswered() {
    const auto count = static_cast<std::int64_t>(global_vector_.back());
    const bool is_logged = is_unanswered_logged_ && (is_reason_logged_ || unanswered_reason_.empty());
    if (count == 0 || (is_logged && options_.outside != Outside::error)) return;

    std::string message = "on step " + std::to_string(update->ntimestep) + " the model's domain excludes " +
                          std::to_string(count) + (count == 1 ? " site" : " sites") + " of compute " + id;
    if (atom->tag_enable) {
        using LAMMPS_NS::tagint;
        tagint local_first_id = std::numeric_limits<tagint>::max(), first = 0;
        for (int i = 0; i < atom->nlocal; ++i)
            if ((atom->mask[i] & groupbit) && !readout_.sites[i].answered)
                local_first_id = std::min(local_first_id, atom->tag[i]);
        MPI_Allreduce(&local_first_id, &first, 1, MPI_LMP_TAGINT, MPI_MIN, world);
        message += ", the first being atom " + std::to_string(first);
    }
    const std::string reason = unanswered_reason_.empty() ? "" : ". " + unanswered_reason_;
    if (options_.outside == Outside::error) context_.raise_error(message + ", and 'outside error' is set" + reason);

    std::ostringstream reading;
    if (options_.outside == Outside::keep)
        reading << "keep the network's extrapolated values";
    else
        reading << "read " << options_.outside_number
                << (has_occupancy_ && get_outside_value(Output::occupancy) == 0 ? " (occupancy: 0)" : "");
    context_.warn(message + reason + ". Such sites " + reading.str() +
                  ", and 'output answered' marks them. This is logged once");
    is_unanswered_logged_ = true;
    is_reason_logged_ = is_reason_logged_ || !reason.empty();
}

double ComputeVacform::memory_usage() {
    return static_cast<double>(value_buffer_.capacity() + sizeof(Site) * site_buffer_.capacity() +
                               ghosts_.memory_usage() + back_end_.evaluator->memory_usage() +
                               sizeof(RemovalSite) * removal_buffer_.capacity() + conditions_->memory_usage());
}

} // namespace vacform::plugin
