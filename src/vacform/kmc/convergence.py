"""Convergence criteria for adaptive runs, and warnings for fixed-length runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vacform.kmc.diffusion import Diffusion, ReplicaSummary, compute_jackknife
from vacform.kmc.schedule import BLOCK_COUNT, MIN_LAG_HOPS_PER_SITE, AdaptiveSchedule, FixedSchedule, find_major_species
from vacform.kmc.walk import System

MAX_RELATIVE_ERROR = 0.05
MAX_DRIFT = 0.1  # of the atoms' diffusivity, between the halves of the measurement
# Atoms of the slowest element form a static matrix until they hop, and the squared displacement curves until then.
MIN_HOPS_PER_ATOM = 5  # of the slowest element, within the tracers' lag; 3 leave a bias of about 5% in CoCrFeNi
MIN_SLOW_HOPS_PER_VACANCY = 5  # by the slowest element, within the vacancies' lag
MIN_HOPS_FOR_ERRORS = 1000  # per species, for a reliable error estimate
MAX_REVERSED_FRACTION = 0.05


@dataclass(frozen=True)
class Convergence:
    failures: tuple[str, ...]  # one sentence for each criterion that is not met
    max_relative_error: float
    projected_hops: int  # a lower bound on the run length that the lags require


def assess_convergence(
    system: System,
    schedule: AdaptiveSchedule,
    hops: int,
    summaries: Sequence[ReplicaSummary],
    diffusion: dict[str, Diffusion],
) -> Convergence:
    """Check the lags, the errors and the drift of an adaptive run of `hops`."""
    failures, projected_hops = [], 0.0
    tracer_lag = schedule.get_tracer_lag(hops) * schedule.tracers.get_interval(hops)
    vacancy_lag = schedule.get_vacancy_lag(hops) * schedule.vacancies.get_interval(hops) / system.vacancy_count
    major_species = find_major_species(system.atom_counts)
    if np.count_nonzero(system.atom_counts) > 1:
        element, min_tracer_lag, hop_fraction = _find_slowest_element(system, summaries)
        if tracer_lag < min_tracer_lag:
            hops_per_atom = MIN_HOPS_PER_ATOM * tracer_lag / min_tracer_lag
            failures.append(
                f"each {element} atom makes {hops_per_atom:.2g} hops within the lag, expected {MIN_HOPS_PER_ATOM}"
            )
            projected_hops = 6 * schedule.tracers.density * min_tracer_lag
        # A vacancy samples elements in proportion to their fractions, so a fraction below 1/4 is scaled up to 1/4.
        slow_hops = (
            vacancy_lag * hop_fraction * max(1, len(system.species) / 4 / system.atom_counts[major_species].min())
        )
        if slow_hops < MIN_SLOW_HOPS_PER_VACANCY:
            failures.append(
                f"each vacancy exchanges with {element} {slow_hops:.2g} times within its lag, "
                f"expected {MIN_SLOW_HOPS_PER_VACANCY}"
            )
            projected_hops = max(projected_hops, hops * MIN_SLOW_HOPS_PER_VACANCY / slow_hops)

    names = ["vacancy", "atoms", *(system.model.elements[species] for species in major_species)]
    errors = {name: compute_relative_error(diffusion[name]) for name in names}
    worst_name = max(errors, key=errors.__getitem__)
    if errors[worst_name] > MAX_RELATIVE_ERROR:
        failures.append(
            f"the {worst_name} diffusivity has an error of {errors[worst_name]:.1%}, expected at most "
            f"{MAX_RELATIVE_ERROR:.0%}"
        )
    if not abs(drift := _compute_drift(summaries)) <= MAX_DRIFT:
        failures.append(
            f"the atoms' diffusivity changes by {drift:+.0%} between the halves of the measurement, "
            f"expected at most {MAX_DRIFT:.0%}"
        )
    return Convergence(tuple(failures), errors[worst_name], int(projected_hops))


def compute_relative_error(diffusion: Diffusion) -> float:
    """Return the maximum over the simulated and equilibrium diffusivities; infinite unless they are positive."""
    means = [mean for mean in (diffusion.mean, diffusion.equilibrium_mean) if mean]
    return max(mean.error / mean.value if mean.value > 0 and np.isfinite(mean.error) else np.inf for mean in means)


def list_rare_element_notes(diffusion: dict[str, Diffusion]) -> list[str]:
    """Return the notes of a converged run, in which only rare elements can exceed the error target."""
    names = [name for name, values in diffusion.items() if compute_relative_error(values) > MAX_RELATIVE_ERROR]
    note = f"too few atoms of {', '.join(names)} for an error of {MAX_RELATIVE_ERROR:.0%}: add replicas to reduce it"
    return [note] if names else []


def list_fixed_run_notes(
    system: System, schedule: FixedSchedule, summaries: Sequence[ReplicaSummary], diffusion: dict[str, Diffusion]
) -> list[str]:
    notes = []
    if np.count_nonzero(system.atom_counts) > 1:
        min_block_hops = max(_find_slowest_element(system, summaries)[1], MIN_LAG_HOPS_PER_SITE * len(system.mapping))
        if schedule.hops - schedule.equilibration < BLOCK_COUNT * min_block_hops:
            notes.append(
                f"this alloy needs at least {BLOCK_COUNT * min_block_hops:.1e} hops after equilibration, so the tracer "
                "diffusivities may be too high by more than their errors: omit hops to run until they converge"
            )
    if rare_names := [name for name, values in diffusion.items() if values.hops < MIN_HOPS_FOR_ERRORS]:
        notes.append(
            f"fewer than {MIN_HOPS_FOR_ERRORS} hops were made by {', '.join(rare_names)}: "
            "their errors are unreliable, so increase hops"
        )
    reversals = np.concatenate([summary.reversals for summary in summaries if summary.reversals is not None])
    reversed_fraction = compute_jackknife(np.divide, *reversals.T)
    if reversed_fraction.value > max(MAX_REVERSED_FRACTION, 2 * reversed_fraction.error):
        notes.append(
            f"atoms reverse {reversed_fraction.value:.0%} of one block's squared displacement in the next, so the "
            "diffusivities may be too high by more than their errors: increase the hops per vacancy"
        )
    if not (vacancy := diffusion["vacancy"].mean).value > 3 * vacancy.error:
        notes.append("the vacancy diffusivity is within 3 standard errors of zero: increase hops")
    return notes


def _find_slowest_element(system: System, summaries: Sequence[ReplicaSummary]) -> tuple[str, float, float]:
    """Return the major element with the fewest hops per atom, the tracer lag that it needs, and its hop fraction."""
    hop_counts: NDArray = np.sum([summary.tracers.hop_counts.sum(axis=(0, 2)) for summary in summaries], axis=0)
    fractions = np.maximum(hop_counts, 1) / hop_counts.sum()
    lags = MIN_HOPS_PER_ATOM * system.atom_counts / fractions
    species = max(find_major_species(system.atom_counts), key=lags.__getitem__)
    return system.model.elements[species], float(lags[species]), float(fractions[species])


def _compute_drift(summaries: Sequence[ReplicaSummary]) -> float:
    moments = np.einsum("rbsii->b", np.array([summary.tracers.moments for summary in summaries]))
    time = np.einsum("rbs->b", np.array([summary.tracers.walker_time for summary in summaries]))
    first, second = moments.reshape(2, -1).sum(axis=1) / time.reshape(2, -1).sum(axis=1)
    return float(2 * (second - first) / (first + second)) if first + second > 0 else np.inf
