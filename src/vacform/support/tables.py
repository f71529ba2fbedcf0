"""Rows of values as a Markdown table, which is also readable in a terminal, or as a CSV file."""

import csv
import os
from collections.abc import Mapping, Sequence
from typing import Any

from vacform.support.files import atomic_write


def format_table(rows: Sequence[Mapping[str, Any]], digits: int = 4) -> str:
    """Return a Markdown table with one column for each key. A missing value, None or NaN gives an empty cell."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[_format_cell(name, digits) for name in names]]
    cells += [[_format_cell(row.get(name), digits) for name in names] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * (width - 1) + ":" for width in widths])
    return "\n".join(f"| {' | '.join(map(str.rjust, line, widths, strict=True))} |" for line in cells)


def _format_cell(value: Any, digits: int) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        return f"{value + 0:.{digits}f}" if abs(value) < 1e6 else f"{value:.{digits}g}"
    return " ".join(str(value).split()).replace("|", "\\|")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def write_csv(path: str | os.PathLike[str], rows: Sequence[Mapping[str, Any]]) -> None:
    """Write `rows` atomically, under a header of the first row's keys. Strings stay text in a spreadsheet."""
    names = list(rows[0])
    lines: list[list[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
    with atomic_write(path) as temporary, temporary.open("w", newline="", encoding="utf-8", errors="replace") as file:
        csv.writer(file).writerows(
            [escape_formula(value) if isinstance(value, str) else value for value in line] for line in lines
        )
