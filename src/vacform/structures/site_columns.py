"""The per-atom columns in which predictions are stored."""

from typing import Any, Protocol

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

from vacform.errors import VacformError
from vacform.structures.frame import find_value
from vacform.structures.rows import flatten_arrays, get_extra_arrays

ENERGY = "vacancy_formation_energy"
VOLUME = "vacancy_formation_volume"
ENTHALPY = "vacancy_formation_enthalpy"
SIGMA = "vacancy_formation_sigma"
ANSWERED = "vacancy_answered"
REMOVAL_ENERGY = "vacancy_removal_energy"
STABILITY = "vacancy_stability"
OCCUPANCY = "vacancy_occupancy"
# Only `vacform thermo --sites` writes the next four. A prefix is followed by the temperature, as in 900K.
PROBABILITY_PREFIX = "vacancy_probability_"
OCCUPANCY_PREFIX = "vacancy_occupancy_"
SEGREGATION_ENERGY = "vacancy_segregation_energy"
STRUCTURE_TYPE = "vacancy_structure_type"
PREDICTED_COLUMNS = (ENERGY, VOLUME, SIGMA, ENTHALPY, REMOVAL_ENERGY, STABILITY, OCCUPANCY, SEGREGATION_ENERGY)
DECIMALS = 6  # the networks compute in single precision


class SitePredictions(Protocol):
    """The interface of `vacform.Sites` that this package uses."""

    @property
    def energy(self) -> NDArray: ...
    @property
    def volume(self) -> NDArray: ...
    @property
    def sigma(self) -> NDArray: ...
    @property
    def answered(self) -> NDArray: ...
    @property
    def has_removal_energy(self) -> bool: ...
    @property
    def removal_energy(self) -> NDArray: ...
    @property
    def stability(self) -> NDArray: ...
    def enthalpy(self, *, pressure_GPa: ArrayLike) -> NDArray: ...
    def occupancy(self, *, temperature_K: float, pressure_GPa: ArrayLike) -> NDArray: ...


def select_reference(reference: Any, chemical_potentials: object, pressure_GPa: ArrayLike | None) -> Any:
    """Return the `reference` to predict with, so that the energy and the enthalpy have the same one.

    The default is `local` if the pressure is per atom, and otherwise the model's, which is None.
    """
    is_default = reference is None and chemical_potentials is None
    return "local" if is_default and pressure_GPa is not None and np.ndim(pressure_GPa) else reference


def build_site_columns(
    sites: SitePredictions, pressure_GPa: ArrayLike | None = None, temperature_K: float | None = None
) -> dict[str, NDArray]:
    """Return the predictions by column name. `pressure_GPa` adds the enthalpy, and `temperature_K` the occupancy."""
    columns = {ENERGY: sites.energy, VOLUME: sites.volume, SIGMA: sites.sigma}
    if pressure_GPa is not None:
        columns[ENTHALPY] = sites.enthalpy(pressure_GPa=pressure_GPa)
    columns[ANSWERED] = sites.answered.astype(np.int32)
    if sites.has_removal_energy:
        columns |= {REMOVAL_ENERGY: sites.removal_energy, STABILITY: sites.stability}
    columns = {name: values.round(DECIMALS) for name, values in columns.items()}
    if temperature_K is not None:
        if pressure_GPa is None:
            raise VacformError("an occupancy needs the enthalpy, and so a pressure: pass one in GPa (0 if unloaded)")
        # It is not rounded, since typical values are far below 1e-6.
        columns[OCCUPANCY] = sites.occupancy(temperature_K=temperature_K, pressure_GPa=pressure_GPa)
    return columns


def store_sites(
    atoms: Atoms, sites: SitePredictions, pressure_GPa: ArrayLike | None = None, temperature_K: float | None = None
) -> None:
    """Replace the predictions in `atoms.arrays`. The columns of any earlier prediction are removed."""
    columns = build_site_columns(sites, pressure_GPa, temperature_K)
    prefixed_names = [name for name in atoms.arrays if name.startswith((PROBABILITY_PREFIX, OCCUPANCY_PREFIX))]
    for name in (*PREDICTED_COLUMNS, ANSWERED, STRUCTURE_TYPE, *prefixed_names):
        atoms.arrays.pop(name, None)
    atoms.arrays.update(columns)


def get_site_values(atoms: Atoms, name: str) -> NDArray:
    """Return the coordinate or the column `name`, case-insensitively. `name[1]` is a vector's first component."""
    columns = flatten_arrays(get_extra_arrays(atoms)) | dict(zip("xyz", atoms.positions.T, strict=True))
    values = find_value(columns, name)
    if values is None:
        raise VacformError(f"the frame has no column {name!r}; the columns are {', '.join(columns)}")
    return np.asarray(values)
