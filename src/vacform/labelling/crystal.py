"""A recipe's crystal, and periodic blocks of it in any orientation."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from ase import Atoms
from ase.build import bulk, make_supercell

from vacform.crystal.prototypes import Prototype
from vacform.features import neighbour_pairs

MIN_BLOCK_WIDTH = 4.85  # between a vacancy and its periodic images, in nearest-neighbour distances
VACUUM_THICKNESS = 5.0  # in nearest-neighbour distances
CLOSE_PACKED_NORMALS = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, -1]])


@dataclass(frozen=True)
class Block:
    """A periodic supercell, in nearest-neighbour distances, with its first two vectors in the xy plane."""

    cell_matrix: np.ndarray
    positions: np.ndarray
    orientation: np.ndarray  # rows: the crystal directions along x, y and z


@dataclass(frozen=True)
class Crystal:
    prototype: Prototype
    spacing: float  # the initial estimate of the nearest-neighbour distance, Å
    repeat: tuple[int, ...]
    c_over_a: float

    def build_sites(self) -> Atoms:
        return self.prototype.build(self.spacing, self.repeat, self.c_over_a)

    def list_translations(self) -> np.ndarray:
        """Return the non-zero lattice vectors by increasing length, in nearest-neighbour distances."""
        vectors = np.array(list(product(range(-16, 17), repeat=3))) @ self._build_primitive_cell().cell.array
        return np.asarray(vectors[np.argsort(np.linalg.norm(vectors, axis=1).round(6), kind="stable")[1:]])

    def build_cubic_supercell(self, atom_count: int, repeat_multiple: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return the cell matrix and sites of the most nearly cubic supercell with about `atom_count` atoms."""
        unit_cell = self.prototype.build(1.0, (1, 1, 1), self.c_over_a)
        repeat = np.round(np.cbrt(atom_count * unit_cell.get_volume() / len(unit_cell)) / unit_cell.cell.lengths())
        sites = unit_cell.repeat((repeat + -repeat % repeat_multiple).astype(int))
        return sites.cell.array, sites.positions

    def build_sphere(self, radius: float) -> np.ndarray:
        """Return the sites within `radius` of a site at the origin, in nearest-neighbour distances."""
        unit_cell = self.prototype.build(1.0, (1, 1, 1), self.c_over_a)
        half_counts = np.ceil(radius / unit_cell.cell.lengths()).astype(int) + 1
        corners = (np.indices(2 * half_counts).reshape(3, -1).T - half_counts) @ unit_cell.cell.array
        sites = (corners[:, None] + unit_cell.positions - unit_cell.positions[0]).reshape(-1, 3)
        return np.asarray(sites[np.linalg.norm(sites, axis=1) <= radius])

    def build_block(
        self,
        plane: tuple[int, ...],
        atom_count: int,
        min_width: float = MIN_BLOCK_WIDTH,
        face: np.ndarray | None = None,
        slip_plane_count: int = 1,
    ) -> Block:
        """Build a supercell with a lattice plane normal to z.

        Args:
            plane: The Miller indices (hkl).
            atom_count: The approximate number of atoms.
            min_width: The minimum in-plane period, if `face` is None.
            face: The two in-plane cell vectors, in lattice constants. The default is the pair of minimum area.
            slip_plane_count: In FCC, the number of distinct (111) planes nearest to 45° from z is a multiple of this.
        """
        name, constant = self.prototype.name, self.prototype.constant
        primitive, vectors = self._build_primitive_cell(), self.list_translations()
        normal = np.linalg.solve(primitive.cell.array if name == "hcp" else np.eye(3), np.array(plane, float))
        normal /= np.linalg.norm(normal)
        if name == "fcc":
            slip_normal = min(CLOSE_PACKED_NORMALS, key=lambda candidate: abs((candidate @ normal) ** 2 / 3 - 0.5))
            vectors = vectors[np.round(vectors @ slip_normal / constant) % slip_plane_count == 0]
        heights = vectors @ normal
        first, second = _find_min_face(vectors[np.abs(heights) < 1e-6], min_width) if face is None else constant * face
        area = np.cross(first, second) @ normal
        step = vectors[np.where(heights > 1e-6, heights.round(6), np.inf).argmin()]
        volume = atom_count * primitive.get_volume() / len(primitive)
        height = max(volume / abs(area), MIN_BLOCK_WIDTH + 0.5 * step @ normal)
        basis = np.array([first, np.sign(area) * second, np.round(height / (step @ normal)) * step])
        basis[2] -= np.round(np.linalg.lstsq(basis[:2].T, basis[2])[0]) @ basis[:2]
        sites = make_supercell(primitive, np.round(basis @ np.linalg.inv(primitive.cell.array)))
        x = first / np.linalg.norm(first)
        orientation = np.array([x, np.cross(normal, x), normal])
        return Block(basis @ orientation.T, sites.positions @ orientation.T, orientation)

    def _build_primitive_cell(self) -> Atoms:
        name = self.prototype.name
        return bulk("X", name, a=self.prototype.constant, covera=self.c_over_a if name == "hcp" else None)


def merge_close_atoms(cell_matrix: np.ndarray, positions: np.ndarray, min_distance: float) -> np.ndarray:
    """Replace each pair of atoms closer than `min_distance` by one atom at their midpoint."""
    positions, is_kept = positions.copy(), np.ones(len(positions), bool)
    pairs = neighbour_pairs(positions, cell_matrix, (True, True, True), min_distance)
    for first, second, vector in zip(*pairs, strict=True):
        if first < second and is_kept[first] and is_kept[second]:
            positions[first] += vector / 2
            is_kept[second] = False
    return positions[is_kept]


def _find_min_face(vectors: np.ndarray, min_width: float) -> tuple[np.ndarray, np.ndarray]:
    """Of coplanar `vectors` sorted by length, return the pair of minimum area with no period below `min_width`."""
    candidates = vectors[np.linalg.norm(vectors, axis=1) >= min_width][:150]
    products = candidates @ candidates.T
    squares = np.diag(products)
    is_reduced = 2 * np.abs(products) <= np.minimum.outer(squares, squares) + 1e-6
    areas = np.where(is_reduced, np.outer(squares, squares) - products**2, np.inf).round(4)
    first, second = np.unravel_index(areas.argmin(), areas.shape)
    return candidates[first], candidates[second]
