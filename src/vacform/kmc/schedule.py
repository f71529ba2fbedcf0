"""The hop counts at which a run takes its samples. Checkpoints depend on them: a change needs a new format version."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

BLOCK_COUNT = 10
SAMPLES_PER_LAG = 4
MIN_HOPS = 100  # after equilibration; enough for two lags in each block
EQUILIBRATION_SAMPLE_COUNT = 100
MIN_LAG_HOPS_PER_SITE = 20  # in an alloy, an atom's successive encounters with a vacancy are anticorrelated
MIN_MAJOR_FRACTION = 0.05  # rarer elements have too few atoms to decide when a run stops
_MIN_SAMPLES = 60  # of an adaptive run; at each check, its sample counts are multiples of 15
_MAX_VACANCY_DENSITY = 128
_MAX_TRACER_DENSITY = 32
_TRACERS_PER_LAG = 800  # atoms of one element for an error of about 3% at a tracer density of 1
_PURE_ELEMENT_SITES = 4000  # a pure element's lag need not grow with the cell


@dataclass(frozen=True)
class FixedSchedule:
    """A fixed-length run: equilibration, then blocks of equally spaced samples.

    Atom displacements are measured over entire blocks. Vacancies are few, so theirs are measured over shorter lags. A
    lag is about the square root of the hops per vacancy, so that both bias and variance decrease with the run length.
    """

    hops: int
    equilibration: int
    vacancy_count: int
    frame_count: int

    @cached_property
    def samples_per_block(self) -> int:
        lag_count = math.sqrt((self.hops - self.equilibration) / self.vacancy_count)
        return SAMPLES_PER_LAG * max(2, round(lag_count / BLOCK_COUNT))

    @cached_property
    def interval(self) -> int:
        return (self.hops - self.equilibration) // (BLOCK_COUNT * self.samples_per_block)

    @property
    def measurement_hops(self) -> NDArray[np.int64]:
        """The hop counts of the samples that are used for the diffusivities."""
        return self.equilibration + self.interval * np.arange(BLOCK_COUNT * self.samples_per_block + 1)

    @property
    def block_edges(self) -> NDArray[np.int64]:
        return self.measurement_hops[:: self.samples_per_block]

    @property
    def sample_hops(self) -> NDArray[np.int64]:
        return np.unique(
            [*_divide_range(self.equilibration, EQUILIBRATION_SAMPLE_COUNT), *self.measurement_hops, self.hops]
        )

    @property
    def frame_hops(self) -> NDArray[np.int64]:
        """The hop counts of the initial frame and `frame_count` more."""
        return np.unique(_divide_range(self.hops, self.frame_count)) if self.frame_count else np.zeros(0, np.int64)


@dataclass(frozen=True)
class SampleGrid:
    """Equally spaced samples of a growing run. The interval doubles when the run reaches 120 x `density` intervals."""

    min_interval: int
    density: int = 1

    def get_interval(self, hops: int) -> int:
        return self.min_interval << (hops // (2 * _MIN_SAMPLES * self.density * self.min_interval)).bit_length()


@dataclass(frozen=True)
class AdaptiveSchedule:
    """A run that continues until convergence. At any length, its first third is equilibration.

    The lags grow in proportion to the run, so their bias falls while the statistical errors stay at about 3%.
    """

    min_equilibration: int
    frame_count: int
    history: SampleGrid
    tracers: SampleGrid
    vacancies: SampleGrid

    @property
    def min_hops(self) -> int:
        return _MIN_SAMPLES * self.history.min_interval

    def iterate_check_hops(self) -> Iterator[int]:
        """Yield the run lengths at which convergence is checked: four for each doubling."""
        for doublings, quarters in ((count, part) for count in itertools.count() for part in range(4, 8)):
            if (hops := (self.min_hops << doublings) * quarters // 4) >= 3 * self.min_equilibration:
                yield hops

    def get_tracer_lag(self, hops: int) -> int:
        """Return the lag in samples of `tracers`. It is from 10 to 18, and at most a sixth of the run."""
        sample_count = hops // self.tracers.get_interval(hops)
        return max(_MIN_SAMPLES // 6, 2 * (sample_count // (12 * self.tracers.density)))

    def get_vacancy_lag(self, hops: int) -> int:
        """Return the lag in samples of `vacancies`."""
        return math.ceil(hops // self.vacancies.get_interval(hops) / (30 * self.vacancies.density))

    def get_frame_interval(self, hops: int) -> int:
        """Return the interval that gives a run of `hops` from `frame_count` / 2 (exclusive) to `frame_count` frames."""
        min_interval = math.ceil(self.min_hops / self.frame_count)
        return min_interval << (max(0, hops - 1) // (self.frame_count * min_interval)).bit_length()


def find_major_species(atom_counts: NDArray) -> NDArray[np.intp]:
    return np.flatnonzero(atom_counts >= min(MIN_MAJOR_FRACTION * atom_counts.sum(), atom_counts.max()))


def make_adaptive_schedule(
    atom_counts: NDArray, site_count: int, vacancy_count: int, min_equilibration: int, frame_count: int
) -> AdaptiveSchedule:
    """Build the schedule. Fewer atoms or vacancies need more samples, and so a shorter lag relative to the run."""
    if np.count_nonzero(atom_counts) == 1:
        site_count = min(site_count, _PURE_ELEMENT_SITES)
    history_interval = MIN_LAG_HOPS_PER_SITE * site_count / (_MIN_SAMPLES // 6)
    vacancy_interval = math.ceil(history_interval / _MAX_VACANCY_DENSITY)
    interval = _MAX_VACANCY_DENSITY * vacancy_interval
    min_atom_count = int(atom_counts[find_major_species(atom_counts)].min())
    tracer_density = min(_MAX_TRACER_DENSITY, 1 << ((_TRACERS_PER_LAG - 1) // min_atom_count).bit_length())
    vacancy_density = max(1, _MAX_VACANCY_DENSITY >> (vacancy_count.bit_length() - 1))
    return AdaptiveSchedule(
        min_equilibration,
        frame_count,
        history=SampleGrid(interval),
        tracers=SampleGrid(interval, tracer_density),
        vacancies=SampleGrid(vacancy_interval * (_MAX_VACANCY_DENSITY // vacancy_density), vacancy_density),
    )


def get_next_multiple(hops: int, interval: int) -> int:
    return (hops // interval + 1) * interval


def _divide_range(end: int, part_count: int) -> list[int]:
    return [end * part // part_count for part in range(part_count + 1)]
