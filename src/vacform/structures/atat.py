"""ATAT structures (`bestsqs.out`, `str.out`): a coordinate system, the cell vectors, and one site per line."""

from collections.abc import Iterator

import numpy as np

from vacform.errors import VacformError
from vacform.structures.elements import PARTIAL_OCCUPANCY, ElementList, parse_element_label, resolve_groups
from vacform.structures.frame import Frame, build_atoms, build_cell_matrix
from vacform.structures.text import Lines, is_number, parse_float


def is_atat_header(content: list[str]) -> bool:
    """Whether `content` begins with a coordinate system (3 vectors, or 3 lengths and 3 angles), a cell and a site."""
    rows = [line.split() for line in content[:7]]
    widths = [6, 3, 3, 3] if len(rows[0]) == 6 else [3] * 6
    if [len(row) for row in rows[: len(widths)]] != widths or len(rows) <= len(widths):
        return False
    site = rows[len(widths)]
    numbers = [token for row in rows[: len(widths)] for token in row] + site[:3]
    return len(site) > 3 and all(map(is_number, numbers)) and site[3][0].isalpha()


def read_atat(lines: Lines, elements: ElementList) -> Iterator[Frame]:
    def read_numbers(count: int) -> list[float]:
        return lines.parse_tokens(lines.read_content("the cell").split(), parse_float, count, f"{count} numbers")

    if len((lines.peek() or "").split()) == 6:
        axes = build_cell_matrix(np.array(read_numbers(6)))
    else:
        axes = np.array([read_numbers(3) for _ in range(3)])
    cell = np.array([read_numbers(3) for _ in range(3)]) @ axes
    coordinates, names = [], []
    while lines.peek() is not None:
        tokens = lines.read_line("a site").split()
        coordinate = lines.parse_tokens(tokens, parse_float, 3, "three coordinates and an element")
        name = lines.parse_tokens(tokens, str, 4, "three coordinates and an element")[3].removesuffix("=1")
        if len(tokens) > 4 or "," in name or "=" in name:
            raise VacformError(f"line {lines.line_number}: {PARTIAL_OCCUPANCY}")
        if name.lower() != "vac":
            coordinates.append(coordinate)
            names.append(name)
    distinct, rows = np.unique(np.array(names, str), return_inverse=True)  # placeholders in alphabetical order
    numbers = resolve_groups(distinct.tolist(), [parse_element_label(name) for name in distinct], elements)
    yield Frame(build_atoms(np.array(numbers, int)[rows], np.reshape(coordinates, (-1, 3)) @ axes, cell, True, {}, {}))
