#include "fix/fix_vacform.hpp"

#include "force.h"
#include "modify.h"
#include "update.h"
#include "utils.h"

#include <cerrno>
#include <cstring>
#include <iomanip>
#include <limits>

#if __has_include("atom_vec.h")
#include "atom_vec.h"
#else
namespace LAMMPS_NS {
/// PyPI's LAMMPS lacks this header. None of its atom styles overrides this one function that we call.
class AtomVec {
public:
    void copy(int from, int to, int overwrites_deleted);
};
} // namespace LAMMPS_NS
#endif

namespace vacform::plugin {
namespace {

constexpr const char* columns = "step time id type x y z energy enthalpy temperature";

} // namespace

FixVacform::FixVacform(LAMMPS_NS::LAMMPS* lammps, int argc, char** argv)
    : PerAtomFix(lammps, argc, argv, "Fix vacform") {
    context_.run_collective([&] { parse_arguments({argv + 3, argv + argc}); });
    get_compute();
    get_region();

    state_ = {&removed_count_,  &last_removed_count_, &energy_,        &enthalpy_,
              &expected_count_, &draw_count_,         &uncovered_time_};
    vector_flag = 1;
    size_vector = 5;
    global_freq = 1;
    extvector = 0;
    dynamic_group_allow = 1;
    force_reneighbor = 1;
    next_reneighbor = -1;
    if (separation_ > 0) allocate_atom_values(1); // whether the atom was within the separation of an earlier vacancy
}

void FixVacform::parse_arguments(const Strings& arguments) {
    ArgumentReader reader(arguments, {"rate", "count", "region", "separation", "file"});
    draw_interval_ = reader.read_integer("the number of steps between draws", 1);
    compute_id_ = reader.read_compute_id("a vacform compute");
    temperature_.emplace("temperature", reader.read_token("a temperature"));
    seed_ = reader.read_integer("the seed", 0);
    while (!reader.is_at_end()) {
        const auto& keyword = reader.read_keyword();
        if (keyword == "rate") attempt_frequency_ = reader.read_positive("the attempt frequency of 'rate'");
        if (keyword == "count") count_ = reader.read_integer("the 'count'", 1);
        if (keyword == "region") region_id_ = reader.read_token("a region ID");
        if (keyword == "separation") separation_ = reader.read_number("a distance for 'separation'");
        if (keyword == "file") file_name_ = reader.read_token("a file name");
    }
    if (reader.has_keyword("rate") == reader.has_keyword("count")) fail("give either 'rate NU' or 'count M'");
    if (separation_ < 0) fail("the separation must be 0 or more, not ", separation_);
    if (temperature_->is_constant() && temperature_->get_value(0) <= 0)
        fail("the temperature must be above 0, not ", temperature_->get_value(0));
}

ComputeVacform& FixVacform::get_compute() const {
    auto* compute = modify->get_compute_by_id(compute_id_);
    if (!compute) context_.raise_error("there is no compute " + compute_id_);
    auto* vacform_compute = dynamic_cast<ComputeVacform*>(compute);
    if (!vacform_compute)
        context_.raise_error("expected a vacform compute, but " + compute_id_ + " is " + compute->style);
    if (!vacform_compute->has_pressure())
        context_.raise_error("the weights need enthalpies: give compute " + compute_id_ +
                             " the keyword 'pressure' or 'stress'");
    return *vacform_compute;
}

LAMMPS_NS::Region* FixVacform::get_region() const {
    if (region_id_.empty()) return nullptr;
    auto* region = domain->get_region_by_id(region_id_);
    if (!region) context_.raise_error("there is no region " + region_id_);
    return region;
}

void FixVacform::init() {
    is_rerun_ = is_rerun_active(*lmp);
    set_host_access(*this, HostAccess::read);
    get_compute();
    get_region();
    temperature_->validate(context_);
    if (!atom->tag_enable) context_.raise_error("the random numbers are keyed by atom ID: remove 'atom_modify id no'");
    if (atom->nbonds + atom->nangles + atom->ndihedrals + atom->nimpropers > 0)
        context_.raise_error("cannot remove atoms from a system with bonds, angles, dihedrals or impropers");
    if (!file_name_.empty()) context_.run_collective([&] { open_file(); });
}

/// Not in the constructor, since LAMMPS calls `restart`, which selects the append mode, after it.
void FixVacform::open_file() {
    if (comm->me != 0 || file_.is_open()) return;
    file_.open(file_name_, is_restarted_ ? std::ios::app | std::ios::ate : std::ios::out);
    if (!file_) fail("cannot write ", file_name_, ": ", std::strerror(errno));
    if (file_.tellp() <= 0) file_ << "# " << columns << std::endl;
}

bool FixVacform::is_due(LAMMPS_NS::bigint step) const {
    return step % draw_interval_ == 0 && (count_ == 0 || removed_count_ < count_);
}

/// Under KOKKOS, the next step copies the atoms to the host only if it draws or removes.
void FixVacform::request_host_arrays() {
    const auto next_step = update->ntimestep + 1;
    set_host_access(*this, is_due(next_step) || next_reneighbor == next_step ? HostAccess::read : HostAccess::none);
}

void FixVacform::setup(int) {
    pending_.reset();
    next_reneighbor = -1;
    if (is_rerun_) return;
    if (is_due(update->ntimestep))
        draw_sites();
    else
        modify->addstep_compute_all(get_next_multiple(update->ntimestep, draw_interval_));
    request_host_arrays();
}

void FixVacform::end_of_step() {
    if (is_rerun_) return;
    if (pending_) {
        if (pending_->selected.empty()) last_removed_count_ = 0;
        draw_count_ += 1;
        expected_count_ += pending_->expected;
        uncovered_time_ -= pending_->interval;
        pending_.reset();
    }
    uncovered_time_ += update->dt;
    if (is_due(update->ntimestep)) draw_sites();
    request_host_arrays();
}

void FixVacform::draw_sites() {
    const auto step = update->ntimestep;
    modify->clearstep_compute();
    get_compute().evaluate_if_stale();
    temperature_->update(context_, igroup);

    // A draw covers the steps up to the next one, which compensates for any change of the time step in between.
    const double interval = std::max(0.0, uncovered_time_ + static_cast<double>(draw_interval_) * update->dt);
    Draw draw{step, get_elapsed_time(), interval, ExclusionZone(*domain, separation_)};
    std::vector<Candidate> candidates = find_candidates(draw);
    modify->addstep_compute(get_next_multiple(step, draw_interval_));

    const auto max_count =
        count_ ? count_ - static_cast<std::int64_t>(removed_count_) : std::numeric_limits<std::int64_t>::max();
    draw.selected = select_sites(world, std::move(candidates), max_count, draw.exclusion);
    if (count_ && draw_count_ == 0 && static_cast<std::int64_t>(draw.selected.size()) < max_count)
        context_.warn("only " + std::to_string(draw.selected.size()) + " of the " + std::to_string(count_) +
                      " sites could be drawn on step " + std::to_string(step) + "; later draws will select the rest");
    if (!draw.selected.empty()) next_reneighbor = step + 1;
    pending_ = std::move(draw);
}

/// Each site gets an exponential waiting time with a mean proportional to exp(H/kT). `rate` selects the times within
/// the draw's interval. `count` selects the shortest, which samples with Boltzmann weights, without replacement.
std::vector<Candidate> FixVacform::find_candidates(Draw& draw) {
    const ComputeVacform& source = get_compute();
    LAMMPS_NS::Region* region = get_region();
    if (region) region->prematch();

    std::vector<Candidate> candidates;
    double expected = 0;
    context_.run_collective([&] {
        for (int i = 0; i < atom->nlocal; ++i) {
            if (!(atom->mask[i] & groupbit) || (separation_ > 0 && *get_atom_values(i) != 0)) continue;
            const SiteOutputs site = source.get_site_outputs(i);
            if (site[Output::answered] == 0) continue;
            Position position{atom->x[i][0], atom->x[i][1], atom->x[i][2]};
            domain->remap(position.data());
            if (region && !region->match(position[0], position[1], position[2])) continue;
            const double temperature = temperature_->get_value(i), enthalpy = site[Output::enthalpy];
            if (temperature < 0)
                fail("atom ", atom->tag[i], " has the temperature ", temperature, " on step ", draw.step);
            if (temperature == 0) continue;

            // No rate exceeds the attempt frequency, however far the enthalpy falls below zero.
            const double exponent = (count_ ? enthalpy : std::max(enthalpy, 0.0)) / (force->boltz * temperature);
            const double waiting_time =
                sample_waiting_time(seed_, draw.step, static_cast<std::uint64_t>(draw_count_), atom->tag[i]);
            if (!count_) {
                const double mean_events = attempt_frequency_ * draw.interval * std::exp(-exponent);
                expected -= std::expm1(-mean_events);
                if (waiting_time >= mean_events) continue;
            }
            candidates.push_back({std::log(waiting_time) + exponent, atom->tag[i], atom->type[i], position,
                                  site[Output::energy], enthalpy, temperature});
        }
    });
    MPI_Allreduce(&expected, &draw.expected, 1, MPI_DOUBLE, MPI_SUM, world);
    return candidates;
}

void FixVacform::pre_exchange() {
    if (!pending_ || update->ntimestep != next_reneighbor) return;
    set_host_access(*this, HostAccess::write);
    const std::vector<Candidate> events = remove_selected_atoms();
    if (separation_ > 0)
        for (int i = 0; i < atom->nlocal; ++i)
            if (*get_atom_values(i) == 0)
                *get_atom_values(i) = pending_->exclusion.covers({atom->x[i][0], atom->x[i][1], atom->x[i][2]});
    record_events(events);
}

/// Returns the selected atoms that still existed: another fix may have moved them to other ranks, or removed them.
std::vector<Candidate> FixVacform::remove_selected_atoms() {
    const auto& selected = pending_->selected;
    std::unordered_map<std::int64_t, std::size_t> index_by_id;
    for (std::size_t k = 0; k < selected.size(); ++k) index_by_id[selected[k].id] = k;

    std::vector<int> is_local_match(selected.size()), is_removed(selected.size());
    for (int i = atom->nlocal - 1; i >= 0; --i) {
        const auto entry = index_by_id.find(atom->tag[i]);
        if (entry == index_by_id.end()) continue;
        is_local_match[entry->second] = 1;
        atom->avec->copy(atom->nlocal - 1, i, 1);
        --atom->nlocal;
    }
    MPI_Allreduce(is_local_match.data(), is_removed.data(), static_cast<int>(is_removed.size()), MPI_INT, MPI_SUM,
                  world);

    std::vector<Candidate> events;
    for (std::size_t k = 0; k < selected.size(); ++k)
        if (is_removed[k]) events.push_back(selected[k]);
    atom->natoms -= static_cast<LAMMPS_NS::bigint>(events.size());
    count_finite_size_particles();
    atom->nghost = 0;
    if (atom->map_style != LAMMPS_NS::Atom::MAP_NONE) {
        atom->map_init();
        atom->map_set();
    }
    return events;
}

/// Data and restart files state these totals.
void FixVacform::count_finite_size_particles() {
    using LAMMPS_NS::bigint;
    const auto count_particles = [&](bigint& total, const int* bonus_indices) {
        if (total == 0) return;
        const bigint local_count =
            std::count_if(bonus_indices, bonus_indices + atom->nlocal, [](int index) { return index >= 0; });
        MPI_Allreduce(&local_count, &total, 1, MPI_LMP_BIGINT, MPI_SUM, world);
    };
    count_particles(atom->nellipsoids, atom->ellipsoid);
    count_particles(atom->nlines, atom->line);
    count_particles(atom->ntris, atom->tri);
    count_particles(atom->nbodies, atom->body);
}

void FixVacform::record_events(const std::vector<Candidate>& events) {
    last_removed_count_ = static_cast<double>(events.size());
    removed_count_ += last_removed_count_;
    std::ostringstream lines;
    lines << std::setprecision(10);
    for (const Candidate& event : events) {
        energy_ += event.energy;
        enthalpy_ += event.enthalpy;
        if (comm->me != 0) continue;
        const auto [x, y, z] = event.position;
        if (file_name_.empty()) lines << "Fix " << id << " removes an atom (" << columns << "): ";
        lines << pending_->step << ' ' << pending_->time << ' ' << event.id << ' ' << event.type << ' ' << x << ' ' << y
              << ' ' << z << ' ' << event.energy << ' ' << event.enthalpy << ' ' << event.temperature << '\n';
    }
    context_.run_collective([&] {
        if (comm->me != 0) return;
        if (file_name_.empty())
            LAMMPS_NS::utils::logmesg(lmp, lines.str());
        else if (!(file_ << lines.str() << std::flush))
            fail("cannot write ", file_name_, ": ", std::strerror(errno));
    });
}

} // namespace vacform::plugin
