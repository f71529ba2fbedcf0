"""Resolution of atomic numbers from a file's labels, else from the `elements` argument. Nothing is guessed."""

import re
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from ase.data import atomic_masses, atomic_numbers, chemical_symbols
from numpy.typing import NDArray

from vacform.errors import VacformError

NULL = "NULL"  # an atom type outside the model; mapped to ASE's dummy element X
MAX_TYPES = 1_000_000
SYMBOLS = np.array(chemical_symbols)
MASS_TOLERANCE = 0.05  # u; cobalt and nickel are 0.24 apart
ROUNDED_MASS_TOLERANCE = 0.55  # u
CARBON = atomic_numbers["C"]  # without `dump_modify element`, LAMMPS names every atom C
PASS_ELEMENTS = "pass --elements (in Python, elements=[...])"
PARTIAL_OCCUPANCY = (
    "the file has partly occupied sites, but a vacancy formation energy needs an explicit configuration: "
    "build a supercell with one atom per site"
)
_TYPE_NAME = re.compile(r"(?:type[ _]?)?(\d{1,9})", re.IGNORECASE)  # OVITO names an unnamed type Type_1
_SUFFIXED_SYMBOL = re.compile(r"[A-Za-z]+(?=$|[\d_/.+(:-])")

# The atomic numbers of the user's --elements, in the order of the atom types.
ElementList = list[int] | None


def get_atomic_number(symbol: str) -> int | None:
    """Return the atomic number of a chemical symbol in any letter case, 0 for NULL, or None."""
    return 0 if symbol.upper() == NULL else atomic_numbers.get(symbol.capitalize())


def parse_element_label(label: str) -> int | None:
    """Return the atomic number of a symbol with a suffix (Ni1, Fe2+, a POTCAR's Cr_pv/0f9e8d7c), or None."""
    match = _SUFFIXED_SYMBOL.match(label)
    return get_atomic_number(match[0]) if match else None


def validate_elements(elements: Sequence[str] | None) -> ElementList:
    """Return the atomic numbers of the `elements` argument, or None if it is empty."""
    if elements is None or not len(elements):
        return None
    numbers = []
    for name in elements.split() if isinstance(elements, str) else elements:
        number = get_atomic_number(str(name))
        if number is None:
            raise VacformError(
                f"{str(name)!r} in --elements is not an element: expected a symbol such as Fe, or {NULL}"
            )
        numbers.append(number)
    return numbers


def resolve_types(
    types: NDArray,
    elements: ElementList,
    names: Mapping[int, str] | None = None,
    masses: Mapping[int, float] | None = None,
) -> NDArray:
    """Return atomic numbers for numeric atom `types`. `names` and `masses` are the file's, by type.

    Masses only produce hints and warnings: they are often rounded, and a potential file overrides them.
    """
    if not types.size:
        return np.empty(0, int)
    if types.min() < 1:
        raise VacformError(f"atom types must be at least 1, got {types.min()}")
    if types.max() > MAX_TYPES:
        raise VacformError(f"atom types must be at most {MAX_TYPES:,}, got {types.max()}")
    is_present = np.bincount(types) > 0
    present_types, rows = np.flatnonzero(is_present).tolist(), (is_present.cumsum() - 1)[types]
    names, masses = names or {}, masses or {}
    file_numbers = [get_atomic_number(names.get(atom_type, "")) for atom_type in present_types]
    is_named = None not in file_numbers and not (set(file_numbers) == {CARBON} and (elements or len(present_types) > 1))
    if elements is None:
        if is_named:
            return np.array(file_numbers)[rows]
        raise VacformError(_describe_missing_elements(present_types[-1], masses))
    if len(elements) < present_types[-1]:
        raise VacformError(
            f"the file has atoms of type {present_types[-1]}, but --elements names only {len(elements)}: "
            "pass one element per type"
        )
    for atom_type, number in zip(present_types, file_numbers, strict=True):
        requested = elements[atom_type - 1]
        if is_named and requested not in (number, 0):
            raise _make_contradiction_error(atom_type, names[atom_type], requested)
        by_mass = _find_element_by_mass(masses.get(atom_type))
        if not is_named and requested and by_mass not in (None, requested):
            warnings.warn(
                f"--elements maps type {atom_type} to {chemical_symbols[requested]}, but its mass in the file, "
                f"{masses[atom_type]:g}, is that of {chemical_symbols[by_mass or 0]}",
                stacklevel=2,
            )
    return np.array([elements[atom_type - 1] for atom_type in present_types])[rows]


def resolve_names(
    names: NDArray, elements: ElementList, types: NDArray | None = None, masses: NDArray | None = None
) -> NDArray:
    """Return atomic numbers for per-atom `names`: symbols, or type numbers in a symbol column.

    `masses` is passed for LAMMPS's formats, in which the name C may be a placeholder.
    """
    distinct, rows = np.unique(names, return_inverse=True)
    type_names = [match[1] for name in distinct if (match := _TYPE_NAME.fullmatch(name))]
    if len(type_names) == len(distinct):
        return resolve_types(np.array(type_names, int)[rows], elements)
    if types is not None:
        atom_types, first_rows, type_rows = np.unique(types, return_index=True, return_inverse=True)
        if (rows[first_rows][type_rows] == rows).all():
            return resolve_types(
                types, elements, dict(zip(atom_types.tolist(), names[first_rows].tolist(), strict=True))
            )
    file_numbers = [parse_element_label(name) for name in distinct]
    if None in file_numbers:
        raise VacformError(
            f"the species {str(distinct[file_numbers.index(None)])!r} is not an element, and the file has no numeric "
            "types for --elements: save it with element symbols or numeric types"
        )
    if file_numbers == [CARBON] and masses is not None and (elements or (np.abs(masses - 12) > 0.1).any()):
        return resolve_untyped_atoms(len(names), elements, masses)
    numbers = np.array(file_numbers)[rows]
    check_agreement(numbers, elements)
    return numbers


def resolve_groups(names: Sequence[str], file_numbers: Sequence[int | None], elements: ElementList) -> list[int]:
    """Return atomic numbers for a file's ordered species `names`. `file_numbers` has each one's number, or None.

    If any name is not an element, all are placeholders (an SQS's A B C D), and `elements` replaces them in order.
    """
    if None not in file_numbers and (any(file_numbers) or elements is None):
        check_agreement(np.array(file_numbers), elements)
        return [number or 0 for number in file_numbers]
    distinct = {name: index for index, name in enumerate(dict.fromkeys(names))}
    if elements is None or len(elements) not in (len(distinct), len(names)):
        raise VacformError(
            f"the species {' '.join(distinct)[:80]} are not all chemical symbols: {PASS_ELEMENTS} with "
            f"{len(distinct)} elements in that order" + (f", got {len(elements)}" if elements else "")
        )
    numbers = elements if len(elements) == len(names) else [elements[distinct[name]] for name in names]
    for name, number, requested in zip(names, file_numbers, numbers, strict=True):
        if number and len(chemical_symbols[number]) > 1 and requested not in (number, 0):
            raise _make_contradiction_error(distinct[name] + 1, name, requested)
    return numbers


def resolve_untyped_atoms(atom_count: int, elements: ElementList, masses: NDArray | None) -> NDArray:
    """Return atomic numbers for atoms without types or names: the single entry of `elements`, or a match by mass.

    The row order is independent of LAMMPS's type order, so only `masses` can select among several `elements`.
    """
    distinct_masses, rows = np.unique(np.zeros(atom_count) if masses is None else masses, return_inverse=True)
    candidates = sorted(set(elements or ()))
    if not atom_count or (len(candidates) == 1 and len(distinct_masses) == 1):
        return np.array(candidates[:1], int)[rows]
    by_mass = [_find_element_by_mass(mass, candidates or None) for mass in distinct_masses[:200].tolist()]
    if None not in by_mass and len(set(by_mass)) == len(distinct_masses) > 1 and elements:
        return np.array(by_mass)[rows]
    if masses is None:
        remedy = f"if it has one element, {PASS_ELEMENTS} with that element"
    else:
        remedy = f"{PASS_ELEMENTS} with one element for each of its masses, "
        remedy += " ".join(f"{mass:g}" for mass in distinct_masses[:20])
        if elements:
            remedy += f", which do not match {_format_symbols(candidates)} one to one"
        elif None not in by_mass:
            remedy += f" (if they are correct, --elements {_format_symbols(by_mass)})"
    raise VacformError(
        f"the file has no type column and does not name its elements: {remedy}; "
        "or write it with a type column or with `dump_modify element`"
    )


def map_types_to_numbers(types: NDArray | None, numbers: NDArray) -> NDArray | None:
    """Return the atomic number of atom types 1, 2, ... (0 if unused), or None unless each type has one element."""
    if types is None or types.shape != numbers.shape or types.dtype.kind not in "iu":
        return None
    if (types < 1).any() or (types > MAX_TYPES).any():
        return None
    number_of_type = np.zeros(int(types.max(initial=0)) + 1, numbers.dtype)
    number_of_type[types] = numbers
    return number_of_type[1:] if (number_of_type[types] == numbers).all() else None


def check_agreement(numbers: NDArray, elements: ElementList) -> None:
    """Raise VacformError if `elements` is set and omits any of the file's atomic `numbers`."""
    if elements is not None and (missing := set(np.unique(numbers).tolist()) - set(elements)):
        raise VacformError(
            f"the file contains {_format_symbols(sorted(missing))}, but --elements is {_format_symbols(elements)}: "
            "omit --elements"
        )


def _make_contradiction_error(atom_type: int, name: str, requested: int) -> VacformError:
    return VacformError(
        f"in the file, type {atom_type} is {name}, but --elements has {chemical_symbols[requested]}: "
        "omit --elements, or correct one of them"
    )


def _format_symbols(numbers: Sequence[int | None]) -> str:
    return " ".join(chemical_symbols[number or 0] for number in numbers)


def _find_element_by_mass(mass: float | None, candidates: Sequence[int] | None = None) -> int | None:
    """Return the atomic number for `mass`, or None. A rounded mass must match exactly one of `candidates`."""
    if mass is None or not np.isfinite(mass):
        return None
    numbers = np.array(candidates or range(1, len(atomic_masses)))
    differences = np.abs(atomic_masses[numbers] - mass)
    is_precise = differences.min() < MASS_TOLERANCE and mass != round(mass)
    is_unique = candidates and (differences < ROUNDED_MASS_TOLERANCE).sum() == 1
    return int(numbers[differences.argmin()]) if is_precise or is_unique else None


def _describe_missing_elements(type_count: int, masses: Mapping[int, float]) -> str:
    message = (
        f"the file has atom types up to {type_count} but does not name their elements: "
        f"{PASS_ELEMENTS} with one element per type, in the order of pair_coeff"
    )
    by_mass = [_find_element_by_mass(masses[atom_type]) for atom_type in sorted(masses) if atom_type <= type_count]
    if len(by_mass) == type_count and None not in by_mass:
        message += f". If its masses are correct, that is --elements {_format_symbols(by_mass)}"
    return message
