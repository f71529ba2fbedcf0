"""Plots of the thermodynamic tables."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from vacform.support.files import stage_directory
from vacform.support.plotting import PALETTE, create_panels, get_colours
from vacform.thermo.crystal import ALL
from vacform.thermo.group_plots import draw_cumulative_spectrum, draw_effective_energies, draw_spectrum
from vacform.thermo.pool import Row
from vacform.thermo.power_law import PowerLaw
from vacform.thermo.tables import Tables, select_rows

PLOT_NAMES = (
    "chemical_potentials.png",
    "energies.png",
    "enthalpies.png",
    "populations.png",
    "effective_energies.png",
    "spectrum.png",
)
AXIS_LABELS = {
    "chemical_potential_eV": "chemical potential (eV)",
    "energy_eV": "mean formation energy (eV)",
    "enthalpy_eV": "mean formation enthalpy (eV)",
    "pressure_GPa": "pressure (GPa)",
    "temperature_K": "temperature (K)",
    "volumetric_strain": "volumetric strain",
    "strain": "shear strain",
    "largest_probability": "probability of the likeliest site",
    "entropy_kB": "configurational entropy ($k_B$)",
    "log10_concentration": "log$_{10}$ vacancies per site",
}


def plot_tables(tables: Tables, folder: str | os.PathLike[str]) -> list[Path]:
    """Save each plot for which `tables` has data in the directory `folder`, and delete stale plots there.

    Returns:
        The paths of the PNG files.
    """
    with stage_directory(folder, PLOT_NAMES) as staging:
        return [Path(folder, path.name) for path in _save_plots(tables, staging)]


def _save_plots(tables: Tables, directory: Path) -> list[Path]:
    paths = []
    strained_rows = [row for row in tables.energies if not math.isnan(row["volumetric_strain"])]
    for name, column in (("chemical_potentials", "chemical_potential_eV"), ("energies", "energy_eV")):
        if any(not math.isnan(row[column]) for row in strained_rows):
            paths.append(directory / f"{name}.png")
            plot_against_strain(tables, column, paths[-1])
    if populations := select_rows(tables.populations, group=ALL):
        paths += [directory / "enthalpies.png", directory / "populations.png"]
        with create_panels(paths[-2], 1) as (axes,):
            _draw_elements(axes, select_rows(tables.energies, group=ALL), "pressure_GPa", "enthalpy_eV")
        _plot_populations(populations, paths[-1])
    if tables.effective_energies:
        paths.append(directory / "effective_energies.png")
        with create_panels(paths[-1], 1) as (axes,):
            draw_effective_energies(axes, tables)
    if tables.spectrum:
        paths.append(directory / "spectrum.png")
        with create_panels(paths[-1], 2) as (density, cumulative):
            draw_spectrum(density, tables)
            draw_cumulative_spectrum(cumulative, tables)
    return paths


def plot_against_strain(tables: Tables, column: str, path: str | os.PathLike[str]) -> None:
    """Plot `column` of `tables.energies` against volumetric strain and any shear strain, with the energy fits."""
    energies = select_rows(tables.energies, group=ALL)
    shear_rows = select_rows(energies, mode="shear")
    with create_panels(path, 2 if shear_rows else 1) as axes:
        rows = [row for row in energies if row["mode"] != "shear" and not math.isnan(row["volumetric_strain"])]
        fits = tables.fits if column == "energy_eV" else []
        palette = _draw_elements(axes[0], rows, "volumetric_strain", column, draw_lines=not fits)
        for fit in fits:
            fitted_rows = select_rows(rows, mode=("uniaxial", "none")) if fit["over"] == "uniaxial" else rows
            strains = [row["volumetric_strain"] for row in select_rows(fitted_rows, series=fit["series"])]
            grid = np.linspace(min(strains), max(strains), 100)
            law = PowerLaw(fit["a_eV"], fit["n"], fit["c_eV"], fit["residual_eV"])
            axes[0].plot(grid, law(grid), color=palette[fit["element"]], linewidth=1)
        if fits:
            axes[0].set_title("lines: power-law fits", fontsize="medium")
        if shear_rows:
            _draw_elements(axes[1], shear_rows + select_rows(energies, mode="none"), "strain", column)
            if legend := axes[1].get_legend():
                legend.remove()
            axes[1].sharey(axes[0])
            axes[0].autoscale()


def _draw_elements(
    axes: Axes, rows: list[Row], x_column: str, y_column: str, draw_lines: bool = True
) -> dict[str, str]:
    palette = get_colours({row["element"] for row in rows} - {ALL}) | {ALL: "black"}
    for element, colour in palette.items():
        _draw_points(
            axes, select_rows(rows, element=element), x_column, y_column, draw_lines, color=colour, label=element
        )
    _draw_legend(axes)
    return palette


def _plot_populations(rows: list[Row], path: Path) -> None:
    """Plot one curve per temperature against pressure or, for a single pressure, one curve against temperature."""
    by_pressure = len({row["pressure_GPa"] for row in rows}) > 1
    with create_panels(path, 3) as axes:
        for panel, column in zip(axes, ("largest_probability", "entropy_kB", "log10_concentration"), strict=True):
            if not by_pressure:
                _draw_points(panel, rows, "temperature_K", column, True, color=PALETTE[0])
                continue
            for index, temperature in enumerate(sorted({row["temperature_K"] for row in rows})):
                style = {"color": PALETTE[index % len(PALETTE)], "label": f"{temperature:g} K"}
                _draw_points(panel, select_rows(rows, temperature_K=temperature), "pressure_GPa", column, True, **style)
        _draw_legend(axes[-1])


def _draw_points(axes: Axes, rows: list[Row], x_column: str, y_column: str, draw_lines: bool, **style: Any) -> None:
    """Draw markers. Lines join only the rows of one loading path that include most of its cells."""
    axes.locator_params("x", nbins=6)
    axes.set(xlabel=AXIS_LABELS[x_column], ylabel=AXIS_LABELS[y_column])
    rows = sorted(
        (row for row in rows if math.isfinite(row[x_column]) and math.isfinite(row[y_column])),
        key=lambda row: row[x_column],
    )
    if not rows:
        return
    axes.plot([row[x_column] for row in rows], [row[y_column] for row in rows], "o", markersize=3.5, **style)
    if f"{y_column}_low" in rows[0]:
        x, low, high = ([row[name] for row in rows] for name in (x_column, f"{y_column}_low", f"{y_column}_high"))
        axes.vlines(x, low, high, linewidth=1, color=style["color"])
    if draw_lines:
        modes = ("shear",) if x_column == "strain" else ("uniaxial", "hydrostatic")
        for series, mode in {(row["series"], row["mode"]) for row in select_rows(rows, mode=modes)}:
            path = select_rows(rows, series=series, mode=(mode, "none"))
            max_cell_count = max(row["cells"] for row in path)
            path = [row for row in path if 2 * row["cells"] > max_cell_count]
            axes.plot(
                [row[x_column] for row in path], [row[y_column] for row in path], linewidth=1, color=style["color"]
            )


def _draw_legend(axes: Axes) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize="small")
