"""Running statistics of the predictions in a stream of frames."""

from collections import defaultdict

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from vacform.structures.site_columns import (
    ANSWERED,
    ENERGY,
    ENTHALPY,
    OCCUPANCY,
    REMOVAL_ENERGY,
    SIGMA,
    STABILITY,
    VOLUME,
)
from vacform.support.tables import format_table

MEAN_TITLES = {
    VOLUME: "volume (Å³)",
    ENTHALPY: "enthalpy (eV)",
    SIGMA: "sigma (eV)",
    REMOVAL_ENERGY: "removal (eV)",
    STABILITY: "stability",
    OCCUPANCY: "occupancy",
}


class Summary:
    """Site counts, and means over answered sites, by element."""

    def __init__(self) -> None:
        self.frame_count = self.site_count = self.answered_count = 0
        self._sums: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(chemical_symbols)))

    def add_frame(self, atoms: Atoms) -> None:
        answered = atoms.arrays[ANSWERED].astype(bool)
        self.frame_count += 1
        self.site_count += len(atoms)
        self.answered_count += int(answered.sum())
        terms = {name: atoms.arrays[name] for name in (ENERGY, ANSWERED, *MEAN_TITLES) if name in atoms.arrays}
        terms["square"] = atoms.arrays[ENERGY].astype(float) ** 2
        self._sums["sites"] += np.bincount(atoms.numbers, minlength=len(chemical_symbols))
        for name, values in terms.items():
            self._sums[name] += np.bincount(atoms.numbers, np.where(answered, values, 0), len(chemical_symbols))

    def __str__(self) -> str:
        counts = (
            f"{self.frame_count:,} frame{'s' * (self.frame_count != 1)}, {self.site_count:,} sites, "
            f"{self.site_count - self.answered_count:,} unanswered"
        )
        if not self.answered_count:
            return counts
        groups = {chemical_symbols[number]: [number] for number in np.flatnonzero(self._sums["sites"])}
        rows = [self._build_row(name, groups[name]) for name in sorted(groups)]
        return f"{counts}\n\n{format_table([*rows, self._build_row('all', slice(None))], digits=3)}\n"

    def _build_row(self, name: str, numbers: list | slice) -> dict:
        sums = {key: float(values[numbers].sum()) for key, values in self._sums.items()}
        row = {"element": name, "sites": int(sums["sites"]), "answered": int(sums[ANSWERED])}
        if not sums[ANSWERED]:
            return row
        means = {key: total / sums[ANSWERED] for key, total in sums.items()}
        standard_deviation = max(means["square"] - means[ENERGY] ** 2, 0.0) ** 0.5
        other_means: dict[str, float | str] = {title: means[key] for key, title in MEAN_TITLES.items() if key in means}
        if OCCUPANCY in means:
            other_means[MEAN_TITLES[OCCUPANCY]] = f"{means[OCCUPANCY]:.2e}"
        return row | {"energy (eV)": means[ENERGY], "spread (eV)": standard_deviation} | other_means
