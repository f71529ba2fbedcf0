"""CrysFracGNN, from "Crystal Fractional Graph Neural Network for Energy Prediction of High-Entropy Alloys"."""

from collections.abc import Iterator, Sequence
from itertools import batched, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, leaky_relu, linear, one_hot

from vacform.config.energy_training import CrysFracSettings
from vacform.crystal.decoration import DecoratedCell
from vacform.crystal.site_map import get_shell_indices
from vacform.crystal.symmetry import get_stencil
from vacform.errors import VacformError

_MAX_DENSE_NODES = 256
_NEGATIVE_SLOPE = 0.2
# A single head would mix a site and its two shells irreversibly, so the first layer has four. With these initial scores
# per unit of edge weight, they attend to the site, to its first shell, to all nodes, and to the second shell.
_HEAD_SLOPES = (-5.0, -1.5, 0.0, 3.0)
LAYER_SIZE_KEYS = ("channels", "fraction_nodes", "fusion_nodes")  # of the metadata's `network` entry


class Graph(NamedTuple):
    """A cell in which every node has the same number of incoming edges. A batch adds a leading axis to each field."""

    features: Tensor  # [nodes, elements], one-hot
    sources: Tensor  # [nodes, edges], the source node of each incoming edge
    edge_weights: Tensor  # [edges], the same for every node
    target: Tensor  # scalar


def build_graph(cell: DecoratedCell, species: np.ndarray, element_count: int, target: float = 0.0) -> Graph:
    """Each site has edges from itself and from two shells, weighted 0, 1 and 2. Periodic images count.

    The paper's radii, 0.45 and 0.55 of a cell of two cubes, select these shells.
    """
    structure_type = cell.mapping.lattice
    return Graph(
        one_hot(torch.from_numpy(species).long(), element_count).float(),
        torch.from_numpy(cell.get_neighbours(get_stencil(structure_type, 2))).long(),
        torch.tensor(np.append(0, 1 + get_shell_indices(structure_type, 2))).float(),
        torch.tensor(target, dtype=torch.float32),
    )


def _batch_by_size(graphs: Sequence[Graph]) -> Iterator[tuple[list[int], Graph]]:
    """Yield the indices and the batch of the graphs of each size."""
    indices_by_shape: dict[torch.Size, list[int]] = {}
    for index, graph in enumerate(graphs):
        indices_by_shape.setdefault(graph.sources.shape, []).append(index)
    for indices in indices_by_shape.values():
        yield indices, Graph(*map(torch.stack, zip(*(graphs[index] for index in indices), strict=True)))


class GraphAttention(nn.Module):
    """Graph attention (Veličković et al. 2018) with one edge feature, averaged over the heads.

    The attribute names are the keys of the tensors in model files. A resumed search retrains its best trial from the
    seed, so the order of the random draws must stay as it is.
    """

    def __init__(self, in_channels: int, out_channels: int, heads: int) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self.lin = nn.Linear(in_channels, heads * out_channels, bias=False)
        self.lin_edge = nn.Linear(1, heads * out_channels, bias=False)
        self.att_src, self.att_dst, self.att_edge = (
            nn.Parameter(torch.empty(1, heads, out_channels)) for _ in range(3)
        )
        self.bias = nn.Parameter(torch.zeros(out_channels))
        for weight in self.lin.weight, self.lin_edge.weight, self.att_src[0], self.att_dst[0], self.att_edge[0]:
            nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor, sources: Tensor, edge_weights: Tensor) -> Tensor:
        """Map `x`, [graphs, nodes, in_channels], to [graphs, nodes, out_channels]. See `Graph` for the edges."""
        heads = self.heads
        score_vectors = torch.stack([self.att_src[0], self.att_dst[0]])
        head_weights = self.lin.weight.unflatten(0, (heads, -1))
        # Aggregation commutes with the linear map, so it runs on the side with fewer channels.
        if aggregate_first := self.in_channels < self.out_channels or heads > 1:
            score_vectors = (score_vectors[:, :, None] @ head_weights)[:, :, 0]
        else:
            x = self.lin(x)
        source_scores, target_scores = (x @ score_vectors.flatten(0, 1).T).mT.chunk(2, dim=1)  # [graphs, heads, nodes]
        sources = sources[:, None].expand(-1, heads, -1, -1)
        edge_slopes = (self.att_edge[0] * self.lin_edge.weight.view(heads, -1)).sum(1)
        scores = source_scores.gather(2, sources.flatten(2)).view_as(sources) + target_scores[..., None]
        scores = scores + edge_weights[:, None, None] * edge_slopes[:, None, None]
        x = _aggregate_neighbours(x, sources, leaky_relu(scores, _NEGATIVE_SLOPE).softmax(dim=3))
        if aggregate_first:
            return linear(x, head_weights.transpose(0, 1).flatten(1) / heads, self.bias)
        return x + self.bias


def _aggregate_neighbours(x: Tensor, sources: Tensor, coefficients: Tensor) -> Tensor:
    """Sum the rows `sources` of `x`, weighted by `coefficients`. Both are [graphs, heads, nodes, edges].

    Returns [graphs, nodes, heads x channels]. A dense product is faster for small graphs, but quadratic in the nodes.
    """
    graph_count, heads, node_count, _ = sources.shape
    if node_count <= _MAX_DENSE_NODES:
        matrix = x.new_zeros(graph_count, heads, node_count, node_count).scatter_add(3, sources, coefficients)
        sums = matrix.transpose(1, 2).flatten(1, 2) @ x
    else:
        rows = sources + node_count * torch.arange(graph_count)[:, None, None, None]
        rows, coefficients = (tensor.transpose(1, 2).flatten(0, 2) for tensor in (rows, coefficients))
        sums = embedding_bag(rows, x.flatten(0, 1), per_sample_weights=coefficients, mode="sum")
    return sums.view(graph_count, node_count, -1)


def _build_perceptron(widths: Sequence[int]) -> nn.Sequential:
    return nn.Sequential(*(layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())))


class CrysFracGNN(nn.Module):
    """Predicts each graph's standardised energy per atom."""

    def __init__(self, element_count: int, settings: CrysFracSettings) -> None:
        super().__init__()
        crystal, fraction = (element_count, *settings.channels), (element_count, *settings.fraction_nodes)
        fusion = (crystal[-1] + fraction[-1], *settings.fusion_nodes)
        self.crystal: Any = nn.ModuleList(
            GraphAttention(*sizes, 1 if depth else len(_HEAD_SLOPES)) for depth, sizes in enumerate(pairwise(crystal))
        )
        self.fraction: Any = _build_perceptron(fraction)
        self.fusion: Any = _build_perceptron(fusion).append(nn.Linear(fusion[-1], 1))

    @torch.no_grad()
    def initialise_weights(self, sample: Sequence[Graph]) -> None:
        """Adjust the random weights. Otherwise Table 1's layers of two ReLUs often die in the first steps."""
        for layers, bias in ((self.crystal, 0.5), ([*self.fraction[::2], *self.fusion[:-1:2]], 2.0)):
            for layer in layers:
                if len(layer.bias) <= 4:
                    layer.bias.fill_(bias)
        for first in self.crystal[:1]:
            edges = first.lin_edge.weight.view(first.heads, -1)
            first.att_edge[0] = edges * torch.tensor(_HEAD_SLOPES)[:, None] / edges.square().sum(1, keepdim=True)
            first.lin.weight *= 8  # averaging over the heads and the neighbours attenuates the signal by this factor
        self.fusion[-1].bias -= self(sample).mean()

    def forward(self, graphs: Sequence[Graph]) -> Tensor:
        order, pooled, fractions = [], [], []
        for indices, batch in _batch_by_size(graphs):
            x = batch.features
            for layer in self.crystal:
                x = layer(x, batch.sources, batch.edge_weights).relu_()
            order += indices
            pooled.append(x.mean(dim=1))
            fractions.append(batch.features.mean(dim=1))
        energies = self.fusion(torch.cat([torch.cat(pooled), self.fraction(torch.cat(fractions))], dim=1))[:, 0]
        return energies[torch.tensor(order).argsort()]

    @torch.no_grad()
    def predict(self, graphs: Sequence[Graph]) -> np.ndarray:
        batch_size = max(1, 512 // max(len(graph.features) for graph in graphs))
        return torch.cat([self(batch) for batch in batched(graphs, batch_size, strict=False)]).double().numpy()


def restore_network(metadata: dict[str, Any], tensors: dict[str, np.ndarray]) -> CrysFracGNN:
    """Return the network of a model file, in evaluation mode."""
    try:
        sizes = {key: tuple(metadata["network"][key]) for key in LAYER_SIZE_KEYS}
        with torch.device("meta"):  # so that corrupt metadata allocates nothing
            network = CrysFracGNN(len(metadata["elements"]), CrysFracSettings(**sizes))  # type: ignore[arg-type]
        network.load_state_dict({name: torch.from_numpy(array) for name, array in tensors.items()}, assign=True)
    except (KeyError, TypeError, RuntimeError) as error:
        raise VacformError(f"the tensors of {metadata['name']} do not match the layer sizes in its metadata") from error
    return network.eval()
