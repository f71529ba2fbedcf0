"""Advancing one replica, from its start or from its checkpoint."""

import bisect
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from vacform.errors import VacformError
from vacform.inference.vacancy import NativeVacancyModel
from vacform.kmc.adaptive_recorder import AdaptiveRecorder
from vacform.kmc.diffusion import ReplicaSummary
from vacform.kmc.fixed_recorder import FixedRecorder
from vacform.kmc.recorder import Recorder
from vacform.kmc.run_directory import RunDirectory
from vacform.kmc.schedule import AdaptiveSchedule, FixedSchedule, get_next_multiple
from vacform.kmc.walk import MAX_HOPS_PER_CALL, System, Walk


@dataclass(frozen=True)
class Job:
    system: System
    schedule: FixedSchedule | AdaptiveSchedule
    vacancy_model: NativeVacancyModel | None
    directory: RunDirectory | None
    checkpoint_seconds: float

    def get_next_frame_hops(self, hops: int) -> int:
        """Return the first hop count above `hops` at which the trajectory may have a frame."""
        if isinstance(self.schedule, AdaptiveSchedule):
            return get_next_multiple(hops, self.schedule.get_frame_interval(hops + 1))
        return self._fixed_frames[bisect.bisect_right(self._fixed_frames, hops)]

    def list_frame_hops(self, hops: int) -> list[int]:
        """Return the hop counts of the frames of a run of `hops`, except the last, which is its final state."""
        if isinstance(self.schedule, AdaptiveSchedule):
            return list(range(0, hops, self.schedule.get_frame_interval(hops)))
        return self._fixed_frames[:-1]

    @cached_property
    def _fixed_frames(self) -> list[int]:
        assert isinstance(self.schedule, FixedSchedule)
        return self.schedule.frame_hops.tolist()


class Replica:
    def __init__(self, job: Job, index: int) -> None:
        self._job, self.index, self._name = job, index, f"replica-{index}"
        directory = job.directory
        checkpoint = directory.load_checkpoint(self._name) if directory and directory.has_checkpoint(self._name) else {}
        state = checkpoint or job.system.create_initial_state(index)
        self.walk = Walk(job.system, state)
        self._recorder: Recorder = (
            FixedRecorder(job.system, job.vacancy_model, job.schedule, checkpoint)
            if isinstance(job.schedule, FixedSchedule)
            else AdaptiveRecorder(job.system, job.vacancy_model, job.schedule, checkpoint, state["atom_of_site"])
        )
        self._has_frames = bool(directory and index == 0 and job.schedule.frame_count)
        self._last_save_time, self._saved_hops = time.monotonic(), self.walk.hops
        if not checkpoint:
            self._recorder.record_sample(self.walk)
            self._save_frame()

    def advance_to(self, target_hops: int, report_hops: Callable[[int], object]) -> ReplicaSummary:
        """Advance to a total of `target_hops`, and save a checkpoint. `report_hops` receives each increment."""
        while (hops := self.walk.hops) < target_hops:
            frame_hops = self._job.get_next_frame_hops(hops) if self._has_frames else target_hops
            next_hops = min(
                target_hops, hops + MAX_HOPS_PER_CALL, frame_hops, self._recorder.get_next_sample_hops(hops)
            )
            self._advance_walk(next_hops - hops)
            self._recorder.record_sample(self.walk)
            if next_hops == frame_hops:
                self._save_frame()
            report_hops(next_hops - hops)
            if time.monotonic() - self._last_save_time >= self._job.checkpoint_seconds:
                self._save_checkpoint()
        self._save_checkpoint()
        return self._recorder.build_summary(self.walk)

    def _advance_walk(self, hops: int) -> None:
        try:
            self.walk.advance(hops)
        except VacformError as error:
            self._save_checkpoint()  # the core stops between hops, so its state is consistent
            raise VacformError(
                f"replica {self.index}, after {self.walk.hops} hops: {error}. Use fewer vacancies or a larger cell, "
                "or pass --outside keep to continue with extrapolated rates"
            ) from error

    def _save_frame(self) -> None:
        if self._has_frames and self._job.directory:
            self._job.directory.save_checkpoint(get_frame_name(self.walk.hops), self.walk.get_state())

    def _save_checkpoint(self) -> None:
        if self._job.directory and self.walk.hops > self._saved_hops:
            self._job.directory.save_checkpoint(
                self._name, self.walk.get_state() | self._recorder.get_checkpoint_arrays()
            )
        self._last_save_time, self._saved_hops = time.monotonic(), self.walk.hops


def get_frame_name(hops: int) -> str:
    return f"frame-{hops}"
