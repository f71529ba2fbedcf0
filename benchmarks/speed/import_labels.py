"""CPU time of importing labels, against the number of frames.

The worst case for grouping: each frame is another 32-atom cell, and all have one sequence of elements, as from VASP.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from ase.build import bulk

from vacform.labelling import import_labels
from vacform.structures import Frame, open_frame_writer
from vacform.structures.site_columns import ENERGY
from vacform.support.tables import format_table


def write_frames(path: Path, frame_count: int) -> None:
    random = np.random.default_rng(0)
    atoms = bulk("Ni", "fcc", a=3.54, cubic=True).repeat(2)
    sites = atoms.get_positions()
    atoms.symbols = np.repeat(["Co", "Cr", "Fe", "Ni"], 8)
    with open_frame_writer(path) as write:
        for _ in range(frame_count):
            order = np.sort(random.permutation(32).reshape(4, 8)).ravel()
            atoms.positions = (sites[order] + random.normal(0, 0.05, sites.shape)).round(5)
            atoms.arrays[ENERGY] = random.normal(1.6, 0.1, 32).round(4)
            write(Frame(atoms))


def measure_import(frame_count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "labels.extxyz")
        write_frames(path, frame_count)
        start = time.process_time()
        dataset = import_labels([path], Path(directory, "data"))
        seconds = time.process_time() - start
        cell_count = len(dataset.cells())
    return {"frames": frame_count, "cells": cell_count, "CPU (s)": seconds, "ms per frame": 1e3 * seconds / frame_count}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=int, nargs="*", default=[3_000, 30_000])
    frame_counts = parser.parse_args().frames
    measure_import(20)  # loads the modules
    print(format_table([measure_import(frame_count) for frame_count in frame_counts], 2))


if __name__ == "__main__":
    main()
