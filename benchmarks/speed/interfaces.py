"""`make bench`'s rows for the C library and for `vacform kmc`, against eam/alloy MD in the same run."""

import os
import subprocess
import tempfile
from pathlib import Path

import vacform
from benchmarks.common.comparison import Comparison
from benchmarks.common.crystals import build_random_alloy
from benchmarks.common.processes import VACFORM, measure_process
from benchmarks.speed import kmc
from vacform.embedding import cmake_folder
from vacform.structures import Frame, open_frame_writer

KMC_FEATURE = "kinetic Monte Carlo, 1 vacancy"


def compile_program(directory):
    library = cmake_folder().parents[1]
    flags = ["-O2", f"-I{library.parent / 'include'}", f"-L{library}", f"-Wl,-rpath,{library}", "-lvacform"]
    subprocess.run(
        [os.environ.get("CC", "cc"), Path(__file__).with_suffix(".c"), "-o", directory / "interfaces", *flags],
        check=True,
    )
    return directory / "interfaces"


def measure_c_library(program, atoms, duration):
    """Return the CPU seconds per site and per hop."""
    species = vacform.load("CoCrFeNi").get_species(atoms.numbers)
    rows = (f"{index} {x} {y} {z}\n" for index, (x, y, z) in zip(species, atoms.positions, strict=True))
    text = f"{len(atoms)} {atoms.cell[0, 0]} {duration}\n{''.join(rows)}"
    return map(float, subprocess.check_output(program, input=text, text=True).split())


def measure_kmc_command(directory, atoms, hops):
    """Return the wall seconds per hop, including start-up, input, checkpoints and output."""
    with open_frame_writer(directory / "alloy.xyz") as write:
        write(Frame(atoms))
    arguments = ("kmc", directory / "alloy.xyz", "-T", 1000, "--hops", hops, "-o", directory / f"kmc-{len(atoms)}")
    return measure_process(*VACFORM, *arguments).wall_seconds / hops


def measure_comparisons(settings):
    atom_step, _ = kmc.measure_kmc_steps((), rounds=1 if settings.quick else 7)
    kmc_baseline = f"{kmc.BASELINE_ATOM_STEPS} atom-steps of eam/alloy MD", kmc.BASELINE_ATOM_STEPS * atom_step
    with tempfile.TemporaryDirectory() as name:
        program = compile_program(Path(name))
        for repeat in [10] if settings.quick else [10, 29]:
            atoms = build_random_alloy(repeat)
            site, hop = measure_c_library(program, atoms, 0.1 if settings.quick else 1)
            yield Comparison("vacancy energies", "C", len(atoms), "atom", site, "an `eam/alloy` MD step", atom_step)
            yield Comparison(KMC_FEATURE, "C", len(atoms), "hop", hop, *kmc_baseline)
            hop = measure_kmc_command(Path(name), atoms, 10_000 if settings.quick else 300_000)
            yield Comparison(KMC_FEATURE, "command line", len(atoms), "hop", hop, *kmc_baseline)
