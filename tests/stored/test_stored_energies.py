"""The lattice energies and the labelled cells that users stored with an earlier release. Never rewrite those files."""

import json
import shutil
from pathlib import Path

import pytest

import vacform
from vacform.energy.cells import read_cells
from vacform.structures import read_frames


@pytest.fixture(params=["0.2"], autouse=True)
def stored(request, tmp_path, monkeypatch):
    """A copy of a release's files, as the working directory."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / request.param / "energy", tmp_path / "stored"))


@pytest.mark.parametrize("name", ["local", "crysfracgnn"])
def test_lattice_energy_reproduces_stored_values(cli, name):
    model, expected = vacform.load(f"{name}.safetensors"), json.loads(Path("energies.json").read_text())[name]
    assert [model.energy(atoms) for atoms in read_frames("data/train.extxyz")] == pytest.approx(expected, abs=1e-5)
    assert "the ASE calculator emt" in cli("info", f"{name}.safetensors")


def test_labelling_resumes_with_the_same_cells(cli):
    before = read_cells("data/train.extxyz")
    for name in ("train.extxyz", "cells/1-13.extxyz", "cells/2-2.extxyz"):
        Path("data", name).unlink()
    finished = {path: path.read_bytes() for path in Path("data/cells").iterdir()}
    assert "15 cells" in cli("energy", "label", "recipe.toml", "-o", "data")
    assert {path: path.read_bytes() for path in finished} == finished
    after = read_cells("data/train.extxyz")
    assert [cell.fingerprint for cell in after] == [cell.fingerprint for cell in before]
    assert [cell.energy for cell in after] == pytest.approx([cell.energy for cell in before], abs=1e-3)


def test_interrupted_hyperparameter_search_resumes(cli):
    journal = Path("stopped.trials")
    before = journal.read_text()
    cli("energy", "tune", "data/train.extxyz", "--epochs", 2, "--trials", 3, "-o", "stopped.safetensors")
    assert journal.read_text().startswith(before)
    errors = [entry["values"][0] for entry in map(json.loads, journal.read_text().splitlines()) if entry.get("values")]
    assert (before.count('"values"'), len(errors)) == (2, 3)
    best_rmse = vacform.load("stopped.safetensors").card["errors in meV/atom"]["validation"]["RMSE"]
    assert best_rmse == pytest.approx(min(errors), abs=0.01)
