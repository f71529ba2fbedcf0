"""Direct LAMMPS labels of random alloys across composition space, cached on disk, for domain.py."""

from collections.abc import Iterator
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
from ase import Atoms
from threadpoolctl import threadpool_limits

from vacform.config.recipe import PotentialTable
from vacform.config.validation import convert_table, read_toml
from vacform.crystal.prototypes import PROTOTYPES
from vacform.labelling.engine import Engine, EngineError
from vacform.labelling.host import UnstableHostError, relax_host_to_zero_pressure
from vacform.labelling.potential import read_potential
from vacform.labelling.protocol import CellLabeller

RECIPES_DIRECTORY = Path(__file__).parents[2] / "recipes"
QUICK, PRECISE = (48, 0.12), (256, 0.03)  # the number of labelled sites, and the force tolerance in eV/Å


def read_model_recipe(model):
    return read_toml(RECIPES_DIRECTORY / f"{model.name}.toml")


def read_model_potential(model):
    table = convert_table(read_model_recipe(model)["potential"], PotentialTable, "[potential]")
    return read_potential(table, model.elements, RECIPES_DIRECTORY)


def list_compositions(model):
    """Return atomic fractions on both sides of the edges of the model's ranges, and far beyond them."""
    count = len(model.elements)
    centre, corners = np.full(count, 1 / count), np.eye(count)
    low, high = np.array([model.card["domain"]["fraction_ranges"][element] for element in model.elements]).T

    def vary_element(index, fraction):
        return corners[index] * fraction + (1 - corners[index]) * (1 - fraction) / (count - 1)

    if low.max() == 0:
        points = [vary_element(index, x) for index in range(count) for x in (0, 0.5, 0.65, 0.75, 0.85, 1)]
        points += [x * a + (1 - x) * b for a, b in combinations(corners, 2) for x in (0.2, 0.35, 0.5, 0.65, 0.8)]
    else:
        points = [
            vary_element(index, np.clip(edge[index] + sign * excess, 0, 1))
            for excess in (0.04, 0.08, 0.16)
            for index in range(count)
            for edge, sign in ((low, -1), (high, 1))
        ]
        steps = permutations(range(count), 2) if count < 5 else zip(range(count), np.roll(range(count), 2), strict=True)
        for first, second in steps:
            step = min(high[first] - centre[first], centre[second] - low[second]) + 0.04
            points.append(centre + step * (corners[first] - corners[second]))
    return [centre, *points]


def label_compositions(model, compositions, cache_directory, precision=QUICK) -> Iterator[Atoms]:
    """Yield each stable alloy's relaxed cell, with the array `ref_energy`, which is NaN at unlabelled sites."""
    recipe = read_model_recipe(model)
    lattice = PROTOTYPES[recipe["crystal"]["lattice"]]
    spacing = recipe["crystal"]["lattice_constant"] / lattice.constant
    crystal = lattice.build(spacing, lattice.repeat)
    cache_directory.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1), Engine(read_model_potential(model)) as engine:
        for fractions in compositions:
            counts = np.diff(np.round(np.cumsum([0, *fractions]) * len(crystal))).astype(int)
            path = cache_directory / f"{model.name}-{'-'.join(map(str, counts))}-{precision[0]}-sites.npz"
            if not path.exists():
                np.savez(path, **label_cell(engine, crystal, spacing, counts, *precision))
            with np.load(path) as labels:
                if labels:
                    symbols = np.array(model.elements)[labels["species"]]
                    atoms = Atoms(symbols, labels["positions"], cell=labels["cell"], pbc=True)
                    atoms.arrays["ref_energy"] = labels["energy"]
                    yield atoms


def label_cell(engine, crystal, spacing, counts, site_count, force_tolerance):
    """Return the arrays of one relaxed cell with `counts` atoms of each species, or none if it is unstable."""
    random = np.random.default_rng(counts)
    species = random.permutation(np.repeat(np.arange(len(counts), dtype=np.int32), counts))
    try:
        host = relax_host_to_zero_pressure(engine, crystal.cell.array, crystal.positions, species, spacing)
        sites = random.permutation(len(species))[:site_count]
        state, _ = CellLabeller(engine, host, sites, force_tolerance, random).label_deformation(np.eye(3))
    except UnstableHostError, EngineError:
        return {}
    return {"species": species, "positions": host.positions, "cell": host.cell_matrix, "energy": state.energy}
