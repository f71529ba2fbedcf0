"""Groups imported frames into cells, in constant time for each frame.

Two frames are one cell if they have the same sequence of elements and most atoms are on the same sites. The sequence
alone is not sufficient: VASP sorts atoms by element, so all its cells of one composition share it. A frame is compared
with the most recently matched cells, and with those that locality-sensitive hashing proposes.
"""

from collections import defaultdict, deque

import numpy as np
from ase import Atoms
from numpy.typing import NDArray
from scipy.spatial import KDTree

SAME_SITE_DISTANCE = 1.0  # Å; above thermal displacements, and below the nearest-neighbour distance
MIN_SAME_FRACTION = 0.75
RECENT_COUNT = 16
# A key misses if one of its atoms has hopped. With 10% hopped, all keys miss with probability (1 - 0.9^8)^24 = 1e-6.
KEY_COUNT = 24
ATOMS_PER_KEY = 8
BUCKET_SIZE = 4


class CellIndex:
    def __init__(self) -> None:
        self._groups: defaultdict[bytes, _SequenceGroup] = defaultdict(_SequenceGroup)

    def assign_cell(self, atoms: Atoms) -> tuple[bytes, int]:
        """Return a key that is equal for the frames of one cell."""
        sequence = atoms.numbers.tobytes()
        return sequence, self._groups[sequence].find_or_add_cell(
            atoms.get_scaled_positions(wrap=False), atoms.cell.array
        )


class _SiteHasher:
    """Keys of random tuples of atoms. Their relative positions are snapped to one frame's sites, to remove noise."""

    def __init__(self, fractions: NDArray, cell_matrix: NDArray) -> None:
        self._lengths = np.linalg.norm(cell_matrix, axis=1)
        # With two sublattices, as in HCP, a vector between sites may be the negative of one from the first atom.
        sites, opposite = self._wrap_positions(fractions - fractions[0]), self._wrap_positions(fractions[0] - fractions)
        is_new = KDTree(sites, boxsize=self._lengths).query(opposite)[0] > SAME_SITE_DISTANCE
        self._tree = KDTree(np.concatenate([sites, opposite[is_new]]), boxsize=self._lengths)
        random, size = np.random.default_rng(0), min(ATOMS_PER_KEY, len(fractions))
        self._tuples = np.array([random.choice(len(fractions), size, replace=False) for _ in range(KEY_COUNT)])

    def compute_hashes(self, fractions: NDArray) -> list[int]:
        site_indices = self._tree.query(self._wrap_positions(fractions[self._tuples] - fractions[self._tuples[:, :1]]))[
            1
        ]
        return [hash((index, *row)) for index, row in enumerate(site_indices.tolist())]

    def _wrap_positions(self, fractions: NDArray) -> NDArray:
        return (fractions % 1 * self._lengths) % self._lengths


class _SequenceGroup:
    """The cells that have one sequence of elements, each as the fractional coordinates of its first frame."""

    def __init__(self) -> None:
        self._cells: list[NDArray] = []
        self._recent: deque[int] = deque(maxlen=RECENT_COUNT)
        self._hasher: _SiteHasher | None = None
        self._buckets: dict[int, tuple[int, ...]] = {}

    def find_or_add_cell(self, fractions: NDArray, cell_matrix: NDArray) -> int:
        if self._hasher is None and len(self._cells) >= RECENT_COUNT:
            self._hasher = _SiteHasher(self._cells[0], cell_matrix)
            for index, earlier in enumerate(self._cells):
                self._insert_hashes(index, self._compute_hashes(earlier))
        hashes = self._compute_hashes(fractions)
        candidates = sorted({*self._recent, *(index for key in hashes for index in self._buckets.get(key, ()))})
        if (match := self._find_match(candidates, fractions, cell_matrix)) is None:
            match = len(self._cells)
            self._cells.append(fractions)
            self._insert_hashes(match, hashes)
        if match in self._recent:
            self._recent.remove(match)
        self._recent.append(match)
        return match

    def _compute_hashes(self, fractions: NDArray) -> list[int]:
        return self._hasher.compute_hashes(fractions) if self._hasher else []

    def _insert_hashes(self, index: int, hashes: list[int]) -> None:
        for key in hashes:
            self._buckets[key] = (*self._buckets.get(key, ()), index)[:BUCKET_SIZE]

    def _find_match(self, candidates: list[int], fractions: NDArray, cell_matrix: NDArray) -> int | None:
        if not candidates:
            return None
        shifts = np.array([self._cells[index] for index in candidates]) - fractions
        shifts -= shifts[:, :1].copy()  # removes a rigid translation
        shifts -= np.median(shifts - shifts.round(), axis=1, keepdims=True)
        is_on_site = np.linalg.norm((shifts - shifts.round()) @ cell_matrix, axis=2) < SAME_SITE_DISTANCE
        is_same = is_on_site.mean(axis=1) > MIN_SAME_FRACTION
        return candidates[is_same.argmax()] if is_same.any() else None
