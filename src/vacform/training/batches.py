"""Batches of features and labels. A batch depends only on the seed, the step and the rank, so a run can resume."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from ase import units
from scipy.special import expit
from torch import Tensor

from vacform.config.training import Settings
from vacform.crystal.structure_types import OTHER
from vacform.dataset import THERMAL
from vacform.networks import Network, fused
from vacform.networks.base import (
    ATOMIC_VOLUME,
    CRYSTALLINE,
    ENERGY,
    OUTSIDE,
    PRESSURE,
    REMOVAL_ENERGY,
    STABLE,
    VOLUME,
    Cell,
)
from vacform.training.dataset_split import DatasetSplit, sample_epoch_frames
from vacform.training.domain import Domain
from vacform.training.synthetic import create_synthetic_cell

_RATTLE_PROBABILITY = 0.1  # for a static frame
_MAX_RATTLE = 0.035  # in nearest-neighbour distances
_KICK_PROBABILITY, _KICKED_FRACTION = 0.15, 0.02  # of the thermal frames, and of their atoms
_KICK_STD = 0.08  # per axis, in nearest-neighbour distances
_GIVEN_STRAIN_PROBABILITY = 0.3  # that Deep Sets receives a frame's F instead of the local strain
_MAX_VALIDATION_FRAMES, _FRAMES_PER_VALIDATION_BATCH = 300, 8
_WIDTH_MULTIPLE = 4  # of the neighbour lists in replayed batches
_OUT_OF_DOMAIN_KINDS = ("lattice",) * 30 + ("melt",) * 10

type _LabelledCell = tuple[Cell, np.ndarray]  # the labels are one `_LABEL_DTYPE` record for each site


class Batch(NamedTuple):
    """Each label tensor has one entry per site. A missing label is NaN."""

    features: Any  # the inputs of `fused.compute_outputs`
    energy: Tensor
    volume: Tensor
    enthalpy: Tensor
    pressure: Tensor  # eV/Å³
    is_outside: Tensor  # 0 or 1
    is_synthetic: Tensor  # 0 or 1
    removal_energy: Tensor
    atomic_volume: Tensor
    stability: Tensor  # a probability
    crystallinity: Tensor  # a probability
    is_uniform: Tensor  # 1 in a cell without elastic fields, whose reservoir is that of each site's local environment


_LABEL_DTYPE = np.dtype([(name, np.float32) for name in Batch._fields[1:]])


@dataclass(frozen=True)
class Teacher:
    """The base model of fine-tuning. It supplies the labels that the new data lack, to prevent forgetting."""

    network: Network
    has_same_potential: bool

    @torch.no_grad()
    def predict_outputs(self, cell: Cell) -> np.ndarray:
        """Return [outputs, sites]."""
        return np.asarray(fused.compute_cell_outputs(self.network, cell).numpy().T)


class BatchSampler:
    def __init__(
        self, split: DatasetSplit, network: Network, domain: Domain, settings: Settings, teacher: Teacher | None = None
    ) -> None:
        self._split, self._network, self._domain = split, network, domain
        self._settings, self._teacher = settings, teacher
        self._is_fused = fused.supports_network(network) and not settings.compile
        self._epoch, self._epoch_frames = -1, np.empty(0)

    def count_batches(self, process_count: int) -> int:
        """Return the number of batches per epoch and process."""
        return int(np.ceil(self._sampling_weights.sum() / (self._settings.frames_per_batch * process_count)))

    @cached_property
    def _sampling_weights(self) -> np.ndarray:
        return self._split.compute_sampling_weights(self._settings.visits)

    def _create_rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self._settings.seed, *key])

    def create_training_batch(self, step: int, rank: int = 0, process_count: int = 1) -> Batch:
        epoch, step_in_epoch = divmod(step, self.count_batches(process_count))
        if self._epoch != epoch:
            self._epoch, self._epoch_frames = (
                epoch,
                sample_epoch_frames(self._sampling_weights, self._create_rng(epoch)),
            )
        size, rng = self._settings.frames_per_batch, self._create_rng(step, rank, 1)
        frames = self._epoch_frames.take((step_in_epoch * process_count + rank) * size + np.arange(size), mode="wrap")
        cells = [self._sample_labelled_cell(index, rng, augment=True) for index in frames]
        cells += [self._sample_synthetic_cell(rng) for _ in range(self._settings.synthetic_cells_per_batch)]
        if self._is_fused or not self._settings.replay_count:
            return self._collate_cells(cells, self._is_fused)
        features, *labels = self._collate_cells(cells, False, _WIDTH_MULTIPLE)
        return Batch({name: _pad_rows(tensor) for name, tensor in features.items()}, *map(_pad_rows, labels))

    def iterate_validation_batches(self) -> Iterator[Batch]:
        """Yield the same frames and sites at every call."""
        cells = self._iterate_fixed_cells(_MAX_VALIDATION_FRAMES)
        for chunk in batched(cells, _FRAMES_PER_VALIDATION_BATCH, strict=False):
            yield self._collate_cells(list(chunk), self._is_fused)

    def create_sample_batch(self, frame_count: int) -> Batch:
        """Return a fixed sample of frames, with the features of `Network.forward`."""
        return self._collate_cells(list(self._iterate_fixed_cells(frame_count)), False)

    def _iterate_fixed_cells(self, frame_count: int) -> Iterator[_LabelledCell]:
        rng = self._create_rng(2)
        for index in rng.permutation(len(self._split))[:frame_count]:
            yield self._sample_labelled_cell(index, rng)

    @torch.no_grad()
    def count_false_positives(self) -> int:
        """Count the fixed out-of-domain cells (melts, other structures) in which the network answers most sites."""
        return sum(
            int((features["inside"] & (self._network(features)[:, OUTSIDE] < 0)).float().mean() > 0.5)
            for features in self._out_of_domain_features
        )

    @cached_property
    def _out_of_domain_features(self) -> list[dict[str, Tensor]]:
        rng = self._create_rng(4)
        cells = (create_synthetic_cell(self._domain, rng, kind)[0] for kind in _OUT_OF_DOMAIN_KINDS)
        return [self._network.compute_features([cell._replace(sites=cell.sites[:16])]) for cell in cells]

    def compute_diverse_features(self, frame_count: int) -> dict[str, Tensor]:
        """Return features of labelled frames and of synthetic crystals across the domain, for standardisation.

        An input that is constant in the labelled frames, such as that of an absent element, would otherwise get a tiny
        scale, and its weights huge steps.
        """
        rng = self._create_rng(3)
        frames = rng.permutation(len(self._split))[:frame_count]
        cells = [self._sample_labelled_cell(index, rng)[0] for index in frames]
        cells += [create_synthetic_cell(self._domain, rng, "ordinary")[0] for _ in range(frame_count)]
        return self._network.compute_features(cells)

    def _sample_labelled_cell(self, index: int, rng: np.random.Generator, augment: bool = False) -> _LabelledCell:
        sample = self._split[index]
        state, positions, deformation = sample.state, sample.frame.positions, None
        sites = _subsample_sites(np.flatnonzero(state.has_any_label), self._settings.sites_per_frame, rng)
        if augment and sample.frame.kind != THERMAL and rng.random() < _RATTLE_PROBABILITY:
            # Users also rattle crystals, and uncorrelated displacements differ from thermal ones.
            rattle = rng.uniform(0, _MAX_RATTLE) * self._domain.spacing
            positions = positions + rng.normal(0, rattle, positions.shape)
        allows_kicks = augment and sample.frame.kind == THERMAL and self._network.has_removal_energy
        if allows_kicks and rng.random() < _KICK_PROBABILITY:
            # A long run of a large sample has far larger displacements than the few labelled frames do.
            is_kicked = rng.random((len(positions), 1)) < _KICKED_FRACTION
            positions = positions + is_kicked * rng.normal(0, _KICK_STD * self._domain.spacing, positions.shape)
        has_deformation = np.isfinite(state.deformation).all()
        if augment and rng.random() < _GIVEN_STRAIN_PROBABILITY and has_deformation:
            deformation = state.deformation
        labels = np.zeros(len(sites), _LABEL_DTYPE)
        for name in ("energy", "volume", "enthalpy", "removal_energy", "stability"):
            labels[name] = getattr(state, name)[sites]
        labels["pressure"], labels["atomic_volume"] = np.nan_to_num(state.pressure_GPa) * units.GPa, state.atomic_volume
        if self._split.is_perfect_crystal(index):  # the structure analysis fails at large strains
            labels["crystallinity"] = labels["is_uniform"] = 1
        else:
            labels["crystallinity"] = np.sign(state.structure_type[sites] - OTHER)
            labels["is_uniform"] = has_deformation and np.fmin.reduce(state.structure_type) > OTHER
        cell = Cell(positions, state.lattice, state.species, sites, deformation)
        if self._teacher:
            self._fill_missing_labels(cell, labels)
        return cell, labels

    def _sample_synthetic_cell(self, rng: np.random.Generator) -> _LabelledCell:
        cell, is_outside = create_synthetic_cell(self._domain, rng)
        cell = cell._replace(sites=_subsample_sites(cell.sites, max(self._settings.sites_per_frame // 2, 16), rng))
        labels = np.full(len(cell.sites), np.nan, _LABEL_DTYPE)
        labels[["pressure", "is_outside", "is_synthetic", "is_uniform"]] = (0, is_outside, 1, 1)
        if self._teacher and self._teacher.has_same_potential and not is_outside:
            outputs = self._teacher.predict_outputs(cell)
            labels["energy"], labels["volume"] = outputs[[ENERGY, VOLUME]]
            if self._teacher.network.has_removal_energy:
                labels["removal_energy"], labels["atomic_volume"] = outputs[[REMOVAL_ENERGY, ATOMIC_VOLUME]]
                labels["pressure"] = outputs[PRESSURE] * units.GPa
        return cell, labels

    def _fill_missing_labels(self, cell: Cell, labels: np.ndarray) -> None:
        """Add the teacher's volumes, and derive a missing energy or removal energy from the other one."""
        assert self._teacher is not None
        has_energy = np.isfinite(labels["energy"]) | np.isfinite(labels["enthalpy"])
        has_removal = np.isfinite(labels["removal_energy"]) & (labels["stability"] != 0)
        needs_removal = has_energy & ~has_removal & self._teacher.network.has_removal_energy
        needs_energy = has_removal & ~has_energy & self._teacher.network.has_removal_energy
        needs_volume = (has_energy | needs_energy) & np.isnan(labels["volume"])
        if not (needs_volume | needs_removal | needs_energy).any():
            return
        outputs = self._teacher.predict_outputs(cell)
        labels["volume"][needs_volume] = outputs[VOLUME, needs_volume]
        if needs_energy.any():  # the chemical potentials stay the teacher's
            energy = outputs[ENERGY] + labels["removal_energy"] - outputs[REMOVAL_ENERGY]
            labels["energy"][needs_energy] = energy[needs_energy]
        if needs_removal.any():
            # The removal energy must follow the new energies, since `reference sample` takes its site dependence.
            from_enthalpy = labels["enthalpy"] - labels["pressure"] * labels["volume"]
            energy = np.where(np.isfinite(labels["energy"]), labels["energy"], from_enthalpy)
            for name, values in (
                ("removal_energy", outputs[REMOVAL_ENERGY] + energy - outputs[ENERGY]),
                ("stability", expit(outputs[STABLE])),
                ("crystallinity", expit(outputs[CRYSTALLINE])),
            ):
                labels[name][needs_removal] = values[needs_removal]

    def _collate_cells(self, labelled_cells: list[_LabelledCell], is_fused: bool, width_multiple: int = 1) -> Batch:
        network, cells = self._network, [cell for cell, _ in labelled_cells]
        records = np.concatenate([labels for _, labels in labelled_cells])
        labels = records.view(np.float32).reshape(len(records), len(Batch._fields) - 1).T.copy()
        features = fused.prepare_inputs(network, cells) if is_fused else network.compute_features(cells, width_multiple)
        return Batch(features, *torch.from_numpy(labels).to(network.output_scale.device))


def _subsample_sites(sites: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    return sites if len(sites) <= max_count else rng.choice(sites, max_count, replace=False)


def _pad_rows(rows: Tensor) -> Tensor:
    """Repeat the first rows, at most an eighth of all, so that batches have few distinct shapes."""
    multiple = 1 << max(len(rows).bit_length() - 4, 0)
    return torch.cat([rows, rows[: -len(rows) % multiple]])
