"""Symmetry operations of a CIF block: the listed ones, else spglib's for its Hall symbol, name or number."""

import re
import warnings
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import spglib

from vacform.errors import VacformError
from vacform.structures.cif_syntax import MISSING_VALUES, Block

OPERATION_TAGS = ("_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz", "_symmetry_equiv_pos_as_xyz_")
HALL_TAGS = ("_space_group_name_hall", "_symmetry_space_group_name_hall")
NAME_TAGS = ("_space_group_name_h-m_alt", "_symmetry_space_group_name_h-m", "_space_group_name_h-m_full")
NUMBER_TAGS = ("_space_group_it_number", "_symmetry_int_tables_number")
SETTING_TAGS = ("_space_group_it_coordinate_system_code", "_symmetry_space_group_setting")
HALL_NUMBER_COUNT = 530
METRIC_TOLERANCE = 0.02  # relative to the product of two cell lengths
_TERM = re.compile(r"([-+]?)(\d+/0*[1-9]\d*|\d+\.?\d*|\.\d+)?\*?([xyz]?)")
_IDENTITY = np.eye(3, 4)[None]


def read_operations(block: Block, cell: NDArray) -> NDArray:
    """Return an array [operation, 3, 4]: a rotation of fractional coordinates, then a translation."""
    if texts := _get_operation_texts(block):
        return np.array([_parse_operation(text) for text in texts])
    hall, name, number = (block.get_value(*tags) for tags in (HALL_TAGS, NAME_TAGS, NUMBER_TAGS))
    if {_normalize_name(hall), _normalize_name(name)} <= {"", "p1"} and (hall or name or number in ("", "0", "1")):
        return _IDENTITY
    description = repr(hall or name or number)
    settings = _find_settings(hall, name, number, block.get_value(*SETTING_TAGS))
    if not settings:
        raise VacformError(f"the space group {description} is unknown: list its operations, or save the cell in P1")
    candidates = [(setting, _load_operations(setting.hall_number)) for setting in settings]
    candidates = [(setting, operations) for setting, operations in candidates if _preserves_metric(operations, cell)]
    if not candidates:
        raise VacformError(
            f"the cell parameters do not have the symmetry of the space group {description}: "
            "list the operations for this cell, or save it in P1"
        )
    if {"1", "2"} <= {setting.choice for setting, _ in candidates}:
        warnings.warn(
            f"the space group {description} has two origin choices, and none is specified, so choice 1 is used; "
            "append :1 or :2 to its name",
            stacklevel=2,
        )
    return candidates[0][1]


def _get_operation_texts(block: Block) -> list[str]:
    if not (match := block.find_table(*OPERATION_TAGS)):
        return []
    tag, table = match
    values = [value for row in table.rows for value in row]
    if len(values) % len(table.tags) == 0:
        texts = [text for text in block.get_column(tag) if text not in MISSING_VALUES]
        if all(re.fullmatch(r"[^,]+,[^,]+,[^,]+", text) for text in texts):
            return texts
    # Some writers omit the quotes around `x, y, z`; they put one operation on each line.
    index = table.tags.index(tag)
    return [" ".join(row[index : len(row) - (len(table.tags) - 1 - index)]) for row in table.rows]


def _parse_operation(text: str) -> NDArray:
    operation = np.zeros((3, 4))
    components = re.sub(r"[\s'\"]", "", text.lower()).split(",")
    is_valid = len(components) == 3 and len(text) < 200
    for row, component in zip(operation, components if is_valid else (), strict=False):
        for term in re.findall(r"[-+]?[^-+]+|.", component):
            if not (match := _TERM.fullmatch(term)) or not (match[2] or match[3]):
                is_valid = False
                break
            sign, factor, axis = match.groups()
            row["xyz".index(axis) if axis else 3] += float(Fraction(sign + (factor or "1")))
    if not is_valid or not np.isclose(abs(np.linalg.det(operation[:, :3])), 1):
        raise VacformError(f"expected a symmetry operation such as '-y, x+1/2, z', got {text[:80]!r}")
    return operation


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_()~]", "", name).lower()


def _find_settings(hall: str, name: str, number: str, choice: str) -> list[Any]:
    """Return the matching spglib settings, the standard one first."""
    settings = _load_settings()
    hall_tokens = hall.lower().replace("_", " ").split()
    if matches := [setting for setting in settings if setting.hall_symbol.lower().split() == hall_tokens]:
        return matches[:1]
    if "(" in hall:  # a change of basis, which the name and the number do not encode
        return []
    # ICSD marks the origin choices with S and Z.
    if suffix := re.search(r"\s*(?::\s*([12HR])|\s([HRSZ])|(?<=[3mc2])([HRSZ]))$", name, re.IGNORECASE):
        name, choice = name[: suffix.start()], next(filter(None, suffix.groups()))
    matches = [setting for setting in settings if _normalize_name(name) in _list_names(setting.hall_number)]
    matches = matches or [setting for setting in settings if str(setting.number) == number]
    choice = {"S": "1", "Z": "2"}.get(choice.upper(), choice.upper())
    return [setting for setting in matches if choice and setting.choice.upper().startswith(choice)] or matches


@cache
def _list_names(hall_number: int) -> set[str]:
    """Return a setting's normalised Hermann-Mauguin symbols: short, full and obsolete."""
    setting = _load_settings()[hall_number - 1]
    name = setting.international.rpartition("=")[2].strip()
    names = {name, setting.international_full}
    if 3 <= setting.number <= 15:  # monoclinic: P 1 2_1/n 1 is P2_1/n
        names.add(" ".join(token for token in name.split() if token != "1"))
    if setting.number >= 200:  # cubic: Fm-3m was Fm3m
        names.add(name.replace("-3", "3"))
    if "e" in name:  # the double glide plane: Cmce was Cmca
        names |= {name.replace("e", glide) for glide in "abc"}
    return {_normalize_name(spelling) for spelling in names}


@cache
def _load_settings() -> list[Any]:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about its error-handling mode
        return [spglib.get_spacegroup_type(number) for number in range(1, HALL_NUMBER_COUNT + 1)]


def _load_operations(hall_number: int) -> NDArray:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        symmetry: Any = spglib.get_symmetry_from_database(hall_number)
    return np.concatenate([symmetry["rotations"], symmetry["translations"][:, :, None]], axis=2)


def _preserves_metric(operations: NDArray, cell: NDArray) -> bool:
    metric, rotations = cell @ cell.T, operations[:, :, :3]
    lengths = np.sqrt(np.diag(metric))
    change = rotations.transpose(0, 2, 1) @ metric @ rotations - metric
    return bool((np.abs(change) <= METRIC_TOLERANCE * np.outer(lengths, lengths)).all())
