"""The gradients of one training batch, from positions: with the core's sums over bonds, and in PyTorch alone."""

import numpy as np
import torch

import vacform
from benchmarks.common.comparison import Comparison
from benchmarks.common.crystals import build_hot_crystal
from benchmarks.common.timing import measure_seconds
from vacform import _core
from vacform.inference.network_files import load_network
from vacform.networks import fused
from vacform.networks.base import Cell


def measure_comparisons(settings):
    torch.set_num_threads(1)
    _core.retain_freed_memory()
    model = vacform.load("CoCrFeNi")
    network, atoms = load_network(model).train(), build_hot_crystal(model, 4)
    cell = Cell(atoms.positions, atoms.cell.array, model.get_species(atoms.numbers), np.arange(len(atoms)))

    def measure_step(prepare, cells):
        return measure_seconds(lambda: fused.compute_outputs(network, prepare(cells)).sum().backward())

    for frames in [4] if settings.quick else [4, 24]:
        cells, sites = [cell] * frames, frames * len(atoms)
        fused_seconds, torch_seconds = (
            measure_step(lambda cells: fused.prepare_inputs(network, cells), cells),
            measure_step(network.compute_features, cells),
        )
        baseline = "the same network in PyTorch"
        yield Comparison(
            "training gradients", "Python", sites, "site", fused_seconds / sites, baseline, torch_seconds / sites
        )
