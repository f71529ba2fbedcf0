"""Equilibrium short-range order from kinetic Monte Carlo, against LAMMPS's `fix atom/swap`.

The barrier model is trained on energies of relaxed cells, so the comparable run alternates swaps with dynamics. A
second run swaps on rigid ideal sites, to quantify the effect of relaxation. All runs use the same cell.
"""

import argparse
import itertools
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common.crystals import ELEMENTS, build_random_alloy, open_crystal
from vacform.crystal.order import compute_warren_cowley, count_pairs
from vacform.crystal.site_map import map_to_lattice
from vacform.kmc import KineticMonteCarlo
from vacform.support.tables import format_table

BLOCK_COUNT = 10  # the first is discarded; the standard error comes from the others


def list_species(atoms):
    return [species for species, element in enumerate(ELEMENTS) if element in atoms.symbols]


def sample_swap_order(atoms, temperature, samples, has_dynamics):
    """Return the Warren-Cowley parameters after each 240 trial swaps."""
    lammps, mapping = open_crystal(atoms), map_to_lattice(atoms)
    swap_interval = 20 if has_dynamics else 1
    lammps.commands_list(["neighbor 0.6 bin", "timestep 0.005"])
    if has_dynamics:
        lammps.command(f"velocity all create {2 * temperature} 1")
        lammps.commands_list(["fix move all nve", f"fix bath all langevin {temperature} {temperature} 0.5 1 zero yes"])
    pairs = list(itertools.combinations(list_species(atoms), 2))
    for seed, (first, second) in enumerate(pairs, 1):
        settings = f"{swap_interval} {120 // len(pairs)} {seed} {temperature}"
        lammps.command(f"fix swap{seed} all atom/swap {settings} types {first + 1} {second + 1}")
    order = []
    for _ in range(samples):
        lammps.command(f"run {2 * swap_interval} post no")
        species = np.array(lammps.gather_atoms("type", 0, 1)) - 1
        order.append(compute_warren_cowley(count_pairs(mapping.grid, mapping.build_occupancy(species), 4)))
    lammps.close()
    return np.array(order)


def sample_kmc_order(atoms, options):
    simulation = KineticMonteCarlo(atoms, options.model, temperature_K=options.temperature, vacancies=1, seed=1)
    return simulation.run(options.hops).order[0, 1:, 0]


def load_or_compute(directory, name, compute):
    if directory is None:
        return compute()
    if not (path := directory / f"{name}.npy").exists():
        np.save(path, compute())
    return np.load(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="CoCrFeNi-barriers")
    parser.add_argument("--temperature", type=float, default=1000)
    parser.add_argument("--elements", nargs="+", choices=ELEMENTS, default=ELEMENTS, help="in equal fractions")
    parser.add_argument("--repeat", type=int, default=4)
    parser.add_argument("--samples", type=int, default=300, help="the number of samples, 240 trial swaps apart")
    parser.add_argument("--hops", type=int, default=3_000_000, help="Fe jumps rarely, so its order converges slowly")
    parser.add_argument("--keep", type=Path, help="a cache directory for the LAMMPS runs")
    options = parser.parse_args()
    atoms = build_random_alloy(options.repeat, options.elements)

    runs = {}
    for name, has_dynamics in (("atom/swap with dynamics", True), ("atom/swap on rigid sites", False)):
        samples = options.samples if has_dynamics else max(BLOCK_COUNT, options.samples // 3)
        mode = "moving" if has_dynamics else "rigid"
        key = f"swap-{atoms.symbols.formula:hill}-{options.temperature:g}-{samples}-{mode}"
        runs[name] = load_or_compute(
            options.keep, key, partial(sample_swap_order, atoms, options.temperature, samples, has_dynamics)
        )
    runs = {"kMC": sample_kmc_order(atoms, options), **runs}

    blocks = {
        name: np.array([block.mean(0) for block in np.array_split(run, BLOCK_COUNT)[1:]]) for name, run in runs.items()
    }
    means = {name: values.mean(0) for name, values in blocks.items()}
    errors = {name: values.std(0, ddof=1) / np.sqrt(len(values)) for name, values in blocks.items()}
    rows = [
        {"pair": f"{ELEMENTS[i]}-{ELEMENTS[j]}"}
        | {name: f"{means[name][i, j]:.3f} ± {errors[name][i, j]:.3f}" for name in runs}
        for i, j in itertools.combinations_with_replacement(list_species(atoms), 2)
    ]
    max_differences = {name: np.nanmax(np.abs(means[name] - means["kMC"])) for name in list(runs)[1:]}
    print(f"First-shell Warren-Cowley order of {atoms.symbols.formula:hill} at {options.temperature:g} K\n")
    print(format_table([*rows, {"pair": "largest difference from kMC"} | max_differences], digits=3))


if __name__ == "__main__":
    main()
