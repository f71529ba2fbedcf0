"""Training settings of the two lattice-energy architectures. See docs/reference/lattice-energies.md."""

from typing import Annotated, Any

from msgspec import Meta

from vacform.config.stored_settings import Epochs, LearningRate, OptimiserName, StoredSettings, WeightDecay

_Widths = tuple[Annotated[int, Meta(ge=1, le=65_536)], ...]


class LocalSettings(StoredSettings, frozen=True):
    epochs: Epochs
    learning_rate: LearningRate = 0.01
    weight_decay: WeightDecay = 0.05
    optimiser: OptimiserName = "soap"

    def to_metadata(self) -> dict[str, Any]:
        return super().to_metadata() | {"compile": False}  # a stored key, but not a setting


class CrysFracSettings(StoredSettings, frozen=True):
    """The defaults are the paper's Table 1, except `stopping_patience`: its 10 stops before the scheduler can act.

    The keys, their order and the values' types identify a stored search.
    """

    channels: _Widths = (128, 2, 256, 64, 256)
    fraction_nodes: _Widths = (16, 4, 128)
    fusion_nodes: _Widths = (64, 2, 4, 16)  # without the output layer
    learning_rate: LearningRate = 0.00388
    plateau_patience: Epochs = 46
    gamma: Annotated[float, Meta(gt=0, lt=1, description="a number above 0 and below 1")] = 0.348
    stopping_patience: Annotated[int, Meta(ge=1, description="a positive integer")] = 100
    epochs: Epochs = 500
