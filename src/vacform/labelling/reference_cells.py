"""The relaxed cell from which all states of a cell derive: an alloy, a host with defects, or a user's structure."""

from dataclasses import dataclass

import numpy as np
from ase import Atoms
from scipy import optimize

from vacform.crystal.structure_types import BCC, FCC, HCP, OTHER, classify_structure_types
from vacform.dataset import THERMAL, Frame
from vacform.labelling.crystal import Crystal
from vacform.labelling.decoration import draw_ordered_species, draw_species
from vacform.labelling.defects.specification import DefectSpecification, Shock
from vacform.labelling.engine import Engine, EngineError
from vacform.labelling.host import (
    HealedDefectError,
    Host,
    UnstableHostError,
    deform_host,
    has_positive_shear_moduli,
    relax_host,
    relax_host_to_zero_pressure,
)
from vacform.labelling.quenched import require_crystal_volumes
from vacform.labelling.recipe import CellGroup
from vacform.labelling.structure import at_defect, compute_metric_tensors, find_orientation


@dataclass(frozen=True)
class ReferenceCell:
    host: Host  # at zero pressure, unless it is the quench of `snapshot`
    ideal_fractions: np.ndarray | None = None  # the fractional coordinates of the lattice sites
    perfect: Host | None = None  # the defect-free alloy, if `host` has defects
    vacuum_normals: tuple[np.ndarray, ...] = ()  # one for a slab, more for a wire or a particle
    snapshot: Frame | None = None  # a molecular dynamics frame, which has no zero-pressure state

    @property
    def has_defects(self) -> bool:
        return self.perfect is not None or self.snapshot is not None


def create_reference_cell(
    engine: Engine, crystal: Crystal, group: CellGroup, cell_index: int, random: np.random.Generator
) -> ReferenceCell:
    if group.defect_builder is not None:
        defect = group.defect_builder(cell_index, random)
        if (order := defect.long_range_order) is None:
            return _create_defect_cell(engine, crystal, group, defect, random)
        sites = Atoms(positions=crystal.spacing * defect.positions, cell=crystal.spacing * defect.cell_matrix, pbc=True)
        species = draw_ordered_species(order.sublattice, group.composition, order.parameter, random)
        return _relax_alloy(engine, crystal, sites, species)
    if group.structures:
        return _relax_input_structure(engine, crystal, group.structures[cell_index], random)
    return _create_alloy(engine, crystal, crystal.build_sites(), group.composition, random, group.order)


def is_stable(engine: Engine, crystal: Crystal, composition: np.ndarray, random: np.random.Generator) -> bool:
    """Whether a random alloy in the `composition` range keeps the crystal's lattice under rattling and shear."""
    try:
        host = _create_alloy(engine, crystal, crystal.build_sites(), composition, random).host
        return has_positive_shear_moduli(engine, deform_host(engine, host, np.eye(3), random))
    except UnstableHostError, EngineError:
        return False


def _relax_input_structure(
    engine: Engine, crystal: Crystal, atoms: Atoms, random: np.random.Generator
) -> ReferenceCell:
    """A structure with a temperature is a molecular dynamics frame, and is quenched at fixed cell."""
    name, cell_matrix = crystal.prototype.name, atoms.cell.array
    species = np.array([engine.elements.index(symbol) for symbol in atoms.symbols])
    rattled = atoms.positions + random.normal(scale=0.01, size=(len(atoms), 3))
    positions = engine.minimise_positions(cell_matrix, rattled, species, 0.5)
    atomic_volume = np.nanmean(require_crystal_volumes(cell_matrix, positions, name))
    spacing = np.cbrt(atomic_volume / crystal.prototype.atomic_volume)
    if "temperature_K" in atoms.info:
        host = relax_host(engine, cell_matrix, positions, species, spacing, has_defects=True)
        return ReferenceCell(host, snapshot=Frame(atoms.positions, THERMAL, atoms.info["temperature_K"]))
    if not at_defect(positions, cell_matrix, name).any():
        return ReferenceCell(relax_host_to_zero_pressure(engine, cell_matrix, positions, species, spacing))
    perfect = _create_perfect_host(engine, crystal, species, find_orientation(positions, cell_matrix, name), random)
    normals = _find_vacuum_normals(cell_matrix, positions, 2.2 * spacing)
    if len(normals) == 1:
        # A slab models the surface of a bulk body, so it takes the bulk's in-plane lattice constant.
        metric = np.nanmean(compute_metric_tensors(positions, cell_matrix, name), axis=0)
        scale = perfect.spacing / np.sqrt((np.trace(metric) - normals[0] @ metric @ normals[0]) / 2)
        cell_matrix, positions = scale * cell_matrix, scale * positions
    elif not normals:
        cell_matrix, positions = engine.minimise_cell(cell_matrix, positions, species, relax_shape=False)
    host = relax_host(engine, cell_matrix, positions, species, perfect.spacing, has_defects=True)
    return ReferenceCell(host, perfect=perfect, vacuum_normals=normals)


def _find_vacuum_normals(
    cell_matrix: np.ndarray, positions: np.ndarray, min_thickness: float
) -> tuple[np.ndarray, ...]:
    normals = []
    for reciprocal_vector in np.linalg.inv(cell_matrix).T:
        fractions, norm = np.sort(positions @ reciprocal_vector % 1.0), np.linalg.norm(reciprocal_vector)
        if np.diff(fractions, append=fractions[0] + 1).max() > min_thickness * norm:
            normals.append(reciprocal_vector / norm)
    return tuple(normals)


def _create_defect_cell(
    engine: Engine, crystal: Crystal, group: CellGroup, defect: DefectSpecification, random: np.random.Generator
) -> ReferenceCell:
    sites = Atoms(positions=defect.positions, cell=defect.cell_matrix, pbc=True)
    species = draw_species(sites, 1.0, group.composition, group.order, random)
    perfect = _create_perfect_host(engine, crystal, species, defect.orientation, random)
    spacing = perfect.spacing
    cell_matrix, positions = spacing * defect.cell_matrix, spacing * defect.positions
    if defect.shock is not None:
        return _apply_shock(engine, crystal, (cell_matrix, positions, species), spacing, defect.shock, random)
    # Rattling moves symmetric sites off their saddle points.
    rattled = positions + random.normal(scale=0.03, size=positions.shape)
    positions = engine.minimise_positions(cell_matrix, rattled, species, 0.5)
    is_slab, relax_shape = defect.cell_freedom == "slab", defect.cell_freedom == "shape"
    if group.anneal_K:
        if not is_slab:
            cell_matrix, positions = engine.minimise_cell(cell_matrix, positions, species, relax_shape)
        positions = engine.anneal_positions(cell_matrix, positions, species, group.anneal_K, random)
        positions = engine.minimise_positions(cell_matrix, positions, species, 0.5)
    if not is_slab:
        cell_matrix, positions = engine.minimise_cell(cell_matrix, positions, species, relax_shape)
    host = relax_host(engine, cell_matrix, positions, species, spacing, has_defects=True)
    if not at_defect(host.positions, host.cell_matrix, crystal.prototype.name).any():
        raise HealedDefectError
    return ReferenceCell(host, perfect=perfect, vacuum_normals=(np.eye(3)[2],) if is_slab else ())


def _apply_shock(
    engine: Engine,
    crystal: Crystal,
    cell: tuple[np.ndarray, np.ndarray, np.ndarray],
    spacing: float,
    shock: Shock,
    random: np.random.Generator,
) -> ReferenceCell:
    """A small cell has no dislocation sources, so it is compressed beyond the target ratio until it yields."""
    cell_matrix, positions, species = cell
    # Strain alone transforms FCC to BCC (the Bain path), and such a cell is marginally stable.
    bain_types = [BCC] if crystal.prototype.name == "fcc" else []
    plastic_types = [OTHER, FCC if crystal.prototype.name == "hcp" else HCP]
    temperature_K = shock.temperature_K

    def compute_type_fraction(quenched: np.ndarray, types: list[int]) -> float:
        return float(np.isin(classify_structure_types(quenched, cell_matrix), types).mean())

    current_ratio = 1.0
    for ratio in shock.volume_ratio ** np.array([1.0, 1.2, 1.45, 1.75]):
        stretch, current_ratio = ratio / current_ratio, ratio
        cell_matrix, positions = engine.compress_cell(
            cell_matrix, positions, species, stretch, temperature_K, 1.0, random
        )
        if compute_type_fraction(engine.minimise_positions(cell_matrix, positions, species, 3.0), plastic_types) > 0.15:
            break
    stretch = shock.volume_ratio / current_ratio
    cell_matrix, positions = engine.compress_cell(cell_matrix, positions, species, stretch, temperature_K, 3.0, random)
    quenched = engine.minimise_positions(cell_matrix, positions, species, 1.0)
    if compute_type_fraction(quenched, bain_types) > 0.1 or compute_type_fraction(quenched, [OTHER]) > 0.6:
        raise UnstableHostError
    host = relax_host(engine, cell_matrix, quenched, species, spacing * np.cbrt(shock.volume_ratio), has_defects=True)
    return ReferenceCell(host, snapshot=Frame(positions, THERMAL, temperature_K))


def _create_perfect_host(
    engine: Engine, crystal: Crystal, species: np.ndarray, orientation: np.ndarray, random: np.random.Generator
) -> Host:
    """Create a defect-free random alloy with the composition of `species` and the given `orientation`."""
    sites = crystal.build_sites()
    sites.set_cell(sites.cell.array @ orientation.T, scale_atoms=True)
    return _create_alloy(engine, crystal, sites, _measure_composition(engine, species, len(sites)), random).host


def create_reservoir(
    engine: Engine, crystal: Crystal, species: np.ndarray, atomic_volume: float, random: np.random.Generator
) -> Host:
    """Create a defect-free random alloy with the composition of `species`, at `atomic_volume` in Å³."""
    sites = crystal.build_sites()
    scale = np.cbrt(atomic_volume * len(sites) / sites.get_volume())
    decoration = draw_species(sites, crystal.spacing, _measure_composition(engine, species, len(sites)), (0, 0), random)
    return relax_host(engine, scale * sites.cell.array, scale * sites.positions, decoration, scale * crystal.spacing)


def _measure_composition(engine: Engine, species: np.ndarray, site_count: int) -> np.ndarray:
    """Return the fractions of `species` as ranges, for a perfect crystal of `site_count` atoms."""
    fractions = np.bincount(species, minlength=len(engine.elements)) / len(species)
    # Every element that is present needs a chemical potential, so a dilute one gets at least 4 atoms.
    fractions = np.where(fractions > 0, np.maximum(fractions, 4 / site_count), 0.0)
    return np.stack([fractions] * 2, axis=1)


def _create_alloy(
    engine: Engine,
    crystal: Crystal,
    sites: Atoms,
    composition: np.ndarray,
    random: np.random.Generator,
    order: tuple[float, float] = (0.0, 0.0),
) -> ReferenceCell:
    return _relax_alloy(engine, crystal, sites, draw_species(sites, crystal.spacing, composition, order, random))


def _relax_alloy(engine: Engine, crystal: Crystal, sites: Atoms, species: np.ndarray) -> ReferenceCell:
    def compute_energy(scale: float) -> float:
        engine.load_cell(scale * sites.cell.array, scale * sites.positions, species)
        return engine.evaluate_forces(scale * sites.positions).energy

    # The volume is optimised before the atoms, so that an inaccurate `lattice_constant` cannot destabilise the crystal.
    scale = optimize.minimize_scalar(compute_energy, bounds=(0.88, 1.12), options={"xatol": 1e-3}).x
    host = relax_host_to_zero_pressure(
        engine, scale * sites.cell.array, scale * sites.positions, species, scale * crystal.spacing
    )
    if at_defect(host.positions, host.cell_matrix, crystal.prototype.name).any():
        raise UnstableHostError
    return ReferenceCell(host, sites.get_scaled_positions(wrap=False))
