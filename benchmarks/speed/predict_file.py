"""`vacform predict` on a large dump, against ASE only reading and writing the same file.

Each side runs in a new process, so import time is included.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common.comparison import Comparison
from benchmarks.common.processes import VACFORM, ProcessUsage, measure_process
from vacform.support.tables import format_table

ELEMENTS = ["Co", "Cr", "Fe", "Ni"]
LATTICE_CONSTANT = 3.55
ASE_COPY = f"""
import sys, ase.io
ase.io.write(sys.argv[2], ase.io.read(sys.argv[1], ":", format="lammps-dump-text", specorder={ELEMENTS}))
"""


def write_dump(path: Path, atoms: int, frames: int) -> int:
    """Write a rattled random FCC crystal with shuffled rows, in LAMMPS's default number format. Returns the size."""
    repeats = round((atoms / 4) ** (1 / 3))
    corners = np.indices((repeats,) * 3).reshape(3, -1).T
    basis = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 2
    sites = LATTICE_CONSTANT * (corners[:, None] + basis).reshape(-1, 3)
    random = np.random.default_rng(0)
    types = random.integers(1, len(ELEMENTS) + 1, len(sites))
    with path.open("w") as stream:
        for step in range(frames):
            stream.write(f"ITEM: TIMESTEP\n{step}\nITEM: NUMBER OF ATOMS\n{len(sites)}\nITEM: BOX BOUNDS pp pp pp\n")
            stream.write(f"0 {repeats * LATTICE_CONSTANT}\n" * 3 + "ITEM: ATOMS id type x y z\n")
            rows = np.column_stack([np.arange(1, len(sites) + 1), types, sites + random.normal(0, 0.05, sites.shape)])
            np.savetxt(stream, random.permutation(rows), fmt="%d %d %g %g %g")
    return len(sites)


def compare_with_ase(atoms: int, frames: int, formats: list[str]) -> tuple[int, dict[str, ProcessUsage]]:
    """Return the atom count, and the times of ASE and of `vacform predict` for each output format."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        count = write_dump(directory / "in.dump", atoms, frames)
        times = {
            "ase.io.read + write (extxyz)": measure_process(
                sys.executable, "-c", ASE_COPY, directory / "in.dump", directory / "ase.extxyz"
            )
        }
        for suffix in formats:
            arguments = (
                directory / "in.dump",
                "-o",
                directory / f"out.{suffix}",
                "--threads",
                1,
                "--elements",
                *ELEMENTS,
            )
            times[f"vacform predict ({suffix})"] = measure_process(*VACFORM, "predict", *arguments)
    return count, times


def measure_comparisons(settings):
    for atoms in [256] if settings.quick else [256, 1_000_000]:
        count, times = compare_with_ase(atoms, 1, ["extxyz"])
        ase_seconds, vacform_seconds = (usage.wall_seconds for usage in times.values())
        yield Comparison(
            "vacancy energies",
            "command line",
            count,
            "file",
            vacform_seconds,
            "ASE only reading and writing",
            ase_seconds,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atoms", type=int, default=1_000_000)
    parser.add_argument("--frames", type=int, default=1)
    options = parser.parse_args()
    count, times = compare_with_ase(options.atoms, options.frames, ["extxyz", "dump", "csv"])
    baseline = next(iter(times.values())).wall_seconds
    print(f"{count:,} atoms, {options.frames} frame(s), one thread\n")
    rows = [
        {"": name, "wall (s)": wall, "CPU (s)": cpu, "wall / ASE's": wall / baseline}
        for name, (wall, cpu, _) in times.items()
    ]
    print(format_table(rows, 2))


if __name__ == "__main__":
    main()
