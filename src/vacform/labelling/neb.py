"""The saddle point of a hop, by a preconditioned climbing-image nudged elastic band (NEB).

Each image relaxes in the hyperplane normal to the band's tangent, as with an infinite spring constant. An image whose
energy is a local maximum of the band then climbs: it maximises along the tangent and minimises normal to it. The
tangent includes only the jumper, because the other atoms' soft modes would let the images move away from the maximum.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vacform.labelling.engine import Evaluation
from vacform.labelling.preconditioner import Solver
from vacform.labelling.relaxation import MAX_STEP_LENGTH, EnergySurface, Minimum, relax_positions

_MAX_ITERATIONS = 40
_SWEEP_TOLERANCE_FACTORS = (4, 1)  # one per sweep over the images, before any image climbs
_MAX_CURVATURE_RATIO = 4  # by which one update may change the curvature along the tangent
_COMPLIANCE = 0.05  # Å²/eV: converts the squared force tolerance to an energy tolerance
_MIN_BARRIER_ESTIMATE = 0.2  # eV, for the initial curvature


@dataclass(frozen=True)
class Saddle:
    positions: np.ndarray
    energy: float  # eV


@dataclass(frozen=True)
class _Image(Saddle):
    slope: float  # of the energy along the tangent, eV/Å


def find_saddle(
    surface: EnergySurface,
    jumper: int,
    ends: tuple[Minimum, Minimum],
    images: Sequence[tuple[np.ndarray, Solver]],
    tolerance: float,
    max_displacement: float,
) -> Saddle | None:
    """Return the band's highest saddle point, or None if it does not converge.

    `images` has the initial positions and the preconditioner of each moving image. Raises DisplacementExceededError if
    an image relaxes further than `max_displacement`.
    """
    band = [ends[0].positions, *(positions for positions, _ in images), ends[1].positions]

    def create_hyperplane(index: int) -> _Hyperplane:
        tangent = np.zeros_like(band[0])
        tangent[jumper] = band[index + 1][jumper] - band[index - 1][jumper]
        tangent -= tangent.mean(axis=0)  # otherwise a rigid translation of the crystal would satisfy the constraint
        return _Hyperplane(surface, tangent / np.linalg.norm(tangent), images[index - 1][1])

    if len(images) == 1:
        return _climb_single_image(create_hyperplane(1), band[1], ends, tolerance)
    for factor in _SWEEP_TOLERANCE_FACTORS:
        planes = {index: create_hyperplane(index) for index in range(1, len(band) - 1)}
        relaxed = [plane.relax_image(band[i], factor * tolerance, max_displacement) for i, plane in planes.items()]
        if not all(relaxed):
            return None
        first, last = (_Image(end.positions, end.energy, 0) for end in ends)
        chain = [first, *filter(None, relaxed), last]
        band = [image.positions for image in chain]
    saddles = []
    for index, plane in planes.items():
        uphill = chain[index + (1 if chain[index].slope > 0 else -1)]
        if uphill.energy <= chain[index].energy:  # the two images bracket a maximum
            if (saddle := _refine_bracket(plane, chain[index], uphill, tolerance, max_displacement)) is None:
                return None
            saddles.append(saddle)
    return max(saddles, key=lambda saddle: saddle.energy, default=None)


class _Hyperplane:
    """The energy surface and the preconditioner, constrained to displacements normal to `tangent`."""

    def __init__(self, surface: EnergySurface, tangent: np.ndarray, solver: Solver) -> None:
        self.surface, self.tangent, self._solver = surface, tangent, solver
        self.response = solver(tangent)  # the displacements of all atoms for a unit step along the tangent
        self.response /= np.vdot(tangent, self.response)
        self._slope = 0.0

    def relax_image(self, start: np.ndarray, tolerance: float, max_displacement: float) -> _Image | None:
        minimum = relax_positions(self, start, self.solve_displacements, tolerance, max_displacement=max_displacement)
        return None if minimum is None else _Image(minimum.positions, minimum.energy, self._slope)

    def evaluate_forces(self, positions: np.ndarray, masked: Sequence[int] = ()) -> Evaluation:
        result = self.surface.evaluate_forces(positions, masked)
        self._slope = -float(np.vdot(result.forces, self.response))
        return replace(result, forces=result.forces - np.vdot(result.forces, self.tangent) * self.tangent)

    def solve_displacements(self, forces: np.ndarray) -> np.ndarray:
        displacements = self._solver(forces)
        return displacements - np.vdot(self.tangent, displacements) * self.response


def _refine_bracket(
    plane: _Hyperplane, upper: _Image, lower: _Image, tolerance: float, max_displacement: float
) -> Saddle | None:
    """Shrink the bracket around a maximum by parabolic interpolation. The slope at `upper` rises towards `lower`."""
    for _ in range(_MAX_ITERATIONS):
        segment = lower.positions - upper.positions
        rise = abs(upper.slope * np.vdot(segment, plane.tangent))
        fraction = 0.5 * rise / max(rise + upper.energy - lower.energy, 1e-12)  # at the vertex of the parabola
        if 0.5 * rise * fraction < _COMPLIANCE * tolerance**2:
            return Saddle(upper.positions + fraction * segment, upper.energy + 0.5 * rise * fraction)
        image = plane.relax_image(upper.positions + max(fraction, 0.1) * segment, tolerance, max_displacement)
        if image is None:
            return None
        if image.energy < upper.energy:
            lower = image
        else:
            upper, lower = image, lower if image.slope * upper.slope > 0 else upper
    return None


def _climb_single_image(
    plane: _Hyperplane, positions: np.ndarray, ends: tuple[Minimum, Minimum], tolerance: float
) -> Saddle | None:
    """Run a quasi-Newton saddle search. Symmetric rank-one (SR1) updates preserve a negative curvature, unlike BFGS."""
    current = plane.surface.evaluate_forces(positions)
    max_energy = current.energy + _MIN_BARRIER_ESTIMATE
    # The initial curvature is that of a sinusoidal barrier between the end states.
    barrier = max(current.energy - (ends[0].energy + ends[1].energy) / 2, _MIN_BARRIER_ESTIMATE)
    curvature = 2 * np.pi**2 * barrier / np.vdot(plane.tangent, ends[1].positions - ends[0].positions) ** 2
    vectors, weights = np.zeros((_MAX_ITERATIONS + 1, positions.size)), np.zeros(_MAX_ITERATIONS + 1)
    vectors[0], weights[0] = plane.response.ravel(), -1 / curvature
    compliance = weights[0]  # along the tangent
    newton_step = plane.solve_displacements(current.forces)
    newton_step = newton_step + weights[0] * np.vdot(plane.response, current.forces) * plane.response
    for count in range(1, _MAX_ITERATIONS + 1):
        if not current.energy < max_energy:  # the search has diverged
            return None
        if np.linalg.norm(current.forces) <= tolerance:
            # Apply the next step with its quadratic estimate of the energy change, which needs no evaluation.
            return Saddle(positions + newton_step, current.energy - 0.5 * float(np.vdot(newton_step, current.forces)))
        step = newton_step * MAX_STEP_LENGTH / max(np.abs(newton_step).max(), MAX_STEP_LENGTH)
        trial = plane.surface.evaluate_forces(positions + step)
        gradient_change = current.forces - trial.forces
        correction = (weights[:count] * (vectors[:count] @ trial.forces.ravel())) @ vectors[:count]
        next_step = plane.solve_displacements(trial.forces) + correction.reshape(-1, 3)
        residual = step - (newton_step - next_step)
        overlap = np.vdot(residual, gradient_change)
        if abs(overlap) > 0.05 * np.linalg.norm(residual) * np.linalg.norm(gradient_change):
            new_compliance = compliance + np.vdot(residual, plane.tangent) ** 2 / overlap
            # Skip an update from an anharmonic step, so that the curvature along the tangent stays negative.
            if 1 / _MAX_CURVATURE_RATIO < new_compliance / compliance < _MAX_CURVATURE_RATIO:
                vectors[count], weights[count], compliance = residual.ravel(), 1 / overlap, new_compliance
                next_step += np.vdot(residual, trial.forces) / overlap * residual
        positions, current, newton_step = positions + step, trial, next_step
    return None
