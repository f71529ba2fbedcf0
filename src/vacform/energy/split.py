"""Training, validation and test sets that share no decoration, with the standardised targets of both architectures."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from vacform.config.recipe import MAX_ELEMENTS
from vacform.crystal.decoration import DecoratedCell
from vacform.energy.cells import PathLike, get_short_names, read_cells, read_manifest
from vacform.errors import VacformError
from vacform.support.files import compute_checksum

_MIN_TRAINING_CELLS, _MAX_ATOMS = 10, 5_000_000
_VALIDATION_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class Examples:
    """A target is an energy per atom, minus the elements' `references`, in units of `scale`."""

    cells: Sequence[DecoratedCell]
    symbols: tuple[str, ...]
    references: np.ndarray  # eV
    scale: float  # eV

    @classmethod
    def from_cells(cls, cells: Sequence[DecoratedCell], symbols: tuple[str, ...]) -> Examples:
        """Fit `references` and `scale` to the energies of `cells`."""
        raw = cls(cells, symbols, np.zeros(len(symbols)), 1.0)
        centred = replace(raw, references=raw.fit_element_values(raw.targets))
        return replace(centred, scale=max(float(centred.targets.std()), 1e-6))

    @property
    def element_count(self) -> int:
        return len(self.symbols)

    @cached_property
    def species(self) -> list[np.ndarray]:
        table = np.zeros(256, dtype=np.uint8)
        table[[atomic_numbers[symbol] for symbol in self.symbols]] = range(self.element_count)
        return [table[cell.numbers] for cell in self.cells]

    @cached_property
    def fractions(self) -> np.ndarray:
        return np.array([np.bincount(species, minlength=self.element_count) / len(species) for species in self.species])

    @cached_property
    def targets(self) -> np.ndarray:
        energies_per_atom = np.array([cell.energy / len(cell) for cell in self.cells])
        return (energies_per_atom - self.fractions @ self.references) / self.scale

    def convert_to_energies(self, targets: np.ndarray) -> np.ndarray:
        """Return energies per atom, in eV."""
        return self.scale * targets + self.fractions @ self.references

    def fit_element_values(self, values: np.ndarray) -> np.ndarray:
        """Fit the cells' `values` as linear in the composition. With one composition, all elements get the mean."""
        return values.mean() + np.linalg.lstsq(self.fractions, values - values.mean(), rcond=1e-6)[0]


@dataclass(frozen=True, eq=False)
class Split:
    """Training, validation and test cells. No decoration occurs in two of the three."""

    training: Examples
    validation: Examples
    tests: Mapping[str, Sequence[DecoratedCell]]
    label_source: str  # the origin of the energies
    provenance: dict[str, Any]


def read_split(
    data: Sequence[PathLike],
    validation: Sequence[PathLike] = (),
    tests: Sequence[PathLike] = (),
    *,
    test_share: float | None = None,
    seed: int = 1,
    key: str = "energy",
    labels: str | None = None,
) -> Split:
    """Read labelled cells and split them. The arguments are the options of `vacform energy train`.

    Without `validation` files, a tenth of the training decorations is held out. `test_share` is the fraction of `data`
    to hold out for testing: by default 0.1, or 0 with `tests`.
    """
    cells = read_cells(data, key=key)
    structure_type = cells[0].mapping.lattice
    if sum(map(len, cells)) > _MAX_ATOMS:
        raise VacformError(f"the cells have {sum(map(len, cells))} atoms in total, but the limit is {_MAX_ATOMS}")
    cells, test_cells = hold_out_cells(cells, (0 if tests else 0.1) if test_share is None else test_share, seed)
    if validation:
        validation_cells = _remove_seen_cells(
            read_cells(validation, structure_type, key), [*cells, *test_cells], "--validation"
        )
    else:
        cells, validation_cells = hold_out_cells(cells, _VALIDATION_FRACTION, seed)
    if len(cells) < _MIN_TRAINING_CELLS:
        raise VacformError(
            f"only {len(cells)} cells are left for training, but at least {_MIN_TRAINING_CELLS} are needed"
        )
    test_sets = {"set aside": test_cells} if test_cells else {}
    for name, path in zip(get_short_names(tests), tests, strict=True):
        test_sets["test: " * (name in (*test_sets, "validation")) + name] = _remove_seen_cells(
            read_cells(path, structure_type, key), [*cells, *validation_cells], str(path)
        )

    symbols = _list_elements(cells)
    if not 2 <= len(symbols) <= MAX_ELEMENTS or chemical_symbols[0] in symbols:
        raise VacformError(f"the training cells need 2 to {MAX_ELEMENTS} real elements, not {', '.join(symbols)}")
    if untrained := set(_list_elements(sum(test_sets.values(), validation_cells))) - set(symbols):
        raise VacformError(f"{', '.join(sorted(untrained))} is in validation or test cells, but in no training cell")

    manifest = read_manifest(Path(data[0]).parent) if len({Path(path).parent for path in data}) == 1 else None
    group_names = {group.get("name", "train") for group in manifest["recipe"]["cells"]} if manifest else set()
    if not {Path(path).stem for path in data} <= group_names:
        manifest = None
    provenance = {
        "files": {Path(path).name: compute_checksum(path) for path in (*data, *validation, *tests)},
        "cells": {"training": len(cells), "validation": len(validation_cells)},
        "seed": seed,
    } | {key: manifest[key] for key in ("recipe", "sha256") if manifest}
    source = labels or (manifest["labels"] if manifest else f"from {', '.join(Path(path).name for path in data)}")
    training = Examples.from_cells(cells, symbols)
    return Split(training, replace(training, cells=validation_cells), test_sets, source, provenance)


def _list_elements(cells: Sequence[DecoratedCell]) -> tuple[str, ...]:
    numbers = np.unique(np.concatenate([cell.numbers for cell in cells]))
    return tuple(sorted(chemical_symbols[number] for number in numbers))


def _remove_seen_cells(
    cells: Sequence[DecoratedCell], seen: Sequence[DecoratedCell], source: str
) -> list[DecoratedCell]:
    fingerprints = {cell.fingerprint for cell in seen}
    unseen = [cell for cell in cells if cell.fingerprint not in fingerprints]
    if not unseen:
        raise VacformError(f"every cell of {source} has a decoration that is already in another set: use other cells")
    if len(unseen) < len(cells):
        warnings.warn(
            f"{len(cells) - len(unseen)} cells of {source} are already in another set, and are skipped", stacklevel=3
        )
    return unseen


def hold_out_cells(
    cells: Sequence[DecoratedCell], fraction: float, seed: int
) -> tuple[list[DecoratedCell], list[DecoratedCell]]:
    """Return the remaining cells, and those of a random `fraction` of the decorations.

    Symmetry images and supercells of a decoration stay together.
    """
    fingerprints = list(dict.fromkeys(cell.fingerprint for cell in cells))
    count = max(1, round(fraction * len(fingerprints))) if fraction else 0
    held_out = {fingerprints[index] for index in np.random.default_rng(seed).permutation(len(fingerprints))[:count]}
    return [cell for cell in cells if cell.fingerprint not in held_out], [c for c in cells if c.fingerprint in held_out]
