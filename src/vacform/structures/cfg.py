"""AtomEye's CFG, standard and extended (`dump cfg`). ASE's reader drops auxiliary columns and the length scale."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from vacform.errors import VacformError
from vacform.structures.elements import ElementList, resolve_names
from vacform.structures.frame import Frame, build_atoms, sort_by_id
from vacform.structures.text import Lines, TruncatedFileError, is_number, parse_float

SCALED = ["xs", "ys", "zs"]
VELOCITIES = ["vxs", "vys", "vzs"]
LAMMPS_UNWRAP_SCALE = 10
MIN_ATOMIC_VOLUME = 1.0  # Å³; a lower bound for any solid

Header = dict[str, list[str]]  # the tokens after each key's `=`; keys are in lower case, without spaces


def read_cfg(lines: Lines, elements: ElementList) -> Iterator[Frame]:
    while lines.peek() is not None:
        header = _read_header(lines)
        atom_count = lines.parse_atom_count(header["numberofparticles"])
        cell = _get_matrix(lines, header, "H0", None)
        if _get_matrix(lines, header, "eta", np.zeros((3, 3))).any():
            raise lines.make_error("a nonzero strain eta is not supported: apply it to H0")
        is_unwrapped = _is_lammps_unwrapped(header, cell, atom_count)
        scale = 1.0 if is_unwrapped else _get_number(lines, header, "A", 1.0)
        cell = scale * cell @ _get_matrix(lines, header, "Transform", np.eye(3))

        names = SCALED + ([] if ".no_velocity." in header else VELOCITIES)
        names += [tokens[0] for key, tokens in header.items() if key.startswith("auxiliary[") and tokens]
        types: dict[str, type] = {"mass": float, "element": str}
        for index, name in enumerate(names):
            types[name if name not in types else f"{name}_{index + 1}"] = int if name in ("id", "type") else float
        source = lines
        if "entry_count" in header:
            source = Lines(_expand_rows(lines))
            source.line_number, source.frame_count = lines.line_number, lines.frame_count
        columns = sort_by_id(source.read_table(atom_count, types))
        numbers = resolve_names(columns.pop("element"), elements, columns.get("type"), columns["mass"])
        fractions = np.column_stack([columns.pop(name) for name in SCALED])
        if is_unwrapped:
            fractions = (fractions - 0.5) * LAMMPS_UNWRAP_SCALE + 0.5
        yield Frame(build_atoms(numbers, fractions @ cell, cell, True, columns, {}))


def _is_lammps_unwrapped(header: Header, cell: NDArray, atom_count: int) -> bool:
    """Detect `xsu ysu zsu`: LAMMPS then writes `A = 10` and scales the coordinates about 0.5, but H0 is the true cell.

    Other programs format the numbers differently, or have an H0 whose volume per atom is below MIN_ATOMIC_VOLUME.
    """
    return (
        header.get("a", [])[:1] == [str(LAMMPS_UNWRAP_SCALE)]
        and header["h0(1,2)"][0] == "0"
        and ".no_velocity." in header
        and not np.triu(cell, 1).any()
        and np.diag(cell).prod() >= MIN_ATOMIC_VOLUME * atom_count
    )


def _read_header(lines: Lines) -> Header:
    header = {}
    while (line := lines.peek()) is not None and ("=" in line.partition("#")[0] or line.upper().startswith(".NO_VEL")):
        key, _, value = lines.read_line("the header").partition("#")[0].partition("=")
        header[re.sub(r"\s", "", key).lower()] = value.split()
    if "numberofparticles" not in header:
        line = lines.read_line("the header")
        raise lines.make_error(
            f"expected 'Number of particles = N', got {line[:80]!r}; check the previous frame's atom count",
            may_be_truncated=line[0].isalpha(),
        )
    is_incomplete = line is None or (len(lines.look_ahead(2)) == 1 and not is_number(line.split()[0]))
    if is_incomplete and header["numberofparticles"] != ["0"]:
        raise TruncatedFileError(
            f"the file is truncated: it ends after line {lines.line_number}, before the first atom"
        )
    return header


def _get_number(lines: Lines, header: Header, key: str, default: float | None) -> float:
    if key.lower() in header:
        return lines.parse_tokens(header[key.lower()], parse_float, 1, f"a number for {key} in the header above")[0]
    if default is None:
        raise VacformError(f"the header is missing the required key {key}")
    return default


def _get_matrix(lines: Lines, header: Header, name: str, default: NDArray | None) -> NDArray:
    keys = [f"{name}({row + 1},{column + 1})" for row, column in np.ndindex(3, 3)]
    defaults = [None] * 9 if default is None else default.ravel().tolist()
    return np.reshape([_get_number(lines, header, *entry) for entry in zip(keys, defaults, strict=True)], (3, 3))


def _expand_rows(lines: Lines) -> Iterator[str]:
    """Yield rows in the standard layout. Extended CFG has the mass and element on separate lines before the rows."""
    mass, element = "", ""
    while True:
        previous_number = lines.line_number
        line = lines.peek()
        yield from [""] * (lines.line_number - previous_number)  # blank lines keep the line numbers correct
        if line is None:
            return
        tokens = lines.read_line("an atom").partition("#")[0].split()
        if len(tokens) > 1:
            yield type(lines.last_line)(f"{mass} {element} {lines.last_line}")  # preserves UnterminatedLine
            continue
        if is_number(tokens[0]) and (element or not mass):
            mass, element = tokens[0], ""
        else:
            element = tokens[0]
        yield ""
