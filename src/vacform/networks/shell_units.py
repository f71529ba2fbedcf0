"""A fixed first layer for Deep Sets, constructed from the neighbour shells.

Bond lengths vary by 0.01 Å within a shell and by 1 Å between shells. The small variations carry information that
species counts lack, and a randomly initialised layer does not resolve them. These units pass them to the second layer,
separately for each species and shell.
"""

import torch
from torch import Tensor

_RAMP_FRACTION = 0.1  # of the gap between two shells: the range of lengths over which shell membership changes
_MASKING_WEIGHT = -1000.0  # keeps a unit at zero for neighbours of other species
_HINGE_SHELLS = (0, 0, 2, 0, 1, 0)  # assigned cyclically; the nearest shell matters most
_HINGE_TILTS = torch.tensor([0.3, 0.3, 0.7])  # towards the angular features, in their standard deviations


def create_shell_units(
    features: Tensor, shell_radii: Tensor, n_species: int, width: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights of the one-hot species, the weights of the four features, and the biases.

    `features` is a sample of neighbours, and `shell_radii` has the radii of the three shells.
    """
    mean, std = features.mean(0), features.std(0) + 1e-4
    edges, widths = (shell_radii[1:] + shell_radii[:-1]) / 2, _RAMP_FRACTION * shell_radii.diff()
    # A steep linear function of r is positive in all shells, in only the first, or in only the third. Adding a constant
    # or a feature to it gives a second unit, and the difference of the two is that term within those shells.
    ramps = [(1 / shell_radii[0], 0 * shell_radii[0]), (-1 / widths[0], edges[0]), (1 / widths[1], edges[1])]
    ramp_units = []
    for slope, edge in ramps:
        ramp = torch.tensor([slope, 0, 0, 0, -slope * edge])
        ramp_units += [ramp + torch.tensor([0, 0, 0, 0, offset]) for offset in (-0.5, 0.5)]
        for angular in 0.2 * torch.diag(1 / std)[1:]:
            ramp_units.append(ramp + torch.cat([angular, -(angular @ mean)[None]]))

    shell_indices = torch.bucketize(features[:, 0].contiguous(), edges)
    unit_species = torch.arange(width) * n_species // width
    rows = []
    for unit_count in unit_species.bincount().tolist():
        shells = (_HINGE_SHELLS[index % len(_HINGE_SHELLS)] for index in range(unit_count - len(ramp_units)))
        rows += ramp_units + [_create_hinge(features[shell_indices == shell], std, shell == 2) for shell in shells]
    units = torch.stack(rows)
    return _MASKING_WEIGHT * (unit_species[:, None] != torch.arange(n_species)), units[:, :4], units[:, 4]


def _create_hinge(features: Tensor, std: Tensor, outwards: bool) -> Tensor:
    """Create a unit with a random threshold inside one shell. Its sign keeps it inactive in most other shells."""
    tilts = torch.randn(3) * _HINGE_TILTS * (features[:, 0].std() + 1e-3) / std[1:]
    weights = torch.cat([torch.tensor([1.0 if outwards else -1.0]), tilts])
    values = features @ weights
    threshold = values.quantile(0.1 + 0.8 * torch.rand(1))
    return torch.cat([weights, -threshold]) / (values.std() + 1e-3)
