"""The two-hop message-passing network. docs/reference/model-format.md gives its formulas."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vacform.config.training import Settings
from vacform.crystal.prototypes import Prototype
from vacform.errors import VacformError
from vacform.features import two_hop_features
from vacform.networks.base import BASIC_OUTPUT_COUNT, FULL_OUTPUT_COUNT, Arrays, Cell, Network
from vacform.networks.layers import Dense

_SITE_FEATURES = ("shell_index", "shell_direction", "shell_radial", "inside")
_DEFAULT_RELATIVE_CUTOFF, _DEFAULT_RADIAL_FUNCTIONS = 2.16, 10
_MAX_PAIRED_SPECIES = 16


class TwoHop(Network):
    architecture = "two-hop"
    basis: Tensor
    shell_basis: Tensor

    def __init__(
        self,
        n_species: int,
        geometry: Mapping[str, Any],
        basis: np.ndarray,
        shell_basis: np.ndarray,
        channels: tuple[int, int, int],
        hidden_widths: tuple[int, int],
        quadrupoles: bool,
        pairs: bool,
        output_count: int = BASIC_OUTPUT_COUNT,
    ) -> None:
        super().__init__(n_species, geometry, output_count)
        scalar_width, state_width, message_width = channels
        self.register_buffer("basis", torch.tensor(basis))
        self.register_buffer("shell_basis", torch.tensor(shell_basis))
        # With `pairs`, the radial layers have one block of outputs for each species of the central atom.
        self.block_count = block_count = n_species if pairs else 1
        moment_count, has_octupoles = n_species * basis.shape[1], geometry.get("degree") == 3
        self.scalar = Dense(moment_count, block_count * scalar_width)
        self.dipole = Dense(moment_count, block_count * 8, bias=False)
        self.quadrupole = Dense(moment_count, block_count * 8, bias=False)
        self.octupole = Dense(moment_count, block_count * 8, bias=False) if has_octupoles else None
        self.embedding = Dense(scalar_width + 24 + 8 * has_octupoles + n_species, 2 * state_width)
        self.message = Dense(state_width, message_width, bias=False)
        self.centre = Dense(state_width, message_width)
        self.gate = Dense(block_count * shell_basis.shape[1], block_count * message_width, bias=False)
        self.bond_scale = nn.Parameter(0.5 * torch.randn(message_width))
        self.quadrupole_scale = nn.Parameter(0.5 * torch.randn(message_width)) if quadrupoles else None
        self.hidden1 = Dense(state_width + message_width, 2 * hidden_widths[0])
        self.hidden2 = Dense(hidden_widths[0], 2 * hidden_widths[1])
        self.head = Dense(hidden_widths[1], output_count, gain=0.1)
        # Gates start nearly constant. Random gates would give a polynomial of degree eight, whose outliers stall
        # training.
        for layer in (self.embedding, self.hidden1, self.hidden2):
            gates = layer.matrix.data.chunk(2)[0]
            gates *= 0.2
            gates[:, -1] = 1.0
        # All blocks start equal, so that a channel has the same meaning in later layers for every central species.
        for radial in filter(None, (self.scalar, self.dipole, self.quadrupole, self.octupole, self.gate)):
            radial.matrix.data = radial.matrix.data.chunk(block_count)[0].repeat(block_count, 1)

    @classmethod
    def from_settings(cls, n_species: int, prototype: Prototype, spacing: float, settings: Settings) -> TwoHop:
        """Create an untrained network whose cutoffs follow from the nearest-neighbour distance `spacing`."""
        relative_cutoff = settings.relative_cutoff or _DEFAULT_RELATIVE_CUTOFF
        relative_shell_cutoff = settings.relative_shell_cutoff or 1.125 * prototype.shell_edge
        if relative_shell_cutoff > relative_cutoff:
            raise VacformError(
                f"`shell_reach` is {relative_shell_cutoff:g}, but may not exceed `reach`, which is {relative_cutoff:g}"
            )
        if settings.pairs and n_species > _MAX_PAIRED_SPECIES:
            raise VacformError(f"`pairs` supports up to {_MAX_PAIRED_SPECIES} elements, but the data have {n_species}")
        min_distance, cutoff, shell_cutoff = (
            round(spacing * factor, 2) for factor in (0.6, relative_cutoff, relative_shell_cutoff)
        )
        geometry = {"cutoff": cutoff, "shell_cutoff": shell_cutoff, "closest": min_distance}
        geometry |= {"degree": 3} if settings.octupoles else {}
        count = settings.radial_functions or _DEFAULT_RADIAL_FUNCTIONS
        shell_count = max(5, int(count * (relative_shell_cutoff - 0.8) / (relative_cutoff - 0.8)))
        basis = _tabulate_basis(min_distance, cutoff, cutoff - 0.16 * spacing, spacing, count)
        shell_basis = _tabulate_basis(min_distance, shell_cutoff, shell_cutoff - 0.2 * spacing, spacing, shell_count)
        widths = (settings.width, settings.last_width or settings.width)
        output_count = FULL_OUTPUT_COUNT if settings.removal_energy else BASIC_OUTPUT_COUNT
        options = (settings.quadrupoles, settings.pairs, output_count)
        return cls(n_species, geometry, basis, shell_basis, settings.channels, widths, *options)

    @classmethod
    def from_shapes(cls, n_species: int, geometry: Mapping[str, Any], tensors: Arrays) -> TwoHop:
        """Create an untrained network that can load `tensors`."""
        message_width, state_width = tensors["message.weight"].shape
        block_count = len(tensors["dipole.weight"]) // 8
        return cls(
            n_species,
            geometry,
            tensors["basis"],
            tensors["shell_basis"],
            channels=(len(tensors["scalar.weight"]) // block_count, state_width, message_width),
            hidden_widths=(tensors["hidden2.weight"].shape[1], tensors["head.weight"].shape[1]),
            quadrupoles="quadrupole_scale" in tensors,
            pairs=block_count > 1,
            output_count=len(tensors["head.weight"]),
        )

    def get_format_version(self) -> int:
        if self.has_removal_energy:
            return 4
        return 3 if self.block_count > 1 or self.octupole else 1 if self.quadrupole_scale is None else 2

    def embed(self, features: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return each atom's state and its message to its neighbours. With `pairs`, both end in its one-hot species."""
        moments = features["moments"]
        species = (features["species"].unsqueeze(1) == torch.arange(self.n_species, device=moments.device)).to(moments)
        scalar = self._select_block(self.scalar(moments[:, :1]), species)[:, 0]
        dipole = self._select_block(self.dipole(moments[:, 1:4]), species)
        quadrupole = self._select_block(self.quadrupole(moments[:, 4:9]), species)
        xy, yz, xz, d, z = quadrupole.unbind(1)
        # The trace of the quadrupole's cube, up to a factor. Its sign distinguishes tension from compression.
        cubic = z * (z * z - 3 * (d * d + xy * xy) + 1.5 * (yz * yz + xz * xz)) + 1.5 * 3**0.5 * (
            d * (xz * xz - yz * yz) + 2 * xy * yz * xz
        )
        inputs = [scalar, dipole.square().sum(1), quadrupole.square().sum(1), cubic]
        if self.octupole is not None:
            inputs.append(self._select_block(self.octupole(moments[:, 9:]), species).square().sum(1))
        inputs.append(species)
        state = _apply_gate(self.embedding(torch.cat(inputs, 1)))
        messages = [self.message(state), dipole.flatten(1)]
        if self.quadrupole_scale is not None:
            messages.append(quadrupole.flatten(1))
        if self.block_count > 1:
            messages.append(species)
            state = torch.cat([state, species], 1)
        return state, torch.cat(messages, 1)

    def read_out(self, shell: dict[str, Tensor], state: Tensor, messages: Tensor) -> Tensor:
        """Return the outputs of the sites in `state`, from the `messages` of their shell neighbours."""
        index, direction, width = shell["shell_index"], shell["shell_direction"], self.bond_scale.shape[0]
        received = messages.index_select(0, index.flatten().long()).unflatten(0, index.shape)
        if self.block_count > 1:
            state, species = state[:, : -self.block_count], state[:, -self.block_count :]
            received, neighbour_species = received[..., : -self.block_count], received[..., -self.block_count :]
            radial = (neighbour_species.unsqueeze(3) * shell["shell_radial"].unsqueeze(2)).flatten(2)
            gate = self._select_block(self.gate(radial), species)
        else:
            gate = self.gate(shell["shell_radial"])
        message, moments = received[..., :width], received[..., width:].unflatten(2, (-1, 8))
        projection = (moments[:, :, :3] * direction.unsqueeze(3)).sum(2)
        bond = self.centre(state).unsqueeze(1) + message + projection.repeat(1, 1, width // 8) * self.bond_scale
        if self.quadrupole_scale is not None:
            projection = (moments[:, :, 3:] * _compute_quadrupole_harmonics(direction).unsqueeze(3)).sum(2)
            bond = bond + projection.repeat(1, 1, width // 8) * self.quadrupole_scale
        aggregated = (nn.functional.silu(bond) * gate).sum(1)
        hidden = _apply_gate(self.hidden2(_apply_gate(self.hidden1(torch.cat([state, aggregated], 1)))))
        return self.scale_outputs(self.head(hidden))

    def _select_block(self, values: Tensor, species: Tensor) -> Tensor:
        """Select from [atoms, any, blocks x channels] the block of each atom's one-hot `species`."""
        if self.block_count == 1:
            return values
        return (values.unflatten(2, (self.block_count, -1)) * species[:, None, :, None]).sum(2)

    def forward(self, features: dict[str, Tensor]) -> Tensor:
        """Run both stages, without a ghost exchange. `centres`, if present, indexes the rows that have shells."""
        state, messages = self.embed(features)
        if "centres" in features:
            state = state.index_select(0, features["centres"])
        return self.read_out(features, state, messages)

    def compute_cell_features(self, cell: Cell) -> Arrays:
        positions, cell_matrix, species, sites, _ = cell
        tables = {"basis": self.basis.cpu().numpy(), "shell_basis": self.shell_basis.cpu().numpy()}
        features = two_hop_features(
            positions, cell_matrix, (True,) * 3, species, n_species=self.n_species, geometry=self.geometry, **tables
        ) | {"species": species.astype(np.int32), "centres": sites}
        if np.array_equal(sites, np.arange(len(species))):
            return features
        # Only the sites and their shell neighbours are embedded.
        site_features = {name: features[name][sites] for name in _SITE_FEATURES}
        is_needed = np.zeros(len(species), bool)
        is_needed[sites] = is_needed[site_features["shell_index"]] = True
        row_of_atom = np.cumsum(is_needed) - 1
        return site_features | {
            "shell_index": row_of_atom[site_features["shell_index"]].astype(np.int32),
            "moments": features["moments"][is_needed],
            "species": features["species"][is_needed],
            "centres": row_of_atom[sites],
        }

    def collate_features(self, frames: Sequence[Arrays], width_multiple: int) -> dict[str, Tensor]:
        offsets = np.cumsum([0] + [len(frame["moments"]) for frame in frames]).tolist()
        shifted_frames = [
            frame | {name: frame[name] + offset for name in ("shell_index", "centres")}
            for frame, offset in zip(frames, offsets, strict=False)
        ]
        return super().collate_features(shifted_frames, width_multiple)

    def export_tensors(self) -> Arrays:
        # Model files call the layer `embed`, which is the name of a method here.
        return {name.replace("embedding.", "embed."): array for name, array in super().export_tensors().items()}

    def load_tensors(self, arrays: Arrays) -> None:
        super().load_tensors({name.replace("embed.", "embedding."): array for name, array in arrays.items()})


def _apply_gate(values: Tensor) -> Tensor:
    gate, value = values.chunk(2, 1)
    return nn.functional.silu(gate) * value


def _compute_quadrupole_harmonics(direction: Tensor) -> Tensor:
    x, y, z = direction.unbind(-1)
    root3 = 3**0.5
    return torch.stack(
        [root3 * x * y, root3 * y * z, root3 * x * z, root3 / 2 * (x * x - y * y), 1.5 * z * z - 0.5], -1
    )


def _tabulate_basis(min_distance: float, cutoff: float, taper_start: float, spacing: float, count: int) -> np.ndarray:
    """Tabulate `count` Gaussians that sum to one, so that they span a constant, and taper to zero at `cutoff`."""
    distances = np.linspace(min_distance, cutoff, 4 * count + 1)[:, None]
    centres, step = np.linspace(0.84 * spacing, cutoff - 0.12 * spacing, count, retstep=True)
    clipped = np.clip(distances, max(0.76 * spacing, centres[0] - 2.5 * step), centres[-1] + 2.5 * step)
    gaussians = np.exp(-0.5 * ((clipped - centres) / (0.7 * step)) ** 2)
    gaussians[gaussians < 1e-6] = 0.0  # denormal numbers would slow training down
    taper = np.clip((distances - taper_start) / (cutoff - taper_start), 0, 1)
    return np.asarray(gaussians / gaussians.sum(1, keepdims=True) * (1 - taper**2 * (3 - 2 * taper)), np.float32)
