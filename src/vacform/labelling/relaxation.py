"""Relaxation at fixed cell by preconditioned L-BFGS."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vacform.labelling.engine import Evaluation
from vacform.labelling.preconditioner import Solver

_MAX_ITERATIONS = 60
MAX_STEP_LENGTH = 0.15  # Å

History = list[tuple[np.ndarray, np.ndarray, float]]  # each step, its change of the gradient, and their dot product


class EnergySurface(Protocol):
    """An `Engine`, or a constrained view of one."""

    def evaluate_forces(self, positions: np.ndarray, masked: Sequence[int] = ()) -> Evaluation: ...


class DisplacementExceededError(Exception):
    """An atom moved further than `max_displacement`."""


@dataclass(frozen=True)
class Minimum:
    positions: np.ndarray
    energy: float  # eV
    pressure: float  # eV/Å³


def relax_positions(
    surface: EnergySurface,
    start: np.ndarray,
    solver: Solver,
    tolerance: float,
    vacancies: Sequence[int] = (),
    max_displacement: float = np.inf,
) -> Minimum | None:
    """Minimise until the 2-norm of all forces is at most `tolerance`. Returns None if that does not converge.

    Raises DisplacementExceededError as soon as a coordinate differs from `start` by more than `max_displacement`.
    """
    positions, current = start, surface.evaluate_forces(start, vacancies)
    history: History = []
    trust_radius = MAX_STEP_LENGTH
    for iteration in range(1, _MAX_ITERATIONS):
        if not np.isfinite(current.energy):
            return None
        step = compute_search_direction(current.forces, history, solver)
        work = np.vdot(step, current.forces)
        if work < 0:  # the preconditioner is not positive definite here
            step, history = 0.05 * current.forces, []
        elif np.linalg.norm(current.forces) <= tolerance:
            # Apply the next step with its harmonic estimate of the energy change, which needs no evaluation.
            return Minimum(positions + step, current.energy - 0.5 * float(work), current.pressure)
        step *= trust_radius / max(np.abs(step).max(), trust_radius)
        trial = surface.evaluate_forces(positions + step, vacancies)
        gradient_change = current.forces - trial.forces
        curvature = float(np.vdot(step, gradient_change))
        if curvature > 0:
            history = [*history[-11:], (step, gradient_change, curvature)]
        if trial.energy <= current.energy + 1e-6:
            positions, current, trust_radius = positions + step, trial, MAX_STEP_LENGTH
            if iteration > 3 and np.abs(positions - start).max() > max_displacement:
                raise DisplacementExceededError
        else:
            trust_radius = 0.5 * np.abs(step).max()
    return None


def compute_search_direction(forces: np.ndarray, history: History, solver: Solver) -> np.ndarray:
    """Run the L-BFGS two-loop recursion."""
    weights = []
    for step, gradient_change, curvature in reversed(history):
        weights.append(np.vdot(step, forces) / curvature)
        forces = forces - weights[-1] * gradient_change
    direction = solver(forces)
    for (step, gradient_change, curvature), weight in zip(history, reversed(weights), strict=True):
        direction += (weight - np.vdot(gradient_change, direction) / curvature) * step
    return direction
