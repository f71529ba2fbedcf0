"""The contract of `vacform.Model`, on every bundled model and on a model file of every released format."""

import json
import pickle
from pathlib import Path
from zlib import crc32

import numpy as np
import pytest
from ase.build import bulk
from ase.data import atomic_numbers
from safetensors.numpy import save_file

import vacform
from vacform import LatticeEnergyCalculator, VacancyCalculator, VacformError, torch_backend
from vacform.embedding import LatticeState, Predictor
from vacform.inference import registry
from vacform.inference.barriers import BarrierModel
from vacform.inference.lattice_energy import LatticeEnergyModel
from vacform.inference.metadata import LatticeEnergyMetadata, parse_metadata
from vacform.inference.vacancy import VacancyModel
from vacform.kmc import KineticMonteCarlo

STORED = Path(__file__).parent / "stored"
STORED_MODELS = [
    "0.1/two-hop",
    "0.1/deepsets",
    "0.2/network",
    "0.3/network",
    "0.2/stopped/model",
    "0.2/energy/local",
    "0.2/energy/crysfracgnn",
]
MODEL_CLASSES = (VacancyModel, BarrierModel, LatticeEnergyModel)
EXAMPLES = ["CoCrFeNi", "CoCrFeNi-barriers", "MoNbTaW-energy"]
INTERFACES = {
    "VacancyCalculator": (VacancyModel, VacancyCalculator),
    "Predictor": (VacancyModel, Predictor),
    "LatticeState.vacancy_model": (VacancyModel, lambda model: LatticeState(bulk("Ni"), vacancy_model=model)),
    "torch_backend.load": (VacancyModel, lambda model: torch_backend.load(model.path)),
    "torch_backend.describe": (VacancyModel, lambda model: torch_backend.describe("custom", like=model.path)),
    "LatticeState.barrier_model": (BarrierModel, lambda model: LatticeState(bulk("Ni"), model)),
    "KineticMonteCarlo": (BarrierModel, lambda model: KineticMonteCarlo(bulk("Ni"), model, temperature_K=900)),
    "LatticeEnergyCalculator": (LatticeEnergyModel, LatticeEnergyCalculator),
}


@pytest.fixture(scope="module", params=[*vacform.shipped_models(), *STORED_MODELS])
def model(request):
    return vacform.load(STORED / f"{request.param}.safetensors" if request.param in STORED_MODELS else request.param)


def assert_fits_screen(text):
    assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 100, text


def write_modified_copy(name, path, changes):
    """Copy a bundled model with `changes` to its metadata, where None deletes a key."""
    model = vacform.load(name)
    text = json.dumps({key: value for key, value in (model.card | changes).items() if value is not None})
    tensors = model.tensors()
    checksum = crc32(b"".join([text.encode(), *(tensors[key].tobytes() for key in sorted(tensors))]))
    save_file(tensors, path, metadata={"vacform": text, "crc32": f"{checksum:08x}"})
    return path


def build_alloy(model):
    """Return a random alloy at the centre of the model's domain."""
    metadata = model.metadata
    fractions = np.mean([metadata.domain.fraction_ranges[element] for element in model.elements], axis=1)
    if isinstance(model, VacancyModel):
        structure_type = metadata.domain.structure_type
        lattice_constant = metadata.domain.spacing * {"fcc": 2**0.5, "bcc": 2 / 3**0.5}[structure_type]
    elif isinstance(model, BarrierModel):
        structure_type, lattice_constant = metadata.structure_type, metadata.lattice_constant
    else:
        structure_type = metadata.structure_type
        lattice_constant = np.cbrt({"fcc": 4, "bcc": 2}[structure_type] * model.volumes.mean())
    atoms = bulk("Ni", structure_type, a=lattice_constant, cubic=True).repeat(4)
    boundaries = np.cumsum(fractions) / fractions.sum() * len(atoms)
    species = np.searchsorted(boundaries, np.arange(len(atoms)) + 0.5)
    atoms.symbols = np.random.default_rng(0).permutation(np.array(model.elements)[species])
    return atoms


def predict_values(model, atoms):
    if isinstance(model, VacancyModel):
        return model.predict(atoms).energy
    return np.sort(model.predict(atoms, [0]).barrier) if isinstance(model, BarrierModel) else model.energy(atoms)


def test_model_has_exactly_one_kind(model):
    assert isinstance(model, vacform.Model)
    assert sum(isinstance(model, model_class) for model_class in MODEL_CLASSES) == 1
    assert hasattr(model, "predict") != hasattr(model, "energy")


def test_metadata_is_a_read_only_view_of_the_card(model):
    metadata, card = model.metadata, model.card
    assert type(card) is dict and json.loads(json.dumps(card)) == card
    assert (metadata.name, metadata.architecture, metadata.elements) == (model.name, model.architecture, model.elements)
    assert {key: list(value) for key, value in metadata.domain.fraction_ranges.items()} == (
        card["domain"]["fraction_ranges"]
    )
    assert metadata.provenance.training == card["provenance"]["training"]
    if isinstance(model, VacancyModel):
        expected = card["test_errors"]["by positions"]["relaxed"]["energy MAE"]
        assert metadata.test_errors.by_positions["relaxed"].energy_mae == expected
    elif isinstance(model, BarrierModel):
        assert metadata.test_errors.overall.barrier_rmse == card["test_errors"]["all"]["barrier RMSE"]
    else:
        assert metadata.errors_meV["validation"].rmse == card["errors in meV/atom"]["validation"]["RMSE"]
    with pytest.raises(AttributeError):
        metadata.name = "other"


def test_species_follow_the_element_order(model):
    species = model.get_species([atomic_numbers[element] for element in ("X", *model.elements)])
    assert species.tolist() == list(range(-1, len(model.elements)))
    with pytest.raises(VacformError, match=f"Og is not in the model {model.name}"):
        model.get_species([118])


def test_predictions_are_finite_and_invariant_under_pickling_and_translation(model):
    atoms = build_alloy(model)
    expected = predict_values(model, atoms)
    assert np.isfinite(expected).mean() > 0.9
    atoms.translate([0.3, -7.1, 2.2])
    copy = pickle.loads(pickle.dumps(model))
    assert type(copy) is type(model)
    np.testing.assert_allclose(predict_values(copy, atoms), expected, atol=1e-4)


def test_only_format_4_has_removal_energies(model):
    if not isinstance(model, VacancyModel):
        return
    atoms = build_alloy(model)
    sites, local = model.predict(atoms), model.predict(atoms, reference="local")
    assert model.has_removal_energy == sites.has_removal_energy == (model.card["format_version"] >= 4)
    assert sites.reference == ("sample" if model.has_removal_energy else "local")
    # The two references agree in a uniform crystal.
    assert np.nanmean(np.abs(sites.energy - local.energy)) <= (0.01 if model.has_removal_energy else 0)


def test_summary_fits_one_screen(model, cli):
    summary = cli("info", model.path)
    assert_fits_screen(summary)
    assert all(text in summary for text in (model.kind, "composition: ", "MAE"))
    assert "learning_rate" not in summary and "learning_rate" in cli("info", model.path, "--all")


def test_bundled_models_are_listed_on_one_screen_with_citations(cli):
    listing = cli("info")
    assert_fits_screen(listing)
    rows = {line.split()[0]: line for line in listing.splitlines() if line}
    for name in vacform.shipped_models():
        summary = cli("info", name)
        author = summary.partition("\ncitation: ")[2].split()[0].rstrip(",")
        assert "\npotential: " in summary and author in rows[name] and "eV" in rows[name]


@pytest.mark.parametrize("interface", INTERFACES)
def test_interface_names_the_expected_and_actual_kind(interface):
    expected_class, call = INTERFACES[interface]
    first, second = (model for model in map(vacform.load, EXAMPLES) if not isinstance(model, expected_class))
    for model in first, second:
        with pytest.raises(VacformError, match=f"expected a {expected_class.kind}.* {model.name} is a {model.kind}"):
            call(model)


def test_loaders_reject_other_objects_and_back_ends():
    with pytest.raises(VacformError, match="expected a barrier model.* but got int"):
        registry.load_barrier_model(3)
    with pytest.raises(VacformError, match="native back end"):
        Predictor(vacform.load(STORED / "0.1/two-hop.pt", backend="torch"))


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("value", [None, "free text", [1], {"data": 3, "all": [], "cells": "many"}, {"new key": 1}])
def test_descriptive_entries_are_optional_and_free_form(cli, tmp_path, name, value):
    keys = ("provenance", "test_errors", "errors in meV/atom", "labels", "unknown key")
    path = write_modified_copy(name, tmp_path / "model.safetensors", dict.fromkeys(keys, value))
    assert vacform.load(path).metadata.describe_potential() is None
    assert vacform.load(path).card.get("unknown key") == value
    assert f"name: {name}" in cli("info", path) and f"name: {name}" in cli("info", path, "--all")


def test_summary_of_long_metadata_is_truncated_and_printable(cli, tmp_path):
    potential = {"pair_style": "eam " * 200, "credit": "\x1b[2J author " * 200}
    errors = {f"{index} {'long ' * 20}": {"sites": 10**6, "energy MAE": 0.1} for index in range(50)}
    changes = {"provenance": {"recipe": {"potential": potential}}, "test_errors": {"by positions": errors}}
    summary = cli("info", write_modified_copy("CoCrFeNi", tmp_path / "model.safetensors", changes))
    assert_fits_screen(summary)
    assert "of 50 rows" in summary and "[2J" in summary and "\x1b" not in summary


def test_invalid_required_entry_is_named():
    card = vacform.load("MoNbTaW-energy").card | {"volumes": "large"}
    with pytest.raises(VacformError, match=r"metadata of my-file is invalid.*volumes"):
        parse_metadata(card, LatticeEnergyMetadata, "my-file")
