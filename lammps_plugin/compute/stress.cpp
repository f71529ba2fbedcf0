#include "compute/stress.hpp"

#include "common/arguments.hpp"
#include "common/scoped_override.hpp"
#include "styles.hpp"

#include "force.h"
#include "modify.h"
#include "update.h"

#include <iomanip>
#include <limits>

namespace vacform::plugin {
namespace {

using LAMMPS_NS::Compute;

Compute& get_stress_compute(const CommandContext& context, const std::string& id) {
    Compute* source = context.lmp->modify->get_compute_by_id(id);
    const std::string label = "stress c_" + id + ": ";
    if (!source) context.raise_error(label + "there is no compute " + id);
    if (!source->pressatomflag || source->size_peratom_cols < 6)
        context.raise_error(label + "expected a stress/atom compute, not " + source->style);
    if (source->igroup != 0)
        context.raise_error(label + "that compute's group must be all, since the average includes every neighbour");
    return *source;
}

/// Each owned atom's `PressureSample::virial`.
std::vector<double> read_virials(const CommandContext& context, const std::string& id) {
    Compute& source = get_stress_compute(context, id);
    if (!source.is_initialized())
        context.raise_error("stress c_" + id + " was defined after the last run: use 'run 0' first");
    const bool has_readers =
        (source.invoked_flag & Compute::INVOKED_PERATOM) && source.invoked_peratom == context.lmp->update->ntimestep;
    if (!has_readers) source.compute_peratom(); // raises LAMMPS's own errors, such as an untallied virial

    // The source does not expose whether it includes a kinetic term or subtracts the streaming velocity.
    // Setting `mvv2e`, the factor from m v² to energy, to zero removes the term in every case.
    {
        const ScopedOverride no_kinetic_term(context.lmp->force->mvv2e, 0.0);
        source.compute_peratom();
    }

    std::vector<double> virials(context.lmp->atom->nlocal);
    for (std::size_t i = 0; i < virials.size(); ++i) {
        const double* stress = source.array_atom[i];
        virials[i] = -(stress[0] + stress[1] + stress[2]) / 3;
    }

    // Invalidate these values for other readers. Any invoked flag makes `addstep_compute` request the next virial.
    source.invoked_peratom = -1;
    source.invoked_flag |= Compute::INVOKED_LOCAL;
    if (has_readers) source.compute_peratom();
    return virials;
}

} // namespace

VirialAverage::VirialAverage(LAMMPS_NS::LAMMPS* lammps, int argc, char** argv)
    : PerAtomFix(lammps, argc, argv, "Compute vacform") {
    context_.run_collective([&] {
        ArgumentReader reader({argv + 3, argv + argc}, {});
        options_.compute = reader.read_token("a compute");
        options_.sample_interval = reader.read_integer("the number of steps", 1);
        options_.time = reader.read_positive("the time");
    });
    // Under KOKKOS, every call of `end_of_step` copies the atoms to the host.
    if (options_.sample_interval <= std::numeric_limits<int>::max())
        nevery = static_cast<int>(options_.sample_interval);
    set_host_access(*this, HostAccess::read);
    state_ = {&last_step_, &last_time_};
    allocate_atom_values(2); // the mean, and the sum of its samples' weights
}

void VirialAverage::init() {
    if (update->whichflag != 2) return;
    // A minimisation resets the average.
    for (int i = 0; i < atom->nlocal; ++i) set_arrays(i);
    last_step_ = -1;
}

void VirialAverage::setup(int) {
    // A run that continues the last must not count its first step twice. Under `rerun`, each frame calls `setup`.
    const double elapsed_steps = static_cast<double>(update->ntimestep) - last_step_;
    add_sample(!has_samples() || elapsed_steps < 0 || elapsed_steps >= static_cast<double>(options_.sample_interval));
}

void VirialAverage::end_of_step() {
    if (update->ntimestep % options_.sample_interval == 0) add_sample(true);
}

void VirialAverage::add_sample(bool updates_all_atoms) {
    modify->clearstep_compute();
    const std::vector<double> virials = read_virials(context_, options_.compute);
    modify->addstep_compute(get_next_multiple(update->ntimestep, options_.sample_interval));

    const double now = get_elapsed_time();
    const double decay_factor = std::exp(-std::abs(now - last_time_) / options_.time);
    for (int i = 0; i < atom->nlocal; ++i) {
        double &mean = get_atom_values(i)[0], &weight = get_atom_values(i)[1];
        if (!updates_all_atoms && weight > 0) continue;
        weight = weight * decay_factor + 1;
        mean += (virials[i] - mean) / weight;
    }
    if (!updates_all_atoms) return;
    last_step_ = static_cast<double>(update->ntimestep);
    last_time_ = now;
}

Stress::Stress(CommandContext context, const StressOptions& options, const std::string& owner)
    : context_(context), options_(options), fix_id_(owner + "_VACFORM_AVERAGE"), pressure_(options.radius) {}

Stress::~Stress() {
    auto& modify = *context_.lmp->modify;
    if (is_averaging_ && modify.get_fix_by_id(fix_id_)) modify.delete_fix(fix_id_);
}

void Stress::start_averaging() {
    if (options_.sample_interval == 0) return;
    std::ostringstream command;
    command << fix_id_ << " all " << average_style << ' ' << options_.compute << ' ' << options_.sample_interval << ' '
            << std::setprecision(17) << options_.time;
    context_.lmp->modify->add_fix(command.str(), 0);
    is_averaging_ = true;
}

VirialAverage* Stress::get_average_fix() const {
    if (!is_averaging_) return nullptr;
    auto* fix = dynamic_cast<VirialAverage*>(context_.lmp->modify->get_fix_by_id(fix_id_));
    if (!fix) context_.raise_error("the fix " + fix_id_ + ", which 'average' needs, was removed");
    return fix;
}

void Stress::validate() const {
    get_stress_compute(context_, options_.compute);
    get_average_fix();
}

void Stress::update(const AtomView& atoms, Ghosts& ghosts, const Quantity* temperature) {
    const auto& lmp = *context_.lmp;
    const auto& atom = *lmp.atom;
    VirialAverage* virial_average = get_average_fix();
    if (virial_average && !virial_average->has_samples()) virial_average = nullptr;
    const std::vector<double> virials =
        virial_average ? std::vector<double>() : read_virials(context_, options_.compute);

    std::vector<PressureSample> samples;
    context_.run_collective([&] {
        const double per_mass = lmp.force->mvv2e * lmp.force->nktv2p / 3;
        samples.reserve(atoms.owned);
        for (int i = 0; i < atoms.owned; ++i) {
            const double* v = atom.v[i];
            const double mass = atom.rmass ? atom.rmass[i] : atom.mass[atom.type[i]];
            const double virial = virial_average ? virial_average->get_mean(i) : virials[i];
            if (!temperature) {
                samples.push_back({virial, {v[0], v[1], v[2]}, mass * per_mass});
                continue;
            }
            const double thermal_part = lmp.force->boltz * temperature->get_value(i) * lmp.force->nktv2p;
            samples.push_back({virial + thermal_part, {}, mass * per_mass});
        }
        const std::vector<std::int32_t> uniform_species(atoms.total);
        pressure_.start({atoms.positions, uniform_species.data(), atoms.owned, atoms.total}, samples.data(),
                        lmp.comm->nthreads);
    });
    for (int pass = 0; pass < LocalPressure::passes; ++pass)
        ghosts.exchange(pressure_, LocalPressure::exchange_width, [&] { pressure_.average(); });
}

} // namespace vacform::plugin
