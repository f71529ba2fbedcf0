"""Training of barrier models."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from vacform.barriers.dataset_split import (
    compute_green_strain,
    compute_jumps,
    gather_environments,
    measure_domain,
    read_hop_split,
)
from vacform.barriers.evaluation import evaluate_barriers, predict_labelled_hops
from vacform.config.barrier_training import BarrierSettings, read_barrier_settings
from vacform.dataset import BARRIERS, DataSet, Hops
from vacform.dataset.directory import DataSetOrPath
from vacform.dataset.split import SPLITS
from vacform.fitting.distributed import ProcessGroup
from vacform.fitting.history import Metrics, get_model_name
from vacform.fitting.provenance import add_epoch_to_provenance, describe_run
from vacform.fitting.run import run_training
from vacform.fitting.schedules import TrapezoidSchedule
from vacform.fitting.task import Task
from vacform.inference.barriers import BarrierModel
from vacform.inference.model_writer import create_export_check, write_model
from vacform.networks.barrier_geometry import HopGeometry
from vacform.networks.barriers import STRAIN_UNIT, BarrierNetwork, HopBatch, compute_barrier

_HUBER_DELTA = 0.02  # eV; larger errors count linearly, so that a few unusual clusters do not dominate the fit
_HOPS_PER_PREDICTION = 1024


def train_barriers(
    data: DataSetOrPath | Sequence[DataSetOrPath],
    output: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    *,
    device: str = "auto",
    progress: bool = True,
) -> BarrierModel | None:
    """Train a barrier model. Repeating the call resumes a stopped run.

    Args:
        data: One or more data sets of barriers, or their directories.
        output: The model file. An existing file is replaced only if it is this run's own result.
        settings: Keys of a recipe's `[training]` table. They override those of the first data set's recipe.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one.
        progress: Whether to show a progress bar.

    Returns:
        The model. Under `torchrun`, None on all ranks except 0.
    """
    datasets = DataSet.open_all(data, BARRIERS)
    resolved_settings = read_barrier_settings(datasets[0].manifest["recipe"].get("training", {}) | dict(settings or {}))

    def create_task(process_group: ProcessGroup) -> Task:
        return _BarrierTask(get_model_name(output), datasets, resolved_settings, process_group)

    path = run_training(create_task, output, seed=resolved_settings.seed, device=device, progress=progress)
    return None if path is None else BarrierModel(path)


class _LabelledHops(NamedTuple):
    species: Tensor
    strain: Tensor
    barrier: Tensor
    energy_change: Tensor


class _BarrierTask(Task):
    network: BarrierNetwork

    def __init__(
        self, name: str, datasets: Sequence[DataSet], settings: BarrierSettings, process_group: ProcessGroup
    ) -> None:
        self._datasets, self._seed, self._process_group = datasets, settings.seed, process_group
        provenance, self.identity = describe_run(datasets, settings, process_group.size)
        elements = tuple(dict.fromkeys(element for dataset in datasets for element in dataset.elements))
        structure_type = datasets[0].manifest["lattice"]
        training, validation, _ = (
            [hops for _, hops in read_hop_split(datasets, elements, structure_type, split_name, settings.seed)]
            for split_name in SPLITS
        )
        lattice_constant = round(float(np.median([np.linalg.norm(hops.cube[0, 0]) for hops in training])), 4)
        self._metadata = {
            "name": name,
            "architecture": "barriers",
            "elements": list(elements),
            "lattice": structure_type,
            "lattice_constant": lattice_constant,
            "domain": measure_domain(training, elements),
            "provenance": provenance,
        }
        geometry, self._probe_cell = HopGeometry(structure_type), training[0]
        self._training, self._validation, self._probe = (
            _canonicalise_hops(cells, geometry, len(elements), lattice_constant, process_group.device)
            for cells in (training, validation, [self._probe_cell])
        )
        hop_count, mean_barrier = len(self._training.barrier), float(self._training.barrier.mean())
        network = BarrierNetwork(geometry, len(elements), settings.site_width, settings.saddle_width, mean_barrier)
        self.network = network.to(process_group.device)
        self.schedule = TrapezoidSchedule(self.network, settings)
        self._batch_size = max(1, min(settings.hops_per_batch, hop_count // process_group.size))
        self.batches_per_epoch = max(1, hop_count // (self._batch_size * process_group.size))
        self._epoch, self._epoch_order = -1, torch.empty(0)

    def get_batch(self, index: int) -> _LabelledHops:
        epoch, step = divmod(index, self.batches_per_epoch)
        group, hop_count = self._process_group, len(self._training.barrier)
        if epoch != self._epoch:
            order = np.random.default_rng([self._seed, epoch]).permutation(hop_count)
            self._epoch, self._epoch_order = epoch, torch.tensor(order, device=group.device)
        start = (step * group.size + group.rank) * self._batch_size % hop_count
        indices = self._epoch_order[start : start + self._batch_size]
        return _LabelledHops(*(column[indices] for column in self._training))

    def compute_loss(self, batch: _LabelledHops) -> tuple[Tensor, Tensor]:
        saddle, change = self.network(HopBatch(batch.species, batch.strain))
        loss = _compute_huber_loss(saddle, change, batch)
        return loss, loss

    def compute_validation_metrics(self, epoch: int) -> Metrics:
        hops = self._validation
        barrier, change = self._predict_hops(hops)
        return {
            "validation_loss": float(_compute_huber_loss(barrier - change / 2, change, hops)),
            "validation_mae": float((barrier - hops.barrier).abs().mean()),
            "validation_rmse": float((barrier - hops.barrier).square().mean().sqrt()),
            "validation_energy_change_mae": float((change - hops.energy_change).abs().mean()),
        }

    def export_model(self, path: Path, epoch: int, metrics: Metrics) -> None:
        expected = torch.stack(self._predict_hops(self._probe), dim=1).cpu().numpy()
        check = create_export_check(lambda file: predict_labelled_hops(BarrierModel(file), self._probe_cell), expected)
        write_model(path, self.network.export_tensors(), add_epoch_to_provenance(self._metadata, epoch, metrics), check)

    def measure_test_errors(self, path: Path) -> dict[str, Any]:
        return {"test_errors": evaluate_barriers(BarrierModel(path), self._datasets).metadata}

    @torch.no_grad()
    def _predict_hops(self, hops: _LabelledHops) -> tuple[Tensor, Tensor]:
        """Return the barriers and the energy changes."""
        species, strains = hops.species.split(_HOPS_PER_PREDICTION), hops.strain.split(_HOPS_PER_PREDICTION)
        chunks = map(HopBatch, species, strains, strict=True)
        saddle, change = (torch.cat(column) for column in zip(*map(self.network, chunks), strict=True))
        return compute_barrier(saddle, change), change


def _canonicalise_hops(
    cells: Sequence[Hops], geometry: HopGeometry, vacancy_species: int, lattice_constant: float, device: torch.device
) -> _LabelledHops:
    """Rotate each hop of `cells` onto the canonical hop of `geometry`."""
    columns = []
    for hops in cells:
        rotations = geometry.find_rotations(compute_jumps(hops))
        inverses = rotations.transpose(0, 2, 1)
        species = gather_environments(hops, geometry.sites @ inverses, vacancy_species)
        strain = inverses @ compute_green_strain(hops.cube, lattice_constant)[hops.state] @ rotations / STRAIN_UNIT
        columns.append((species, strain.astype(np.float32), hops.barrier, hops.energy_change))
    return _LabelledHops(
        *(torch.tensor(np.concatenate(arrays), device=device) for arrays in zip(*columns, strict=True))
    )


def _compute_huber_loss(saddle: Tensor, change: Tensor, labels: _LabelledHops) -> Tensor:
    saddle_loss = smooth_l1_loss(saddle, labels.barrier - labels.energy_change / 2, beta=_HUBER_DELTA)
    return saddle_loss + smooth_l1_loss(change, labels.energy_change, beta=_HUBER_DELTA)
