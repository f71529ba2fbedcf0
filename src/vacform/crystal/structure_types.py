"""Adaptive common neighbour analysis (CNA): the local structure type of each atom, from positions alone."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from vacform.features import periodic_images

OTHER, FCC, HCP, BCC = range(4)  # stored in data sets
STRUCTURE_NAMES = ("other", "fcc", "hcp", "bcc")

_CUTOFF_FACTOR = (1 + np.sqrt(2)) / 2  # between the first two shells of FCC, and the second and third of BCC
_SEARCH_CUTOFF = 5.0  # Å: beyond the 14th neighbour of any metal
_NEIGHBOUR_COUNT = 14
_CHUNK_SIZE = 2048  # atoms; their distance matrices fit in the L2 cache
_MIN_THERMAL_OFFSET = 0.1  # Å: in CoCrFeNi, the median offset is 0.02 when relaxed, 0.09 at 300 K and 0.16 at 900 K
_SMOOTHING_FRACTION = 0.7  # of the offset; it minimised the misclassified atoms of hot crystals


def classify_structure_types(
    positions: NDArray, cell_matrix: ArrayLike, pbc: ArrayLike = True, *, sites: NDArray | None = None
) -> NDArray:
    """Return OTHER, FCC, HCP or BCC for each atom, or for the atom indices `sites`."""
    chunks = _iterate_neighbours(positions, cell_matrix, pbc, sites)
    return np.concatenate([classify_environments(vectors) for _, vectors in chunks])


def classify_thermal_structure_types(positions: NDArray, cell_matrix: ArrayLike, pbc: ArrayLike = True) -> NDArray:
    """As `classify_structure_types`, for a frame at any temperature.

    An atom's offset is the vector to the centroid of its first shell, which is zero in a crystal at rest. If the
    crystalline atoms' median offset is thermal, unrecognised atoms are classified again with the offsets reduced.
    """
    chunk_types, chunk_offsets = [], []
    for _, vectors in _iterate_neighbours(positions, cell_matrix, pbc, None):
        chunk_types.append(classify_environments(vectors))
        # BCC's first 12 neighbours are not centrosymmetric.
        chunk_offsets.append(np.where(chunk_types[-1][:, None] == BCC, vectors.mean(1), vectors[:, :12].mean(1)))
    types, offsets = np.concatenate(chunk_types), np.nan_to_num(np.concatenate(chunk_offsets))
    is_other = types == OTHER
    if 0 < is_other.sum() < len(types) and np.median(np.linalg.norm(offsets[~is_other], axis=1)) > _MIN_THERMAL_OFFSET:
        smoothed = positions + _SMOOTHING_FRACTION * offsets
        types[is_other] = classify_structure_types(smoothed, cell_matrix, pbc, sites=np.flatnonzero(is_other))
    return types


def find_nearest_neighbours(
    positions: NDArray, cell_matrix: ArrayLike, pbc: ArrayLike = True, *, sites: NDArray | None = None
) -> tuple[NDArray, NDArray]:
    """Return each atom's 14 nearest neighbours and the vectors to them, padded with its own index and NaN."""
    neighbours, vectors = zip(*_iterate_neighbours(positions, cell_matrix, pbc, sites), strict=True)
    return np.concatenate(neighbours), np.concatenate(vectors)


def _iterate_neighbours(
    positions: NDArray, cell_matrix: ArrayLike, pbc: ArrayLike, sites: NDArray | None
) -> Iterator[tuple[NDArray, NDArray]]:
    images, owners = periodic_images(positions, cell_matrix, np.broadcast_to(pbc, 3), _SEARCH_CUTOFF)
    tree = KDTree(images, balanced_tree=False, compact_nodes=False)
    sites = np.arange(len(positions)) if sites is None else np.asarray(sites, int)
    for chunk in np.array_split(sites, len(sites) // _CHUNK_SIZE + 1):
        # The first result is the atom itself.
        rows = tree.query(images[chunk], _NEIGHBOUR_COUNT + 1, distance_upper_bound=_SEARCH_CUTOFF)[1][:, 1:]
        is_missing = rows == len(images)
        rows = np.where(is_missing, chunk[:, None], rows)
        vectors = images.take(rows, axis=0) - images[chunk, None]
        vectors[is_missing] = np.nan
        yield owners[rows], vectors


def classify_environments(vectors: NDArray) -> NDArray:
    """Return the structure types for the vectors to each atom's 14 nearest neighbours, [atoms, 14, 3]."""
    lengths = np.sqrt(np.einsum("ani,ani->an", vectors, vectors))
    types = np.full(len(vectors), OTHER)

    cutoffs = _CUTOFF_FACTOR * lengths[:, :12].mean(axis=1)
    common, bonds, has_chain = _compute_signatures(vectors[:, :12], cutoffs)
    is_close_packed = ((common == 4) & (bonds == 2)).all(axis=1)
    types[is_close_packed & (has_chain.sum(axis=1) == 0)] = FCC
    types[is_close_packed & (has_chain.sum(axis=1) == 6)] = HCP

    rows = np.flatnonzero(types == OTHER)
    cutoffs = _CUTOFF_FACTOR * (lengths[rows, :8].sum(axis=1) * 2 / np.sqrt(3) + lengths[rows, 8:].sum(axis=1)) / 14
    common, bonds, _ = _compute_signatures(vectors[rows], cutoffs)
    counts = [((common == count) & (bonds == count)).sum(axis=1) for count in (6, 4)]
    types[rows[(counts[0] == 8) & (counts[1] == 6)]] = BCC
    return types


def _compute_signatures(vectors: NDArray, cutoffs: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """For each neighbour, count its common neighbours and their bonds, and find whether those form a chain."""
    squares = np.einsum("ani,ani->an", vectors, vectors)
    squared_distances = squares[:, :, None] + squares[:, None, :] - 2 * vectors @ vectors.transpose(0, 2, 1)
    is_bonded = (squared_distances < cutoffs[:, None, None] ** 2) & ~np.eye(vectors.shape[1], dtype=bool)
    adjacency = is_bonded.astype(np.float32)
    degrees = adjacency * (adjacency @ adjacency)
    return adjacency.sum(axis=2), degrees.sum(axis=2) / 2, degrees.max(axis=2) > 1
