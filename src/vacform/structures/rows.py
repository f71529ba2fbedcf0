"""Formatting of columns as text rows. The core formats the numbers: in Python, that is slower than prediction."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from vacform import _core
from vacform.structures.frame import Columns

BLOCK_ROWS = 8192


def get_extra_arrays(atoms: Atoms) -> Columns:
    return {name: values for name, values in atoms.arrays.items() if name not in ("numbers", "positions")}


def flatten_arrays(arrays: Columns) -> Columns:
    """Return one column per component, named as in LAMMPS: `name[1]`."""
    columns = {}
    for name, values in arrays.items():
        if values.ndim == 1:
            columns[name] = values
        else:
            components = values.reshape(len(values), math.prod(values.shape[1:])).T
            columns |= {f"{name}[{index + 1}]": component for index, component in enumerate(components)}
    return columns


def format_rows(columns: Sequence[NDArray], separator: str, escape: Callable[[str], str]) -> Iterator[bytes]:
    """Yield the rows in blocks. Numbers round-trip exactly. `escape` is applied to strings."""
    distinct = {id(column): column for column in columns}  # the core formats a repeated array only once
    for start in range(0, len(columns[0]), BLOCK_ROWS):
        blocks = {key: _convert_column(column[start : start + BLOCK_ROWS], escape) for key, column in distinct.items()}
        yield _core.format_rows([blocks[id(column)] for column in columns], separator)


def _convert_column(values: NDArray, escape: Callable[[str], str]) -> NDArray:
    if values.dtype.kind in "fiub":
        return values.astype(np.float64 if values.dtype.kind == "f" else np.int64, copy=False)
    texts = values.astype(str)
    letters = texts.view(np.uint32).reshape(len(texts), -1)
    lower_case = letters | 32
    if letters[:, 0].all() and (((lower_case >= ord("a")) & (lower_case <= ord("z"))) | (letters == 0)).all():
        return letters.astype(np.uint8).view(f"S{letters.shape[1]}")[:, 0]  # element symbols need no escaping
    return np.array([escape(text).encode() for text in texts.tolist()])
