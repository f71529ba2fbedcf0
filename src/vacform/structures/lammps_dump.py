"""LAMMPS's text dumps (`dump atom` and `dump custom`)."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from vacform.errors import VacformError
from vacform.structures.elements import ElementList, resolve_names, resolve_types, resolve_untyped_atoms
from vacform.structures.frame import Columns, Frame, build_atoms, sort_by_id
from vacform.structures.lammps_box import Box, check_units, make_origin_info, read_dump_box
from vacform.structures.text import Lines, TruncatedFileError, is_number, parse_float, parse_integer

INTEGER_COLUMNS = {"id", "type", "mol", "proc", "procp1", "ix", "iy", "iz"}
LABEL_COLUMNS = ("element", "typelabel")
POSITION_SUFFIXES = ("", "u", "s", "su")  # x, xu, xs, xsu: the order of preference
POSITION_COLUMNS = {axis + suffix for axis in "xyz" for suffix in POSITION_SUFFIXES}
STANDARD_COLUMNS = {*INTEGER_COLUMNS, *LABEL_COLUMNS, *POSITION_COLUMNS, "mass"}
# ASE keeps only columns with LAMMPS's prefixes, so output dumps repeat each vacancy_* column with a prefix.
ALIAS_PREFIXES = ("d_vacancy_", "i_vacancy_")


def read_dump(lines: Lines, elements: ElementList) -> Iterator[Frame]:
    info: dict = {}
    atom_count, box = None, None
    while lines.peek() is not None:
        line = lines.read_line("an ITEM: line")
        tokens = line.replace(":", ": ", 1).split()
        item = " ".join(tokens).upper()
        if item.startswith("ITEM: TIMESTEP"):
            tokens = lines.read_content("the time step").split()
            (info["timestep"],) = lines.parse_tokens(tokens, parse_integer, 1, "the time step")
        elif item == "ITEM: TIME":
            (info["time"],) = lines.parse_tokens(lines.read_content("the time").split(), parse_float, 1, "the time")
        elif item == "ITEM: UNITS":
            info["units"] = lines.read_content("the unit style")
            check_units(lines, info["units"])
        elif item == "ITEM: NUMBER OF ATOMS":
            atom_count = lines.parse_atom_count(lines.read_content("the number of atoms").split())
        elif item.startswith("ITEM: BOX BOUNDS"):
            box = read_dump_box(lines, item.lower().split()[3:])
        elif item.startswith("ITEM: ATOMS"):
            if atom_count is None or box is None:
                raise lines.make_error("ITEM: NUMBER OF ATOMS and ITEM: BOX BOUNDS must come before ITEM: ATOMS")
            yield _build_frame(_read_columns(lines, tokens[2:], atom_count), box, info, elements)
            info, atom_count, box = {}, None, None
        elif item.startswith("ITEM: ") and not item.startswith(("ITEM: NUMBER OF", "ITEM: DIMENSION")) and lines.peek():
            while (following := lines.peek()) and not following.upper().startswith("ITEM:"):  # an unknown item
                lines.read_line("an item's value")
        else:
            is_row = is_number(tokens[0])
            raise lines.make_error(
                f"expected an ITEM: line of a per-atom dump, got {line[:80]!r}"
                + ("; check the frame's atom count" if is_row else ""),
                may_be_truncated=not is_row,
            )
    if info or atom_count is not None or box is not None:
        raise TruncatedFileError("the file is truncated: it ends inside a frame header")


def _read_columns(lines: Lines, names: list[str], atom_count: int) -> Columns:
    if not names:
        raise lines.make_error("ITEM: ATOMS has no column names: add them, such as id type xs ys zs")
    names = [name.lower() if name.lower() in STANDARD_COLUMNS and name.lower() not in names else name for name in names]
    first_row = (lines.peek() or "").split() if atom_count else []
    types: dict[str, type] = {}
    for index, name in enumerate(names):
        while name in types:  # LAMMPS lets a column be requested twice
            name += f"_{index + 1}"
        is_text = index < len(first_row) and not is_number(first_row[index]) and name not in {"id", *POSITION_COLUMNS}
        is_integer = name in INTEGER_COLUMNS
        types[name] = str if is_text or name in LABEL_COLUMNS else int if is_integer else float
    if "vacancy_answered" in types:
        types["vacancy_answered"] = int
    columns = lines.read_table(atom_count, types)
    aliases = {name for name in types if name.startswith(ALIAS_PREFIXES) and name[2:] in types}
    return sort_by_id({name: values for name, values in columns.items() if name not in aliases})


def _build_frame(columns: Columns, box: Box, info: dict, elements: ElementList) -> Frame:
    positions = _compute_positions(columns, box)
    numbers = _resolve_elements(columns, len(positions), elements)
    other_columns = {name: values for name, values in columns.items() if name not in ("x", "y", "z")}
    pbc = np.array([flags == "pp" for flags in box.boundary])
    info = info | make_origin_info(box.origin) | ({} if pbc.all() else {"boundary": " ".join(box.boundary)})
    atoms = build_atoms(numbers, positions, box.cell, pbc, other_columns, info)
    return Frame(atoms, tuple(columns), is_triclinic=box.is_triclinic)


def _compute_positions(columns: Columns, box: Box) -> NDArray:
    available = [[suffix for suffix in POSITION_SUFFIXES if axis + suffix in columns] for axis in "xyz"]
    if not all(available):
        raise VacformError(
            f"expected the columns x y z, xu yu zu, xs ys zs or xsu ysu zsu, got {' '.join(columns)[:200]}"
        )
    common = [suffix for suffix in available[0] if suffix in available[1] and suffix in available[2]]
    suffixes = common[:1] * 3 or [options[0] for options in available]
    names = [axis + suffix for axis, suffix in zip("xyz", suffixes, strict=True)]
    values = np.column_stack([columns[name] for name in names])
    if common and "s" not in common[0]:
        return values
    is_scaled, is_unwrapped = (np.array([letter in suffix for suffix in suffixes]) for letter in "su")
    # In a tilted box, wrapping along one vector also shifts the Cartesian coordinates on other axes.
    is_periodic = np.array([flags == "pp" for flags in box.boundary])
    if ((box.cell != 0) & is_periodic[:, None] & ~is_scaled & (is_unwrapped[:, None] != is_unwrapped)).any():
        raise VacformError(
            f"in a tilted box, {' '.join(names)} do not determine the positions: dump x y z, or xu yu zu"
        )
    if not is_scaled.any():
        return values
    if not is_scaled.all():  # each column is one linear equation in the fractional coordinates
        equations = np.where(is_scaled, np.eye(3), box.cell)
        if not abs(np.linalg.det(equations)) > 0:
            raise VacformError(f"in this box, {' '.join(names)} do not determine the positions: dump x y z")
        values = (values - box.origin * ~is_scaled) @ np.linalg.inv(equations)
    return (values @ box.cell + box.origin).round(10)  # digits past 1e-10 Å are round-off, and are slow to format


def _resolve_elements(columns: Columns, atom_count: int, elements: ElementList) -> NDArray:
    types = columns["type"] if "type" in columns and columns["type"].dtype.kind == "i" else None
    masses = columns["mass"] if "mass" in columns and columns["mass"].dtype.kind == "f" else None
    labels = [columns[name] for name in (*LABEL_COLUMNS, "type") if name in columns and columns[name].dtype.kind == "U"]
    if labels and (len(labels) > 1 or types is None) and (labels[0] == "C").all() and (labels[1:] or elements):
        del labels[0]  # the placeholder that LAMMPS writes without `dump_modify element`
    if labels:
        return resolve_names(labels[0], elements, types, masses)
    if types is None:
        return resolve_untyped_atoms(atom_count, elements, masses)
    mass_of_type = {}
    if masses is not None:
        atom_types, first_rows = np.unique(types, return_index=True)
        mass_of_type = dict(zip(atom_types.tolist(), masses[first_rows].tolist(), strict=True))
    return resolve_types(types, elements, masses=mass_of_type)
