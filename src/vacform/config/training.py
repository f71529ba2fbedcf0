"""The `[training]` table of a recipe for vacancy models. See docs/reference/training.md."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, field

from vacform.config.stored_settings import Epochs, LearningRate, OptimiserName, StoredSettings, WeightDecay
from vacform.config.validation import Seed, convert_table, convert_value, create_value_error
from vacform.errors import VacformError

_Architecture = Literal["two-hop", "deepsets"]
_Width = Annotated[int, Meta(ge=8, le=128, multiple_of=8)]
_Channels = Annotated[
    tuple[_Width, _Width, _Width], Meta(description="three multiples of 8 up to 128: scalar channels, state, message")
]


class Settings(StoredSettings, frozen=True, kw_only=True):
    """Training settings of a vacancy model. The defaults are those of the two-hop architecture."""

    STORED_NONE: ClassVar[dict[str, Any]] = {"lattice": ""}

    architecture: _Architecture = "two-hop"
    width: _Width = 32
    channels: _Channels = (16, 32, 16)
    last_width: _Width | None = None  # of the last hidden layer
    # Both cutoffs are in nearest-neighbour distances.
    relative_cutoff: Annotated[float, Meta(ge=1.2, le=3.5)] | None = field(default=None, name="reach")
    relative_shell_cutoff: Annotated[float, Meta(ge=1.1, le=3.5)] | None = field(default=None, name="shell_reach")
    radial_functions: Annotated[int, Meta(ge=4, le=64)] | None = None
    quadrupoles: bool = False  # include quadrupoles in the messages
    octupoles: bool = False  # sum the moments of l = 3
    pairs: bool = False  # radial functions depend on the species at both ends of a bond
    removal_energy: bool | None = None  # None: if most labels have it, or in fine-tuning if the base model has it
    fixed_first_layer: bool = False  # Deep Sets: initialise it from the neighbour shells, and freeze it
    epochs: Epochs = 40
    visits: dict[str, Annotated[float, Meta(ge=0.01, le=100)]] = {}  # sampling weight by kind of frame
    replay_count: Annotated[int, Meta(ge=0, le=1000)] = field(default=0, name="replays")  # extra uses of each batch
    frames_per_batch: Annotated[int, Meta(ge=1, le=1024)] = 4
    sites_per_frame: Annotated[int, Meta(ge=1, le=20_000)] = 256
    synthetic_cells_per_batch: Annotated[int, Meta(ge=1, le=64)] = field(default=4, name="made_up_cells")
    optimiser: OptimiserName = "soap"
    learning_rate: LearningRate = 5e-3
    weight_decay: WeightDecay = 1e-4
    huber_delta: Annotated[float, Meta(ge=1e-4, le=100)] = 0.05  # in standard deviations of the energy labels
    volume_weight: Annotated[float, Meta(ge=0.001, le=100)] | None = None
    seed: Seed = 1
    structure_type: Literal["", "fcc", "bcc", "hcp"] | None = field(default=None, name="lattice")  # None: detected
    compile: bool = False


# The keys that apply to only one architecture.
ARCHITECTURE_OF_KEY = {
    **dict.fromkeys(("last_width", "reach", "shell_reach", "radial_functions"), "two-hop"),
    **dict.fromkeys(("quadrupoles", "octupoles", "pairs", "removal_energy"), "two-hop"),
    "fixed_first_layer": "deepsets",
}

_UNITS_PER_ELEMENT = 15  # of a fixed first layer: a constant and four features for each of three shells

# The optimiser, learning rate, loss and batch of 256 sites are the paper's.
_DEEPSETS_DEFAULTS = {
    "width": 128,
    "frames_per_batch": 8,
    "sites_per_frame": 32,
    "optimiser": "adamw",
    "learning_rate": 1e-3,
    "huber_delta": 1.0,
}


def check_visits(visits: Mapping[str, float], kinds: set[str]) -> None:
    """Reject a key of `visits` that is not in `kinds`, the names of the frames' groups and variants."""
    kinds = kinds | {"unstrained"}
    if unknown := sorted(visits.keys() - kinds):
        raise VacformError(f"`visits` names {unknown[0]!r}, but the kinds of frame are: {', '.join(sorted(kinds))}")


def check_elements(settings: Settings, element_count: int) -> None:
    """Reject a fixed first layer that is too narrow for `element_count` elements."""
    if settings.fixed_first_layer and settings.width < _UNITS_PER_ELEMENT * element_count:
        raise VacformError(
            f"`fixed_first_layer` needs {_UNITS_PER_ELEMENT} of `width` for each element, but width={settings.width} "
            f"for {element_count} elements: raise `width` (at most 128, for 8 elements), or remove `fixed_first_layer`"
        )


def read_settings(values: Mapping[str, Any], location: str = "[training]", fine_tuning: bool = False) -> Settings:
    """Validate a `[training]` table and apply its architecture's defaults. `location` prefixes error messages."""
    architecture = convert_value(values.get("architecture", "two-hop"), _Architecture, location, "architecture")
    defaults: dict[str, Any] = dict(_DEEPSETS_DEFAULTS) if architecture == "deepsets" else {}
    if fine_tuning:
        defaults["learning_rate"] = defaults.get("learning_rate", Settings().learning_rate) / 10
    settings = convert_table({**defaults, **values}, Settings, location)
    if architecture == "deepsets" and settings.width % 16:
        raise create_value_error(location, "width", "a multiple of 16 for deepsets", settings.width)
    for key, required in ARCHITECTURE_OF_KEY.items():
        if key in values and required != architecture:
            raise VacformError(f"{location}: `{key}` is for the {required} architecture, not {architecture}; remove it")
    return settings
