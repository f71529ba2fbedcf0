"""The removal energy and stability of one site of a relaxed frame, at a cost that does not depend on the frame's size.

A sphere around the site is cut out. Its inner atoms relax, and its outer shell is frozen. The intact sphere's forces
are subtracted, so that neither its surface nor the frame's residual forces move an atom. The forces that the vacancy
leaves on the frozen shell give the remainder: the elastic energy that the rest of the frame would release. Where it is
large, as in soft parts of a grain boundary, the relaxation continues in a larger sphere.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vacform.labelling.engine import Engine
from vacform.labelling.preconditioner import BOND_CUTOFF, create_cluster_solver
from vacform.labelling.relaxation import MAX_STEP_LENGTH, History, compute_search_direction
from vacform.labelling.spheres import Sphere, SphereFinder
from vacform.labelling.vacancy import MAX_SITE_DISPLACEMENT

REINSERTION_TOLERANCE = 0.01  # eV
# The remainder above which the sphere grows, in eV: for training labels, and for reference values.
DEFAULT_MAX_REMAINDER, PRECISE_MAX_REMAINDER = 0.04, 0.012

# In nearest-neighbour distances.
_FREE_RADII = (2.55, 3.8, 5.2, 7.0)
_SHELL_THICKNESS = 1.5
_MAX_ELASTIC_DISPLACEMENT = 0.1  # below it, reinsertion certainly restores the frame
_MAX_SUBSTITUTION_DISPLACEMENT = 0.2
_RESTORED_DISPLACEMENT = 0.04  # a reinsertion that comes this close to the frame ends there

_MAX_FIRST_REMAINDER = 0.018  # eV; the smallest sphere is accurate only in crystal, whose remainders are below this
# remainder = factor x free radius x sum(shell forces²) / bond stiffness. The factor is that of a crystal; a larger
# sphere measures the site's own, within these limits.
_REMAINDER_FACTOR_LIMITS = (0.11, 0.25)
_STIFFNESS_SAMPLE_SIZE = 7
_MIN_STIFFNESS = 0.1  # eV/Å²
# In eV, on the predicted decrease of the energy. A soft site needs the tightest, to get past a plateau.
_ELASTIC_TOLERANCE, _SOFT_TOLERANCE, _ROUGH_TOLERANCE = 4e-4, 5e-5, 1.5e-3
_MAX_ITERATIONS = 200
_SUBSTITUTION_BATCH_SIZE = 8


@dataclass(frozen=True)
class SiteLabel:
    removal_energy: float  # eV, E(vacancy) - E(intact) at fixed cell; approximate if the site is unstable
    stability: float  # 1 or 0. Both values are NaN if the relaxation does not converge.


class CutoutLabeller:
    """Labels sites of one frame that is relaxed at fixed cell. It replaces the atoms that `engine` has loaded.

    A site is stable if no atom moves further than MAX_SITE_DISPLACEMENT, and reinserting the atom restores the energy
    within REINSERTION_TOLERANCE. A label is bitwise independent of the other sites and of their order.
    """

    def __init__(
        self,
        engine: Engine,
        cell_matrix: np.ndarray,
        positions: np.ndarray,
        species: np.ndarray,
        pbc: ArrayLike = (True, True, True),
        max_remainder: float = DEFAULT_MAX_REMAINDER,
    ) -> None:
        self._engine, self._species, self._max_remainder = engine, species, max_remainder
        self._finder = SphereFinder(cell_matrix, positions, pbc)
        self._spacing = self._finder.measure_spacing()
        self._stiffness = 1.0
        sample = self._finder.list_sample_sites(_STIFFNESS_SAMPLE_SIZE)
        stiffnesses = [self._load_cutout(site, _FREE_RADII[0]).measure_stiffness() for site in sample]
        self._stiffness = max(float(np.median(stiffnesses)), _MIN_STIFFNESS)

    def label_sites(self, sites: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the removal energies and the stabilities of `sites`."""
        labels = [self.label_site(site) for site in sites]
        return np.array([label.removal_energy for label in labels]), np.array([label.stability for label in labels])

    def label_site(self, site: int) -> SiteLabel:
        previous: _Configuration | None = None
        factor = _REMAINDER_FACTOR_LIMITS[0]
        for free_radius in _FREE_RADII:
            max_remainder = self._max_remainder if previous else min(self._max_remainder, _MAX_FIRST_REMAINDER)
            max_shell_load = np.inf if free_radius == _FREE_RADII[-1] else max_remainder / factor
            cutout = self._load_cutout(site, free_radius)
            minimum = cutout.minimise_energy(previous.shifts if previous else np.zeros((1, 3)), 0, max_shell_load)
            if minimum is None:
                return SiteLabel(np.nan, np.nan)
            max_displacement = _get_max_length(minimum.shifts) / self._spacing
            if max_displacement > MAX_SITE_DISPLACEMENT:
                return SiteLabel(minimum.energy - _REMAINDER_FACTOR_LIMITS[0] * minimum.shell_load, 0.0)
            if previous:
                # The energy that the larger sphere released was the difference of the two remainders.
                load_change = max(previous.shell_load - minimum.shell_load, 1e-9)
                factor = float(np.clip((previous.energy - minimum.energy) / load_change, *_REMAINDER_FACTOR_LIMITS))
            if factor * minimum.shell_load <= max_remainder:
                break
            previous = minimum
        assert minimum is not None
        is_stable = max_displacement < _MAX_ELASTIC_DISPLACEMENT
        if not is_stable and (reinserted := cutout.minimise_energy(minimum.shifts, is_reinsertion=True)):
            is_stable = abs(reinserted.energy) <= REINSERTION_TOLERANCE
        return SiteLabel(minimum.energy - factor * minimum.shell_load, float(is_stable))

    def compute_substitution_energy(self, centre: int, eligible: np.ndarray, new_species: int) -> float:
        """Replace the few `eligible` atoms nearest to `centre`. Return the energy per atom; NaN if they rearrange."""
        cutout = self._load_cutout(centre, _FREE_RADII[1])
        atoms = cutout.sphere.atoms
        inner_atoms = atoms[: cutout.sphere.count_atoms(_FREE_RADII[0] * self._spacing)]
        batch, species = np.flatnonzero(np.isin(inner_atoms, eligible))[:_SUBSTITUTION_BATCH_SIZE], self._species[atoms]
        species[batch] = new_species
        self._engine.load_cluster(cutout.sphere.vectors, species)
        minimum = cutout.minimise_energy(np.zeros((1, 3)))
        if minimum is None or _get_max_length(minimum.shifts) > _MAX_SUBSTITUTION_DISPLACEMENT * self._spacing:
            return np.nan
        return (minimum.energy - _REMAINDER_FACTOR_LIMITS[0] * minimum.shell_load) / len(batch)

    def _load_cutout(self, site: int, free_radius: float) -> _Cutout:
        sphere = self._finder.find_sphere(site, (free_radius + _SHELL_THICKNESS) * self._spacing)
        self._engine.load_cluster(sphere.vectors, self._species[sphere.atoms])
        return _Cutout(self._engine, sphere, free_radius, self._spacing, self._stiffness)


@dataclass(frozen=True)
class _Configuration:
    """Energies and forces are relative to the intact sphere's."""

    shifts: np.ndarray  # [free atoms, 3], Å
    energy: float  # eV
    forces: np.ndarray  # [free atoms, 3], eV/Å
    shell_load: float  # eV: the remainder divided by its factor


class _Cutout:
    """The sphere that `engine` has loaded. Atom 0 is the site."""

    def __init__(self, engine: Engine, sphere: Sphere, free_radius: float, spacing: float, stiffness: float) -> None:
        self._engine, self._spacing, self._load_scale = engine, spacing, free_radius / stiffness
        self.sphere, free_count = sphere, sphere.count_atoms(free_radius * spacing)
        self._positions = sphere.vectors[:free_count]
        bonded = sphere.vectors[: sphere.count_atoms((free_radius + BOND_CUTOFF) * spacing)]
        self._intact = engine.evaluate_cluster(self._positions)
        self._solver = create_cluster_solver(bonded / spacing, free_count, free_radius, stiffness)

    def measure_stiffness(self) -> float:
        """Return the potential's curvature along a smooth, random displacement, relative to the solver's."""
        forces = np.random.default_rng(0).normal(scale=0.01, size=self._positions.shape)
        forces[0] = 0.0
        shifts = self._solver(forces)
        return -float(np.vdot(shifts, self._evaluate_shifts(shifts, None).forces) / max(np.vdot(shifts, forces), 1e-12))

    def minimise_energy(
        self,
        initial_shifts: np.ndarray,
        vacancy: int | None = None,
        max_shell_load: float = np.inf,
        *,
        is_reinsertion: bool = False,
    ) -> _Configuration | None:
        """Run L-BFGS from the shifts of the first atoms. Returns None if it does not converge.

        Beyond `max_shell_load`, a larger sphere will follow, so the tolerance is rough.
        """
        shifts = np.zeros_like(self._positions)
        shifts[: len(initial_shifts)] = initial_shifts
        current, trust_radius = self._evaluate_shifts(shifts, vacancy), MAX_STEP_LENGTH
        history: History = []
        for _ in range(_MAX_ITERATIONS):
            step = compute_search_direction(current.forces, history, self._solver)
            decrease = 0.5 * float(np.vdot(step, current.forces))
            if not np.isfinite(decrease):
                return None
            max_displacement = _get_max_length(current.shifts + step) / self._spacing
            if is_reinsertion and max_displacement < _RESTORED_DISPLACEMENT:
                return _Configuration(np.zeros_like(shifts), 0.0, np.zeros_like(shifts), 0.0)
            tolerance = _ELASTIC_TOLERANCE if max_displacement < _MAX_ELASTIC_DISPLACEMENT / 2 else _SOFT_TOLERANCE
            if max_displacement > 1.1 * MAX_SITE_DISPLACEMENT or current.shell_load > max_shell_load:
                tolerance = _ROUGH_TOLERANCE
            # The shell's forces respond only after a step.
            if decrease < (tolerance if history else 1e-9):
                return _Configuration(
                    current.shifts + step, current.energy - decrease, current.forces, current.shell_load
                )
            step *= trust_radius / max(np.abs(step).max(), trust_radius)
            trial = self._evaluate_shifts(current.shifts + step, vacancy)
            gradient_change = current.forces - trial.forces
            if (curvature := float(np.vdot(step, gradient_change))) > 0:
                history = [*history[-11:], (step, gradient_change, curvature)]
            if trial.energy <= current.energy + 1e-6:
                current, trust_radius = trial, MAX_STEP_LENGTH
            else:
                trust_radius = 0.5 * np.abs(step).max()
        return None

    def _evaluate_shifts(self, shifts: np.ndarray, vacancy: int | None) -> _Configuration:
        evaluation = self._engine.evaluate_cluster(self._positions + shifts, vacancy)
        forces, count = evaluation.forces - self._intact.forces, len(shifts)
        if vacancy is not None:
            forces[vacancy] = 0.0
        energy = evaluation.energy - self._intact.energy + float(np.vdot(self._intact.forces[:count], shifts))
        shell_load = self._load_scale * float(np.vdot(forces[count:], forces[count:]))
        return _Configuration(shifts, energy, forces[:count], shell_load)


def _get_max_length(vectors: np.ndarray) -> float:
    return float(np.sqrt(np.einsum("ai,ai->a", vectors, vectors).max()))
