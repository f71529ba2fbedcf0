"""The table of the plugin's internal pair style, which evaluates `eam/alloy` and `eam/fs` potentials faster."""

import ctypes
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline

from vacform.labelling.potential import Potential

PAIR_STYLE = "VACFORM/EAM"
_SUPPORTED_STYLES = ("eam/alloy", "eam/fs")
_MIN_CHECKED_DISTANCE = 1.8  # Å
_RADIAL_TOLERANCE = 1e-6  # of a coarser grid's values at the file's knots, relative above 1
_INTERVAL_COUNTS = (256, 384, 512, 768, 1024, 2048, 4096)


class _EamFile(NamedTuple):
    elements: list[str]
    density_step: float
    radial_step: float  # Å
    cutoff: float  # Å
    embedding: np.ndarray  # [elements, knots], eV
    densities: np.ndarray  # [source element, receiving element, knots]
    pair_terms: np.ndarray  # [elements, elements, knots]: r times the pair energy, eV Å


def pack_potential(potential: Potential) -> bytes | None:
    """Return the pair style's table, or None unless `potential` is one plain EAM file."""
    match potential.lines:
        case ((_, str(style)), (_, "*", "*", Path() as path, *elements)) if style in _SUPPORTED_STYLES:
            return _pack_table(style, path, tuple(elements), tuple(potential.checksums.values()))
    return None


def copy_table(lammps: Any, table: bytes) -> None:
    """Fill the buffer that `pair_style` has allocated. A temporary file would make labels depend on free disk space."""
    extract_pair = lammps.lib.lammps_extract_pair
    extract_pair.argtypes, extract_pair.restype = [ctypes.c_void_p, ctypes.c_char_p], ctypes.c_void_p
    ctypes.memmove(extract_pair(lammps.lmp, b"table"), table, len(table))


@lru_cache(maxsize=2)
def _pack_table(style: str, path: Path, elements: tuple[str, ...], checksums: tuple[str, ...]) -> bytes | None:
    """Return what lammps_plugin/pair/packed_eam.hpp reads. `checksums` only keys the cache."""
    try:
        file = _read_file(path, is_finnis_sinclair=style == "eam/fs")
        indices = [file.elements.index(element) for element in elements]
    except ValueError, StopIteration:  # LAMMPS has read the file, so its own style can run it
        return None
    densities, pair_terms = (table[np.ix_(indices, indices)] for table in (file.densities, file.pair_terms))
    functions = np.stack([densities.transpose(1, 0, 2), densities, pair_terms, np.zeros_like(pair_terms)], axis=-1)
    distances = file.radial_step * np.arange(functions.shape[2])
    radial = _resample_functions(distances, np.moveaxis(functions, 2, 0), file.cutoff)
    embedding = CubicSpline(np.arange(file.embedding.shape[1]), file.embedding[indices].T).c
    arrays = (
        np.array([file.cutoff, file.cutoff / radial.shape[1], file.density_step]),
        np.array([len(indices), radial.shape[1], embedding.shape[1]], np.int64),
        radial.transpose(2, 3, 1, 0, 4),
        embedding.transpose(2, 1, 0),
    )
    return b"".join(array.tobytes() for array in arrays)


def _read_file(path: Path, is_finnis_sinclair: bool) -> _EamFile:
    """Read the setfl format. ASE's reader rejects some published files that LAMMPS accepts."""
    lines = filter(None, (line.partition("#")[0].split() for line in path.read_text("latin-1").split("\n")[3:]))

    def read_table(size: int) -> np.ndarray:
        tokens: list[str] = []
        while len(tokens) < size:
            tokens += next(lines)
        return np.array(tokens[:size], float)

    elements, (density_count, density_step, radial_count, radial_step, cutoff) = next(lines)[1:], read_table(5)
    embedding = np.empty((len(elements), int(density_count)))
    densities, pair_terms = np.empty((2, len(elements), len(elements), int(radial_count)))
    for index in range(len(elements)):
        next(lines)  # the atomic number, mass and lattice
        embedding[index] = read_table(int(density_count))
        densities[index] = [read_table(int(radial_count)) for _ in range(len(elements) if is_finnis_sinclair else 1)]
    for row, column in zip(*np.tril_indices(len(elements)), strict=True):
        pair_terms[row, column] = pair_terms[column, row] = read_table(int(radial_count))
    return _EamFile(elements, density_step, radial_step, cutoff, embedding, densities, pair_terms)


def _resample_functions(distances: np.ndarray, values: np.ndarray, cutoff: float) -> np.ndarray:
    """Return [power, interval, ...]: cubics in the fraction of an interval, on the coarsest accurate grid."""
    spline, is_checked = CubicSpline(distances, values), (distances > _MIN_CHECKED_DISTANCE) & (distances <= cutoff)
    for interval_count in _INTERVAL_COUNTS:
        knots, step = np.linspace(0, cutoff, interval_count + 1, retstep=True)
        coarse = CubicHermiteSpline(np.arange(len(knots)), spline(knots), step * spline(knots, 1))
        errors = np.abs(coarse(distances[is_checked] / step) - values[is_checked])
        if (errors <= _RADIAL_TOLERANCE * np.maximum(1, np.abs(values[is_checked]))).all():
            break
    return np.asarray(coarse.c)
