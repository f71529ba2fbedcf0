"""Running sums over one group of sites in the crystals under one load, and their table rows."""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase.data import chemical_symbols
from numpy.typing import ArrayLike

from vacform.thermo.crystal import ALL, Crystal
from vacform.thermo.occupancy import OccupancySum, sum_occupancies
from vacform.thermo.population import compute_boltzmann_statistics
from vacform.thermo.spectrum import Spectrum

Row = dict[str, Any]
LN_10 = math.log(10)
CURVE_TEMPERATURES_K = tuple(map(float, range(300, 1501, 100)))  # of the effective energies, beside the user's


class _RunningMean:
    """A running mean and standard deviation that ignores NaN."""

    def __init__(self) -> None:
        self.count, self._sum, self._sum_of_squares = 0, 0.0, 0.0

    def add_values(self, values: ArrayLike) -> None:
        known = np.asarray(values, float)
        known = known[~np.isnan(known)]
        self.count += known.size
        self._sum += float(known.sum())
        self._sum_of_squares += float(known @ known)

    @property
    def mean(self) -> float:
        return self._sum / self.count if self.count else math.nan

    @property
    def standard_deviation(self) -> float:
        return math.sqrt(max(self._sum_of_squares / self.count - self.mean**2, 0)) if self.count else math.nan


class Pool:
    """The sums of `group`. `parent` is the pool of all sites under the same load, unless this is that pool."""

    def __init__(
        self,
        first: Crystal,
        load_index: int,
        group: str,
        temperatures_K: Sequence[float],
        bin_width: float,
        parent: Pool | None,
    ) -> None:
        self.load_columns: Row = {
            "series": first.series,
            "structure": first.name,
            "mode": first.loading.mode,
            "strain": first.loading.strain,
            "volumetric_strain": first.loading.volumetric_strain,
        }
        self.load_index, self.group, self.parent = load_index, group, parent or self
        self.temperatures = list(dict.fromkeys(map(float, temperatures_K)))
        self.pressure = _RunningMean()
        self.reason_suffix = f". {first.unanswered_reason}" if first.unanswered_reason else ""  # for error messages
        self.cell_count = 0
        self.predicted_count = self.answered_count = 0  # sites, excluding sampled labels
        self.atom_counts: defaultdict[str, int] = defaultdict(int)
        self.means: defaultdict[tuple[str | float, str], _RunningMean] = defaultdict(_RunningMean)
        self.min_enthalpy = math.inf
        self.log_sums = dict.fromkeys(self.temperatures, -math.inf)  # of exp(-H/kT) over all sites
        self.log_entropic_sums = dict(self.log_sums)
        self.occupancy_sums: dict[float, tuple[OccupancySum, ...]] = {}  # the sum, its lower and its upper bound
        self.spectrum = Spectrum(bin_width)

    def add_crystal(self, crystal: Crystal) -> None:
        self.cell_count += 1
        if not crystal.is_sampled:
            self.predicted_count += len(crystal.numbers)
            self.answered_count += int((~np.isnan(crystal.energy) | ~np.isnan(crystal.enthalpy)).sum())
        self.pressure.add_values(crystal.pressure_GPa)
        values = {name: crystal.get_values(name) for name in ("energy", "volume", "enthalpy", "sigma", "stability")}
        values["segregation"] = crystal.segregation_energy
        masks = {chemical_symbols[number]: crystal.numbers == number for number in np.unique(crystal.numbers)}
        for element, mask in (masks | {ALL: np.ones(len(crystal.numbers), bool)}).items():
            self.atom_counts[element] += int(mask.sum())
            self.means[element, "mu"].add_values(crystal.chemical_potentials.get(element, math.nan))
            for name, array in values.items():
                self.means[element, name].add_values(array[mask])

        is_known = ~np.isnan(crystal.enthalpy)
        if not is_known.any():
            return
        enthalpies, sigma, stability = (values[name][is_known] for name in ("enthalpy", "sigma", "stability"))
        self.min_enthalpy = min(self.min_enthalpy, float(enthalpies.min()))
        if not math.isnan(crystal.crystalline_enthalpy):
            self.spectrum.add_sites(values["segregation"][is_known], sigma, stability)
        temperatures = sorted({*self.temperatures, *CURVE_TEMPERATURES_K})
        sums_by_temperature = sum_occupancies(enthalpies, sigma, stability, temperatures)
        for temperature, terms in zip(temperatures, sums_by_temperature, strict=True):
            earlier = self.occupancy_sums.get(temperature)
            self.occupancy_sums[temperature] = (
                tuple(map(operator.add, earlier, terms, strict=True)) if earlier else terms
            )
        for temperature in self.temperatures:
            log_probabilities, entropy_kB, log_sum = compute_boltzmann_statistics(enthalpies, temperature)
            for sums, term in ((self.log_sums, log_sum), (self.log_entropic_sums, log_sum + entropy_kB)):
                sums[temperature] = float(np.logaddexp(sums[temperature], term))
            self.means[temperature, "entropy"].add_values(entropy_kB)
            self.means[temperature, "sites"].add_values(len(enthalpies))
            self.means[temperature, "max_probability"].add_values(np.exp(log_probabilities.max()))

    def _count_sites(self, element: str) -> int:
        """Imported labels may lack the enthalpy, and a cell without a zero-pressure reference lacks the energy."""
        return max(self.means[element, name].count for name in ("energy", "enthalpy"))

    def _build_load_row(self) -> Row:
        return self.load_columns | {"pressure_GPa": self.pressure.mean, "cells": self.cell_count}

    def build_energy_rows(self) -> list[Row]:
        return [
            self._build_load_row()
            | {
                "element": element,
                "sites": self._count_sites(element),
                "sites_left_out": self.atom_counts[element] - self._count_sites(element),
                "chemical_potential_eV": self.means[element, "mu"].mean,
                "energy_eV": self.means[element, "energy"].mean,
                "spread_eV": self.means[element, "energy"].standard_deviation,
                "volume_A3": self.means[element, "volume"].mean,
                "enthalpy_eV": self.means[element, "enthalpy"].mean,
                "group": self.group,
                "segregation_eV": self.means[element, "segregation"].mean,
                "sigma_eV": self.means[element, "sigma"].mean,
                "stability": self.means[element, "stability"].mean,
            }
            for element in sorted(self.atom_counts)
        ]

    def build_population_rows(self, is_parent_accepted: bool) -> list[Row]:
        enthalpies, rows = self.means[ALL, "enthalpy"], []
        for temperature in self.temperatures if enthalpies.count else ():
            central, low, high = self.occupancy_sums[temperature]
            total, log_count = self.parent.occupancy_sums[temperature][0], math.log(enthalpies.count)
            columns = {
                "temperature_K": temperature,
                "sites_per_cell": self.means[temperature, "sites"].mean,
                "enthalpy_eV": enthalpies.mean,
                "lowest_enthalpy_eV": self.min_enthalpy,
                "largest_probability": self.means[temperature, "max_probability"].mean,
                "entropy_kB": self.means[temperature, "entropy"].mean,
                "log10_concentration": central.log_concentration / LN_10,
                "log10_entropic_concentration": (self.log_entropic_sums[temperature] - log_count) / LN_10,
                "log10_dilute_concentration": (self.log_sums[temperature] - log_count) / LN_10,
                "group": self.group,
                "log10_concentration_low": low.log_concentration / LN_10,
                "log10_concentration_high": high.log_concentration / LN_10,
                **self._build_effective_columns(temperature),
                "vacancy_fraction": central.compute_fraction_of(total) if is_parent_accepted else math.nan,
                "unstable_fraction": central.unstable_fraction,
            }
            rows.append(self._build_load_row() | columns)
        return rows

    def _build_effective_columns(self, temperature_K: float) -> Row:
        central, low, high = self.occupancy_sums[temperature_K]
        return {
            "effective_energy_eV": central.effective_energy,
            "effective_energy_low_eV": high.effective_energy,
            "effective_energy_high_eV": low.effective_energy,
        }

    def build_effective_energy_rows(self) -> list[Row]:
        return [
            self._build_load_row()
            | {"load": self.load_index + 1, "group": self.group, "temperature_K": temperature}
            | self._build_effective_columns(temperature)
            for temperature in self.occupancy_sums
        ]

    def build_spectrum_rows(self) -> list[Row]:
        columns = self._build_load_row() | {"load": self.load_index + 1, "group": self.group}
        return [columns | row for row in self.spectrum.build_rows()]
