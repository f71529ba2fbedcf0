"""Runs one of the LAMMPS examples, prints a summary and draws a plot. It also runs under mpirun."""

import argparse
import contextlib
import os
import sys
from importlib import import_module
from pathlib import Path

from vacform import VacformError
from vacform.inference.registry import load_vacancy_model
from vacform.lammps.instance import open_lammps
from vacform.lammps.potentials import find_potential_file

PYTHON_EXAMPLES = ("dislocation", "polycrystal")  # LAMMPS only makes the sample, and the report runs the model
EXAMPLES = ("shock", "tension", "boundary", "cascade", *PYTHON_EXAMPLES)
POTENTIAL_FILE = "FeNiCrCoCu-heafixed.setfl"


def run_lammps(script, variables):
    """Runs `script` in the working directory, and returns this process's MPI rank."""
    arguments = [token for name_and_value in variables for token in ("-var", *name_and_value)]
    with open_lammps(["-nocite", "-suffix", "opt", *arguments]) as lammps:
        lammps.file(str(script))
        return lammps.extract_setting("world_rank")


def create_sample(example, script, variables):
    """Runs every step before the report, and returns this process's MPI rank."""
    if example == "polycrystal":
        import_module("polycrystal.build").write_voronoi_sample(dict(variables))
    rank = run_lammps(script, variables)
    if example == "dislocation" and rank == 0:
        import_module("dislocation.direct").write_direct_values()
    return rank


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=EXAMPLES)
    parser.add_argument("-o", "--output", type=Path, help="the output directory; default: runs/EXAMPLE")
    parser.add_argument("--var", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="as lmp -var")
    parser.add_argument("--redraw", action="store_true", help="skip LAMMPS, and use the files of the last run")
    parser.add_argument("-m", "--model", help=f"for {' and '.join(PYTHON_EXAMPLES)}; default: CoCrFeNi")
    options = parser.parse_args()
    if options.model and options.example not in PYTHON_EXAMPLES:
        parser.error(f"--model is for {' and '.join(PYTHON_EXAMPLES)}; in.{options.example} names its own model")
    models = [load_vacancy_model(options.model or "CoCrFeNi")] if options.example in PYTHON_EXAMPLES else []
    script = Path(__file__).resolve().parent / options.example / f"in.{options.example}"
    if not options.redraw:
        os.environ["LAMMPS_POTENTIALS"] = str(find_potential_file(POTENTIAL_FILE, script.parent).parent)
    output_directory = options.output or Path("runs") / options.example
    output_directory.mkdir(parents=True, exist_ok=True)

    with contextlib.chdir(output_directory):
        if not options.redraw and create_sample(options.example, script, options.var) > 0:
            return
        summary = import_module(f"{options.example}.report").create_report(f"{options.example}.png", *models)
        Path("results.md").write_text(summary + "\n", encoding="utf-8")
    print(f"\n{summary}\n\nThe plot is {output_directory / options.example}.png")


if __name__ == "__main__":
    try:
        main()
    except VacformError as error:
        sys.exit(f"Error: {error}")
