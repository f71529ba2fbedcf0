"""Reading and validating the structure files that a recipe names."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.geometry import complete_cell, minkowski_reduce

from vacform.config.recipe import MAX_ATOMS, FileGroupTable, FrameGroupTable, Temperature
from vacform.config.validation import convert_value
from vacform.errors import VacformError
from vacform.features import neighbour_pairs
from vacform.labelling.engine import MIN_CELL_LENGTH
from vacform.structures import read_frames
from vacform.structures.frame import find_value

MAX_FRAME_ATOMS = 50_000_000  # in one frame, and in all of a group's frames, which every rank holds in memory
_MAX_WHOLE_FRAME_ATOMS = 4000  # above it, cut-outs are faster than relaxations of the whole frame
_VACUUM_THICKNESS = 2 * MIN_CELL_LENGTH
_MIN_DISTANCE = 1.0  # Å
_VOXEL_STRIDES = np.array([1, 1 << 21, 1 << 42])


def read_named_frames(
    paths: Sequence[str | os.PathLike[str]], types: Sequence[str] | None = None
) -> Iterator[tuple[str, Atoms]]:
    """Yield the frames of all files, each with its name for error messages."""
    for path in paths:
        for frame_number, atoms in enumerate(read_frames(path, types), 1):
            yield f"frame {frame_number} of {path}", atoms


def read_input_structures(table: FileGroupTable, paths: Sequence[Path], elements: tuple[str, ...]) -> tuple[Atoms, ...]:
    """Read and validate a group's frames. Molecular dynamics frames get `temperature_K` in their `info`."""
    structures, total_atoms = [], 0
    for frame_name, atoms in islice(read_named_frames(paths, table.types), 0, None, table.every):
        total_atoms += len(atoms)
        if total_atoms > MAX_FRAME_ATOMS:
            raise VacformError(
                f"the frames up to {frame_name} have {total_atoms} atoms in total, and the limit is "
                f"{MAX_FRAME_ATOMS}: increase `every`, or cut out a part of a frame"
            )
        if not isinstance(table, FrameGroupTable):
            check_periodic_structure(atoms, frame_name)
        structure = _enclose_frame(atoms, frame_name, elements)
        if isinstance(table, FrameGroupTable):
            structure.info["temperature_K"] = _get_temperature(table, atoms, frame_name)
        if not is_labelled_in_patches(structure, table.temperatures_K):
            if len(atoms) > MAX_ATOMS:
                raise VacformError(
                    f"{frame_name} has {len(atoms)} atoms, expected at most {MAX_ATOMS}: "
                    "list larger frames under `frames`, without `temperatures_K`"
                )
            check_cell_size(structure.cell.array, len(atoms), frame_name)
        _check_distances(structure, frame_name)
        structures.append(structure)
    return tuple(structures)


def is_labelled_in_patches(structure: Atoms, temperatures_K: Sequence[float] | None) -> bool:
    """Whether one of `read_input_structures` is labelled by cut-outs. Thermal copies need the whole frame."""
    return "temperature_K" in structure.info and len(structure) > _MAX_WHOLE_FRAME_ATOMS and not temperatures_K


def prepare_frame(atoms: Atoms, frame_name: str, elements: tuple[str, ...]) -> Atoms:
    """Validate a frame, and return its atoms in a periodic cell, with a layer of vacuum along each open axis."""
    frame = _enclose_frame(atoms, frame_name, elements)
    _check_distances(frame, frame_name)
    return frame


def _enclose_frame(atoms: Atoms, frame_name: str, elements: tuple[str, ...]) -> Atoms:
    if not 0 < len(atoms) <= MAX_FRAME_ATOMS:
        raise VacformError(f"{frame_name} has {len(atoms)} atoms, expected 1 to {MAX_FRAME_ATOMS}")
    _check_finite_geometry(atoms, frame_name)
    periodic_vectors = atoms.cell.array[atoms.pbc]
    if np.linalg.det(periodic_vectors @ periodic_vectors.T) < 1e-12:
        raise VacformError(f"{frame_name} is periodic, but its cell vectors are zero or linearly dependent")
    cell_matrix = complete_cell(np.where(atoms.pbc[:, None], atoms.cell.array, 0.0))
    for axis in np.flatnonzero(~atoms.pbc):
        cell_matrix[axis] *= np.ptp(atoms.positions @ cell_matrix[axis]) + _VACUUM_THICKNESS
    frame = Atoms(numbers=atoms.numbers, positions=atoms.positions, cell=cell_matrix, pbc=True)
    check_periodic_structure(frame, frame_name)
    if unknown := {chemical_symbols[number] for number in np.unique(atoms.numbers)} - set(elements):
        raise VacformError(f"{frame_name} has {', '.join(sorted(unknown))}, but the elements are {', '.join(elements)}")
    return frame


def _check_distances(frame: Atoms, frame_name: str) -> None:
    # Two atoms in one voxel are too close. Without any, the density is bounded, and so is the cost of the pair search.
    voxels = np.floor(frame.get_positions(wrap=True) * np.sqrt(3) / _MIN_DISTANCE).astype(np.int64) @ _VOXEL_STRIDES
    order = np.argsort(voxels, kind="stable")
    is_shared = np.diff(voxels[order]) == 0
    first, second = order[:-1][is_shared], order[1:][is_shared]
    if not len(first):
        first, second, _ = neighbour_pairs(frame.positions, frame.cell.array, frame.pbc, _MIN_DISTANCE)
    if len(first):
        raise VacformError(
            f"{frame_name}: atoms number {first[0] + 1} and {second[0] + 1} are within {_MIN_DISTANCE:g} Å"
        )


def check_cell_size(cell_matrix: np.ndarray, atom_count: int, name: str) -> None:
    if not 0 < atom_count <= MAX_ATOMS:
        raise VacformError(f"{name} has {atom_count} atoms, expected 1 to {MAX_ATOMS}")
    is_singular = abs(np.linalg.det(cell_matrix)) < 1e-6
    min_length = 0.0 if is_singular else np.linalg.norm(minkowski_reduce(cell_matrix)[0], axis=1).min()
    if min_length < MIN_CELL_LENGTH:
        raise VacformError(
            f"{name} repeats every {min_length:.1f} Å, expected at least {MIN_CELL_LENGTH:g} Å: use a larger supercell"
        )


def check_periodic_structure(atoms: Atoms, frame_name: str) -> None:
    _check_finite_geometry(atoms, frame_name)
    if not atoms.pbc.all() or atoms.cell.volume < 1e-6:
        raise VacformError(f"{frame_name} must be periodic along all three axes; for a slab, add a vacuum layer")
    if not atoms.numbers.all():
        raise VacformError(f"{frame_name} has NULL atoms, but labelling needs an element for every atom")


def _check_finite_geometry(atoms: Atoms, frame_name: str) -> None:
    if not np.isfinite(atoms.positions).all() or not np.isfinite(atoms.cell.array).all():
        raise VacformError(f"{frame_name} has a position or a cell vector that is not a finite number")


def _get_temperature(table: FrameGroupTable, atoms: Atoms, frame_name: str) -> float:
    if table.temperature_K is not None:
        return table.temperature_K
    if (temperature_K := find_value(atoms.info, "temperature_K")) is None:
        raise VacformError(
            f"{frame_name} does not state its temperature: set `temperature_K` in the recipe, or pass --temperature"
        )
    return float(convert_value(temperature_K, Temperature, frame_name, "temperature_K"))
