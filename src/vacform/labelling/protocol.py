"""Vacancy labels by the protocol of docs/reference/definitions.md, without a volume relaxation for each site.

The protocol relaxes the defective cell's volume at zero pressure before F is applied. All vacancies of one cell have
nearly the same relaxation volume, so they are relaxed in one cell that is scaled by the mean. Each site's residual
volume follows from its pressure and the bulk modulus, once for all strains.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from ase import units

from vacform.dataset import DropReason, State
from vacform.labelling.chemical_potentials import compute_chemical_potentials
from vacform.labelling.engine import Engine
from vacform.labelling.host import Host, UnstableHostError, compute_bulk_modulus, deform_host, is_identity
from vacform.labelling.relaxation import Minimum
from vacform.labelling.vacancy import get_stability, relax_vacancy

# A parabola fitted to four strains amplifies their errors less than one that interpolates three.
_EXTRAPOLATION_POINTS, _EXTRAPOLATION_TERMS = 4, 3
_MIN_SITES_FOR_MODE_CORRECTION = 64
_CACHE_BYTES = 2**25  # for the displacements of earlier strains; the last three are always kept
_MAX_DROPPED_FRACTION = 0.25  # of a state's labels; above it, the host is marginally stable and all are dropped


@dataclass(frozen=True)
class _BulkReference:
    """The terms of a label that come from the perfect alloy at the same F."""

    chemical_potentials: np.ndarray  # eV
    pressure: float  # eV/Å³
    atomic_volume: float  # Å³


@dataclass(frozen=True)
class _RelaxedVacancies:
    """The relaxed vacancy at each site; NaN where it was dropped."""

    energy: np.ndarray
    pressure: np.ndarray
    stability: np.ndarray
    displacements: np.ndarray  # [sites, atoms, 3]
    dropped: Counter[str]


class CellLabeller:
    """Labels the selected sites of one cell at any number of deformations."""

    def __init__(
        self,
        engine: Engine,
        host: Host,
        sites: np.ndarray,
        tolerance: float,
        random: np.random.Generator,
        perfect: Host | None = None,
    ) -> None:
        """`host` is at zero pressure. If it has defects, `perfect` is a crystal of the same alloy and orientation."""
        self._engine, self._host, self._sites, self._perfect = engine, host, sites, perfect
        self._tolerance, self._random = tolerance, random
        self.dropped: Counter[str] = Counter()
        self._modulus = compute_bulk_modulus(engine, perfect or host)
        # The bulk modulus does not describe the response of a slab or a void, so hosts with defects are not scaled.
        self._scale = 1.0
        if perfect is None:
            self._load_scaled_host(host)
            trials = (relax_vacancy(engine, host, site, host.positions, tolerance) for site in sites[:8])
            changes = [minimum.pressure - host.pressure for minimum in trials if isinstance(minimum, Minimum)]
            self._scale = float(np.cbrt(1 + np.mean(changes) / self._modulus)) if changes else 1.0
        # The error of this pressure is first order in the forces, so a perfect crystal gets a tighter tolerance.
        self._unstrained = self._relax_vacancies(host, None, tolerance / 4 if perfect is None else tolerance)
        self._residual_volume = (self._unstrained.pressure - host.pressure) * host.volume / self._modulus
        self._solutions = [(np.eye(3), self._unstrained.displacements)]

    def label_deformation(self, deformation: np.ndarray) -> tuple[State, Host]:
        """Return the labels at F and the relaxed cell. Raises UnstableHostError if the crystal is unstable at F."""
        host, result = self._deform_host(self._host, deformation), self._unstrained
        bulk = self._compute_bulk_reference(self._deform_host(self._perfect, deformation) if self._perfect else host)
        if not is_identity(deformation):
            guesses, is_extrapolated = self._estimate_displacements(deformation)
            if is_extrapolated and len(self._sites) >= _MIN_SITES_FOR_MODE_CORRECTION and not host.has_defects:
                # More accurate final steps improve the next extrapolation, which then needs a single evaluation.
                self._engine.load_cell(host.cell_matrix, host.positions, host.species)
                host.preconditioner.correct_modes(self._engine, host.positions)
            result = self._relax_vacancies(host, guesses, self._tolerance, np.isnan(self._residual_volume))
            self._solutions.append((deformation, result.displacements))
            del self._solutions[1 : -max(3, _CACHE_BYTES // result.displacements.nbytes)]
        residual_volume = np.linalg.det(deformation) * self._residual_volume
        pressure = bulk.pressure + result.pressure - host.pressure
        energy, volume, stability = np.full((3, len(host.species)), np.nan)
        energy[self._sites] = (
            result.energy
            - (pressure - 0.5 * self._modulus * residual_volume / host.volume) * residual_volume
            - host.energy
            + bulk.chemical_potentials[host.species[self._sites]]
        )
        volume[self._sites] = bulk.atomic_volume + (self._scale**3 - 1) * host.volume + residual_volume
        volume[np.isnan(energy)] = np.nan
        self.dropped.update(result.dropped)
        conditions = (deformation, float(bulk.pressure / units.GPa), bulk.chemical_potentials)
        stability[self._sites], enthalpy = result.stability, energy + bulk.pressure * volume
        removal_energy = enthalpy - bulk.chemical_potentials[host.species] - bulk.pressure * bulk.atomic_volume
        state = State(host.species, host.cell_matrix, *conditions, energy, volume, enthalpy, bulk.atomic_volume)
        return replace(state, removal_energy=removal_energy, stability=stability), host

    def _deform_host(self, host: Host, deformation: np.ndarray) -> Host:
        return host if is_identity(deformation) else deform_host(self._engine, host, deformation, self._random)

    def _compute_bulk_reference(self, perfect: Host) -> _BulkReference:
        potentials = compute_chemical_potentials(self._engine, perfect, self._tolerance, self._random)
        return _BulkReference(potentials, perfect.pressure, perfect.volume / len(perfect.species))

    def _estimate_displacements(self, deformation: np.ndarray) -> tuple[np.ndarray, bool]:
        """Extrapolate from earlier strains collinear with F, or copy the nearest. The flag is True if extrapolated."""
        solutions = sorted(self._solutions, key=lambda solution: float(np.linalg.norm(solution[0] - deformation)))
        step = deformation - solutions[0][0]
        coordinates: list[float] = []
        samples: list[np.ndarray] = []
        for earlier, displacements in solutions:
            coordinate = np.vdot(earlier - deformation, step) / max(np.vdot(step, step), 1e-12)
            is_distinct = all(abs(coordinate - other) > 0.5 for other in coordinates)
            is_collinear = np.abs(earlier - deformation - coordinate * step).max() < 1e-8
            if len(samples) < _EXTRAPOLATION_POINTS and is_distinct and is_collinear:
                coordinates.append(coordinate)
                samples.append(displacements)
        # These weights give the least-squares polynomial's value at coordinate 0.
        vandermonde = np.vander(coordinates, min(len(coordinates), _EXTRAPOLATION_TERMS))
        weights = np.linalg.pinv(vandermonde)[-1].astype(np.float32)
        estimate = sum(weight * sample for weight, sample in zip(weights, samples, strict=True))
        return np.asarray(estimate), len(samples) > 1

    def _load_scaled_host(self, host: Host) -> None:
        self._engine.load_cell(self._scale * host.cell_matrix, self._scale * host.positions, host.species)

    def _relax_vacancies(
        self, host: Host, guesses: np.ndarray | None, tolerance: float, is_skipped: np.ndarray | None = None
    ) -> _RelaxedVacancies:
        self._load_scaled_host(host)
        count, positions = len(self._sites), self._scale * host.positions
        energy, pressure, stability = np.full((3, count), np.nan)
        displacements = np.zeros((count, *positions.shape), np.float32)
        result = _RelaxedVacancies(energy, pressure, stability, displacements, Counter())
        for row, site in enumerate(self._sites):
            outcome: Minimum | DropReason = DropReason.DROPPED_AT_ZERO_PRESSURE
            if is_skipped is None or not is_skipped[row]:
                start = positions if guesses is None else positions + guesses[row]
                outcome = relax_vacancy(self._engine, host, site, start, tolerance, self._scale)
            result.stability[row] = get_stability(outcome)
            if isinstance(outcome, Minimum):
                result.energy[row], result.pressure[row] = outcome.energy, outcome.pressure
                result.displacements[row] = outcome.positions - positions
                continue
            result.dropped[outcome] += 1
            if self._perfect is None and result.dropped.total() > _MAX_DROPPED_FRACTION * count:
                raise UnstableHostError
        return result
