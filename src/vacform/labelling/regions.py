"""The quench of a user's frame: of all of it once or, if it is large, of a sphere around each point of interest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols

from vacform.config.recipe import MAX_ATOMS
from vacform.crystal.structure_types import classify_structure_types
from vacform.features import neighbour_pairs
from vacform.labelling.cutout import DEFAULT_MAX_REMAINDER, CutoutLabeller
from vacform.labelling.engine import MIN_CELL_LENGTH, Engine, Evaluation
from vacform.labelling.preconditioner import BOND_CUTOFF, create_bond_solver
from vacform.labelling.relaxation import relax_positions
from vacform.labelling.spheres import SphereFinder

# In nearest-neighbour distances.
PATCH_RADIUS = 2.8  # a region serves the sites within this distance of its centre
_QUENCH_RADIUS = 9.8  # those sites' largest cut-outs end here
_SHELL_THICKNESS = 2.0
_PROBE_RADIUS, _PROBE_MARGIN = 3.8, 3.0

# In eV/Å. A cut-out subtracts the residual forces, so only the strain that they leave matters.
_RMS_FORCE_TOLERANCE = 5e-4
_CONJUGATE_GRADIENT_TOLERANCES = (0.03,) * 6 + (
    _RMS_FORCE_TOLERANCE,
)  # of each round; each rebuilds the neighbour list
_MAX_RELAXED_FORCE = 0.01

_BOND_STIFFNESS = 2.5  # eV/Å², typical of a metal; it affects only the convergence rate


@dataclass(frozen=True)
class Region:
    """A periodic cell whose atoms of interest are relaxed. A row is an index into its arrays."""

    cell_matrix: np.ndarray
    positions: np.ndarray  # [rows, 3], after the quench
    snapshot: np.ndarray  # [rows, 3], before the quench
    species: np.ndarray  # [rows]
    atoms: np.ndarray  # [rows], indices into the frame; they repeat in a sphere that exceeds a period of the frame

    @cached_property
    def finder(self) -> SphereFinder:
        return SphereFinder(self.cell_matrix, self.positions)

    def find_rows(self, sites: np.ndarray) -> np.ndarray:
        """Return the first row of each of the frame's atoms `sites`, which is its image nearest to the centre."""
        return find_first_indices(self.atoms, sites)

    def classify_rows(self, rows: np.ndarray | None = None) -> np.ndarray:
        return classify_structure_types(self.positions, self.cell_matrix, sites=rows)

    def create_labeller(self, engine: Engine, max_remainder: float = DEFAULT_MAX_REMAINDER) -> CutoutLabeller:
        """Return a labeller of rows."""
        return CutoutLabeller(engine, self.cell_matrix, self.positions, self.species, max_remainder=max_remainder)


class FrameQuencher:
    """Quenches a periodic frame at fixed cell. A region depends only on the frame and on its centre.

    In a sphere, the frozen shell keeps the thermal displacements of long wavelength, which act as a small strain.
    """

    def __init__(self, atoms: Atoms, elements: tuple[str, ...]) -> None:
        self.atoms, self.is_whole = atoms, len(atoms) <= MAX_ATOMS
        self.species = get_species(atoms, elements)
        self.finder = SphereFinder(atoms.cell.array, atoms.positions)
        self.spacing = self.finder.measure_spacing()
        self._whole_region: Region | None = None

    def find_patch_sites(self, centre: int) -> np.ndarray:
        """Return the sorted sites that the region around the atom `centre` serves."""
        return np.unique(self.finder.find_sphere(centre, PATCH_RADIUS * self.spacing).atoms)

    def quench_region(self, engine: Engine, centre: int) -> Region:
        if not self.is_whole:
            sphere = self.finder.find_sphere(centre, (_QUENCH_RADIUS + _SHELL_THICKNESS) * self.spacing)
            edge = 2 * sphere.distances[-1] + 2 * MIN_CELL_LENGTH
            free_count = sphere.count_atoms(_QUENCH_RADIUS * self.spacing)
            return self._quench_atoms(engine, edge * np.eye(3), sphere.vectors + edge / 2, sphere.atoms, free_count)
        if self._whole_region is None:
            cell_matrix, count = self.atoms.cell.array, len(self.atoms)
            self._whole_region = self._quench_atoms(engine, cell_matrix, self.atoms.positions, np.arange(count), count)
        return self._whole_region

    def is_relaxed(self, engine: Engine, site: int) -> bool:
        """Whether the forces around `site` are so small that it needs no quench."""
        sphere = self.finder.find_sphere(site, (_PROBE_RADIUS + _PROBE_MARGIN) * self.spacing)
        engine.load_cluster(sphere.vectors, self.species[sphere.atoms])
        forces = engine.evaluate_cluster(sphere.vectors).forces[: sphere.count_atoms(_PROBE_RADIUS * self.spacing)]
        return bool(np.abs(forces).max() < _MAX_RELAXED_FORCE)

    def _quench_atoms(
        self, engine: Engine, cell_matrix: np.ndarray, snapshot: np.ndarray, atoms: np.ndarray, free_count: int
    ) -> Region:
        """Conjugate gradients selects the basin, and preconditioned L-BFGS converges its soft modes far sooner."""
        species, positions, scale = self.species[atoms], snapshot, np.sqrt(free_count)
        for rms_tolerance in _CONJUGATE_GRADIENT_TOLERANCES:
            positions = engine.minimise_positions(cell_matrix, positions, species, rms_tolerance * scale, free_count)
            surface = _PartlyFrozenCell(engine, positions, free_count)
            if np.linalg.norm(surface.evaluate_forces(positions[:free_count]).forces) <= _RMS_FORCE_TOLERANCE * scale:
                break
            first, second, vectors = neighbour_pairs(positions, cell_matrix, (True,) * 3, BOND_CUTOFF * self.spacing)
            pairs = tuple(array[first < free_count] for array in (first, second, vectors / self.spacing))
            solver = create_bond_solver(pairs, free_count, _BOND_STIFFNESS)
            relax_positions(surface, positions[:free_count], solver, 0.7 * _RMS_FORCE_TOLERANCE * scale)
            positions = surface.lowest_positions
        return Region(cell_matrix, positions, snapshot, species, atoms)


class _PartlyFrozenCell:
    """The energy surface of the first `free_count` atoms of the loaded cell. It records its lowest configuration."""

    def __init__(self, engine: Engine, positions: np.ndarray, free_count: int) -> None:
        self._engine, self._frozen = engine, positions[free_count:]
        self.lowest_positions, self._lowest_energy = positions, np.inf

    def evaluate_forces(self, positions: np.ndarray, masked: Sequence[int] = ()) -> Evaluation:
        all_positions = np.concatenate([positions, self._frozen])
        evaluation = self._engine.evaluate_forces(all_positions, masked)
        if evaluation.energy < self._lowest_energy:
            self.lowest_positions, self._lowest_energy = all_positions, evaluation.energy
        return replace(evaluation, forces=evaluation.forces[: len(positions)])


def find_first_indices(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the index of the first occurrence in `values` of each of `targets`, all of which must occur."""
    distinct, indices = np.unique(values, return_index=True)
    return np.asarray(indices[np.searchsorted(distinct, targets)])


def get_species(atoms: Atoms, elements: tuple[str, ...]) -> np.ndarray:
    """Return each atom's index in `elements`, which must include all of the frame's."""
    species_of_number = np.zeros(len(chemical_symbols), np.int32)
    species_of_number[[atomic_numbers[symbol] for symbol in elements]] = range(len(elements))
    return np.asarray(species_of_number[atoms.numbers])
