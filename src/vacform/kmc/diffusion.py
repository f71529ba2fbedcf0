"""Diffusivities, correlation factors and their errors, from the replicas' block sums."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vacform.kmc.walk import Arrays, System

M2_PER_A2 = 1e-20


@dataclass(frozen=True, eq=False)
class Estimate:
    """A scalar or an array, and its errors in the same unit.

    Attributes:
        value: The estimate.
        error: The sampling error, which decreases with more hops or replicas. In an adaptive run, a tracer's includes
            the bias of its lag.
        model_error: A first-order upper estimate of the effect of the models' errors, or None if it is unknown.
    """

    value: Any
    error: Any
    model_error: Any = None

    @property
    def total_error(self) -> Any:
        """The sampling and model errors added in quadrature, or None if the model error is unknown."""
        return None if self.model_error is None else np.hypot(self.error, self.model_error)


@dataclass(frozen=True, eq=False)
class Diffusion:
    """The diffusion of vacancies or tracer atoms. Diffusivities are in m²/s, along the cell's x, y and z.

    Attributes:
        tensor: The 3 x 3 diffusivity at the simulated vacancy concentration.
        mean: A third of the trace of `tensor`.
        equilibrium_tensor: For atoms, the diffusivity at the equilibrium vacancy concentration. For vacancies,
            `tensor` times that concentration. None if the run was not rescaled.
        equilibrium_mean: A third of the trace of `equilibrium_tensor`.
        correlation: The mean squared displacement divided by that of uncorrelated hops. NaN without hops.
        hops: The hop count after equilibration, summed over replicas.
    """

    tensor: Estimate
    mean: Estimate
    equilibrium_tensor: Estimate | None
    equilibrium_mean: Estimate | None
    correlation: Estimate
    hops: int


@dataclass(frozen=True, eq=False)
class BlockSums:
    """Arrays of [block, group, ...]. A group of walkers is a species, or all vacancies."""

    moments: NDArray  # the growth of the sum of r r^T over walkers, in squared lattice offsets
    walker_time: NDArray  # the number of walkers times the time, in s
    hop_counts: NDArray  # by direction
    lag_counts: NDArray | None = None  # of adaptive runs, [group]: the measured lags, summed over recorded walkers


@dataclass(frozen=True, eq=False)
class ReplicaSummary:
    """One replica's input to the analysis. Its size is independent of the cell size."""

    history: Arrays  # `hops`, `time`, `energy`, `pair_counts` and `extrapolated_hops`, for each sample
    atom_counts: NDArray
    tracers: BlockSums
    vacancies: BlockSums
    formation_histograms: NDArray | None  # for each block
    bound_displacements: NDArray  # of `sum_bound_displacements`
    lag_biases: NDArray | None = None  # of adaptive runs: by species, from `estimate_lag_bias`
    reversals: NDArray | None = None  # of fixed runs: [block, 2], the reversed and the total squared displacement


def compute_jackknife(function: Callable[..., Any], *blocks: NDArray) -> Estimate:
    """Apply `function` to the means over `blocks`, with a leave-one-block-out error."""
    block_count, totals = len(blocks[0]), [values.sum(axis=0) for values in blocks]
    with np.errstate(invalid="ignore", divide="ignore"):
        value = function(*(total / block_count for total in totals))
        partial_means = [(total - values) / (block_count - 1) for total, values in zip(totals, blocks, strict=True)]
        partial_values = np.array([function(*means) for means in zip(*partial_means, strict=True)])
        scale = np.abs(value).max() or 1.0  # prevents underflow in the squares at low temperature
        return Estimate(value, np.sqrt(block_count - 1) * (partial_values / scale).std(axis=0) * scale)


def compute_diffusion(
    system: System, summaries: Sequence[ReplicaSummary], concentrations: NDArray | None
) -> dict[str, Diffusion]:
    """Return the diffusion of "vacancy", "atoms" and each element present. `concentrations` has each block's c_eq."""
    present = np.flatnonzero(sum(summary.atom_counts for summary in summaries))
    groups = {"atoms": present} | {system.model.elements[species]: np.array([species]) for species in present}
    tracer_factors = None if concentrations is None else concentrations * len(system.mapping) / system.vacancy_count
    tracers = [summary.tracers for summary in summaries]
    hop_counts = sum(sums.hop_counts.sum(axis=(0, 2)) for sums in tracers)
    assert isinstance(hop_counts, np.ndarray)
    vacancies = [summary.vacancies for summary in summaries]
    return {"vacancy": _pool_blocks(system, vacancies, np.array([0]), concentrations, 0.0, hop_counts.sum())} | {
        name: _pool_blocks(
            system, tracers, species, tracer_factors, _compute_lag_error(summaries, species), hop_counts[species].sum()
        )
        for name, species in groups.items()
    }


def add_model_error(estimate: Estimate, relative_error: float) -> Estimate:
    """Return `estimate` with a model error. If `relative_error` is NaN, it remains unknown."""
    is_known = np.isfinite(relative_error)
    return replace(estimate, model_error=np.abs(estimate.value) * relative_error) if is_known else estimate


def add_model_errors(diffusion: Diffusion, rate_error: float, concentration_error: float) -> Diffusion:
    """Add model errors from relative errors. The correlation factor is invariant under a uniform barrier shift."""
    combined_error = float(np.hypot(rate_error, concentration_error))
    return replace(
        diffusion,
        tensor=add_model_error(diffusion.tensor, rate_error),
        mean=add_model_error(diffusion.mean, rate_error),
        equilibrium_tensor=diffusion.equilibrium_tensor
        and add_model_error(diffusion.equilibrium_tensor, combined_error),
        equilibrium_mean=diffusion.equilibrium_mean and add_model_error(diffusion.equilibrium_mean, combined_error),
    )


def compute_min_relative_error(lag_count: float) -> float:
    """Return the relative standard error of a mean diffusivity from `lag_count` lags of an ideal random walk.

    The terms of `sum_moment_growth` are then uncorrelated, with a relative variance of 16 lag / 3 per step and axis.
    Traps and anisotropy only add variance, so a jackknife error below this is a fluctuation of its few blocks.
    """
    return 4 / 3 / lag_count**0.5 if lag_count else 0.0


def _compute_lag_error(summaries: Sequence[ReplicaSummary], species: NDArray) -> float:
    """Return the relative bias that the finite lag leaves in the diffusivity of `species`; 0 for a fixed-length run."""
    bias = sum(summary.lag_biases[species].sum() for summary in summaries if summary.lag_biases is not None)
    trace = sum(np.einsum("bsii->", summary.tracers.moments[:, species]) for summary in summaries)
    return float(abs(bias / trace)) if trace else 0.0


def _pool_blocks(
    system: System, replicas: list[BlockSums], groups: NDArray, factors: NDArray | None, lag_error: float, hops: int
) -> Diffusion:
    def concatenate_field(name: str) -> NDArray:
        return np.concatenate([getattr(sums, name)[:, groups].sum(axis=1) for sums in replicas])

    def compute_diffusivity(moments: Any, walker_time: float, factor: float = 1.0) -> Any:
        return factor * M2_PER_A2 * moments / (2 * walker_time)

    def estimate_ratio(function: Callable[..., Any], *blocks: NDArray) -> Estimate:
        estimate = compute_jackknife(function, *blocks)
        with np.errstate(invalid="ignore"):
            error = np.maximum(estimate.error, min_error * np.abs(estimate.value))
            return Estimate(estimate.value, np.hypot(error, lag_error * estimate.value))

    lag_count = sum(sums.lag_counts[groups].sum() for sums in replicas if sums.lag_counts is not None)
    min_error = compute_min_relative_error(lag_count)
    axes = system.mapping.axes
    moments, walker_time = axes.T @ concatenate_field("moments") @ axes, concatenate_field("walker_time")
    traces = np.trace(moments, axis1=1, axis2=2)
    squared_hops = concatenate_field("hop_counts") @ ((system.hop_offsets @ axes) ** 2).sum(axis=1)
    tensor_blocks, mean_blocks = (moments, walker_time), (traces / 3, walker_time)
    return Diffusion(
        tensor=estimate_ratio(compute_diffusivity, *tensor_blocks),
        mean=estimate_ratio(compute_diffusivity, *mean_blocks),
        equilibrium_tensor=None if factors is None else estimate_ratio(compute_diffusivity, *tensor_blocks, factors),
        equilibrium_mean=None if factors is None else estimate_ratio(compute_diffusivity, *mean_blocks, factors),
        correlation=estimate_ratio(np.divide, traces, squared_hops),
        hops=int(hops),
    )
