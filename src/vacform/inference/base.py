"""The base classes of all models, and the lookup of model files."""

import json
import math
import os
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from ase.data import atomic_numbers, chemical_symbols
from numpy.typing import ArrayLike, NDArray

from vacform import _core
from vacform.errors import VacformError
lazy from vacform.inference.metadata import Metadata, parse_metadata

MODELS_DIRECTORY = Path(__file__).parents[1] / "models"
_NULL_SPECIES, _NOT_IN_MODEL = -1, -2


class Model:
    """A trained model. `vacform.load` returns a `VacancyModel`, a `BarrierModel` or a `LatticeEnergyModel`.

    Attributes:
        path: The model file.
        card: The stored metadata, as a plain dictionary.
        metadata: A typed, read-only view of `card`.
        name: The model's name.
        architecture: The network's architecture, such as "two-hop".
        elements: The chemical symbols. An atom's species is its element's index here.
        cutoff: The neighbour cutoff in Å, or NaN for a model of lattice sites.
    """

    kind: ClassVar[str] = "model"
    """The kind of model, as messages name it."""

    def __init__(self, path: Path, card: dict[str, Any]) -> None:
        self.path = path
        self.card = card
        self.name: str = card["name"]
        self.architecture: str = card["architecture"]
        self.elements: tuple[str, ...] = tuple(card["elements"])
        self.cutoff: float = card.get("geometry", {}).get("cutoff", math.nan)
        self._species_of_number = np.full(len(chemical_symbols), _NOT_IN_MODEL, dtype=np.int32)
        self._species_of_number[0] = _NULL_SPECIES
        for species, element in enumerate(self.elements):
            if element in atomic_numbers:
                self._species_of_number[atomic_numbers[element]] = species

    def __repr__(self) -> str:
        return f"<vacform model {self.name!r}: {self.architecture}, {' '.join(self.elements)}>"

    @cached_property
    def metadata(self) -> Metadata:
        return parse_metadata(self.card, Metadata, self.path)

    def get_species(self, numbers: ArrayLike, threads: int = 1) -> NDArray[np.int32]:
        """Return the index in `elements` of each atomic number, and -1 for ASE's dummy element X."""
        species = _core.look_up_species(numbers, self._species_of_number, threads)
        if species is None:
            symbols = [dict(enumerate(chemical_symbols)).get(number, str(number)) for number in np.unique(numbers)]
            missing = [symbol for symbol in symbols if symbol not in ("X", *self.elements)]
            raise VacformError(
                f"{', '.join(missing)} {'is' if len(missing) == 1 else 'are'} not in the model {self.name}, "
                f"whose elements are {', '.join(self.elements)}"
            )
        return species


class NativeModel(Model):
    """A model file that the core has read and validated."""

    def __init__(self, path: Path, core: _core.Model | None = None) -> None:
        self.core = core or _core.Model(os.fsencode(path))
        super().__init__(path, json.loads(self.core.get_metadata_json()))

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self.path,)

    def tensors(self) -> dict[str, NDArray[np.float32]]:
        """Return copies of the model file's tensors, by name."""
        return self.core.get_tensors()


def shipped_models() -> list[str]:
    """Return the names of the bundled models, which `vacform.load` accepts."""
    return _core.list_bundled_models(os.fsencode(MODELS_DIRECTORY))


def resolve_model_path(name_or_path: str | os.PathLike[str]) -> Path:
    """Return the absolute path of a bundled model or of a model file."""
    name = os.fsencode(os.path.expanduser(name_or_path))
    return Path(os.fsdecode(_core.resolve_model(name, os.fsencode(MODELS_DIRECTORY)))).absolute()
