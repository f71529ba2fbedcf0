"""A replica's random walk, which the core advances."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from vacform import _core
from vacform.crystal.site_map import VACANT, LatticeMap
from vacform.errors import VacformError
from vacform.inference.barriers import BarrierModel

Arrays = dict[str, Any]
"""A walk's state, under the keys of `export_arrays`, which checkpoints store. Paths are net lattice offsets."""

MAX_HOPS_PER_CALL = 10_000  # to the core; Python handles signals between calls


@dataclass(frozen=True, eq=False)
class System:
    """The data that all replicas share. Atoms are indexed as in the input, including those that a replica removes."""

    model: BarrierModel
    mapping: LatticeMap  # at the run's strain
    species: NDArray[np.int32]
    ids: NDArray[np.int64]
    hop_offsets: NDArray[np.int32]
    temperature_K: float
    attempt_frequency_THz: float
    vacancy_count: int
    seed: int
    extrapolate: bool

    @property
    def atom_counts(self) -> NDArray[np.intp]:
        """The atom count of each species, before any atom is removed."""
        return np.bincount(self.species, minlength=len(self.model.elements))

    def create_initial_state(self, replica: int) -> Arrays:
        """Remove random atoms to reach `vacancy_count`. The state depends only on `seed` and `replica`."""
        rng = np.random.default_rng([self.seed, replica])
        occupancy, atom_of_site = self.mapping.build_occupancy(self.species), self.mapping.atom_of_site.copy()
        removed = rng.choice(len(self.species), self.vacancy_count - len(self.mapping.vacant_sites), replace=False)
        occupancy[self.mapping.site_of_atom[removed]] = VACANT
        atom_of_site[occupancy == VACANT] = -1
        return {
            "random": rng.bit_generator.random_raw(4),
            "hops": 0,
            "extrapolated_hops": 0,
            "time": 0.0,
            "energy": 0.0,
            "hop_counts": np.zeros((len(self.model.elements), len(self.hop_offsets)), np.int64),
            "occupancy": occupancy,
            "vacancies": np.flatnonzero(occupancy == VACANT),
            "atom_of_site": atom_of_site,
            "atom_paths": np.zeros((len(self.species), 3), np.int32),
            "vacancy_paths": np.zeros((self.vacancy_count, 3), np.int32),
        }

    def build_atoms(self, arrays: Arrays, markers: bool = False) -> Atoms:
        """Return the atoms on ideal sites, in input order. With `markers`, one X per vacancy is appended."""
        sites = np.flatnonzero(arrays["atom_of_site"] >= 0)
        sites = sites[np.argsort(arrays["atom_of_site"][sites])]
        present = arrays["atom_of_site"][sites]
        numbers = Atoms(self.model.elements).numbers[self.species[present]]
        ids, paths = self.ids[present], arrays["atom_paths"][present]
        if markers:
            sites = np.concatenate([sites, arrays["vacancies"]])
            numbers = np.pad(numbers, (0, self.vacancy_count))
            ids = np.concatenate([ids, self.ids.max() + 1 + np.arange(self.vacancy_count)])
            paths = np.concatenate([paths, arrays["vacancy_paths"]])
        info = {"timestep": int(arrays["hops"]), "time": float(arrays["time"])}
        # Rounding removes floating-point noise, which halves the file size.
        positions, cell, displacements = (
            values.round(9) + 0.0
            for values in (self.mapping.get_positions(sites), self.mapping.cell, paths @ self.mapping.axes)
        )
        atoms = Atoms(numbers=numbers, positions=positions, cell=cell, pbc=True, info=info)
        atoms.arrays.update(id=ids, displacement=displacements)
        return atoms


class Walk:
    """One replica, for manual stepping. Create it with `KineticMonteCarlo.start`."""

    def __init__(self, system: System, arrays: Arrays) -> None:
        self.system = system
        self._core = _core.Trajectory(
            system.mapping.crystal,
            system.model.core,
            system.temperature_K,
            system.attempt_frequency_THz,
            system.extrapolate,
            arrays,
        )

    def advance(self, hops: int) -> None:
        """Perform `hops` more hops. The trajectory is independent of how they are split into calls."""
        if not isinstance(hops, int | np.integer) or hops < 0:
            raise VacformError(f"hops must be a non-negative integer, got {hops!r}")
        for completed_hops in range(0, hops, MAX_HOPS_PER_CALL):
            self._core.advance(min(MAX_HOPS_PER_CALL, hops - completed_hops))

    @property
    def hops(self) -> int:
        """The number of hops so far."""
        return self._core.get_hop_count()

    @property
    def time_s(self) -> float:
        """The simulated time."""
        return self.get_sample()["time"]

    @property
    def energy_change(self) -> float:
        """The cell's energy change over all hops so far, in eV."""
        return self.get_sample()["energy"]

    def atoms(self, markers: bool = False) -> Atoms:
        """Return the current crystal, with the arrays `id` and `displacement`. With `markers`, each vacancy is an X."""
        return self.system.build_atoms(self.get_state(), markers)

    def get_sample(self) -> Arrays:
        """Return the entries of `get_state` whose size is independent of the cell size."""
        return self._core.export_arrays(False)

    def get_state(self) -> Arrays:
        """Return a copy of the complete state, which determines all later hops."""
        return self._core.export_arrays(True)
