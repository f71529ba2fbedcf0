"""The fraction of sites that each bundled vacancy model answers outside its domain, and near the domain's limits.

    python -m benchmarks.accuracy.domain [structures] [compositions] [strains] [--shock DUMP]

`compositions` and `strains` run LAMMPS with each model's own potential. Labels are cached in `--cache`.
"""

import argparse
from pathlib import Path

import numpy as np

import vacform
from benchmarks.accuracy.domain_labels import PRECISE, label_compositions, list_compositions, read_model_potential
from vacform.crystal.prototypes import PROTOTYPES
from vacform.crystal.structure_types import FCC, HCP, OTHER, classify_structure_types
from vacform.labelling.engine import Engine
from vacform.structures import read_frames
from vacform.support.tables import format_table

SECTIONS = ("structures", "compositions", "strains")
MELT_K, MELT_SCALE = 2400, 1.055
TEMPERATURES_K = (300, 900)
STRAIN_EXCESSES = np.arange(0.02, 0.3, 0.01)  # beyond the range, as a stretch
AXES = [np.array(axis) / np.linalg.norm(axis) for axis in ((1, 0, 0), (1, 1, 0), (1, 1, 1), (1, 2, 4))]


def build_crystal(model, lattice_name=None, scale=1.0, rattle=0.0):
    """Return an equiatomic crystal at the model's atomic volume, times `scale` cubed."""
    domain, random = model.card["domain"], np.random.default_rng(0)
    model_prototype, lattice = PROTOTYPES[domain["lattice"]], PROTOTYPES[lattice_name or domain["lattice"]]
    spacing = scale * domain["spacing"] * np.cbrt(model_prototype.atomic_volume / lattice.atomic_volume)
    atoms = lattice.build(spacing, lattice.repeat)
    atoms.symbols = random.permutation(np.resize(model.elements, len(atoms)))
    atoms.positions += random.normal(0, rattle, (len(atoms), 3))
    return atoms


def heat_crystal(model, atoms, temperatures_K):
    """Return a molecular dynamics frame of `atoms` at each temperature in turn, at fixed cell."""
    with Engine(read_model_potential(model)) as engine:
        species, random = model.get_species(atoms.numbers), np.random.default_rng(0)
        snapshots = engine.run_heating_ramp(atoms.cell.array, atoms.positions, species, list(temperatures_K), random)
    frames = [atoms.copy() for _ in snapshots]
    for frame, positions in zip(frames, snapshots, strict=True):
        frame.positions = positions
    return frames


def simulate_melt(frame_count):
    """Return the scaled positions of molten CoCrFeNi, which no training set has."""
    model = vacform.load("CoCrFeNi")
    temperatures_K = [1.9 * MELT_K] * 2 + [MELT_K] * (2 + frame_count)
    frames = heat_crystal(model, build_crystal(model, scale=MELT_SCALE), temperatures_K)[4:]
    for frame in frames:
        disordered_fraction = (classify_structure_types(frame.positions, frame.cell.array) == OTHER).mean()
        assert disordered_fraction > 0.98, f"the sample did not melt: disordered fraction {disordered_fraction:.2f}"
    return [frame.get_scaled_positions() for frame in frames]


def measure_structures(model, melt_frames):
    melts = [build_crystal(model, "fcc", MELT_SCALE) for _ in melt_frames]
    for atoms, scaled_positions in zip(melts, melt_frames, strict=True):
        atoms.set_scaled_positions(scaled_positions)
    other = "bcc" if model.card["domain"]["lattice"] == "fcc" else "fcc"
    rattles = (0, 0.05, 0.1)
    cases = {
        "its own crystal": [build_crystal(model, rattle=rattle) for rattle in rattles],
        "melt": melts,
        "BCC for FCC, or the reverse": [build_crystal(model, other, rattle=rattle) for rattle in rattles],
        "15% too large": [build_crystal(model, scale=1.15, rattle=rattle) for rattle in rattles],
    }
    fractions = {
        case: np.mean([model.predict(atoms).answered.mean() for atoms in cells]) for case, cells in cases.items()
    }
    return {"model": model.name, **fractions}


def score_labels(model, atoms):
    """Return the fraction of the labelled sites that are unanswered or within 2 sigma."""
    sites, labels = model.predict(atoms), atoms.arrays["ref_energy"]
    return 1 - (np.abs(sites.energy - labels) > 2 * sites.sigma)[np.isfinite(labels)].mean()


def measure_compositions(model, cache_directory):
    """A quick score has a standard error of 0.06 near the target of 0.75, so one below 0.8 is measured again."""
    scores, answered_count = {}, 0
    for atoms in label_compositions(model, list_compositions(model), cache_directory):
        score = score_labels(model, atoms)
        if score < 0.8:
            fractions = np.bincount(model.get_species(atoms.numbers), minlength=len(model.elements)) / len(atoms)
            (relabelled,) = label_compositions(model, [fractions], cache_directory, PRECISE)
            score = score_labels(model, relabelled)
        scores[atoms.get_chemical_formula()] = score
        answered_count += model.predict(atoms).answered.any()
    worst = min(scores, key=scores.get)
    counts = {"compositions": len(scores), "answered": int(answered_count)}
    return {"model": model.name, **counts, "lowest score": scores[worst], "at": worst}


def list_deformations(domain, excess):
    """Return each mode's F, for a principal stretch or a spacing that is `excess` beyond the model's range."""
    deformations = {}
    for sign, index in (-1, 0), (1, 1):
        stretch = domain["stretch_range"][index] + sign * excess
        for axis in AXES:
            projector = np.outer(axis, axis)
            deformations[f"uniaxial {axis.round(2)} {stretch:.3f}"] = np.eye(3) + (stretch - 1) * projector
        deformations[f"Bain {stretch:.3f}"] = np.diag([stretch**-0.5, stretch**-0.5, stretch])
        shear = np.outer([1, 0, 0], [0, 1, 0]) * abs(stretch - 1 / stretch)
        deformations[f"shear {stretch:.3f}"] = np.eye(3) + shear
        scale = domain["spacing_range"][index] / domain["spacing"] + sign * excess
        deformations[f"hydrostatic {scale:.3f}"] = scale * np.eye(3)
    return deformations


def measure_answered_fraction(model, atoms, deformation):
    deformed = atoms.copy()
    deformed.set_cell(atoms.cell.array @ deformation.T, scale_atoms=True)
    return model.predict(deformed).answered.mean()


def measure_strains(model):
    """Yield the largest answered fraction beyond the range, for each crystal. Warm frames are deformed affinely."""
    alloy, domain = build_crystal(model), model.card["domain"]
    crystals = {"ideal": alloy}
    crystals |= zip(
        (f"{kelvin} K" for kelvin in TEMPERATURES_K), heat_crystal(model, alloy, TEMPERATURES_K), strict=True
    )
    if domain["fraction_ranges"].get("Ni", (0, 0))[1] > 0.95:
        nickel = alloy.copy()
        nickel.symbols[:] = "Ni"
        crystals |= {"Ni, ideal": nickel, "Ni, 300 K": heat_crystal(model, nickel, [300])[0]}
    for name, atoms in crystals.items():
        fractions = {
            mode: measure_answered_fraction(model, atoms, deformation)
            for excess in STRAIN_EXCESSES
            for mode, deformation in list_deformations(domain, excess).items()
        }
        worst = max(fractions, key=fractions.get)
        row = {"model": model.name, "crystal": name, "unstrained": measure_answered_fraction(model, atoms, np.eye(3))}
        beyond = {"mean beyond": np.mean(list(fractions.values())), "max beyond": fractions[worst]}
        yield row | beyond | {"at": worst if fractions[worst] else ""}


def measure_shock(path):
    for atoms in read_frames(path):
        atoms.cell[2] *= 2  # vacuum between the sample's two ends
        crystalline = np.isin(classify_structure_types(atoms.positions, atoms.cell.array), [FCC, HCP])
        answered = (atoms.arrays["answered"] == 1)[crystalline].mean()
        yield {"time (ps)": atoms.info["time"], "FCC or HCP": crystalline.mean(), "of those, answered": answered}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: all")
    parser.add_argument("--model", action="append", help="default: every bundled vacancy model")
    parser.add_argument("--frames", type=int, default=8, help="the number of molten frames")
    parser.add_argument("--cache", type=Path, default=Path("runs/domain"), help="the directory for the labels")
    parser.add_argument("--shock", type=Path, help="the dump that `python examples/run.py shock` writes")
    options = parser.parse_args()
    models = [
        model for model in map(vacform.load, options.model or vacform.shipped_models()) if "geometry" in model.card
    ]
    sections = options.sections or SECTIONS
    if "structures" in sections:
        melt_frames = simulate_melt(options.frames)
        print(format_table([measure_structures(model, melt_frames) for model in models]), end="\n\n")
    if "compositions" in sections:
        print(format_table([measure_compositions(model, options.cache) for model in models]), end="\n\n")
    if "strains" in sections:
        print(format_table([row for model in models for row in measure_strains(model)]), end="\n\n")
    if options.shock:
        print(format_table(list(measure_shock(options.shock))))


if __name__ == "__main__":
    main()
