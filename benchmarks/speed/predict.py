"""`Model.predict` from Python, by system size, against the torch back end and ASE's neighbour list.

Times are medians, on one thread unless stated, and include periodic images, the neighbour search and the outputs.
"""

import argparse
from functools import partial

from ase.neighborlist import neighbor_list
lazy import torch

import vacform
from benchmarks.common.comparison import Comparison
from benchmarks.common.crystals import build_hot_crystal
from benchmarks.common.timing import measure_seconds
from benchmarks.common.torch_baseline import measure_torch_seconds
from vacform.support.tables import format_table


def build_slab_in_vacuum(model):
    """A slab in a box of 10⁵ Å, with a few sputtered atoms far from it."""
    atoms = build_hot_crystal(model, 29)
    atoms.cell[2, 2] = 1e5
    atoms.positions[::1000, 2] *= 900
    return atoms


def measure_predict(name, atoms, model, torch_model):
    serial_seconds = measure_seconds(lambda: model.predict(atoms, threads=1))
    row = {
        "structure": name,
        "atoms": f"{len(atoms):,}",
        "ms": 1e3 * serial_seconds,
        "µs/atom": 1e6 * serial_seconds / len(atoms),
    }
    row["work space (bytes/atom)"] = model.get_memory_usage() // len(atoms)
    row["speed-up, 2 threads"] = serial_seconds / measure_seconds(lambda: model.predict(atoms, threads=2))
    if len(atoms) < 200_000:
        row["torch back end / native"] = measure_seconds(lambda: torch_model.predict(atoms, threads=1)) / serial_seconds
    if len(atoms) < 10_000:
        row["ASE's neighbour list / native"] = (
            measure_seconds(lambda: neighbor_list("ijD", atoms, model.cutoff)) / serial_seconds
        )
    return row


def measure_comparisons(settings):
    model, deepsets_model = vacform.load("CoCrFeNi"), vacform.load("CoCrFeNi-deepsets")
    calculator = vacform.VacancyCalculator(model)

    def predict_with_ase(atoms):
        atoms.positions[0, 0] += 1e-6  # invalidates the calculator's cache
        calculator.get_property("vacancy_formation_energies", atoms)

    cases = [
        ("vacancy energies", "Python", model.predict),
        ("vacancy energies", "ASE", predict_with_ase),
        ("the paper's network", "Python", deepsets_model.predict),
    ]
    for repeat in [4] if settings.quick else [4, 29]:
        atoms = build_hot_crystal(model, repeat)
        baseline = "the paper's model in PyTorch", measure_torch_seconds(deepsets_model, atoms) / len(atoms)
        for feature, interface, predict in cases:
            seconds = measure_seconds(partial(predict, atoms), 0.2 if settings.quick else 1) / len(atoms)
            yield Comparison(feature, interface, len(atoms), "atom", seconds, *baseline)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="CoCrFeNi")
    name = parser.parse_args().model
    torch.set_num_threads(1)
    model, torch_model = vacform.load(name), vacform.load(name, backend="torch")
    structures = [("bulk", build_hot_crystal(model, repeat)) for repeat in (4, 10, 29, 63)]
    structures.append(("slab in vacuum", build_slab_in_vacuum(model)))
    print(
        format_table(
            [measure_predict(*structure, vacform.load(name), torch_model) for structure in structures], digits=2
        )
    )


if __name__ == "__main__":
    main()
