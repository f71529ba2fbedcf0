"""CIF: one frame per data block with atom sites, expanded by the symmetry operations."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
lazy from scipy.spatial import KDTree

from vacform.errors import VacformError
from vacform.structures.cif_symmetry import read_operations
from vacform.structures.cif_syntax import MISSING_VALUES, Block, parse_blocks
from vacform.structures.elements import (
    PARTIAL_OCCUPANCY,
    ElementList,
    get_atomic_number,
    parse_element_label,
    resolve_groups,
)
from vacform.structures.frame import Frame, build_atoms, build_cell_matrix
from vacform.structures.text import Lines, parse_float

MAX_EXPANDED_SITES = 1_000_000
MAX_CELL_LENGTH = 4e6  # Å
SITE_TOLERANCE = 0.1  # Å; above the rounding of coordinates such as 0.333, and far below any bond
OCCUPANCY_TOLERANCE = 1e-3
MAX_NATURAL_ATOMIC_NUMBER = 94


def read_cif(lines: Lines, elements: ElementList) -> Iterator[Frame]:
    for block in parse_blocks(lines):
        is_fractional, is_cartesian = (
            any(value not in MISSING_VALUES for value in block.get_column(f"_atom_site_{kind}_x"))
            for kind in ("fract", "cartn")
        )
        if not (is_fractional or is_cartesian):
            continue
        numbers = _read_elements(block, elements)
        prefix = "_atom_site_fract_" if is_fractional else "_atom_site_cartn_"
        columns = [_parse_numbers(block.get_column(prefix + axis), prefix + axis) for axis in "xyz"]
        if any(len(column) != len(numbers) for column in columns):
            raise VacformError(f"expected {prefix}x, y and z for each of the {len(numbers)} site labels")
        coordinates = np.column_stack(columns)
        occupancies = [value for value in block.get_column("_atom_site_occupancy") if value not in MISSING_VALUES]
        if (np.abs(_parse_numbers(occupancies, "_atom_site_occupancy") - 1) > OCCUPANCY_TOLERANCE).any():
            raise VacformError(PARTIAL_OCCUPANCY)
        if not is_fractional and not block.get_value("_cell_length_a"):
            yield Frame(build_atoms(numbers, coordinates, np.zeros((3, 3)), False, {}, {}))
            continue
        cell = _read_cell(block)
        fractions = coordinates if is_fractional else coordinates @ np.linalg.inv(cell)
        numbers, fractions = _expand_sites(numbers, fractions, read_operations(block, cell))
        unique = _find_unique_sites(numbers, fractions, cell)
        yield Frame(build_atoms(numbers[unique], fractions[unique] @ cell, cell, True, {}, {}))


def _parse_numbers(values: list[str], tag: str) -> NDArray:
    """Parse numbers, ignoring a standard uncertainty as in 3.524(2)."""
    numbers = np.empty(len(values))
    for index, value in enumerate(values):
        try:
            numbers[index] = parse_float(value.partition("(")[0])
        except ValueError:
            numbers[index] = np.nan
        if not abs(numbers[index]) <= MAX_CELL_LENGTH:
            raise VacformError(f"{tag} must be a number within ±{MAX_CELL_LENGTH:g}, got {value[:40]!r}")
    return numbers


def _read_cell(block: Block) -> NDArray:
    defaults = {f"_cell_length_{axis}": "" for axis in "abc"}
    defaults |= {f"_cell_angle_{angle}": "90" for angle in ("alpha", "beta", "gamma")}
    parameters = np.concatenate([_parse_numbers([block.get_value(tag) or text], tag) for tag, text in defaults.items()])
    return build_cell_matrix(parameters)


def _read_elements(block: Block, elements: ElementList) -> NDArray:
    symbols = block.get_column("_atom_site_type_symbol")
    labels = block.get_column("_atom_site_label") or symbols
    if not labels or (symbols and len(symbols) != len(labels)):
        raise VacformError("expected _atom_site_type_symbol or _atom_site_label for each site")
    names = [
        re.sub(r"(?<=[A-Za-z])\d+$", "", label) if symbol in MISSING_VALUES else symbol
        for symbol, label in zip(symbols or [""] * len(labels), labels, strict=True)
    ]
    distinct = list(dict.fromkeys(names))
    formula_symbols = re.findall(r"[A-Za-z]+", block.get_value("_chemical_formula_sum"))
    formula_numbers = {get_atomic_number(symbol) for symbol in formula_symbols}
    if None in formula_numbers:  # not in the standard form, "Cr Fe2 Ni"
        formula_numbers.clear()
    numbers = resolve_groups(distinct, [_parse_site_name(name, formula_numbers) for name in distinct], elements)
    number_of_name = dict(zip(distinct, numbers, strict=True))
    return np.array([number_of_name[name] for name in names])


def _parse_site_name(name: str, formula_numbers: set[int | None]) -> int | None:
    """Return the atomic number of a label, which may have a letter after its symbol, as in NiA.

    An upper-case label such as NH or CO is ambiguous. It denotes the two-letter element, unless that is synthetic or
    the block's formula (`formula_numbers`) has only the one-letter element.
    """
    if len({symbol for symbol in re.findall(r"[A-Z][a-z](?![a-z])", name) if get_atomic_number(symbol)}) > 1:
        raise VacformError(f"{PARTIAL_OCCUPANCY} (the label {name[:40]!r} has several elements)")
    match = re.match(r"([A-Z][A-Za-z]?)[A-Z](?![A-Za-z])", name)
    number = parse_element_label(name)
    prefix_number = get_atomic_number(match[1]) if match else None
    if number is None or not prefix_number:
        return prefix_number if number is None else number
    if number in formula_numbers:
        return number
    return prefix_number if prefix_number in formula_numbers or number > MAX_NATURAL_ATOMIC_NUMBER else number


def _expand_sites(numbers: NDArray, fractions: NDArray, operations: NDArray) -> tuple[NDArray, NDArray]:
    if len(operations) == 1 and np.array_equal(operations[0], np.eye(3, 4)):
        return numbers, fractions
    if len(numbers) * len(operations) > MAX_EXPANDED_SITES:
        raise VacformError(
            f"the CIF has {len(numbers):,} sites and {len(operations):,} symmetry operations, and the limit is "
            f"{MAX_EXPANDED_SITES:,} for their product: save the expanded cell in space group P1"
        )
    images = np.einsum("oij,sj->soi", operations[:, :, :3], fractions) + operations[:, :, 3]
    return np.repeat(numbers, len(operations)), images.reshape(-1, 3).round(12) % 1


def _find_unique_sites(numbers: NDArray, fractions: NDArray, cell: NDArray) -> NDArray:
    """Return the index of each site's first occurrence. Symmetry images, and atoms at both 0 and 1, are duplicates."""
    lengths = np.linalg.norm(cell, axis=1)
    points = (fractions % 1 * lengths) % lengths
    # One representative for each voxel bounds the number of pairs, however many atoms coincide.
    voxels = (points / (SITE_TOLERANCE / 2)).astype(np.int64)
    _, first, voxel_index = np.unique(voxels, axis=0, return_index=True, return_inverse=True)
    pairs = first[KDTree(points[first], boxsize=lengths).query_pairs(SITE_TOLERANCE, output_type="ndarray")]
    if (numbers[first][voxel_index] != numbers).any() or (numbers[pairs[:, 0]] != numbers[pairs[:, 1]]).any():
        raise VacformError(f"{PARTIAL_OCCUPANCY} (different elements share a position)")
    return np.setdiff1d(first, pairs.max(axis=1))
