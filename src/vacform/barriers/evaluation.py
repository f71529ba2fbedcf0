"""A barrier model's errors on labelled hops."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from vacform.barriers.dataset_split import (
    compute_jumps,
    count_vacancies,
    decompose_strain,
    gather_environments,
    read_hop_split,
)
from vacform.dataset import BARRIERS, DataSet, Hops
from vacform.dataset.directory import DataSetOrPath
from vacform.errors import VacformError
from vacform.fitting.report import ErrorStatistics, Report, check_split_name, convert_to_rows, get_split_seed
from vacform.inference.barriers import BarrierModel

_QUANTITIES = ("barrier", "energy change")
_STRETCH_EDGES, _DISTORTION_EDGES = (-0.03, -0.01, 0.01, 0.03), (0.001, 0.03, 0.06)


def evaluate_barriers(model: BarrierModel, data: DataSetOrPath | Sequence[DataSetOrPath], part: str = "test") -> Report:
    """Measure a barrier model's errors on one part of its own split.

    Args:
        model: The loaded model.
        data: One or more data sets of barriers, or their directories.
        part: `test` (unseen in training and in model selection), `validation`, `train` or `all`.

    Returns:
        A report whose `tables[table][row]` has metrics such as `barrier MAE`, in eV; `overall` covers all hops. The
        errors exclude hops at a strain outside the model's domain, which the column `refused` counts.
    """
    check_split_name(part)
    cells = read_hop_split(DataSet.open_all(data, BARRIERS), model.elements, model.lattice, part, get_split_seed(model))
    labels = np.concatenate([np.stack([hops.barrier, hops.energy_change], axis=1) for _, hops in cells])
    predictions = np.concatenate([predict_labelled_hops(model, hops) for _, hops in cells])
    constants, distortions = decompose_strain(np.concatenate([hops.cube[hops.state] for _, hops in cells]))
    jumper_species = np.concatenate([hops.species[hops.jumper] for _, hops in cells])
    masks = {
        "all": {"all": np.ones(len(labels), bool)},
        "cells": _group_by_value(np.concatenate([np.full(len(hops.state), name) for name, hops in cells])),
        "jumper": _group_by_value(np.array(model.elements)[jumper_species]),
        "vacancies": _group_by_value(np.concatenate([count_vacancies(hops) for _, hops in cells])),
        "lattice constant's change": _group_by_bin(constants / model.lattice_constant - 1, _STRETCH_EDGES),
        "distortion": _group_by_bin(distortions, _DISTORTION_EDGES),
    }
    tables = {
        title: {row: _compute_metrics(labels[mask], predictions[mask]) for row, mask in rows.items() if mask.any()}
        for title, rows in masks.items()
    }
    overall, pairs = tables["all"]["all"], np.stack([labels, predictions], axis=2)[np.isfinite(predictions[:, 0])]
    heading = f"{model.name} on {len(cells)} cells (part: {part}), in eV"
    return Report(
        tables=tables,
        blocks=[heading, *(convert_to_rows(title, table) for title, table in tables.items())],
        metadata={"cells": len(cells), "all": overall, "by cells": tables["cells"]},
        parity={
            f"{name}: MAE {overall[f'{name} MAE']:.4f} eV": pairs[:, index]
            for index, name in enumerate(_QUANTITIES)
            if len(pairs)
        },
    )


def predict_labelled_hops(model: BarrierModel, hops: Hops) -> np.ndarray:
    """Return [hops, 2]: the barrier and the energy change, or NaN at a strain outside the model's domain."""
    species = gather_environments(hops, model.stencil, len(model.elements))
    directions = (compute_jumps(hops)[:, None] == model.jumps).all(axis=2).argmax(axis=1)
    predictions = np.full((len(species), 2), np.nan)
    for state, cube in enumerate(hops.cube):
        indices = np.flatnonzero(hops.state == state)
        _, first, rows = np.unique(hops.vacancies[indices], axis=0, return_index=True, return_inverse=True)
        try:
            outputs = np.stack(model.evaluate(cube, species[indices[first]]), axis=2)
        except VacformError:
            continue
        predictions[indices] = outputs[rows.ravel(), directions[indices]]
    return predictions


def _group_by_value(values: np.ndarray) -> dict[str, np.ndarray]:
    return {str(value): values == value for value in np.unique(values)}


def _group_by_bin(values: np.ndarray, edges: Sequence[float]) -> dict[str, np.ndarray]:
    names = [f"below {edges[0]:g}", *(f"{low:g} to {high:g}" for low, high in pairwise(edges)), f"above {edges[-1]:g}"]
    return {name: np.digitize(values, edges) == index for index, name in enumerate(names)}


def _compute_metrics(labels: np.ndarray, predictions: np.ndarray) -> dict[str, Any]:
    statistics = ErrorStatistics.from_errors((predictions - labels).T)
    count = int(statistics.counts[0])
    return {"hops": count, "refused": len(labels) - count, "barriers' spread": float(labels[:, 0].std())} | {
        f"{name} {metric}": statistics.get_metrics(index)[metric]
        for index, name in enumerate(_QUANTITIES)
        for metric in ("MAE", "RMSE")
    }
