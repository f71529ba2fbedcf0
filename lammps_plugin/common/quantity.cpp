#include "common/quantity.hpp"

#include "common/arguments.hpp"
#include "common/lammps_api.hpp"

#include "atom.h"
#include "info.h"
#include "input.h"
#include "modify.h"
#include "update.h"
#include "utils.h"
#include "variable.h"

namespace vacform::plugin {

using LAMMPS_NS::Compute;
using LAMMPS_NS::Fix;

namespace {

/// Variables and computes treat a set `invoked_flag` as current, but library callers never clear it between steps.
void clear_stale_flags(const LAMMPS_NS::LAMMPS& lmp) {
    const auto step = lmp.update->ntimestep;
    for (Compute* compute : lmp.modify->get_compute_list()) {
        if (compute->invoked_scalar != step) compute->invoked_flag &= ~Compute::INVOKED_SCALAR;
        if (compute->invoked_vector != step) compute->invoked_flag &= ~Compute::INVOKED_VECTOR;
        if (compute->invoked_array != step) compute->invoked_flag &= ~Compute::INVOKED_ARRAY;
        if (compute->invoked_peratom != step) compute->invoked_flag &= ~Compute::INVOKED_PERATOM;
    }
}

bool is_time_average(const Fix* fix) { return fix && LAMMPS_NS::utils::strmatch(fix->style, "^ave/"); }

/// Whether the formula of the variable `name`, or of one that it uses, has a fix's time average.
bool has_time_average(LAMMPS_NS::LAMMPS& lmp, const std::string& name, std::set<std::string>& visited_names) {
    const int index = lmp.input->variable->find(name.c_str());
    if (index < 0 || !visited_names.insert(name).second) return false;
    std::string formula = LAMMPS_NS::Info(&lmp).get_variable_info(index);
    formula.erase(0, formula.find("def ="));
    std::replace_if(formula.begin(), formula.end(), [](unsigned char c) { return !std::isalnum(c) && c != '_'; }, ' ');
    for (const std::string& token : LAMMPS_NS::utils::split_words(formula)) {
        const std::string prefix = LAMMPS_NS::utils::lowercase(token.substr(0, 2));
        if (prefix == "f_" && is_time_average(lmp.modify->get_fix_by_id(token.substr(2)))) return true;
        if (prefix == "v_" && has_time_average(lmp, token.substr(2), visited_names)) return true;
    }
    return false;
}

/// Adds alternating offsets to the velocities, and restores them bit for bit at the end of the scope.
class VelocityPerturbation {
public:
    explicit VelocityPerturbation(LAMMPS_NS::Atom& atom) : first_(atom.nlocal ? atom.v[0] : nullptr) {
        saved_.assign(first_, first_ + 3 * static_cast<std::size_t>(atom.nlocal));
        for (std::size_t k = 0; k < saved_.size(); ++k) first_[k] += k % 2 ? 10 : -10;
    }
    VelocityPerturbation(const VelocityPerturbation&) = delete;
    ~VelocityPerturbation() { std::copy(saved_.begin(), saved_.end(), first_); }

private:
    double* first_;
    std::vector<double> saved_;
};

/// Invalidates every compute. At the end of the scope, those that were not invoked again are valid as before.
class ComputeInvalidation {
public:
    explicit ComputeInvalidation(LAMMPS_NS::Modify& modify) {
        for (Compute* compute : modify.get_compute_list()) {
            records_.push_back({compute, compute->invoked_flag, compute->invoked_scalar, compute->invoked_vector,
                                compute->invoked_array, compute->invoked_peratom});
            invalidate_values(*compute);
        }
    }
    ComputeInvalidation(const ComputeInvalidation&) = delete;
    ~ComputeInvalidation() {
        for (const Record& record : records_) {
            Compute& compute = *record.compute;
            compute.invoked_flag |= record.flag;
            if (compute.invoked_scalar < 0) compute.invoked_scalar = record.scalar_step;
            if (compute.invoked_vector < 0) compute.invoked_vector = record.vector_step;
            if (compute.invoked_array < 0) compute.invoked_array = record.array_step;
            if (compute.invoked_peratom < 0) compute.invoked_peratom = record.per_atom_step;
        }
    }

private:
    struct Record {
        Compute* compute;
        int flag;
        LAMMPS_NS::bigint scalar_step, vector_step, array_step, per_atom_step;
    };
    std::vector<Record> records_;
};

} // namespace

Quantity::Quantity(const std::string& name, const std::string& source) : label_(name + " " + source) {
    using LAMMPS_NS::utils::strmatch;
    if (const auto number = parse_number(source)) {
        value_ = *number;
        return;
    }
    const bool is_indexed = strmatch(source, "^[cf]_\\w+\\[[1-9]\\d?\\d?\\d?\\]$");
    if (!is_indexed && !strmatch(source, "^[cfv]_\\w+$"))
        fail("the ", name, " must be a number, c_ID, c_ID[I], f_ID, f_ID[I] or v_name, not '", source, "'");
    const auto bracket = source.find('[');
    kind_ = source[0];
    id_ = source.substr(0, bracket).substr(2);
    if (is_indexed) index_ = std::stoi(source.substr(bracket + 1));
}

Compute& Quantity::get_compute(const CommandContext& context) const {
    Compute* match = context.lmp->modify->get_compute_by_id(id_);
    if (!match) context.raise_error(label_ + ": there is no compute " + id_);
    if (match->pressatomflag)
        context.raise_error(label_ + ": a per-atom stress is not a pressure. Use the compute's keyword 'stress c_" +
                            id_ + "', which averages it");
    return *match;
}

Fix& Quantity::get_fix(const CommandContext& context) const {
    Fix* match = context.lmp->modify->get_fix_by_id(id_);
    if (!match) context.raise_error(label_ + ": there is no fix " + id_);
    return *match;
}

int Quantity::get_variable_index(const CommandContext& context) const {
    auto& variables = *context.lmp->input->variable;
    const int match = variables.find(id_.c_str());
    if (match < 0) context.raise_error(label_ + ": there is no variable " + id_);
    if (!variables.equalstyle(match) && !variables.atomstyle(match))
        context.raise_error(label_ + ": the variable must be equal-style or atom-style");
    return match;
}

template <class Source>
bool Quantity::is_global(const CommandContext& context, const Source& source) const {
    if (index_ == 0 ? source.scalar_flag : source.vector_flag && index_ <= source.size_vector) return true;
    if (source.peratom_flag && (index_ == 0 ? source.size_peratom_cols == 0 : index_ <= source.size_peratom_cols))
        return false;
    context.raise_error(label_ + (index_ == 0 ? ": expected a global scalar or a per-atom vector"
                                              : ": expected a global vector or a per-atom array with at least " +
                                                    std::to_string(index_) + " entries"));
}

bool Quantity::is_per_atom(const CommandContext& context) const {
    if (kind_ == 'c') return !is_global(context, get_compute(context));
    if (kind_ == 'f') return !is_global(context, get_fix(context));
    return kind_ == 'v' && !context.lmp->input->variable->equalstyle(get_variable_index(context));
}

void Quantity::validate(const CommandContext& context) const { is_per_atom(context); }

template <class Source>
void Quantity::copy_per_atom(const CommandContext& context, const Source& source) {
    per_atom_.resize(context.lmp->atom->nlocal);
    for (std::size_t i = 0; i < per_atom_.size(); ++i)
        per_atom_[i] = index_ == 0 ? source.vector_atom[i] : source.array_atom[i][index_ - 1];
}

void Quantity::read_compute(const CommandContext& context) {
    Compute& source = get_compute(context);
    if (!source.is_initialized()) context.raise_error(label_ + " was defined after the last run: use 'run 0' first");

    // The flag also makes `addstep_compute` request the virial for the caller's next step.
    const auto invoke = [&](int flag, auto method) {
        if (!(source.invoked_flag & flag)) (source.*method)();
        source.invoked_flag |= flag;
    };
    if (!is_global(context, source)) {
        invoke(Compute::INVOKED_PERATOM, &Compute::compute_peratom);
        copy_per_atom(context, source);
    } else if (index_ == 0) {
        invoke(Compute::INVOKED_SCALAR, &Compute::compute_scalar);
        value_ = source.scalar;
    } else {
        invoke(Compute::INVOKED_VECTOR, &Compute::compute_vector);
        value_ = source.vector[index_ - 1];
    }
}

void Quantity::read_fix(const CommandContext& context) {
    Fix& source = get_fix(context);
    const bool is_global_value = is_global(context, source);
    const int interval = is_global_value ? source.global_freq : source.peratom_freq;
    if (const auto step = context.lmp->update->ntimestep; step % interval != 0)
        context.raise_error(label_ + " is needed on step " + std::to_string(step) +
                            ", but that fix computes it only every " + std::to_string(interval) + " steps");
    if (is_global_value)
        value_ = index_ == 0 ? source.compute_scalar() : source.compute_vector(index_ - 1);
    else
        copy_per_atom(context, source);
}

void Quantity::read_variable(const CommandContext& context, int group) {
    auto& variables = *context.lmp->input->variable;
    const int source = get_variable_index(context);
    if (variables.equalstyle(source)) {
        value_ = variables.compute_equal(source);
        return;
    }
    per_atom_.resize(context.lmp->atom->nlocal + 1); // never empty: LAMMPS treats a null result as a special case
    variables.compute_atom(source, group, per_atom_.data(), 1, 0);
}

void Quantity::update(const CommandContext& context, int group) {
    if (is_constant()) return;
    per_atom_.clear();
    value_ = 0;
    clear_stale_flags(*context.lmp);
    if (kind_ == 'c') read_compute(context);
    if (kind_ == 'f') read_fix(context);
    if (kind_ == 'v') read_variable(context, group);
    context.run_collective([&] {
        const auto is_finite = [](double value) { return std::isfinite(value); };
        if (!is_finite(value_) || !std::all_of(per_atom_.begin(), per_atom_.end(), is_finite))
            fail(label_, " is not a finite number on step ", context.lmp->update->ntimestep);
    });
}

Quantity::Dependencies Quantity::find_dependencies(const CommandContext& context, int group) {
    if (is_constant()) return {};
    auto& lmp = *context.lmp;
    std::set<std::string> visited_names;
    if (kind_ == 'f' ? is_time_average(&get_fix(context)) : kind_ == 'v' && has_time_average(lmp, id_, visited_names))
        return {true, true};

    const ComputeInvalidation invalidation(*lmp.modify);
    Quantity perturbed = *this;
    {
        const VelocityPerturbation perturbation(*lmp.atom);
        perturbed.update(context, group);
    }
    Dependencies dependencies;
    for (Compute* compute : lmp.modify->get_compute_list()) {
        dependencies.virial |= compute->invoked_flag && (compute->pressflag || compute->pressatomflag);
        invalidate_values(*compute);
    }
    update(context, group); // last, so that the computes hold their actual values

    constexpr double relative_tolerance = 1e-9; // threads may sum in any order
    int differs = 0;
    for (int i = 0; i < lmp.atom->nlocal; ++i)
        differs |= std::abs(perturbed.get_value(i) - get_value(i)) > relative_tolerance * (1 + std::abs(get_value(i)));
    MPI_Allreduce(MPI_IN_PLACE, &differs, 1, MPI_INT, MPI_MAX, lmp.world);
    dependencies.velocities = differs != 0;
    return dependencies;
}

} // namespace vacform::plugin
