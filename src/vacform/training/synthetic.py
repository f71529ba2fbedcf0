"""Synthetic cells that train the domain classifier: melts, other structures, wrong densities and so on."""

from functools import cache

import numpy as np
from ase.build import bulk
from scipy.spatial.transform import Rotation

from vacform.crystal.prototypes import PROTOTYPES
from vacform.crystal.structure_types import OTHER, classify_structure_types
from vacform.features import neighbour_pairs
from vacform.networks.base import Cell
from vacform.training.domain import Domain

_LIQUID_ATOM_COUNT = 96
_BICRYSTAL_COUNT = 24
# Above this fraction of an element, fewer than one site in a thousand has none of it within three shells.
_MAJOR_ELEMENT_FRACTION = 0.18


def create_synthetic_cell(domain: Domain, rng: np.random.Generator, kind: str = "") -> tuple[Cell, bool]:
    """Return a random small cell, and whether its sites are outside the domain. An empty `kind` is drawn at random.

    The kind `ordinary` is inside, so that the classifier cannot learn to detect synthetic cells as such.
    """
    weights = {"ordinary": 3, "melt": 6, "lattice": 2, "density": 1.5, "stretch": 1}
    ranges = np.array(list(domain.fraction_ranges.values()))
    if not domain.has_defects:
        weights |= {"hole": 2, "boundary": 4}
    if ranges[:, 1].min() < 0.6:
        weights["composition"] = 1
    if len(major_elements := np.flatnonzero(ranges[:, 0] > _MAJOR_ELEMENT_FRACTION)) > 1:
        weights["missing element"] = 2
    kind = kind or str(rng.choice(list(weights), p=np.array(list(weights.values())) / sum(weights.values())))

    prototype = PROTOTYPES[domain.structure_type]
    min_spacing, max_spacing = domain.spacing_range
    spacing = domain.spacing + 0.7 * (rng.uniform(min_spacing, max_spacing) - domain.spacing)
    if kind == "lattice" and rng.random() < 0.3:  # for example, the crystal of another metal
        spacing = rng.uniform(0.8 * min_spacing, 1.25 * max_spacing)
    if kind == "density":
        spacing = max_spacing * rng.uniform(1.04, 1.25) if rng.random() < 0.6 else min_spacing * rng.uniform(0.8, 0.96)
    if kind == "boundary":
        positions, cell_matrix, sites = _build_bicrystal(domain.structure_type, int(rng.integers(_BICRYSTAL_COUNT)))
    else:
        positions, cell_matrix = _create_positions(kind, domain, rng)
        sites = np.arange(len(positions))
    if kind == "hole":
        positions, sites = _remove_atoms(positions, cell_matrix, prototype.shell_edge, rng)
    scale = spacing * np.cbrt(prototype.atomic_volume) if kind in ("melt", "lattice") else spacing
    max_strain = 0.1 * (domain.stretch_range[1] - domain.stretch_range[0])
    deformation = np.eye(3) + rng.uniform(-max_strain, max_strain, (3, 3)) * rng.random()
    if kind == "stretch":
        axis = rng.permutation(np.eye(3))[0] if rng.random() < 0.5 else rng.normal(size=3)
        stretch = max(domain.stretch_range[1], 1.1) + rng.uniform(0.1, 0.25)
        deformation += (stretch - 1) * np.outer(axis, axis) / (axis @ axis)
    rattle = 0.0 if kind == "melt" else max(0.0, rng.uniform(-0.01, 0.045))
    positions = scale * (positions @ deformation + rng.normal(0, rattle, positions.shape))

    fractions = rng.uniform(*ranges.T) + 1e-9
    if kind == "composition":
        dominant_element = rng.choice(np.flatnonzero(ranges[:, 1] < 0.6))
        fractions *= rng.uniform(0, 0.65 - ranges[dominant_element, 1]) / fractions.sum()
        fractions[dominant_element] += 1 - fractions.sum()
    if kind == "missing element":
        fractions[rng.permutation(major_elements)[: rng.integers(1, len(major_elements))]] = 0
    species = rng.choice(len(fractions), len(positions), p=fractions / fractions.sum()).astype(np.int32)
    return Cell(positions, scale * cell_matrix @ deformation, species, sites), kind != "ordinary"


def _create_positions(kind: str, domain: Domain, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return positions and cell. Melts and other structures have unit atomic volume; the model's has unit spacing."""
    if kind == "melt":
        frames, side = _simulate_liquid()
        expansion = rng.uniform(1.0, 1.06)
        return expansion * frames[rng.integers(len(frames))], expansion * side * np.eye(3)
    if kind != "lattice":
        return _build_crystal(domain.structure_type)
    # Stacking faults are layers of the other close-packed lattice.
    allowed = {"fcc", "hcp"} if domain.has_defects and domain.structure_type != "bcc" else {domain.structure_type}
    others = [name for name in ("fcc", "hcp", "bcc", "fcc", "hcp", "bcc", "sc", "diamond") if name not in allowed]
    positions, cell_matrix = _build_crystal(rng.choice(others))
    size = np.cbrt(np.linalg.det(cell_matrix) / len(positions))
    return positions / size, cell_matrix / size


def _remove_atoms(
    positions: np.ndarray, cell_matrix: np.ndarray, shell_edge: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Remove an atom or a layer. Return the other positions, and the indices of the atoms that lost a neighbour."""
    removed = np.arange(len(positions)) == 0 if rng.random() < 0.7 else positions[:, rng.integers(3)] < 0.9
    offsets = (positions[~removed, None] - positions[removed]) @ np.linalg.inv(cell_matrix)
    distances = np.linalg.norm((offsets - offsets.round()) @ cell_matrix, axis=2)
    return positions[~removed], np.flatnonzero(distances.min(1) < shell_edge)


@cache
def _build_crystal(name: str) -> tuple[np.ndarray, np.ndarray]:
    if name in PROTOTYPES:
        atoms = PROTOTYPES[name].build(1.0, {"fcc": (2, 3, 3), "bcc": (3, 3, 3), "hcp": (3, 2, 2)}[name])
    else:
        atoms = bulk("X", name, a=1.0, cubic=True).repeat(2 if name == "diamond" else 4)
    return atoms.positions, atoms.cell.array


@cache
def _simulate_liquid() -> tuple[np.ndarray, float]:
    """Return frames of soft spheres (energy r^-9) at one to two times the freezing temperature, and the box side."""
    rng, side, timestep = np.random.default_rng(0), float(np.cbrt(_LIQUID_ATOM_COUNT)), 0.02
    grid = np.stack(np.meshgrid(*[np.arange(5)] * 3), axis=-1).reshape(-1, 3) * side / 5
    positions, frames = rng.permutation(grid)[:_LIQUID_ATOM_COUNT].T.astype(np.float32), []
    velocities = np.zeros_like(positions)
    for step in range(2600):
        temperature = 0.4 + 0.45 * np.cos(step / 150) ** 6  # the freezing temperature is 0.42
        forces = _compute_soft_sphere_forces(positions, np.full(3, side))
        velocities += timestep * forces - 0.05 * velocities + rng.normal(0, np.sqrt(0.1 * temperature), forces.shape)
        positions += timestep * velocities
        if step >= 200 and step % 6 == 0:
            frames.append(positions.T.astype(np.float64))
    return np.array(frames), side


@cache
def _build_bicrystal(name: str, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rotate half of a crystal at random and relax it as soft spheres. Return positions, cell and disordered sites."""
    rng = np.random.default_rng(seed)
    crystal = PROTOTYPES[name].build(1.0, {"fcc": (3, 3, 4), "bcc": (4, 4, 5), "hcp": (4, 2, 4)}[name])
    sides, supercell_positions = crystal.cell.lengths(), crystal.repeat(3).positions
    rotated = Rotation.random(None, rng).apply(supercell_positions - supercell_positions.mean(0)) + sides / 2
    rotated = rotated[((rotated > [0, 0, sides[2] / 2]) & (rotated < sides)).all(axis=1)]
    positions = np.vstack([crystal.positions[crystal.positions[:, 2] < sides[2] / 2 - 1e-6], rotated])
    first, second, _ = neighbour_pairs(positions, crystal.cell.array, crystal.pbc, 0.6)
    columns = np.delete(positions, first[first > second], axis=0).T.astype(np.float32)
    for _ in range(30):
        columns += np.clip(0.003 * _compute_soft_sphere_forces(columns, sides), -0.04, 0.04)
    positions = columns.T.astype(np.float64)
    return (
        positions,
        crystal.cell.array,
        np.flatnonzero(classify_structure_types(positions, crystal.cell.array) == OTHER),
    )


def _compute_soft_sphere_forces(positions: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return the forces for `positions` of shape [3, atoms] in a periodic, orthogonal box."""
    box = sides.astype(np.float32)[:, None, None]
    offsets = positions[:, :, None] - positions[:, None]
    offsets -= box * np.round(offsets / box)
    squares = np.square(offsets).sum(0) + 1e3 * np.eye(positions.shape[1], dtype=np.float32)
    return np.asarray(9 * np.einsum("aij,ij->ai", offsets, squares**-5.5))
