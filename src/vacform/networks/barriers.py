"""The barrier network. The core has it as a fused kernel, and docs/reference/barriers.md gives its equations."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from vacform.networks.barrier_geometry import HopGeometry

STRAIN_UNIT = 0.04
_LANE_COUNT = 8
_CHANNEL_COUNT = 4 * _LANE_COUNT  # two groups of scalars, one of vectors and one of quadrupoles
_GROUP_OF_MOMENT = [0, 1, 2, 2, 2, 3, 3, 3, 3, 3]
_CONTEXT_WIDTH = 32
_TERM_COUNT = 4
_TERM_SCALES = (1, 0.2, 0.05, 0.2)


class HopBatch(NamedTuple):
    """Hops, each rotated onto the canonical hop of `HopGeometry`."""

    species: Tensor  # [hops, sites]; a vacancy has the value `element_count`
    strain: Tensor  # [hops, 3, 3], the Green strain in units of STRAIN_UNIT


class BarrierNetwork(nn.Module):
    def __init__(
        self, geometry: HopGeometry, element_count: int, site_width: int, saddle_width: int, mean_barrier: float
    ) -> None:
        super().__init__()
        self._window = geometry.window
        n, window_size, output_count = element_count, len(geometry.window), 3 * saddle_width + 1
        offsets = torch.zeros(n, output_count)
        offsets[:, -1] = mean_barrier
        distances = torch.tensor(((geometry.window - geometry.jump / 2) ** 2).sum(axis=1), dtype=torch.float32)
        initial = {
            "site.radial": torch.randn(geometry.bond_shell.max() + 1, _TERM_COUNT, n, _CHANNEL_COUNT),
            "site.hidden": torch.randn(site_width, _CHANNEL_COUNT) / _CHANNEL_COUNT**0.5,
            "site.bias": 0.1 * torch.randn(_TERM_COUNT, n + 1, site_width),
            "site.head": 0.1 * torch.randn(n + 1, site_width),
            "pair.energy": torch.zeros(geometry.pair_shell.max() + 1, _TERM_COUNT, n, n),
            "context.strain": 0.4 * torch.randn(_CONTEXT_WIDTH, 6),
            "context.jumper": 0.5 * torch.randn(n, _CONTEXT_WIDTH),
            "context.weight": 0.05 * torch.randn(output_count, _CONTEXT_WIDTH),
            "context.bias": offsets,
            "saddle.embedding": 0.5 * torch.randn(window_size, n + 1, saddle_width),
            "saddle.mixing": torch.randn(saddle_width, saddle_width) / saddle_width**0.5,
            "saddle.pooled": torch.randn(saddle_width, saddle_width) / saddle_width**0.5,
            "saddle.bias": torch.zeros(n, saddle_width),
            "saddle.head": 0.1 * torch.randn(n, 2 * saddle_width),
            "saddle.tilt": torch.zeros(1),
        }
        # A stored tensor is its parameter times this prior scale. Distant sites and high powers of the strain
        # contribute little, and would fit noise with the same step size as the other weights.
        terms, shells = torch.tensor(_TERM_SCALES)[:, None, None], torch.arange(len(initial["pair.energy"]))
        scales = {
            "site.radial": 0.25 * terms,
            "site.head": torch.tensor(0.1),
            "pair.energy": 0.03 * terms / (1 + shells[:, None, None, None]),
            "context.weight": torch.tensor(0.25),
            "saddle.embedding": 0.5 * (distances.min() / distances)[:, None, None],
            "saddle.head": torch.tensor(0.25),
            "saddle.tilt": torch.tensor(0.1),
        }
        self._shapes = {name: tensor.shape for name, tensor in initial.items()}
        for name, scale in scales.items():
            self.register_buffer(name.replace(".", "_"), scale, persistent=False)
        # The optimiser preconditions matrices. Checkpoints store them by position in this list.
        matrices = [tensor.reshape(-1, tensor.shape[-1]) for tensor in initial.values()]
        self.matrices = nn.ParameterList(matrices)

        swapped = np.arange(len(geometry.sites))
        swapped[:2] = 1, 0
        constants = {
            "affected_sites": np.stack([geometry.affected_sites, swapped[geometry.affected_sites]]),
            "neighbours": np.stack([geometry.neighbours, swapped[geometry.neighbours]]),
            "pair_partners": np.stack([swapped[geometry.pair_partners[0]], geometry.pair_partners[1]]),
            "views": geometry.views,
            "bond_shell": geometry.bond_shell,
            "pair_shell": np.eye(geometry.pair_shell.max() + 1, dtype=np.float32)[geometry.pair_shell].T,
            "bond_dyads": _compute_dyads(geometry.bonds),
            "pair_dyads": _compute_dyads(geometry.pairs),
            "angular": _compute_harmonics(geometry.bonds),
            "moment_channels": np.add.outer(_LANE_COUNT * np.array(_GROUP_OF_MOMENT), np.arange(_LANE_COUNT)).ravel(),
            "strain_rotation": _create_strain_rotation(geometry.rotations),
            "one_hot": np.eye(n + 1, dtype=np.float32),
        }
        for name, array in constants.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)

    def get_weights(self) -> dict[str, Tensor]:
        return {
            name: matrix.view(shape) * getattr(self, name.replace(".", "_"), 1.0)
            for (name, shape), matrix in zip(self._shapes.items(), self.matrices, strict=True)
        }

    def export_tensors(self) -> dict[str, np.ndarray]:
        """Return the tensors of the model file."""
        arrays = {name: tensor.detach().cpu().numpy() for name, tensor in self.get_weights().items()}
        return arrays | {"saddle.window": self._window.astype(np.float32)}

    def forward(self, batch: HopBatch) -> tuple[Tensor, Tensor]:
        """Return the saddle energy relative to the mean of the two end states, and the energy change."""
        weights, constants = self.get_weights(), dict(self.named_buffers())
        occupancy = constants["one_hot"][batch.species.long()]
        strain = batch.strain.flatten(1)
        arguments = (weights, constants, occupancy, strain)
        change = _compute_site_change(*arguments) + _compute_pair_change(*arguments)
        return _compute_saddle(*arguments) + weights["saddle.tilt"] * change.detach() ** 2, change


def compute_barrier(saddle: Tensor, change: Tensor) -> Tensor:
    """Return the barrier, with the saddle clamped to lie above both end states."""
    return torch.maximum(saddle, change.abs() / 2) + change / 2


type _Tensors = dict[str, Tensor]


def _compute_site_change(weights: _Tensors, constants: _Tensors, occupancy: Tensor, strain: Tensor) -> Tensor:
    hop_count, bond_count = len(strain), len(constants["bond_shell"])
    radial = weights["site.radial"][constants["bond_shell"]][..., constants["moment_channels"]]
    radial = radial * constants["angular"][:, None, None]
    table = torch.einsum("hbt,btsm->hbsm", _compute_bond_terms(strain, constants["bond_dyads"]), radial).flatten(1, 2)
    environment = _gather_sites(occupancy[..., :-1], constants["neighbours"])
    environment = environment.reshape(hop_count, -1, bond_count * radial.shape[2])
    scalars, tensors = (environment @ table).split([2 * _LANE_COUNT, 8 * _LANE_COUNT], dim=2)
    # One product sums the squares over components and applies the hidden layer.
    hidden = weights["site.hidden"]
    inputs = torch.cat([scalars, tensors * tensors], dim=2)
    mean = strain[:, ::4].mean(dim=1)
    bulk = torch.stack([torch.ones_like(mean), mean, mean**2, (strain**2).sum(dim=1) / 3 - mean**2], dim=1)
    biases = (bulk @ weights["site.bias"].flatten(1)).view(hop_count, occupancy.shape[2], -1)
    site_occupancy = _gather_sites(occupancy, constants["affected_sites"])
    units = silu(inputs @ hidden[:, constants["moment_channels"]].T + site_occupancy @ biases)
    before, after = ((units @ weights["site.head"].T) * site_occupancy).view(hop_count, 2, -1).sum(dim=2).unbind(1)
    return after - before


def _compute_pair_change(weights: _Tensors, constants: _Tensors, occupancy: Tensor, strain: Tensor) -> Tensor:
    after, before = _gather_sites(occupancy[..., :-1], constants["pair_partners"]).chunk(2, dim=1)
    terms = _compute_bond_terms(strain, constants["pair_dyads"])
    counts = constants["pair_shell"] @ (terms[..., None] * (after - before)[:, :, None]).flatten(2)
    energy = weights["pair.energy"]
    symmetric = (energy + energy.transpose(2, 3)).flatten(0, 2) / 2
    return ((counts.flatten(1) @ symmetric) * occupancy[:, 1, :-1]).sum(dim=1)


def _compute_saddle(weights: _Tensors, constants: _Tensors, occupancy: Tensor, strain: Tensor) -> Tensor:
    hop_count, rotation_count, jumper = len(strain), len(constants["views"]), occupancy[:, 1, :-1]
    rotated_strain = (strain @ constants["strain_rotation"]).view(hop_count, rotation_count, 1, 6)
    context = silu(rotated_strain @ weights["context.strain"].T + (jumper @ weights["context.jumper"])[:, None, None])
    context = context @ weights["context.weight"].T + (jumper @ weights["context.bias"])[:, None, None]
    embedding = weights["saddle.embedding"].flatten(0, 1)
    gain, first_bias, second_bias, offset = context.split(embedding.shape[1], dim=3)
    sums = _gather_sites(occupancy, constants["views"]).view(hop_count, rotation_count, 2, -1) @ embedding
    views = silu(silu((1 + gain) * sums + first_bias) @ weights["saddle.mixing"].T + second_bias)
    pooled = views.mean(dim=(1, 2))
    last = silu(pooled @ weights["saddle.pooled"].T + jumper @ weights["saddle.bias"])
    return offset.mean(dim=(1, 2, 3)) + (torch.cat([pooled, last], 1) * (jumper @ weights["saddle.head"])).sum(dim=1)


def _gather_sites(values: Tensor, sites: Tensor) -> Tensor:
    return values.index_select(1, sites.flatten())


def _compute_bond_terms(strain: Tensor, dyads: Tensor) -> Tensor:
    stretch = strain @ dyads
    mean = strain[:, ::4].mean(dim=1, keepdim=True).expand_as(stretch)
    return torch.stack([torch.ones_like(stretch), stretch, stretch**2, mean], dim=2)


def _normalise_offsets(offsets: np.ndarray) -> np.ndarray:
    return np.asarray(offsets / np.linalg.norm(offsets, axis=1, keepdims=True), np.float32)


def _compute_dyads(offsets: np.ndarray) -> np.ndarray:
    directions = _normalise_offsets(offsets)
    return np.einsum("bi,bj->ijb", directions, directions).reshape(9, -1)


def _compute_harmonics(offsets: np.ndarray) -> np.ndarray:
    x, y, z = _normalise_offsets(offsets).T
    root3, one = 3**0.5, np.ones_like(x)
    quadrupole = [root3 * x * y, root3 * y * z, root3 * x * z, root3 / 2 * (x * x - y * y), 1.5 * z * z - 0.5]
    return np.stack([one, one, x, y, z, *quadrupole], axis=1).repeat(_LANE_COUNT, axis=1)


def _create_strain_rotation(rotations: np.ndarray) -> np.ndarray:
    """Return the matrix from a strain's nine entries to its xx, yy, zz, yz, xz and xy in each rotated frame."""
    rows, columns = [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]
    return np.einsum("tic,tjc->ijtc", rotations[:, :, rows], rotations[:, :, columns]).reshape(9, -1).astype(np.float32)
