"""Runs in.demo in LAMMPS on two ranks, prints a summary, and draws a plot."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np

from vacform import _core
from vacform.lammps.potentials import format_potential_search_path
from vacform.support.plotting import create_panels


def run_lammps(output_directory):
    executable_directory = Path(sys.executable).parent
    environment = os.environ | {
        "LAMMPS_POTENTIALS": format_potential_search_path(),
        "OMP_NUM_THREADS": "1",
        "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",  # a waiting rank sleeps, in case the two share a core
        "PATH": f"{executable_directory}{os.pathsep}{os.environ['PATH']}",
    }
    command = ["mpirun", "-n", "2", "lmp", "-in", Path(__file__).resolve().with_name("in.demo"), "-nocite"]
    process = subprocess.run(command, cwd=output_directory, env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"LAMMPS failed:\n{process.stdout[-2000:]}{process.stderr[-2000:]}")


def get_answered_enthalpies(frame):
    """The positions and enthalpies of the answered sites. The others read 1e20 in the dump."""
    answered = frame.arrays["c_ev[3]"].ravel() == 1
    return frame.positions[answered], frame.arrays["c_ev[2]"].ravel()[answered]


def plot_results(frames, means, slab, histogram, trend):
    strain, _, energy, enthalpy, _ = means.T
    slab.figure.suptitle("Vacancy formation in CoCrFeNi at 900 K, stretched along x")

    positions, values = get_answered_enthalpies(frames[-1])
    planes = np.abs(positions[:, 2] - positions[:, 2].mean()) < 1.8
    markers = slab.scatter(*positions[planes, :2].T, c=values[planes], s=125)
    slab.set(title=f"Two atomic planes at {strain[-1]:.0%} strain", xlabel="x (Å)", ylabel="y (Å)", aspect="equal")
    slab.figure.colorbar(markers, label="enthalpy (eV)")

    for i in 0, -1:
        histogram.hist(get_answered_enthalpies(frames[i])[1], bins=30, alpha=0.6, label=f"{strain[i]:.0%} strain")
    histogram.set(title="All answered sites", xlabel="enthalpy (eV)", ylabel="sites")
    histogram.legend()

    trend.plot(100 * strain, energy, "o-", color="black", label="energy")
    trend.plot(100 * strain, enthalpy, "s-", color="tab:red", label="enthalpy")
    trend.set(title="Mean over answered sites", xlabel="strain (%)", ylabel="eV")
    trend.legend()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "output_directory", nargs="?", type=Path, default=Path("runs/demo"), help="default: %(default)s"
    )
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir(parents=True, exist_ok=True)

    print(
        f"Heating and stretching CoCrFeNi in LAMMPS, on two ranks, with the {_core.get_vector_path()} kernels ...",
        flush=True,
    )
    run_lammps(output_directory)
    frames = ase.io.read(output_directory / "demo.dump", ":", format="lammps-dump-text")
    means = np.loadtxt(output_directory / "means.txt")[:, 1:]

    print("\nVacancy formation energy and enthalpy, averaged over the answered sites:\n")
    print("strain  pressure (GPa)  energy (eV)  enthalpy (eV)  unanswered sites")
    for strain, pressure, energy, enthalpy, unanswered in means:
        print(f"{strain:6.0%}  {pressure:14.1f}  {energy:11.3f}  {enthalpy:13.3f}  {unanswered:16.0f}")
    with create_panels(output_directory / "demo.png", 3) as axes:
        plot_results(frames, means, *axes)
    print(
        f"\nEvery atom's values: {output_directory / 'demo.dump'}\nThe plot:            {output_directory / 'demo.png'}"
    )


if __name__ == "__main__":
    main()
