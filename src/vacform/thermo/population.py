"""Equilibrium vacancy populations from site enthalpies, computed as logarithms to avoid overflow."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vacform.errors import VacformError
from vacform.thermo.occupancy import compute_boltzmann_exponent, sum_occupancies

# Whether a site is answered depends on its environment, so a minority of answered sites is a biased sample.
MIN_ANSWERED_FRACTION = 0.5
MIN_SENTINEL_ENTHALPY = 1e19  # eV; in LAMMPS, an unanswered site reads 1e20


@dataclass(frozen=True)
class Population:
    """The vacancy population at one temperature, on independent sites and without vibrational entropy.

    Logarithms are natural. Sites without an enthalpy are NaN in the arrays, and are excluded from all sums. Bounds are
    (lower, upper), and NaN without `sigma`.

    Attributes:
        temperature_K: The temperature.
        sites: The number of sites that have an enthalpy.
        log_probabilities: The log probability that a given vacancy is at each site (Eq. 40).
        log_boltzmann_factors: -H/kT.
        entropy_kB: -sum(p ln p), from 0 to ln(sites) (Eq. 41).
        log_concentration: The logarithm of the mean occupancy.
        log_concentration_bounds: Its error bounds.
        log_dilute_concentration: The logarithm of the mean of exp(-H/kT), which is unbounded.
        effective_energy: -kT ln(concentration), in eV.
        effective_energy_bounds: Its error bounds.
        unstable_fraction: The mean of 1 - `stability`, weighted by occupancy, or NaN without `stability`.
    """

    temperature_K: float
    sites: int
    log_probabilities: NDArray
    log_boltzmann_factors: NDArray
    entropy_kB: float
    log_concentration: float
    log_concentration_bounds: tuple[float, float]
    log_dilute_concentration: float
    effective_energy: float
    effective_energy_bounds: tuple[float, float]
    unstable_fraction: float

    @property
    def probabilities(self) -> NDArray:
        """The site probabilities (Eq. 40). They sum to 1, and are invariant under a uniform enthalpy shift."""
        return np.exp(self.log_probabilities)

    @property
    def log_occupancies(self) -> NDArray:
        """The logarithm of 1 / (1 + exp(H/kT)), the probability that each site is vacant."""
        with np.errstate(invalid="ignore"):
            return -np.logaddexp(0, -self.log_boltzmann_factors)

    @property
    def concentration(self) -> float:
        """Vacancies per site, from 0 to 1. It is independent of the cell size."""
        return math.exp(self.log_concentration)

    @property
    def log_entropic_occupancies(self) -> NDArray:
        """The logarithm of exp(S/k) exp(-H/kT) (Eqs. 39 and 41). S includes ln(sites), so it depends on cell size."""
        return self.entropy_kB + self.log_boltzmann_factors

    @property
    def log_entropic_concentration(self) -> float:
        """The logarithm of the mean entropic occupancy over sites."""
        return self.entropy_kB + self.log_dilute_concentration


def check_temperature(temperature_K: float) -> None:
    if not 0 <= temperature_K < math.inf:
        raise VacformError(f"the temperature must be finite and at least 0 kelvin, got {temperature_K:g}")


def check_min_answered_fraction(min_answered_fraction: float) -> None:
    if not 0 <= min_answered_fraction <= 1:
        raise VacformError(f"min_answered_fraction must be from 0 to 1, got {min_answered_fraction:g}")


def describe_low_answered_fraction(answered_count: int, site_count: int, min_answered_fraction: float) -> str:
    return (
        f"only {answered_count:,} of {site_count:,} sites ({answered_count / site_count:.2%}) have an enthalpy, but a "
        f"concentration needs at least {100 * min_answered_fraction:g}%. Check the structure against the model's "
        "domain (`vacform info`); if those sites alone are of interest, or are a random sample, lower "
        "min_answered_fraction (--min-answered-fraction)"
    )


def population(
    enthalpies: ArrayLike,
    temperature_K: float,
    *,
    sigma: ArrayLike | None = None,
    stability: ArrayLike | None = None,
    min_answered_fraction: float = MIN_ANSWERED_FRACTION,
) -> Population:
    """Compute the equilibrium statistics of vacancies on sites with known formation enthalpies.

    Args:
        enthalpies: One value per site, in eV. NaN, or the 1e20 of an unanswered site in LAMMPS, excludes the site.
        temperature_K: The temperature, 0 or more.
        sigma: Each site's `sigma`, in eV, for the error bounds.
        stability: Each site's `stability`. Pass it with `sigma` if the model has it, or unstable sites inflate the
            upper bound of the concentration.
        min_answered_fraction: The minimum fraction of sites that have an enthalpy.

    Returns:
        The site probabilities, the configurational entropy, the concentration and the effective formation energy.

    Raises:
        VacformError: Too few sites have an enthalpy, or an argument is invalid.
    """
    check_temperature(temperature_K)
    check_min_answered_fraction(min_answered_fraction)
    values = np.asarray(enthalpies, float)
    if values.ndim != 1 or np.isinf(values).any():
        raise VacformError(
            f"enthalpies must be a 1-D array of finite numbers or NaN, got {np.array2string(values, threshold=6)}"
        )
    values = np.where(values < MIN_SENTINEL_ENTHALPY, values, np.nan)
    is_known = ~np.isnan(values)
    if not is_known.any():
        raise VacformError("no site has an enthalpy: all are unanswered or unlabelled")
    if is_known.mean() < min_answered_fraction:
        raise VacformError(describe_low_answered_fraction(int(is_known.sum()), len(is_known), min_answered_fraction))
    known_sigma = _select_known_values("sigma", sigma, is_known, math.inf)
    known_stability = _select_known_values("stability", stability, is_known, 1)
    central, low, high = next(sum_occupancies(values[is_known], known_sigma, known_stability, [temperature_K]))
    log_probabilities = np.full(len(values), np.nan)
    log_probabilities[is_known], entropy_kB, log_sum = compute_boltzmann_statistics(values[is_known], temperature_K)
    return Population(
        temperature_K=float(temperature_K),
        sites=central.site_count,
        log_probabilities=log_probabilities,
        log_boltzmann_factors=compute_boltzmann_exponent(values, temperature_K),
        entropy_kB=entropy_kB,
        log_concentration=central.log_concentration,
        log_concentration_bounds=(low.log_concentration, high.log_concentration),
        log_dilute_concentration=log_sum - math.log(central.site_count),
        effective_energy=central.effective_energy,
        effective_energy_bounds=(high.effective_energy, low.effective_energy),
        unstable_fraction=central.unstable_fraction,
    )


def compute_boltzmann_statistics(enthalpies: NDArray, temperature_K: float) -> tuple[NDArray, float, float]:
    """Return the log probabilities (Eq. 40), the entropy in kB (Eq. 41) and ln sum(exp(-H/kT)) of finite enthalpies."""
    min_enthalpy = enthalpies.min()
    log_weights = compute_boltzmann_exponent(enthalpies - min_enthalpy, temperature_K)
    log_sum = np.log(np.exp(log_weights).sum())  # at least 0: the minimum enthalpy has weight 1
    log_probabilities = log_weights - log_sum
    finite_log_probabilities = log_probabilities[np.isfinite(log_probabilities)]
    entropy_kB = float(np.exp(finite_log_probabilities) @ -finite_log_probabilities)
    return log_probabilities, entropy_kB, float(compute_boltzmann_exponent(min_enthalpy, temperature_K) + log_sum)


def _select_known_values(name: str, values: ArrayLike | None, is_known: NDArray, max_value: float) -> NDArray:
    """Return the validated `values` of the sites that have an enthalpy, or NaN if they are None."""
    if values is None:
        return np.full(is_known.sum(), np.nan)
    array = np.asarray(values, float)
    if array.shape not in ((), is_known.shape):
        raise VacformError(f"{name} must be a scalar or have the enthalpies' shape {is_known.shape}, got {array.shape}")
    known = np.broadcast_to(array, is_known.shape)[is_known]
    if (is_invalid := ~(np.isfinite(known) & (known >= 0) & (known <= max_value))).any():
        raise VacformError(
            f"{name} must be finite and from 0 to {max_value:g} at sites with an enthalpy, got {known[is_invalid][0]:g}"
        )
    return known
