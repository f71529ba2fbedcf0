"""The CrysFracGNN paper's Table 2 and Figs. 7 and 8, for both architectures. A second run skips the completed steps."""

import argparse
from pathlib import Path

import vacform
from vacform.energy.evaluation import build_symmetry_images, evaluate_energies
from vacform.energy.labelling import label
from vacform.energy.recipe import read_recipe
from vacform.energy.split import read_split
from vacform.energy.training import train
from vacform.support.tables import format_table

RECIPE = Path(__file__).resolve().parents[2] / "recipes" / "MoNbTaW-energy.toml"
SYMMETRY = "test-16, symmetry images"
PAPER = {"train": 0.968, "validation": 1.33, SYMMETRY: 1.39, "test-low-energy": 0.54}
PAPER |= {"test-54": 3.01, "test-1024-layered": 16.2}
FIGURES = {7: ("train", "validation", SYMMETRY), 8: ("test-low-energy", "test-54", "test-1024-layered")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--potentials", type=Path, help="the directory of Ta-W-Nb-Mo.snapcoeff and .snapparam")
    parser.add_argument("--recipe", type=Path, default=RECIPE, help="a recipe with the same cell group names")
    parser.add_argument("--epochs", type=int, help="the number of training epochs")
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/MoNbTaW-energy"))
    options = parser.parse_args()
    output_directory = options.output

    names = label(read_recipe(options.recipe, options.potentials), output_directory)
    tests = [output_directory / f"{name}.extxyz" for name in names if name.startswith("test")]
    split = read_split([output_directory / "train.extxyz"], [output_directory / "validation.extxyz"], tests)
    sets = {"train": split.training.cells, "validation": split.validation.cells, **split.tests}
    sets[SYMMETRY] = [image for cell in sets["test-16"] for image in build_symmetry_images(cell)]

    rows = {name: {"RMSE (meV/atom)": name, "cells": len(sets[name]), "paper (DFT)": PAPER.get(name)} for name in sets}
    for architecture in ("crysfracgnn", "local"):
        path = output_directory / f"{architecture}.safetensors"
        settings = {"epochs": options.epochs} if options.epochs else {}
        model = vacform.load(path) if path.exists() else train(split, path, architecture, **settings)
        for name, metrics in evaluate_energies(model, sets.items()).tables["cells"].items():
            rows[name][architecture] = metrics["RMSE"]
        for number, plotted_names in FIGURES.items():
            report = evaluate_energies(model, ((name, sets[name]) for name in plotted_names))
            report.plot_parity(output_directory / f"figure{number}-{architecture}.png")
    table = format_table(list(rows.values()), 2)
    (output_directory / "table2.md").write_text(table + "\n", encoding="utf-8")
    print(f"{table}\n\nThe figures are in {output_directory}")


if __name__ == "__main__":
    try:
        main()
    except vacform.VacformError as error:
        raise SystemExit(f"Error: {error}") from None
