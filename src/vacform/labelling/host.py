"""The host: a relaxed cell with all of its atoms, in which vacancies are created."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ase import Atoms
from scipy import optimize

from vacform.labelling.engine import Engine
from vacform.labelling.preconditioner import HarmonicPreconditioner
from vacform.labelling.relaxation import Minimum, relax_positions

ENERGY_TOLERANCE = 0.005  # eV: minima that differ by more are different structures
_FORCE_TOLERANCE = 1e-3  # eV/Å, on the 2-norm of a host's forces
_MAX_NON_AFFINE_DISPLACEMENT = 0.15  # in nearest-neighbour distances, in a host that is stable under strain


class UnstableHostError(Exception):
    """The cell does not keep its structure, so its labels would be invalid."""


class NoCrystalError(UnstableHostError):
    """Too few atoms are crystalline to define chemical potentials."""


class HealedDefectError(UnstableHostError):
    """A host with a defect relaxed to a perfect crystal."""


@dataclass(frozen=True)
class Host:
    cell_matrix: np.ndarray
    positions: np.ndarray
    species: np.ndarray
    spacing: float  # the nearest-neighbour distance, Å
    energy: float  # eV
    pressure: float  # eV/Å³
    preconditioner: HarmonicPreconditioner
    has_defects: bool

    @cached_property
    def _inverse_cell_matrix(self) -> np.ndarray:
        return np.linalg.inv(self.cell_matrix)

    @property
    def volume(self) -> float:
        return abs(float(np.linalg.det(self.cell_matrix)))

    def to_atoms(self, elements: tuple[str, ...]) -> Atoms:
        return Atoms(np.array(elements)[self.species], self.positions, cell=self.cell_matrix, pbc=True)

    def wrap_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Apply the minimum image convention."""
        return np.asarray(vectors - np.round(vectors @ self._inverse_cell_matrix) @ self.cell_matrix)


def relax_host(
    engine: Engine,
    cell_matrix: np.ndarray,
    positions: np.ndarray,
    species: np.ndarray,
    spacing: float,
    has_defects: bool = False,
) -> Host:
    """Relax the atoms at fixed cell, from any initial positions."""
    # A large cell with defects may need several rounds of both minimisers.
    for tolerance_factor in (30, 1, 1, 1, 1) if has_defects else (10,):
        positions = engine.minimise_positions(cell_matrix, positions, species, tolerance_factor * _FORCE_TOLERANCE)
        preconditioner = HarmonicPreconditioner(engine, cell_matrix, positions, species, spacing)
        if has_defects:
            preconditioner.correct_modes(engine, positions)
        tolerance = _FORCE_TOLERANCE * max(1.0, len(species) / 1000)
        if minimum := relax_positions(engine, positions, preconditioner.solve_displacements, tolerance):
            energy, pressure = minimum.energy, minimum.pressure
            return Host(cell_matrix, minimum.positions, species, spacing, energy, pressure, preconditioner, has_defects)
    raise UnstableHostError


def relax_host_to_zero_pressure(
    engine: Engine, cell_matrix: np.ndarray, positions: np.ndarray, species: np.ndarray, spacing: float
) -> Host:
    """Relax the atoms, and the volume isotropically, to zero pressure."""
    for _ in range(20):
        host = relax_host(engine, cell_matrix, positions, species, spacing)
        modulus = compute_bulk_modulus(engine, host)
        if modulus <= 0:
            break
        strain = np.clip(host.pressure / (3 * modulus), -0.02, 0.02)
        if abs(strain) < 2e-6:
            return host
        scale = 1 + strain
        cell_matrix, positions, spacing = scale * cell_matrix, scale * host.positions, scale * spacing
    raise UnstableHostError


def compute_bulk_modulus(engine: Engine, host: Host) -> float:
    """Return -V dP/dV with relaxed atoms, in eV/Å³."""
    step = 1e-3
    compressed, expanded = (_relax_stretched(engine, host, scale * np.eye(3)) for scale in (1 - step, 1 + step))
    return (compressed.pressure - expanded.pressure) / (6 * step)


def has_positive_shear_moduli(engine: Engine, host: Host) -> bool:
    """Test the shear moduli explicitly, because a fixed cell stabilises a lattice that has a negative one."""
    shears = 0.01 * np.array([np.diag([1, -1, 0]), [[0, 0, 1], [0, 0, 0], [1, 0, 0]]])
    pairs = ([_relax_stretched(engine, host, np.eye(3) + sign * shear).energy for sign in (1, -1)] for shear in shears)
    return all(np.mean(pair) > host.energy for pair in pairs)


def is_identity(deformation: np.ndarray) -> bool:
    return np.array_equal(deformation, np.eye(3))


def deform_host(engine: Engine, host: Host, deformation: np.ndarray, random: np.random.Generator) -> Host:
    """Apply F and relax the atoms. Raises UnstableHostError unless the crystal keeps its structure."""
    cell_matrix, affine = host.cell_matrix @ deformation.T, host.positions @ deformation.T
    # Without the perturbation, a symmetric crystal could remain at a saddle point.
    perturbed = affine + random.normal(scale=0.02 * host.spacing, size=affine.shape)
    spacing = host.spacing * np.cbrt(np.linalg.det(deformation))
    deformed = relax_host(engine, cell_matrix, perturbed, host.species, spacing, host.has_defects)
    non_affine = deformed.positions - affine
    if np.linalg.norm(non_affine - non_affine.mean(axis=0), axis=1).max() > _MAX_NON_AFFINE_DISPLACEMENT * spacing:
        raise UnstableHostError
    engine.load_cell(cell_matrix, affine, host.species)
    unperturbed = relax_positions(engine, affine, deformed.preconditioner.solve_displacements, 10 * _FORCE_TOLERANCE)
    if unperturbed is None or abs(unperturbed.energy - deformed.energy) > ENERGY_TOLERANCE:
        raise UnstableHostError
    return deformed


def compute_slab_deformation(engine: Engine, perfect: Host, deformation: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Return the F of a slab's interior: `deformation` in its plane, and zero traction along `normal`."""

    def compute_energy(shift: np.ndarray) -> float:
        trial = (deformation + np.outer(shift, normal)).T
        engine.load_cell(perfect.cell_matrix @ trial, perfect.positions @ trial, perfect.species)
        return engine.evaluate_forces(perfect.positions @ trial).energy / len(perfect.species)

    start = normal - deformation @ normal
    bounds = np.stack([start - 0.1, start + 0.1], axis=1)
    shift = optimize.minimize(compute_energy, start, bounds=bounds, options={"eps": 1e-5, "gtol": 1e-3}).x
    return np.asarray(deformation + np.outer(shift, normal))


def _relax_stretched(engine: Engine, host: Host, stretch: np.ndarray) -> Minimum:
    positions = host.positions @ stretch
    engine.load_cell(host.cell_matrix @ stretch, positions, host.species)
    if minimum := relax_positions(engine, positions, host.preconditioner.solve_displacements, _FORCE_TOLERANCE):
        return minimum
    raise UnstableHostError
