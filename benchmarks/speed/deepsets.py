"""The paper's Deep Sets model on one core: the core's fused inference against the same weights in PyTorch.

PyTorch gets its best batch size. Its network is also timed alone, on precomputed features.
"""

import argparse

import numpy as np
import torch

import vacform
from benchmarks.common.crystals import build_hot_crystal
from benchmarks.common.timing import measure_seconds
from benchmarks.common.torch_baseline import add_ghosts, compute_torch_energy, compute_torch_features
from vacform.support.tables import format_table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="CoCrFeNi-deepsets")
    model = vacform.load(parser.parse_args().model)
    atoms = build_hot_crystal(model, 10)
    weights = {name: torch.from_numpy(tensor) for name, tensor in model.tensors().items()}
    torch.set_num_threads(1)

    def compute_features(batch):
        return compute_torch_features(*add_ghosts(model, atoms), len(atoms), model.card["geometry"], "cpu", batch)

    def compute_energies(batches):
        return torch.cat([compute_torch_energy(weights, batch) for batch in batches])

    def predict_natively():
        return model.predict(atoms, threads=1, outside="keep").energy

    sizes = (32, 128, 512)
    times = {
        "vacform, from positions": measure_seconds(predict_natively),
        "PyTorch, from positions": min(
            measure_seconds(lambda n=n: compute_energies(compute_features(n))) for n in sizes
        ),
        "PyTorch, the network alone": min(
            measure_seconds(lambda batches=batches: compute_energies(batches))
            for batches in map(list, map(compute_features, sizes))
        ),
    }
    native_seconds = times["vacform, from positions"]
    rows = [
        {f"{len(atoms):,} atoms": name, "µs/atom": 1e6 * time / len(atoms), "time / vacform's": time / native_seconds}
        for name, time in times.items()
    ]
    print(format_table(rows, digits=1))
    difference = np.median(np.abs(compute_energies(compute_features(512)).numpy() - predict_natively()))
    print(f"\nThe energies differ by {difference:.0e} eV (median).")


if __name__ == "__main__":
    main()
