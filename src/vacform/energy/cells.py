"""Reading decorated cells with their energies, and the manifest of their directory."""

import json
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import isfinite
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
lazy from ase.io import iread

from vacform.crystal.decoration import DecoratedCell
from vacform.errors import VacformError
from vacform.structures import read_frames
from vacform.structures.frame import find_value
from vacform.structures.text import is_number, parse_float
from vacform.support.files import get_base_name

PathLike = str | os.PathLike[str]
MANIFEST, FORMAT_VERSION = "labels.json", 1
_MAX_STEP_LENGTH = 0.5  # in cube roots of the volume per atom; nearest neighbours are about 1.1 apart


def read_cells(
    paths: PathLike | Sequence[PathLike], lattice: str | None = None, key: str = "energy"
) -> list[DecoratedCell]:
    """Read the cells of files in any ASE format. `key` is the key of their total energy, in eV.

    Cells that do not fill `lattice`, by default that of the majority, are skipped and listed in a warning.
    Of consecutive frames in which the same decoration moves, as in the output of a relaxation, only the last is kept.
    """
    names = [lattice] if lattice else ["fcc", "bcc"]
    selections: dict[str, list[_FileSelection]] = {name: [] for name in names}
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        for name in names:
            selections[name].append(_FileSelection(path, name))
        previous = None
        for frame_number, atoms in enumerate(_read_frames(Path(path)), 1):
            energy = _get_energy(atoms, key, f"frame {frame_number} of {path}")
            for name in names:
                selections[name][-1].add_frame(frame_number, atoms, energy, previous)
            previous = atoms
        if previous is None:
            raise VacformError(f"{path} contains no frames")

    cells = {name: [cell for selection in selections[name] for cell in selection.cells.values()] for name in names}
    majority = max(names, key=lambda name: len(cells[name]))
    if not cells[majority]:
        reasons = [file.errors[min(file.errors)] for name in names for file in selections[name][:1]]
        raise VacformError(f"no cell fills the {' or the '.join(names)} lattice: {'; '.join(reasons)}")
    if len(names) > 1 and len(cells["fcc"]) == len(cells["bcc"]):
        raise VacformError(
            f"{len(cells['fcc'])} cells are fcc and as many are bcc, but a lattice energy is for one lattice: "
            "pass the cells of one lattice at a time"
        )
    for selection in selections[majority]:
        selection.warn_skipped_frames()
    return cells[majority]


@dataclass
class _FileSelection:
    """The frames of one file, mapped to one lattice, without the intermediate steps of relaxations."""

    path: PathLike
    lattice: str
    cells: dict[int, DecoratedCell] = field(default_factory=dict)  # by frame number
    errors: dict[int, str] = field(default_factory=dict)  # of the frames that do not fill the lattice
    intermediate_step_count: int = 0

    def add_frame(self, number: int, atoms: Atoms, energy: float, previous: Atoms | None) -> None:
        try:
            self.cells[number] = DecoratedCell.from_atoms(atoms, self.lattice, energy, f"frame {number} of {self.path}")
        except VacformError as error:
            self.errors[number] = str(error)
        if previous is not None and _is_next_step(previous, atoms):
            if number in self.cells and number - 1 in self.cells:
                is_same_relaxation = self.cells[number].fingerprint == self.cells[number - 1].fingerprint
            else:  # a relaxation that leaves the lattice has no valid energy, not even that of its last mapped step
                is_same_relaxation = _is_small_step(previous, atoms)
            if is_same_relaxation:
                self.cells.pop(number - 1, None)
                self.errors.pop(number - 1, None)
                self.intermediate_step_count += 1

    def warn_skipped_frames(self) -> None:
        if count := self.intermediate_step_count:
            warnings.warn(
                f"{self.path}: {count} frames are earlier steps of a relaxation and are skipped", stacklevel=3
            )
        if self.errors:
            warnings.warn(
                f"{self.path}: {len(self.errors)} of {len(self.cells) + len(self.errors)} cells do not fill the "
                f"{self.lattice} lattice, and are skipped. Frames: {', '.join(map(str, self.errors))}. "
                f"For example, {self.errors[min(self.errors)]}",
                stacklevel=3,
            )


def _read_frames(path: Path) -> Iterator[Atoms]:
    if {".xyz", ".extxyz"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
        yield from read_frames(path)
        return
    try:
        yield from iread(path, parallel=False, do_not_split_by_at_sign=True)
    except Exception as error:  # ASE's parsers report a bad file with any exception
        raise VacformError(f"ASE cannot read {path}: {type(error).__name__}: {error}") from error


def _get_energy(atoms: Atoms, key: str, name: str) -> float:
    values = atoms.info | getattr(atoms.calc, "results", {})
    value = find_value(values, key)
    if isinstance(value, str) and is_number(value):
        value = parse_float(value)
    if not isinstance(value, Real) or isinstance(value, bool) or not isfinite(value):
        raise VacformError(
            f"{name} has no finite number under the key {key!r}, expected its total energy in eV. "
            f"Its keys are {', '.join(values) or 'none'}; select another with --energy-key"
        )
    return float(value)


def _is_next_step(before: Atoms, after: Atoms) -> bool:
    return np.array_equal(before.numbers, after.numbers) and not np.array_equal(before.positions, after.positions)


def _is_small_step(before: Atoms, after: Atoms) -> bool:
    """Whether no atom moved, apart from the cell's strain, far enough to have changed its site."""
    if min(before.cell.rank, after.cell.rank) < 3 or not np.isfinite([before.positions, after.positions]).all():
        return False
    fractional_shifts = after.get_scaled_positions(wrap=False) - before.get_scaled_positions(wrap=False)
    displacements = np.linalg.norm((fractional_shifts - fractional_shifts.round()) @ after.cell.array, axis=1)
    return bool(displacements.max() < _MAX_STEP_LENGTH * np.cbrt(after.cell.volume / len(after)))


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """Return the manifest that `vacform energy label` wrote to `directory`, or None if there is none."""
    path = directory / MANIFEST
    if not path.is_file():
        return None
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError as error:
        raise VacformError(f"{path} is corrupt: {error}") from error
    if not (isinstance(manifest, dict) and {"format_version", "labels", "recipe", "sha256"} <= manifest.keys()):
        return None
    if manifest["format_version"] != FORMAT_VERSION:
        raise VacformError(f"{path} has format {manifest['format_version']}, expected {FORMAT_VERSION}: update vacform")
    return manifest


def get_short_names(paths: Sequence[PathLike]) -> list[str]:
    """Return the files' names for tables: base names if those are unique, and otherwise paths."""
    names = [get_base_name(path) for path in paths]
    return names if len(set(names)) == len(names) else [str(path) for path in paths]
