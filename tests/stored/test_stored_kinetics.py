"""Barrier models, barrier data sets and kMC runs of earlier releases. write_kinetics.py wrote the fixtures."""

import json
import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest

import vacform
from vacform.dataset import DataSet
from vacform.kmc import KineticMonteCarlo
from vacform.labelling import label

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/kinetics.npz"))
KMC_RELEASES = sorted(Path(__file__).parent.glob("*/kmc"))
MODEL = "stopped/model.safetensors"


@pytest.fixture(params=RELEASES, ids=lambda directory: directory.name)
def stored(request, tmp_path, monkeypatch):
    """A copy of a release's files, as the working directory."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return np.load("kinetics.npz")


def test_fixtures_include_the_first_release_of_each_format():
    assert RELEASES[0].name == "0.2" and KMC_RELEASES[0].parent.name == "0.4"


def test_barrier_model_reproduces_stored_predictions(stored, cli):
    hops = vacform.load(MODEL).predict(ase.io.read("alloy.extxyz", parallel=False), range(8))
    for key in "site", "jumper", "barrier", "energy_change":
        np.testing.assert_allclose(getattr(hops, key), stored[f"model {key}"], atol=1e-4, err_msg=key)
    assert "eam/alloy" in cli("info", MODEL)


def test_barrier_dataset_matches_stored_values(stored, cli):
    data = DataSet("hops")
    for name in (name for name in stored if name.startswith("data ")):
        _, number, key = name.split()
        np.testing.assert_array_equal(getattr(data.hops(data.cells()[int(number)]), key), stored[name], name)
    assert f"{vacform.load(MODEL).card['test_errors']['all']['barrier MAE']:.4f}" in cli("evaluate", MODEL, "hops")


@pytest.mark.potential("FeNiCrCoCu-heafixed.setfl")
def test_barrier_labelling_resumes_and_keeps_finished_cells(stored):
    data = DataSet("hops")
    *finished, last = data.cells()
    before, expected = [data.get_shard_path(cell).read_bytes() for cell in finished], data.hops(last)
    data.get_shard_path(last).unlink()
    data = label("barriers.toml", "hops", progress=False)
    assert [data.get_shard_path(cell).read_bytes() for cell in finished] == before
    np.testing.assert_allclose(data.hops(last).barrier, expected.barrier, atol=0.01)


def test_interrupted_kmc_run_resumes_with_identical_results(stored):
    with np.load("stopped/checkpoints/replica-0.npz") as checkpoint:
        assert checkpoint["hops"] == 320
    first_frame = Path("stopped/checkpoints/frame-0.npz").stat().st_ino  # a restart would replace this file
    settings = {"temperature_K": 1200, "vacancies": 2, "seed": 5, "pressure_GPa": 0}
    atoms = ase.io.read("alloy.extxyz", parallel=False)
    simulation = KineticMonteCarlo(atoms, MODEL, vacancy_model="stopped/vacancy-model.safetensors", **settings)
    result = simulation.run(500, equilibration=100, folder="stopped", frames=2)

    assert Path("stopped/checkpoints/frame-0.npz").stat().st_ino == first_frame
    np.testing.assert_allclose(result.atoms.positions, stored["run end"], atol=1e-6)
    np.testing.assert_allclose(result.time_s, stored["run time"], rtol=1e-3)
    np.testing.assert_allclose(result.energy_change, stored["run energy"], atol=1e-3)
    for name, diffusion in result.diffusion.items():
        actual = [diffusion.mean.value, diffusion.equilibrium_mean.value, diffusion.correlation.value]
        np.testing.assert_allclose(actual, stored[f"run {name}"], rtol=1e-2, err_msg=name)
    assert len(ase.io.read("stopped/trajectory.extxyz", ":", parallel=False)) == 3


def test_resuming_without_hops_reports_the_stored_hop_count(stored, cli):
    """100,000 hops were the default until 0.4, so the command that started such a run has no --hops."""
    models = ["-m", MODEL, "--vacancy-model", "stopped/vacancy-model.safetensors"]
    options = ["-T", 1200, "--vacancies", 2, "--seed", 5, "--equilibration", 100, "--frames", 2, "-o", "stopped"]
    assert "pass --hops 500" in cli("kmc", "alloy.extxyz", *models, *options, fails=True)
    cli("kmc", "alloy.extxyz", *models, *options, "--hops", 500)


@pytest.mark.parametrize("name", ["adaptive", "fixed"])
@pytest.mark.parametrize("release", KMC_RELEASES, ids=lambda directory: directory.parent.name)
def test_interrupted_kmc_run_of_format_2_resumes(release, name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "stored"))
    expected = json.loads(Path("expected.json").read_text())[name]
    first_frame = Path(name, "checkpoints/frame-0.npz").stat().st_ino
    atoms = ase.io.read("alloy.extxyz", parallel=False)
    simulation = KineticMonteCarlo(
        atoms, f"{name}/model.safetensors", vacancy_model=f"{name}/vacancy-model.safetensors", **expected["settings"]
    )
    result = simulation.run(folder=name, **expected["run_options"])

    assert Path(name, "checkpoints/frame-0.npz").stat().st_ino == first_frame
    np.testing.assert_allclose(result.time_s[0], expected["time_s"], rtol=1e-3)
    for group, diffusion in result.diffusion.items():
        actual = [diffusion.mean.value, diffusion.equilibrium_mean.value, diffusion.correlation.value]
        np.testing.assert_allclose(actual, expected["diffusion"][group], rtol=1e-2, err_msg=group)
    assert len(ase.io.read(f"{name}/trajectory.extxyz", ":", parallel=False)) == 3
