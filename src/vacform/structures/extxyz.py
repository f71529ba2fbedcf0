"""Extended and plain XYZ."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vacform.errors import VacformError
from vacform.structures.elements import (
    SYMBOLS,
    ElementList,
    check_agreement,
    resolve_names,
    resolve_types,
    resolve_untyped_atoms,
)
from vacform.structures.frame import Columns, Frame, build_atoms
from vacform.structures.key_values import parse_key_values
from vacform.structures.text import Lines, is_number

COLUMN_TYPES: dict[str, type] = {"R": float, "I": int, "S": str, "L": str}
MAX_COLUMNS = 100_000
PROPERTY = r"([^:]+):([RISLrisl]):([1-9]\d{0,3})"
KEYWORD = re.compile(r'\b(lattice|properties|pbc)"?\s*=', re.IGNORECASE)
BOOLEANS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}
# Accepted names of the interpreted columns, in lower case.
COLUMN_ALIASES = {"pos": ("pos", "position", "positions"), "species": ("species", "element", "symbol", "symbols")}


def read_xyz(lines: Lines, elements: ElementList) -> Iterator[Frame]:
    while True:
        follows_blank_line = not "".join(lines.look_ahead(1)).strip()
        if lines.peek() is None:
            return
        tokens = lines.read_line("the number of atoms").partition("#")[0].split()
        is_prose = not is_number(tokens[0]) and not all(map(is_number, [*tokens[1:4], ""][:3]))
        if lines.frame_count and follows_blank_line and is_prose:
            warnings.warn(
                f"the frames end before line {lines.line_number}; the remaining text is ignored", stacklevel=2
            )
            return
        if len(tokens) > 1:
            raise lines.make_error(
                f"expected the number of atoms, got {' '.join(tokens)[:80]!r}; check the previous frame's atom count",
                may_be_truncated=False,
            )
        atom_count = lines.parse_atom_count(tokens)
        comment = lines.read_line("the comment line")
        info = parse_key_values(comment) if KEYWORD.search(comment) else {"comment": comment} if comment else {}
        cell, pbc = _pop_cell(lines, info)
        arrays = _read_arrays(lines, atom_count, info.pop("Properties", None))
        if "pos" not in arrays or arrays["pos"].shape[1:] != (3,) or arrays["pos"].dtype.kind not in "fi":
            raise VacformError(f"Properties must include pos:R:3, got {', '.join(arrays)[:200]}")
        positions, numbers = arrays.pop("pos"), _pop_numbers(arrays, atom_count, elements)
        yield Frame(build_atoms(numbers, positions, cell, pbc, arrays, info))


def _pop_cell(lines: Lines, info: dict[str, Any]) -> tuple[NDArray, NDArray]:
    flags_text = info.pop("pbc", "T" if "Lattice" in info else "F")
    tokens = re.findall(r"true|false|[^\s,.[\]{}]", flags_text.lower())
    if len(tokens) not in (1, 3) or not set(tokens) <= BOOLEANS.keys():
        raise lines.make_error(f'pbc must have the form "T T F", got {flags_text[:80]!r}')
    value = info.pop("Lattice", np.zeros(9))
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "if" or value.shape not in ((9,), (3, 3), (3,)):
        raise lines.make_error(f"Lattice must be 9 numbers in double quotes, got {str(value)[:120]!r}")
    cell = np.diag(value) if value.size == 3 else value.reshape(3, 3)
    return cell.astype(float), np.broadcast_to([BOOLEANS[token] for token in tokens], 3)


def _read_arrays(lines: Lines, atom_count: int, properties: str | None) -> Columns:
    if properties is None:
        first_row = (lines.peek() or "").partition("#")[0].split() if atom_count else []
        properties = "species:S:1:pos:R:3" + "".join(
            f":column_{number}:{'R' if is_number(token) else 'S'}:1" for number, token in enumerate(first_row[4:], 5)
        )
    properties = properties.strip()
    if not re.fullmatch(f"{PROPERTY}(:{PROPERTY})*:?", properties):
        raise lines.make_error(f"Properties must have the form species:S:1:pos:R:3, got {properties[:80]!r}")
    fields = [(name, code.upper(), int(size)) for name, code, size in re.findall(f":?{PROPERTY}", properties)]
    if (width := sum(size for *_, size in fields)) > MAX_COLUMNS:
        raise lines.make_error(f"Properties has {width:,} columns, but the limit is {MAX_COLUMNS:,}")
    components = {
        name: [name] if size == 1 else [f"{name}[{index + 1}]" for index in range(size)] for name, _, size in fields
    }
    types = {component: COLUMN_TYPES[code] for name, code, _ in fields for component in components[name]}
    if len(components) < len(fields) or len(types) < width:
        raise lines.make_error(f"Properties has a duplicate column name: {properties[:120]}")
    columns = lines.read_table(atom_count, types, quoted=True)
    arrays = {}
    for name, code, size in fields:
        values = columns[name] if size == 1 else np.column_stack([columns[key] for key in components[name]])
        arrays[name] = _parse_booleans(name, values) if code == "L" else values
    for standard_name, aliases in (COLUMN_ALIASES | {"type": ("type",)}).items():
        if standard_name not in arrays and (alias := next((key for key in arrays if key.lower() in aliases), None)):
            arrays[standard_name] = arrays.pop(alias)
    return arrays


def _parse_booleans(name: str, values: NDArray) -> NDArray:
    distinct, rows = np.unique(values, return_inverse=True)
    tokens = [token.strip(".").lower() for token in distinct.tolist()]
    if invalid := [token for token in tokens if token not in BOOLEANS]:
        raise VacformError(f"the column {name} must contain T or F, got {invalid[0][:40]!r}")
    return np.array([BOOLEANS[token] for token in tokens], bool)[rows].reshape(values.shape)


def _pop_numbers(arrays: Columns, atom_count: int, elements: ElementList) -> NDArray:
    def has_scalar(name: str, dtype_kinds: str) -> bool:
        return name in arrays and arrays[name].ndim == 1 and arrays[name].dtype.kind in dtype_kinds

    if has_scalar("species", "Ui"):
        types = arrays["type"] if has_scalar("type", "i") and (arrays["type"] > 0).all() else None
        species = arrays.pop("species").astype(str)
        if has_scalar("Z", "i") and np.strings.isdecimal(species).all():
            species = SYMBOLS[arrays["Z"].clip(0, len(SYMBOLS) - 1)]
        numbers = resolve_names(species, elements, types)
        if has_scalar("Z", "i") and (differs := (arrays["Z"] != numbers) & (numbers > 0)).any():
            row = differs.argmax()
            raise VacformError(
                f"atom {row + 1} has species {species[row]} but Z = {arrays['Z'][row]}: correct one of them"
            )
        return numbers
    for name in ("Z", "z", "numbers"):
        if has_scalar(name, "i") and ((arrays[name] >= 0) & (arrays[name] < len(SYMBOLS))).all():
            check_agreement(arrays[name], elements)
            return arrays.pop(name)
    if has_scalar("type", "U"):
        return resolve_names(arrays["type"], elements)
    if has_scalar("type", "i"):
        return resolve_types(arrays["type"], elements)
    if elements and not {"species", "Z", "type"} & arrays.keys():
        return resolve_untyped_atoms(atom_count, elements, None)
    raise VacformError("Properties must include species:S:1, Z:I:1 (atomic numbers) or type:I:1")
