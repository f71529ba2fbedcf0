"""The two-hop network with its sums over bonds, and its gates, in the core.

The radial layers are folded into tables, as for inference, so no array of moments or of edges is allocated.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vacform import _core
from vacform.features import serialize_geometry
from vacform.networks.base import Cell, Network
from vacform.networks.fused.arrays import convert_to_arrays
from vacform.networks.layers import Dense
from vacform.networks.two_hop import TwoHop


def prepare_inputs(network: Network, cells: Sequence[Cell]) -> _core.BondBatch:
    return _core.BondBatch(serialize_geometry(network.geometry), network.n_species, [cell[:4] for cell in cells])


def compute_outputs(network: TwoHop, batch: _core.BondBatch) -> Tensor:
    centres, species = (torch.from_numpy(array).long() for array in (batch.get_centres(), batch.get_species()))
    scales = torch.stack([scale for scale in (network.bond_scale, network.quadrupole_scale) if scale is not None])
    radial_layers = [layer for layer in (network.dipole, network.quadrupole, network.octupole, network.scalar) if layer]
    table = _tabulate_layers(network.basis, radial_layers, network.block_count)
    inputs, moments = _SumNeighbours.apply(batch, table, network.octupole is not None, len(scales) > 1)

    # The scalar biases depend at most on the central species, so they fold into the weights of its one-hot inputs.
    weight, bias = network.embedding.fold_weights()
    scalar_biases, input_count = network.scalar.fold_weights()[1], inputs.shape[1]
    assert scalar_biases is not None and bias is not None
    scalar_biases = scalar_biases.view(network.block_count, -1)
    species_weight = weight[:, input_count:].T + scalar_biases @ weight[:, : scalar_biases.shape[1]].T + bias
    inputs = torch.cat([inputs, functional.one_hot(species, network.n_species).float()], 1)
    state = _Gate.apply(functional.linear(inputs, torch.cat([weight[:, :input_count], species_weight.T], 1)))

    records = torch.cat([network.message(state), moments], 1)
    state = state.index_select(0, centres)
    gates = _tabulate_layers(network.shell_basis, [network.gate], network.block_count)
    hidden = torch.cat([state, _SumShells.apply(batch, gates, scales, network.centre(state), records)], 1)
    for layer in (network.hidden1, network.hidden2):
        hidden = _Gate.apply(layer(hidden))
    return network.scale_outputs(network.head(hidden))


def _tabulate_layers(basis: Tensor, layers: Sequence[Dense], block_count: int) -> Tensor:
    """Return [blocks, neighbour species, knots, 2, channels]: the values at each knot and their forward differences."""
    weights = torch.cat([layer.fold_weights()[0].unflatten(0, (block_count, -1)) for layer in layers], 1)
    rows = torch.stack([basis, basis.diff(dim=0, append=basis[-1:])], 1).flatten(0, 1)
    pair_weights = weights.unflatten(2, (-1, basis.shape[1])).permute(0, 2, 3, 1)
    return (rows @ pair_weights).unflatten(2, (-1, 2))


class _SumNeighbours(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: _core.BondBatch, table: Tensor, octupoles: bool, sends_quadrupoles: bool) -> Any:
        (values,) = convert_to_arrays(table)
        inputs, moments = batch.sum_neighbours(values, octupoles)
        ctx.batch, ctx.arguments = batch, (values, octupoles, moments)
        return torch.from_numpy(inputs), torch.from_numpy(moments[:, : 64 if sends_quadrupoles else 24])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        table_gradient = ctx.batch.sum_neighbours_backward(*ctx.arguments, *convert_to_arrays(*gradients))
        return None, torch.from_numpy(table_gradient), None, None


class _SumShells(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: _core.BondBatch, *tensors: Tensor) -> Any:
        ctx.batch, ctx.arguments = batch, convert_to_arrays(*tensors)
        return torch.from_numpy(batch.sum_shells(*ctx.arguments))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return None, *map(
            torch.from_numpy, ctx.batch.sum_shells_backward(*ctx.arguments, *convert_to_arrays(*gradients))
        )


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Any:
        (ctx.values,) = convert_to_arrays(values)
        return torch.from_numpy(_core.gate(ctx.values))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return torch.from_numpy(_core.gate_backward(ctx.values, *convert_to_arrays(*gradients)))
