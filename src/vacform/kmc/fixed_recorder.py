"""Sampling for fixed-length runs."""

import numpy as np
from numpy.typing import NDArray

from vacform.inference.vacancy import NativeVacancyModel
from vacform.kmc.diffusion import BlockSums, ReplicaSummary
from vacform.kmc.equilibrium import HISTOGRAM_SHAPE, make_formation_histogram, sum_bound_displacements
from vacform.kmc.recorder import HISTORY_KEYS, Recorder, Series
from vacform.kmc.schedule import BLOCK_COUNT, SAMPLES_PER_LAG, FixedSchedule, get_next_multiple
from vacform.kmc.walk import Arrays, System, Walk

_FORMATION_HOPS_PER_SITE = 8  # between samples of the formation values, which then cost about 1% of the time
_MIN_FORMATION_INTERVAL = 8000


class FixedRecorder(Recorder):
    """Records `Walk.get_sample` at each sample, and displacement sums and a formation histogram for each block.

    By species, `moments` sums r r^T over the block's displacements r, and `overlaps` sums r s^T, where s is the
    displacement in the previous block.
    """

    def __init__(
        self, system: System, vacancy_model: NativeVacancyModel | None, schedule: FixedSchedule, checkpoint: Arrays
    ) -> None:
        super().__init__(system, vacancy_model, checkpoint)
        self._schedule, self._sample_hops, self._block_edges = (
            schedule,
            schedule.sample_hops,
            schedule.block_edges.tolist(),
        )
        self._sample_set = set(self._sample_hops.tolist())
        self._formation_interval = max(_MIN_FORMATION_INTERVAL, _FORMATION_HOPS_PER_SITE * len(system.mapping))
        self._records = Series(
            "record_", {key: value for key, value in checkpoint.items() if key != "record_formation"}
        )
        for rows in checkpoint.get("record_formation", ()):  # format version 1
            self._records.append({"formation_histogram": make_formation_histogram(rows, system.temperature_K)})
        # The atoms' paths at the start of this block, and their displacements over the previous one.
        self._block_start, self._last_block = (
            checkpoint[key] if checkpoint else np.zeros((len(system.species), 3), np.int32)
            for key in ("block_start", "last_block")
        )

    def get_next_sample_hops(self, hops: int) -> int:
        next_sample = int(self._sample_hops[np.searchsorted(self._sample_hops, hops, "right")])
        return min(next_sample, get_next_multiple(hops, self._formation_interval))

    def record_sample(self, walk: Walk) -> None:
        hops = walk.hops
        if hops in self._sample_set:
            self._records.append(walk.get_sample())
        if hops == self._block_edges[0]:
            self._block_start = walk.get_state()["atom_paths"]
        elif hops in self._block_edges:
            self._finish_block(walk.get_state())
        elif self._block_edges[0] < hops < self._block_edges[-1] and hops % self._formation_interval == 0:
            self._accumulate_formation(walk.get_state())

    def get_checkpoint_arrays(self) -> Arrays:
        blocks = {"block_start": self._block_start, "last_block": self._last_block}
        return super().get_checkpoint_arrays() | self._records.get_checkpoint_arrays() | blocks

    def build_summary(self, walk: Walk) -> ReplicaSummary:
        records, final = self._records, walk.get_state()
        measured = np.searchsorted(self._sample_hops, self._schedule.measurement_hops)
        time, hop_counts, paths = (records[key][measured] for key in ("time", "hop_counts", "vacancy_paths"))
        stride = self._schedule.samples_per_block
        moments, overlaps, atom_counts = records["moments"], records["overlaps"][1:], records["atom_counts"]
        # Successive blocks each get half of their overlap. The factor corrects for n - 1 pairs among n blocks.
        padded = np.pad(overlaps + overlaps.swapaxes(2, 3), [(1, 1), (0, 0), (0, 0), (0, 0)])
        return ReplicaSummary(
            history={key: records[key] for key in HISTORY_KEYS},
            atom_counts=atom_counts[0],
            tracers=BlockSums(
                moments + (padded[:-1] + padded[1:]) / 2 * BLOCK_COUNT / (BLOCK_COUNT - 1),
                atom_counts * np.diff(time[::stride])[:, None],
                np.diff(hop_counts[::stride], axis=0),
            ),
            vacancies=_sum_vacancy_blocks(paths, time, hop_counts.sum(axis=1)),
            formation_histograms=records["formation_histogram"] if self._vacancy_model else None,
            bound_displacements=sum_bound_displacements(
                self._system, paths, final["vacancies"], final["vacancy_paths"]
            ),
            reversals=np.einsum("kbsii->bk", np.array([-2 * overlaps, moments[1:]], float)),
        )

    def _finish_block(self, arrays: Arrays) -> None:
        species_count = len(self._system.model.elements)
        changes = arrays["atom_paths"] - self._block_start
        moved = np.flatnonzero(changes[:, 0] | changes[:, 1] | changes[:, 2])
        groups = [moved[self._system.species[moved] == species] for species in range(species_count)]
        steps = [(changes[group].astype(np.int64), self._last_block[group]) for group in groups]
        self._block_start, self._last_block = arrays["atom_paths"], changes
        self._accumulate_formation(arrays)
        self._records.append(
            {
                "moments": np.array([current.T @ current for current, _ in steps]),
                "overlaps": np.array([current.T @ previous for current, previous in steps]),
                "atom_counts": np.bincount(arrays["occupancy"], minlength=species_count)[:species_count],
                "formation_histogram": self._formation_histogram,
            }
        )
        self._formation_histogram = np.zeros(HISTOGRAM_SHAPE)


def _sum_vacancy_blocks(paths: NDArray, time: NDArray, hop_counts: NDArray) -> BlockSums:
    """Sum the growth of the squared displacement from one lag to two, in which oscillation in a trap cancels."""
    steps, lag_time, lag_hop_counts = (
        (values[SAMPLES_PER_LAG:] - values[:-SAMPLES_PER_LAG]).astype(float) for values in (paths, time, hop_counts)
    )
    one_lag = steps[:-SAMPLES_PER_LAG]
    two_lags = one_lag + steps[SAMPLES_PER_LAG:]
    rows = (
        two_lags.swapaxes(1, 2) @ two_lags - one_lag.swapaxes(1, 2) @ one_lag,
        steps.shape[1] * lag_time[SAMPLES_PER_LAG:],
        lag_hop_counts[SAMPLES_PER_LAG:],
    )
    return BlockSums(*(np.array([[block.sum(axis=0)] for block in np.array_split(row, BLOCK_COUNT)]) for row in rows))
