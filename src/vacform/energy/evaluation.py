"""A lattice-energy model's errors on labelled cells."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from vacform.crystal.decoration import DecoratedCell
from vacform.crystal.site_map import CUBIC_GROUP, rebuild_map
from vacform.fitting.report import ErrorStatistics, Report, convert_to_rows
from vacform.inference.lattice_energy import LatticeEnergyModel


def predict_energies_per_atom(model: LatticeEnergyModel, cells: Sequence[DecoratedCell]) -> np.ndarray:
    """Return energies in eV, without checking the compositions against the model's domain."""
    return model.predict_energies(cells) / [len(cell) for cell in cells]


def evaluate_energies(model: LatticeEnergyModel, named_cells: Iterable[tuple[str, Sequence[DecoratedCell]]]) -> Report:
    """Measure a lattice-energy model's errors on named sets of cells.

    Returns:
        A report whose `tables["cells"][name]` has `cells`, and `RMSE`, `MAE`, `bias` and `largest` in meV/atom.
    """
    table, parity = {}, {}
    for name, cells in named_cells:
        labels = np.array([cell.energy / len(cell) for cell in cells])
        predictions = predict_energies_per_atom(model, cells)
        metrics = ErrorStatistics.from_errors(1000 * (predictions - labels)[None]).get_metrics(0)
        table[name] = {"cells": len(cells), **metrics}
        # The term that is linear in the composition would dominate the plot.
        baseline = np.array([[model.references[model.get_species(cell.numbers)].mean()] for cell in cells])
        title = f"{name}: RMSE {metrics['RMSE']:.2f} meV/atom"
        parity[title] = 1000 * (np.column_stack([labels, predictions]) - baseline)
    return Report(
        tables={"cells": table},
        blocks=[convert_to_rows("meV/atom", table)],
        metadata=table,
        parity=parity,
        axis_labels=("label minus linear mixing (meV/atom)", "prediction (meV/atom)"),
        digits=3,
    )


def build_symmetry_images(cell: DecoratedCell) -> list[DecoratedCell]:
    """Return the cell under each of the 48 cubic symmetry operations, each with a different translation."""
    original, images = cell.mapping, []
    for index, operation in enumerate(CUBIC_GROUP):
        periods = np.array(original.grid.periods) @ operation
        mapping = rebuild_map(original.lattice, periods, original.axes, original.crystal.origin, original.site_of_atom)
        offsets = mapping.get_offsets(np.arange(len(cell))) @ operation.T
        (sources,) = original.get_neighbours([index % len(cell)], offsets)
        images.append(replace(cell, mapping=mapping, numbers=cell.numbers[sources]))
    return images
