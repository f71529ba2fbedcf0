"""Profiles along the sample: pressure, formation enthalpy, and the propensity for vacancy formation."""

import numpy as np
from ase import units

from vacform.structures import read_frames
from vacform.support.plotting import PALETTE, create_panels
from vacform.support.tables import format_table
from vacform.thermo import population
from vacform.thermo.population import MIN_ANSWERED_FRACTION

BIN_WIDTH = 7.1  # Å
FRAMES = (2, 5, 7, 9)  # the shock, its release, tension, and spall
MIN_SITE_COUNT = 20


def compute_profile(atoms):
    """For each slab: z, pressure in GPa, mean enthalpy, and log10 of the mean of exp(-H/kT) at its own temperature."""
    bins = np.floor(atoms.positions[:, 2] / BIN_WIDTH).astype(int)
    answered = atoms.arrays["answered"] == 1
    velocities = np.column_stack([atoms.arrays[name] for name in ("vx", "vy", "vz")]) / (1000 * units.fs)
    rows = np.full((np.ptp(bins) + 1, 4), np.nan)
    for row, bin_index in zip(rows, range(bins.min(), bins.max() + 1), strict=True):
        in_region = bins == bin_index
        row[0] = (bin_index + 0.5) * BIN_WIDTH
        if in_region.sum() >= MIN_SITE_COUNT:
            row[1] = atoms.arrays["pressure"][in_region].mean() / 1e4
        if (in_region & answered).sum() >= max(MIN_SITE_COUNT, MIN_ANSWERED_FRACTION * in_region.sum()):
            masses = atoms.get_masses()[in_region]
            thermal = velocities[in_region] - np.average(velocities[in_region], axis=0, weights=masses)
            temperature = (masses @ thermal**2).mean() / (in_region.sum() - 1) / units.kB
            enthalpies = atoms.arrays["enthalpy"][in_region & answered]
            row[2:] = enthalpies.mean(), population(enthalpies, temperature).log_concentration / np.log(10)
    return rows.T


def create_report(plot_path):
    rows = []
    colours = iter(PALETTE)
    with create_panels(plot_path, 3) as axes:
        for index, atoms in enumerate(read_frames("shock.dump")):
            z, *curves = compute_profile(atoms)
            rows.append(
                {
                    "time (ps)": atoms.info["time"],
                    "lowest P (GPa)": np.nanmin(curves[0]),
                    "highest P (GPa)": np.nanmax(curves[0]),
                    "lowest H (eV)": np.fmin.reduce(curves[1]),
                    "highest H (eV)": np.fmax.reduce(curves[1]),
                    "answered (%)": 100 * atoms.arrays["answered"].mean(),
                }
            )
            if index in FRAMES:
                style = {"color": next(colours), "label": f"{atoms.info['time']:.1f} ps"}
                for panel, curve in zip(axes, curves, strict=True):
                    panel.plot(z, curve, **style)
        labels = ("pressure (GPa)", "mean formation enthalpy (eV)", "propensity: log$_{10}$ mean occupancy")
        for panel, label in zip(axes, labels, strict=True):
            panel.set(xlabel="z (Å)", ylabel=label)
        axes[0].legend(frameon=False)
    return f"Extremes of the means over slabs {BIN_WIDTH} Å thick\n\n{format_table(rows, 1)}"
