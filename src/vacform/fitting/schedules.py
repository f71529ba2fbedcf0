"""Optimisers with their learning-rate schedules."""

import torch
from torch import nn

from vacform.config.barrier_training import BarrierSettings
from vacform.config.energy_training import CrysFracSettings, LocalSettings
from vacform.config.training import Settings
from vacform.fitting.soap import Soap


class Schedule:
    """An optimiser with a constant learning rate. Subclasses override the hooks."""

    max_gradient_norm: float | None = None

    def __init__(self, optimiser: torch.optim.Optimizer, epochs: int) -> None:
        self.optimiser, self.epochs = optimiser, epochs

    def start_step(self, step: int, step_count: int) -> None:
        """Called before each step."""

    def finish_epoch(self, validation_loss: float) -> None:
        """Called on rank 0 after each epoch."""

    def should_stop(self, epochs_since_best: int) -> bool:
        """Whether to stop early. Only rank 0 asks, so such a schedule is for a single process."""
        return False


class TrapezoidSchedule(Schedule):
    """A linear warm-up, a constant rate, and a linear decay to zero over the last 80% of the steps."""

    max_gradient_norm = 5.0

    def __init__(self, network: nn.Module, settings: Settings | BarrierSettings | LocalSettings) -> None:
        optimiser_class = {"soap": Soap, "adamw": torch.optim.AdamW}[settings.optimiser]
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimiser = optimiser_class(parameters, lr=settings.learning_rate, weight_decay=settings.weight_decay)
        super().__init__(optimiser, settings.epochs)
        self._peak_rate = settings.learning_rate

    def start_step(self, step: int, step_count: int) -> None:
        factor = min((step + 1) / min(100, 0.1 * step_count), 1.0, (1 - step / step_count) / 0.8)
        self.optimiser.param_groups[0]["lr"] = self._peak_rate * factor


class PlateauSchedule(Schedule):
    """The CrysFracGNN paper's protocol: Adam, a rate that is reduced on plateaus, and early stopping."""

    def __init__(self, network: nn.Module, settings: CrysFracSettings) -> None:
        super().__init__(torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True), settings.epochs)
        self._stopping_patience = settings.stopping_patience
        self._scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
            self.optimiser, factor=settings.gamma, patience=settings.plateau_patience
        )

    def finish_epoch(self, validation_loss: float) -> None:
        self._scheduler.step(validation_loss)

    def should_stop(self, epochs_since_best: int) -> bool:
        return epochs_since_best >= self._stopping_patience
