"""Structure analysis of a relaxed, periodic frame from its positions: crystalline atoms, defects and orientation."""

from itertools import permutations

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from vacform.crystal.prototypes import PROTOTYPES
from vacform.crystal.structure_types import (
    BCC,
    FCC,
    HCP,
    classify_environments,
    find_nearest_neighbours,
)

STRUCTURE_TYPES = {"fcc": FCC, "hcp": HCP, "bcc": BCC}


def at_defect(positions: np.ndarray, cell: np.ndarray, lattice: str = "fcc", shells: int = 1) -> np.ndarray:
    """Find the atoms at a defect, by adaptive common neighbour analysis.

    In FCC these include the HCP layers of stacking faults and twins, surfaces, dislocation cores and the neighbours of
    vacancies.

    Args:
        positions: The relaxed positions, [atoms, 3], in Å.
        cell: The periodic cell vectors as rows, in Å.
        lattice: The perfect crystal's structure: `fcc`, `bcc` or `hcp`.
        shells: The number of neighbour steps by which the mask is dilated. 0 gives only the atoms of another structure.

    Returns:
        A boolean mask, [atoms].
    """
    neighbours, vectors = find_nearest_neighbours(positions, cell)
    return _dilate_mask(classify_environments(vectors) != STRUCTURE_TYPES[lattice], neighbours, lattice, shells)


def is_near_crystal(positions: np.ndarray, cell_matrix: np.ndarray, prototype_name: str) -> np.ndarray:
    """Return whether each atom is within three neighbour steps of a crystalline atom."""
    neighbours, vectors = find_nearest_neighbours(positions, cell_matrix)
    return _dilate_mask(_is_crystalline(vectors, prototype_name), neighbours, prototype_name, 3)


def compute_metric_tensors(
    positions: np.ndarray, cell_matrix: np.ndarray, prototype_name: str, sites: np.ndarray | None = None
) -> np.ndarray:
    """Return d² F Fᵀ at each crystalline atom and NaN elsewhere. d is the nearest-neighbour distance before F."""
    vectors = find_nearest_neighbours(positions, cell_matrix, sites=sites)[1]
    shell = vectors[:, : PROTOTYPES[prototype_name].shell_neighbours]
    # In the ideal lattice with unit spacing, the sum of r rᵀ is the divisor times the identity.
    tensors = np.einsum("ani,anj->aij", shell, shell) / (16 / 3 if prototype_name == "bcc" else 4)
    return np.where(_is_crystalline(vectors, prototype_name)[:, None, None], tensors, np.nan)


def compute_crystal_volumes(
    positions: np.ndarray, cell_matrix: np.ndarray, prototype_name: str, sites: np.ndarray | None = None
) -> np.ndarray:
    """Return the atomic volume in Å³ at each crystalline atom, and NaN elsewhere, for all atoms or for `sites`."""
    with np.errstate(invalid="ignore"):
        determinants = np.linalg.det(compute_metric_tensors(positions, cell_matrix, prototype_name, sites))
    return np.asarray(PROTOTYPES[prototype_name].atomic_volume * np.sqrt(determinants))


def find_orientation(positions: np.ndarray, cell_matrix: np.ndarray, prototype_name: str) -> np.ndarray:
    """Return the crystal directions along x, y and z as rows, measured at the least distorted crystalline atom."""
    prototype = PROTOTYPES[prototype_name]
    count, ideal = prototype.shell_neighbours, prototype.build(2.5, (2, 2, 2))
    reference = find_nearest_neighbours(ideal.positions, ideal.cell.array)[1][0, :count]
    vectors = find_nearest_neighbours(positions, cell_matrix)[1]
    has_structure = classify_environments(vectors) == STRUCTURE_TYPES[prototype_name]
    distortion = np.where(has_structure, np.linalg.norm(vectors[:, :8], axis=2).std(1), 9)
    shell = np.nan_to_num(vectors[distortion.argmin(), :count])
    pair = shell[[0, np.abs(shell[:8] @ shell[0]).argmin()]]
    rotations = [
        Rotation.align_vectors(reference_pair, pair)[0]
        for reference_pair in map(np.array, permutations(reference, 2))
        if reference_pair.sum(0).round(6).any()
    ]
    best = min(rotations, key=lambda rotation: cdist(rotation.apply(shell), reference).min(axis=1).sum())
    return np.asarray(best.as_matrix().T)


def _is_crystalline(vectors: np.ndarray, prototype_name: str) -> np.ndarray:
    """FCC and HCP count as one crystal."""
    return np.isin(classify_environments(vectors), [BCC] if prototype_name == "bcc" else [FCC, HCP])


def _dilate_mask(mask: np.ndarray, neighbours: np.ndarray, prototype_name: str, step_count: int) -> np.ndarray:
    for _ in range(step_count):
        mask = mask | mask[neighbours[:, : PROTOTYPES[prototype_name].shell_neighbours]].any(axis=1)
    return mask
