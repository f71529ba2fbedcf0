"""A power-law fit of the mean formation energy to the volume (Eq. 8)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy.optimize import minimize_scalar

from vacform.errors import VacformError

MIN_STRAIN_COUNT = 4  # the parameter count plus one degree of freedom for the residual
MAX_EXPONENT = 100.0


@dataclass(frozen=True)
class PowerLaw:
    """E = a (1 + volumetric strain)^-n + c. Calling it with volumetric strains returns E, in eV.

    For nearly linear data the parameters are ill-conditioned, but E is not.

    Attributes:
        a: The prefactor, in eV.
        n: The exponent.
        c: The offset, in eV.
        residual: The root-mean-square residual of the fit, in eV.
    """

    a: float
    n: float
    c: float
    residual: float

    def __call__(self, volumetric_strain: ArrayLike) -> NDArray:
        return self.a * (1 + np.asarray(volumetric_strain, float)) ** -self.n + self.c


def can_fit(volumetric_strain: ArrayLike) -> bool:
    return len(np.unique(np.round(np.asarray(volumetric_strain, float), 5))) >= MIN_STRAIN_COUNT


def fit_power_law(volumetric_strain: ArrayLike, energy: ArrayLike) -> PowerLaw:
    """Fit a `PowerLaw` by least squares. The fit is linear for fixed n, so a scan over n needs no initial guess.

    Args:
        volumetric_strain: At least 4 distinct values, each above -1.
        energy: One value per strain, in eV.
    """
    strain, values = np.asarray(volumetric_strain, float), np.asarray(energy, float)
    if (
        strain.ndim != 1
        or strain.shape != values.shape
        or not np.isfinite(strain + values).all()
        or (strain <= -1).any()
    ):
        raise VacformError(
            "volumetric_strain and energy must be finite 1-D arrays of equal length, with strains above -1"
        )
    if not can_fit(strain):
        raise VacformError(
            f"volumetric_strain needs at least {MIN_STRAIN_COUNT} distinct values, got {np.unique(strain).tolist()}"
        )

    def fit_at_exponent(n: float) -> PowerLaw:
        power = (1 + strain) ** -n
        centred = power - power.mean()
        a = centred @ values / (centred @ centred) if centred.any() else 0.0
        residual = np.sqrt(np.mean((values - values.mean() - a * centred) ** 2))
        return PowerLaw(float(a), float(n), float(values.mean() - a * power.mean()), float(residual))

    grid = np.linspace(-MAX_EXPONENT, MAX_EXPONENT, 200)  # an even count excludes n = 0, where a diverges
    best_index = int(np.argmin([fit_at_exponent(n).residual for n in grid]))
    bounds = grid[max(best_index - 1, 0)], grid[min(best_index + 1, len(grid) - 1)]
    return fit_at_exponent(
        minimize_scalar(lambda n: fit_at_exponent(n).residual, bounds=bounds, options={"xatol": 1e-8}).x
    )
