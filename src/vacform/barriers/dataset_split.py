"""The labelled hops of one split of one or more data sets, and their geometry."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vacform.dataset import DataSet, Hops
from vacform.errors import VacformError

_STRAIN_MARGIN, _FRACTION_MARGIN = 0.005, 0.05


def read_hop_split(
    datasets: Sequence[DataSet], elements: Sequence[str], structure_type: str, split_name: str, seed: int
) -> list[tuple[str, Hops]]:
    """Return each cell's group name and hops, with species in the order of `elements`."""
    cells = []
    for dataset in datasets:
        if (actual_type := dataset.manifest["lattice"]) != structure_type:
            raise VacformError(f"{dataset.directory} is {actual_type}, but the model is for {structure_type}")
        species_map = dataset.get_species_indices(elements)
        for cell in dataset.split_cells(seed)[split_name]:
            if hops := dataset.hops(cell):
                cells.append((dataset.get_group(cell)["name"], replace(hops, species=species_map[hops.species])))
    if not cells:
        raise VacformError(
            f"no cell of {', '.join(str(dataset.directory) for dataset in datasets)} has labels for the part "
            f"`{split_name}`: the split is by cell, so label more cells, and at least 3 in one group"
        )
    return cells


def compute_jumps(hops: Hops) -> np.ndarray:
    """Return the offset from each hop's vacancy to its jumper."""
    return (hops.offsets[hops.jumper] - hops.offsets[hops.vacancies[:, 0]] + 1) % hops.periods - 1


def gather_environments(hops: Hops, offsets: np.ndarray, vacancy_species: int) -> np.ndarray:
    """Return the species at `offsets` from each hop's vacancy. `offsets` is [sites, 3] or [hops, sites, 3]."""
    site_grid = np.zeros(hops.periods, np.int32)
    site_grid[tuple((hops.offsets % hops.periods).T)] = np.arange(len(hops.species))
    coordinates = (hops.offsets[hops.vacancies[:, 0], None] + offsets) % hops.periods
    sites = site_grid[tuple(np.moveaxis(coordinates, 2, 0))]
    is_vacant = (sites[:, :, None] == hops.vacancies[:, None, :]).any(axis=2)
    return np.where(is_vacant, vacancy_species, hops.species[sites]).astype(np.uint8)


def count_vacancies(hops: Hops) -> np.ndarray:
    return (hops.vacancies >= 0).sum(axis=1)


def compute_green_strain(cubes: np.ndarray, lattice_constants: np.ndarray | float) -> np.ndarray:
    """Return the strain of each deformed unit cell in `cubes`, on the cubic axes."""
    metric = cubes @ cubes.transpose(0, 2, 1) / np.reshape(lattice_constants, (-1, 1, 1)) ** 2
    return (metric - np.eye(3)) / 2


def decompose_strain(cubes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lattice constant of the cube with the same volume, and the norm of the strain from that cube."""
    lattice_constants = np.cbrt(np.abs(np.linalg.det(cubes)))
    return lattice_constants, np.linalg.norm(compute_green_strain(cubes, lattice_constants), axis=(1, 2))


def measure_domain(cells: Sequence[Hops], elements: Sequence[str]) -> dict[str, Any]:
    """Return the metadata's `domain`: the ranges of these cells, with a margin."""
    constants, distortions = decompose_strain(np.concatenate([hops.cube[np.unique(hops.state)] for hops in cells]))
    fractions = np.array([np.bincount(hops.species, minlength=len(elements)) / len(hops.species) for hops in cells])
    minima, maxima = fractions.min(axis=0), fractions.max(axis=0)
    ranges = np.stack([minima - _FRACTION_MARGIN, maxima + _FRACTION_MARGIN * (maxima > 0)], axis=1).clip(0, 1)
    low, high = constants.min() * (1 - _STRAIN_MARGIN), constants.max() * (1 + _STRAIN_MARGIN)
    return {
        "lattice_constant": [round(low, 4), round(high, 4)],
        "distortion": round(distortions.max() + _STRAIN_MARGIN, 4),
        "fraction_ranges": dict(zip(elements, ranges.round(4).tolist(), strict=True)),
        "largest_cluster": max(int(count_vacancies(hops).max()) for hops in cells),
    }
