"""Builders of vacancies, interstitials and voids."""

import numpy as np
from ase.geometry import find_mic

from vacform.config.hosts import PointDefectTable
from vacform.config.validation import check_range
from vacform.labelling.crystal import Crystal
from vacform.labelling.defects.specification import DefectBuilder, DefectSpecification


def create_vacancy_builder(table: PointDefectTable, crystal: Crystal, location: str) -> DefectBuilder:
    """Each vacancy after the first is placed within two shells of an earlier one with probability 0.5."""
    cell_matrix, sites = crystal.build_cubic_supercell(table.atoms)
    count_range = _get_count_range(table, (1, 5), (1, len(sites) // 20), location)

    def build_vacancies(cell_index: int, random: np.random.Generator) -> DefectSpecification:
        is_occupied, is_near_vacancy = np.ones(len(sites), bool), np.zeros(len(sites), bool)
        for _ in range(random.integers(*count_range)):
            is_clustered = (is_near_vacancy & is_occupied).any() and random.random() < 0.5
            site = random.choice(np.flatnonzero(is_near_vacancy & is_occupied if is_clustered else is_occupied))
            is_occupied[site] = False
            is_near_vacancy |= find_mic(sites - sites[site], cell_matrix)[1] < 1.5
        return DefectSpecification(cell_matrix, sites[is_occupied])

    return build_vacancies


def create_interstitial_builder(table: PointDefectTable, crystal: Crystal, location: str) -> DefectBuilder:
    """Dumbbells start along random directions, and rotate to their stable orientation during relaxation."""
    cell_matrix, sites = crystal.build_cubic_supercell(table.atoms)
    count_range = _get_count_range(table, (1, 2), (1, len(sites) // 50), location)

    def build_interstitials(cell_index: int, random: np.random.Generator) -> DefectSpecification:
        centres = random.permutation(len(sites))[: random.integers(*count_range)]
        offsets = random.normal(size=(len(centres), 3))
        offsets *= 0.35 / np.linalg.norm(offsets, axis=1, keepdims=True)
        positions = np.vstack([np.delete(sites, centres, axis=0), sites[centres] + offsets, sites[centres] - offsets])
        return DefectSpecification(cell_matrix, positions)

    return build_interstitials


def create_void_builder(table: PointDefectTable, crystal: Crystal, location: str) -> DefectBuilder:
    """Removes the `number` atoms nearest to a random point, in a random metric that makes the void ellipsoidal."""
    cell_matrix, sites = crystal.build_cubic_supercell(table.atoms)
    count_range = _get_count_range(table, (len(sites) // 50, len(sites) // 6), (2, len(sites) // 4), location)

    def build_void(cell_index: int, random: np.random.Generator) -> DefectSpecification:
        vectors = find_mic(sites - random.random(3) @ cell_matrix, cell_matrix)[0]
        distances = np.linalg.norm(vectors @ (np.eye(3) + random.normal(scale=0.1, size=(3, 3))), axis=1)
        removed = np.argsort(distances)[: random.integers(*count_range)]
        return DefectSpecification(cell_matrix, np.delete(sites, removed, axis=0))

    return build_void


def _get_count_range(
    table: PointDefectTable, default: tuple[int, int], limits: tuple[int, int], location: str
) -> tuple[int, int]:
    """Return `number` as a half-open range of integers, after checking it against the inclusive `limits`."""
    minimum, maximum = table.number or default
    for value in (minimum, maximum):
        check_range(location, "number", value, *limits)
    return round(minimum), round(maximum) + 1
