"""Files of earlier releases load completely, and give the same values or resume. write.py wrote the fixtures."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms

import vacform
from vacform.dataset import DataSet
from vacform.fitting.history import read_history
from vacform.inference.model_writer import write_model
from vacform.labelling import label
from vacform.lammps import start
from vacform.training import evaluate, train

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/values.npz"))
NETWORKS = ["two-hop", "deepsets"]


@pytest.fixture(params=RELEASES, ids=lambda directory: directory.name)
def stored(request, tmp_path, monkeypatch):
    """A copy of a release's files, as the working directory."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return np.load("values.npz")


def assert_predictions_match(model, stored, name):
    atoms = Atoms(stored["numbers"], stored["positions"], cell=stored["cell"], pbc=True)
    sites, answered = model.predict(atoms, outside="keep"), stored[f"{name} answered"]
    assert 0 < answered.sum() < len(atoms)
    np.testing.assert_array_equal(sites.answered, answered)
    tolerances = {"energy": 1e-4, "volume": 1e-3, "sigma": 1e-4}
    if f"{name} removal_energy" in stored:
        tolerances |= {"removal_energy": 1e-4, "stability": 1e-4}
    for key, tolerance in tolerances.items():
        actual, expected = getattr(sites, key)[answered], stored[f"{name} {key}"][answered]
        np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=1e-3 if key == "sigma" else 0, err_msg=key)


def test_fixtures_include_the_first_release():
    assert RELEASES[0].name == "0.1"


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("suffix", "backend"), [("safetensors", "native"), ("safetensors", "torch"), ("pt", "torch")])
def test_model_reproduces_stored_predictions(stored, name, suffix, backend):
    assert_predictions_match(vacform.load(f"{name}.{suffix}", backend=backend), stored, name)


@pytest.mark.parametrize(("release", "version"), [("0.2", 2), ("0.3", 3), ("0.4", 4)])
@pytest.mark.parametrize("backend", ["native", "torch"])
def test_later_format_reproduces_stored_predictions(release, version, backend):
    directory = RELEASES[0].with_name(release)
    model = vacform.load(directory / "network.safetensors", backend=backend)
    assert model.card["format_version"] == version
    assert_predictions_match(
        model, {**np.load(RELEASES[0] / "values.npz"), **np.load(directory / "network.npz")}, "network"
    )


def test_stored_removal_energies_reproduce_the_models_test_error():
    directory = RELEASES[0].with_name("0.4")
    model = vacform.load(directory / "network.safetensors")
    expected = model.card["test_errors"]["by positions"]["relaxed"]["removal MAE"]
    actual = evaluate(model, directory / "removal-data").overall["relaxed"]["removal MAE"]
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_info_shows_the_stored_potential(stored, cli, name):
    assert "eam/alloy" in cli("info", f"{name}.safetensors")


def test_stored_model_can_be_fine_tuned(stored):
    """Fine-tuning first validates the loaded model, so an incorrectly loaded weight would change this error."""
    before = vacform.load("two-hop.safetensors").card["provenance"]["validation_mae"]
    train("data", "tuned.safetensors", {"epochs": 1}, base="two-hop.safetensors", progress=False)
    assert read_history("tuned.safetensors")["validation_mae"][0] == pytest.approx(before, rel=0.05)


def test_dataset_matches_stored_values(stored):
    data = DataSet("data")
    samples = list(data.samples())
    assert data.compute_summary().frames == len(samples) == len(stored["data positions"])
    np.testing.assert_array_equal([sample.frame.positions.sum(0) for sample in samples], stored["data positions"])
    for key in "energy", "volume", "enthalpy", "pressure_GPa", "chemical_potentials", "lattice", "deformation":
        np.testing.assert_array_equal([getattr(sample.state, key) for sample in samples], stored[f"data {key}"], key)


@pytest.mark.potential("FeNiCrCoCu-heafixed.setfl")
def test_labelling_resumes_and_keeps_finished_cells(stored):
    data = DataSet("data")
    *finished, last = data.cells()
    before, expected = [data.get_shard_path(cell).read_bytes() for cell in finished], data.read_states(last)
    data.get_shard_path(last).unlink()
    data = label("recipe.toml", "data", progress=False)
    assert [data.get_shard_path(cell).read_bytes() for cell in finished] == before
    np.testing.assert_allclose([s.energy for s in data.read_states(last)], [s.energy for s in expected], atol=5e-3)


def test_interrupted_training_resumes(stored):
    before = read_history("stopped.safetensors")["validation_mae"]
    uninterrupted = vacform.load("two-hop.safetensors").card["provenance"]
    model = train("data", "stopped.safetensors", progress=False)
    after = read_history("stopped.safetensors")["validation_mae"]
    assert len(before) == 13 and len(after) == uninterrupted["training"]["epochs"] + 1
    np.testing.assert_array_equal(after[:13], before)
    assert after[13] < 1.2 * before[-1] < 0.4 * before[0]
    assert model.card["provenance"]["validation_mae"] == pytest.approx(uninterrupted["validation_mae"], rel=0.1)


def test_training_resumes_with_fixed_first_layer(tmp_path, monkeypatch):
    """`write_stopped_run` wrote the fixture from the first release's data and these settings."""
    monkeypatch.chdir(shutil.copytree(RELEASES[0].with_name("0.3"), tmp_path / "stored"))
    settings = {"architecture": "deepsets", "fixed_first_layer": True, "width": 32, "epochs": 24, "learning_rate": 0.01}
    before = read_history("stopped.safetensors")["validation_mae"]
    train(RELEASES[0] / "data", "stopped.safetensors", settings, progress=False)
    after = read_history("stopped.safetensors")["validation_mae"]
    assert (len(before), len(after)) == (13, 25)
    np.testing.assert_array_equal(after[:13], before)
    assert after[13] < 1.2 * before[-1] < 0.8 * before[0]


@pytest.mark.parametrize("widen_composition_range", [True, False])
def test_fix_resumes_from_restart_file_with_identical_events(stored, widen_composition_range):
    """The last removal takes the sample out of the model's composition range, which ends the sum of probabilities."""
    if widen_composition_range:
        model = vacform.load("two-hop.safetensors")
        domain = model.card["domain"] | {"fraction_ranges": dict.fromkeys(model.elements, (0, 1))}
        write_model(model.path, model.tensors(), model.card | {"domain": domain}, vacform.load)
    expected = np.loadtxt("events.txt")
    shutil.copy("events-before.txt", "events.txt")
    assert 0 < len(np.loadtxt("events.txt")) < len(expected)
    with start(["-var", "stored", "."]) as lmp:
        lmp.commands_string("read_restart fix.restart\ninclude in.fix\nrun 8")
        totals = [lmp.extract_fix("go", 0, 1, nrow=index) for index in range(5)]
    np.testing.assert_allclose(np.loadtxt("events.txt"), expected, atol=1e-4)
    matches = np.isclose(totals, np.loadtxt("totals.txt"), rtol=1e-4, atol=0)
    assert matches.tolist() == [True, True, True, True, widen_composition_range]
