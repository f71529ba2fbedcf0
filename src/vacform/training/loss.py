"""The training loss of vacancy models, and their validation metrics."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from ase import units
from torch import Tensor
from torch.nn import functional

from vacform.config.training import Settings
from vacform.fitting.history import Metrics
from vacform.networks import Network, fused
from vacform.networks.base import (
    ATOMIC_VOLUME,
    CRYSTALLINE,
    ENERGY,
    FULL_OUTPUT_COUNT,
    LOG_NOISE,
    LOG_SIGMA,
    OUTSIDE,
    PRESSURE,
    REMOVAL_ENERGY,
    STABLE,
    VOLUME,
)
from vacform.training.batches import Batch

_VOLUME_WEIGHT, _ENTHALPY_WEIGHT, _SIGMA_WEIGHT, _OUTSIDE_WEIGHT = 0.1, 0.3, 0.01, 0.1
_REMOVAL_WEIGHT, _RESERVOIR_WEIGHT, _STABILITY_WEIGHT, _CRYSTALLINITY_WEIGHT = 0.6, 0.05, 0.15, 0.02
# In an elastic field, a crystalline site's labels refer to the cell's reservoir, but its outputs to the local one.
_ELASTIC_FIELD_WEIGHT = 0.2
_TYPICAL_UNSTABLE_ERROR = 0.6  # eV, which sigma must cover at an unstable site that was not relaxed to the end
_LOG_NOISE_LIMITS = (-6.5, 0.0)
_MAX_VALIDATION_ERROR = 1.0  # eV; larger errors are clamped, so that outliers do not select the best epoch
_COVERAGE = 0.95  # the fraction of validation errors within 2 sigma
_MAX_NOISE_RATIO = 2.5  # at that fraction; below it, the reservoir suppresses a site's shift
_MIN_LABELS_TO_SHRINK_SIGMA = 100  # fewer labels, as from DFT, can have small errors by chance


class _Errors(NamedTuple):
    """The errors of a batch's sites, in eV. They are 0 without a label."""

    local: Tensor  # of the energy, or of the enthalpy if that is the only label
    enthalpy: Tensor
    removal: Tensor  # of stable sites
    reported: Tensor  # the one that users see and sigma covers: `local`, or in a non-uniform cell the removal energy's
    has_label: Tensor  # the mask of the stable sites in `reported`
    is_unstable: Tensor  # the mask of the others in `reported`


def compute_loss(outputs: Tensor, batch: Batch, scale: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """Return the total loss, and its term for the energy."""
    delta, volume_weight = settings.huber_delta, settings.volume_weight or _VOLUME_WEIGHT
    errors, has_removal_energy = _compute_errors(outputs, batch), len(scale) == FULL_OUTPUT_COUNT
    is_in_field = (batch.is_uniform == 0) & (batch.crystallinity == 1) & has_removal_energy
    local_weights = torch.where(is_in_field, _ELASTIC_FIELD_WEIGHT, 1.0)
    count = errors.has_label.sum().clamp(min=1)
    energy = _sum_huber_loss(errors.local / scale[ENERGY], delta, local_weights) / count
    volume = _sum_huber_loss(_subtract_labels(outputs[:, VOLUME], batch.volume) / scale[VOLUME], delta) / count
    enthalpy = _sum_huber_loss(errors.enthalpy / scale[ENERGY], delta, local_weights) / count
    # The negative log-likelihood of a Laplace distribution, which is robust to outliers.
    log_sigma = outputs[:, LOG_SIGMA].clamp(-9, 3)
    is_measured = (errors.has_label | errors.is_unstable) & (batch.is_synthetic == 0)
    sigma = ((errors.reported.detach().abs() * torch.exp(-log_sigma) + log_sigma) * is_measured).sum() / count
    # A hinge loss, so that well-classified sites contribute no gradient. The asinh bounds the gradients of the huge
    # logits that out-of-domain cells can have.
    margin = functional.relu(1.5 + torch.asinh(outputs[:, OUTSIDE]) * (1 - 2 * batch.is_outside))
    outside = _sum_huber_loss(margin, 1.0) / count
    auxiliary = volume_weight * volume + _ENTHALPY_WEIGHT * enthalpy + _SIGMA_WEIGHT * sigma + _OUTSIDE_WEIGHT * outside
    if has_removal_energy:
        removal_weights = torch.where(batch.is_uniform == 1, _REMOVAL_WEIGHT, 1.0)
        energy = energy + _sum_huber_loss(errors.removal / scale[ENERGY], delta, removal_weights) / count
        auxiliary = auxiliary + _sum_reservoir_losses(outputs, batch, errors, scale, local_weights) / count
    # Below delta the energy's gradient is error / delta, so the auxiliary terms are scaled down for a large delta.
    return energy + auxiliary * min(1.0, 0.15 / delta), energy.detach()


def _sum_reservoir_losses(outputs: Tensor, batch: Batch, errors: _Errors, scale: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted losses of the outputs that follow the removal energy."""
    pressure_GPa = torch.where(batch.atomic_volume.isfinite(), batch.pressure / units.GPa, torch.nan)
    total = outputs.new_zeros(())
    # Only the means of these two over a sample are used, so their loss is quadratic over a wide range.
    for column, labels in ((PRESSURE, pressure_GPa), (ATOMIC_VOLUME, batch.atomic_volume)):
        error = _subtract_labels(outputs[:, column], labels) / scale[column]
        total = total + _RESERVOIR_WEIGHT * _sum_huber_loss(error, 0.25, weights * (batch.crystallinity != 0))
    for column, labels, weight in (
        (STABLE, batch.stability, _STABILITY_WEIGHT),
        (CRYSTALLINE, batch.crystallinity, _CRYSTALLINITY_WEIGHT),
    ):
        losses = functional.binary_cross_entropy_with_logits(outputs[:, column], labels.nan_to_num(), reduction="none")
        total = total + weight * (losses * labels.isfinite()).sum()
    # The noise is Gaussian. Only a uniform cell measures it; elsewhere it is 0, so that no field is taken for noise.
    log_noise = outputs[:, LOG_NOISE].clamp(*_LOG_NOISE_LIMITS)
    noise = (errors.local - errors.removal).detach() * batch.is_uniform
    ratio = noise * torch.exp(-log_noise)
    # Sites in a weak field resemble a uniform crystal's, so their weight is squared.
    # Beyond its limits the clamped output has no gradient, so the second term returns it.
    losses = 3 * functional.smooth_l1_loss(ratio, torch.zeros_like(ratio), beta=3.0, reduction="none") + log_noise
    losses = losses + (outputs[:, LOG_NOISE] - log_noise).abs()
    is_measured = errors.has_label & batch.removal_energy.isfinite() & (batch.is_synthetic == 0)
    return total + _SIGMA_WEIGHT * (losses * weights.square() * is_measured).sum()


@torch.no_grad()
def validate_network(
    network: Network, batches: Iterable[Batch], huber_delta: float
) -> tuple[Metrics, dict[int, float]]:
    """Return the energy's metrics (MAE and RMSE in eV), and the shifts by output that calibrate sigma and the noise."""
    stable_errors, ratios, noise_ratios = [], [], []
    for batch in batches:
        outputs = fused.compute_outputs(network, batch.features)
        errors = _compute_errors(outputs, batch)
        stable_errors.append(errors.reported[errors.has_label].abs())
        ratios.append((errors.reported.abs() / outputs[:, LOG_SIGMA].exp())[errors.has_label | errors.is_unstable])
        if network.has_removal_energy:
            is_measured = errors.has_label & batch.removal_energy.isfinite() & (batch.is_uniform == 1)
            noise_ratios += ((errors.local - errors.removal).abs() / outputs[:, LOG_NOISE].exp())[is_measured].tolist()
    ratio = np.quantile(torch.cat(ratios).cpu().numpy(), _COVERAGE)
    error = torch.cat(stable_errors).clamp(max=_MAX_VALIDATION_ERROR)
    metrics = {
        "validation_mae": float(error.mean()),
        "validation_rmse": float(error.square().mean().sqrt()),
        "validation_loss": float(_sum_huber_loss(error / network.output_scale[ENERGY], huber_delta) / len(error)),
    }
    min_factor = 1e-3 if len(error) >= _MIN_LABELS_TO_SHRINK_SIGMA else 1.0
    shifts = {LOG_SIGMA: float(np.log(np.clip(ratio / 2, min_factor, 1e3)))}
    if noise_ratios:
        # After a short run the removal energy can lag, and `reference sample` must not take its errors for a field.
        shifts[LOG_NOISE] = float(np.log(np.clip(np.quantile(noise_ratios, _COVERAGE) / _MAX_NOISE_RATIO, 1, 1e3)))
    return metrics, shifts


def _compute_errors(outputs: Tensor, batch: Batch) -> _Errors:
    enthalpy = _subtract_labels(outputs[:, ENERGY] + batch.pressure * outputs[:, VOLUME], batch.enthalpy)
    has_energy = batch.energy.isfinite()
    local = torch.where(has_energy, _subtract_labels(outputs[:, ENERGY], batch.energy), enthalpy)
    has_label = has_energy | batch.enthalpy.isfinite()
    if outputs.shape[1] < FULL_OUTPUT_COUNT:
        return _Errors(local, enthalpy, torch.zeros_like(local), local, has_label, torch.zeros_like(has_label))
    removal = _subtract_labels(outputs[:, REMOVAL_ENERGY], batch.removal_energy)
    has_removal, is_unstable = batch.removal_energy.isfinite(), batch.stability == 0
    reported = torch.where(has_removal & ((batch.is_uniform == 0) | ~has_label), removal, local)
    # In a strained perfect crystal, a dropped label marks the host's limit of stability rather than the site's.
    is_unstable = is_unstable & ~has_label & (has_removal | (batch.is_uniform == 0))
    reported = torch.where(is_unstable & ~has_removal, _TYPICAL_UNSTABLE_ERROR, reported)
    has_label = has_label | (has_removal & ~is_unstable)
    return _Errors(local, enthalpy, removal * has_label, reported, has_label, is_unstable)


def _subtract_labels(values: Tensor, labels: Tensor) -> Tensor:
    return torch.where(labels.isfinite(), values - labels.nan_to_num(), 0.0)


def _sum_huber_loss(errors: Tensor, delta: float, weights: Tensor | float = 1.0) -> Tensor:
    return (functional.smooth_l1_loss(errors, torch.zeros_like(errors), beta=delta, reduction="none") * weights).sum()
