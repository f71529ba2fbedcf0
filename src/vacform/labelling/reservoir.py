"""The chemical potentials, pressure and atomic volume of a region's crystalline atoms, from cut-outs."""

from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np

from vacform.labelling.cutout import CutoutLabeller
from vacform.labelling.engine import Engine
from vacform.labelling.regions import Region
from vacform.labelling.structure import compute_crystal_volumes

RESERVOIR_RADIUS = 6.0  # of a local reservoir, in nearest-neighbour distances
_MIN_CRYSTALLINE_ATOMS = 50
_STRAIN_STEP = 1e-3


@dataclass(frozen=True)
class Reservoir:
    """Unknown values are NaN."""

    chemical_potentials: np.ndarray  # [elements], eV
    pressure: float  # static, eV/Å³
    atomic_volume: float  # Å³

    @property
    def enthalpy_offsets(self) -> np.ndarray:
        """Each element's formation enthalpy minus its removal energy, in eV."""
        return self.chemical_potentials + self.pressure * self.atomic_volume


def measure_reservoir(
    engine: Engine,
    labeller: CutoutLabeller,
    region: Region,
    rows: np.ndarray,
    prototype_name: str,
    random: np.random.Generator,
    batch_count: int = 1,
) -> Reservoir:
    """Measure the reservoir of the crystalline atoms among `rows`, with the method of `compute_chemical_potentials`.

    Each pair of elements gets `batch_count` batches of substitutions in each direction, each in its own cut-out.
    """
    potentials = np.full(len(engine.elements), np.nan)
    volumes = compute_crystal_volumes(region.positions, region.cell_matrix, prototype_name, rows)
    rows, volumes = rows[np.isfinite(volumes)], volumes[np.isfinite(volumes)]
    if len(rows) < min(_MIN_CRYSTALLINE_ATOMS, len(region.species) / 2):
        return Reservoir(potentials, np.nan, np.nan)
    present, counts = np.unique(region.species[rows], return_counts=True)

    def measure_substitution(old: int, new: int) -> float:
        eligible = rows[region.species[rows] == old]
        centres = random.choice(eligible, 4 * batch_count)
        energies = (labeller.compute_substitution_energy(centre, eligible, new) for centre in centres)
        valid = list(islice(filter(np.isfinite, energies), batch_count))
        return float(np.mean(valid)) if valid else np.nan

    # The least-squares solution for all pairs is the mean of each column.
    differences = np.zeros((len(present), len(present)))
    for first, second in combinations(range(len(present)), 2):
        old, new = present[first], present[second]
        differences[first, second] = (measure_substitution(old, new) - measure_substitution(new, old)) / 2
    relative = (differences - differences.T).mean(axis=0)

    def compute_mean_atom_energy(scale: float) -> float:
        engine.load_cell(scale * region.cell_matrix, scale * region.positions, region.species)
        return float(engine.compute_atom_energies()[rows].mean())

    # The pressure is a finite difference, because some pair styles leave their per-atom virials at zero.
    compressed, expanded = compute_mean_atom_energy(1 - _STRAIN_STEP), compute_mean_atom_energy(1 + _STRAIN_STEP)
    potentials[present] = relative - np.average(relative, weights=counts) + (compressed + expanded) / 2
    atomic_volume = float(volumes.mean())
    return Reservoir(potentials, (compressed - expanded) / (6 * _STRAIN_STEP * atomic_volume), atomic_volume)
