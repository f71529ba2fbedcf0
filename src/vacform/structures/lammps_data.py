"""LAMMPS data files, from `write_data` and compatible writers."""

import re
from collections.abc import Iterator

import numpy as np
from ase.data import atomic_masses
from numpy.typing import NDArray

from vacform.errors import VacformError
from vacform.structures.elements import ElementList, get_atomic_number, resolve_types
from vacform.structures.frame import Columns, Frame, build_atoms, sort_by_id
from vacform.structures.lammps_box import build_restricted_cell, check_units, make_origin_info
from vacform.structures.text import Lines, is_number, parse_float, parse_integer

STYLES = {
    "atomic": "id type x y z",
    "charge": "id type q x y z",
    "molecular": "id mol type x y z",
    "bond": "id mol type x y z",
    "angle": "id mol type x y z",
    "full": "id mol type q x y z",
    "sphere": "id type diameter density x y z",
    "ellipsoid": "id type ellipsoidflag density x y z",
    "dipole": "id type q x y z mux muy muz",
    "spin": "id type x y z spx spy spz sp",
    "hybrid": "id type x y z",
}
INFERRED_STYLES = ("atomic", "charge", "molecular", "full", "sphere")
IMAGE_FLAGS = ["ix", "iy", "iz"]
SECTION = re.compile(r"Atoms|Velocities|Masses|Bonds|Angles|Dihedrals|Impropers|\w+ Coeffs|\w+ Type Labels")

Header = dict[str, list[float]]


def read_data(lines: Lines, elements: ElementList) -> Iterator[Frame]:
    if units := re.search(r"\bunits = (\w+)", lines.read_line("a title")):
        check_units(lines, units[1])
    header = _read_header(lines)
    atom_count, type_count = (_get_count(header, key) for key in ("atoms", "atom types"))
    if elements is not None and len(elements) > type_count:
        raise VacformError(f"the file has {type_count} atom types, but --elements names {len(elements)}")
    cell, origin = _build_box(lines, header)

    sections: dict[str, Columns] = {}
    labels: dict[str, int] = {}
    mass_rows: list[tuple[str, float, str]] = []
    while lines.peek() is not None:
        tokens, comment = _split_comment(lines.read_line("a section"))
        name = " ".join(tokens)
        if is_number(tokens[0]):
            raise lines.make_error(f"expected a section name, got {name[:80]!r}; check the counts in the header")
        if name in sections:
            raise lines.make_error(f"duplicate {name} section; expected one structure per data file")
        if name == "Atoms":
            # Spheres have per-atom masses and no bonds.
            allows_sphere = not mass_rows and not any(header.get("bonds", ()))
            sections[name] = _read_atoms(lines, atom_count, comment.lower(), type_count, labels, allows_sphere)
        elif name == "Velocities":
            sections[name] = _read_velocities(lines, atom_count)
        elif name == "Masses":
            for tokens, comment in _read_rows(lines):
                mass_rows.append((tokens[0], lines.parse_tokens(tokens[1:], parse_float, 1, "a mass")[0], comment))
        elif name == "Atom Type Labels":
            for tokens, _ in _read_rows(lines):
                label = lines.parse_tokens(tokens, str, 2, "a type and its label")[1]
                (labels[label],) = lines.parse_tokens(tokens, parse_integer, 1, "a type and its label")
                if not 1 <= labels[label] <= type_count:
                    raise lines.make_error(f"expected a type from 1 to {type_count}, got {tokens[0][:40]}")
        else:
            _skip_rows(lines)
    if "Atoms" not in sections:
        raise VacformError("the data file has no Atoms section")

    columns = sections["Atoms"]
    columns["type"] = _parse_types(columns["type"], labels, type_count)
    if velocities := sections.get("Velocities"):
        if not np.array_equal(velocities["id"], columns["id"]):
            raise VacformError("the Velocities and Atoms sections list different atom IDs")
        columns |= velocities
    numbers = resolve_types(columns["type"], elements, *_get_type_names_and_masses(labels, mass_rows))
    positions = np.column_stack([columns.pop(axis) for axis in "xyz"])
    atoms = build_atoms(numbers, positions, cell, True, columns, make_origin_info(origin))
    yield Frame(atoms, is_triclinic="xy xz yz" in header or "avec" in header)


def _split_comment(line: str) -> tuple[list[str], str]:
    """Return a line's tokens and the first token of its comment."""
    text, _, comment = line.partition("#")
    return text.split(), next(iter(re.findall(r"\w+", comment)), "")


def _read_rows(lines: Lines) -> Iterator[tuple[list[str], str]]:
    """Yield the rows of a section. A row may begin with a type label, so only a known section name ends it."""
    while (line := lines.peek()) is not None and not SECTION.fullmatch(" ".join(_split_comment(line)[0])):
        tokens, comment = _split_comment(lines.read_line("a row"))
        if len(tokens) == 1:  # the name of a section that a fix defines
            _skip_rows(lines)
            return
        yield tokens, comment


def _skip_rows(lines: Lines) -> None:
    while (line := lines.peek()) is not None and not SECTION.fullmatch(" ".join(line.partition("#")[0].split())):
        lines.read_line("a row")


def _read_header(lines: Lines) -> Header:
    header = {}
    while (line := lines.peek()) is not None and not line[0].isalpha():
        tokens, _ = _split_comment(lines.read_line("the header"))
        size = next((index for index, token in enumerate(tokens) if not is_number(token)), 0)
        if not size or not all(token.isalpha() for token in tokens[size:]):
            raise lines.make_error(f"expected numbers and then a keyword, as in '0 10 xlo xhi', got {line[:80]!r}")
        header[" ".join(tokens[size:]).lower()] = [parse_float(token) for token in tokens[:size]]
    return header


def _get_values(header: Header, key: str, size: int) -> list[float]:
    if len(header.get(key, ())) != size:
        raise VacformError(f"expected a header line with {size} number{'s' * (size > 1)} and then {key!r}")
    return header[key]


def _get_count(header: Header, key: str) -> int:
    (value,) = _get_values(header, key, 1)
    if not (0 <= value < 2**63 and value.is_integer()):
        raise VacformError(f"the number of {key} must be a non-negative integer, got {value:g}")
    return int(value)


def _build_box(lines: Lines, header: Header) -> tuple[NDArray, NDArray]:
    header = {"abc origin": [0.0] * 3, "xy xz yz": [0.0] * 3} | header
    if "avec" in header:
        rows = np.array([_get_values(header, key, 3) for key in ("avec", "bvec", "cvec", "abc origin")])
        return rows[:3], rows[3]
    low, high = np.array([_get_values(header, f"{axis}lo {axis}hi", 2) for axis in "xyz"]).T
    return build_restricted_cell(lines, low, high, np.array(_get_values(header, "xy xz yz", 3))), low


def _peek_row(lines: Lines) -> list[str]:
    return _split_comment(lines.peek() or "")[0]


def _list_columns(style: str, width: int) -> list[str]:
    names = STYLES[style].split()
    if style == "hybrid":
        return names + [f"column_{index + 1}" for index in range(len(names), width)]
    return names + IMAGE_FLAGS * (width == len(names) + 3)


def _read_atoms(
    lines: Lines, atom_count: int, style: str, type_count: int, labels: dict[str, int], allows_sphere: bool
) -> Columns:
    row = _peek_row(lines)
    styles = [style] if style in STYLES else ["atomic"]
    if style not in STYLES and atom_count and row:
        styles = [candidate for candidate in INFERRED_STYLES if allows_sphere or candidate != "sphere"]
        styles = [
            candidate for candidate in styles if _is_valid_style(candidate, np.array([row]).T, type_count, labels)
        ]
        if not styles:
            raise _make_style_error(row, list(STYLES))
    names = _list_columns(styles[0], len(row))
    types: dict[str, type] = {name: int if name in ("id", "mol", *IMAGE_FLAGS) else float for name in names}
    types["type"] = str if labels else int
    if len(styles) == 1:
        return sort_by_id(lines.read_table(atom_count, types))

    # The candidates differ only between the ID and the position. Read that as text, and test each on every row.
    types |= dict.fromkeys(names[1 : names.index("x")], str)
    values = list(lines.read_table(atom_count, types).values())
    valid_styles = [candidate for candidate in styles if _is_valid_style(candidate, values, type_count, labels)]
    type_columns = [values[STYLES[candidate].split().index("type")] for candidate in valid_styles]
    if not valid_styles or not all(np.array_equal(column, type_columns[0]) for column in type_columns):
        raise _make_style_error(row, valid_styles or styles)
    columns = dict(zip(_list_columns(valid_styles[0], len(row)), values, strict=True))
    for name in columns.keys() & {"mol", "q", "diameter", "density"}:
        columns[name] = _parse_reals(columns[name]).astype(int if name == "mol" else float)
    return sort_by_id(columns)


def _parse_reals(tokens: NDArray) -> NDArray:
    """Parse `tokens` as floats, with NaN for non-numeric ones."""
    distinct, rows = np.unique(tokens, return_inverse=True)
    return np.array([parse_float(token) if is_number(token) else np.nan for token in distinct.tolist()])[rows]


def _is_valid_style(style: str, values: list[NDArray] | NDArray, type_count: int, labels: dict[str, int]) -> bool:
    """Whether these columns are plausible in an atom style. Those between the ID and the position must be text."""
    names = _list_columns(style, len(values))
    if len(names) != len(values):
        return False
    columns = dict(zip(names, values, strict=True))
    for name in columns.keys() & {"mol", *IMAGE_FLAGS}:
        if columns[name].dtype.kind == "U" and not np.strings.isdecimal(np.strings.lstrip(columns[name], "+-")).all():
            return False
    for token in np.unique(columns["type"]).tolist():
        if token not in labels and not (token.isdecimal() and len(token) < 10 and 1 <= int(token) <= type_count):
            return False
    if "density" in columns:
        return bool((_parse_reals(columns["diameter"]) >= 0).all() and (_parse_reals(columns["density"]) > 0).all())
    if style == "charge" and np.strings.isdecimal(columns["q"]).all():  # formal charges are constant within a type
        return len(np.unique(np.column_stack([columns["type"], columns["q"]]), axis=0)) == len(set(columns["type"]))
    return "q" not in columns or bool(np.isfinite(_parse_reals(columns["q"])).all())


def _make_style_error(row: list[str], styles: list[str]) -> VacformError:
    return VacformError(
        f"cannot infer the atom style from rows such as {' '.join(row)[:80]!r}: "
        f"write 'Atoms # STYLE' above them, with one of {', '.join(styles)}"
    )


def _read_velocities(lines: Lines, atom_count: int) -> Columns:
    extra = [f"velocity_{index + 1}" for index in range(4, len(_peek_row(lines)))]
    return sort_by_id(lines.read_table(atom_count, {"id": int} | dict.fromkeys(["vx", "vy", "vz", *extra], float)))


def _parse_type(token: str, labels: dict[str, int]) -> int:
    if token not in labels and not (token.isdecimal() and len(token) < 10):
        raise VacformError(f"the atom type {token!r} is neither a number nor in the Atom Type Labels section")
    return labels[token] if token in labels else int(token)


def _parse_types(types: NDArray, labels: dict[str, int], type_count: int) -> NDArray:
    if types.dtype.kind == "U":
        distinct, rows = np.unique(types, return_inverse=True)
        types = np.array([_parse_type(token, labels) for token in distinct.tolist()], int)[rows]
    if types.max(initial=0) > type_count:
        raise VacformError(f"an atom has type {types.max()}, but the header declares {type_count} atom types")
    return types


def _get_type_names_and_masses(
    labels: dict[str, int], mass_rows: list[tuple[str, float, str]]
) -> tuple[dict[int, str], dict[int, float]]:
    """Return names and masses by type. Names come from type labels, else from the comments in the Masses section.

    A comment in lower case may be prose ("in amu"), so it is used only if the mass matches that element.
    """
    names = {
        _parse_type(token, labels): comment
        for token, mass, comment in mass_rows
        if comment[:1].isupper() or abs(atomic_masses[get_atomic_number(comment) or 0] - mass) < 1
    }
    names |= {atom_type: label for label, atom_type in labels.items() if get_atomic_number(label) is not None}
    return names, {_parse_type(token, labels): mass for token, mass, _ in mass_rows}
