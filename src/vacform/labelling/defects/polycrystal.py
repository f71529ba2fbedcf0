"""The builder of Voronoi polycrystals with random orientations.

Small grains with curved boundaries disappear during annealing. Two grains are therefore lamellae and three are
hexagonal columns, whose boundaries are flat. Such a grain is strained slightly, to be periodic along its boundaries.
"""

from itertools import product

import numpy as np
from ase.geometry import find_mic
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from vacform.config.hosts import MAX_HOST_ATOMS, PolycrystalTable
from vacform.config.validation import create_value_error
from vacform.labelling.crystal import MIN_BLOCK_WIDTH, Crystal, merge_close_atoms
from vacform.labelling.defects.specification import DefectBuilder, DefectSpecification

_MIN_ATOMS_PER_GRAIN = 200
_MAX_METRIC_MISMATCH = 0.04  # relative, between the scalar products of two grains' periods; 1% of strain in each
_PERIOD_RATIO = 1.15  # of the longest candidate period to the shortest
_SEED_CANDIDATES = 100

# The cell matrix, and for each grain the linear map from crystal coordinates to the cell's, applied to row vectors.
_Geometry = tuple[np.ndarray, list[np.ndarray]]


def create_polycrystal_builder(table: PolycrystalTable, crystal: Crystal, location: str) -> DefectBuilder:
    """Builds general grain boundaries, and with three or more grains also triple junctions."""
    atom_count = table.atoms or {2: 500, 3: 1400}.get(table.grains, min(700 * table.grains, MAX_HOST_ATOMS))
    if atom_count < _MIN_ATOMS_PER_GRAIN * table.grains:
        expected = f"at least {_MIN_ATOMS_PER_GRAIN * table.grains} for {table.grains} grains"
        raise create_value_error(location, "atoms", expected, atom_count)
    return lambda cell_index, random: build_polycrystal(crystal, table.grains, atom_count, random)


def build_polycrystal(
    crystal: Crystal, grain_count: int, atom_count: int, random: np.random.Generator
) -> DefectSpecification:
    """Return about `atom_count` unrelaxed sites in `grain_count` grains. With four or more, the cell is a cube."""
    volume = atom_count * crystal.prototype.atomic_volume
    min_period = max(MIN_BLOCK_WIDTH, np.cbrt(volume / 3)) if grain_count == 2 else MIN_BLOCK_WIDTH
    periods = crystal.list_translations()
    lengths = np.linalg.norm(periods, axis=1)
    periods = periods[(lengths >= min_period) & (lengths <= _PERIOD_RATIO * min_period)]
    if grain_count == 2:
        is_periodic, geometry = np.array([True, True, False]), _draw_lamellae(periods, volume, random)
    elif grain_count == 3:
        is_periodic, geometry = np.array([False, False, True]), _draw_columns(periods, volume, random)
    else:
        rotations = list(Rotation.random(grain_count, random).as_matrix())
        is_periodic, geometry = np.zeros(3, bool), (np.cbrt(volume) * np.eye(3), rotations)
    positions = _fill_voronoi_cells(crystal, geometry, is_periodic, random)
    return DefectSpecification(geometry[0], merge_close_atoms(geometry[0], positions, random.uniform(0.6, 0.72)))


def _draw_lamellae(periods: np.ndarray, volume: float, random: np.random.Generator) -> _Geometry:
    """Draw two inequivalent pairs of `periods` with nearly the same metric, as the two sides of a boundary."""
    squares = np.einsum("pi,pi->p", periods, periods)
    while True:
        face = random.choice(periods, 2)
        metric = face @ face.T
        tolerance = _MAX_METRIC_MISMATCH * np.trace(metric) / 2
        if abs(metric[0, 1]) > 0.35 * np.diag(metric).min():
            continue
        first, second = (periods[np.abs(squares - square) <= tolerance] for square in np.diag(metric))
        rows, columns = np.nonzero(np.abs(first @ second.T - metric[0, 1]) <= tolerance)
        match = random.integers(len(rows))
        other_face = np.array([first[rows[match]], second[columns[match]]])
        if not np.allclose(other_face @ other_face.T, metric):
            break
    basis = np.eye(3)
    basis[:2, :2] = np.linalg.cholesky((metric + other_face @ other_face.T) / 2)
    maps = []
    for vectors in (face, other_face):
        normal = np.cross(*vectors)
        maps.append(np.linalg.solve([*vectors, normal / np.linalg.norm(normal)], basis))
    return basis * [1, 1, volume / np.linalg.det(basis)], maps


def _draw_columns(periods: np.ndarray, volume: float, random: np.random.Generator) -> _Geometry:
    """Draw three `periods` of nearly the same length as the grains' z axes, each with a random rotation about it."""
    squares = np.einsum("pi,pi->p", periods, periods)
    axes = random.choice(periods[np.abs(squares / random.choice(squares) - 1) <= _MAX_METRIC_MISMATCH], 3)
    height = np.linalg.norm(axes, axis=1).mean()
    maps = []
    for axis in axes:
        x = np.cross(axis, random.normal(size=3))
        y = np.cross(axis, x)
        maps.append(np.linalg.solve([x / np.linalg.norm(x), y / np.linalg.norm(y), axis], np.diag([1, 1, height])))
    edge = np.sqrt(volume / height / np.sin(np.pi / 3))
    return np.array([[edge, 0, 0], [-edge / 2, edge * np.sin(np.pi / 3), 0], [0, 0, height]]), maps


def _fill_voronoi_cells(
    crystal: Crystal, geometry: _Geometry, is_periodic: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Return the sites of all grains. Each grain spans the cell along the vectors with `is_periodic`."""
    cell_matrix, maps = geometry
    # Farthest-point sampling gives grains of similar sizes.
    candidates, seeds = (random.random((_SEED_CANDIDATES, 3)) * ~is_periodic) @ cell_matrix, np.zeros((len(maps), 3))
    distances = np.full(len(candidates), np.inf)
    for grain in range(1, len(maps)):
        distances = np.minimum(distances, find_mic(candidates - seeds[grain - 1], cell_matrix)[1])
        seeds[grain] = candidates[distances.argmax()]
    # The zero shift is first, so that index `grain` of the tree is that grain's own seed.
    shifts = np.array(list(product(*([0] if periodic else [0, -1, 1] for periodic in is_periodic)))) @ cell_matrix
    tree = KDTree((shifts[:, None] + seeds).reshape(-1, 3))
    sites = crystal.build_sphere(0.55 * np.linalg.norm(np.abs(cell_matrix).sum(axis=0)) + 2)
    grains = []
    for grain, linear_map in enumerate(maps):
        positions = sites @ linear_map + random.random(3)
        is_in_cell = (np.abs(positions @ np.linalg.inv(cell_matrix)[:, is_periodic]) < 0.5).all(axis=1)
        positions = positions[is_in_cell] + seeds[grain]
        grains.append(positions[tree.query(positions)[1] == grain])
    return np.vstack(grains)
