"""Reproduces Table 1 and Figs. 2 to 8 of the Deep Sets paper: labels the cells, trains a network, and evaluates it.

Run the same command again to resume. docs/how-to/reproduce-papers.md compares the results with the paper.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from results import write_results

import vacform
from vacform.dataset import DataSet
from vacform.support.mpi import get_default_thread_count
lazy from vacform.training import train


def run_labelling(recipe, directory, rank_count):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    launcher = ["mpirun", "-n", str(rank_count)] if rank_count > 1 else []
    command = [*launcher, sys.executable, "-m", "vacform", "label", recipe, "-o", directory]
    if subprocess.run(command, env=environment).returncode:
        sys.exit("Labelling failed; its message is above.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--size", choices=("quick", "paper"), default="quick", help="default: %(default)s")
    source.add_argument("--recipe", type=Path, help="a custom recipe, with a strain_grid")
    source.add_argument("--data", type=Path, help="use this data set, and skip labelling")
    parser.add_argument("--model", help="use this model, and skip training; it must have been trained on --data")
    parser.add_argument("--ranks", type=int, default=min(get_default_thread_count(), 8), help="MPI ranks for labelling")
    parser.add_argument("-o", "--output", type=Path, help="the output directory; default: runs/paper-SIZE")
    options = parser.parse_args()
    if options.model and not options.data:
        parser.error("--model needs --data, the data set that it was trained on")
    recipe = options.recipe or Path(__file__).with_name(f"{options.size}.toml")
    directory = options.output or Path("runs") / f"paper-{'data' if options.data else recipe.stem}"
    directory.mkdir(parents=True, exist_ok=True)

    data, model = options.data or directory / "data", options.model or directory / "model.safetensors"
    if not options.data:
        run_labelling(recipe, data, options.ranks)
    if not options.model:
        train(data, model, {"architecture": "deepsets"})
    print(write_results(DataSet(data), vacform.load(model), directory))
    print(f"This text and the figures are in {directory}")


if __name__ == "__main__":
    try:
        main()
    except (vacform.VacformError, OSError) as error:
        sys.exit(f"Error: {error}")
