"""LAMMPS simulation boxes: units, and the orthogonal, restricted triclinic and general triclinic forms."""

import re
from dataclasses import dataclass

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from vacform.errors import VacformError
from vacform.structures.text import Lines, is_number, parse_float

TILT_NAMES = ["xy", "xz", "yz"]
TILT_INDICES = ([1, 2, 2], [0, 0, 1])
ROUND_OFF = 1e-10  # Å


@dataclass(frozen=True)
class Box:
    cell: NDArray
    origin: NDArray
    boundary: list[str]  # two letters for each axis, such as pp or fm
    is_triclinic: bool


def check_units(lines: Lines, units: str) -> None:
    if units.lower() not in ("metal", "real"):
        raise lines.make_error(f"the file is in LAMMPS's {units!r} units, expected lengths in Å (metal or real)")


def build_restricted_cell(lines: Lines, low: NDArray, high: NDArray, tilts: NDArray) -> NDArray:
    if not (high > low).all():
        raise lines.make_error(f"the box's upper bounds {high.tolist()} must exceed its lower bounds {low.tolist()}")
    cell = np.diag(high - low)
    cell[TILT_INDICES] = tilts
    return cell


def make_origin_info(origin: NDArray) -> dict:
    return {"Origin": origin} if origin.any() else {}


def _compute_bound_offsets(tilts: NDArray) -> tuple[NDArray, NDArray]:
    """Return the offsets from a triclinic box's lower and upper bounds to its bounding box, which a dump stores."""
    xy, xz, yz = tilts
    return np.array([min(0, xy, xz, xy + xz), min(0, yz), 0]), np.array([max(0, xy, xz, xy + xz), max(0, yz), 0])


def read_dump_box(lines: Lines, keywords: list[str]) -> Box:
    """Read the lines after `ITEM: BOX BOUNDS keywords`. Dumps older than 2011 have tilts but no keywords."""
    has_third_column = all(map(is_number, [*(lines.peek() or "").split(), "", ""][:3]))
    width = 4 if "abc" in keywords else 3 if "xy" in keywords or has_third_column else 2
    description = f"{width} numbers of the box"
    rows = np.array(
        [lines.parse_tokens(lines.read_content(description).split(), parse_float, width, description) for _ in range(3)]
    )
    boundary = [(keyword * 2)[:2] for keyword in keywords if len(keyword) <= 2 and set(keyword) <= set("pfsm")]
    if len(boundary) != 3:
        boundary = ["pp"] * 3
    if width == 4:
        return Box(rows[:, :3], rows[:, 3], boundary, True)
    tilts = rows[:, 2] if width == 3 else np.zeros(3)
    if sorted(tilt_order := [keyword for keyword in keywords if keyword in TILT_NAMES]) == TILT_NAMES:
        tilts = tilts[[tilt_order.index(name) for name in TILT_NAMES]]
    below, above = _compute_bound_offsets(tilts)
    low, high = rows[:, 0] - below, rows[:, 1] - above
    return Box(build_restricted_cell(lines, low, high, tilts), low, boundary, "xy" in keywords or bool(tilts.any()))


def build_dump_box(atoms: Atoms, is_triclinic: bool) -> tuple[Box, NDArray | None]:
    """Return the box in LAMMPS's restricted form, as `read_dump` requires, and the rotation into it or None.

    As in LAMMPS, the rotation is about the origin: `(positions - origin) @ rotation + origin`.
    """
    cell = atoms.cell.complete().array
    if not abs(np.linalg.det(cell)) > 0:
        raise VacformError(f"cannot write a dump: the cell {atoms.cell.array.tolist()} has zero volume")
    origin = np.asarray(atoms.info.get("Origin", 0))
    is_valid_origin = origin.shape == (3,) and origin.dtype.kind in "if" and np.isfinite(origin).all()
    origin = origin.astype(float) if is_valid_origin else np.zeros(3)
    for axis in np.flatnonzero(~atoms.cell.any(axis=1)).tolist():  # no cell vector: enclose the atoms
        heights = (atoms.positions - origin) @ np.linalg.inv(cell)[:, axis]
        origin += (heights.min(initial=0) - 1) * cell[axis]
        cell[axis] *= heights.max(initial=0) - heights.min(initial=0) + 2
    if np.linalg.det(cell) < 0:  # the same box, spanned from its opposite face, is right-handed
        origin, cell[2] = origin + cell[2], -cell[2]
    rotation = None
    if (np.abs(np.triu(cell, 1)) > ROUND_OFF).any() or (np.diag(cell) < 0).any():
        rotation, triangular = np.linalg.qr(cell.T)
        rotation = rotation * np.sign(np.diag(triangular))
        cell = cell @ rotation
    cell = np.where(np.abs(cell) > ROUND_OFF, np.tril(cell), 0)
    input_boundary = str(atoms.info.get("boundary", "")).split()
    boundary = ["pp" if is_periodic else "ff" for is_periodic in atoms.pbc]
    for axis, flags in enumerate(input_boundary if len(input_boundary) == 3 else ()):
        if not atoms.pbc[axis] and flags != "pp" and re.fullmatch("[pfsm]{2}", flags):
            boundary[axis] = flags
    return Box(cell, origin, boundary, is_triclinic or bool(cell[TILT_INDICES].any())), rotation


def format_dump_box(box: Box) -> str:
    """Return the `ITEM: BOX BOUNDS` lines of a restricted box."""
    tilts = box.cell[TILT_INDICES]
    below, above = _compute_bound_offsets(tilts)
    rows = np.column_stack([box.origin + below, box.origin + np.diag(box.cell) + above, tilts][: 2 + box.is_triclinic])
    numbers = "".join(" ".join(f"{value:.16e}" for value in row) + "\n" for row in rows)
    return f"ITEM: BOX BOUNDS {' '.join(TILT_NAMES * box.is_triclinic + box.boundary)}\n{numbers}"
