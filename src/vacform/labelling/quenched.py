"""Labels for a frame without a zero-pressure reference cell. It is quenched at fixed cell, and gets only enthalpies."""

from collections import Counter

import numpy as np
from ase import units

from vacform.dataset import DropReason, State
from vacform.labelling.chemical_potentials import compute_chemical_potentials
from vacform.labelling.engine import Engine
from vacform.labelling.host import Host, NoCrystalError
from vacform.labelling.relaxation import Minimum
from vacform.labelling.structure import compute_crystal_volumes
from vacform.labelling.vacancy import get_stability, relax_vacancy

_MIN_CRYSTALLINE_FRACTION = 0.2
_MAX_EMPTY_FRACTION = 0.05  # of the cell's volume; above it, the cell's pressure is rescaled to the material's volume


def require_crystal_volumes(cell_matrix: np.ndarray, positions: np.ndarray, prototype_name: str) -> np.ndarray:
    """Return `compute_crystal_volumes`, or raise NoCrystalError if too few atoms are crystalline."""
    volumes = compute_crystal_volumes(positions, cell_matrix, prototype_name)
    if np.isfinite(volumes).mean() < _MIN_CRYSTALLINE_FRACTION:
        raise NoCrystalError
    return volumes


def label_quenched_frame(
    engine: Engine,
    host: Host,
    prototype_name: str,
    sites: np.ndarray,
    label_count: int,
    tolerance: float,
    random: np.random.Generator,
) -> tuple[State, Counter[str]]:
    """Label `sites` in order until `label_count` have succeeded, or twice as many have been attempted.

    enthalpy = fixed-cell energy + P x atomic volume, with that volume and mu from the crystalline atoms.
    """
    volumes = require_crystal_volumes(host.cell_matrix, host.positions, prototype_name)
    is_crystalline = np.isfinite(volumes)
    atomic_volume = volumes[is_crystalline].mean()
    filled_fraction = atomic_volume * len(volumes) / host.volume
    pressure = host.pressure / (filled_fraction if filled_fraction < 1 - _MAX_EMPTY_FRACTION else 1.0)
    potentials = compute_chemical_potentials(engine, host, tolerance, random, is_crystalline)
    engine.load_cell(host.cell_matrix, host.positions, host.species)
    removal_energy, stability, unknown = np.full((3, len(volumes)), np.nan)
    dropped: Counter[str] = Counter()
    for attempt_count, site in enumerate(sites[: 2 * label_count]):
        if attempt_count - dropped.total() == label_count:
            break
        potential = potentials[host.species[site]]
        outcome: Minimum | DropReason = DropReason.NO_CHEMICAL_POTENTIAL
        if np.isfinite(potential):
            outcome = relax_vacancy(engine, host, site, host.positions, tolerance)
        stability[site] = get_stability(outcome)
        if isinstance(outcome, Minimum):
            removal_energy[site] = outcome.energy - host.energy
        else:
            dropped[outcome] += 1
    conditions = (np.full((3, 3), np.nan), pressure / units.GPa, potentials)
    enthalpy = removal_energy + potentials[host.species] + pressure * atomic_volume
    labels = (unknown, unknown, enthalpy, atomic_volume, removal_energy, stability)
    return State(host.species, host.cell_matrix, *conditions, *labels), dropped
