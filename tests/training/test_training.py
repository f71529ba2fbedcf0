"""Training, resuming, several processes, fine-tuning and evaluation, on real labels."""

import json
import os
import signal
import subprocess
import sys
import time

import ase.io
import numpy as np
import pytest
import torch

import vacform
from vacform import VacformError
from vacform.config.training import read_settings
from vacform.crystal.prototypes import PROTOTYPES
from vacform.dataset import split_cells
from vacform.fitting.history import get_run_directory, read_history
from vacform.inference.network_files import load_network
from vacform.labelling import import_labels
from vacform.networks.base import Cell
from vacform.training import evaluate, train
from vacform.training.dataset_split import DatasetSplit

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


def test_training_converges_and_records_provenance(small_model, small_data):
    label_std = np.nanstd([state.energy for cell in small_data.cells() for state in small_data.read_states(cell)])
    errors = small_model.card["test_errors"]["by positions"]
    assert errors["relaxed"]["energy MAE"] < 0.25 * label_std
    assert errors["600 K"]["answered"] > 0.95
    provenance = small_model.card["provenance"]
    assert provenance["data"][0]["recipe"]["cells"][0]["count"] == 7
    assert len(provenance["potential"]["sha256"][0]) == 64
    assert provenance["training"]["epochs"] == 30
    assert small_model.card["domain"]["spacing"] == pytest.approx(3.54 / 2**0.5, rel=0.01)


def test_each_checkpoint_is_the_best_epoch_by_its_metric(small_model):
    history = read_history(small_model.path)
    for metric in ("mae", "rmse", "loss"):
        best = vacform.load(get_run_directory(small_model.path) / f"best-{metric}.safetensors")
        assert best.card["provenance"]["epoch"] == history[f"validation_{metric}"].argmin()


def test_final_model_has_the_lowest_mae_without_false_positives(small_model):
    history = read_history(small_model.path)
    assert history["foreign_accepted"][0] > history["foreign_accepted"].min() == 0
    candidates = history[history["foreign_accepted"] == 0]
    assert small_model.card["provenance"]["epoch"] == candidates["epoch"][candidates["validation_mae"].argmin()]


def test_reported_errors_match_the_test_cells(small_model, small_data):
    split = DatasetSplit([small_data], small_model.elements, "all", 1)
    samples = [s for s in small_data.samples(split_cells(small_data.cells(), 1)["test"]) if s.frame.variant == "ideal"]
    errors = [small_model.predict(split.build_atoms(s)).energy - s.state.energy for s in samples]
    reported = evaluate(small_model, small_data).overall["ideal"]
    assert reported["energy MAE"] == pytest.approx(np.nanmean(np.abs(errors)), abs=1e-5)
    assert reported["energy RMSE"] == pytest.approx(np.sqrt(np.nanmean(np.square(errors))), abs=1e-5)


def test_evaluate_command_prints_tables_and_writes_plots(small_model, small_data, tmp_path, cli):
    text = cli("evaluate", small_model.path, small_data.directory, "-o", tmp_path)
    assert all(fragment in text for fragment in ("600 K", "by strain", "by species", "bulk, strained"))
    assert set(json.loads((tmp_path / "errors.json").read_text())["species"]) == {"Cr", "Ni"}
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("parity.png", "history.png"))


def test_killed_run_resumes_to_the_same_weights(small_model, small_data, tmp_path):
    output = tmp_path / "small.safetensors"
    command = [sys.executable, "-m", "vacform", "train", small_data.directory, "-o", output, "-q"]
    with subprocess.Popen(command, env=ONE_THREAD) as process:
        while not (get_run_directory(output) / "state.pt").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    assert not output.exists()
    assert 1 < len(read_history(output)) < 31
    resumed = train(small_data, output, progress=False)
    assert read_history(output)["epoch"].tolist() == list(range(31))
    for name, tensor in small_model.tensors().items():
        np.testing.assert_allclose(resumed.tensors()[name], tensor, atol=1e-6, err_msg=name)


def test_changed_settings_do_not_overwrite_an_existing_run(small_model, small_data):
    before = small_model.path.read_bytes()
    with pytest.raises(VacformError, match="learning_rate=0.005, but .* was requested"):
        train(small_data, small_model.path, {"learning_rate": 0.001}, progress=False)
    assert small_model.path.read_bytes() == before


def test_two_processes_train_one_model(small_data, tmp_path):
    output = tmp_path / "two.safetensors"
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    arguments = [
        "--nproc-per-node",
        "2",
        "-m",
        "vacform",
        "train",
        small_data.directory,
        "-o",
        output,
        "--epochs",
        "12",
    ]
    subprocess.run([*launch, *arguments, "-q"], env=ONE_THREAD, check=True, timeout=300)
    assert vacform.load(output).card["provenance"]["training"]["processes"] == 2
    # Each process takes 2 of the 30 training frames at a step.
    assert torch.load(get_run_directory(output) / "state.pt", weights_only=True)["step"] == 12 * 8
    errors = read_history(output)["validation_mae"]
    assert errors[-1] < 0.4 * errors[0]


def test_deepsets_defaults_match_the_paper(small_data, tmp_path):
    model = train(small_data, tmp_path / "paper.safetensors", {"architecture": "deepsets", "epochs": 8}, progress=False)
    settings = model.card["provenance"]["training"]
    assert (settings["optimiser"], settings["learning_rate"], settings["huber_delta"]) == ("adamw", 1e-3, 1.0)
    assert settings["frames_per_batch"] * settings["sites_per_frame"] == 256
    shapes = {name: tensor.shape for name, tensor in model.tensors().items()}
    layers = ("embedding", "encoder1", "encoder2", "hidden")
    assert [shapes[f"{name}.weight"] for name in layers] == [(2, 64), (128, 68), (128, 128), (128, 131)]
    errors = read_history(model.path)["validation_mae"]
    assert errors.min() < 0.9 * errors[0]


def test_last_width_is_applied_and_kept_by_fine_tuning(small_data, tmp_path):
    model = train(small_data, tmp_path / "narrow.safetensors", {"last_width": 8, "epochs": 2}, progress=False)
    tuned = train(small_data, tmp_path / "tuned.safetensors", {"epochs": 1}, base=model.path, progress=False)
    for trained in model, tuned:
        assert [trained.tensors()[f"{name}.weight"].shape for name in ("hidden2", "head")] == [(16, 32), (10, 8)]
        assert trained.card["provenance"]["training"]["last_width"] == 8


def test_small_volume_weight_raises_the_volume_error(small_model, small_data, tmp_path):
    model = train(small_data, tmp_path / "m.safetensors", {"volume_weight": 0.001}, progress=False)
    default_error, actual_error = (
        evaluate(candidate, small_data, "train").overall["relaxed"]["volume MAE"] for candidate in (small_model, model)
    )
    assert actual_error > 1.2 * default_error


def test_fine_tuning_fits_shifted_energies_and_keeps_the_volumes(small_data, alloy, tmp_path):
    """The labels imitate DFT: a few sites per cell, no volumes, another energy scale, and only some of the elements."""
    split, frames = DatasetSplit([small_data], small_data.elements, "all", 1), []
    for sample in small_data.samples():
        if sample.frame.variant == "relaxed":
            frames.append(split.build_atoms(sample))
            energies = np.where(np.arange(108) < 30, 1.3 * sample.state.energy, np.nan)
            frames[-1].arrays["vacancy_formation_energy"] = energies
    ase.io.write(tmp_path / "dft.extxyz", frames, parallel=False)
    imported = import_labels([tmp_path / "dft.extxyz"], tmp_path / "data")
    with pytest.raises(VacformError, match="volume labels"):
        train(imported, tmp_path / "new.safetensors", progress=False)
    base = vacform.load("CoCrFeNi")
    tuned = train(imported, tmp_path / "tuned.safetensors", {"epochs": 30}, base="CoCrFeNi", progress=False)
    before, after = (evaluate(model, imported).overall["relaxed"]["energy MAE"] for model in (base, tuned))
    assert before > 0.3 and after < 0.03
    assert tuned.elements == base.elements
    assert tuned.card["provenance"]["fine_tuned_from"]["name"] == "CoCrFeNi"
    assert np.abs(tuned.predict(frames[0]).volume - base.predict(frames[0]).volume).mean() < 0.1
    assert tuned.predict(alloy()).answered.all()


@pytest.mark.parametrize("name", [name for name in vacform.shipped_models() if "geometry" in vacform.load(name).card])
def test_standardisation_preserves_the_network_function(name):
    model = vacform.load(name)
    network, domain = load_network(model), model.card["domain"]
    atoms = PROTOTYPES[domain["lattice"]].build(domain["spacing"], (3, 3, 3))
    rng = np.random.default_rng(0)
    atoms.symbols = rng.choice(model.elements, len(atoms))
    atoms.positions += rng.normal(0, 0.05, (len(atoms), 3))
    sites = np.array([7, 3, 40])
    features = network.compute_features(
        [Cell(atoms.positions, atoms.cell.array, model.get_species(atoms.numbers), sites)] * 2
    )
    network.fit_standardisation(features, preserve_function=True)
    expected = np.tile(model.predict(atoms, outside="keep").energy[sites], 2)
    np.testing.assert_allclose(network(features)[:, 0].detach(), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"epoch": 3}, "unknown key `epoch`.*epochs"),
        ({"epochs": 0}, "`epochs` must be an integer"),
        ({"architecture": "gnn"}, "one of deepsets, two-hop, not .gnn."),
        ({"width": 20}, "multiple of 8"),
        ({"last_width": 20}, "`last_width` must be a multiple of 8"),
        ({"last_width": 16, "architecture": "deepsets"}, "is for the two-hop architecture"),
        ({"volume_weight": 0}, "`volume_weight` must be a number"),
        ({"channels": [16.5, 32, 16]}, "three multiples of 8"),
        ({"channels": [16, 32]}, "three multiples of 8"),
        ({"learning_rate": float("nan")}, "`learning_rate` must be a number"),
    ],
)
def test_invalid_settings_are_reported_by_key(values, message):
    with pytest.raises(VacformError, match=message):
        read_settings(values)


def test_dataset_split_rejects_an_element_that_the_model_lacks(small_data):
    with pytest.raises(VacformError, match="has Cr, but the model's elements are Ni"):
        DatasetSplit([small_data], ["Ni"], "all", 1)
