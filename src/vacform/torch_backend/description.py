"""The description of a module's input features."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

from vacform import __version__
from vacform.errors import VacformError
from vacform.features import FeatureBuilder, deepsets_features, two_hop_features
from vacform.inference.registry import load_native_vacancy_model
from vacform.inference.vacancy import NativeVacancyModel

FORMAT_VERSION = 1
SHELL_FEATURES = ("shell_index", "shell_direction", "shell_radial")
_TABLES = ("basis", "shell_basis")
_REQUIRED_KEYS = ("format_version", "name", "architecture", "elements", "units", "geometry")


@dataclass(frozen=True, eq=False)
class Description:
    """A model's metadata and, for two-hop features, the radial tables `basis` and `shell_basis`."""

    card: dict[str, Any]
    tables: dict[str, NDArray[np.float32]]

    @classmethod
    def from_model(cls, model: NativeVacancyModel) -> Description:
        return cls(model.card, {name: table for name, table in model.tensors().items() if name in _TABLES})

    @classmethod
    def from_json(cls, text: str | bytes, source: str) -> Description:
        try:
            entries = json.loads(text)
            version = entries["module_format_version"]
            if version <= FORMAT_VERSION:
                card = {key: entries["card"][key] for key in _REQUIRED_KEYS} | entries["card"]
                return cls(card, {name: np.array(entries[name], np.float32) for name in _TABLES if name in entries})
        except (ValueError, KeyError, TypeError) as error:
            raise VacformError(f"the description inside {source} is corrupt: {error!r}") from error
        raise VacformError(
            f"{source} has format version {version}, and this vacform reads up to {FORMAT_VERSION}: update vacform"
        )

    def to_json(self) -> str:
        versions = {"module_format_version": FORMAT_VERSION, "vacform_version": __version__}
        entries = {**versions, "card": self.card, **self.tables}
        return json.dumps(entries, default=lambda value: np.asarray(value).tolist())

    def create_builder(self, device: str = "cpu", deformation: ArrayLike | None = None) -> FeatureBuilder:
        """Return a builder of these features on `device`."""
        return FeatureBuilder(
            self.card["architecture"],
            self.card["geometry"],
            len(self.card["elements"]),
            basis=self.tables.get("basis"),
            shell_basis=self.tables.get("shell_basis"),
            deformation=deformation,
            device=device,
        )

    def features(self, atoms: Atoms) -> dict[str, torch.Tensor]:
        """Return a module's input for all atoms of a structure, for training or as `torch.export`'s example.

        `shell_index` indexes `atoms`, so `read_out` needs only their messages.
        """
        elements, geometry = self.card["elements"], self.card["geometry"]
        if missing := sorted(set(atoms.symbols) - set(elements)):
            raise VacformError(f"atoms has the elements {', '.join(missing)}, expected only {', '.join(elements)}")
        species = np.array([elements.index(symbol) for symbol in atoms.symbols], dtype=np.int32)
        structure = (atoms.positions, np.asarray(atoms.cell), atoms.pbc, species)
        if self.card["architecture"] == "two-hop":
            arrays = two_hop_features(*structure, n_species=len(elements), geometry=geometry, **self.tables)
        else:
            arrays = deepsets_features(*structure, geometry=geometry)
        del arrays["inside"]
        return {name: torch.from_numpy(array) for name, array in (arrays | {"species": species}).items()}


def describe(
    name: str,
    *,
    like: str | os.PathLike[str] = "CoCrFeNi",
    elements: Sequence[str] | None = None,
    geometry: Mapping[str, Any] | None = None,
    basis: ArrayLike | None = None,
    shell_basis: ArrayLike | None = None,
) -> Description:
    """Describe the input features of a user-defined module.

    Args:
        name: The module's name.
        like: The vacancy formation model whose features are the defaults for the other arguments.
        elements: The chemical symbols, in species order.
        geometry: Entries that override the model's `geometry`.
        basis: The radial table of the two-hop moments.
        shell_basis: The radial table of the two-hop shell.

    Returns:
        The description that `save` takes.
    """
    template = Description.from_model(load_native_vacancy_model(like))
    card: dict[str, Any] = {key: template.card[key] for key in _REQUIRED_KEYS} | {"name": name}
    if unknown := sorted(set(geometry or {}) - set(card["geometry"])):
        raise VacformError(f"unknown geometry {', '.join(unknown)}; the choices are {', '.join(card['geometry'])}")
    card["geometry"] = card["geometry"] | dict(geometry or {})
    card["elements"] = list(card["elements"] if elements is None else elements)
    overrides = zip(_TABLES, (basis, shell_basis), strict=True)
    description = Description(
        card, template.tables | {key: np.asarray(table, np.float32) for key, table in overrides if table is not None}
    )
    description.create_builder()  # the core checks the geometry and the tables
    return description
