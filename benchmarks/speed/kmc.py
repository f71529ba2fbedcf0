"""CPU time of a kinetic Monte Carlo step, against an atom-step of eam/alloy MD in the same run.

A step selects and applies a hop, recomputes the affected rates, and updates the run's statistics.
"""

import argparse
from statistics import median
from typing import NamedTuple

from benchmarks.common.comparison import Comparison
from benchmarks.common.crystals import build_random_alloy, open_crystal
from benchmarks.common.timing import measure_cpu_seconds
from vacform.kmc import KineticMonteCarlo
from vacform.support.tables import format_table

BASELINE_ATOM_STEPS = 30


class Case(NamedTuple):
    repeat: int  # unit cells along an edge
    vacancies: int
    temperature_K: float = 1000
    hops: int = 10_000  # per round


CASES = (Case(10, 1), Case(100, 1), Case(100, 100))
# The cache's hit rate depends on the temperature, and fluctuates with the vacancy's traps.
CACHE_CASES = (Case(10, 1, 600, 100_000), Case(10, 1, 800, 30_000), Case(10, 1, 1400), Case(10, 400, hops=500))


def measure_kmc_steps(cases, model="CoCrFeNi-barriers", rounds=7):
    """Return the seconds per atom-step, and per hop of each case. Timings are interleaved to equalise the load."""
    atoms = build_random_alloy(10)
    with open_crystal(atoms, "eam/alloy") as lammps:
        lammps.commands_list(["velocity all create 2000 1", "fix move all nve", "timestep 0.004", "run 20 post no"])
        trajectories = [
            KineticMonteCarlo(
                build_random_alloy(repeat), model, temperature_K=temperature_K, vacancies=vacancies, outside="keep"
            ).start()
            for repeat, vacancies, temperature_K, _ in cases
        ]
        times = [
            [measure_cpu_seconds(lammps.command, "run 10 pre no post no") / (10 * len(atoms))]
            + [
                measure_cpu_seconds(trajectory.advance, case.hops) / case.hops
                for trajectory, case in zip(trajectories, cases, strict=True)
            ]
            for _ in range(rounds)
        ]
    atom_step, *steps = map(median, zip(*times, strict=True))
    return atom_step, steps


def measure_comparisons(settings):
    cases = CASES[:1] if settings.quick else CASES
    atom_step, steps = measure_kmc_steps(cases, rounds=1 if settings.quick else 7)
    for (repeat, vacancies, *_), step in zip(cases, steps, strict=True):
        feature = f"kinetic Monte Carlo, {vacancies} {'vacancy' if vacancies == 1 else 'vacancies'}"
        baseline = f"{BASELINE_ATOM_STEPS} atom-steps of eam/alloy MD"
        yield Comparison(feature, "Python", 4 * repeat**3, "hop", step, baseline, BASELINE_ATOM_STEPS * atom_step)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="CoCrFeNi-barriers")
    parser.add_argument("--cache", action="store_true", help="vary the temperature and vacancy count, not the size")
    options = parser.parse_args()
    cases = (CASES[0], *CACHE_CASES) if options.cache else CASES
    atom_step, steps = measure_kmc_steps(cases, options.model)
    rows = [
        {
            "sites": f"{4 * repeat**3:,}",
            "vacancies": vacancies,
            "T (K)": f"{temperature_K:g}",
            "µs a step": 1e6 * step,
            "eam/alloy atom-steps": step / atom_step,
            "relative to the first": step / steps[0],
        }
        for (repeat, vacancies, temperature_K, _), step in zip(cases, steps, strict=True)
    ]
    print(f"{format_table(rows, digits=2)}\n\nAn atom-step of eam/alloy MD takes {1e6 * atom_step:.2f} µs.")


if __name__ == "__main__":
    main()
