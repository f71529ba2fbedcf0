"""The energy change that kinetic Monte Carlo sums over its hops, against LAMMPS's energies of the relaxed cells."""

import argparse

import numpy as np

from benchmarks.common.crystals import build_random_alloy, open_crystal
from vacform.kmc import KineticMonteCarlo
from vacform.support.tables import format_table

CASES = {"1 vacancy": (1, 1.0), "3 vacancies": (3, 1.0), "1 vacancy, z compressed 4%": (1, 0.96)}


def compute_relaxed_energy(atoms):
    with open_crystal(atoms) as lammps:
        lammps.commands_list(["neighbor 0.6 bin", "minimize 0 1e-2 1000 10000"])
        return lammps.get_thermo("pe")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="CoCrFeNi-barriers")
    parser.add_argument("--temperature", type=float, default=1000)
    parser.add_argument("--repeat", type=int, default=6)
    parser.add_argument("--hops", type=int, default=300_000)
    options = parser.parse_args()
    atoms, rows = build_random_alloy(options.repeat), []
    for name, (vacancies, stretch) in CASES.items():
        trajectory = KineticMonteCarlo(
            atoms,
            options.model,
            temperature_K=options.temperature,
            vacancies=vacancies,
            deformation=np.diag([1, 1, stretch]),
        ).start()
        initial_energy = compute_relaxed_energy(trajectory.atoms())
        for hops in (options.hops // 1000, options.hops // 100, options.hops // 10, options.hops):
            trajectory.advance(hops - trajectory.hops)
            change = compute_relaxed_energy(trajectory.atoms()) - initial_energy
            error = trajectory.energy_change - change
            rows.append(
                {
                    "case": name,
                    "hops": f"{hops:,}",
                    "summed (eV)": trajectory.energy_change,
                    "LAMMPS (eV)": change,
                    "difference (eV)": error,
                    "drift per hop (eV)": f"{error / hops:.1e}",
                }
            )
    print(f"{len(atoms)} sites at {options.temperature:g} K\n\n{format_table(rows, digits=2)}")


if __name__ == "__main__":
    main()
