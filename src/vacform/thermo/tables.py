"""Tables of averages over crystals under the same load, for all sites and for each group."""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vacform.errors import VacformError
from vacform.support.files import stage_directory
from vacform.support.tables import write_csv
from vacform.thermo.crystal import ALL, Crystal
from vacform.thermo.pool import Pool, Row
from vacform.thermo.population import (
    MIN_ANSWERED_FRACTION,
    check_min_answered_fraction,
    check_temperature,
    describe_low_answered_fraction,
)
from vacform.thermo.power_law import can_fit, fit_power_law
from vacform.thermo.spectrum import DEFAULT_BIN_WIDTH, check_bin_width

TABLE_NAMES = ("energies.csv", "fits.csv", "populations.csv", "effective_energies.csv", "spectrum.csv")
_MAX_LISTED_GROUP_COUNT = 5


@dataclass(frozen=True)
class Tables:
    """Tables as lists of rows, for csv or pandas. docs/reference/outputs.md describes the columns.

    Attributes:
        energies: One row per load, group and element.
        fits: One row per series and element.
        populations: One row per load, group and requested temperature.
        effective_energies: The same, also from 300 to 1500 K in steps of 100 K.
        spectrum: One row per load, group and bin of the segregation energy.
    """

    energies: list[Row]
    fits: list[Row]
    populations: list[Row]
    effective_energies: list[Row] = field(default_factory=list)
    spectrum: list[Row] = field(default_factory=list)

    def write(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Save the non-empty tables as CSV files in the directory `folder`, and delete stale tables there.

        Returns:
            The paths of the files.
        """
        all_rows = self.energies, self.fits, self.populations, self.effective_energies, self.spectrum
        tables = {name: rows for name, rows in zip(TABLE_NAMES, all_rows, strict=True) if rows}
        with stage_directory(folder, TABLE_NAMES) as staging:
            for name, rows in tables.items():
                write_csv(staging / name, rows)
        return [Path(folder, name) for name in tables]


def select_rows(rows: Iterable[Row], **expected: Any) -> list[Row]:
    """Return the rows that have the `expected` column values. A tuple matches any of its items."""
    choices = {key: value if isinstance(value, tuple) else (value,) for key, value in expected.items()}
    return [row for row in rows if all(row[key] in values for key, values in choices.items())]


def tabulate(
    crystals: Iterable[Crystal],
    temperatures_K: Sequence[float] = (300.0,),
    *,
    min_answered_fraction: float = MIN_ANSWERED_FRACTION,
    bin_width: float = DEFAULT_BIN_WIDTH,
) -> Tables:
    """Average crystals of one series at equal uniaxial, shear or hydrostatic strain. Other crystals get their own rows.

    Args:
        crystals: The crystals. Only running sums are stored, so this may be a stream of any length.
        temperatures_K: The temperatures of the populations.
        min_answered_fraction: A load or a group with a smaller fraction of answered sites gets a warning, and rows
            only in `energies`.
        bin_width: The width of the spectrum's bins, in eV.

    Returns:
        The energies, power-law fits, populations, effective formation energies and segregation spectra.

    Raises:
        VacformError: No load or group has enough answered sites.
    """
    check_min_answered_fraction(min_answered_fraction)
    check_bin_width(bin_width)
    for temperature in temperatures_K:
        check_temperature(temperature)
    loads: dict[Hashable, dict[str, Pool]] = {}
    for index, crystal in enumerate(crystals):
        loading = crystal.loading
        groups = loads.setdefault(
            index if math.isnan(loading.strain) else (crystal.series, loading.mode, loading.strain), {}
        )
        for name, sites in ((ALL, crystal), *crystal.split_groups()):
            if name not in groups:
                parent = groups.get(ALL)
                load_index = parent.load_index if parent else len(loads) - 1
                groups[name] = Pool(sites, load_index, name, temperatures_K, bin_width, parent)
            groups[name].add_crystal(sites)
    pools = sorted((pool for groups in loads.values() for pool in groups.values()), key=_get_sort_key)
    energies = [row for pool in pools for row in pool.build_energy_rows()]
    if not any(row["sites"] for row in energies):
        reason_suffix = pools[0].reason_suffix if pools else ""
        raise VacformError(f"no site has an energy: all are unlabelled, or outside the model's range{reason_suffix}")
    accepted = _select_answered_pools(pools, min_answered_fraction)
    accepted_set = set(accepted)
    return Tables(
        energies,
        _fit_power_laws(select_rows(energies, group=ALL)),
        [row for pool in accepted for row in pool.build_population_rows(pool.parent in accepted_set)],
        [row for pool in accepted for row in pool.build_effective_energy_rows()],
        [row for pool in accepted for row in pool.build_spectrum_rows()],
    )


def _get_sort_key(pool: Pool) -> tuple[str, bool, str, float]:
    """The sort is stable, so unclassified loads and the groups of a load keep their input order."""
    series, mode, strain = (pool.load_columns[name] for name in ("series", "mode", "strain"))
    return series, math.isnan(strain), mode, 0.0 if math.isnan(strain) else strain


def _select_answered_pools(pools: list[Pool], min_answered_fraction: float) -> list[Pool]:
    accepted: list[Pool] = []
    rejected: list[Pool] = []
    for pool in pools:
        is_answered = pool.answered_count >= min_answered_fraction * pool.predicted_count
        (accepted if is_answered else rejected).append(pool)
    if rejected:
        first = rejected[0]
        name = first.load_columns["structure"] or f"the crystal at {first.pressure.mean:g} GPa"
        subject = "loads"
        if any(pool.group != ALL for pool in pools):
            names = list(dict.fromkeys(pool.group for pool in rejected))
            names[_MAX_LISTED_GROUP_COUNT:] = ["..."] * (len(names) > _MAX_LISTED_GROUP_COUNT)
            name, subject = f"{name}, group {first.group}", f"groups ({', '.join(names)})"
        reason = describe_low_answered_fraction(first.answered_count, first.predicted_count, min_answered_fraction)
        reason += first.reason_suffix
        if not any(pool.occupancy_sums for pool in accepted):
            raise VacformError(f"{name}: {reason}")
        warnings.warn(
            f"{len(rejected)} of {len(pools)} {subject} get no concentration. In {name}, {reason}", stacklevel=3
        )
    return accepted


def _fit_power_laws(energies: list[Row]) -> list[Row]:
    """Fit Eq. 8 for each series and element: to the uniaxial strains, as in the paper, or else to all loads."""
    groups: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in energies:
        if not math.isnan(row["energy_eV"] + row["volumetric_strain"]):
            groups[row["series"], row["element"]].append(row)
    fits = []
    for (series, element), rows in sorted(groups.items()):
        for fit_range, points in (("uniaxial", select_rows(rows, mode=("uniaxial", "none"))), ("every load", rows)):
            strains = [row["volumetric_strain"] for row in points]
            if can_fit(strains):
                law = fit_power_law(strains, [row["energy_eV"] for row in points])
                constants = {"a_eV": law.a, "n": law.n, "c_eV": law.c, "residual_eV": law.residual}
                fits.append(
                    {"series": series, "element": element, "over": fit_range, "points": len(points)} | constants
                )
                break
    return fits
