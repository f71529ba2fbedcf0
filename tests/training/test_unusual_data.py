"""Atypical data sets: few labels, pure metals, enthalpies alone. The labels are synthetic."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ase import units

import vacform
from vacform import VacformError
from vacform.crystal.prototypes import PROTOTYPES
from vacform.dataset import DataSet, Frame, State, split_cells
from vacform.fitting.history import get_run_directory, read_history
from vacform.thermo import labelled_crystals
from vacform.training import train

ONE_EPOCH = {"epochs": 1}


def write_pure_metal(
    directory, structure_type="fcc", element="Ni", cell_count=7, site_count=8, transform=lambda index, state: [state]
):
    """Write static crystals of increasing strain. `transform` returns the states to store for each cell."""
    manifest = {"name": "pure", "elements": [element], "lattice": structure_type, "sha256": {}}
    dataset = DataSet.create(directory, manifest)
    for index in range(cell_count):
        stretch = 0.99 + 0.003 * index
        atoms = PROTOTYPES[structure_type].build(2.5 * stretch, (3, 3, 3))
        energy = np.where(np.arange(len(atoms)) < site_count, 1.7 + 0.03 * index, np.nan)
        conditions = (atoms.cell.array, stretch * np.eye(3), 0.0, np.zeros(1))
        state = State(np.zeros(len(atoms), int), *conditions, energy, 7 + 0 * energy, energy)
        dataset.write_states((0, index), [(stored, [Frame(atoms.positions)]) for stored in transform(index, state)], {})
    return dataset


def remove_labels(state):
    missing = np.full(len(state.species), np.nan)
    return replace(state, energy=missing, volume=missing, enthalpy=missing)


@pytest.mark.parametrize(
    ("structure_type", "settings"),
    [
        ("hcp", {}),
        ("bcc", {"architecture": "deepsets"}),
        *((structure_type, {"architecture": "deepsets", "fixed_first_layer": True}) for structure_type in PROTOTYPES),
    ],
    ids=str,
)
def test_static_pure_metal_model_is_robust_to_rattling(tmp_path, structure_type, settings):
    data = write_pure_metal(tmp_path / "data", structure_type, transform=lambda _, state: [state, remove_labels(state)])
    model = train(data, tmp_path / "pure.safetensors", {"epochs": 4, **settings}, progress=False)
    assert model.card["domain"]["spacing"] == pytest.approx(2.5, abs=1e-3)
    atoms = PROTOTYPES[structure_type].build(2.5, (3, 3, 3))
    atoms.symbols = ["Ni"] * len(atoms)
    atoms.rattle(0.03)
    np.testing.assert_allclose(model.predict(atoms, outside="keep").energy, 1.8, atol=0.2)


def test_fine_tuning_on_one_element_preserves_alloy_energies_and_sigma(alloy, tmp_path):
    tuned = train(write_pure_metal(tmp_path / "data"), tmp_path / "m", {"epochs": 10}, base="CoCrFeNi", progress=False)
    before, after = (model.predict(alloy()) for model in (vacform.load("CoCrFeNi"), tuned))
    assert tuned.card["provenance"]["epoch"] > 0
    assert np.std(after.energy - before.energy) < 0.03
    assert after.sigma.mean() > 0.8 * before.sigma.mean()


def test_single_validation_label_does_not_shrink_sigma(alloy, tmp_path):
    base = vacform.load("CoCrFeNi")

    def label_with_predictions(index, state):
        atoms = PROTOTYPES["fcc"].build(2.5 * state.deformation[0, 0], (3, 3, 3))
        atoms.symbols = ["Ni"] * len(atoms)
        energy = 0 * state.energy + base.predict(atoms, outside="keep").energy
        return [replace(state, energy=energy, enthalpy=energy)]

    data = write_pure_metal(tmp_path / "data", cell_count=3, site_count=1, transform=label_with_predictions)
    tuned = train(data, tmp_path / "m", ONE_EPOCH, base="CoCrFeNi", progress=False)
    assert tuned.predict(alloy()).sigma.mean() > 0.8 * base.predict(alloy()).sigma.mean()


def test_enthalpy_labels_suffice_for_fine_tuning_and_evaluation(cli, tmp_path):
    def keep_only_enthalpy(_, state):
        enthalpy, unknown = state.energy + 7 * units.GPa, np.full((3, 3), np.nan)
        return [replace(remove_labels(state), enthalpy=enthalpy, pressure_GPa=1.0, deformation=unknown)]

    data, output = write_pure_metal(tmp_path / "data", transform=keep_only_enthalpy), tmp_path / "m.safetensors"
    cli("train", data.directory, "--from", "CoCrFeNi", "--epochs", 5, "-o", output, "-q")
    errors = read_history(output)["validation_mae"]
    assert errors[-1] < errors[0]
    assert "enthalpy MAE" in cli("evaluate", output, data.directory, "-o", tmp_path / "report")
    assert {path.name for path in (tmp_path / "report").iterdir()} == {"errors.json", "history.png"}


@pytest.mark.parametrize("part", ["train", "validation", "test"])
def test_split_without_labels_is_rejected_before_training(tmp_path, part):
    [(_, empty)] = split_cells([(0, index) for index in range(3)], 1)[part]
    data = write_pure_metal(
        tmp_path / "data", cell_count=3, transform=lambda n, state: [remove_labels(state) if n == empty else state]
    )
    with pytest.raises(VacformError, match=f"labels for the part `{part}`"):
        train(data, tmp_path / "m", ONE_EPOCH, progress=False)
    assert list(tmp_path.iterdir()) == [data.directory]


def test_mixed_bcc_and_fcc_datasets_are_rejected(tmp_path):
    with pytest.raises(VacformError, match="lattices fcc, bcc"):
        train(
            [write_pure_metal(tmp_path / name, name) for name in ("fcc", "bcc")],
            tmp_path / "m",
            ONE_EPOCH,
            progress=False,
        )


def test_training_replaces_only_its_own_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, output = write_pure_metal(tmp_path / "data", cell_count=3), Path("CoCrFeNi")
    for _ in range(2):
        assert train(data, output, ONE_EPOCH, progress=False).elements == ("Ni",)  # not the bundled model of that name
    model_bytes = output.read_bytes()

    def assert_rejected(content):
        output.write_bytes(content)
        with pytest.raises(VacformError, match="exists, and this run did not write it"):
            train(data, output, ONE_EPOCH, progress=False)
        assert output.read_bytes() == content

    assert_rejected(b"notes")
    assert_rejected(vacform.load("CoCrFeNi-deepsets").path.read_bytes())
    shutil.rmtree(get_run_directory(output))
    assert_rejected(model_bytes)


def test_thermodynamics_counts_labels_of_thermal_copies_once(tmp_path):
    def add_copies(_, state):
        subset = np.where(np.arange(108) < 5, state.energy, np.nan)
        other_sites = np.roll(state.energy, 8)
        return [state, *(replace(state, energy=labels, enthalpy=labels) for labels in (subset, other_sites))]

    crystals = labelled_crystals(write_pure_metal(tmp_path, cell_count=1, transform=add_copies))
    assert [np.isfinite(crystal.energy).sum() for crystal in crystals] == [8, 8]


def test_element_absent_from_all_cells_is_rejected(tmp_path):
    data = write_pure_metal(tmp_path / "data")
    DataSet.create(data.directory, data.manifest | {"elements": ["Ni", "Cu"]})
    with pytest.raises(VacformError, match="no training cell has any Cu"):
        train(data.directory, tmp_path / "model.safetensors", ONE_EPOCH, progress=False)


def test_potentials_without_files_differ_by_their_coefficients(tmp_path):
    def describe_potential(coefficients):
        recipe = {"potential": {"pair_style": "lj/cut 6", "pair_coeff": coefficients}}
        return DataSet.create(
            tmp_path, {"name": "lj", "elements": ["Ni"], "recipe": recipe, "sha256": {}}
        ).get_potential()

    assert describe_potential("* * 0.5 2.2") == describe_potential("* * 0.5 2.2") != describe_potential("* * 0.4 2.2")
