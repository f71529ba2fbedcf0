"""The fused kernels reproduce the outputs and gradients of torch, for every variant of both networks."""

import numpy as np
import pytest
import torch
from ase.build import bulk

from vacform import VacformError
from vacform.config.training import read_settings
from vacform.crystal.prototypes import PROTOTYPES
from vacform.networks import ARCHITECTURES, fused
from vacform.networks.base import Cell

TWO_HOP_SETTINGS = [
    {},
    {"channels": [8, 8, 8], "width": 8, "quadrupoles": True},
    {"channels": [40, 24, 32], "pairs": True, "reach": 3.0, "shell_reach": 2.1},
    {"octupoles": True, "width": 104, "last_width": 24},
    {"octupoles": True, "pairs": True, "quadrupoles": True},
]
DEEPSETS_SETTINGS = [{"architecture": "deepsets", "width": width} for width in (16, 80, 128)]


def create_network(values):
    settings = read_settings(values)
    network = ARCHITECTURES[settings.architecture].from_settings(3, PROTOTYPES["fcc"], 2.5, settings)
    network.geometry["neighbour_range"] = [1, 500]
    return network


def create_cells(rng):
    """Return a complete crystal, a few sites of a slab, and a cell thinner than the cutoff with a duplicate site."""
    cells = []
    for repeat, gap, sites in (3, 0, np.arange(108)), (3, 9, rng.permutation(108)[:7]), (1, 0, np.array([2, 0, 2])):
        atoms = bulk("Ni", "fcc", a=3.54, cubic=True).repeat(repeat)
        cell_matrix = atoms.cell.array + rng.normal(0, 0.05, (3, 3)) + np.diag([0, 0, gap])
        positions = atoms.positions + rng.normal(0, 0.1, (len(atoms), 3))
        cells.append(Cell(positions, cell_matrix, rng.integers(3, size=len(atoms), dtype=np.int32), sites))
    return cells


@pytest.mark.parametrize("values", TWO_HOP_SETTINGS, ids=str)
def test_fused_two_hop_matches_torch_values_and_gradients(values, vector_path):
    torch.manual_seed(0)
    network, cells = create_network(values), create_cells(np.random.default_rng(0))
    for parameter in network.parameters():
        parameter.data += 0.03 * torch.randn_like(parameter)
    network.fit_standardisation(network.compute_features(cells), preserve_function=False)
    assert_same_values_and_gradients(network, cells)


@pytest.mark.parametrize("values", DEEPSETS_SETTINGS, ids=str)
def test_fused_deepsets_matches_torch_with_a_frozen_first_layer(values, vector_path):
    torch.manual_seed(0)
    network, cells = create_network(values), create_cells(np.random.default_rng(0))
    network.fit_standardisation(network.compute_features(cells), preserve_function=False)
    assert not fused.supports_network(network)
    network.freeze_first_layer()
    assert_same_values_and_gradients(network, cells)


def assert_same_values_and_gradients(network, cells):
    weights, parameters = (
        torch.randn(118, 4),
        [parameter for parameter in network.parameters() if parameter.requires_grad],
    )
    results = []
    for features in network.compute_features(cells), fused.prepare_inputs(network, cells):
        outputs = fused.compute_outputs(network, features)
        results.append([outputs.detach(), *torch.autograd.grad((outputs * weights).sum(), parameters)])
    for expected, actual in zip(*results, strict=True):
        assert expected.abs().max() > 0
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3 * float(expected.abs().max()))


@pytest.mark.parametrize("values", TWO_HOP_SETTINGS, ids=str)
def test_empty_batch_has_zero_gradients(values):
    network = create_network(values)
    fused.compute_outputs(network, fused.prepare_inputs(network, [])).sum().backward()
    assert not any(parameter.grad.any() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("change", "message"),
    [({"sites": np.array([108])}, "site 108 does not exist"), ({"species": np.full(108, -1)}, "the model lacks")],
)
def test_fused_inputs_reject_invalid_cells(change, message):
    with pytest.raises(VacformError, match=message):
        fused.prepare_inputs(create_network({}), [create_cells(np.random.default_rng(0))[0]._replace(**change)])
