"""A model's errors in a new polycrystal, against direct relaxations, and its outliers in that sample at 900 K.

    python -m benchmarks.accuracy.microstructure [--model NAME] [--seed N] [--frames FILE] [--hot FILE]

The sample has four grains and 12,000 atoms, and is annealed at 1000 K. Its labels are cached in `--cache`.
"""

import argparse
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms

import vacform
from benchmarks.accuracy.domain_labels import read_model_potential
from vacform.config.hosts import PolycrystalTable
from vacform.crystal.prototypes import IDEAL_C_OVER_A, PROTOTYPES
from vacform.crystal.structure_types import OTHER, classify_structure_types
from vacform.features import neighbour_pairs
from vacform.labelling.annealing import anneal_microstructure
from vacform.labelling.crystal import Crystal
from vacform.labelling.cutout import PRECISE_MAX_REMAINDER, CutoutLabeller
from vacform.labelling.defects.polycrystal import build_polycrystal
from vacform.labelling.engine import Engine
from vacform.labelling.validation_report import compute_roc_area
from vacform.support.tables import format_table

ATOM_COUNT, GRAIN_COUNT, SITES_PER_CLASS = 12_000, 4, 250
HOT_K, HOT_FRAME_COUNT, HOT_INTERVAL_PS = 900, 100, 0.03
MIN_JUMP_EV, MIN_JUMP_SIGMAS = 0.5, 5


def label_polycrystal(model, engine, random):
    """Return a quenched frame and its source at 300 K, labelled at random sites of the grains and of the boundaries."""
    domain = model.card["domain"]
    crystal = Crystal(PROTOTYPES[domain["lattice"]], domain["spacing"], (1, 1, 1), IDEAL_C_OVER_A)
    defect = build_polycrystal(crystal, grain_count=GRAIN_COUNT, atom_count=ATOM_COUNT, random=random)
    species = random.permutation(np.arange(len(defect.positions)) % len(model.elements))
    table = PolycrystalTable(host="polycrystal", count=1, anneal_K=1000.0, anneal_ps=15.0)
    cell = anneal_microstructure(engine, defect, crystal.spacing, species, table, random)
    # A thermal frame has the labels of its own quench, and the boundaries rearrange even at 300 K.
    (warm,) = engine.run_heating_ramp(cell.cell_matrix, cell.positions, species, [300], random)
    relaxed = engine.minimise_positions(cell.cell_matrix, warm, species, 0.05)
    types = classify_structure_types(relaxed, cell.cell_matrix)
    classes = (np.flatnonzero(mask) for mask in (types == OTHER, types != OTHER))
    sites = np.concatenate([random.choice(indices, SITES_PER_CLASS, replace=False) for indices in classes])
    energies, stabilities = np.full((2, len(species)), np.nan)
    labeller = CutoutLabeller(engine, cell.cell_matrix, relaxed, species, max_remainder=PRECISE_MAX_REMAINDER)
    energies[sites], stabilities[sites] = labeller.label_sites(sites)
    frames = []
    for variant, positions in (("relaxed", relaxed), ("300 K", warm)):
        frames.append(Atoms(np.array(model.elements)[species], positions, cell=cell.cell_matrix, pbc=True))
        frames[-1].info["variant"] = variant
        frames[-1].arrays.update(
            ref_removal_energy=energies, ref_stable=np.nan_to_num(stabilities, nan=-1).astype(int), structure_type=types
        )
    return frames


def measure_errors(model, frame):
    """`ref_stable` is 1, 0, or -1 without a label."""
    sites, stable = model.predict(frame), frame.arrays["ref_stable"]
    errors = np.abs(sites.removal_energy - frame.arrays["ref_removal_energy"])
    in_grain, is_answered = frame.arrays["structure_type"] != OTHER, sites.answered & (stable >= 0)
    is_lowest = sites.energy <= np.quantile(sites.energy[is_answered], 0.1)
    return {
        "frame": frame.info["variant"],
        "grain MAE": errors[is_answered & (stable == 1) & in_grain].mean(),
        "boundary MAE": errors[is_answered & (stable == 1) & ~in_grain].mean(),
        "answered": sites.answered[stable >= 0].mean(),
        "within 2 sigma": (errors <= 2 * sites.sigma)[is_answered].mean(),
        "of the lowest tenth": (errors <= 2 * sites.sigma)[is_answered & is_lowest].mean(),
        "median sigma: grains": np.nanmedian(sites.sigma[in_grain]),
        "labelled grain sites": np.median(sites.sigma[is_answered & in_grain]),
        "ROC area": compute_roc_area(sites.stability[is_answered], stable[is_answered] == 1),
    }


def count_outliers(model, engine, atoms, random):
    """Count the answers far from their site's median, and those among them whose quenched neighbours are unchanged."""
    species, frame = model.get_species(atoms.numbers), atoms.copy()
    cell_matrix, positions = engine.ramp_temperature(
        atoms.cell.array, atoms.positions, species, (HOT_K, HOT_K), 2.0, "iso", random
    )
    frame.cell, trajectory, predictions = cell_matrix, [], []
    for _ in range(HOT_FRAME_COUNT):
        temperatures_K = (HOT_K, HOT_K)
        frame.positions = positions = engine.ramp_temperature(
            cell_matrix, positions, species, temperatures_K, HOT_INTERVAL_PS, None, random
        )[1]
        trajectory.append(positions)
        predictions.append(model.predict(frame))
    energies, sigmas = (np.array([getattr(sites, name) for sites in predictions]) for name in ("energy", "sigma"))
    jumps = np.abs(energies - np.ma.median(np.ma.masked_invalid(energies), axis=0).filled(np.nan))

    def find_neighbours(frame_index, site):
        quenched = engine.minimise_positions(cell_matrix, trajectory[frame_index], species, 0.3)
        first, second, _ = neighbour_pairs(quenched, cell_matrix, (True,) * 3, 1.25 * model.card["domain"]["spacing"])
        return set(second[first == site])

    outliers = np.argwhere(jumps > np.maximum(MIN_JUMP_EV, MIN_JUMP_SIGMAS * sigmas))
    typical_frames = np.nan_to_num(jumps, nan=np.inf).argmin(axis=0)
    checked = outliers[:20]
    return {
        "values": energies.size,
        "answered": np.isfinite(energies).mean(),
        "outliers": len(outliers),
        f"unchanged neighbours, of {len(checked)} checked": sum(
            find_neighbours(index, site) == find_neighbours(typical_frames[site], site) for index, site in checked
        ),
        "lowest energy": np.nanmin(energies),
        "max/min concentration": np.exp(
            np.ptp([np.log(np.nanmean(s.occupancy(temperature_K=HOT_K, pressure_GPa=0))) for s in predictions])
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="CoCrFeNi")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, default=Path("runs/microstructure"))
    parser.add_argument("--frames", type=Path, help="labelled frames with the cache's columns, instead of a new sample")
    parser.add_argument("--hot", type=Path, help="the structure for the outlier count, instead of that sample")
    parser.add_argument("--no-outliers", action="store_true")
    arguments = parser.parse_args()
    model = vacform.load(arguments.model)
    path = arguments.frames or arguments.cache / f"{model.name}-{arguments.seed}.extxyz"
    with Engine(read_model_potential(model)) as engine:
        if not arguments.frames and not path.exists():
            arguments.cache.mkdir(parents=True, exist_ok=True)
            ase.io.write(path, label_polycrystal(model, engine, np.random.default_rng(arguments.seed)), parallel=False)
        frames = ase.io.read(path, ":", parallel=False)
        print(format_table([measure_errors(model, frame) for frame in frames], 3))
        if not arguments.no_outliers:
            atoms = ase.io.read(arguments.hot, parallel=False) if arguments.hot else frames[0]
            print(f"\n{format_table([count_outliers(model, engine, atoms, np.random.default_rng(arguments.seed))], 4)}")


if __name__ == "__main__":
    main()
