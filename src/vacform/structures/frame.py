"""One configuration of a file, with the layout information needed to write it back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms
from ase.geometry import cellpar_to_cell
from numpy.typing import NDArray

from vacform.errors import VacformError

Columns = dict[str, NDArray]


@dataclass(frozen=True)
class Frame:
    """A configuration and the layout of its source file.

    Attributes:
        atoms: The atoms, in Å. `arrays` has the other per-atom columns, and `info["Origin"]` a nonzero box origin.
        dump_columns: The column names of a LAMMPS dump, in file order.
        type_order: The atomic number of each LAMMPS type, for atoms without a `type` column.
        is_triclinic: LAMMPS's box style, which `read_dump` checks even if all tilts are zero.
    """

    atoms: Atoms
    dump_columns: tuple[str, ...] = ()
    type_order: tuple[int, ...] = ()
    is_triclinic: bool = False


def build_atoms(
    numbers: NDArray, positions: NDArray, cell: NDArray, pbc: NDArray | bool, columns: Columns, info: dict
) -> Atoms:
    """Validate a reader's arrays and return them as an Atoms object."""
    if not np.isfinite(cell).all():
        raise VacformError(f"the cell must be finite, got {cell.tolist()}")
    if not np.isfinite(positions).all():
        row = int(np.flatnonzero(~np.isfinite(positions).all(axis=1))[0])
        atom = f"the atom with ID {columns['id'][row]}" if "id" in columns else f"atom number {row + 1}"
        raise VacformError(f"{atom} is at {positions[row].tolist()}, expected finite coordinates")
    atoms = Atoms(numbers=numbers, positions=positions, cell=cell, pbc=pbc, info=info)
    for name, values in columns.items():
        atoms.arrays[f"{name}_" if name in ("numbers", "positions") else name] = values  # ASE reserves these two
    return atoms


def build_cell_matrix(parameters: NDArray) -> NDArray:
    """Return the cell vectors for three lengths (Å) and three angles (degrees)."""
    cosines = np.cos(np.radians(parameters[3:]))
    if (parameters < 1e-6).any() or (parameters[3:] >= 180).any() or 1 - cosines @ cosines + 2 * cosines.prod() < 1e-9:
        raise VacformError(f"the cell parameters {parameters.tolist()} have zero volume")
    return cellpar_to_cell(parameters)


def sort_by_id(columns: Columns) -> Columns:
    """Sort `columns` by atom ID, so that an atom has the same row in every frame. LAMMPS's order is arbitrary."""
    ids = columns.get("id")
    if ids is None or (ids[1:] > ids[:-1]).all() or not ids.any():  # `atom_modify id no` makes every ID zero
        return columns
    order = np.argsort(ids)
    columns = {name: values[order] for name, values in columns.items()}
    duplicates = np.flatnonzero(np.diff(columns["id"]) == 0)
    if duplicates.size:
        raise VacformError(f"the atom ID {columns['id'][duplicates[0]]} occurs more than once")
    return columns


def find_value(values: Mapping[str, Any], key: str) -> Any:
    """Return the value of `key`, else of a case-insensitive match, else None."""
    if key in values:
        return values[key]
    return next((value for name, value in values.items() if name.lower() == key.lower()), None)
