"""Compares default kMC runs with independent runs that are twenty times as long. Exits with 1 if a target is missed.

The targets are a stated error of at most 6%, and a difference of at most 12%, for every mean diffusivity. The same
command resumes. Under mpirun, the ranks share the temperatures.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.common.crystals import build_random_alloy
from vacform.kmc import KineticMonteCarlo
from vacform.support.mpi import get_launched_communicator, run_collective
from vacform.support.tables import format_table

MAX_ERROR, MAX_DIFFERENCE = 0.06, 0.12


def compare_runs(temperature, options):
    """Return one row for each mean diffusivity."""
    atoms, directory = (
        build_random_alloy(options.repeat),
        options.output / f"{4 * options.repeat**3}-sites-{temperature:g}K",
    )
    default = KineticMonteCarlo(atoms, temperature_K=temperature, seed=options.seed).run(
        folder=directory / f"default-seed{options.seed}", frames=0, progress=True
    )
    hops = options.factor * int(default.hops[-1])
    reference = KineticMonteCarlo(atoms, temperature_K=temperature, seed=options.seed + 1).run(
        hops,
        equilibration=hops // 20,
        folder=directory / f"{hops}-hops-seed{options.seed + 1}",
        frames=0,
        progress=True,
    )
    rows = []
    for field, label in (("mean", "as simulated"), ("equilibrium_mean", "at equilibrium")):
        for name in default.diffusion:
            actual, expected = (getattr(result.diffusion[name], field) for result in (default, reference))
            error, difference = actual.error / actual.value, actual.value / expected.value - 1
            rows.append(
                {
                    "T (K)": f"{temperature:g}",
                    "hops": f"{default.hops[-1]:,}",
                    "diffusivity": f"{name}, {label}",
                    "stated error": f"{error:.1%}",
                    "difference": f"{difference:+.1%}",
                    "reference's error": f"{expected.error / expected.value:.1%}",
                    "passed": bool(default.converged and error <= MAX_ERROR and abs(difference) <= MAX_DIFFERENCE),
                }
            )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--temperatures", type=float, nargs="+", default=[1400, 1200, 1000, 800])
    parser.add_argument("--repeat", type=int, default=10, help="unit cells along each edge")
    parser.add_argument("--factor", type=int, default=20, help="the reference's length over the default run's")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/kmc-convergence"))
    options = parser.parse_args()
    comm = get_launched_communicator()
    rank, rank_count = (comm.rank, comm.size) if comm else (0, 1)
    temperatures = options.temperatures[rank::rank_count]
    by_rank = run_collective(
        comm, lambda: [row for temperature in temperatures for row in compare_runs(temperature, options)]
    )
    if rank == 0:
        rows = [row for local_rows in by_rank for row in local_rows]
        print(format_table(rows))
        sys.exit(not all(row["passed"] for row in rows))


if __name__ == "__main__":
    main()
