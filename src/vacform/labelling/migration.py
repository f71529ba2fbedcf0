"""Migration barriers of vacancies in one relaxed cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vacform.dataset import DropReason
from vacform.labelling.engine import STATIC_SKIN, Engine, Evaluation
from vacform.labelling.host import ENERGY_TOLERANCE, Host
from vacform.labelling.neb import Saddle, find_saddle
from vacform.labelling.preconditioner import Solver
from vacform.labelling.relaxation import DisplacementExceededError, Minimum, relax_positions
from vacform.labelling.vacancy import MAX_SITE_DISPLACEMENT

_FULL_BAND_IMAGES = 5
_CONTACT_DISTANCE = 1.02  # in nearest-neighbour distances: the jumper gets harmonic bonds to the atoms within it
_STIFFNESS_EXPONENT = 6  # a contact bond's stiffness scales as length^-6
_CONTACT_FORCE_FRACTION = 0.6  # of the contact bonds' force on the linear path, used to displace the initial image
_MAX_SPECTATOR_DISPLACEMENT = 0.5  # in nearest-neighbour distances: beyond it, the hop is collective


@dataclass(frozen=True)
class Hop:
    barrier: float  # eV
    energy_change: float  # eV


class Migration:
    """Labels hops in a host, with one neighbour list for all of them. It needs exclusive use of `engine`."""

    def __init__(self, engine: Engine, host: Host, tolerance: float, image_count: int) -> None:
        self._engine, self._host, self._tolerance, self._image_count = engine, host, tolerance, image_count
        self._is_image_count_verified = image_count >= _FULL_BAND_IMAGES
        # Past the midpoint, the jumper uses the vacancy's atom index, so no atom moves more than half a hop.
        engine.load_cell(host.cell_matrix, host.positions, host.species, skin=0.4 * host.spacing + STATIC_SKIN)
        self._bond_stiffness = float(np.trace(host.preconditioner.get_bonds([0])[2], axis1=1, axis2=2).max())

    def compute_hops(self, vacancies: Sequence[int], jumpers: Sequence[int]) -> list[Hop | DropReason]:
        """Return the hop of each jumper into `vacancies[0]`, or the reason to drop it."""
        initial = self._relax_end_state(vacancies)
        if initial is None:
            return [DropReason.UNSTABLE_END_STATE] * len(jumpers)
        return [self._compute_hop(initial, vacancies, jumper) for jumper in jumpers]

    def _relax_end_state(self, vacancies: Sequence[int]) -> Minimum | None:
        host = self._host
        solver = host.preconditioner.create_solver(vacancies, host.preconditioner.get_bonds(vacancies))
        max_displacement = 1.1 * MAX_SITE_DISPLACEMENT * host.spacing
        try:
            minimum = relax_positions(
                self._engine, host.positions, solver, self._tolerance, vacancies, max_displacement
            )
        except DisplacementExceededError:
            return None
        is_valid = minimum and self._compute_max_displacement(minimum.positions, vacancies) <= MAX_SITE_DISPLACEMENT
        return minimum if is_valid else None

    def _compute_max_displacement(self, positions: np.ndarray, excluded: Sequence[int]) -> float:
        """Return the maximum distance of an atom from its site, in nearest-neighbour distances."""
        shifts = np.delete(positions - self._host.positions, list(excluded), axis=0)
        return float(np.linalg.norm(shifts - shifts.mean(axis=0), axis=1).max() / self._host.spacing)

    def _compute_hop(self, initial: Minimum, vacancies: Sequence[int], jumper: int) -> Hop | DropReason:
        host = self._host
        species = host.species.copy()
        species[vacancies[0]] = species[jumper]
        self._engine.set_species(species)
        try:
            final = self._relax_end_state([jumper, *vacancies[1:]])
            if final is None:
                return DropReason.UNSTABLE_END_STATE
            path = _HopPath(self._engine, host, vacancies, jumper)
            saddle = self._find_saddle(path, (initial, replace(final, positions=path.reindex_final(final.positions))))
        except DisplacementExceededError:
            return DropReason.COLLECTIVE_HOP
        finally:
            self._engine.set_species(host.species)
        if saddle is None:
            return DropReason.BAND_NOT_CONVERGED
        return Hop(saddle.energy - initial.energy, final.energy - initial.energy)

    def _find_saddle(self, path: _HopPath, ends: tuple[Minimum, Minimum]) -> Saddle | None:
        """A short band can miss a second maximum, so the full band verifies the first hop and retries failed ones."""
        saddle = self._run_band(path, ends, self._image_count)
        if self._image_count >= _FULL_BAND_IMAGES or (saddle is not None and self._is_image_count_verified):
            return saddle
        full_saddle = self._run_band(path, ends, _FULL_BAND_IMAGES)
        if saddle is not None and full_saddle is not None:
            self._is_image_count_verified = True
            if full_saddle.energy > saddle.energy + ENERGY_TOLERANCE:
                self._image_count = _FULL_BAND_IMAGES
        return full_saddle or saddle

    def _run_band(self, path: _HopPath, ends: tuple[Minimum, Minimum], image_count: int) -> Saddle | None:
        start, stop = (end.positions for end in ends)
        fractions = np.arange(1, image_count + 1) / (image_count + 1)
        images = [self._initialise_image(path, start + fraction * (stop - start)) for fraction in fractions]
        max_displacement = _MAX_SPECTATOR_DISPLACEMENT * self._host.spacing
        saddle = find_saddle(path, path.jumper, ends, images, self._tolerance, max_displacement)
        if saddle is None or saddle.energy < max(end.energy for end in ends):
            return None
        excluded = [path.jumper, *path.vacancies]
        if self._compute_max_displacement(saddle.positions, excluded) > _MAX_SPECTATOR_DISPLACEMENT:
            raise DisplacementExceededError
        return saddle if 0 < path.compute_reaction_coordinate(saddle.positions) < 1 else None

    def _initialise_image(self, path: _HopPath, positions: np.ndarray) -> tuple[np.ndarray, Solver]:
        """Return initial positions near a point of the linear path, and their preconditioner.

        The bonds of the jumper's initial site are replaced by contact bonds, whose forces displace the nearby atoms.
        """
        host, excluded = self._host, [path.jumper, *path.vacancies]
        vectors = host.wrap_vectors(positions - positions[path.jumper])
        lengths = np.linalg.norm(vectors, axis=1)
        lengths[excluded] = np.inf
        contacts = np.flatnonzero(lengths < _CONTACT_DISTANCE * host.spacing)
        directions = vectors[contacts] / lengths[contacts, None]
        stiffness = self._bond_stiffness * (host.spacing / lengths[contacts]) ** _STIFFNESS_EXPONENT
        contact_blocks = -np.einsum("b,bi,bj->bij", stiffness, directions, directions)
        contact_bonds = (np.full(len(contacts), path.jumper), contacts, contact_blocks)
        site_bonds = host.preconditioner.get_bonds(excluded)
        first, second, blocks = (np.concatenate(pair) for pair in zip(site_bonds, contact_bonds, strict=True))
        solver = host.preconditioner.create_solver(path.vacancies, (first, second, blocks))
        compression = _CONTACT_DISTANCE * host.spacing - lengths[contacts]
        forces = np.zeros_like(positions)
        forces[contacts] = (_CONTACT_FORCE_FRACTION * stiffness * compression)[:, None] * directions
        forces[path.jumper] = -forces.sum(axis=0)
        displacements = solver(forces)
        displacements[path.jumper] -= path.project_vector(displacements[path.jumper])
        return positions + displacements, solver


class _HopPath:
    """The energy surface with the jumper between its site and the vacancy. Callers always use the jumper's index."""

    def __init__(self, engine: Engine, host: Host, vacancies: Sequence[int], jumper: int) -> None:
        self._engine, self.vacancies, self.jumper = engine, vacancies, jumper
        self._origin, self._target = host.positions[jumper], host.positions[vacancies[0]]
        self._vector = host.wrap_vectors(self._target - self._origin)
        self._image_shift = self._target - self._origin - self._vector

    def compute_reaction_coordinate(self, positions: np.ndarray) -> float:
        """Return 0 at the jumper's initial site and 1 at the vacancy."""
        return float((positions[self.jumper] - self._origin) @ self._vector / (self._vector @ self._vector))

    def project_vector(self, vector: np.ndarray) -> np.ndarray:
        """Return the component of `vector` along the hop."""
        return vector @ self._vector / (self._vector @ self._vector) * self._vector

    def reindex_final(self, positions: np.ndarray) -> np.ndarray:
        """Convert the final state's positions, in which the jumper has the vacancy's index."""
        result = positions.copy()
        result[self.jumper], result[self.vacancies[0]] = positions[self.vacancies[0]] - self._image_shift, self._target
        return result

    def evaluate_forces(self, positions: np.ndarray, masked: Sequence[int] = ()) -> Evaluation:
        if self.compute_reaction_coordinate(positions) <= 0.5:
            return self._engine.evaluate_forces(positions, self.vacancies)
        site, *others = self.vacancies
        swapped = positions.copy()
        swapped[site] = positions[self.jumper] + self._image_shift
        result = self._engine.evaluate_forces(swapped, [self.jumper, *others])
        result.forces[[self.jumper, site]] = result.forces[[site, self.jumper]]
        return result
