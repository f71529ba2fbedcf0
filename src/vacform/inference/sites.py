"""The results of a vacancy model, and the options that select their reference."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np
from ase.units import kB
from numpy.typing import ArrayLike, NDArray

from vacform import _core
from vacform.errors import VacformError

EV_PER_GPA_A3 = 1e-21 / 1.602176634e-19

Reference = Literal["sample", "local"]


class SiteIndexError(VacformError, IndexError):
    """An invalid index of `Sites`."""


@dataclass(frozen=True, eq=False)
class Sites:
    """The predictions for a vacancy at each atom, in the order of the atoms.

    `sites[index]`, with a boolean mask, indices or a slice, is a `Sites` of those atoms with the same reservoir.
    """

    energy: NDArray[np.float64]
    """The formation energy under `reference`, in eV."""
    volume: NDArray[np.float64]
    """The formation volume, in Å³."""
    sigma: NDArray[np.float64]
    """The predicted standard deviation of the error in `energy`, in eV."""
    answered: NDArray[np.bool_]
    """Whether the site is in the model's domain."""
    fill: float | None = field(default=math.nan, repr=False)
    """The value of unanswered sites, or None if they keep the network's outputs."""
    unanswered_reason: str = field(default="", repr=False)
    """The composition or strain range that the sample exceeds, if that explains most unanswered sites, or else ""."""
    reference: Reference = "local"
    """The reservoir that receives the removed atom."""
    chemical_potentials: Mapping[str, float] = field(default_factory=dict, repr=False)
    """The given or else the sample's, in eV, by element. It is empty without `has_removal_energy`."""
    _removals: NDArray[np.void] | None = field(default=None, repr=False)
    _is_reference_default: bool = field(default=False, repr=False)

    __iter__ = None  # otherwise `__getitem__` would make each site an endlessly nested sequence

    def __len__(self) -> int:
        return len(self.energy)

    def __getitem__(self, index: ArrayLike | slice) -> Sites:
        try:
            rows = np.atleast_1d(np.arange(len(self))[index])  # type: ignore[index]
        except (IndexError, TypeError, ValueError) as error:
            raise SiteIndexError(f"invalid index for {len(self)} sites: {error}") from None
        if rows.ndim != 1:
            raise SiteIndexError(f"an index of sites must select along one axis, not give the shape {rows.shape}")
        return replace(
            self,
            energy=self.energy[rows],
            volume=self.volume[rows],
            sigma=self.sigma[rows],
            answered=self.answered[rows],
            _removals=None if self._removals is None else self._removals[rows],
        )

    @property
    def has_removal_energy(self) -> bool:
        """Whether `removal_energy` and `stability` are available."""
        return self._removals is not None

    @cached_property
    def removal_energy(self) -> NDArray[np.float64]:
        """The energy with the vacancy minus that without it, at fixed cell, in eV. It needs no reference."""
        return self._read_removal_column("removal_energy")

    @cached_property
    def stability(self) -> NDArray[np.float64]:
        """The probability that the vacancy stays on its site when the structure relaxes."""
        return self._read_removal_column("stability")

    def enthalpy(self, *, pressure_GPa: ArrayLike | None = None) -> NDArray[np.float64]:
        """Return the formation enthalpy `energy + P volume`, in eV.

        Args:
            pressure_GPa: The pressure P, positive in compression: a scalar, or one value for each atom. The latter
                selects the local reference, unless `predict` was given a reference or chemical potentials.
        """
        if pressure_GPa is None:
            raise VacformError("an enthalpy needs a pressure: pass pressure_GPa, which is positive in compression")
        pressure = np.asarray(pressure_GPa, dtype=float)
        if pressure.shape not in ((), self.energy.shape):
            raise VacformError(f"pressure_GPa must be a scalar or have shape ({len(self)},), not {pressure.shape}")
        if not np.isfinite(pressure).all():
            raise VacformError(f"pressure_GPa must be finite, not {pressure[~np.isfinite(pressure)][0]}")
        is_local = pressure.ndim > 0 and self._is_reference_default and self.has_removal_energy
        energy = self._read_removal_column("local_energy") if is_local else self.energy
        return self._fill_unanswered(energy + pressure * EV_PER_GPA_A3 * self.volume)

    def occupancy(self, *, temperature_K: float, pressure_GPa: ArrayLike | None = None) -> NDArray[np.float64]:
        """Return the probability `1 / (1 + exp(enthalpy / kT))` that each site is vacant in equilibrium.

        Unanswered sites are NaN by default, and 0 if `outside` was a number.

        Args:
            temperature_K: The temperature T.
            pressure_GPa: As in `enthalpy`.
        """
        if not isinstance(temperature_K, Real) or not 0 < temperature_K < math.inf:
            raise VacformError(f"temperature_K must be a positive, finite number, not {temperature_K!r}")
        with np.errstate(over="ignore", under="ignore"):  # they give the correct limits, 0 and 1
            occupancy = 1 / (1 + np.exp(self.enthalpy(pressure_GPa=pressure_GPa) / kB / temperature_K))
        return occupancy if self.fill is None or math.isnan(self.fill) else np.where(self.answered, occupancy, 0.0)

    def _read_removal_column(self, name: str) -> NDArray[np.float64]:
        if self._removals is None:
            raise VacformError(
                f"these sites have no {name}: it needs `predict` with a model whose has_removal_energy is true, such "
                "as CoCrFeNi or a two-hop network retrained with this release"
            )
        return self._fill_unanswered(self._removals[name].astype(np.float64))

    def _fill_unanswered(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return values if self.fill is None else np.where(self.answered, values, self.fill)


@dataclass(frozen=True)
class Reservoir:
    """The state of a sample's crystalline atoms, as `embedding.Predictor.compute_reservoir` returns it."""

    chemical_potentials: Mapping[str, float]
    """In eV, for each element that has a site in the model's domain."""
    pressure_GPa: float
    """The mean static pressure."""
    atomic_volume: float
    """The mean atomic volume, in Å³."""
    signal_fraction: float
    """The fraction of the mean squared difference from the local reference that thermal noise does not explain."""


@dataclass(frozen=True)
class ReferenceRequest:
    """The reference arguments of one prediction by a model with `elements`. The core validates their values."""

    elements: tuple[str, ...]
    reference: Reference | None = None
    chemical_potentials: Mapping[str, float] | None = None
    reservoir: Reservoir | None = None

    def create_options(self) -> _core.ReferenceOptions:
        if not isinstance(self.reference, str | None):
            raise VacformError(f"reference must be 'sample', 'local' or None, not {self.reference!r}")
        given = self.chemical_potentials
        if given is not None and not (
            isinstance(given, Mapping)
            and given
            and all(isinstance(element, str) and isinstance(value, Real) for element, value in given.items())
        ):
            raise VacformError(f"chemical_potentials must map elements to eV, as in {{'Ni': -4.45}}, not {given!r}")
        return _core.ReferenceOptions(self.reference, dict(given or {}), self._convert_reservoir())

    def create_sites(self, prediction: _core.Prediction, fill: float | None, threads: int) -> Sites:
        removals = prediction.removals
        given = self.reservoir.chemical_potentials if self.reservoir else self.chemical_potentials
        return Sites(
            *_core.split_sites(prediction.sites, fill, threads),
            fill,
            prediction.unanswered_reason,
            self.reference or ("local" if removals is None else "sample"),
            dict(given) if given else map_by_element(self.elements, prediction.chemical_potentials),
            removals,
            self.reference is None and given is None,
        )

    def _convert_reservoir(self) -> _core.Reservoir | None:
        if (reservoir := self.reservoir) is None:
            return None
        if not isinstance(reservoir, Reservoir):
            raise VacformError(f"reservoir must be a result of compute_reservoir, not a {type(reservoir).__name__}")
        if self.chemical_potentials is not None:
            raise VacformError("a reservoir includes its chemical potentials: pass either of them, not both")
        values = [reservoir.chemical_potentials.get(element, math.nan) for element in self.elements]
        return _core.Reservoir(values, reservoir.pressure_GPa, reservoir.atomic_volume, reservoir.signal_fraction)


def map_by_element(elements: tuple[str, ...], values: list[float]) -> dict[str, float]:
    """Convert values by species to a dictionary that omits NaN."""
    return {elements[species]: value for species, value in enumerate(values) if not math.isnan(value)}
