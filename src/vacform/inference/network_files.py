"""Conversion between vacancy model files and torch networks."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase import Atoms

from vacform.errors import VacformError
from vacform.inference.model_writer import create_export_check, write_model
from vacform.inference.vacancy import NativeVacancyModel
from vacform.networks import ARCHITECTURES, Network
from vacform.networks.base import ENERGY, Cell


def load_network(model: NativeVacancyModel) -> Network:
    """Return the model's network as a torch module, in evaluation mode."""
    if model.architecture not in ARCHITECTURES:
        raise VacformError(
            f"{model.name} is not a model of vacancy formation: its architecture is {model.architecture}"
        )
    tensors = model.tensors()
    network = ARCHITECTURES[model.architecture].from_shapes(len(model.elements), model.card["geometry"], tensors)
    network.load_tensors(tensors)
    return network.eval()


def save_model(path: str | os.PathLike[str], network: Network, metadata: Mapping[str, Any], probe: Atoms) -> None:
    """Write a model file, if the core reproduces the energies of `network` on the periodic crystal `probe`.

    `metadata` needs `name` and `elements`. Its other entries are stored unchanged.
    """

    def predict_energies(written_path: Path) -> np.ndarray:
        return NativeVacancyModel(written_path).predict(probe, reference="local", outside="keep", threads=1).energy

    species = np.array([list(metadata["elements"]).index(symbol) for symbol in probe.symbols], np.int32)
    cell = Cell(probe.positions, probe.cell.array, species, np.arange(len(probe)))
    with torch.no_grad():
        expected = network(network.compute_features([cell]))[:, ENERGY].cpu().numpy()
    metadata = {**metadata, "architecture": network.architecture, "geometry": network.geometry}
    check = create_export_check(predict_energies, expected)
    write_model(path, network.export_tensors(), metadata, check, network.get_format_version())
