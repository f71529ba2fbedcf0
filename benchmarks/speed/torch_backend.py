"""Overhead of `backend torch` in LAMMPS, against direct calls of the same feature builder and module.

The direct calls omit the ghost updates, the message exchange, the domain checks and the outputs.
Times are CPU time on one thread, as medians of alternating repeats.
"""

import argparse
from statistics import median

import numpy as np
import torch

import vacform
from benchmarks.common.timing import measure_cpu_seconds
from vacform.lammps import start
from vacform.support.tables import format_table
from vacform.torch_backend.description import SHELL_FEATURES
from vacform.torch_backend.evaluator import CPU_BATCH

PER_ATOM, VECTOR = 1, 1
DOMAIN_FLAGS = ("inside", "complete")  # not inputs of the module


def create_direct_call(model, positions, species, owned_count):
    """Return a function that only builds the features and runs the module."""
    builder = model.file.description.create_builder()
    stages = model.file.load_stages(torch.device("cpu"))
    batch_size = CPU_BATCH[model.architecture]

    def build_batches():
        builder.bin(positions, species, owned_count)
        for first in range(0, owned_count, batch_size):
            rows = np.arange(first, min(first + batch_size, owned_count), dtype=np.int32)
            arrays = builder.compute_rows(rows) | {"species": species[first : first + len(rows)]}
            yield {name: torch.from_numpy(array) for name, array in arrays.items() if name not in DOMAIN_FLAGS}

    def run_one_stage():
        for features in build_batches():
            stages["forward"](features)

    def run_two_stages():
        embedded = [
            ({name: features[name] for name in SHELL_FEATURES}, stages["embed"](features)[0])
            for features in build_batches()
        ]
        for shell, state in embedded:
            stages["read_out"](shell, state, messages)

    if "forward" in stages:
        return run_one_stage
    messages = torch.rand(len(positions), stages["embed"](next(build_batches()))[1].shape[1])
    return run_two_stages


def measure_overhead(name, cells, repeats):
    model = vacform.load(name, backend="torch")
    with start() as lmp:
        lmp.commands_string(f"""
            units metal
            package omp 1
            lattice fcc 3.585
            region box block 0 {cells} 0 {cells} 0 {cells}
            create_box 4 box
            create_atoms 1 box
            mass * 56
            set type 1 type/ratio 2 0.25 11
            set type 1 type/ratio 3 0.333334 12
            set type 1 type/ratio 4 0.5 13
            displace_atoms all random 0.2 0.2 0.2 14 units box
            compute hosted all vacform {name} {" ".join(model.elements)} backend torch
            compute native all vacform {name} {" ".join(model.elements)}
            run 0 post no
        """)
        owned_count, total = lmp.extract_setting("nlocal"), lmp.extract_setting("nall")
        positions = lmp.numpy.extract_atom("x", nelem=total).copy()
        with torch.inference_mode():
            direct = create_direct_call(model, positions, lmp.numpy.extract_atom("type", nelem=total) - 1, owned_count)
        times = {"direct": [], "hosted": [], "native": []}
        for _ in range(repeats + 1):
            lmp.command("run 1 pre no post no")
            for compute in "hosted", "native":
                times[compute].append(measure_cpu_seconds(lmp.extract_compute, compute, PER_ATOM, VECTOR))
            with torch.inference_mode():
                times["direct"].append(measure_cpu_seconds(direct))
    cost = {key: 1e6 * median(values[1:]) / owned_count for key, values in times.items()}
    return {
        "model": name,
        "atoms": f"{owned_count:,}",
        "features + module (µs/atom)": cost["direct"],
        "backend torch (µs/atom)": cost["hosted"],
        "overhead": f"{cost['hosted'] / cost['direct'] - 1:.1%}",
        "backend native (µs/atom)": cost["native"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=20, help="FCC cells along each edge; default: %(default)s")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    rows = [measure_overhead(name, options.cells, options.repeats) for name in ("CoCrFeNi", "CoCrFeNi-deepsets")]
    print(format_table(rows, digits=2))


if __name__ == "__main__":
    main()
