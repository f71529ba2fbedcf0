"""Chemical short-range order on a lattice."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vacform import _core


def count_pairs(grid: _core.SiteGrid, occupancy: ArrayLike, species_count: int, shell: int = 1) -> NDArray[np.int64]:
    """Return counts[i, j], the atoms of species j in `shell` of all atoms of species i. Vacant sites are excluded."""
    return _core.count_pairs(grid, occupancy, species_count, shell)


def compute_warren_cowley(counts: ArrayLike) -> NDArray[np.float64]:
    """Return 1 - P(j | i) / c_j from pair counts of shape (..., species, species), or NaN for an absent species.

    It is 0 in a random alloy, and negative for pairs that are more frequent than random.
    """
    pairs = np.asarray(counts, dtype=float)
    bonds = pairs.sum(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        return 1 - pairs * bonds.sum(axis=-2, keepdims=True) / (bonds * bonds.swapaxes(-1, -2))
