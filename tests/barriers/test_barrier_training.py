"""Barrier training through the command line, and the bundled model against new labels."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms

import vacform
from vacform.dataset import DataSet
from vacform.labelling import label, read_recipe
from vacform.labelling.engine import Engine
from vacform.labelling.hops import label_hops

ROOT = Path(__file__).parents[2]
BUNDLED_MODEL = "CoCrFeNi-barriers"
RECIPE = """
labels = "barriers"
elements = ["Fe", "Ni"]
force_tolerance = 0.3
potential = { pair_style = "eam/alloy", pair_coeff = "* * FeNiCrCoCu-heafixed.setfl Fe Ni" }
crystal = { lattice = "fcc", lattice_constant = 3.54, repeat = 3 }
cells = [{ count = 3, sites = 6, random_strains = { count = 0 } }]
training = { epochs = 12, hops_per_batch = 12, learning_rate = 0.02 }
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory, require_potential):
    require_potential("FeNiCrCoCu-heafixed.setfl")
    directory = tmp_path_factory.mktemp("hops")
    (directory / "FeNi.toml").write_text(RECIPE)
    return label(directory / "FeNi.toml", directory / "data", progress=False).directory


def test_barrier_training_converges_and_reports_errors(data, cli, tmp_path):
    output = tmp_path / "FeNi.safetensors"
    assert "barrier MAE" in cli("train", data, "-o", output, "-q")
    errors = vacform.load(output).card["test_errors"]["all"]
    assert errors["hops"] == 72
    assert errors["barrier RMSE"] < 0.7 * errors["barriers' spread"]
    assert f"{errors['barrier MAE']:.4f}" in cli("evaluate", output, data, "-o", tmp_path / "report")
    assert json.loads((tmp_path / "report" / "errors.json").read_text())["all"]["all"] == errors
    assert {"parity.png", "history.png"} <= {path.name for path in (tmp_path / "report").iterdir()}
    assert "largest_cluster: 1" in cli("info", output, "--all")
    cli("train", data, "-o", output, "-q")
    assert vacform.load(output).card["test_errors"]["all"] == errors
    expected_bytes = output.read_bytes()
    assert "epochs=12, but 3 was requested" in cli("train", data, "-o", output, "--epochs", 3, fails=True)
    assert output.read_bytes() == expected_bytes


def test_commands_reject_mismatched_kinds_of_model_and_labels(data, cli, tmp_path):
    vacancy_data = ROOT / "tests" / "stored" / "0.1" / "data"
    output = tmp_path / "m.safetensors"
    assert "holds labels of barriers" in cli("evaluate", "CoCrFeNi", data, fails=True)
    assert "holds labels of vacancies" in cli("evaluate", BUNDLED_MODEL, vacancy_data, fails=True)
    assert "holds labels of vacancies" in cli("train", data, vacancy_data, "-o", output, fails=True)
    assert "fine-tuned" in cli("train", data, "--from", BUNDLED_MODEL, "-o", output, fails=True)
    assert "vacancy formation" in cli("train", vacancy_data, "--from", BUNDLED_MODEL, "-o", output, fails=True)
    assert DataSet(data).manifest["format_version"] == 2


@pytest.mark.potential("FeNiCrCoCu-heafixed.setfl")
def test_bundled_model_meets_its_target_on_a_new_cell():
    model, recipe = vacform.load(BUNDLED_MODEL), read_recipe(ROOT / "recipes" / f"{BUNDLED_MODEL}.toml")
    assert [dataset["recipe"] for dataset in model.card["provenance"]["data"]] == [recipe.values]
    first = recipe.groups[0]
    group = replace(first, sites=4, random_strains=replace(first.random_strains, count=1))
    with Engine(recipe.potential) as engine:
        hops, _ = label_hops(engine, replace(recipe, seed=987, groups=(group,)), (0, 0))
    errors = []
    for state, (cube, positions) in enumerate(zip(hops.cube, hops.positions, strict=True)):
        atoms = Atoms(np.array(model.elements)[hops.species], positions, cell=4 * cube, pbc=True)
        mask = hops.state == state
        actual = model.predict(atoms, hops.vacancies[mask, 0], hops.jumper[mask])
        errors.append([actual.barrier - hops.barrier[mask], actual.energy_change - hops.energy_change[mask]])
    assert (np.abs(errors).mean(axis=(0, 2)) < 0.03).all()
