"""`vacform export`, and the bundled networks run through torch from Python and ASE."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from ase.build import bulk
from reference_geometry import build_crystal
from reference_networks import REMOVAL_NAMES, RemovalTwoHop, assert_same_sites

import vacform
from vacform import _core, torch_backend
from vacform.torch_backend import evaluator
from vacform.torch_backend.export import compare_models

pytestmark = pytest.mark.filterwarnings("error::FutureWarning", "error::DeprecationWarning")

STORED = Path(__file__).parents[1] / "stored" / "0.1"
MODELS = ["CoCrFeNi", "CoCrFeNi-deepsets"]


def assert_sites_match(actual, expected):
    np.testing.assert_allclose(actual.energy, expected.energy, atol=1e-4, rtol=0)
    np.testing.assert_allclose(actual.volume, expected.volume, atol=1e-3, rtol=0)
    np.testing.assert_allclose(actual.sigma, expected.sigma, atol=1e-4, rtol=1e-3)
    np.testing.assert_array_equal(actual.answered, expected.answered)


@pytest.fixture(scope="module", params=["pt2", "pt"])
def exported(request, cli, tmp_path_factory):
    paths = {name: tmp_path_factory.mktemp("exported") / f"my model.{request.param}" for name in MODELS}
    for name, path in paths.items():
        assert "at most" in cli("export", name, "-o", path)
    return paths


@pytest.mark.parametrize("device", ["cpu", "emulated"])
@pytest.mark.parametrize("name", MODELS)
def test_torch_agrees_with_native(exported, alloy, monkeypatch, name, device):
    if not _core.is_built_for(device):
        pytest.skip("needs VACFORM_EMULATED_GPU=ON")
    for table in evaluator.CPU_BATCH, evaluator.GPU_BATCH:
        monkeypatch.setitem(table, vacform.load(name).architecture, 100)
    atoms = alloy(5, rattle=0.06)
    atoms.symbols[7] = "X"
    hosted = vacform.load(exported[name], backend="torch")
    expected = vacform.load(name).predict(atoms)
    assert 0 < expected.answered.sum() < len(atoms)
    assert_sites_match(hosted.predict(atoms, device=device), expected)
    assert hosted.card == vacform.load(name).card
    assert hosted.file.is_torchscript == (exported[name].suffix == ".pt")


@pytest.mark.parametrize("suffix", ["pt2", "pt"])
def test_exported_removal_model_matches_the_reference(tmp_path, suffix):
    network, atoms, path = RemovalTwoHop(noise=0.03), build_crystal(), tmp_path / f"removal.{suffix}"
    torch_backend.export(network.save(tmp_path), path)
    hosted, potentials = vacform.load(path, backend="torch"), dict.fromkeys(network.card["elements"], -4.4)
    assert hosted.has_removal_energy and len(hosted.predict(atoms[:0]).stability) == 0
    assert_same_sites(hosted.predict(atoms, reference="local"), network.predict(atoms))
    for given in None, potentials:
        actual = hosted.predict(atoms, chemical_potentials=given)
        assert_same_sites(actual, network.predict_sample(atoms, given), names=REMOVAL_NAMES)


@pytest.mark.parametrize("name", MODELS)
def test_tiny_and_empty_structures_agree_with_native(exported, alloy, name):
    hosted, native = vacform.load(exported[name], backend="torch"), vacform.load(name)
    for atoms in alloy(1, rattle=0.05), alloy(1)[:1], alloy(1)[:0]:
        assert_sites_match(hosted.predict(atoms), native.predict(atoms))


def test_bundled_model_supports_pickling_deformation_and_calculator(alloy):
    atoms, stretch = alloy(2, rattle=0.05), np.diag([1.02, 1, 0.99])
    hosted = pickle.loads(pickle.dumps(vacform.load("CoCrFeNi-deepsets", backend="torch")))
    native = vacform.load("CoCrFeNi-deepsets")
    assert_sites_match(hosted.predict(atoms, deformation=stretch), native.predict(atoms, deformation=stretch))
    energies = vacform.VacancyCalculator(hosted).get_property("vacancy_formation_energies", atoms)
    np.testing.assert_allclose(energies, native.predict(atoms).energy, atol=1e-4)


def test_exported_files_run_without_vacform(exported, alloy, tmp_path):
    atoms = alloy(2, rattle=0.05)
    for name, path in exported.items():
        torch.save(torch_backend.describe("any", like=name).features(atoms), path.with_name("features.pt"))
    code = """if True:
        import json, pathlib, sys, torch
        sys.modules["vacform"] = None
        for path in map(pathlib.Path, sys.argv[1:]):
            files = {"vacform.json": ""}
            if path.suffix == ".pt2":
                module = torch.export.load(path, extra_files=files).module()
            else:
                module = torch.jit._serialization.load(path, _extra_files=files)
            energies = module(torch.load(path.with_name("features.pt")))[:, 0]
            print(json.loads(files["vacform.json"])["card"]["architecture"], *energies.tolist())
    """
    lines = subprocess.check_output([sys.executable, "-W", "ignore", "-c", code, *exported.values()], text=True)
    for name, line in zip(exported, lines.splitlines(), strict=True):
        architecture, *energies = line.split()
        assert architecture == vacform.load(name).architecture
        expected = vacform.load(name).predict(atoms, outside="keep").energy
        np.testing.assert_allclose(np.array(energies, float), expected, atol=1e-4)


def test_missing_torchscript_raises_and_native_models_still_run(alloy, tmp_path, monkeypatch):
    monkeypatch.delattr("torch.jit._script.script")
    monkeypatch.setitem(sys.modules, "torch.jit._serialization", None)
    with pytest.raises(vacform.VacformError, match=r"does not support TorchScript.*NAME\.pt2"):
        torch_backend.export("CoCrFeNi", tmp_path / "model.pt")
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(vacform.VacformError, match="does not support TorchScript"):
        vacform.load(STORED / "two-hop.pt", backend="torch").predict(bulk("Ni"))
    atoms = alloy(2)
    assert_sites_match(
        vacform.load("CoCrFeNi", backend="torch").predict(atoms), vacform.load("CoCrFeNi").predict(atoms)
    )


def test_trace_is_cached_until_the_file_changes(tmp_path):
    path = tmp_path / "model.safetensors"
    shutil.copy(STORED / "deepsets.safetensors", path)
    random_state = torch.get_rng_state()
    assert vacform.load(path, backend="torch").file is vacform.load(path, backend="torch").file
    assert torch.equal(random_state, torch.get_rng_state())
    shutil.copy(vacform.load("CoCrFeNi-deepsets").path, path)
    assert vacform.load(path, backend="torch").name == "CoCrFeNi-deepsets"


def test_comparison_detects_a_different_network(exported):
    with pytest.raises(vacform.VacformError, match="differs from the native model"):
        compare_models(vacform.load(MODELS[0]), vacform.load(exported[MODELS[1]], backend="torch"))


def test_export_does_not_overwrite_without_the_flag(cli, tmp_path):
    model = tmp_path / "custom.safetensors"
    model.write_bytes(original := vacform.load("CoCrFeNi").path.read_bytes())
    assert "--overwrite" in cli("export", "CoCrFeNi", "-o", model, fails=True)
    assert "the model itself" in cli("export", model, "-o", model, "--overwrite", fails=True)
    assert "CoCrFeNi-deepsets" in cli("export", "CoCrFeNl", "-o", tmp_path / "new.pt", fails=True)
    assert list(tmp_path.iterdir()) == [model] and model.read_bytes() == original


def test_native_backend_rejects_a_torch_file(exported):
    with pytest.raises(vacform.VacformError, match="torch back end"):
        vacform.load(exported["CoCrFeNi"])


def test_missing_torch_error_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import vacform; vacform.load('CoCrFeNi', backend='torch')"
    message = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "VacformError: the torch back end needs PyTorch" in message and "[train]" in message
