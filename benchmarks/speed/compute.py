"""Time of one evaluation of `compute vacform`, against an eam/alloy MD step and `compute cna/atom` in the same run.

The crystal is CoCrFeNi at 900 K, with LAMMPS's default skin. Every evaluation follows an MD step, and includes the
neighbour search, the communication and all five outputs. Times are medians. Run it on an idle machine.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.common.comparison import Comparison
from benchmarks.common.processes import ROOT, build_mpirun_prefix
from vacform.lammps import start
from vacform.lammps.potentials import find_potential_file, format_potential_search_path
from vacform.support.tables import format_table

REPLICAS = {4_000: "1 1 1", 32_000: "2 2 2", 256_000: "4 4 4", 1_000_000: "5 5 10"}
PAIR = "pair_style eam/alloy\npair_coeff * * FeNiCrCoCu-heafixed.setfl Fe Ni Cr Co"
OUTPUTS = ["energy", "volume", "enthalpy", "sigma", "answered"]
PER_ATOM, VECTOR, ARRAY = 1, 1, 2


def write_thermalised_crystal(data_file):
    with start() as lmp:
        lmp.commands_string(f"""
            units metal
            lattice fcc 3.585
            region box block 0 10 0 10 0 10
            create_box 4 box
            create_atoms 1 box
            set type 1 type/ratio 2 0.25 11
            set type 1 type/ratio 3 0.333334 12
            set type 1 type/ratio 4 0.5 13
            {PAIR}
            timestep 0.004
            velocity all create 1800 14
            fix heat all nvt temp 900 900 0.1
            run 150
            write_data "{data_file}" nocoeff
        """)


def get_resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def measure_compute(data_file, atom_count, model, outputs, with_baselines, with_others=False):
    """Print JSON with the seconds of an evaluation and of the requested baselines, and the memory that it allocates."""
    lmp = start()

    def measure_collective_seconds(action, *arguments):
        lmp.comm.Barrier()
        start_time = time.perf_counter()
        action(*arguments)
        lmp.comm.Barrier()
        return time.perf_counter() - start_time

    lmp.commands_string(f"""
        units metal
        read_data "{data_file}"
        replicate {REPLICAS[atom_count]}
        {PAIR}
        fix move all nve
        thermo_style custom step
        compute ev all vacform {model} Fe Ni Cr Co output {" ".join(outputs)} pressure 0
        compute cna all cna/atom 3.06
        run 0 post no
    """)
    shape = ARRAY if len(outputs) > 1 else VECTOR
    before = get_resident_bytes()
    lmp.extract_compute("ev", PER_ATOM, shape)
    result = {"bytes": get_resident_bytes() - before}

    times = {"step": [], "vacform": [], "cna": [], "stress": []}
    for repeat in range(max(3, min(25, 800_000 // atom_count))):
        times["step"].append(measure_collective_seconds(lmp.command, "run 1 pre no post no"))
        times["vacform"].append(measure_collective_seconds(lmp.extract_compute, "ev", PER_ATOM, shape))
        if with_baselines and repeat < 3:
            times["cna"].append(measure_collective_seconds(lmp.extract_compute, "cna", PER_ATOM, VECTOR))
    if with_others:
        lmp.commands_string(f"""
            compute sna all sna/atom 1.0 0.99363 6 2.35 2.35 2.35 2.35 1 1 1 1
            compute torch all vacform {model} Fe Ni Cr Co backend torch
            run 0 post no
        """)
        for _ in range(3):
            lmp.command("run 1 pre no post no")
            for name, kind in ("sna", ARRAY), ("torch", VECTOR):
                times.setdefault(name, []).append(measure_collective_seconds(lmp.extract_compute, name, PER_ATOM, kind))
        lmp.commands_string("uncompute sna\nuncompute torch\nfix go all vacform 1 c_ev 900 1 rate 1e-9\nrun 1 post no")
        times["fix"] = [
            measure_collective_seconds(lmp.command, "run 1 pre no post no") - median(times["step"]) for _ in range(9)
        ]
        lmp.command("unfix go")
    if with_baselines:
        lmp.command("compute s all stress/atom NULL")
        lmp.command(f"compute local all vacform {model} Fe Ni Cr Co output {' '.join(OUTPUTS)} stress c_s")
        lmp.command("run 0 post no")  # tallies the per-atom virial, which is LAMMPS's cost and is not timed
        for _ in range(3):
            lmp.clearstep_compute()
            times["stress"].append(measure_collective_seconds(lmp.eval, "c_local[1]"))
    if lmp.comm.rank == 0:
        print(json.dumps(result | {name: median(values) for name, values in times.items() if values}))


def run_in_subprocess(call, ranks=1, threads=1):
    """Run a function of this file in a new MPI job, and return its standard output."""
    find_potential_file("FeNiCrCoCu-heafixed.setfl")
    environment = os.environ | {
        "OMP_NUM_THREADS": str(threads),
        "LAMMPS_POTENTIALS": format_potential_search_path(),
    }
    command = [
        *build_mpirun_prefix(ranks),
        sys.executable,
        "-B",
        "-c",
        f"from benchmarks.speed import compute; compute.{call}",
    ]
    return subprocess.check_output(command, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL)


def measure_comparisons(settings):
    step = "an `eam/alloy` MD step"
    rows = [
        ("vacancy energies", "vacform", step, "step"),
        ("vacancy energies", "vacform", "`cna/atom`", "cna"),
        ("vacancy energies", "vacform", "`sna/atom`, twojmax 6", "sna"),
        ("enthalpies at the local pressure", "stress", step, "step"),
        ("a draw of `fix vacform`", "fix", step, "step"),
        ("`backend torch`", "torch", "`sna/atom`, twojmax 6", "sna"),
    ]
    with tempfile.TemporaryDirectory() as directory:
        data_file = str(Path(directory) / "hot.data")
        run_in_subprocess(f"write_thermalised_crystal({data_file!r})")
        for atom_count in [4_000] if settings.quick else [4_000, 32_000, 1_000_000]:
            call = f"measure_compute({data_file!r}, {atom_count}, 'CoCrFeNi', {OUTPUTS}, True, {atom_count <= 32_000})"
            times = {name: value / atom_count for name, value in json.loads(run_in_subprocess(call)).items()}
            for feature, timing_key, baseline, baseline_key in rows:
                if timing_key in times and baseline_key in times:
                    yield Comparison(
                        feature, "LAMMPS", atom_count, "atom", times[timing_key], baseline, times[baseline_key]
                    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atoms", type=int, nargs="+", choices=REPLICAS, default=[32_000, 1_000_000])
    parser.add_argument("--model", default="CoCrFeNi", help="a bundled model's name")
    parser.add_argument("--output", nargs="+", choices=OUTPUTS, default=OUTPUTS, help="default: all of them")
    options = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory() as directory:
        data_file = str(Path(directory) / "hot.data")
        run_in_subprocess(f"write_thermalised_crystal({data_file!r})")
        for atom_count in options.atoms:
            call = f"measure_compute({data_file!r}, {atom_count}, {options.model!r}, {options.output}, {{}})"
            serial = json.loads(run_in_subprocess(call.format(True)))
            ranks = json.loads(run_in_subprocess(call.format(False), ranks=2))
            threads = json.loads(run_in_subprocess(call.format(False), threads=2))
            step, cost = serial["step"], serial["vacform"]
            rows.append(
                {
                    "atoms": f"{atom_count:,}",
                    "eam/alloy step (µs/atom)": 1e6 * step / atom_count,
                    "vacform (µs/atom)": 1e6 * cost / atom_count,
                    "vacform / step": cost / step,
                    "with `stress` / step": serial["stress"] / step,
                    "cna/atom / step": serial["cna"] / step,
                    "speed-up, 2 ranks": cost / ranks["vacform"],
                    "speed-up, 2 threads": cost / threads["vacform"],
                    "extra memory (bytes/atom)": round(serial["bytes"] / atom_count),
                }
            )
    print(format_table(rows, digits=2))


if __name__ == "__main__":
    main()
