"""Builders of yielded samples, cascade debris and nanoparticles."""

import numpy as np
from ase.geometry import find_mic
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from vacform.config.hosts import DebrisTable, ParticleTable, YieldedTable
from vacform.config.validation import check_range
from vacform.labelling.crystal import CLOSE_PACKED_NORMALS, VACUUM_THICKNESS, Crystal, merge_close_atoms
from vacform.labelling.defects.specification import DefectBuilder, DefectSpecification

# The principal logarithmic strains for a von Mises equivalent strain of 1. They conserve the volume.
_PRINCIPAL_STRAINS = {
    "tension": (1.0, -0.5, -0.5),
    "compression": (-1.0, 0.5, 0.5),
    "shear": (0.75**0.5, -(0.75**0.5), 0.0),
}
_YIELDED_PLANES = ((1, 1, 1), (1, 1, 0), (2, 1, 1), (1, 0, 0))
_MIN_ATOMS_PER_DEFECT = 30  # for the `number` of debris, so that the two clusters do not overlap


def create_yielded_builder(table: YieldedTable, crystal: Crystal, location: str) -> DefectBuilder:
    """Builds a perfect block, with the deformation along random axes that creates its defects."""
    width = 0.9 * np.cbrt(table.atoms * crystal.prototype.atomic_volume)

    def build_yielded_cell(cell_index: int, random: np.random.Generator) -> DefectSpecification:
        plane = _YIELDED_PLANES[random.integers(len(_YIELDED_PLANES))]
        block = crystal.build_block(plane, table.atoms, width, slip_plane_count=int(random.integers(5, 10)))
        strains = random.uniform(*table.strain) * np.diag(
            _PRINCIPAL_STRAINS[table.modes[cell_index % len(table.modes)]]
        )
        axes = Rotation.random(None, random).as_matrix()
        return DefectSpecification(block.cell_matrix, block.positions, plastic_strain=axes @ strains @ axes.T)

    return build_yielded_cell


def create_debris_builder(table: DebrisTable, crystal: Crystal, location: str) -> DefectBuilder:
    """Builds a vacancy cluster and an interstitial cluster, half a cell diagonal apart.

    The vacancies of even FCC cells form a stacking-fault tetrahedron, and the others a loose cluster. The interstitials
    are parallel crowdions in a disc, which is a prismatic loop, or dumbbells with random axes.
    """
    cell_matrix, sites = crystal.build_cubic_supercell(table.atoms)
    max_count = len(sites) // _MIN_ATOMS_PER_DEFECT
    minimum, maximum = table.number or (3, min(15, max_count))
    check_range(location, "number", maximum, 3, max_count)
    sites = find_mic(sites, cell_matrix)[0]
    burgers_vector = crystal.list_translations()[0]

    def draw_loose_cluster(vectors: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        nearest = np.argsort(np.linalg.norm(vectors, axis=1).round(6), kind="stable")
        return random.permutation(nearest[: round(count * random.uniform(1, 3))])[:count]

    def build_debris(cell_index: int, random: np.random.Generator) -> DefectSpecification:
        vacancy_count, interstitial_count = random.integers(minimum, maximum + 1, size=2).tolist()
        if crystal.prototype.name == "fcc" and cell_index % 2 == 0:
            positions = _create_tetrahedron(cell_matrix, sites, vacancy_count)
        else:
            positions = np.delete(sites, draw_loose_cluster(sites, vacancy_count, random), axis=0)
        vectors = find_mic(positions - cell_matrix.sum(axis=0) / 2 - 0.2 * random.random(3), cell_matrix)[0]
        if random.random() < 0.5:
            flattened = vectors + 3 * np.outer(vectors @ burgers_vector, burgers_vector)
            centres, axes = np.argsort(np.linalg.norm(flattened, axis=1))[:interstitial_count], burgers_vector
        else:
            centres = draw_loose_cluster(vectors, interstitial_count, random)
            axes = Rotation.random(interstitial_count, random).as_matrix()[:, 0]
        split_atoms = [positions[centres] + sign * axes / 3 for sign in (1, -1)]
        positions = np.vstack([np.delete(positions, centres, axis=0), *split_atoms])
        return DefectSpecification(cell_matrix, merge_close_atoms(cell_matrix, positions, 0.52))

    return build_debris


def create_particle_builder(table: ParticleTable, crystal: Crystal, location: str) -> DefectBuilder:
    """Builds ellipsoids in vacuum. Odd FCC cells have a twin boundary."""
    sites = crystal.build_sphere(2 + np.cbrt(table.atoms * crystal.prototype.atomic_volume))

    def build_particle(cell_index: int, random: np.random.Generator) -> DefectSpecification:
        positions = sites
        if crystal.prototype.name == "fcc" and cell_index % 2:
            normal = CLOSE_PACKED_NORMALS[0] / np.sqrt(3)
            upper = sites[sites @ normal > 0.1]
            positions = np.vstack([sites[sites @ normal > -0.1], upper - 2 * np.outer(upper @ normal, normal)])
        positions = positions - random.uniform(-1, 1, 3)
        distances = np.linalg.norm(positions @ expm(random.uniform(-0.1, 0.1, (3, 3))), axis=1)
        positions = positions[np.argsort(distances)[: table.atoms]]
        edge = 2 * np.linalg.norm(positions, axis=1).max() + VACUUM_THICKNESS
        return DefectSpecification(edge * np.eye(3), positions + edge / 2, cell_freedom="particle")

    return build_particle


def _create_tetrahedron(cell_matrix: np.ndarray, sites: np.ndarray, max_vacancies: int) -> np.ndarray:
    """Return FCC `sites` with the largest stacking-fault tetrahedron that has at most `max_vacancies`.

    A tetrahedron of n sites per edge is replaced by a concentric one of n - 1, which removes n (n + 1) / 2 atoms.
    """
    edge_count = int((np.sqrt(8 * max_vacancies + 1) - 1) / 2)
    edges = (1 - np.eye(3)) / np.sqrt(2)
    quarter = edges.sum(axis=0) / 4
    centred = find_mic(sites - (edge_count - 1) * quarter, cell_matrix)[0]
    coordinates = np.round((centred + (edge_count - 1) * quarter) @ np.linalg.inv(edges))
    layers = np.where((coordinates >= 0).all(axis=1), coordinates.sum(axis=1), np.inf)
    return np.vstack([centred[layers >= edge_count], centred[layers < edge_count - 1] + quarter])
