"""Labels for an annealed microstructure, at fixed cell. Unstable sites keep their removal energy."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from ase import Atoms, units

from vacform.config.hosts import MicrostructureTable
from vacform.crystal.structure_types import classify_structure_types
from vacform.dataset import DropReason, Frame, State
from vacform.labelling.annealing import AnnealedCell, anneal_microstructure
from vacform.labelling.chemical_potentials import compute_chemical_potentials
from vacform.labelling.cutout import CutoutLabeller
from vacform.labelling.decoration import draw_species
from vacform.labelling.defects.specification import DefectSpecification
from vacform.labelling.engine import Engine, Evaluation
from vacform.labelling.host import HealedDefectError, Host, relax_host
from vacform.labelling.quenched import require_crystal_volumes
from vacform.labelling.recipe import CellGroup, Recipe
from vacform.labelling.reference_cells import create_reservoir
from vacform.labelling.relaxation import Minimum, relax_positions
from vacform.labelling.selection import rank_sites_by_uncertainty
from vacform.labelling.structure import at_defect
from vacform.labelling.thermal import sample_thermal_copies
from vacform.labelling.vacancy import get_stability, relax_vacancy

_MAX_WHOLE_CELL_ATOMS = 700  # up to this size, relaxing the whole cell is faster than relaxing a cut-out
_UNSTABLE_FORCE_TOLERANCE = 0.25  # eV/Å; the removal energy of an unstable site only sets the scale of sigma
# The cumulative fractions of the labels for the atoms at a defect, and for those and their first neighbours.
_DEFECT_SITE_FRACTIONS = (0.7, 0.93)


def label_microstructure(
    engine: Engine,
    recipe: Recipe,
    group: CellGroup,
    table: MicrostructureTable,
    defect: DefectSpecification,
    random: np.random.Generator,
) -> tuple[list[tuple[State, list[Frame]]], Counter[str]]:
    """Return the states with their frames, and the drop counts. Raises UnstableHostError if the cell melts or heals.

    enthalpy = removal energy + mu + P x atomic volume, from a perfect crystal at the mean crystalline atomic volume.
    """
    crystal, prototype_name = recipe.crystal, recipe.crystal.prototype.name
    ideal_sites = Atoms(positions=defect.positions, cell=defect.cell_matrix, pbc=True)
    species = draw_species(ideal_sites, 1.0, group.composition, group.order, random)
    cell = anneal_microstructure(engine, defect, crystal.spacing, species, table, random)
    cell_matrix, positions = cell.cell_matrix, cell.positions
    if not at_defect(positions, cell_matrix, prototype_name).any():
        raise HealedDefectError
    atomic_volume = float(np.nanmean(require_crystal_volumes(cell_matrix, positions, prototype_name)))
    reservoir = create_reservoir(engine, crystal, species, atomic_volume, random)
    potentials = compute_chemical_potentials(engine, reservoir, recipe.force_tolerance, random)

    sites = _select_sites(engine, cell, group, prototype_name, random)
    removal_energy, stability, unknown = np.full((3, len(species)), np.nan)
    if len(species) <= _MAX_WHOLE_CELL_ATOMS:
        host = relax_host(engine, cell_matrix, positions, species, reservoir.spacing, has_defects=True)
        positions, labels = host.positions, _label_in_whole_cell(engine, host, sites, recipe.force_tolerance)
    else:
        labels = CutoutLabeller(engine, cell_matrix, positions, species).label_sites(sites)
    removal_energy[sites], stability[sites] = labels
    enthalpy = removal_energy + potentials[species] + reservoir.pressure * atomic_volume
    state = State(
        species,
        cell_matrix,
        np.full((3, 3), np.nan),
        reservoir.pressure / units.GPa,
        potentials,
        energy=unknown,
        volume=unknown,
        enthalpy=np.where(stability == 1, enthalpy, np.nan),
        atomic_volume=atomic_volume,
        removal_energy=removal_energy,
        stability=stability,
        structure_type=classify_structure_types(positions, cell_matrix),
    )

    states = [(state, [Frame(positions), *([cell.snapshot] if cell.snapshot else [])])]
    dropped: Counter[str] = Counter({DropReason.NOT_CONVERGED: int(np.isnan(stability[sites]).sum())})
    for _ in range(table.thermal_copies):
        copies = sample_thermal_copies(engine, state, positions, reservoir.spacing, group.temperatures_K, random)
        dropped[DropReason.THERMAL_FRAME_REARRANGED] += len(group.temperatures_K) - len(copies)
        states += [(copy_state, [frame]) for copy_state, frame in copies]
    return states, dropped


def _select_sites(
    engine: Engine, cell: AnnealedCell, group: CellGroup, prototype_name: str, random: np.random.Generator
) -> np.ndarray:
    sites = random.permutation(len(cell.species))
    if group.selection_model is not None:
        positions = (cell.snapshot or cell).positions
        atoms = Atoms(np.array(engine.elements)[cell.species], positions, cell=cell.cell_matrix, pbc=True)
        return rank_sites_by_uncertainty(group.selection_model, atoms, cell, prototype_name, sites)[: group.sites]
    for shells, fraction in enumerate(_DEFECT_SITE_FRACTIONS):
        # A stable sort keeps the sites that the previous iteration selected in front.
        is_preferred = at_defect(cell.positions, cell.cell_matrix, prototype_name, shells)[sites]
        is_preferred &= np.cumsum(is_preferred) <= round(fraction * group.sites)
        sites = sites[np.argsort(~is_preferred, kind="stable")]
    return sites[: group.sites]


class _VacancyRecorder:
    """An energy surface that records the lowest-energy configuration with a vacancy."""

    def __init__(self, engine: Engine, positions: np.ndarray) -> None:
        self._engine, self.positions, self.energy = engine, positions, np.inf

    def evaluate_forces(self, positions: np.ndarray, masked: Sequence[int] = ()) -> Evaluation:
        evaluation = self._engine.evaluate_forces(positions, masked)
        if masked and evaluation.energy < self.energy:
            self.positions, self.energy = positions, evaluation.energy
        return evaluation


def _label_in_whole_cell(
    engine: Engine, host: Host, sites: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the removal energies and the stabilities of `sites`. `engine` has `host` loaded."""
    energies, stabilities = np.full((2, len(sites)), np.nan)
    unfinished = []
    for row, site in enumerate(sites):
        recorder = _VacancyRecorder(engine, host.positions)
        outcome = relax_vacancy(recorder, host, site, host.positions, tolerance)
        if outcome == DropReason.NOT_CONVERGED:
            # Soft sites converge slowly, and dropping them would bias the stability labels.
            outcome = relax_vacancy(recorder, host, site, recorder.positions, tolerance)
        stabilities[row] = get_stability(outcome)
        if isinstance(outcome, Minimum):
            energies[row] = outcome.energy
        elif outcome == DropReason.HOST_REARRANGED:
            energies[row] = recorder.energy
        elif outcome == DropReason.VACANCY_MOVED:
            unfinished.append((row, site, recorder))
    for row, site, recorder in unfinished:
        # An atom has moved further than the skin of the host's neighbour list.
        engine.load_cell(host.cell_matrix, recorder.positions, host.species)
        solver = host.preconditioner.create_solver([site], None)
        relax_positions(recorder, recorder.positions, solver, _UNSTABLE_FORCE_TOLERANCE, [site])
        energies[row] = recorder.energy
    return energies - host.energy, stabilities
