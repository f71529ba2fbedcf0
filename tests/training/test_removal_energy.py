"""Training of the removal energy and the reservoir, and growth of a network in fine-tuning."""

from dataclasses import replace

import ase.io
import numpy as np
import pytest
import torch
from ase import units

import vacform
from vacform import VacformError
from vacform.config.training import read_settings
from vacform.dataset import DataSet
from vacform.fitting.history import read_history
from vacform.inference.network_files import load_network
from vacform.labelling import import_labels
from vacform.networks.base import Cell
from vacform.networks.growth import grow_network
from vacform.training import evaluate, train
from vacform.training.dataset_split import DatasetSplit


def iterate_test_frames(dataset):
    split = DatasetSplit([dataset], dataset.elements, "test", 1)
    return ((split.build_atoms(split[index]), split[index].state) for index in range(len(split)))


def copy_without_removal_energies(dataset, directory, offset=0.0):
    """Returns the data set as an earlier release, or an import, would store it, with `offset` added to Cr's labels."""
    copy = DataSet.create(directory, dataset.manifest)
    for cell in dataset.cells():
        states = []
        for index in range(dataset.count_frames(cell)):
            sample = dataset.read_sample(cell, index)
            state, shift = sample.state, offset * (sample.state.species == 0)
            labels = {"energy": state.energy + shift, "enthalpy": state.enthalpy + shift}
            states.append((replace(state, removal_energy=None, atomic_volume=np.nan, **labels), [sample.frame]))
        copy.write_states(cell, states, {})
    return copy


def test_removal_labels_and_reservoir_sum_to_the_enthalpy(small_data):
    for _, state in iterate_test_frames(small_data):
        assert state.atomic_volume == pytest.approx(np.linalg.det(state.lattice) / len(state.species))
        reservoir = state.chemical_potentials[state.species] + state.pressure_GPa * units.GPa * state.atomic_volume
        np.testing.assert_allclose(state.removal_energy + reservoir, state.enthalpy, atol=1e-5)


def test_trained_model_predicts_removal_energies_and_chemical_potentials(small_model, small_data):
    assert small_model.has_removal_energy
    assert evaluate(small_model, small_data).overall["relaxed"]["removal MAE"] < 0.05
    for atoms, state in iterate_test_frames(small_data):
        sites = small_model.predict(atoms)
        actual = [sites.chemical_potentials[element] for element in small_data.elements]
        np.testing.assert_allclose(actual, state.chemical_potentials, atol=0.1)
        assert np.nanmin(sites.stability) > 0.9


def test_labels_without_removal_energies_train_a_model_without_them(small_data, tmp_path):
    dataset = copy_without_removal_energies(small_data, tmp_path / "data")
    assert not train(dataset, tmp_path / "plain.safetensors", {"epochs": 1}, progress=False).has_removal_energy
    with pytest.raises(VacformError, match="`removal_energy` is true, but most frames lack that label"):
        train(dataset, tmp_path / "removal.safetensors", {"removal_energy": True}, progress=False)


def test_fine_tuning_adds_the_removal_energy_only_on_request(small_data, tmp_path):
    base = train(small_data, tmp_path / "base.safetensors", {"epochs": 2, "removal_energy": False}, progress=False)
    for name, settings in (("kept", {}), ("grown", {"removal_energy": True, "width": 40})):
        model = train(small_data, tmp_path / f"{name}.safetensors", {"epochs": 1} | settings, base=base.path)
        assert model.has_removal_energy == bool(settings)
        assert model.tensors()["hidden2.weight"].shape[1] == settings.get("width", 32)
    with pytest.raises(VacformError, match="fine-tuning cannot shrink a network"):
        train(small_data, tmp_path / "shrunk.safetensors", {"removal_energy": False}, base=model.path)


def test_untrained_new_outputs_are_never_the_best_epoch(small_data, tmp_path):
    """This learning rate spoils the energies, so epoch 0 has the lowest validation error."""
    settings, output = {"epochs": 2, "removal_energy": True, "learning_rate": 0.02}, tmp_path / "grown.safetensors"
    base = train(small_data, tmp_path / "base.safetensors", {"epochs": 8, "removal_energy": False}, progress=False)
    model = train(small_data, output, settings, base=base.path, progress=False)
    assert read_history(output)["validation_mae"].argmin() == 0
    assert model.card["provenance"]["epoch"] == 2


def test_removal_energies_alone_need_the_base_models_chemical_potentials(small_model, small_data, tmp_path):
    def import_removal_energies(name, offset):
        split, frames = DatasetSplit([small_data], small_data.elements, "all", 1), []
        for sample in small_data.samples():
            frames.append(split.build_atoms(sample))
            frames[-1].arrays["removal_energy"] = sample.state.removal_energy + offset
        ase.io.write(tmp_path / f"{name}.extxyz", frames, parallel=False)
        return import_labels([tmp_path / f"{name}.extxyz"], tmp_path / name)

    same, shifted = import_removal_energies("same", 0.0), import_removal_energies("shifted", 2.0)
    tuned = train(same, tmp_path / "same.safetensors", {"epochs": 1}, base=small_model.path, progress=False)
    assert evaluate(tuned, small_data).overall["relaxed"]["energy MAE"] < 0.1
    for base, message in ((small_model.path, "chemical potentials are unknown"), ("CoCrFeNi-Wang2023", "not predict")):
        with pytest.raises(VacformError, match=message):
            train(shifted, tmp_path / "shifted.safetensors", {"epochs": 1}, base=base, progress=False)


def test_short_run_keeps_the_references_equal_in_a_uniform_crystal(small_data, tmp_path):
    base = train(small_data, tmp_path / "base.safetensors", {"epochs": 8, "removal_energy": False}, progress=False)
    model = train(small_data, tmp_path / "grown.safetensors", {"epochs": 2, "removal_energy": True}, base=base.path)
    sample, local = (evaluate(model, small_data, reference=name).overall["relaxed"] for name in ("sample", "local"))
    assert sample["energy MAE"] < 1.2 * local["energy MAE"]


def test_fine_tuning_on_energies_alone_moves_the_removal_energy_too(small_model, small_data, tmp_path):
    dataset = copy_without_removal_energies(small_data, tmp_path / "data", offset=0.3)
    settings = {"epochs": 15, "frames_per_batch": 2, "learning_rate": 3e-3}
    model = train(dataset, tmp_path / "tuned.safetensors", settings, base=small_model.path, progress=False)
    atoms, state = next(iterate_test_frames(dataset))
    changes = model.predict(atoms).removal_energy - small_model.predict(atoms).removal_energy
    assert np.nanmean(changes[state.species == 0]) == pytest.approx(0.3, abs=0.06)
    assert np.nanmean(changes[state.species == 1]) == pytest.approx(0.0, abs=0.06)


@pytest.mark.parametrize("name", ["CoCrFeNi-Wang2023", "MoNbW"])
def test_growth_preserves_the_outputs(name):
    model = vacform.load(name)
    network, stored = load_network(model), model.card["provenance"]["training"]
    values = {"channels": [min(128, size + 8) for size in stored["channels"]], "width": min(128, stored["width"] + 16)}
    grown = grow_network(network, read_settings(values | {"quadrupoles": True, "removal_energy": True}))
    assert sum(map(torch.numel, grown.parameters())) > sum(map(torch.numel, network.parameters()))

    random, spacing = np.random.default_rng(0), model.card["domain"]["spacing"]
    positions = 0.9 * spacing * np.indices((4, 4, 4)).reshape(3, -1).T + random.normal(0, 0.05, (64, 3))
    species = random.integers(len(model.elements), size=64, dtype=np.int32)
    features = network.compute_features([Cell(positions, 3.6 * spacing * np.eye(3), species, np.arange(64))])
    with torch.no_grad():
        torch.testing.assert_close(grown(features)[:, :3], network(features)[:, :3], rtol=1e-3, atol=1e-3)


def test_growth_rejects_smaller_layers():
    with pytest.raises(VacformError, match="fine-tuning cannot shrink a network"):
        grow_network(load_network(vacform.load("CoCrFeNi")), read_settings({"width": 8}))
