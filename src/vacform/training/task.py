"""Training of vacancy models."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from msgspec.structs import replace
from torch import Tensor

from vacform.config.training import ARCHITECTURE_OF_KEY, Settings, read_settings
from vacform.crystal.prototypes import PROTOTYPES
from vacform.dataset import DataSet
from vacform.dataset.directory import DataSetOrPath
from vacform.dataset.split import SPLITS
from vacform.errors import VacformError
from vacform.fitting.distributed import ProcessGroup
from vacform.fitting.history import Metrics, get_model_name
from vacform.fitting.provenance import BASE_MODEL_KEY, add_epoch_to_provenance, describe_run
from vacform.fitting.run import run_training
from vacform.fitting.schedules import TrapezoidSchedule
from vacform.fitting.task import OVERALL, Task
from vacform.inference.network_files import save_model
from vacform.inference.registry import load_native_vacancy_model
from vacform.inference.vacancy import NativeVacancyModel
from vacform.networks import Network, fused
from vacform.networks.growth import GROWABLE_KEYS
from vacform.training.batches import Batch, BatchSampler
from vacform.training.dataset_split import DatasetSplit
from vacform.training.domain import Domain, extend_ranges
from vacform.training.evaluation import evaluate
from vacform.training.initialisation import create_network, has_removal_energies, prepare_fine_tuning
from vacform.training.loss import compute_loss, validate_network


def train(
    data: DataSetOrPath | Sequence[DataSetOrPath],
    output: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    *,
    base: str | os.PathLike[str] | None = None,
    device: str = "auto",
    progress: bool = True,
) -> NativeVacancyModel | None:
    """Train a vacancy model. Repeating the call resumes a stopped run.

    Args:
        data: One or more data sets, or their directories.
        output: The model file. An existing file is replaced only if it is this run's own result.
        settings: Keys of a recipe's `[training]` table. They override those of the first data set's recipe.
        base: The name or path of a model to fine-tune. Its elements and split seed are kept, and its layers may grow.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one.
        progress: Whether to show a progress bar.

    Returns:
        The model. Under `torchrun`, None on all ranks except 0.
    """
    datasets = DataSet.open_all(data)
    if base is None:
        base_model, resolved_settings = None, _resolve_settings(datasets[0], settings or {})
    else:
        base_model = load_native_vacancy_model(base)
        resolved_settings = _resolve_fine_tuning_settings(base_model, settings or {})

    def create_task(process_group: ProcessGroup) -> Task:
        return _VacancyTask(get_model_name(output), datasets, resolved_settings, base_model, process_group)

    path = run_training(create_task, output, seed=resolved_settings.seed, device=device, progress=progress)
    return None if path is None else NativeVacancyModel(path)


class _VacancyTask(Task):
    network: Network
    # The error can be lowest before the domain classifier has converged, so false positives rank first.
    rankings = {
        "mae": ("validation_mae",),
        "rmse": ("validation_rmse",),
        "loss": ("validation_loss",),
        OVERALL: ("foreign_accepted", "validation_mae"),
    }

    def __init__(
        self,
        name: str,
        datasets: Sequence[DataSet],
        settings: Settings,
        base_model: NativeVacancyModel | None,
        process_group: ProcessGroup,
    ) -> None:
        elements = base_model.elements if base_model else tuple(dict.fromkeys(e for d in datasets for e in d.elements))
        training, validation, test = (DatasetSplit(datasets, elements, split, settings.seed) for split in SPLITS)
        settings = _resolve_outputs(settings, training, base_model)
        self._datasets, self._settings, self._process_group = datasets, settings, process_group
        provenance, identity = describe_run(datasets, settings, process_group.size)
        teacher = None
        if base_model:
            network, domain, teacher = prepare_fine_tuning(training, datasets, settings, base_model)
            provenance["fine_tuned_from"] = {"name": base_model.name, "provenance": base_model.card["provenance"]}
            if network.has_removal_energy and not base_model.has_removal_energy:
                # The new outputs start random, which the validation error of uniform cells does not show.
                self.first_ranked_epoch = settings.epochs // 2 + 1
        else:
            network, domain = create_network(training, datasets, settings)
        _check_patch_radius(network, datasets)
        self._metadata = {
            "name": name,
            "elements": list(elements),
            "domain": extend_ranges(domain, validation, test).to_metadata(),
            "provenance": provenance,
        }
        self._probe = _build_probe(domain, elements)
        self._calibration_shifts: dict[int, float] = {}
        self.network = network.to(process_group.device)
        self._training_sampler = BatchSampler(training, self.network, domain, settings, teacher)
        self._validation_sampler = BatchSampler(validation, self.network, domain, settings)
        self.schedule = TrapezoidSchedule(self.network, settings)
        self.batches_per_epoch = self._training_sampler.count_batches(process_group.size)
        self.identity = identity | {BASE_MODEL_KEY: base_model and base_model.card}
        self.replay_count, self.compile = settings.replay_count, settings.compile

    def get_batch(self, index: int) -> Batch:
        return self._training_sampler.create_training_batch(index, self._process_group.rank, self._process_group.size)

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        outputs = fused.compute_outputs(self.network, batch.features)
        return compute_loss(outputs, batch, self.network.output_scale, self._settings)

    def compute_validation_metrics(self, epoch: int) -> Metrics:
        batches = self._validation_sampler.iterate_validation_batches()
        metrics, self._calibration_shifts = validate_network(self.network, batches, self._settings.huber_delta)
        return metrics | {"foreign_accepted": self._validation_sampler.count_false_positives()}

    def export_model(self, path: Path, epoch: int, metrics: Metrics) -> None:
        calibrated = deepcopy(self.network).cpu()
        for output, shift in self._calibration_shifts.items():
            calibrated.output_shift[output] += shift
        save_model(path, calibrated, add_epoch_to_provenance(self._metadata, epoch, metrics), self._probe)

    def measure_test_errors(self, path: Path) -> dict[str, Any]:
        return {"test_errors": evaluate(NativeVacancyModel(path), self._datasets).metadata}


def _resolve_settings(dataset: DataSet, overrides: Mapping[str, Any]) -> Settings:
    stored = dataset.manifest.get("recipe", {}).get("training", {})
    # A recipe's settings apply only to its own architecture.
    if overrides.get("architecture") not in (None, stored.get("architecture", "two-hop")):
        stored = {}
    return read_settings({**stored, **overrides})


def _resolve_outputs(settings: Settings, split: DatasetSplit, base_model: NativeVacancyModel | None) -> Settings:
    """Decide whether the network predicts the removal energy."""
    if base_model and base_model.has_removal_energy:
        return settings  # it is inherited, and `grow_network` rejects false
    is_supported = settings.architecture == "two-hop" and has_removal_energies(split)
    if settings.removal_energy and not is_supported:
        raise VacformError(
            "`removal_energy` is true, but most frames lack that label or their reservoir's state, as imported and "
            "older data sets do: label them from a recipe with `vacform label`, or remove the key"
        )
    return (
        replace(settings, removal_energy=True)
        if is_supported and settings.removal_energy is None and not base_model
        else settings
    )


def _check_patch_radius(network: Network, datasets: Sequence[DataSet]) -> None:
    radius = network.geometry["cutoff"] + network.geometry.get("shell_cutoff", 0)
    for dataset in datasets:
        if radius > (stored := dataset.manifest.get("visible_radius", radius)):
            raise VacformError(
                f"the network depends on atoms up to {radius:.1f} Å away, but {dataset.directory} stores only "
                f"{stored:.1f} Å around its labels: lower `reach` or `shell_reach`"
            )


def _resolve_fine_tuning_settings(base_model: NativeVacancyModel, overrides: Mapping[str, Any]) -> Settings:
    stored = base_model.card.get("provenance", {}).get("training")
    if not stored or "domain" not in base_model.card:
        raise VacformError(f"{base_model.path} was not made by `vacform train`, so it cannot be fine-tuned")
    inherited = {key: stored[key] for key in ("architecture", "width", "channels", "seed") if key in stored}
    inherited |= {key: stored[key] for key in ARCHITECTURE_OF_KEY if stored.get(key)}
    # `grow_network` rejects a smaller value of these.
    growable = GROWABLE_KEYS if inherited["architecture"] == "two-hop" else ()
    inherited |= {key: overrides[key] for key in growable if key in overrides}
    if new_keys := [key for key in ARCHITECTURE_OF_KEY if key in overrides and key not in inherited]:
        raise VacformError(f"fine-tuning keeps the network of {base_model.name}, so `{new_keys[0]}` cannot be set")
    for key, value in inherited.items():
        if overrides.get(key, value) != value:
            raise VacformError(
                f"fine-tuning keeps the {key} of {base_model.name}, {value}, but {overrides[key]} was requested"
            )
    return read_settings({**overrides, **inherited}, fine_tuning=True)


def _build_probe(domain: Domain, elements: Sequence[str]) -> Atoms:
    """Build the rattled crystal on which the export check compares the core with torch."""
    rng = np.random.default_rng(0)
    atoms = PROTOTYPES[domain.structure_type].build(domain.spacing, (3, 3, 3))
    fractions = np.array([sum(domain.fraction_ranges[element]) for element in elements])
    atoms.symbols = rng.choice(elements, len(atoms), p=fractions / fractions.sum())
    atoms.positions += rng.normal(0, 0.02, (len(atoms), 3))
    return atoms
