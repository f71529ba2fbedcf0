"""The Python counterpart of the C API (docs/reference/c-api.md): selected sites, and an incremental lattice state."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

from vacform import _core
from vacform.crystal.site_map import VACANT, map_to_lattice
from vacform.errors import VacformError
from vacform.inference.barriers import BarrierModel
from vacform.inference.registry import ModelOrName, load_barrier_model, load_native_vacancy_model
from vacform.inference.sites import Reference, ReferenceRequest, Reservoir, Sites, map_by_element
from vacform.inference.vacancy import NativeVacancyModel

ATTEMPT_FREQUENCY_THZ = 10.0


def cmake_folder() -> Path:
    """Return the directory of the C library's CMake package, for `vacform_DIR`."""
    return Path(_core.__file__).parent / "lib" / "cmake" / "vacform"


def _validate_integer(value: Any, name: str) -> int:
    """Convert `value` to a 32-bit integer. The core checks the valid range."""
    try:
        integer = operator.index(value)
    except TypeError:
        raise VacformError(f"{name} must be an integer, not {value!r}") from None
    if abs(integer) >= 2**31:
        raise VacformError(f"{name} must fit in a 32-bit integer, not {integer}")
    return integer


def _validate_indices(values: ArrayLike, name: str) -> NDArray[np.int32]:
    array = np.atleast_1d(values)
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise VacformError(f"{name} must be a list of integers, not {array.dtype} of shape {array.shape}")
    if (array != (narrow := array.astype(np.int32))).any():
        raise VacformError(f"{name} must fit in 32-bit integers, not {array[array != narrow][0]}")
    return narrow


def get_species(model: BarrierModel | NativeVacancyModel, atoms: Atoms) -> NDArray[np.int32]:
    """Return each atom's species in `model`, after checking the type of `atoms`."""
    if not hasattr(atoms, "numbers"):
        raise VacformError(f"atoms must be one ase.Atoms, not a {type(atoms).__name__}")
    return model.get_species(atoms.numbers)


class Predictor:
    """Predicts the formation values of selected atoms, as a prediction of all atoms gives them.

    Under the local reference, or with a `reservoir`, the network runs only on their neighbourhoods.

    Args:
        model: A vacancy formation model on the native back end, or its name or path.
        threads: The number of CPU threads.
    """

    def __init__(self, model: ModelOrName = "CoCrFeNi", threads: int = 1) -> None:
        self.model = load_native_vacancy_model(model)
        self.threads = _validate_integer(threads, "threads")
        self._core = _core.SitePredictor(self.model.core)

    def predict(
        self,
        atoms: Atoms,
        chosen: ArrayLike,
        *,
        reference: Reference | None = None,
        chemical_potentials: Mapping[str, float] | None = None,
        reservoir: Reservoir | None = None,
    ) -> Sites:
        """Return the values of the atoms with the indices `chosen`, in that order.

        Args:
            atoms: The structure.
            chosen: The atom indices.
            reference: As in `VacancyModel.predict`.
            chemical_potentials: As in `VacancyModel.predict`. The result lists only given ones.
            reservoir: A result of `compute_reservoir`, which replaces that of `atoms`.
        """
        species, indices = get_species(self.model, atoms), _validate_indices(chosen, "chosen")
        request = ReferenceRequest(self.model.elements, reference, chemical_potentials, reservoir)
        structure = atoms.positions, np.asarray(atoms.cell), atoms.pbc, species
        prediction = self._core.predict(*structure, indices, request.create_options(), self.threads)
        return request.create_sites(prediction, math.nan, 1)

    def compute_reservoir(self, atoms: Atoms, *, chemical_potentials: Mapping[str, float] | None = None) -> Reservoir:
        """Evaluate all atoms, and return their reservoir, with any `chemical_potentials` in place of its own."""
        species, elements = get_species(self.model, atoms), self.model.elements
        options = ReferenceRequest(elements, None, chemical_potentials).create_options()
        structure = atoms.positions, np.asarray(atoms.cell), atoms.pbc, species
        result = self._core.compute_reservoir(*structure, options, self.threads)
        potentials = map_by_element(elements, result.chemical_potentials)
        return Reservoir(potentials, result.pressure_GPa, result.atomic_volume, result.signal_fraction)


@dataclass(frozen=True, eq=False)
class Hops:
    """The hops of a vacancy, by direction. Where the target site is also vacant, the barrier is infinite."""

    target: NDArray[np.int32]
    """The site of the atom that would jump."""
    vector: NDArray[np.float64]
    """The vacancy's displacement, in Å."""
    barrier: NDArray[np.float64]
    """Saddle minus initial energy, in eV."""
    energy_change: NDArray[np.float64]
    """Final minus initial energy at fixed cell, in eV."""
    rate: NDArray[np.float64]
    """The transition rate, in 1/s."""
    answered: bool
    """False if the vacancy's cluster is larger than any in the model's training data."""


class LatticeState:
    """The lattice of a periodic crystal, on which a hop or a swap updates only the affected values.

    Args:
        atoms: The crystal. Sites with no atom are vacancies.
        barrier_model: A model, name or path, required by `hops`.
        vacancy_model: A model, name or path, required by `formation`.
    """

    def __init__(
        self, atoms: Atoms, barrier_model: ModelOrName | None = None, vacancy_model: ModelOrName | None = None
    ) -> None:
        barriers = None if barrier_model is None else load_barrier_model(barrier_model)
        vacancies = None if vacancy_model is None else load_native_vacancy_model(vacancy_model)
        if (model := barriers or vacancies) is None:
            raise VacformError("a lattice state needs a barrier model, a vacancy model or both")
        species = get_species(model, atoms)
        mapping = map_to_lattice(atoms, barriers.lattice if barriers else None)
        self._core = _core.LatticeState(
            mapping.crystal,
            mapping.build_occupancy(species),
            barriers.core if barriers else None,
            vacancies.core if vacancies else None,
        )
        if barriers:
            self._core.check_clusters()
        self.elements = model.elements
        self.initial_sites = mapping.site_of_atom
        """The initial site of each atom."""
        self.occupancy = self._core.get_occupancy()
        """For each site, an index into `elements`, or 255 if vacant. It is a read-only view of the live state."""

    def __len__(self) -> int:
        return len(self.occupancy)

    @property
    def vacancy_sites(self) -> NDArray[np.int32]:
        """The site of each vacancy. A vacancy keeps its index in this array when it moves."""
        return self._core.get_vacancies()

    @property
    def updated(self) -> NDArray[np.int32]:
        """The indices in `vacancy_sites` of the vacancies whose hops the last hop, swap or deformation changed."""
        return self._core.get_updated()

    def positions(self, sites: ArrayLike) -> NDArray[np.float64]:
        """Return the ideal positions of `sites` inside the cell, in Å, at the current strain."""
        return self._core.get_crystal().compute_positions(_validate_indices(sites, "sites"))

    def atoms(self) -> Atoms:
        """Return the current crystal on ideal positions, in site order."""
        crystal, sites = self._core.get_crystal(), np.flatnonzero(self.occupancy != VACANT)
        numbers = Atoms(self.elements).numbers[self.occupancy[sites]]
        cell = crystal.grid.periods @ crystal.axes
        return Atoms(numbers=numbers, positions=crystal.compute_positions(sites), cell=cell, pbc=True)

    def hops(self, site: int, temperature_K: float, attempt_frequency_THz: float = ATTEMPT_FREQUENCY_THZ) -> Hops:
        """Return the hops of `site`, which are cached for vacancies. An occupied site is treated as vacant."""
        return Hops(*self._core.get_hops(_validate_integer(site, "site"), temperature_K, attempt_frequency_THz))

    def formation(self, sites: ArrayLike) -> Sites:
        """Return local-reference values at ideal positions, cached until a nearby site changes. Vacancies are NaN."""
        return Sites(*_core.split_sites(self._core.compute_formation(_validate_indices(sites, "sites")), math.nan, 1))

    def hop(self, site: int, direction: int) -> int:
        """Move the vacancy on `site` in one of the directions of its `hops`, and return its new site."""
        return self._core.hop(_validate_integer(site, "site"), _validate_integer(direction, "direction"))

    def swap(self, first: int, second: int) -> None:
        """Exchange the occupants of any two sites."""
        self._core.swap(_validate_integer(first, "first"), _validate_integer(second, "second"))

    def set_deformation(self, deformation: ArrayLike) -> None:
        """Set the 3 x 3 deformation gradient F, which maps each vector r of the initial crystal to F r."""
        self._core.set_deformation(deformation)
