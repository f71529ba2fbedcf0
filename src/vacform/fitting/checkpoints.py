"""Selection of the best epochs of a run, and their storage: in memory, or in a directory from which it can resume."""

import io
import math
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from vacform import __version__
from vacform.errors import VacformError
from vacform.fitting.history import HISTORY_FILE_NAME, Metrics, get_run_directory
from vacform.fitting.provenance import BASE_MODEL_KEY, DATASET_KEY
from vacform.fitting.task import OVERALL, Task
from vacform.inference.base import NativeModel
from vacform.support.files import atomic_write
from vacform.support.tables import write_csv

FORMAT_VERSION = 1


class Checkpoints:
    """The history of a run and its best weights, in memory. Such a run cannot resume."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.history: list[Metrics] = []
        self.best_rows: dict[str, Metrics] = {}  # by ranking
        self._best_weights: tuple[dict[str, Any], int, Metrics] | None = None

    def record_epoch(self, epoch: int, training_loss: float, metrics: Metrics) -> None:
        """Append an epoch to the history, and store the network for each ranking that the epoch leads."""
        row = {"epoch": epoch, "training_loss": training_loss, **metrics}
        self._append_row(row)
        for ranking, best_row in self.best_rows.items():
            if best_row is row:
                self._store_best(ranking, epoch, metrics)

    def _append_row(self, row: Metrics) -> None:
        self.history.append(row)
        for ranking, columns in self.task.rankings.items():
            best_row = self.best_rows.get(ranking, row)
            if best_row["epoch"] < self.task.first_ranked_epoch:
                best_row = row
            # `min` keeps the earlier row on a tie, and if the new one is NaN.
            self.best_rows[ranking] = min(best_row, row, key=itemgetter(*columns))

    def _store_best(self, ranking: str, epoch: int, metrics: Metrics) -> None:
        if ranking == OVERALL:
            self._best_weights = deepcopy(self.task.network.state_dict()), epoch, metrics

    @contextmanager
    def open_best_model(self) -> Iterator[Path]:
        """Yield the path of the best epoch's model file."""
        assert self._best_weights is not None
        weights, epoch, metrics = self._best_weights
        self.task.network.load_state_dict(weights)
        with TemporaryDirectory() as directory:
            path = Path(directory, "best.safetensors")
            self.task.export_model(path, epoch, metrics)
            yield path

    def restore_state(self) -> int:
        """Load the stored network, optimiser and history, if any, and return the number of completed steps."""
        return 0

    def save_state(self, step: int) -> None:
        """Store what `restore_state` loads."""


class DirectoryCheckpoints(Checkpoints):
    """Checkpoints in the run directory of `output`. The caller holds the locks."""

    def __init__(self, task: Task, output: Path) -> None:
        super().__init__(task)
        self._directory = get_run_directory(output)
        self._state_path = self._directory / "state.pt"
        self._check_output(output)

    def _check_output(self, output: Path) -> None:
        """Reject an existing `output`, unless it is this run's best checkpoint with test errors added."""
        if not output.exists():
            return
        with suppress(VacformError):
            actual, expected = NativeModel(output).card, NativeModel(self._get_best_path(OVERALL)).card
            if self._state_path.exists() and actual == expected | {"test_errors": actual.get("test_errors")}:
                return
        raise VacformError(f"{output} exists, and this run did not write it: choose another output, or delete it")

    def _get_best_path(self, ranking: str) -> Path:
        return self._directory / f"best-{ranking}.safetensors"

    def record_epoch(self, epoch: int, training_loss: float, metrics: Metrics) -> None:
        if not math.isfinite(metrics["validation_mae"]):
            raise VacformError(f"training diverged in epoch {epoch}: lower `learning_rate`")
        super().record_epoch(epoch, training_loss, metrics)
        write_csv(self._directory / HISTORY_FILE_NAME, self.history)

    def _store_best(self, ranking: str, epoch: int, metrics: Metrics) -> None:
        self.task.export_model(self._get_best_path(ranking), epoch, metrics)

    @contextmanager
    def open_best_model(self) -> Iterator[Path]:
        yield self._get_best_path(OVERALL)

    def restore_state(self) -> int:
        if not self._state_path.exists():
            return 0
        remedy = f"choose another output, or delete {self._directory} and its model to restart"
        try:
            state = torch.load(self._state_path, map_location="cpu", weights_only=True)
            if not (mismatch := self._describe_mismatch(state)):
                self.task.network.load_state_dict(state["network"])
                self.task.schedule.optimiser.load_state_dict(state["optimiser"])
                for row in state["history"]:
                    self._append_row(row)
                return int(state["step"])
        except (RuntimeError, KeyError, ValueError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise VacformError(f"the checkpoint {self._state_path} is corrupt: {remedy}") from error
        raise VacformError(f"cannot resume {self._directory}: the checkpoint has {mismatch}; {remedy}")

    def _describe_mismatch(self, state: dict[str, Any]) -> str | None:
        if state["format_version"] != FORMAT_VERSION:
            return f"format_version={state['format_version']}, but this vacform reads {FORMAT_VERSION}"
        stored = state["identity"]
        for key, requested in self.task.identity.items():
            # A checkpoint that predates a setting was trained with that setting off.
            if stored[key] != requested if key in stored else requested:
                if key in (DATASET_KEY, BASE_MODEL_KEY):  # too long to print
                    return f"another {key}"
                return f"{key}={stored.get(key)}, but {requested} was requested"
        return None

    def save_state(self, step: int) -> None:
        state = {
            "format_version": FORMAT_VERSION,
            "identity": dict(self.task.identity),
            "step": step,
            "history": self.history,
            "network": self.task.network.state_dict(),
            "optimiser": self.task.schedule.optimiser.state_dict(),
            "software": {"vacform": __version__},
        }
        buffer = io.BytesIO()  # torch's own file writer reports a full disk as a RuntimeError without errno
        torch.save(state, buffer)
        with atomic_write(self._state_path) as temporary:
            temporary.write_bytes(buffer.getvalue())
