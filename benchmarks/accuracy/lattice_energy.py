"""Errors of icet's cluster expansion, fitted by ridge regression: the baseline for `vacform energy train`."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeCV

from benchmarks.speed.lattice_energy import CUTOFFS, build_cluster_space, build_ideal_atoms
from vacform.energy.cells import read_cells
from vacform.energy.split import read_split
from vacform.support.tables import format_table


def print_errors(paths, test_paths, test_fraction, cutoffs):
    """Uses the split of `vacform energy train` with the same arguments. The ridge penalty is cross-validated."""
    split = read_split(paths[:1], paths[1:], test_share=test_fraction)
    space = build_cluster_space(split.training.symbols, cutoffs)

    def compute_cluster_vectors(cells):
        return np.array([space.get_cluster_vector(build_ideal_atoms(cell)) for cell in cells])

    # The targets are residuals of the linear mixing, so the pure elements' energies are not penalised.
    ridge = RidgeCV(np.logspace(-8, 2, 21)).fit(compute_cluster_vectors(split.training.cells), split.training.targets)
    sets = {"validation": split.validation.cells, **split.tests} | {path.stem: read_cells(path) for path in test_paths}
    rows = []
    for name, cells in sets.items():
        subset = replace(split.training, cells=cells)
        errors = 1000 * subset.scale * (ridge.predict(compute_cluster_vectors(cells)) - subset.targets)
        rows.append({"": name, "cells": len(cells), "icet's RMSE (meV/atom)": float(np.sqrt(np.mean(errors**2)))})
    print(format_table(rows, 3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="BCC training cells, then validation cells")
    parser.add_argument("--test", nargs="+", type=Path, default=[], metavar="FILE")
    parser.add_argument("--test-share", type=float, default=0.0)
    parser.add_argument("--cutoffs", nargs="+", type=float, default=CUTOFFS, help="in Å")
    options = parser.parse_args()
    print_errors(options.files, options.test, options.test_share, options.cutoffs)


if __name__ == "__main__":
    main()
