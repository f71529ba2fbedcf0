"""The resumable MPI job runner for vacancy, barrier and lattice-energy labels."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vacform.dataset.split import CellKey
from vacform.support.files import lock_directory
from vacform.support.mpi import run_collective

_PROGRESS_INTERVAL_SECONDS = 1.0


class LabellingJob[Key = CellKey](ABC):
    """Work that writes one file per cell or patch, atomically, so that the files on disk are its only checkpoint."""

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory

    @abstractmethod
    def list_stages(self) -> Sequence[Sequence[Key]]:
        """Return all cells in processing order. A stage starts when every rank has finished the previous one."""

    @abstractmethod
    def prepare_directory(self) -> None:
        """Write the manifest, or raise VacformError if the directory belongs to another job. Runs on rank 0."""

    @abstractmethod
    def list_finished_cells(self) -> Collection[Key]:
        """Return the cells that have a file. Runs on rank 0."""

    @abstractmethod
    def label_cell(self, key: Key) -> None:
        """Compute one cell and write its file. Each rank receives its keys in processing order."""

    def assign_cells(self, pending: Sequence[Key], rank: int, rank_count: int) -> Sequence[Key]:
        """Return the part of a stage's pending cells that `rank` labels."""
        return pending[rank::rank_count]

    def merge_results(self) -> None:  # noqa: B027 (optional hook)
        """Write any outputs that combine all cells. Runs on rank 0."""


def run_job[Key](job: LabellingJob[Key], comm: Any, show_progress: bool) -> None:
    """Lock the output directory and label the pending cells on the ranks of `comm`.

    The call is collective, and an error on any rank is raised on all. With `comm=None`, MPI is not used.
    """
    rank, size = (comm.rank, comm.size) if comm else (0, 1)
    show_progress = show_progress and rank == 0
    next_update_time = 0.0

    def prepare_job() -> set[Key]:
        job.prepare_directory()
        return set(job.list_finished_cells())

    def update_progress() -> None:
        # Counting files includes the other ranks' cells without any messages.
        nonlocal next_update_time
        if show_progress and time.monotonic() >= next_update_time:
            bar.update(len(job.list_finished_cells()) - bar.n)
            next_update_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS

    def label_cells(keys: Sequence[Key]) -> None:
        for key in keys:
            job.label_cell(key)
            update_progress()

    with lock_directory(job.output_directory, comm):
        finished = run_collective(comm, prepare_job if rank == 0 else set)[0]
        stages = job.list_stages()
        total = sum(map(len, stages))
        with tqdm(total=total, initial=len(finished), unit="cell", smoothing=0, disable=not show_progress) as bar:
            for stage in stages:
                pending = [key for key in stage if key not in finished]
                run_collective(comm, partial(label_cells, job.assign_cells(pending, rank, size)), update_progress)
            next_update_time = 0.0
            update_progress()
        run_collective(comm, job.merge_results if rank == 0 else lambda: None)
