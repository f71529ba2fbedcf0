"""Reading structure files. The format is detected from the content, since file names follow no convention."""

import bz2
import gzip
import io
import lzma
import os
import re
import warnings
import zlib
from collections.abc import Buffer, Callable, Iterator, Sequence
from compression import zstd
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from ase import Atoms
from tqdm import tqdm

from vacform.errors import VacformError
from vacform.structures.ase_trajectory import read_trajectory
from vacform.structures.atat import is_atat_header, read_atat
from vacform.structures.cfg import read_cfg
from vacform.structures.cif import read_cif
from vacform.structures.elements import ElementList, validate_elements
from vacform.structures.extxyz import read_xyz
from vacform.structures.frame import Frame
from vacform.structures.lammps_data import read_data
from vacform.structures.lammps_dump import read_dump
from vacform.structures.text import Lines, TruncatedFileError, split_lines
from vacform.structures.vasp import is_vasp_header, read_vasp

COMPRESSION: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}
HEAD_LINES = 200


def read_frames(
    path: str | os.PathLike[str], elements: Sequence[str] | None = None, *, progress: bool = False
) -> Iterator[Atoms]:
    """Read a structure or trajectory file, one frame at a time.

    Args:
        path: A LAMMPS data file or dump, extxyz, POSCAR, XDATCAR, CIF, cfg, ATAT or `.traj` file. Text formats may be
            compressed (`.gz`, `.bz2`, `.xz`, `.zst`).
        elements: One symbol per atom type, for files without element names. "NULL" becomes the dummy element X.
        progress: Whether to show a progress bar, if the standard error is a terminal.

    Yields:
        Each frame, in Å; sorted by ID for LAMMPS's formats. Other per-atom columns are in `arrays`, and extxyz keys,
        `energy` and `stress` included, are in `info`. An incomplete last frame is skipped with a warning.

    Raises:
        VacformError: The file is invalid, or its elements are unknown or contradict `elements`.
    """
    for frame in stream_frames(path, elements, progress=progress):
        yield frame.atoms


def stream_frames(
    path: str | os.PathLike[str], elements: Sequence[str] | None = None, *, progress: bool = False
) -> Iterator[Frame]:
    """As `read_frames`, but yield `Frame` objects, with which `open_frame_writer` preserves a dump's layout."""
    path, numbers, frame_count = Path(path), validate_elements(elements), 0
    with (
        path.open("rb") as raw,
        tqdm(
            total=path.stat().st_size,
            desc=path.name,
            unit="B",
            unit_scale=True,
            delay=1,
            leave=False,
            disable=None if progress else True,
        ) as bar,
    ):
        try:
            is_binary = path.suffix.lower() == ".traj"
            for frame in read_trajectory(path, numbers) if is_binary else _read_text(raw, path.suffix.lower(), numbers):
                yield replace(frame, type_order=tuple(numbers)) if numbers else frame
                frame_count += 1
                if not raw.closed and raw.seekable():
                    bar.update(raw.tell() - bar.n)
        except (VacformError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            message = f"{path}{f', frame {frame_count + 1}' if frame_count else ''}: {error}"
            if not (frame_count and isinstance(error, TruncatedFileError)):
                raise VacformError(message) from error
            warnings.warn(
                f"{path} ends in an incomplete frame, so only the {frame_count:,} before it "
                f"{'are' if frame_count > 1 else 'is'} read ({error})",
                stacklevel=2,
            )
    if not frame_count:
        raise VacformError(f"{path} contains no structure")


class _DecompressedStream(io.RawIOBase):
    """Returns all the data before a truncation, which a buffered read would discard with the EOFError."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self.is_truncated = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        try:
            return 0 if self.is_truncated else self._stream.readinto1(buffer)
        except EOFError:
            self.is_truncated = True
            return 0

    def close(self) -> None:
        self._stream.close()
        super().close()


def _read_text(raw: BinaryIO, suffix: str, elements: ElementList) -> Iterator[Frame]:
    decompressed = _DecompressedStream(COMPRESSION[suffix].open(raw)) if suffix in COMPRESSION else None
    binary = io.BufferedReader(decompressed) if decompressed else raw
    with io.TextIOWrapper(binary, encoding="utf-8-sig", errors="replace") as text:
        lines = Lines(split_lines(text, lambda: bool(decompressed and decompressed.is_truncated)))
        head = lines.look_ahead(HEAD_LINES)
        if not head:
            lines.peek()  # raises if the compressed stream is truncated
        for frame in _detect_reader(head)(lines, elements):
            yield frame
            lines.frame_count += 1


def _detect_reader(head: list[str]) -> Callable[[Lines, ElementList], Iterator[Frame]]:
    """Return the format's reader. Titles and comments are free text, so detection uses the line structure."""
    content = [line.strip() for line in head if line.strip() and not line.lstrip().startswith("#")]
    if not content:
        raise VacformError("the file is empty, or has only comments")

    def has_line(pattern: str) -> bool:
        return any(re.match(pattern, line, re.IGNORECASE) for line in content)

    has_atom_count = has_line(r"\d\S*\s+atoms\s*(#|$)")
    if is_atat_header(content):
        return read_atat
    if is_vasp_header(head):
        return read_vasp
    if has_line(r"_(cell|atom_site)[._]"):
        return read_cif
    if has_atom_count and has_line(r"[-+.\d][^#]*\s(xlo\s+xhi|avec)\s*(#|$)"):
        return read_data
    if content[0].upper().startswith("ITEM:"):
        return read_dump
    if re.match(r"Number\s+of\s+particles\s*=", content[0], re.IGNORECASE):
        return read_cfg
    # The remaining checks accept invalid files, so that the closest format's reader reports the error.
    if re.fullmatch(r"\d+\s*(#.*)?", content[0]):
        return read_xyz
    if has_line(r"loop_$|_\w+") and re.match(r"data_|global_|loop_|_", content[0], re.IGNORECASE):
        return read_cif
    if has_atom_count or has_line(r"\d+\s+atom\s+types\s*(#|$)"):
        return read_data
    if is_vasp_header(head, strict=False) and len(head[0].split()) != 3:
        return read_vasp
    if "\0" in "".join(head):
        raise VacformError(
            "the file is not UTF-8 text. Save it as UTF-8; name a compressed file with its suffix "
            f"({', '.join(COMPRESSION)}); "
            "convert a LAMMPS restart file or binary dump to a data file or text dump"
        )
    raise VacformError(
        f"format not recognised from the first line, {content[0][:60]!r}; supported formats are LAMMPS data files and "
        "dumps, extxyz, POSCAR, XDATCAR, CIF, cfg, ATAT's str.out and ASE's .traj"
    )
