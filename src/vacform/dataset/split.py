"""The seeded 70/15/15 split. It is by cell, because the sites, strains and frames of one cell share neighbours."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

CellKey = tuple[int, int]  # the index of the recipe's group, and the index of the cell within it
SPLITS = ("train", "validation", "test")
_BLOCK_SIZE = 20
# Indices into SPLITS. Shuffling within short runs keeps every prefix of a block close to the proportions.
_RUNS = ([0, 1, 2], [0, 0, 0, 0], [0, 0, 0, 0, 0, 1, 2], [0, 0, 0, 0, 1, 2])


def split_cells(cells: Sequence[CellKey], seed: int) -> dict[str, list[CellKey]]:
    """Assign the cells to `train`, `validation` and `test`.

    Each block of 20 cell indices is split 14/3/3 independently, so a cell keeps its split when the data set grows: a
    test cell of an early model is never a training cell of a later one. A group's first three cells go one to each.
    """
    splits: dict[str, list[CellKey]] = {name: [] for name in SPLITS}
    for (group, block), members in groupby(sorted(cells), key=lambda cell: (cell[0], cell[1] // _BLOCK_SIZE)):
        random = np.random.default_rng([seed, group, block])
        split_indices = np.concatenate([random.permutation(run) for run in _RUNS])
        for cell in members:
            splits[SPLITS[split_indices[cell[1] % _BLOCK_SIZE]]].append(cell)
    return splits
