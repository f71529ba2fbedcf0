"""The labeller, and a model, against CoCrFeNi labels that follow the protocol literally.

    python -m benchmarks.accuracy.reference_labels REFERENCE.extxyz.gz [--model CoCrFeNi] [--sites N]

The file's frames have the keys `case`, `variant` and `F` (row by row), and the columns `ref_energy`, `ref_volume` and
`ref_enthalpy`, which are nan at sites without a label. Each case has the variant `ideal`: its lattice sites after F.
"""

import argparse
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import vacform
from vacform.crystal.prototypes import PROTOTYPES
from vacform.labelling import read_recipe
from vacform.labelling.engine import Engine
from vacform.labelling.host import relax_host_to_zero_pressure
from vacform.labelling.protocol import CellLabeller
from vacform.structures import read_frames
from vacform.support.tables import format_table

RECIPE = Path(__file__).parents[2] / "recipes" / "CoCrFeNi.toml"
COLUMNS = {"energy": "energy (eV)", "volume": "volume (Å³)", "enthalpy": "enthalpy (eV)"}


def compute_errors(atoms, sites, **values):
    return {
        COLUMNS[name]: np.abs(actual - atoms.arrays[f"ref_{name}"])[sites].mean() for name, actual in values.items()
    }


def get_labelled_sites(atoms):
    return np.flatnonzero(np.isfinite(atoms.arrays["ref_energy"]))


def evaluate_labeller(engine, atoms, site_count):
    deformation, sites = np.reshape(atoms.info["F"], (3, 3)).astype(float), get_labelled_sites(atoms)[:site_count]
    inverse_deformation = np.linalg.inv(deformation).T
    cell_matrix, species = (
        atoms.cell.array @ inverse_deformation,
        np.array([engine.elements.index(symbol) for symbol in atoms.symbols]),
    )
    spacing = np.cbrt(np.linalg.det(cell_matrix) / len(atoms) / PROTOTYPES["fcc"].atomic_volume)
    reference_cell = relax_host_to_zero_pressure(
        engine, cell_matrix, atoms.positions @ inverse_deformation, species, spacing
    )
    state, _ = CellLabeller(engine, reference_cell, sites, 0.03, np.random.default_rng(0)).label_deformation(
        deformation
    )
    errors = compute_errors(atoms, sites, energy=state.energy, volume=state.volume, enthalpy=state.enthalpy)
    return {"case": atoms.info["case"], "sites": int(state.labelled.sum()), **errors}


def evaluate_model(model, atoms):
    predicted, sites = model.predict(atoms, outside="keep"), get_labelled_sites(atoms)
    enthalpy = predicted.enthalpy(pressure_GPa=atoms.info["pressure_GPa"])
    errors = compute_errors(atoms, sites, energy=predicted.energy, volume=predicted.volume, enthalpy=enthalpy)
    names = {key: atoms.info[key] for key in ("case", "variant")}
    return {**names, "answered": predicted.answered[sites].mean(), **errors}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--model", default="CoCrFeNi", help="a bundled model's name or a model file")
    parser.add_argument("--sites", type=int, help="label only this many of each case's sites")
    arguments = parser.parse_args()
    frames, potential = list(read_frames(arguments.reference)), read_recipe(RECIPE).potential
    with threadpool_limits(1), Engine(potential) as engine:
        rows = [
            evaluate_labeller(engine, atoms, arguments.sites) for atoms in frames if atoms.info["variant"] == "ideal"
        ]
    print(f"Mean absolute differences of the labeller:\n\n{format_table(rows)}\n", flush=True)
    model = vacform.load(arguments.model)
    print(
        f"Mean absolute errors of {model.name}:\n\n{format_table([evaluate_model(model, atoms) for atoms in frames])}"
    )


if __name__ == "__main__":
    main()
