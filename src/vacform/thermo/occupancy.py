"""Sums of the bounded occupancy 1 / (1 + exp(H/kT)) over sites, with error bounds from the model's `sigma`."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from ase import units
from numpy.typing import ArrayLike, NDArray

# Most of an unstable site's sigma is the energy released when its vacancy leaves. That state is no vacancy on the
# site, so it must not raise the occupancy. MAX_STAYING_SIGMA is the error of the boundary sites that keep a vacancy.
MIN_CERTAIN_STABILITY = 0.99  # a probability of 1% of releasing 1 eV already gives a sigma of 0.1 eV
MAX_STAYING_SIGMA = 0.1  # eV


def compute_boltzmann_exponent(energy: ArrayLike, temperature_K: float) -> NDArray:
    """Return -E/kT, or its limit at 0 K."""
    with np.errstate(all="ignore"):
        return np.where(np.equal(energy, 0), 0.0, np.divide(energy, -abs(units.kB * temperature_K)))


def compute_downward_sigma(sigma: NDArray, stability: NDArray) -> NDArray:
    """Return the part of `sigma` by which a vacancy that stays on its site may cost less than predicted."""
    return np.where(stability < MIN_CERTAIN_STABILITY, np.minimum(sigma, MAX_STAYING_SIGMA), sigma)


def _compute_max_shifts(sigma: NDArray) -> NDArray:
    """Return sigma sqrt(2 ln N), the largest of N independent errors, for the N sites with at least this sigma."""
    _, indices, counts = np.unique(-sigma, return_inverse=True, return_counts=True)
    return np.asarray(sigma * np.sqrt(np.maximum(1, 2 * np.log(np.cumsum(counts))))[indices])


def _compute_shifts(sigma: NDArray, max_shifts: NDArray, temperature_K: float) -> NDArray:
    """Return the shift of each enthalpy that bounds its error's effect on a Boltzmann sum, at any correlation.

    If a fraction a² of the variance is common to all sites, it moves the effective enthalpy by a sigma, and the
    independent remainder biases it by (1 - a²) sigma²/2kT. The maximum over a is sigma up to sigma = kT, and
    (sigma²/kT + kT)/2 beyond. In a finite sample, `max_shifts` limits the bias.
    """
    thermal_energy = abs(units.kB * temperature_K)
    with np.errstate(all="ignore"):
        biased_shifts = np.fmin((sigma**2 / thermal_energy + thermal_energy) / 2, max_shifts)
    return np.where(sigma > thermal_energy, biased_shifts, sigma)


@dataclass(frozen=True)
class OccupancySum:
    """Sums over sites, scaled by exp(`offset`/kT) so that they do not underflow. `+` pools two sets of sites.

    Attributes:
        temperature_K: The temperature.
        site_count: The number of sites.
        offset: The minimum enthalpy, or 0 if that is negative, in eV.
        weight: The scaled sum of the occupancies.
        unstable_weight: The scaled sum of occupancy x (1 - stability).
    """

    temperature_K: float
    site_count: int
    offset: float
    weight: float
    unstable_weight: float

    @classmethod
    def from_sites(cls, enthalpies: NDArray, temperature_K: float, stability: NDArray | None = None) -> OccupancySum:
        offset = float(np.maximum(enthalpies.min(), 0))
        with np.errstate(over="ignore"):
            factors = np.exp(compute_boltzmann_exponent(offset - enthalpies, temperature_K))
        weights = 1 / (np.exp(compute_boltzmann_exponent(offset, temperature_K)) + factors)
        unstable_weight = math.nan if stability is None else float(weights @ (1 - stability))
        return cls(temperature_K, len(enthalpies), offset, float(weights.sum()), unstable_weight)

    def __add__(self, other: OccupancySum) -> OccupancySum:
        offsets = np.array([self.offset, other.offset])
        scales = np.exp(compute_boltzmann_exponent(offsets - offsets.min(), self.temperature_K))
        weights = scales @ [[term.weight, term.unstable_weight] for term in (self, other)]
        site_count = self.site_count + other.site_count
        return OccupancySum(self.temperature_K, site_count, float(offsets.min()), *weights.tolist())

    @property
    def log_concentration(self) -> float:
        log_scale = float(compute_boltzmann_exponent(self.offset, self.temperature_K))
        return log_scale + math.log(self.weight / self.site_count)

    @property
    def effective_energy(self) -> float:
        """-kT ln(concentration), in eV."""
        return self.offset - units.kB * self.temperature_K * math.log(self.weight / self.site_count)

    @property
    def unstable_fraction(self) -> float:
        return self.unstable_weight / self.weight

    def compute_fraction_of(self, total: OccupancySum) -> float:
        """Return the fraction of the vacancies of `total` that are on these sites."""
        scale = np.exp(compute_boltzmann_exponent(self.offset - total.offset, self.temperature_K))
        return float(scale * self.weight / total.weight)


def sum_occupancies(
    enthalpies: NDArray, sigma: NDArray, stability: NDArray, temperatures_K: Iterable[float]
) -> Iterator[tuple[OccupancySum, OccupancySum, OccupancySum]]:
    """Yield the sum and its lower and upper bounds at each temperature. If `sigma` is NaN, so are the bounds."""
    has_bounds = not np.isnan(sigma).any()
    errors = [(values, _compute_max_shifts(values)) for values in (sigma, compute_downward_sigma(sigma, stability))]
    for temperature_K in temperatures_K:
        low = high = OccupancySum(temperature_K, len(enthalpies), math.nan, math.nan, math.nan)
        if has_bounds:
            low = OccupancySum.from_sites(enthalpies + _compute_shifts(*errors[0], temperature_K), temperature_K)
            high = OccupancySum.from_sites(enthalpies - _compute_shifts(*errors[1], temperature_K), temperature_K)
        yield OccupancySum.from_sites(enthalpies, temperature_K, stability), low, high
