"""Writing frames and their columns as extxyz, a LAMMPS dump or CSV."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from vacform.errors import VacformError
from vacform.structures.dump_columns import DumpColumns
from vacform.structures.elements import SYMBOLS
from vacform.structures.frame import Frame
from vacform.structures.key_values import format_key_values
from vacform.structures.lammps_box import build_dump_box, format_dump_box
from vacform.structures.reading import COMPRESSION
from vacform.structures.rows import flatten_arrays, format_rows, get_extra_arrays
from vacform.support.files import atomic_write
from vacform.support.tables import escape_formula

FORMATS = {".extxyz": "extxyz", ".xyz": "extxyz", ".dump": "dump", ".lammpstrj": "dump", ".csv": "csv"}
EXTXYZ_TYPE_CODES = {"f": "R", "i": "I", "u": "I", "b": "L"}


@contextmanager
def open_frame_writer(path: str | os.PathLike[str]) -> Iterator[FrameWriter]:
    """Open a structure file for writing. The file appears atomically when the `with` block succeeds.

    Args:
        path: The suffix selects the format (`.extxyz`, `.xyz`, `.dump`, `.lammpstrj`, `.csv`) and, optionally, the
            compression (`.gz`, `.bz2`, `.xz`, `.zst`).

    Yields:
        A callable that appends one `Frame`.
    """
    path = Path(path)
    compression = COMPRESSION.get(path.suffix.lower())
    uncompressed_path = path.with_suffix("") if compression else path
    file_format = FORMATS.get(
        uncompressed_path.suffix.lower(), "dump" if uncompressed_path.name.startswith("dump.") else None
    )
    if file_format is None:
        raise VacformError(
            f"cannot infer the format of {path.name!r}: expected one of the suffixes {', '.join(FORMATS)}, "
            f"optionally followed by {', '.join(COMPRESSION)}"
        )
    options = {"compresslevel": 1} if path.suffix.lower() == ".gz" else {}
    opener: Any = compression.open if compression else open
    with atomic_write(path) as temporary, opener(temporary, "wb", **options) as stream:
        yield FrameWriter(stream, file_format)


class FrameWriter:
    """Appends frames to a binary stream in one format."""

    def __init__(self, stream: BinaryIO, file_format: str) -> None:
        self._stream = stream
        self._write_frame = {"extxyz": self._write_extxyz, "dump": self._write_dump, "csv": self._write_csv}[
            file_format
        ]
        self._frame_index = 0
        self._csv_names: list[str] = []
        self._dump_columns = DumpColumns()

    def __call__(self, frame: Frame) -> None:
        self._write_frame(frame)
        self._frame_index += 1

    def get_assigned_types(self) -> list[str]:
        """Return the element of each dump atom type, or an empty list if the frames had a `type` column."""
        return list(SYMBOLS[self._dump_columns.type_order])

    def _write_extxyz(self, frame: Frame) -> None:
        atoms = frame.atoms
        arrays = {"species": SYMBOLS[atoms.numbers], "pos": atoms.positions}
        for name, values in get_extra_arrays(atoms).items():
            name = re.sub(r"[^\w.-]+", "_", name).rstrip("_")  # readers parse the brackets of c_stress[1] as quotes
            while name in arrays or name in ("", "numbers", "positions", "symbols"):
                name += "_"
            arrays[name] = values
        properties = ":".join(
            f"{name}:{EXTXYZ_TYPE_CODES.get(values.dtype.kind, 'S')}:{np.prod(values.shape[1:], dtype=int)}"
            for name, values in arrays.items()
        )
        # These come first, since OVITO searches the line for their names.
        keys: dict[str, Any] = {"Lattice": atoms.cell.array.ravel()} if atoms.cell.any() else {}
        keys |= {"Properties": properties, "pbc": atoms.pbc}
        keys |= {key: value for key, value in atoms.info.items() if key not in ("Lattice", "Properties", "pbc")}
        columns = flatten_arrays(arrays).values()
        columns_as_text = [np.where(values, "T", "F") if values.dtype == bool else values for values in columns]
        self._write_table(f"{len(atoms)}\n{format_key_values(keys)}\n", columns_as_text, " ", _quote_text)

    def _write_dump(self, frame: Frame) -> None:
        atoms = frame.atoms
        box, rotation = build_dump_box(atoms, frame.is_triclinic)
        columns = self._dump_columns.build_columns(frame, box.origin, rotation)
        optional = [f"ITEM: {key.upper()}\n{atoms.info[key]}\n" for key in ("units", "time") if key in atoms.info]
        step = atoms.info.get("timestep")
        header = (
            f"{''.join(optional) if frame.dump_columns else ''}"
            f"ITEM: TIMESTEP\n{step if isinstance(step, int | np.integer) else self._frame_index}\n"
            f"ITEM: NUMBER OF ATOMS\n{len(atoms)}\n{format_dump_box(box)}"
            f"ITEM: ATOMS {' '.join(columns)}\n"
        )
        self._write_table(header, columns.values(), " ", _escape_dump_text)

    def _write_csv(self, frame: Frame) -> None:
        atoms = frame.atoms
        columns = {"frame": np.full(len(atoms), self._frame_index)}
        if frame.dump_columns and "timestep" in atoms.info:
            columns["timestep"] = np.full(len(atoms), atoms.info["timestep"])
        symbols = {"element": SYMBOLS[atoms.numbers]}
        columns |= {"id": np.arange(1, len(atoms) + 1), **symbols, **dict(zip("xyz", atoms.positions.T, strict=True))}
        for name, values in flatten_arrays(get_extra_arrays(atoms)).items():
            columns[f"input_{name}" if name in ("frame", "x", "y", "z") else name] = values
        columns |= symbols
        header = "" if self._csv_names else ",".join(map(_escape_csv_text, columns)) + "\n"
        self._csv_names = self._csv_names or list(columns)
        if different := columns.keys() ^ set(self._csv_names):
            raise VacformError(
                f"frames 1 and {self._frame_index + 1} differ in the columns {', '.join(sorted(different))}, "
                "but CSV requires identical columns: write extxyz or a dump"
            )
        self._write_table(header, [columns[name] for name in self._csv_names], ",", _escape_csv_text)

    def _write_table(
        self, header: str, columns: Iterable[NDArray], separator: str, escape: Callable[[str], str]
    ) -> None:
        self._stream.write(header.encode())
        for block in format_rows(list(columns), separator, escape):
            self._stream.write(block)


def _escape_dump_text(text: str) -> str:
    """Replace whitespace, quotes and `#`, since dumps have no quoting."""
    return re.sub(r'[\s"#]', "_", text) or "_"


def _quote_text(text: str) -> str:
    is_plain = text and not re.search(r'[,\s"#]', text)
    return text if is_plain else '"' + " ".join(text.splitlines()).replace('"', '""') + '"'


def _escape_csv_text(text: str) -> str:
    return _quote_text(escape_formula(text))
