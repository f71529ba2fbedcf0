"""The `[training]` table of a recipe for barrier models. See docs/reference/barriers.md."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta

from vacform.config.stored_settings import Epochs, LearningRate, OptimiserName, StoredSettings, WeightDecay
from vacform.config.validation import Seed, convert_table

_Width = Annotated[int, Meta(ge=16, le=128, multiple_of=16)]


class BarrierSettings(StoredSettings, frozen=True):
    site_width: _Width = 32
    saddle_width: _Width = 32
    epochs: Epochs = 40
    hops_per_batch: Annotated[int, Meta(ge=1, le=65_536)] = 256
    optimiser: OptimiserName = "soap"
    learning_rate: LearningRate = 0.02
    weight_decay: WeightDecay = 0.05
    seed: Seed = 1

    def to_metadata(self) -> dict[str, Any]:
        return super().to_metadata() | {"compile": False}  # a stored key, but not a setting


def read_barrier_settings(values: Mapping[str, Any], location: str = "[training]") -> BarrierSettings:
    """Validate a `[training]` table. `location` prefixes error messages."""
    return convert_table(values, BarrierSettings, location)
