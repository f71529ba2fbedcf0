"""Plots with one curve per group of sites, or per load: segregation spectra and effective formation energies."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from numpy.typing import NDArray

from vacform.support.plotting import PALETTE
from vacform.thermo.crystal import ALL
from vacform.thermo.pool import Row
from vacform.thermo.tables import Tables

MAX_LOAD_COUNT = 6
MAX_LEGEND_ENTRY_COUNT = len(PALETTE) + 1
SEGREGATION_LABEL = "segregation enthalpy (eV)"


@dataclass(frozen=True)
class _Curve:
    label: str
    colour: Any
    rows: list[Row]

    def get_column(self, name: str) -> NDArray:
        return np.array([row[name] for row in self.rows], float)


def draw_effective_energies(axes: Axes, tables: Tables) -> None:
    """Draw -kT ln c against temperature, with its error bounds as bands."""
    curves, title = _split_curves(tables.effective_energies)
    for curve in curves:
        temperatures = curve.get_column("temperature_K")
        axes.plot(temperatures, curve.get_column("effective_energy_eV"), color=curve.colour, label=curve.label)
        low, high = (curve.get_column(f"effective_energy_{side}_eV") for side in ("low", "high"))
        axes.fill_between(temperatures, low, high, color=curve.colour, alpha=0.2, linewidth=0)
    axes.set(xlabel="temperature (K)", ylabel="effective formation energy (eV)")
    has_bounds = not np.isnan(curves[0].get_column("effective_energy_low_eV")).all()
    _draw_annotations(axes, curves, title, "bands: error bounds" if has_bounds else "")


def draw_spectrum(axes: Axes, tables: Tables) -> None:
    """Draw each group's density of segregation enthalpies, and fill the part whose vacancies stay on their sites."""
    curves, title = _split_curves(tables.spectrum, include_all=False)
    has_stability = False
    for curve in curves:
        centres, width = curve.get_column("segregation_eV"), curve.rows[0]["bin_width_eV"]
        density, stability = curve.get_column("density_per_eV"), curve.get_column("stability")
        has_stability |= not np.isnan(stability).all()
        # The table omits empty bins, so each gap becomes one bin of zero density.
        gaps = np.flatnonzero(np.diff(centres) > 1.5 * width) + 1
        edges = np.insert(np.append(centres, centres[-1] + width), gaps, centres[gaps - 1] + width) - width / 2
        axes.stairs(np.insert(density, gaps, 0), edges, color=curve.colour, linewidth=1.4, label=curve.label)
        stable_density = np.insert(np.nan_to_num(density * stability), gaps, 0)
        axes.stairs(stable_density, edges, color=curve.colour, fill=True, alpha=0.2, linewidth=0)
    axes.set(xlabel=SEGREGATION_LABEL, ylabel="density of sites (1/eV)")
    _draw_annotations(axes, curves, title, "filled: stable sites" if has_stability else "")


def draw_cumulative_spectrum(axes: Axes, tables: Tables) -> None:
    """Draw each group's fraction of sites below a segregation enthalpy, with its error bounds as bands."""
    curves, title = _split_curves(tables.spectrum, include_all=False)
    for curve in curves:
        upper_edges = curve.get_column("segregation_eV") + curve.rows[0]["bin_width_eV"] / 2
        fractions = curve.get_column("cumulative_fraction")
        axes.step(upper_edges, fractions, where="post", color=curve.colour, label=curve.label)
        low, high = (curve.get_column(f"cumulative_fraction_{side}") for side in ("low", "high"))
        axes.fill_between(upper_edges, low, high, step="post", color=curve.colour, alpha=0.2, linewidth=0)
    max_site_count = max(curve.get_column("sites").sum() for curve in curves)
    axes.set(xlabel=SEGREGATION_LABEL, ylabel="fraction of sites below", yscale="log", ylim=(0.5 / max_site_count, 1.5))
    _draw_annotations(axes, curves, title, "bands: error bounds")


def _split_curves(rows: list[Row], include_all: bool = True) -> tuple[list[_Curve], str]:
    """Return the groups of the last load or, without groups, evenly spaced loads; and a title that says which."""
    rows_by_load: defaultdict[int, list[Row]] = defaultdict(list)
    for row in rows:
        rows_by_load[row["load"]].append(row)
    loads = list(rows_by_load.values())
    if all(row["group"] == ALL for row in rows):
        indices = np.unique(np.linspace(0, len(loads) - 1, MAX_LOAD_COUNT).round().astype(int))
        rows_by_label = {_describe_load(loads[index][0]): loads[index] for index in indices}
        title = f"{len(indices)} of {len(loads):,} loads" if len(indices) < len(loads) else ""
    else:
        rows_by_label, title = {}, _shorten_label(_describe_load(loads[-1][0])) if len(loads) > 1 else ""
        for row in loads[-1]:
            rows_by_label.setdefault(row["group"], []).append(row)
        if not include_all and len(rows_by_label) > 1:
            rows_by_label.pop(ALL, None)
    labels = [label for label in rows_by_label if label != ALL]
    palette = PALETTE if len(labels) <= len(PALETTE) else colormaps["viridis"](np.linspace(0, 1, len(labels)))
    colours = dict(zip(labels, palette, strict=False)) | {ALL: "black"}
    return [_Curve(_shorten_label(label), colours[label], rows) for label, rows in rows_by_label.items()], title


def _describe_load(row: Row) -> str:
    strain = "" if np.isnan(row["strain"]) else f"{row['mode']} {row['strain']:g}"
    pressure = "" if row["structure"] or strain else f"load {row['load']}, {row['pressure_GPa']:.3g} GPa"
    return ", ".join(filter(None, [row["structure"], row["series"], strain, pressure]))


def _shorten_label(label: str) -> str:
    """Drop a long name's directories, and escape `$`, which starts Matplotlib's mathtext."""
    label = label if len(label) <= 32 else PurePath(label).name
    return (label if len(label) <= 32 else f"…{label[-31:]}").replace("$", r"\$")


def _draw_annotations(axes: Axes, curves: list[_Curve], *title_parts: str) -> None:
    if len(curves) > MAX_LEGEND_ENTRY_COUNT:
        title_parts += (f"purple to yellow: {curves[1].label} to {curves[-1].label}",)
    elif len(curves) > 1:
        axes.legend(frameon=False, fontsize="small")
    axes.set_title("\n".join(filter(None, title_parts)), fontsize="medium")
