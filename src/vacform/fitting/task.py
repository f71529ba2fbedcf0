"""The interface between the training pipeline and a kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from vacform.fitting.history import Metrics
from vacform.fitting.schedules import Schedule

OVERALL = "overall"  # the ranking that selects the final model


class Task(ABC):
    """A network with its data, its loss and its export.

    Attributes:
        rankings: For each best checkpoint, the validation metrics by which epochs are ordered, lowest first.
        first_ranked_epoch: Earlier epochs lead a ranking only until the next epoch is recorded.
        progress_format: The progress bar's text, formatted with an epoch's metrics.
        identity: The data and settings that a checkpoint must match to be resumed.
        replay_count: Extra uses of each batch. If it is positive, batches should have few distinct shapes.
        compile: Whether to use `torch.compile`.
        flush_denormals: Whether to treat denormal numbers as zero in the loop.
    """

    network: nn.Module
    schedule: Schedule
    batches_per_epoch: int
    rankings: Mapping[str, tuple[str, ...]] = {OVERALL: ("validation_loss",)}
    first_ranked_epoch = 0
    progress_format = "validation MAE {validation_mae:.4f} eV"
    identity: Mapping[str, Any] = {}
    replay_count = 0
    compile = False
    flush_denormals = False

    @abstractmethod
    def get_batch(self, index: int) -> Any:
        """Return this rank's batch, on the network's device. In a resumable run it must depend only on `index`."""

    @abstractmethod
    def compute_loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        """Return the loss to minimise, and the term of it that the history records."""

    @abstractmethod
    def compute_validation_metrics(self, epoch: int) -> Metrics:
        """Return the history's columns. Only rank 0 calls it, starting with epoch 0 before the first step."""

    @abstractmethod
    def export_model(self, path: Path, epoch: int, metrics: Metrics) -> None:
        """Write the network's current weights as a verified model file."""

    @abstractmethod
    def measure_test_errors(self, path: Path) -> dict[str, Any]:
        """Evaluate the model file at `path`, and return the entries to add to its metadata."""
