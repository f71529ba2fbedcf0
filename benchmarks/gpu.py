"""Checks and times the GPU kernels on this machine's GPU, and exits with 1 unless every target is met.

It needs vacform built for the GPU, pytest, a torch with GPU support and, for CUDA, compute-sanitizer. It needs no
LAMMPS. `--device emulated --repeat 8` tries the script itself on the CPU, where the timings mean nothing.
"""

import argparse
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from ase.neighborlist import neighbor_list
from common.crystals import build_hot_crystal
from common.timing import measure_seconds
from common.torch_baseline import add_ghosts, compute_torch_features

import vacform
from vacform import _core
from vacform.features import FeatureBuilder
from vacform.support.mpi import get_default_thread_count
from vacform.support.tables import format_table

TESTS = Path(__file__).parents[1] / "tests" / "gpu"
SANITIZER_TOOLS = ("memcheck", "initcheck", "racecheck", "synccheck")
BATCH_SIZE = 1 << 16
TARGET_MODEL = "CoCrFeNi"
TARGET_RATES = {"host": 2e8, "device": 4e8}  # atoms/s, by where the positions are
FLOAT_BYTES = 4


def make_row(check, result, target="", met=None):
    return {"check": check, "result": result, "target": target, "met": {True: "yes", False: "NO", None: ""}[met]}


def run_tests(device):
    def start_pytest(*prefix):
        selection = f"{device} and not graphs" if prefix else device  # the graph tests launch only torch's kernels
        command = [*prefix, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(TESTS), "-k", selection]
        return subprocess.Popen(command, stdout=sys.stderr)

    processes = {"tests/gpu": start_pytest()}
    if device == "cuda" and not shutil.which("compute-sanitizer"):
        yield make_row("compute-sanitizer", "not on the PATH", "passed", False)
    elif device == "cuda":
        for tool in SANITIZER_TOOLS:
            prefix = "compute-sanitizer", "--tool", tool, "--error-exitcode", "1"
            processes[f"compute-sanitizer {tool}"] = start_pytest(*prefix)
    for name, process in processes.items():
        passed = process.wait() == 0
        yield make_row(name, "passed" if passed else "failed", "passed", passed)


def build_crystal(model, repeat):
    """About 4 x repeat³ atoms on the model's own lattice."""
    domain = model.card["domain"]
    if domain["lattice"] != "bcc":
        return build_hot_crystal(model, repeat)
    return build_hot_crystal(model, round(repeat * 2 ** (1 / 3)), "bcc", domain["spacing"] * 2 / 3**0.5)


def check_inference(model, atoms, device, torch_device):
    on_cpu, on_gpu = (model.predict(atoms, outside="keep", device=where) for where in ("cpu", device))
    difference = float(np.abs(on_gpu.energy - on_cpu.energy).max())
    yield make_row(
        f"{model.name}: largest difference from the CPU (eV)", f"{difference:.1e}", "1e-4", difference <= 1e-4
    )
    mismatch_count = int((on_gpu.answered != on_cpu.answered).sum())
    yield make_row(f"  sites of {len(atoms):,} that only one device answers", str(mismatch_count))

    for location, positions in (("host", None), ("device", torch.as_tensor(atoms.positions, device=torch_device))):
        rate = len(atoms) / measure_seconds(lambda at=positions: model.predict(atoms, device=device, positions=at))
        target = (f"{TARGET_RATES[location]:.0e}", rate >= TARGET_RATES[location]) if model.name == TARGET_MODEL else ()
        yield make_row(f"  atoms/s with the positions on the {location}", f"{rate:.2e}", *target)
    rate = len(atoms) / measure_seconds(lambda: model.predict(atoms))
    yield make_row(f"  atoms/s on {get_default_thread_count()} CPU threads", f"{rate:.2e}")


def check_features(model, repeat, device, torch_device):
    """Both sides start from owned and ghost positions on the host, and end with torch tensors on the device."""
    atoms, geometry = build_hot_crystal(model, repeat), model.card["geometry"]
    positions, species = add_ghosts(model, atoms)
    builder = FeatureBuilder("deepsets", geometry, len(model.elements), device=device)
    batches = np.split(np.arange(len(atoms), dtype=np.int32), range(BATCH_SIZE, len(atoms), BATCH_SIZE))

    def build_natively():
        builder.bin(positions, species, len(atoms), threads=get_default_thread_count())
        for sites in batches:
            yield {name: torch.from_dlpack(array) for name, array in builder.compute_rows(sites).items()}

    def build_with_torch():
        return compute_torch_features(positions, species, len(atoms), geometry, torch_device, BATCH_SIZE)

    def sum_features(features):
        # Each batch is released before the next is built, and reading the total synchronises the device.
        return sum(map(lambda batch: batch["neighbour_features"].sum(dtype=torch.float64), features)).item()

    difference = abs(sum_features(build_natively()) / sum_features(build_with_torch()) - 1)
    check = "Deep Sets features: relative difference of their sum from PyTorch's"
    yield make_row(check, f"{difference:.1e}", "1e-5", difference < 1e-5)
    ratio = measure_seconds(lambda: sum_features(build_with_torch())) / measure_seconds(
        lambda: sum_features(build_natively())
    )
    yield make_row(f"  PyTorch's time / vacform's on {len(atoms):,} atoms", f"{ratio:.1f}", "10", ratio >= 10)


def profile_kernels(action, call_count=5):
    """Returns the seconds that one call of `action` spends in each kernel, and in each kind of copy."""
    action()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(call_count):
            action()
    kernels, copies = Counter(), Counter()
    for event in profiler.key_averages():
        if match := re.search(r"run_\w+<vacform::\w+::(\w+)", event.key):
            kernels[match[1]] += 1e-6 * event.device_time_total / call_count
        elif match := re.match(r"Memcpy \w+|Memset", event.key):
            copies[match[0]] += 1e-6 * event.device_time_total / call_count
    if not kernels:
        sys.exit("torch.profiler recorded none of vacform's kernels: check that this torch can profile the GPU")
    return kernels, copies


def measure_peak_rates():
    """Returns the bytes/s of device memory and of the link to the host, and the FLOP/s of float32 products."""

    def time_on_device(action):
        return measure_seconds(lambda: (action(), torch.cuda.synchronize()), 0.2)

    size, order = 1 << 30, 8192
    source, target = torch.randint(256, (2, size), dtype=torch.uint8, device="cuda")
    pinned = source[: size // 8].cpu().pin_memory()
    matrix = torch.randn(order, order, device="cuda")
    return (
        2 * size / time_on_device(lambda: target.copy_(source)),
        len(pinned) / time_on_device(lambda: target[: len(pinned)].copy_(pinned)),
        2 * order**3 / time_on_device(lambda: matrix @ matrix),
    )


def count_transferred_bytes(model):
    """Returns the size of one atom's position, species and results."""
    return 24 + 4 + _core.SITE.itemsize + model.has_removal_energy * _core.REMOVAL_SITE.itemsize


def count_work(model):
    """Returns one atom's minimum bytes of device memory, bytes of radial tables read, and floating-point operations."""
    geometry, tensors, sample = model.card["geometry"], model.tensors(), build_crystal(model, 5)
    distances = neighbor_list("d", sample, geometry["cutoff"])
    neighbour_count, shell_count = (
        len(distances) / len(sample),
        (distances < geometry["shell_cutoff"]).sum() / len(sample),
    )
    group = 8  # channels of each angular degree
    centre_count = len(tensors["dipole.weight"]) // group
    scalar_count = len(tensors["scalar.weight"]) // centre_count
    message_count, hidden_count = tensors["message.weight"].shape
    octupole_count = group * ("octupole.weight" in tensors)
    radial_count = 2 * group + scalar_count + octupole_count
    moment_count = group * (8 if "quadrupole_scale" in tensors else 3)

    # The position, the species and the site move once. What one stage leaves for the other is written and read once.
    memory_bytes = count_transferred_bytes(model) + 2 * FLOAT_BYTES * (hidden_count + message_count + moment_count)
    table_bytes = 2 * FLOAT_BYTES * (neighbour_count * radial_count + shell_count * message_count)
    # A bond's geometry takes 15 operations, an interpolation 2, a lane of V and Q 19, one of O 14, and an edge 10.
    neighbour_flops = 15 + 2 * radial_count + scalar_count + 19 * group + 14 * octupole_count
    edge_flops = 15 + 2 * moment_count + 10 * message_count
    layers = ("embed", "message", "centre", "hidden1", "hidden2", "head")
    dense_flops = 2 * sum(tensors[f"{name}.weight"].size for name in layers)
    return memory_bytes, table_bytes, neighbour_count * neighbour_flops + shell_count * edge_flops + dense_flops


def print_profile(model, atoms, device):
    def predict():
        return model.predict(atoms, device=device)

    kernels, copies = profile_kernels(predict)
    total = measure_seconds(predict)
    steps = [*kernels.most_common(), *copies.most_common(), ("host only", total - kernels.total() - copies.total())]
    rows = [{"step": name, "ms": f"{1e3 * time:.2f}", "share": f"{time / total:.0%}"} for name, time in steps]
    print(f"\n{model.name} on {len(atoms):,} atoms from host memory: {1e3 * total:.2f} ms\n\n{format_table(rows)}")

    memory_rate, link_rate, flop_rate = measure_peak_rates()
    memory_bytes, table_bytes, flops = count_work(model)
    properties = torch.cuda.get_device_properties()
    cache_rate = 128 * properties.multi_processor_count * 1e3 * properties.clock_rate  # 128 bytes a cycle; kHz
    floors = [
        ("device memory (B)", memory_bytes, memory_rate, kernels.total()),
        ("float32 arithmetic (FLOP)", flops, flop_rate, kernels.total()),
        ("radial tables from L1 (B)", table_bytes, cache_rate, kernels.total()),
        ("link to the host (B)", count_transferred_bytes(model), link_rate, copies.total()),
    ]
    rows = [
        {
            "floor": name,
            "per atom": f"{amount:.0f}",
            "peak per second": f"{rate:.2e}",
            "floor (ms)": f"{1e3 * len(atoms) * amount / rate:.2f}",
            "measured (ms)": f"{1e3 * time:.2f}",
            "measured / floor": f"{time * rate / (len(atoms) * amount):.1f}",
        }
        for name, amount, rate, time in floors
    ]
    print(f"\n{format_table(rows)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", choices=["cuda", "hip", "emulated"], default="hip" if _core.is_built_for("hip") else "cuda"
    )
    parser.add_argument("--repeat", type=int, default=100, help="FCC cells along an edge; 100 gives 4 million atoms")
    parser.add_argument("--model", default=TARGET_MODEL, help="the model to profile; all bundled ones are also timed")
    parser.add_argument("--deepsets", default="CoCrFeNi-deepsets")
    parser.add_argument("--skip-tests", action="store_true", help="skip tests/gpu and compute-sanitizer")
    options = parser.parse_args()
    try:
        _core.get_device_count(options.device)
    except vacform.VacformError as error:
        sys.exit(str(error))
    torch_device = "cpu" if options.device == "emulated" else "cuda"
    if torch_device == "cuda" and not torch.cuda.is_available():
        sys.exit("this torch has no GPU support: install a CUDA or ROCm build of it")

    print(torch.cuda.get_device_name() if torch_device == "cuda" else "The emulation")
    rows = []
    for name in dict.fromkeys([options.model, *vacform.shipped_models()]):
        if (model := vacform.load(name)).architecture != "two-hop":
            continue
        atoms = build_crystal(model, options.repeat)
        rows += check_inference(model, atoms, options.device, torch_device)
        if name == options.model and torch_device == "cuda":
            print_profile(model, atoms, options.device)
    rows += check_features(vacform.load(options.deepsets), min(options.repeat, 63), options.device, torch_device)
    if not options.skip_tests:
        rows += run_tests(options.device)
    print(f"\n{format_table(rows)}")
    sys.exit(any(row["met"] == "NO" for row in rows))


if __name__ == "__main__":
    main()
