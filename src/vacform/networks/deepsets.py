"""The Deep Sets network of Sohail and Ghosh, Eqs. 9 to 25. Row 0 of the head is the paper's output."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vacform.config.training import Settings
from vacform.crystal.prototypes import Prototype
from vacform.features import deepsets_features
from vacform.networks.base import Arrays, Cell, Network
from vacform.networks.layers import Dense, Whitened
from vacform.networks.shell_units import create_shell_units


class DeepSets(Network):
    architecture = "deepsets"

    def __init__(self, n_species: int, geometry: Mapping[str, Any], embedding_width: int, width: int) -> None:
        super().__init__(n_species, geometry)
        self.embedding = nn.Embedding(n_species, embedding_width)
        self.encoder1 = Dense(embedding_width + 4, width)
        self.encoder2 = Dense(width, width)
        self.hidden = Dense(width + 3, width)
        self.head = Dense(width, 4, gain=0.1)

    @classmethod
    def from_settings(cls, n_species: int, prototype: Prototype, spacing: float, settings: Settings) -> DeepSets:
        """Create an untrained network whose three shells follow from the nearest-neighbour distance `spacing`."""
        geometry = {
            "cutoff": round(prototype.three_shell_edge * spacing, 2),
            "closest": round(0.6 * spacing, 2),
            "strain_neighbours": prototype.shell_neighbours,
            "strain_norm": float(np.square(spacing * prototype.shell_distances).sum() / 3),
        }
        return cls(n_species, geometry, 64, settings.width)

    @classmethod
    def from_shapes(cls, n_species: int, geometry: Mapping[str, Any], tensors: Arrays) -> DeepSets:
        """Create an untrained network that can load `tensors`."""
        return cls(n_species, geometry, tensors["embedding.weight"].shape[1], len(tensors["hidden.weight"]))

    def forward(self, features: dict[str, Tensor]) -> Tensor:
        species, geometry = features["neighbour_species"].unsqueeze(2), features["neighbour_features"]
        species_weight, feature_weight, bias = self.fold_first_layer()
        weight = torch.cat([species_weight, feature_weight], 1)
        one_hot = (species == torch.arange(self.n_species, device=species.device)).to(geometry.dtype)
        encoded = nn.functional.linear(torch.cat([one_hot, geometry], 2), weight, bias).relu()
        pooled = ((species >= 0).to(encoded.dtype).transpose(1, 2) @ self.encoder2(encoded).relu()).squeeze(1)
        return self.decode_pooled(pooled, features["invariants"])

    def fold_first_layer(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return Eqs. 14 to 16 as weights of the one-hot species, weights of the four features, and biases."""
        weight, bias = self.encoder1.fold_weights()
        assert bias is not None
        return weight[:, :-4] @ self.embedding.weight.T, weight[:, -4:], bias

    def decode_pooled(self, pooled: Tensor, invariants: Tensor) -> Tensor:
        return self.scale_outputs(self.head(self.hidden(torch.cat([pooled, invariants], 1)).relu()))

    @torch.no_grad()
    def initialise_first_layer(self, features: dict[str, Tensor], shell_radii: np.ndarray) -> None:
        """Give each species its own units, for shells at `shell_radii`."""
        sample = features["neighbour_features"][features["neighbour_species"] >= 0]
        species_weight, feature_weight, bias = create_shell_units(
            sample, torch.tensor(shell_radii).float(), self.n_species, len(self.encoder1.matrix)
        )
        nn.init.eye_(self.embedding.weight)
        self.encoder1.set_weights(torch.cat([species_weight @ self.embedding.weight, feature_weight], 1), bias)

    def is_first_layer_frozen(self) -> bool:
        return not self.encoder1.matrix.requires_grad

    def freeze_first_layer(self) -> None:
        """Freeze the embedding and the first layer, and make the next two layers whiten their inputs."""
        self.embedding.requires_grad_(False)
        self.encoder1.requires_grad_(False)
        self.encoder2, self.hidden = Whitened(self.encoder2), Whitened(self.hidden)

    def compute_cell_features(self, cell: Cell) -> Arrays:
        positions, cell_matrix, species, sites, deformation = cell
        return deepsets_features(
            positions, cell_matrix, (True,) * 3, species, geometry=self.geometry, deformation=deformation, sites=sites
        )

    @torch.no_grad()
    def fit_standardisation(self, features: dict[str, Tensor], preserve_function: bool) -> None:
        if not self.is_first_layer_frozen():
            is_present = features["neighbour_species"] >= 0
            embedded = self.embedding(features["neighbour_species"][is_present])
            inputs = torch.cat([embedded, features["neighbour_features"][is_present]], 1)
            self.encoder1.fit_standardisation(inputs, preserve_function)
        super().fit_standardisation(features, preserve_function)

    def _remove_padding(self, inputs: Tensor, features: dict[str, Tensor]) -> Tensor:
        return inputs[features["neighbour_species"] >= 0] if inputs.dim() == 3 else inputs
