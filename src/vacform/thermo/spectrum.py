"""The segregation spectrum: a histogram of enthalpies relative to the mean of the crystalline sites."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vacform.errors import VacformError
from vacform.thermo.occupancy import compute_downward_sigma

DEFAULT_BIN_WIDTH = 0.05  # eV
MIN_BIN_WIDTH, MAX_BIN_WIDTH = 0.001, 1.0


def check_bin_width(bin_width: float) -> None:
    if not MIN_BIN_WIDTH <= bin_width <= MAX_BIN_WIDTH:
        raise VacformError(f"bin_width must be from {MIN_BIN_WIDTH:g} to {MAX_BIN_WIDTH:g} eV, got {bin_width:g}")


class Spectrum:
    """Running histograms, with bins centred on multiples of `bin_width`. Only occupied bins are stored."""

    def __init__(self, bin_width: float) -> None:
        self._bin_width = bin_width
        self._has_bounds = True
        self._histograms: defaultdict[str, defaultdict[float, float]] = defaultdict(lambda: defaultdict(float))

    def add_sites(self, segregation_energies: NDArray, sigma: NDArray, stability: NDArray) -> None:
        self._add_histograms(segregation_energies, sites=None, stable_sites=stability, sigma=sigma)
        self._has_bounds &= not np.isnan(sigma).any()
        if self._has_bounds:
            self._add_histograms(segregation_energies + sigma, raised=None)
            self._add_histograms(segregation_energies - compute_downward_sigma(sigma, stability), lowered=None)

    def _add_histograms(self, values: NDArray, **weights: NDArray | None) -> None:
        bins, indices = np.unique(np.round(values / self._bin_width), return_inverse=True)
        for name, site_weights in weights.items():
            for bin_index, total in zip(bins.tolist(), np.bincount(indices, site_weights).tolist(), strict=True):
                self._histograms[name][bin_index] += total

    def build_rows(self) -> list[dict[str, Any]]:
        """Return a row for each bin in which a count or a bound changes, up to the highest site."""
        counts = self._histograms["sites"]
        site_count, max_bin = sum(counts.values()), max(counts, default=-math.inf)
        bins = sorted({index for histogram in self._histograms.values() for index in histogram if index <= max_bin})
        fractions = {"sites": 0.0} | dict.fromkeys(("raised", "lowered"), 0.0 if self._has_bounds else math.nan)
        rows = []
        for index in bins:
            for name in fractions:
                fractions[name] += self._histograms[name].get(index, 0) / site_count
            count = counts.get(index, 0)
            rows.append(
                {
                    "segregation_eV": round(index * self._bin_width, 9) + 0.0,
                    "bin_width_eV": self._bin_width,
                    "sites": int(count),
                    "density_per_eV": count / site_count / self._bin_width,
                    "stability": self._histograms["stable_sites"][index] / count if count else math.nan,
                    "sigma_eV": self._histograms["sigma"][index] / count if count else math.nan,
                    "cumulative_fraction": fractions["sites"],
                    "cumulative_fraction_low": fractions["raised"],
                    "cumulative_fraction_high": fractions["lowered"],
                }
            )
        return rows
