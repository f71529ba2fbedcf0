"""Plots of one frame's predictions: a histogram by species and a map of a slice."""

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from matplotlib.axes import Axes
from numpy.typing import NDArray

from vacform.structures.site_columns import ANSWERED, ENERGY, ENTHALPY
from vacform.support.plotting import get_colours

SLICE_THICKNESS = 2.0  # Å: about one atomic plane


def draw_sites(histogram: Axes, slice_map: Axes, atoms: Atoms) -> None:
    """Draw the enthalpies in `atoms.arrays`, or the energies if there are none. Only answered sites get a value."""
    name = ENTHALPY if ENTHALPY in atoms.arrays else ENERGY
    values = np.where(atoms.arrays[ANSWERED], atoms.arrays[name], np.nan)
    label = f"{name.replace('_', ' ')} (eV)"
    _draw_histogram(histogram, atoms.numbers, values, label)
    if len(atoms):
        _draw_slice(slice_map, atoms.positions, values, label)


def _draw_histogram(axes: Axes, numbers: NDArray, values: NDArray, label: str) -> None:
    is_answered = np.isfinite(values)
    axes.set(xlabel=label, ylabel="sites", title=f"{is_answered.sum():,} of {len(values):,} sites answered")
    if not is_answered.any():
        return
    edges = np.histogram_bin_edges(
        values[is_answered].astype(float), int(np.clip(np.sqrt(is_answered.sum() / 4), 8, 80))
    )
    present = {chemical_symbols[number]: number for number in np.unique(numbers[is_answered])}
    for symbol, colour in get_colours(present).items():
        counts, _ = np.histogram(values[is_answered & (numbers == present[symbol])], edges)
        axes.stairs(counts, edges, color=colour, linewidth=1.6, label=symbol)
    axes.legend(frameon=False)


def _draw_slice(axes: Axes, positions: NDArray, values: NDArray, label: str) -> None:
    """Draw a slice normal to the shortest axis, through the median atom."""
    extent = np.ptp(positions, axis=0)
    normal = 2 - int(extent[::-1].argmin())
    first, second = (axis for axis in range(3) if axis != normal)
    height = np.sort(positions[:, normal])[len(positions) // 2]
    is_in_slice = np.abs(positions[:, normal] - height) < SLICE_THICKNESS / 2
    x, y, slice_values = positions[is_in_slice, first], positions[is_in_slice, second], values[is_in_slice]
    is_answered = np.isfinite(slice_values)
    size = np.clip((380 / (max(extent[first], extent[second]) + 3)) ** 2, 0.3, 300)  # neighbours nearly touch
    if not is_answered.all():
        axes.scatter(x[~is_answered], y[~is_answered], s=size, color="0.8", linewidths=0, rasterized=True)
    if is_answered.any():
        scatter = axes.scatter(
            x[is_answered], y[is_answered], s=size, c=slice_values[is_answered], linewidths=0, rasterized=True
        )
        axes.figure.colorbar(scatter, label=label)
    title = f"{'xyz'[normal]} = {height:.1f} Å" + ("" if is_answered.all() else " (grey: unanswered)")
    axes.set(xlabel=f"{'xyz'[first]} (Å)", ylabel=f"{'xyz'[second]} (Å)", title=title, aspect="equal")
    axes.margins(0.07)
