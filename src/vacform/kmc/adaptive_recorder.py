"""Sampling for adaptive runs, in memory that is independent of the run length."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from vacform.inference.vacancy import NativeVacancyModel
from vacform.kmc.diffusion import BlockSums, ReplicaSummary
from vacform.kmc.equilibrium import sum_bound_displacements
from vacform.kmc.recorder import HISTORY_KEYS, Recorder, Series
from vacform.kmc.schedule import BLOCK_COUNT, AdaptiveSchedule, SampleGrid, find_major_species, get_next_multiple
from vacform.kmc.walk import Arrays, System, Walk

MAX_TRACERS_PER_SPECIES = 8000
_BIAS_LAGS = (1, 4)  # in samples; the tracer lag is 10 to 18
# The bias decays as a power of the lag. In CoCrFeNi at 800 K, the exponent is about -1/2 for Fe and -5/6 for Cr.
_SLOWEST_BIAS_EXPONENT, _BIAS_EXPONENT = -1 / 2, -2 / 3


class AdaptiveRecorder(Recorder):
    """Records paths on the schedule's sample grids, so that the lags can be selected once the length is known."""

    def __init__(
        self,
        system: System,
        vacancy_model: NativeVacancyModel | None,
        schedule: AdaptiveSchedule,
        checkpoint: Arrays,
        atom_of_site: NDArray,
    ) -> None:
        super().__init__(system, vacancy_model, checkpoint)
        self._schedule = schedule
        self._history, self._tracers, self._vacancies = (
            Series(prefix, checkpoint) for prefix in ("history_", "tracers_", "vacancies_")
        )
        atoms = np.sort(atom_of_site[atom_of_site >= 0])
        groups = [atoms[system.species[atoms] == species] for species in range(len(system.model.elements))]
        self._atom_counts = np.array([len(group) for group in groups])
        self._tracer_indices = np.concatenate([group[:: len(group) // MAX_TRACERS_PER_SPECIES + 1] for group in groups])

    def get_next_sample_hops(self, hops: int) -> int:
        intervals = self._schedule.history.min_interval, self._schedule.vacancies.get_interval(hops)
        return min(get_next_multiple(hops, interval) for interval in intervals)

    def record_sample(self, walk: Walk) -> None:
        hops, schedule = walk.hops, self._schedule
        if hops % schedule.vacancies.get_interval(hops) == 0:
            _append_sample(self._vacancies, schedule.vacancies, hops, {"paths": walk.get_sample()["vacancy_paths"]})
        if hops % schedule.history.min_interval == 0:
            arrays = walk.get_state()
            self._accumulate_formation(arrays)
            _append_sample(self._tracers, schedule.tracers, hops, {"paths": arrays["atom_paths"][self._tracer_indices]})
            totals = {key: arrays[key] for key in (*HISTORY_KEYS, "hop_counts")}
            _append_sample(self._history, schedule.history, hops, totals | {"formation": self._formation_histogram})

    def get_checkpoint_arrays(self) -> Arrays:
        arrays = super().get_checkpoint_arrays()
        for series in (self._history, self._tracers, self._vacancies):
            arrays |= series.get_checkpoint_arrays()
        return arrays

    def build_summary(self, walk: Walk) -> ReplicaSummary:
        def get_block_changes(key: str) -> NDArray:
            totals = self._history[key]
            start = (len(totals) - 1) // 3
            return np.diff(totals[start :: 2 * start // BLOCK_COUNT], axis=0)

        def sum_tracer_moments(lag: int) -> NDArray:
            moments = np.zeros((BLOCK_COUNT, len(self._atom_counts), 3, 3))
            for species in np.flatnonzero(self._atom_counts):
                paths = tracer_paths[:, self._system.species[self._tracer_indices] == species]
                moments[:, species] = sum_moment_growth(paths, lag) * self._atom_counts[species] / paths.shape[1]
            return moments

        final, tracer_lag = walk.get_state(), self._schedule.get_tracer_lag(walk.hops)
        tracer_paths, vacancy_paths = self._tracers["paths"], self._vacancies["paths"]
        vacancy_lag = self._schedule.get_vacancy_lag(walk.hops)
        tracer_counts = np.bincount(self._system.species[self._tracer_indices], minlength=len(self._atom_counts))
        block_time, hop_counts = get_block_changes("time")[:, None], get_block_changes("hop_counts")
        hops_per_atom = hop_counts.sum(axis=(0, 2)) / np.maximum(self._atom_counts, 1)
        is_slowest = hops_per_atom <= hops_per_atom[find_major_species(self._atom_counts)].min()
        bias_exponents = np.where(is_slowest, _SLOWEST_BIAS_EXPONENT, _BIAS_EXPONENT)
        return ReplicaSummary(
            history={key: self._history[key] for key in HISTORY_KEYS},
            atom_counts=self._atom_counts,
            tracers=BlockSums(
                sum_tracer_moments(tracer_lag),
                self._atom_counts * block_time,
                hop_counts,
                tracer_counts * _count_measured_lags(tracer_paths, tracer_lag),
            ),
            vacancies=BlockSums(
                sum_moment_growth(vacancy_paths, vacancy_lag)[:, None],
                self._system.vacancy_count * block_time,
                hop_counts.sum(axis=1, keepdims=True),
                np.array([self._system.vacancy_count * _count_measured_lags(vacancy_paths, vacancy_lag)]),
            ),
            formation_histograms=get_block_changes("formation") if self._vacancy_model else None,
            bound_displacements=sum_bound_displacements(
                self._system, vacancy_paths[len(vacancy_paths) // 3 :], final["vacancies"], final["vacancy_paths"]
            ),
            lag_biases=estimate_lag_bias(sum_tracer_moments, tracer_lag, bias_exponents),
        )


def sum_moment_growth(paths: NDArray, lag: int) -> NDArray:
    """Return, for each block of the last two thirds of `paths`, the growth of the sum over walkers of r r^T.

    `paths` is [sample, walker, 3]. Each step contributes its own square, and twice its product with the displacement
    over the preceding `lag` to 2 `lag` - 1 steps, averaged. The expectation is the slope of <r r^T> from one lag to
    two. Different steps' terms are nearly uncorrelated, so block errors hold even if a lag is longer than a block.
    """
    step_count = len(paths) - 1
    indices = np.arange(step_count // 3, step_count)
    cumulative = np.pad(np.cumsum(paths, axis=0, dtype=np.int64), [(1, 0), (0, 0), (0, 0)])
    preceding = paths[indices] - (cumulative[indices - lag + 1] - cumulative[indices - 2 * lag + 1]) / lag
    steps = (paths[indices + 1] - paths[indices]).astype(float)
    # Unlike BLAS, einsum sums in an order that does not depend on the thread count.
    growth = np.einsum("swi,swj->sij", steps, steps + 2 * preceding).reshape(BLOCK_COUNT, -1, 3, 3).sum(axis=1)
    return (growth + growth.swapaxes(1, 2)) / 2


def estimate_lag_bias(sum_moments: Callable[[int], NDArray], lag: int, exponents: NDArray) -> NDArray:
    """Return, for each species, the excess of the summed trace of `sum_moments(lag)` over its infinite-lag limit.

    The excess is modelled as a power of the lag, with one of `exponents`. Its amplitude is fitted at short lags, since
    the noise grows as the square root of the lag, and exceeds the decay near `lag` itself.
    """
    short_trace, long_trace = (np.einsum("bsii->s", sum_moments(bias_lag)) for bias_lag in _BIAS_LAGS)
    short_power, long_power, power = np.array([*_BIAS_LAGS, lag])[:, None] ** exponents
    return (short_trace - long_trace) * power / (short_power - long_power)


def _count_measured_lags(paths: NDArray, lag: int) -> float:
    return 2 * (len(paths) - 1) / 3 / lag


def _append_sample(series: Series, grid: SampleGrid, hops: int, sample: Arrays) -> None:
    previous_interval = grid.get_interval(max(0, hops - 1))
    if hops % previous_interval == 0:
        series.append(sample)
        if grid.get_interval(hops) > previous_interval:
            series.drop_odd_samples()
