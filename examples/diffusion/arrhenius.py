"""Arrhenius plots of diffusion in CoCrFeNi under uniaxial compression and tension. It also runs under mpirun."""

import argparse
from pathlib import Path

import numpy as np
from ase import units
from ase.build import bulk

from vacform.kmc import KineticMonteCarlo
from vacform.lammps import start
from vacform.lammps.potentials import find_potential_file
from vacform.support.mpi import import_mpi
from vacform.support.plotting import PALETTE, create_panels
from vacform.support.tables import format_table

ELEMENTS = ["Co", "Cr", "Fe", "Ni"]
LATTICE_CONSTANT = 3.538
STRAINS = {"4% compression": -0.04, "unstrained": 0.0, "4% tension": 0.04}  # along z, with x and y fixed


def compute_static_pressure_GPa(atoms, strain):
    """Return the pressure of the strained and relaxed crystal, with the potential that labelled the models."""
    x, y, z = atoms.cell.lengths()
    with start(comm=import_mpi().COMM_SELF) as lammps:
        lammps.commands_list(["units metal", f"region cell block 0 {x} 0 {y} 0 {z}", "create_box 4 cell"])
        types = [ELEMENTS.index(symbol) + 1 for symbol in atoms.symbols]
        lammps.create_atoms(len(atoms), None, types, atoms.positions.ravel().tolist())
        lammps.commands_string(f"""
            change_box all z scale {1 + strain} remap
            pair_style eam/alloy/opt
            pair_coeff * * "{find_potential_file("FeNiCrCoCu-heafixed.setfl")}" {" ".join(ELEMENTS)}
            minimize 0 0.1 100 1000
        """)
        return lammps.get_thermo("press") / 1e4


def plot_arrhenius_fit(axes, temperatures, estimates, colour, label):
    """Draw the points and a fitted line, and return the activation energy as text."""
    inverse = 1000 / np.array(temperatures)
    values, errors = np.array([(estimate.value, estimate.error) for estimate in estimates]).T
    (slope, intercept), covariance = np.polyfit(inverse, np.log(values), 1, w=values / errors, cov="unscaled")
    axes.errorbar(inverse, values, errors, fmt="o", color=colour, markersize=4, label=label)
    axes.plot(inverse, np.exp(intercept + slope * inverse), color=colour, linewidth=1)
    axes.set(yscale="log", xlabel="1000 K / T")
    return f"{-1000 * units.kB * slope:.3f} ± {1000 * units.kB * covariance[0, 0] ** 0.5:.3f}"


def create_report(results, pressures, temperatures, plot_path):
    rows = []
    with create_panels(plot_path, 3) as (vacancy, tracer, ratio):
        for colour, (name, runs) in zip(PALETTE, results.items(), strict=False):
            vacancies = [run.diffusion["vacancy"].mean for run in runs]
            atoms = [run.diffusion["atoms"] for run in runs]
            rows.append(
                {
                    "state": name,
                    "P (GPa)": pressures[name],
                    "vacancy (eV)": plot_arrhenius_fit(vacancy, temperatures, vacancies, colour, name),
                    "tracer (eV)": plot_arrhenius_fit(
                        tracer, temperatures, [diffusion.equilibrium_mean for diffusion in atoms], colour, name
                    ),
                }
            )
            (x, y, z), (dx, dy, dz) = np.array(
                [[np.diag(diffusion.tensor.value), np.diag(diffusion.tensor.error)] for diffusion in atoms]
            ).transpose(1, 2, 0)
            anisotropy = 2 * z / (x + y)
            error = anisotropy * np.hypot(dz / z, np.hypot(dx, dy) / (x + y))
            ratio.errorbar(1000 / np.array(temperatures), anisotropy, error, fmt="o-", color=colour, markersize=4)
        vacancy.set(title="Vacancies", ylabel="D (m²/s)")
        tracer.set(title="Tracer atoms, with equilibrium vacancies", ylabel="D (m²/s)")
        ratio.set(title="Anisotropy of tracer diffusion", xlabel="1000 K / T", ylabel="D along the load / D across")
        vacancy.legend(frameon=False)
    return f"Activation energies\n\n{format_table(rows, digits=1)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/diffusion"))
    parser.add_argument("--repeat", type=int, default=10, help="unit cells along each edge")
    parser.add_argument(
        "--hops", type=int, help="hops per run, with a fifth for equilibration; default: until converged"
    )
    parser.add_argument("--temperatures", type=float, nargs="+", default=[900, 1000, 1150, 1300, 1500])
    options = parser.parse_args()
    comm = import_mpi().COMM_WORLD

    atoms = bulk("Ni", a=LATTICE_CONSTANT, cubic=True).repeat(options.repeat)
    atoms.symbols = np.random.default_rng(0).permutation(np.resize(ELEMENTS, len(atoms)))
    pressures = {name: compute_static_pressure_GPa(atoms, strain) for name, strain in STRAINS.items()}
    results = {name: [] for name in STRAINS}
    for name, strain in STRAINS.items():
        for temperature in options.temperatures:
            simulation = KineticMonteCarlo(
                atoms,
                temperature_K=temperature,
                deformation=np.diag([1, 1, 1 + strain]),
                pressure_GPa=pressures[name],
                seed=round(temperature),
            )
            directory = options.output / f"strain{strain:+g}-{temperature:g}K"
            results[name].append(
                simulation.run(
                    options.hops,
                    equilibration=(options.hops or 0) // 5,
                    comm=comm,
                    folder=directory,
                    frames=0,
                    progress=True,
                )
            )
    if comm.rank == 0:
        plot_path = options.output / "diffusion.png"
        summary = create_report(results, pressures, options.temperatures, plot_path)
        (options.output / "results.md").write_text(summary + "\n", encoding="utf-8")
        print(f"\n{summary}\n\nThe plot is {plot_path}")


if __name__ == "__main__":
    main()
