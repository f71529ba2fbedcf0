"""Models of the migration barriers of vacancy hops."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Lock

import numpy as np
from ase import Atoms
from ase.geometry import minkowski_reduce
from numpy.typing import ArrayLike, NDArray

from vacform import _core
from vacform.crystal.site_map import VACANT, LatticeMap, map_to_lattice
from vacform.errors import VacformError
from vacform.inference.base import NativeModel
from vacform.inference.metadata import BarrierMetadata, parse_metadata

_BATCH_SIZE = 4096  # vacancies per call of the core, which bounds the memory of their stencils


@dataclass(frozen=True, eq=False)
class Barriers:
    """The predictions of a barrier model, with one entry for each hop."""

    site: NDArray[np.intp]
    """The index of the atom whose site is treated as vacant."""
    jumper: NDArray[np.intp]
    """The index of the atom that jumps to that site."""
    barrier: NDArray[np.float64]
    """The saddle-point energy minus the initial energy, in eV."""
    energy_change: NDArray[np.float64]
    """The final energy minus the initial energy, in eV."""

    def __len__(self) -> int:
        return len(self.barrier)


class BarrierModel(NativeModel):
    """A model of migration barriers, as returned by `vacform.load`."""

    kind = "barrier model"

    def __init__(self, path: Path, core: _core.Model | None = None) -> None:
        super().__init__(path, core)
        self._evaluator, self._lock = _core.BarrierEvaluator(self.core), Lock()
        self.lattice = self.metadata.structure_type
        self.lattice_constant = self.metadata.lattice_constant
        self.stencil = self._evaluator.stencil
        """The offsets of the sites that a vacancy's hops depend on: the vacancy, its nearest neighbours, the rest."""
        self.jumps = self.stencil[1 : 1 + self._evaluator.hop_count]

    @cached_property
    def metadata(self) -> BarrierMetadata:
        return parse_metadata(self.card, BarrierMetadata, self.path)

    def predict(self, atoms: Atoms, sites: ArrayLike, jumpers: ArrayLike | None = None) -> Barriers:
        """Predict hops in a periodic crystal with ideal, relaxed or thermal positions. The cell defines the strain.

        Args:
            atoms: The crystal. A site with no atom is a vacancy. To predict hops into it, put ASE's dummy X there.
            sites: For each hop, the index of the atom whose site is treated as vacant, in that hop only.
            jumpers: For each hop, the index of a nearest neighbour of its site. The default is all of them.

        Returns:
            One entry for each hop, in the order of `sites`.
        """
        mapping = map_to_lattice(atoms, self.lattice)
        removed = _validate_indices(sites, "sites", len(atoms))
        occupancy = self._build_occupancy(atoms, mapping, removed)
        centres, rows = np.unique(mapping.site_of_atom[removed], return_inverse=True)
        neighbours = mapping.get_neighbours(centres, self.jumps)
        barrier, energy_change = self._predict_all_hops(mapping, occupancy, centres)
        if jumpers is None:
            hops, directions = np.nonzero(occupancy[neighbours[rows]] != VACANT)
            removed, rows = removed[hops], rows[hops]
            jumping = mapping.atom_of_site[neighbours[rows, directions]].astype(np.intp)
        else:
            jumping = _validate_indices(jumpers, "jumpers", len(atoms))
            if len(jumping) != len(removed):
                raise VacformError(f"sites and jumpers must have equal lengths, not {len(removed)} and {len(jumping)}")
            origins = mapping.site_of_atom[jumping]
            matches = (neighbours[rows] == origins[:, None]) & (occupancy[origins] != VACANT)[:, None]
            if (invalid := np.flatnonzero(~matches.any(axis=1))).size:
                candidates = neighbours[rows[invalid[0]]]
                choices = mapping.atom_of_site[candidates[occupancy[candidates] != VACANT]]
                raise VacformError(
                    f"atom {jumping[invalid[0]]} cannot hop to the site of atom {removed[invalid[0]]}, "
                    f"whose nearest neighbours are {', '.join(map(str, sorted(choices)))}"
                )
            directions = matches.argmax(axis=1)
        return Barriers(removed, jumping, barrier[rows, directions], energy_change[rows, directions])

    def evaluate(self, cube: ArrayLike, species: ArrayLike) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the barriers and energy changes of all `jumps`, in eV.

        Args:
            cube: The edges of the strained cubic cell, as rows. Only this is checked against the model's domain.
            species: For each vacancy, a row of the species at the sites of `stencil`.
        """
        return self._evaluate_stencils(cube, species)[:2]

    def _evaluate_stencils(self, cube: ArrayLike, species: ArrayLike) -> tuple[NDArray, NDArray, NDArray]:
        """Return the results of `evaluate`, and the size of each vacancy's cluster."""
        with self._lock:
            self._evaluator.set_cube(cube)
            return self._evaluator.evaluate(species)

    def _build_occupancy(self, atoms: Atoms, mapping: LatticeMap, removed: NDArray[np.intp]) -> NDArray[np.uint8]:
        species = self.get_species(atoms.numbers)
        if (dummies := np.setdiff1d(np.flatnonzero(species < 0), removed)).size:
            raise VacformError(f"atom {dummies[0]} is the dummy X, which may only mark a vacancy that is in `sites`")
        self._evaluator.check_composition(np.bincount(species[species >= 0], minlength=len(self.elements)))
        self._evaluator.check_period(np.linalg.norm(minkowski_reduce(mapping.grid.periods)[0], axis=1).min())
        occupancy = mapping.build_occupancy(np.maximum(species, 0))
        occupancy[mapping.site_of_atom[species < 0]] = VACANT
        return occupancy

    def _predict_all_hops(self, mapping: LatticeMap, occupancy: NDArray[np.uint8], centres: np.ndarray) -> np.ndarray:
        values = np.empty((2, len(centres), len(self.jumps)))
        max_size = self.metadata.domain.max_cluster_size
        for start in range(0, len(centres), _BATCH_SIZE):
            species = occupancy[mapping.get_neighbours(centres[start : start + _BATCH_SIZE], self.stencil)]
            barrier, change, sizes = self._evaluate_stencils(2 * mapping.axes, species)
            if sizes.max() > max_size:
                raise VacformError(
                    f"the site of atom {mapping.atom_of_site[centres[start + sizes.argmax()]]} is in a cluster of "
                    f"{sizes.max()} vacancies, outside the domain of the model {self.name}, whose maximum is {max_size}"
                )
            values[:, start : start + _BATCH_SIZE] = barrier, change
        return values


def _validate_indices(values: ArrayLike, name: str, atom_count: int) -> NDArray[np.intp]:
    indices = np.atleast_1d(values)
    if indices.ndim != 1 or (indices.size and (indices.dtype.kind not in "iuf" or (indices % 1 != 0).any())):
        raise VacformError(f"`{name}` must be a list of atom indices, not {values!r}")
    if (invalid := indices[(indices < 0) | (indices >= atom_count)]).size:
        raise VacformError(f"`{name}` must be from 0 to {atom_count - 1}, not {invalid[0]}")
    return indices.astype(np.intp)
