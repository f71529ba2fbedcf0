"""Speed of lattice energies and swap Monte Carlo, against icet's cluster expansion.

Times are the CPU time of one thread. icet's expansion has cutoffs of 5.6, 5.6 and 4.6 Å.
"""

import argparse

import numpy as np
from ase import Atoms
from ase.build import bulk
from icet import ClusterExpansion, ClusterSpace
from icet.input_output.logging_tools import set_log_config
from mchammer.calculators import ClusterExpansionCalculator
from mchammer.ensembles import CanonicalEnsemble

import vacform
from benchmarks.common.comparison import Comparison
from benchmarks.common.timing import measure_cpu_seconds
from vacform.crystal.decoration import DecoratedCell
from vacform.energy.annealing import anneal, build_random_cell
from vacform.support.tables import format_table

CUTOFFS, TEMPERATURE_K = [5.6, 5.6, 4.6], 1000
# In Å. From 3.234 on, the cutoffs would miss the fifth shell, and icet's errors would be several times larger.
LATTICE_CONSTANT = 3.2


def build_cluster_space(elements, cutoffs=CUTOFFS):
    set_log_config(level="ERROR")
    return ClusterSpace(bulk(elements[0], "bcc", a=LATTICE_CONSTANT), cutoffs, list(elements))


def build_ideal_atoms(cell):
    offsets, periods = cell.mapping.get_offsets(np.arange(len(cell))), np.array(cell.mapping.grid.periods)
    atoms = Atoms(cell.numbers, offsets * LATTICE_CONSTANT / 2, cell=periods * LATTICE_CONSTANT / 2, pbc=True)
    atoms.wrap()
    return atoms


def measure_anneal_swap(model, repeat, trials):
    """Return `anneal`'s seconds per trial, with its measurements. The first stage has the setup and is not timed."""
    atoms = build_random_cell(model, [repeat] * 3, {}, seed=1)
    stages = anneal(model, atoms, [TEMPERATURE_K] * 2, sweeps := max(1, trials // len(atoms)))
    next(stages)
    return measure_cpu_seconds(lambda: next(stages)) / (sweeps * len(atoms))


def build_baseline_expansion(model, space, repeat):
    """The time of a step does not depend on the coefficients, so long as none is zero."""
    atoms = build_ideal_atoms(DecoratedCell.from_atoms(build_random_cell(model, [repeat] * 3, {}, seed=1)))
    expansion = ClusterExpansion(space, np.random.default_rng(0).normal(0, 1e-3, len(space)))
    return atoms, expansion


def measure_baseline_swap(atoms, expansion, trials):
    calculator = ClusterExpansionCalculator(atoms, expansion)
    ensemble = CanonicalEnsemble(atoms, calculator, TEMPERATURE_K, random_seed=1, trajectory_write_interval=np.inf)
    ensemble.run(1)
    return measure_cpu_seconds(lambda: ensemble.run(trials)) / trials


def measure_comparisons(settings):
    model = vacform.load("MoNbTaW-energy")
    space = build_cluster_space(model.elements)
    for repeat in [3] if settings.quick else [3, 8]:
        atoms, expansion = build_baseline_expansion(model, space, repeat)
        seconds = measure_anneal_swap(model, repeat, 5_000 if settings.quick else 100_000)
        baseline = measure_baseline_swap(atoms, expansion, 200 if settings.quick else 5_000)
        yield Comparison("swap Monte Carlo", "Python", len(atoms), "trial swap", seconds, "icet's mchammer", baseline)

        calculator = vacform.LatticeEnergyCalculator(model)
        seconds = min(measure_cpu_seconds(lambda: calculator.calculate(atoms)) for _ in range(10))  # noqa: B023
        baseline = min(measure_cpu_seconds(lambda: expansion.predict(atoms)) for _ in range(2))  # noqa: B023
        yield Comparison("lattice energy", "ASE", len(atoms), "cell", seconds, "icet's ClusterExpansion", baseline)


def print_speeds(quick):
    rows = [
        {"job": row.feature, "atoms": row.atoms, "per": row.unit, "vacform (µs)": 1e6 * row.seconds}
        | {"icet (µs)": 1e6 * row.baseline_seconds, "ratio": row.baseline_seconds / row.seconds}
        for row in measure_comparisons(argparse.Namespace(quick=quick))
    ]
    model = vacform.load("MoNbTaW-energy")
    for repeat in [] if quick else [20, 50]:
        seconds = measure_anneal_swap(model, repeat, 100_000)
        rows.append(rows[0] | {"atoms": 2 * repeat**3, "vacform (µs)": 1e6 * seconds, "icet (µs)": None, "ratio": None})
    print(format_table(rows, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only a small cell, briefly")
    print_speeds(parser.parse_args().quick)


if __name__ == "__main__":
    main()
