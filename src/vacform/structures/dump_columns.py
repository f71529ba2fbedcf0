"""Per-atom columns of an output dump, compatible with LAMMPS's `read_dump`, ASE and OVITO."""

import warnings

import numpy as np
from numpy.typing import NDArray

from vacform.structures.elements import SYMBOLS, map_types_to_numbers
from vacform.structures.frame import Columns, Frame
from vacform.structures.lammps_dump import POSITION_COLUMNS, POSITION_SUFFIXES
from vacform.structures.rows import flatten_arrays, get_extra_arrays

# Vectors that LAMMPS rotates with a general triclinic box, and their names in extxyz.
VECTOR_PREFIXES = ("v", "f", "mu", "sp", "omega", "angmom", "tq")
VECTOR_ARRAYS = {"force", "forces", "momenta", "vel", "velo", "velocity", "velocities", "magmoms", "initial_magmoms"}


class DumpColumns:
    """Builds each frame's columns, with one numbering of atom types for the entire file."""

    def __init__(self) -> None:
        self.type_order: list[int] = []  # the atomic number of each type assigned by this writer
        self._has_warned = False

    def build_columns(self, frame: Frame, origin: NDArray, rotation: NDArray | None) -> Columns:
        """Return the columns in input order. `rotation` applies to vectors, and to positions about `origin`."""
        atoms, arrays = frame.atoms, get_extra_arrays(frame.atoms)
        positions = atoms.positions
        if rotation is not None:
            positions = ((positions - origin) @ rotation + origin).round(10)
            arrays = self._rotate_vectors(arrays, origin, rotation)
        extra_columns = {"_".join(name.split()) or "_": values for name, values in flatten_arrays(arrays).items()}
        symbols = SYMBOLS[atoms.numbers]
        for name in ("typelabel", "type"):  # redundant, and ASE reads no text column but `element`
            is_text = name in extra_columns and extra_columns[name].dtype.kind == "U"
            if is_text and (np.strings.capitalize(extra_columns[name]) == symbols).all():
                del extra_columns[name]
        invalid_names = [name for name in POSITION_COLUMNS if name not in frame.dump_columns]
        invalid_names += ["id"] * (not _is_valid_id(extra_columns.get("id")))
        invalid_names += ["type"] * (map_types_to_numbers(extra_columns.get("type"), atoms.numbers) is None)
        extra_columns = {
            f"input_{name}" if name in invalid_names else name: values for name, values in extra_columns.items()
        }

        required = {
            "id": extra_columns["id"] if "id" in extra_columns else np.arange(1, len(atoms) + 1),
            "type": extra_columns["type"] if "type" in extra_columns else self._assign_types(frame),
        }
        if not any(all(axis + suffix in extra_columns for axis in "xyz") for suffix in POSITION_SUFFIXES) or (
            set("xyz") & set(frame.dump_columns)
        ):
            required |= dict(zip("xyz", positions.T, strict=True))
        available = required | extra_columns
        columns = {name: available[name] for name in frame.dump_columns if name in available} | available
        columns["element"] = symbols  # so that the output can be read again without --elements
        for name, values in extra_columns.items():
            if name.startswith("vacancy_") and values.dtype.kind in "fiub":  # see ALIAS_PREFIXES
                columns[f"{'d' if values.dtype.kind == 'f' else 'i'}_{name}"] = values
        return columns

    def _assign_types(self, frame: Frame) -> NDArray:
        distinct, rows = np.unique(frame.atoms.numbers, return_inverse=True)
        self.type_order = self.type_order or list(frame.type_order)
        self.type_order += [number for number in distinct.tolist() if number not in self.type_order]
        return np.array([self.type_order.index(number) + 1 for number in distinct.tolist()], int)[rows]

    def _rotate_vectors(self, arrays: Columns, origin: NDArray, rotation: NDArray) -> Columns:
        arrays, unrotated = dict(arrays), []
        for names, center in [([f"{axis}u" for axis in "xyz"], origin)] + [
            ([prefix + axis for axis in "xyz"], np.zeros(3)) for prefix in VECTOR_PREFIXES
        ]:
            if all(name in arrays and arrays[name].dtype.kind == "f" and arrays[name].ndim == 1 for name in names):
                vectors = (np.column_stack([arrays[name] for name in names]) - center) @ rotation + center
                arrays |= dict(zip(names, vectors.T, strict=True))
        for name, values in arrays.items():
            if values.dtype.kind == "f" and values.shape[1:] == (3,) and name.lower() in VECTOR_ARRAYS:
                arrays[name] = values @ rotation
            elif values.dtype.kind == "f" and values.ndim > 1:
                unrotated.append(name)
        if unrotated and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"the cell is rotated into LAMMPS's orientation, but the columns {', '.join(unrotated)} are not: "
                "write extxyz to preserve the orientation",
                stacklevel=2,
            )
        return arrays


def _is_valid_id(ids: NDArray | None) -> bool:
    if ids is None or ids.dtype.kind not in "iu" or (ids < 1).any():
        return False
    return bool((ids[1:] > ids[:-1]).all()) or len(np.unique(ids)) == len(ids)
