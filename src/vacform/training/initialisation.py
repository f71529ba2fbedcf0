"""The initial network of a run: a new one that is scaled to the data, or a base model to fine-tune."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from ase import units

from vacform.config.training import Settings, check_elements
from vacform.crystal.prototypes import PROTOTYPES
from vacform.dataset import DataSet
from vacform.errors import VacformError
from vacform.inference.network_files import load_network
from vacform.inference.vacancy import NativeVacancyModel
from vacform.networks import ARCHITECTURES, DeepSets, Network, TwoHop
from vacform.networks.base import (
    ATOMIC_VOLUME,
    CRYSTALLINE,
    ENERGY,
    LOG_NOISE,
    LOG_SIGMA,
    OUTSIDE,
    PRESSURE,
    REMOVAL_ENERGY,
    STABLE,
    VOLUME,
)
from vacform.networks.growth import grow_network
from vacform.training.batches import Batch, BatchSampler, Teacher
from vacform.training.dataset_split import DatasetSplit
from vacform.training.domain import Domain, measure_domain, measure_neighbour_range, measure_output_limits

_SAMPLE_FRAME_COUNT = 64
_MAX_UNSTABLE_SIGMA = 4.0  # eV: the limit of a network whose sigma covers unstable vacancies
_MAX_REMOVAL_RESIDUAL = 0.25  # eV; a larger mean residual implies other chemical potentials than the base model's


def has_removal_energies(split: DatasetSplit) -> bool:
    """Whether most labelled frames have removal energies, and the state of the reservoir that goes with them."""
    indices = np.linspace(0, len(split) - 1, min(len(split), _SAMPLE_FRAME_COUNT)).round().astype(int)
    states = [state for index in indices if (state := split[index].state).has_any_label.any()]
    is_complete = [np.isfinite(state.removal_energy).any() and np.isfinite(state.atomic_volume) for state in states]
    return bool(2 * sum(is_complete) > len(states))


def create_network(split: DatasetSplit, datasets: Sequence[DataSet], settings: Settings) -> tuple[Network, Domain]:
    """Create a random network whose inputs and outputs are standardised on `split`."""
    check_elements(settings, len(split.elements))
    structure_types = [dataset.manifest["lattice"] for dataset in datasets if "lattice" in dataset.manifest]
    if "bcc" in structure_types and len(set(structure_types)) > 1:  # FCC and HCP coexist at stacking faults
        raise VacformError(f"the data sets have the lattices {', '.join(structure_types)}: train a model for each")
    domain = measure_domain(split, settings.structure_type or datasets[0].manifest.get("lattice"))
    if absent := [element for element, (_, maximum) in domain.fraction_ranges.items() if maximum == 0]:
        raise VacformError(
            f"no training cell has any {', '.join(absent)}, so its predictions would be untrained: "
            "add cells that contain it, or remove it from the recipe's `elements`"
        )
    prototype = PROTOTYPES[domain.structure_type]
    network_class = ARCHITECTURES[settings.architecture]
    network = network_class.from_settings(len(split.elements), prototype, domain.spacing, settings)
    network.geometry["neighbour_range"] = measure_neighbour_range(split, network.geometry["cutoff"])
    sampler = BatchSampler(split, network, domain, settings)
    batch = sampler.create_sample_batch(_SAMPLE_FRAME_COUNT)
    for output, labels, min_std in ((ENERGY, batch.energy, 0.02), (VOLUME, batch.volume, 0.1)):
        values = labels[labels.isfinite()]
        if len(values) < 2:
            raise VacformError(
                "a new model needs energy and volume labels, but these data lack one kind: "
                "add it, or fine-tune an existing model with --from"
            )
        network.output_shift[output], network.output_scale[output] = values.mean(), values.std().clamp(min=min_std)
    network.output_limits.copy_(torch.tensor(measure_output_limits(split)))
    network.output_shift[LOG_SIGMA] = torch.log(0.2 * network.output_scale[ENERGY])
    network.output_shift[OUTSIDE], network.output_scale[OUTSIDE] = -2.0, 2.0
    if network.has_removal_energy:
        _scale_removal_outputs(network, batch)
    # Without thermal frames, all moments can vanish by symmetry, and in a pure metal every feature is constant.
    is_degenerate = not domain.temperature_K_range[1] and (isinstance(network, TwoHop) or len(split.elements) == 1)
    features = sampler.compute_diverse_features(_SAMPLE_FRAME_COUNT) if is_degenerate else batch.features
    if isinstance(network, DeepSets) and settings.fixed_first_layer:
        network.initialise_first_layer(features, domain.spacing * np.array(prototype.shells))
        network.freeze_first_layer()
    network.fit_standardisation(features, preserve_function=False)
    return network, domain


def _scale_removal_outputs(network: Network, batch: Batch) -> None:
    """Set the shift and the scale of the removal energy and the outputs that follow it."""
    shift, scale = network.output_shift, network.output_scale
    for output, labels, min_std in (
        (REMOVAL_ENERGY, batch.removal_energy, 0.02),
        (PRESSURE, batch.pressure / units.GPa, 1.0),
        (ATOMIC_VOLUME, batch.atomic_volume, 0.1),
    ):
        values = labels[labels.isfinite()]
        shift[output], scale[output] = values.mean(), values.std(correction=0).clamp(min=min_std)
    shift[[STABLE, CRYSTALLINE]], scale[[STABLE, CRYSTALLINE]] = 3.0, 3.0
    shift[LOG_NOISE] = torch.log(0.1 * scale[ENERGY])
    network.output_limits[LOG_SIGMA, 1] = float(np.log(_MAX_UNSTABLE_SIGMA))


def prepare_fine_tuning(
    split: DatasetSplit, datasets: Sequence[DataSet], settings: Settings, base_model: NativeVacancyModel
) -> tuple[Network, Domain, Teacher | None]:
    """Load the network of `base_model`, grow it to `settings`, and extend its domain and its limits to `split`."""
    network, base_domain = load_network(base_model), Domain.from_metadata(base_model.card["domain"])
    domain = base_domain.merge_ranges(measure_domain(split, base_domain.structure_type))
    counts = [*network.geometry["neighbour_range"], *measure_neighbour_range(split, network.geometry["cutoff"])]
    network.geometry["neighbour_range"] = [min(counts), max(counts)]
    potential = base_model.card["provenance"].get("potential")
    has_same_potential = potential is not None and all(dataset.get_potential() == potential for dataset in datasets)
    teacher = Teacher(deepcopy(network), has_same_potential)
    if isinstance(network, TwoHop):
        network = grow_network(network, settings)
    sampler = BatchSampler(split, network, domain, settings)
    batch = sampler.create_sample_batch(_SAMPLE_FRAME_COUNT)
    gains_outputs = network.has_removal_energy and not teacher.network.has_removal_energy
    if gains_outputs:
        _scale_removal_outputs(network, batch)
    if not gains_outputs:
        _check_removal_only_labels(network, batch, base_model.name, has_same_potential)
    if not has_same_potential:
        _shift_energies(network, batch)
    limits = np.hstack([network.output_limits.numpy(), measure_output_limits(split)])
    network.output_limits.copy_(torch.tensor(np.column_stack([np.nanmin(limits, axis=1), np.nanmax(limits, axis=1)])))
    if isinstance(network, DeepSets) and settings.fixed_first_layer:
        network.freeze_first_layer()
    network.fit_standardisation(sampler.compute_diverse_features(_SAMPLE_FRAME_COUNT), preserve_function=True)
    # New outputs need a complete data set, which a teacher would only hold back.
    return network.train(), domain, None if gains_outputs else teacher


@torch.no_grad()
def _check_removal_only_labels(network: Network, batch: Batch, base_name: str, has_same_potential: bool) -> None:
    """Reject removal energies without formation energies, unless the base model's chemical potentials apply to them."""
    has_energy = batch.energy.isfinite() | batch.enthalpy.isfinite()
    is_removal_only = batch.removal_energy.isfinite() & (batch.stability != 0) & ~has_energy
    remedy = "import a `vacancy_formation_energy` for each labelled site too"
    if not network.has_removal_energy:
        if is_removal_only.any() and not has_energy.any():
            raise VacformError(f"the labels are only removal energies, which {base_name} does not predict: {remedy}")
    elif not has_same_potential and is_removal_only.sum() > has_energy.sum():
        residuals = (batch.removal_energy - network(batch.features)[:, REMOVAL_ENERGY])[is_removal_only]
        if (mean_residual := float(residuals.abs().mean())) > _MAX_REMOVAL_RESIDUAL:
            raise VacformError(
                f"most labels are only removal energies, and differ from {base_name}'s by {mean_residual:.2f} eV on "
                f"average, expected at most {_MAX_REMOVAL_RESIDUAL} eV, so their chemical potentials are unknown: "
                f"{remedy}"
            )


@torch.no_grad()
def _shift_energies(network: Network, batch: Batch) -> None:
    """Add the median residuals. Another method's energies differ mainly by a constant, which training fits slowly."""
    outputs, offset = network(batch.features), 0.0
    for output, labels in ((ENERGY, batch.energy), (REMOVAL_ENERGY, batch.removal_energy)):
        if output >= outputs.shape[1]:
            break
        if labels.isfinite().any():  # otherwise the removal energy follows the energy
            offset = float(np.nanmedian((labels - outputs[:, output]).numpy()))
        network.output_shift[output] += offset
        if output == ENERGY:
            network.output_limits[ENERGY] += offset
