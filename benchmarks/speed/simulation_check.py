"""CPU time that the compute's check of the simulation adds to a first run and to later runs."""

import argparse
import os
import time

from benchmarks.common.timing import measure_cpu_seconds
from vacform.lammps import start
from vacform.lammps.potentials import find_potential_file, format_potential_search_path
from vacform.support.tables import format_table

POTENTIALS = {
    "CoCrFeNi": ("eam/alloy", "FeNiCrCoCu-heafixed.setfl"),
    "CoCrFeNi-Wang2023": ("meam", "library_2nn.meam Mo Co Ni V Fe Al Cr MoCoNiVFeAlCr_2nn.meam"),
}


def measure_seconds(lmp, commands):
    return measure_cpu_seconds(lmp.commands_string, commands)


def measure_check(model, cell_count):
    """Times a run that the check stops: that is the whole check, without the noise of a large run's own setup."""
    style, files = POTENTIALS[model]
    find_potential_file(files.split()[0])
    with start() as lmp:
        lmp.commands_string(f"""
            units metal
            lattice fcc 3.56
            region box block 0 {cell_count} 0 {cell_count} 0 {cell_count}
            create_box 4 box
            create_atoms 1 box
            pair_style {style}
            pair_coeff * * {files} Fe Ni Cr Co
        """)
        creation_seconds = {
            check: measure_seconds(lmp, f"compute {check} all vacform {model} Ni Fe Cr Co check {check}")
            for check in ("no", "yes")
        }
        start_time = time.process_time()
        try:
            lmp.command("run 0 post no")
        except Exception as error:  # LAMMPS's Python module raises plain exceptions
            if "contradict pair_coeff" not in str(error):
                raise
        row = {"model": model, "atoms": lmp.get_natoms(), "first run (ms)": 1e3 * (time.process_time() - start_time)}
        row["compute command (ms)"] = 1e3 * (creation_seconds["yes"] - creation_seconds["no"])
        if row["atoms"] > 1000:
            return row
        lmp.commands_string("uncompute yes\nuncompute no")
        seconds = {}
        for check in ("no", "yes"):
            lmp.commands_string(f"compute ev all vacform {model} Fe Ni Cr Co check {check}\nrun 0 post no")
            seconds[check] = min(measure_seconds(lmp, "run 0 post no") for _ in range(50))
            lmp.command("uncompute ev")
        return row | {"later run (ms)": 1e3 * (seconds["yes"] - seconds["no"])}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=63, help="unit cells along each edge of the large system")
    cell_count = parser.parse_args().cells
    os.environ["LAMMPS_POTENTIALS"] = format_potential_search_path()
    print(format_table([measure_check(model, count) for model in POTENTIALS for count in (2, cell_count)], 2))
