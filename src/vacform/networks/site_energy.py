"""The site network of a `local` lattice-energy model, which reads the species moments of two neighbour shells."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from vacform.crystal.decoration import DecoratedCell
from vacform.crystal.site_map import get_offsets_through_shell, get_shell_indices
from vacform.networks.layers import Dense

# With a much smaller value the network starts as a low-order polynomial, which the cluster terms have already fitted.
_MIXING_STD = 1.5
_SHELL_COUNT, _CHANNEL_COUNT, _WIDTH = 2, 8, 32
_IRREP_SIZES = (1, 3, 3, 2, 1)  # A1g, T1u, T2g, Eg and A2u
_CELLS_PER_PREDICTION = 64


def _compute_projections(structure_type: str) -> np.ndarray:
    """Return [neighbours, harmonics, shells]: each neighbour's contribution to the moments of its shell."""
    offsets = get_offsets_through_shell(structure_type, _SHELL_COUNT)
    x, y, z = (offsets / np.linalg.norm(offsets, axis=1, keepdims=True)).T
    root3 = np.sqrt(3)
    quadrupoles = [root3 * y * z, root3 * z * x, root3 * x * y, root3 * (x * x - y * y) / 2, (3 * z * z - 1) / 2]
    harmonics = np.stack([np.ones_like(x), x, y, z, *quadrupoles, 3 * x * y * z], axis=1)
    is_in_shell = np.eye(_SHELL_COUNT)[get_shell_indices(structure_type, _SHELL_COUNT)]
    return harmonics[:, :, None] * (is_in_shell / np.sqrt(is_in_shell.sum(axis=0)))[:, None]


class SiteFeatures:
    """The moments and the one-hot species of each cell's sites. `contrasts` has the site functions of each species."""

    def __init__(self, cells: Sequence[DecoratedCell], species: Sequence[np.ndarray], contrasts: np.ndarray) -> None:
        structure_type = cells[0].mapping.lattice
        offsets = get_offsets_through_shell(structure_type, _SHELL_COUNT)
        self.contrasts, self.projections = contrasts, _compute_projections(structure_type)

        def compute_moments(cell: DecoratedCell, cell_species: np.ndarray) -> Tensor:
            sums = self.projections.reshape(len(offsets), -1).T @ contrasts[cell_species[cell.get_neighbours(offsets)]]
            return torch.from_numpy(sums.reshape(len(cell), sum(_IRREP_SIZES), -1)).float()

        self.moments = list(map(compute_moments, cells, species, strict=True))
        self.one_hot = [torch.eye(len(contrasts))[cell_species.astype(int)] for cell_species in species]

    def collate_cells(self, indices: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the arguments of `SiteNetwork.forward` for these cells."""
        moments, one_hot = (torch.cat([column[index] for index in indices]) for column in (self.moments, self.one_hot))
        return moments, one_hot, torch.tensor([len(self.one_hot[index]) for index in indices])


class SiteNetwork(nn.Module):
    """Predicts each cell's mean site energy."""

    is_active: Tensor

    def __init__(self, training: SiteFeatures) -> None:
        super().__init__()
        self._contrasts, self._projections = training.contrasts, training.projections
        # Mask the moments that vanish by symmetry in all training cells, since their weights would stay random.
        maxima = torch.stack([moments.abs().amax(0) for moments in training.moments]).amax(0)
        self.register_buffer("is_active", torch.stack([irrep.amax(0) > 1e-5 for irrep in maxima.split(_IRREP_SIZES)]))
        input_count, widths = maxima.shape[1], [2 * _CHANNEL_COUNT] + [_CHANNEL_COUNT] * (len(_IRREP_SIZES) - 1)
        self.mixing = nn.ParameterList(
            _MIXING_STD * torch.randn(input_count, width) / input_count**0.5 for width in widths
        )
        self.first = Dense(sum(widths) + len(training.contrasts), _WIDTH)
        self.second, self.head = Dense(_WIDTH, _WIDTH), Dense(_WIDTH, 1, bias=False, gain=0.0)

    def _mix_channels(self, moments: Tensor) -> list[Tensor]:
        irreps = zip(moments.split(_IRREP_SIZES, dim=-2), self.mixing, self.is_active, strict=True)
        return [irrep @ (weights * is_active[:, None]) for irrep, weights, is_active in irreps]

    def forward(self, moments: Tensor, one_hot: Tensor, site_counts: Tensor) -> Tensor:
        scalars, *tensors = self._mix_channels(moments)
        inputs = torch.cat([scalars[:, 0], *(tensor.square().sum(1) for tensor in tensors), 2 * one_hot], dim=1)
        energies = self.head(silu(self.second(silu(self.first(inputs)))))[:, 0]
        return torch.segment_reduce(energies, "mean", lengths=site_counts)

    @torch.no_grad()
    def predict(self, features: SiteFeatures) -> np.ndarray:
        chunks = batched(range(len(features.moments)), _CELLS_PER_PREDICTION, strict=False)
        return torch.cat([self(*features.collate_cells(indices)) for indices in chunks]).double().numpy()

    @torch.no_grad()
    def export_tensors(self, output_scale: float) -> dict[str, np.ndarray]:
        """Return the tensors of the model file. Harmonics and mixing fold into one row per neighbour and species."""
        element_count = len(self._contrasts)
        unit_moments = np.einsum("nhs,ec->nehsc", self._projections, self._contrasts)
        channels = self._mix_channels(torch.from_numpy(unit_moments).float().flatten(3))
        (first, first_bias), (second, second_bias) = self.first.fold_weights(), self.second.fold_weights()
        assert first_bias is not None
        tensors = {
            "moments": torch.cat([channel.flatten(2) for channel in channels], dim=2),
            "first.weight": first[:, :-element_count].T,
            "first.centre": 2 * first[:, -element_count:].T + first_bias,
            "second.weight": second.T,
            "second.bias": second_bias,
            "head": output_scale * self.head.fold_weights()[0][0],
        }
        return {name: np.asarray(tensor) for name, tensor in tensors.items()}
