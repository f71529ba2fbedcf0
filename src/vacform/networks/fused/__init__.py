"""Faster CPU training: the vacancy networks with their neighbour sums, and those sums' gradients, in the core."""

from collections.abc import Sequence

from torch import Tensor

from vacform import _core
from vacform.networks.base import Cell, Network
from vacform.networks.deepsets import DeepSets
from vacform.networks.fused import deepsets, two_hop
from vacform.networks.two_hop import TwoHop

type FusedInputs = _core.BondBatch | deepsets.Neighbours


def supports_network(network: Network) -> bool:
    """A trainable first layer of Deep Sets has dense activations, for which torch is faster."""
    has_dense_activations = isinstance(network, DeepSets) and not network.is_first_layer_frozen()
    return network.output_scale.device.type == "cpu" and not has_dense_activations


def prepare_inputs(network: Network, cells: Sequence[Cell]) -> FusedInputs:
    """Return the fused counterpart of `network.compute_features(cells)`."""
    assert supports_network(network)
    return (two_hop.prepare_inputs if isinstance(network, TwoHop) else deepsets.prepare_inputs)(network, cells)


def compute_cell_outputs(network: Network, cell: Cell) -> Tensor:
    """Return the outputs of one cell's sites, by the faster method."""
    is_fused = isinstance(network, TwoHop) and supports_network(network)
    return compute_outputs(network, prepare_inputs(network, [cell]) if is_fused else network.compute_features([cell]))


def compute_outputs(network: Network, inputs: dict[str, Tensor] | FusedInputs) -> Tensor:
    """Return the network's outputs, from features or from fused inputs."""
    if isinstance(inputs, dict):
        return network(inputs)  # type: ignore[no-any-return]
    if isinstance(inputs, deepsets.Neighbours):
        assert isinstance(network, DeepSets)
        return deepsets.compute_outputs(network, inputs)
    assert isinstance(network, TwoHop)
    return two_hop.compute_outputs(network, inputs)
