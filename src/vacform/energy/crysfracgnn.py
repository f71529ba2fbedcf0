"""Training of CrysFracGNN, with the paper's protocol."""

from collections.abc import Mapping
from itertools import chain, repeat
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader

from vacform.config.energy_training import CrysFracSettings
from vacform.config.validation import convert_table
from vacform.energy.split import Examples, Split
from vacform.energy.task import EnergyTask
from vacform.fitting.history import Metrics
from vacform.fitting.schedules import PlateauSchedule
from vacform.networks.crysfracgnn import LAYER_SIZE_KEYS, CrysFracGNN, Graph, build_graph

_BATCH_SIZE = 32
_INITIALISATION_SITE_COUNT = 4096


def read_crysfrac_settings(values: Mapping[str, Any]) -> CrysFracSettings:
    return convert_table(values, CrysFracSettings, "the settings of crysfracgnn")


class CrysFracTask(EnergyTask):
    architecture = "crysfracgnn"
    network: CrysFracGNN

    def __init__(self, name: str, split: Split, settings: CrysFracSettings, trial_count: int | None = None) -> None:
        """`trial_count` is the size of the search that proposed `settings`, for the provenance."""
        super().__init__(name, split)
        self._settings, self._trial_count = settings, trial_count
        graphs, self._validation_graphs = _build_graphs(split.training), _build_graphs(split.validation)
        loader: DataLoader[Graph] = DataLoader(graphs, _BATCH_SIZE, shuffle=True, collate_fn=list)  # type: ignore[arg-type]
        self._batches, self.batches_per_epoch = chain.from_iterable(repeat(loader)), len(loader)
        self.network = CrysFracGNN(split.training.element_count, settings)
        self.network.initialise_weights(
            graphs[:: 1 + sum(map(len, split.training.cells)) // _INITIALISATION_SITE_COUNT]
        )
        self.schedule = PlateauSchedule(self.network, settings)

    def get_batch(self, index: int) -> list[Graph]:
        return next(self._batches)

    def compute_loss(self, batch: list[Graph]) -> tuple[Tensor, Tensor]:
        loss = mse_loss(self.network(batch), torch.stack([graph.target for graph in batch]))
        return loss, loss

    def compute_validation_metrics(self, epoch: int) -> Metrics:
        if epoch == 0:  # the untrained network is selected only if every epoch diverges
            return {"validation_loss": inf, "validation_rmse_meV": inf}
        return super().compute_validation_metrics(epoch)

    def predict_validation_targets(self) -> np.ndarray:
        return self.network.predict(self._validation_graphs)

    def export_tensors(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self.network.state_dict().items()}

    def describe_settings(self, epoch: int) -> tuple[dict[str, Any], dict[str, Any]]:
        settings = self._settings.to_metadata() | {"best_epoch": epoch}
        if self._trial_count is not None:
            settings["trials"] = self._trial_count
        return settings, {
            "network": {key: settings[key] for key in LAYER_SIZE_KEYS} | {"scale": self.split.training.scale}
        }


def _build_graphs(examples: Examples) -> list[Graph]:
    rows = zip(examples.cells, examples.species, examples.targets, strict=True)
    return [build_graph(cell, species, examples.element_count, target) for cell, species, target in rows]
