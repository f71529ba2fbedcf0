"""VASP's POSCAR, CONTCAR and XDATCAR, one frame at a time."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from ase import units
from numpy.typing import NDArray

from vacform.errors import VacformError
from vacform.structures.elements import PASS_ELEMENTS, ElementList, parse_element_label, resolve_groups
from vacform.structures.frame import Frame, build_atoms
from vacform.structures.text import NUMBER_PATTERN, Lines, TruncatedFileError, is_number, parse_float

HEADER_LINES = 7
MAX_SPEED = 0.1  # Å/fs; the median atom is far slower, and the median fractional coordinate is far larger
# Fixed-width output lets a minus sign touch the previous number. A comma is a separator unless it could be decimal.
_SEPARATOR = r"(?:\s+|(?=-)|\s*,(?:\s+|(?=[-+]?\d*\.)))"
_VECTOR = re.compile(rf"\s*{_SEPARATOR.join([f'({NUMBER_PATTERN})'] * 3)}(?:,?\s+|,?$|(?=[!#]))(.*)")
_FRAME_MARKER = re.compile(r"\s*(?:(?:direct|cartesian)\s+)?[ck]onfig", re.IGNORECASE)
_COORDINATE_MODE = re.compile(r"\s*(?:$|(?:d|dir\w*|c|k|[ck]art\w*)\b)", re.IGNORECASE)
_GRID_SIZE = re.compile(r"(?:\s*(?:[1-9]\d++|[2-9])\b){3}\s*")  # of CHGCAR and LOCPOT, which begin with a POSCAR


@dataclass(frozen=True)
class _Header:
    cell: NDArray
    scale: NDArray  # multiplies Cartesian coordinates
    names: list[str]  # empty in VASP 4's layout
    counts: list[int]


def is_vasp_header(head: list[str], *, strict: bool = True) -> bool:
    """Whether these lines begin a title, a scale factor, three vectors and, if `strict`, the species or counts."""
    if len(head) < 5 + strict or not _parse_scale_factors(head[1]):
        return False
    vectors = [_VECTOR.match(line) for line in head[2:5]]
    if not strict:
        return all(vectors)
    if not all(vector and not is_number(next(iter(vector[4].split()), "")) for vector in vectors):
        return False  # four numbers are an XYZ row with a numeric type
    return bool(_parse_counts(head[5]) or re.match(r"\s*[A-Za-z]", head[5]))


def read_vasp(lines: Lines, elements: ElementList) -> Iterator[Frame]:
    header, is_trajectory = _read_header(lines), False
    while True:
        while _is_next_header(lines):  # a variable-cell XDATCAR repeats it for each frame, and at a restart
            header = _read_header(lines)
        mode = lines.read_line("Direct or Cartesian")
        if has_flags := mode[:1] in ("s", "S"):
            mode = lines.read_line("Direct or Cartesian")
        if _VECTOR.match(mode):
            raise lines.make_error(f"expected Direct or Cartesian, got {mode[:80]!r}")
        is_trajectory = is_trajectory or bool(_FRAME_MARKER.match(mode))
        is_cartesian = mode[:1].lower() in ("c", "k") and not mode.lower().startswith(("config", "konfig"))
        coordinates, suffixes = _read_rows(lines, sum(header.counts))
        _reject_extra_row(lines, header)

        columns = {"move_mask": _parse_flags(suffixes)} if has_flags else {}
        numbers = _resolve_elements(header, suffixes, 3 * has_flags, elements)
        positions = coordinates * header.scale if is_cartesian else coordinates @ header.cell
        atoms = build_atoms(numbers, positions, header.cell, True, columns, {})
        if not is_trajectory and (velocities := _read_velocities(lines, coordinates)) is not None:
            atoms.set_velocities(velocities / units.fs)
        yield Frame(atoms, type_order=tuple(dict.fromkeys(numbers.tolist())))
        if not _find_next_frame(lines, header, is_trajectory or not mode or lines.frame_count > 1):
            return


def _split_tokens(line: str) -> list[str]:
    return re.split(r"[!#]", line, maxsplit=1)[0].split()


def _parse_scale_factors(line: str) -> list[float]:
    factors = [parse_float(token) for token in takewhile(is_number, _split_tokens(line))]
    return factors[:3] if len(factors) >= 3 else factors[:1]


def _parse_counts(line: str) -> list[int]:
    tokens = list(takewhile(is_number, _split_tokens(line.replace(", ", " "))))
    return [int(token) for token in tokens] if all(token.isdecimal() and len(token) < 16 for token in tokens) else []


def _is_next_header(lines: Lines) -> bool:
    head = lines.look_ahead(HEADER_LINES)
    if not is_vasp_header(head):
        return False
    # Four atoms' rows resemble three scale factors and the cell vectors.
    return not (
        _VECTOR.match(head[1])
        and any(candidate.match(head[0]) for candidate in (_VECTOR, _COORDINATE_MODE, _FRAME_MARKER))
    )


def _read_header(lines: Lines) -> _Header:
    lines.read_line("the title")
    scale = np.array(_parse_scale_factors(lines.read_line("the scale factor")))
    cell = np.array([_parse_vector(lines, lines.read_line("a cell vector"), "a cell vector")[0] for _ in range(3)])
    with np.errstate(all="ignore"):
        volume = abs(np.linalg.det(cell))
        if len(scale) == 1 and scale[0] < 0:  # a negative factor is the cell's volume
            scale = np.cbrt(-scale / volume)
    if not (len(scale) and volume > 0 and (scale > 0).all() and np.isfinite(scale).all()):
        raise lines.make_error(f"expected positive scale factors and a cell with a volume, got {scale}, {volume:g}")

    # VASP wraps both the names and the counts after 20 entries.
    names: list[str] = []
    while not (counts := _parse_counts(line := lines.read_content("the atom counts"))):
        if not line[0].isalpha() or _FRAME_MARKER.match(line):
            raise lines.make_error(f"expected the species or their atom counts, got {line[:80]!r}")
        names += _split_tokens(line.replace(",", " "))
    while (len(counts) < len(names) or (not names and len(counts) % 20 == 0)) and (
        continued := _parse_counts("".join(lines.look_ahead(1)))
    ):
        lines.read_line("the atom counts")
        counts += continued
    # Text may follow the names, but one more symbol means that a count is missing.
    if names and (len(names) < len(counts) or (names[len(counts) :] and parse_element_label(names[len(counts)]))):
        raise lines.make_error(f"the file names {len(names)} species, but has {len(counts)} atom counts")
    return _Header(cell * scale, scale, names[: len(counts)], counts)


def _parse_vector(lines: Lines, line: str, description: str) -> tuple[list[float], str]:
    """Return the first three numbers of `line` and the remaining text."""
    if not (match := _VECTOR.match(line)):
        raise lines.make_error(f"expected three numbers for {description}, got {line[:80]!r}")
    return [parse_float(token) for token in match.group(1, 2, 3)], match[4]


def _read_rows(lines: Lines, atom_count: int) -> tuple[NDArray, list[list[str]]]:
    """Return each atom's coordinates and trailing tokens."""
    if (table := lines.read_real_table(atom_count, 3)) is not None:
        return table, [[]] * atom_count
    rows, coordinates, suffixes = [], [], []
    for index in range(atom_count):
        if lines.peek() is None:
            raise TruncatedFileError(f"the file is truncated: it ends after {index} of {atom_count} atoms")
        rows.append(lines.read_line("an atom"))
        vector, suffix = _parse_vector(lines, rows[-1], f"atom {index + 1} of {atom_count}")
        coordinates.append(vector)
        suffixes.append(suffix.replace("!", " ").replace("#", " ").split())
    lines.check_last_number(rows)
    return np.reshape(coordinates, (-1, 3)), suffixes


def _reject_extra_row(lines: Lines, header: _Header) -> None:
    if _VECTOR.match("".join(lines.look_ahead(1))) and not _is_next_header(lines):
        raise VacformError(
            f"line {lines.line_number + 1}: more rows follow the {sum(header.counts)} atoms of the counts "
            f"{' '.join(map(str, header.counts))[:80]}: correct the counts, or delete the rows"
        )


def _parse_flags(suffixes: list[list[str]]) -> NDArray:
    """Parse the selective-dynamics flags: three Fortran logicals per atom. A missing flag is true."""
    flags = [[not token.lstrip(".").upper().startswith("F") for token in [*row, "T", "T", "T"][:3]] for row in suffixes]
    return np.array(flags, bool).reshape(-1, 3)


def _resolve_elements(header: _Header, suffixes: list[list[str]], label_index: int, elements: ElementList) -> NDArray:
    """Return atomic numbers from the species line, else (VASP 4) from a symbol after each row, else `elements`."""
    labels = [tokens[label_index] if len(tokens) > label_index else "" for tokens in suffixes]
    number_of_label = {label: parse_element_label(label) for label in set(labels)}
    row_numbers = [number_of_label[label] for label in labels]
    has_row_symbols = all(row_numbers)
    if header.names:
        groups = resolve_groups(header.names, [parse_element_label(name) for name in header.names], elements)
        numbers = np.repeat(groups, header.counts)
        if has_row_symbols and (numbers != row_numbers).any():
            index = int((numbers != row_numbers).argmax())
            warnings.warn(
                f"atom {index + 1} is labelled {labels[index]}, which contradicts the species line and the counts; "
                "as in VASP, the label is ignored",
                stacklevel=2,
            )
        return numbers
    if has_row_symbols:
        return np.array(resolve_groups(labels, row_numbers, elements), int)
    if elements is None or len(elements) != len(header.counts):
        raise VacformError(
            f"the file has {len(header.counts)} unnamed species: "
            f"{PASS_ELEMENTS} with {len(header.counts)} elements, in the order of the POTCAR"
        )
    return np.repeat(elements, header.counts)


def _look_ahead_rows(lines: Lines, max_count: int) -> NDArray:
    """Return the vectors after the next line, if that is blank or a coordinate mode. Nothing is consumed."""
    head = lines.look_ahead(1 + max_count)
    if len(head) < 2 or not _COORDINATE_MODE.match(head[0]) or _GRID_SIZE.fullmatch(head[1]) or _is_next_header(lines):
        return np.empty((0, 3))
    matches = takewhile(bool, map(_VECTOR.match, head[1:]))
    return np.reshape([[parse_float(token) for token in match.group(1, 2, 3)] for match in matches if match], (-1, 3))


def _read_velocities(lines: Lines, coordinates: NDArray) -> NDArray | None:
    """Consume a CONTCAR's velocities and MD state. Return the velocities if they are complete and Cartesian, in Å/fs.

    A blank line precedes both velocities and the frames of some XDATCARs, so only the values distinguish them.
    """
    if has_lattice_velocities := "".join(lines.look_ahead(1)).strip().lower().startswith("lattice vel"):
        for _ in range(8):
            lines.read_line("the lattice velocities and vectors")
    rows = _look_ahead_rows(lines, len(coordinates))
    if not len(rows):
        return None
    with np.errstate(all="ignore"):
        displacements = rows - coordinates[: len(rows)]
        median_displacement = np.median(np.linalg.norm(displacements - displacements.round(), axis=1))
        median_norm = np.median(np.linalg.norm(rows, axis=1))
    if not has_lattice_velocities and median_norm > min(MAX_SPEED, median_displacement):
        return None
    is_cartesian = lines.read_line("the velocities")[:1] not in ("d", "D")
    while (head := lines.look_ahead(1)) and not _is_next_header(lines) and not re.match(r"\s*[A-Za-z]", head[0]):
        lines.read_line("the MD state")
    return rows if is_cartesian and len(rows) == len(coordinates) else None


def _find_next_frame(lines: Lines, header: _Header, is_trajectory: bool) -> bool:
    """Skip to the next header or coordinate mode. Return False after the last structure."""
    atom_count = sum(header.counts)
    while head := lines.look_ahead(HEADER_LINES + 1):
        if _is_next_header(lines) or _FRAME_MARKER.match(head[0]):
            return True
        row_count = len(_look_ahead_rows(lines, atom_count))
        if row_count and (is_trajectory or row_count == atom_count):
            return True
        if _GRID_SIZE.fullmatch(head[0]):
            return False
        _reject_extra_row(lines, header)
        line = lines.read_line("a blank line or a comment")
        if is_trajectory and line and line[0] not in "#!":
            error = TruncatedFileError if len(head) <= HEADER_LINES else VacformError
            raise error(f"line {lines.line_number}: expected a frame or a complete header, got {line[:80]!r}")
    lines.peek()  # raises if the compressed stream is truncated
    return False
