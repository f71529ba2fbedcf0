"""Energies, forces and dynamics of one periodic cell, from a LAMMPS instance on MPI_COMM_SELF."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import TracebackType
from typing import Self

import numpy as np
from ase import units
from ase.cell import Cell
from ase.data import atomic_masses, atomic_numbers
from scipy.linalg import polar

from vacform.errors import VacformError
from vacform.labelling.packed_eam import PAIR_STYLE, copy_table, pack_potential
from vacform.labelling.potential import Potential
from vacform.lammps import start
from vacform.support.mpi import import_mpi

MIN_CELL_LENGTH = 9.0  # Å. An atom must not interact with its own image, because masking would not remove that bond.
STATIC_SKIN = 0.5  # Å. The neighbour list omits pairs that start further than this beyond the cutoff.
# Pair styles whose neighbour list does not depend on the atom types.
_SINGLE_CUTOFF_STYLES = ("eam", "eam/alloy", "eam/fs", "adp", "meam")
_PROBE_SPACING, _PACKED_ENERGY_TOLERANCE = 2.5, 2e-6  # Å, and eV per atom
_MASK_SHIFT = 1e4  # Å
MAX_CLUSTER_RADIUS = 30.0  # Å
_CLUSTER_BOX_LENGTH = 2 * (MAX_CLUSTER_RADIUS + MIN_CELL_LENGTH + 1)  # a cluster in its centre needs no ghost atoms
_CLUSTER_SKIN = 0.7  # Å


class EngineError(VacformError):
    """A LAMMPS command failed for a configuration."""


@dataclass(frozen=True)
class Evaluation:
    energy: float  # eV
    forces: np.ndarray  # [atoms, 3], eV/Å
    pressure: float  # static, eV/Å³


def _triangularise_cell(cell_matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower-triangular box that LAMMPS requires, and the orthogonal Q with `box = cell_matrix @ Q`."""
    orthogonal, triangular = np.linalg.qr(cell_matrix.T)
    signs = np.sign(np.diag(triangular))
    return (triangular * signs[:, None]).T, orthogonal * signs


def _draw_seed(random: np.random.Generator) -> int:
    return int(random.integers(1, 800_000_000))


class Engine:
    """A LAMMPS instance. Positions are unwrapped, and in the caller's coordinate frame and atom order."""

    def __init__(self, potential: Potential, allow_packed: bool = True) -> None:
        self._lammps = start(comm=import_mpi().COMM_SELF)
        self.elements = potential.elements
        self._has_cluster_box = False
        self._has_single_cutoff = potential.lines[0][1] in _SINGLE_CUTOFF_STYLES
        masses = [atomic_masses[atomic_numbers[element]] for element in potential.elements]
        # 6 fs is stable for transition metals; the timestep scales as sqrt(mass) for lighter atoms.
        self._timestep_ps = 0.006 * min(1.0, np.sqrt(min(masses) / 50))
        self._run_commands(
            "units metal",
            "atom_modify sort 0 0 map array",
            "region cell prism 0 20 0 20 0 20 0 0 0",
            f"create_box {len(masses)} cell",
        )
        try:
            with potential.open_commands() as commands:
                self._run_commands(*commands)
            self._run_commands("compute static all pressure NULL virial", "thermo_style custom step")
            self.is_packed = allow_packed and self._select_packed_style(potential)
            # This comes last, because the `pair_coeff` of an EAM style sets the file's masses.
            self._run_commands(*(f"mass {atom_type} {mass}" for atom_type, mass in enumerate(masses, 1)))
            self._isolated_energies = self._compute_single_atom_energies(50.0)
        except EngineError as error:
            raise VacformError(f"LAMMPS rejects the recipe's potential: {error}") from error
        if not np.allclose(self._isolated_energies, self._compute_single_atom_energies(MIN_CELL_LENGTH), atol=1e-6):
            raise VacformError(f"the potential's cutoff exceeds {MIN_CELL_LENGTH:g} Å, the limit for labelling")

    def _select_packed_style(self, potential: Potential) -> bool:
        """Switch to the plugin's faster EAM style, if it reproduces LAMMPS's own on a disordered cell."""
        if (table := pack_potential(potential)) is None or not self._lammps.has_style("pair", PAIR_STYLE):
            return False
        random, grid = np.random.default_rng(0), np.indices((5, 5, 5)).reshape(3, -1).T
        positions = _PROBE_SPACING * (grid + random.uniform(-0.07, 0.07, grid.shape))
        probe = 5 * _PROBE_SPACING * np.eye(3), positions, random.integers(len(self.elements), size=len(grid))
        self.load_cell(*probe)
        expected = self.evaluate_forces(positions)
        with suppress(EngineError):  # the plugin was built for another LAMMPS
            self._run_commands(f"pair_style {PAIR_STYLE} {len(table)}")
            copy_table(self._lammps, table)
            self._run_commands("pair_coeff * *")
            self.load_cell(*probe)
            actual = self.evaluate_forces(positions)
            energy_error = abs(actual.energy - expected.energy) / len(grid)
            if energy_error < _PACKED_ENERGY_TOLERANCE and np.allclose(actual.forces, expected.forces, 0, 1e-3):
                return True
        with potential.open_commands() as commands:
            self._run_commands(*commands)
        return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._lammps.close()

    @property
    def version(self) -> int:
        return int(self._lammps.version())

    def load_cell(
        self, cell_matrix: np.ndarray, positions: np.ndarray, species: np.ndarray, skin: float = STATIC_SKIN
    ) -> None:
        """Replace the atoms and the cell, and build the neighbour list that later force evaluations reuse."""
        if self._has_cluster_box:
            self._run_commands("neigh_modify check yes")
            self._has_cluster_box = False
        box, self._rotation = _triangularise_cell(cell_matrix)
        # A reduced basis minimises the tilt factors, and therefore the number of ghost atoms.
        for row, other in ((2, 1), (2, 0), (1, 0)):
            box[row] -= np.round(box[row, other] / box[other, other]) * box[other]
        self._loaded_geometry, self._skin = (cell_matrix, positions), skin
        self._box, self._species = box, np.array(species)
        rotated = positions @ self._rotation
        fractions = np.linalg.solve(box.T, rotated.T).T % 1.0
        wrapped = np.clip(fractions, 1e-12, 1 - 1e-12) @ box
        self._wrap_shifts = wrapped - rotated
        (x, _, _), (xy, y, _), (xz, yz, z) = box.tolist()
        self._run_commands(
            "delete_atoms group all",
            f"change_box all x final 0 {x} y final 0 {y} z final 0 {z} xy final {xy} xz final {xz} yz final {yz}",
        )
        count = len(positions)
        self._lammps.create_atoms(count, range(1, count + 1), (self._species + 1).tolist(), wrapped.ravel().tolist())
        self._run_commands(f"neighbor {skin} bin", "neigh_modify once yes", "run 0 post no")
        self._positions = self._lammps.numpy.extract_atom("x")[:count]
        self._forces = self._lammps.numpy.extract_atom("f")[:count]
        if len(self._positions) != count or np.abs(self._positions - wrapped).max() > 1e-6:
            raise EngineError(f"LAMMPS lost or moved some of the {count} input atoms")

    def set_species(self, species: np.ndarray) -> None:
        """Change the loaded atoms' species, without a new set-up if the pair style has a single cutoff."""
        if not self._has_single_cutoff:
            return self.load_cell(*self._loaded_geometry, species, self._skin)
        self._species = np.array(species)
        total = len(species) + self._lammps.extract_setting("nghost")
        ids, types = (self._lammps.numpy.extract_atom(name, nelem=total) for name in ("id", "type"))
        types[:] = self._species[ids - 1] + 1

    def evaluate_forces(self, positions: np.ndarray, masked: Sequence[int] = ()) -> Evaluation:
        """Compute energy, forces and pressure at positions near the loaded ones, without the `masked` atoms.

        Masked atoms are moved beyond the cutoff. Deleting them would require a new neighbour list and pair set-up.
        """
        self._positions[:] = positions @ self._rotation + self._wrap_shifts
        for multiple, atom in enumerate(masked, 1):
            self._positions[atom] += multiple * _MASK_SHIFT
        self._lammps.addstep_compute_all(self._lammps.extract_global("ntimestep") + 1)
        self._run_commands("run 1 pre no post no")
        energy = self._lammps.extract_compute("thermo_pe", 0, 0)
        for atom in masked:
            energy -= self._isolated_energies[self._species[atom]]
        pressure = self._lammps.extract_compute("static", 0, 0) * units.bar
        return Evaluation(energy, self._forces @ self._rotation.T, pressure)

    def load_cluster(self, positions: np.ndarray, species: np.ndarray) -> None:
        """Replace the atoms by an isolated cluster within MAX_CLUSTER_RADIUS of the origin, for `evaluate_cluster`.

        Consecutive clusters share one box and one set-up of the pair style, which costs several force evaluations.
        """
        if not self._has_cluster_box:
            box = _CLUSTER_BOX_LENGTH * np.eye(3)
            self.load_cell(box, np.full((1, 3), _CLUSTER_BOX_LENGTH / 2), species[:1], _CLUSTER_SKIN)
            self._run_commands("neigh_modify check no")
            self._has_cluster_box = True
        count, self._species = len(positions), np.array(species)
        self._run_commands("delete_atoms group all")
        centred = (positions + _CLUSTER_BOX_LENGTH / 2).ravel().tolist()
        self._lammps.create_atoms(count, range(1, count + 1), (self._species + 1).tolist(), centred)
        self._positions = self._lammps.numpy.extract_atom("x")[:count]
        self._listed_positions: np.ndarray | None = None  # at the last neighbour list build
        self._unlisted_atom: int | None = None  # the vacancy at that build

    def evaluate_cluster(self, positions: np.ndarray, vacancy: int | None = None) -> Evaluation:
        """Compute the cluster's energy and forces without the atom `vacancy`. The pressure is NaN.

        `positions` are those of the first atoms, and the others stay fixed. The neighbour list is rebuilt as needed.
        """
        count = len(positions)
        self._positions[:count] = positions + _CLUSTER_BOX_LENGTH / 2
        is_stale = True
        if self._listed_positions is not None and self._unlisted_atom in (None, vacancy):
            shifts = self._positions[:count] - self._listed_positions[:count]
            is_stale = np.einsum("ai,ai->a", shifts, shifts).max() > (_CLUSTER_SKIN / 2) ** 2
        if vacancy is not None:
            self._positions[vacancy] = MIN_CELL_LENGTH + 1  # near a corner of the box, beyond the cutoff of all atoms
        self._lammps.addstep_compute_all(self._lammps.extract_global("ntimestep") + 1)
        if is_stale:
            self._run_commands("neigh_modify once no", "run 1 pre no post no", "neigh_modify once yes")
            # Building the list may reallocate the per-atom arrays.
            self._positions, self._forces = (
                self._lammps.numpy.extract_atom(name)[: len(self._species)] for name in ("x", "f")
            )
            self._listed_positions = self._positions.copy()
            self._listed_positions[:count] = positions + _CLUSTER_BOX_LENGTH / 2
            self._unlisted_atom = vacancy
        else:
            self._run_commands("run 1 pre no post no")
        energy = self._lammps.extract_compute("thermo_pe", 0, 0)
        if vacancy is not None:
            energy -= self._isolated_energies[self._species[vacancy]]
        return Evaluation(energy, self._forces.copy(), np.nan)

    def minimise_positions(
        self,
        cell_matrix: np.ndarray,
        positions: np.ndarray,
        species: np.ndarray,
        tolerance: float,
        free_count: int | None = None,
    ) -> np.ndarray:
        """Run conjugate gradients at fixed cell, which tolerates a start far from a minimum, and load the result.

        With `free_count`, the atoms from that index on are frozen.
        """
        self.load_cell(cell_matrix, positions, species)
        with self._freeze_atoms(len(species) if free_count is None else free_count):
            self._run_commands("neigh_modify once no", f"minimize 0 {tolerance} 1000 3000")
        relaxed = self._get_unwrapped_positions(cell_matrix, positions)
        self.load_cell(cell_matrix, relaxed, species)
        return relaxed

    def minimise_cell(
        self, cell_matrix: np.ndarray, positions: np.ndarray, species: np.ndarray, relax_shape: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the cell matrix and positions near zero pressure, or near zero stress with `relax_shape`."""
        self.load_cell(cell_matrix, positions, species)
        with self._apply_fixes(f"box/relax {'tri' if relax_shape else 'iso'} 0 vmax 0.002"):
            self._run_commands("neigh_modify once no", "minimize 0 0.05 300 600")
        return self._get_deformed_geometry(cell_matrix, positions)

    def run_heating_ramp(
        self,
        cell_matrix: np.ndarray,
        positions: np.ndarray,
        species: np.ndarray,
        temperatures_K: list[float],
        random: np.random.Generator,
    ) -> list[np.ndarray]:
        """Run Langevin dynamics at fixed cell through increasing temperatures, and return the last frame at each."""
        self.load_cell(cell_matrix, positions, species)
        frames, previous_K, seed = [], 0.0, _draw_seed(random)
        for step, temperature_K in enumerate(temperatures_K):
            # By equipartition, half of the added kinetic energy becomes potential energy.
            self._run_commands(f"velocity all create {2 * temperature_K - previous_K} {seed + step} dist gaussian")
            self._run_dynamics(0.5, f"langevin {temperature_K} {temperature_K} 0.15 {seed + step} zero yes")
            frames.append(self._get_unwrapped_positions(cell_matrix, positions))
            previous_K = temperature_K
        return frames

    def anneal_positions(
        self,
        cell_matrix: np.ndarray,
        positions: np.ndarray,
        species: np.ndarray,
        temperature_K: float,
        random: np.random.Generator,
    ) -> np.ndarray:
        """Return the positions after 3 ps of cooling from `temperature_K`, at fixed cell."""
        self.load_cell(cell_matrix, positions, species)
        self._run_commands(f"velocity all create {2 * temperature_K} {_draw_seed(random)} dist gaussian")
        self._run_dynamics(3.0, f"langevin {temperature_K} {0.3 * temperature_K} 0.3 {_draw_seed(random)} zero yes")
        return self._get_unwrapped_positions(cell_matrix, positions)

    def ramp_temperature(
        self,
        cell_matrix: np.ndarray,
        positions: np.ndarray,
        species: np.ndarray,
        temperatures_K: tuple[float, float],
        duration_ps: float,
        barostat: str | None,
        random: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run Langevin dynamics from the first to the second of `temperatures_K`, and return the geometry.

        `barostat` is the coupling of `fix nph` at zero pressure, `iso` or `aniso`, or None for a fixed cell.
        """
        self.load_cell(cell_matrix, positions, species)
        start_K, end_K = temperatures_K
        self._run_commands(f"velocity all create {start_K} {_draw_seed(random)} dist gaussian")
        integrator = f"nph {barostat} 0 0 1.0 drag 2 flip no" if barostat else "nve"
        thermostat = f"langevin {start_K} {end_K} 0.2 {_draw_seed(random)} zero yes"
        self._run_dynamics(duration_ps, thermostat, integrator=integrator)
        return self._get_deformed_geometry(cell_matrix, positions)

    def compress_cell(
        self,
        cell_matrix: np.ndarray,
        positions: np.ndarray,
        species: np.ndarray,
        stretch: float,
        temperature_K: float,
        hold_ps: float,
        random: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Apply `stretch` normal to the first two cell vectors in 0.4 ps, hold it, and return the geometry."""
        self.load_cell(cell_matrix, positions, species)
        thermostat = f"langevin {temperature_K} {temperature_K} 0.3 {_draw_seed(random)} zero yes"
        self._run_commands(f"velocity all create {temperature_K} {_draw_seed(random)} dist gaussian")
        self._run_dynamics(0.4, thermostat, f"deform 1 z scale {stretch} remap x")
        self._run_dynamics(hold_ps, thermostat)
        return self._get_deformed_geometry(cell_matrix, positions)

    def compute_atom_energies(self) -> np.ndarray:
        """Return the potential's per-atom energy for each loaded atom."""
        self._run_commands("compute energies all pe/atom", "compute total all reduce sum c_energies")
        try:
            self._run_commands("thermo_style custom step c_total", "run 0 post no")
            return np.array(self._lammps.numpy.extract_compute("energies", 1, 1)[: len(self._species)])
        finally:
            self._run_commands("thermo_style custom step", "uncompute total", "uncompute energies")

    @contextmanager
    def _freeze_atoms(self, first_index: int) -> Iterator[None]:
        if first_index == len(self._species):
            yield
            return
        self._run_commands(f"group frozen id > {first_index}", "fix frozen frozen setforce 0 0 0")
        try:
            yield
        finally:
            self._run_commands("unfix frozen", "group frozen delete")

    def _run_dynamics(self, duration_ps: float, *fixes: str, integrator: str = "nve") -> None:
        self._run_commands("neighbor 0.8 bin", "neigh_modify once no", f"timestep {self._timestep_ps}")
        with self._apply_fixes(integrator, *fixes):
            self._run_commands(f"run {round(duration_ps / self._timestep_ps)} post no")

    @contextmanager
    def _apply_fixes(self, *fixes: str) -> Iterator[None]:
        names = [f"temporary{index}" for index in range(len(fixes))]
        try:
            self._run_commands(*(f"fix {name} all {fix}" for name, fix in zip(names, fixes, strict=True)))
            yield
        finally:
            self._run_commands(*(f"unfix {name}" for name in names if self._lammps.has_id("fix", name)))

    def _get_deformed_geometry(self, cell_matrix: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cell matrix and positions after LAMMPS has changed the box, with the rigid rotation removed."""
        low, high, xy, yz, xz, *_ = self._lammps.extract_box()
        box = np.diag(np.subtract(high, low)) + np.array([[0, 0, 0], [xy, 0, 0], [xz, yz, 0]])
        transform = self._rotation @ np.linalg.solve(self._box, box) @ self._rotation.T
        origin = np.array(low) @ self._rotation.T
        positions = self._get_unwrapped_positions(cell_matrix @ transform, reference @ transform + origin) - origin
        rotation, stretch = polar(transform, side="left")
        return cell_matrix @ stretch, positions @ rotation.T

    def _get_unwrapped_positions(self, cell_matrix: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return the current positions as the periodic images nearest to `reference`, with the mean drift removed."""
        order = np.argsort(self._lammps.numpy.extract_atom("id")[: len(reference)])
        shifts = self._lammps.numpy.extract_atom("x")[order] @ self._rotation.T - reference
        shifts -= np.round(Cell(cell_matrix).scaled_positions(shifts)) @ cell_matrix
        return np.asarray(reference + shifts - shifts.mean(axis=0))

    def _compute_single_atom_energies(self, box_length: float) -> np.ndarray:
        energies, centre = [], np.full((1, 3), box_length / 2)
        for species in range(len(self.elements)):
            self.load_cell(box_length * np.eye(3), centre, np.array([species]))
            energies.append(self.evaluate_forces(centre).energy)
        return np.array(energies)

    def _run_commands(self, *commands: str) -> None:
        for command in commands:
            try:
                self._lammps.command(command)
            except Exception as error:  # LAMMPS's Python module raises the base class
                raise EngineError(str(error).strip().splitlines()[0]) from error
