"""Spheres of atoms from a frame of any size, at a cost per sphere that does not depend on that size."""

from dataclasses import dataclass
from itertools import chain, product

import numpy as np
from ase.geometry import complete_cell, minkowski_reduce
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

_SPACING_SAMPLE_SIZE = 256
_SPACING_LIMITS = (2.0, 3.5)  # Å; the largest cut-out must fit in MAX_CLUSTER_RADIUS


@dataclass(frozen=True)
class Sphere:
    """The atoms around a site by increasing distance, so the site is first. Periodic images count as atoms."""

    atoms: np.ndarray  # [atoms], indices into the frame
    vectors: np.ndarray  # [atoms, 3], from the site, Å
    distances: np.ndarray  # [atoms], Å

    def count_atoms(self, radius: float) -> int:
        return int(np.searchsorted(self.distances, radius, side="right"))


class SphereFinder:
    """A spatial index of one frame, which may be periodic along any of its axes."""

    def __init__(self, cell_matrix: np.ndarray, positions: np.ndarray, pbc: ArrayLike = (True, True, True)) -> None:
        self._is_periodic = np.asarray(pbc, bool)
        periodic_vectors = complete_cell(np.where(self._is_periodic[:, None], cell_matrix, 0.0))
        self._cell_matrix = np.asarray(minkowski_reduce(periodic_vectors, self._is_periodic)[0])
        self._inverse = np.linalg.inv(self._cell_matrix)
        self._positions = positions - (np.floor(positions @ self._inverse) * self._is_periodic) @ self._cell_matrix
        self._tree = KDTree(self._positions, balanced_tree=False, compact_nodes=False)

    def find_sphere(self, site: int, radius: float) -> Sphere:
        position = self._positions[site]
        extents = radius * np.linalg.norm(self._inverse, axis=0) + 1e-9
        low, high = (np.floor(position @ self._inverse + sign * extents) * self._is_periodic for sign in (-1, 1))
        centres = position - np.array(list(product(*map(np.arange, low, high + 1, strict=True)))) @ self._cell_matrix
        matches = self._tree.query_ball_point(centres, radius, return_sorted=False)
        counts = [len(match) for match in matches]
        atoms = np.fromiter(chain.from_iterable(matches), np.intp, sum(counts))
        vectors = self._positions[atoms] - np.repeat(centres, counts, axis=0)
        distances = np.sqrt(np.einsum("ai,ai->a", vectors, vectors))
        order = np.lexsort((atoms, distances))
        return Sphere(atoms[order], vectors[order], distances[order])

    def list_sample_sites(self, count: int) -> np.ndarray:
        """Return up to `count` sites, at equal steps of the atom index."""
        return np.unique(np.linspace(0, len(self._positions) - 1, count).astype(int))

    def measure_spacing(self) -> float:
        """Return the typical nearest-neighbour distance in Å: the median distance to an atom's fourth neighbour."""
        sample = self._positions[self.list_sample_sites(_SPACING_SAMPLE_SIZE)]
        distances = self._tree.query(sample, [min(5, len(self._positions))])[0]
        return float(np.clip(np.median(distances), *_SPACING_LIMITS))
