"""Training of a `local` model: cluster terms first, then a site network on their residuals.

The network reads two complete shells, which are correlated in a small cell. Fitted to the total energy, it would learn
that correlation and fail in large cells. The residuals are too small for this to matter.
"""

import warnings
from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vacform.config.energy_training import LocalSettings
from vacform.config.validation import convert_table
from vacform.energy import clusters
from vacform.energy.split import Split
from vacform.energy.task import EnergyTask
from vacform.fitting.schedules import TrapezoidSchedule
from vacform.networks.site_energy import SiteFeatures, SiteNetwork

_REQUIRED_PAIR_SHELLS = 6
_MAX_CELLS_PER_BATCH, _SITES_PER_BATCH = 64, 2048
_DEFAULT_STEPS, _MAX_DEFAULT_EPOCHS = 1500, 200


class LocalTask(EnergyTask):
    architecture = "local"
    network: SiteNetwork

    def __init__(self, name: str, split: Split, epochs: int | None, seed: int) -> None:
        super().__init__(name, split)
        training, validation, self._seed = split.training, split.validation, seed
        cell_count, site_count = len(training.cells), sum(map(len, training.cells))
        self._batch_size = min(cell_count, _MAX_CELLS_PER_BATCH, max(4, _SITES_PER_BATCH * cell_count // site_count))
        self.batches_per_epoch = cell_count // self._batch_size
        if epochs is None:
            epochs = min(ceil(_DEFAULT_STEPS / self.batches_per_epoch), _MAX_DEFAULT_EPOCHS)
        self._settings = convert_table({"epochs": epochs}, LocalSettings, "the settings of local")

        element_count = training.element_count
        self._orbits = clusters.select_identifiable_orbits(training.cells, element_count)
        _warn_of_aliased_shells(self._orbits, training.cells[0].mapping.lattice)
        training_blocks, validation_blocks = (
            [data.fractions, *clusters.compute_correlations(self._orbits, data.cells, data.species, element_count)]
            for data in (training, validation)
        )
        self._coefficients = clusters.fit_bayesian_ridge(training_blocks, training.targets)
        self.references = training.references + self._coefficients[0] * training.scale
        self._validation_cluster_terms = np.hstack(validation_blocks) @ np.concatenate(self._coefficients)
        residuals = training.targets - np.hstack(training_blocks) @ np.concatenate(self._coefficients)
        self._residual_scale = float(np.sqrt(np.mean(residuals**2))) + 1e-6
        self._residuals = torch.from_numpy(residuals / self._residual_scale).float()

        self._training_features, self._validation_features = (
            SiteFeatures(data.cells, data.species, clusters.compute_contrasts(element_count))
            for data in (training, validation)
        )
        self.network = SiteNetwork(self._training_features)
        self.schedule = TrapezoidSchedule(self.network, self._settings)

    def get_batch(self, index: int) -> tuple[Tensor, ...]:
        epoch, step = divmod(index, self.batches_per_epoch)
        order = np.random.default_rng([self._seed, epoch]).permutation(len(self._residuals))
        indices = order[step * self._batch_size : (step + 1) * self._batch_size]
        return *self._training_features.collate_cells(indices.tolist()), self._residuals[indices]

    def compute_loss(self, batch: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        *inputs, residuals = batch
        loss = (self.network(*inputs) - residuals).square().mean()
        return loss, loss

    def predict_validation_targets(self) -> np.ndarray:
        residuals = self._residual_scale * self.network.predict(self._validation_features)
        return self._validation_cluster_terms + residuals

    def export_tensors(self) -> dict[str, np.ndarray]:
        element_count, scale = self.split.training.element_count, self.split.training.scale
        tensors = self.network.export_tensors(self._residual_scale * scale)
        for index, (orbit, coefficients) in enumerate(zip(self._orbits, self._coefficients[1:], strict=True)):
            table = orbit.compute_basis(element_count) @ coefficients * scale / len(orbit.members)
            tensors[f"cluster.{index}.offsets"] = orbit.members
            tensors[f"cluster.{index}.energy"] = table.reshape((element_count,) * orbit.size)
        return tensors

    def describe_settings(self, epoch: int) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._settings.to_metadata(), {}


def _warn_of_aliased_shells(orbits: Sequence[clusters.Orbit], structure_type: str) -> None:
    pairs = clusters.list_candidate_orbits(structure_type)[:_REQUIRED_PAIR_SHELLS]
    if aliased := [shell for shell, pair in enumerate(pairs, 1) if pair not in orbits]:
        warnings.warn(
            f"the training cells are too small to distinguish shell {aliased[0]} from nearer shells, so errors may be "
            "much larger in larger cells: train on a few dozen larger cells too, or at least test on some",
            stacklevel=1,
        )
