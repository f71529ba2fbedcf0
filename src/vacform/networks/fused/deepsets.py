"""Deep Sets with a frozen first layer. The core's encoder skips inactive units, which nearly halves a step's time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vacform import _core
from vacform.networks.base import Cell, Network
from vacform.networks.deepsets import DeepSets
from vacform.networks.fused.arrays import convert_to_arrays


class Neighbours(NamedTuple):
    species: Tensor
    features: Tensor
    invariants: Tensor


def prepare_inputs(network: Network, cells: Sequence[Cell]) -> Neighbours:
    features = network.compute_features(cells)
    return Neighbours(features["neighbour_species"], features["neighbour_features"], features["invariants"])


def compute_outputs(network: DeepSets, neighbours: Neighbours) -> Tensor:
    species_weight, feature_weight, bias = network.fold_first_layer()
    terms = [(species_weight.T + bias).unsqueeze(1), feature_weight.T.expand(network.n_species, -1, -1)]
    second_weight, second_bias = network.encoder2.fold_weights()
    pooled = _Pool.apply(neighbours.species, neighbours.features, torch.cat(terms, 1), second_weight.T, second_bias)
    return network.decode_pooled(pooled, neighbours.invariants)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Any:
        ctx.arguments = convert_to_arrays(*tensors)
        pooled, ctx.relu_mask = _core.pool(*ctx.arguments)
        return torch.from_numpy(pooled)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        arguments = [*ctx.arguments, ctx.relu_mask, *convert_to_arrays(*gradients)]
        return None, None, None, *map(torch.from_numpy, _core.pool_backward(*arguments))
