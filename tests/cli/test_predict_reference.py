"""The reference, the chemical potentials and the removal outputs of `vacform predict`."""

import csv

import numpy as np
import pytest
from reference_networks import RemovalTwoHop

import vacform
from vacform.structures import read_frames

POTENTIALS = {"Co": -4.4, "Cr": -4.2, "Fe": -4.3, "Ni": -4.5}
POTENTIAL_OPTIONS = ["--chemical-potentials", "Co=-4.4", "cr=-4.2,Fe=-4.3", "Ni=-4.5"]
FOUR_OUTPUT_MODEL = "CoCrFeNi-deepsets"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return vacform.load(RemovalTwoHop().save(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def input_path(alloy, tmp_path_factory):
    atoms, path = alloy(2, rattle=0.03), tmp_path_factory.mktemp("input") / "alloy.extxyz"
    atoms.arrays["press"] = np.linspace(0, 5e4, len(atoms))  # bar
    atoms.write(path, parallel=False)
    return path


def read_columns(path):
    if path.suffix != ".csv":
        return next(read_frames(path)).arrays
    rows = list(csv.DictReader(path.read_text().splitlines()))
    return {name: np.array([row[name] for row in rows], float) for name in rows[0] if name != "element"}


@pytest.mark.parametrize(
    ("arguments", "options", "name"),
    [
        (["-p", 2], {"reference": "sample"}, "out.extxyz"),
        (["-p", 2, "--reference", "LOCAL"], {"reference": "local"}, "out.dump"),
        (["-p", 2, *POTENTIAL_OPTIONS], {"chemical_potentials": POTENTIALS}, "out.csv"),
        (["--pressure-column", "press"], {"reference": "local"}, "out.extxyz"),
        (["--pressure-column", "press", "--reference", "sample"], {"reference": "sample"}, "out.extxyz"),
        (["--pressure-column", "press", *POTENTIAL_OPTIONS], {"chemical_potentials": POTENTIALS}, "out.extxyz"),
    ],
)
def test_columns_match_python(cli, model, input_path, tmp_path, arguments, options, name):
    unit_arguments = ["--pressure-unit", "bar"] * ("press" in arguments)
    output = cli("predict", *arguments, input_path, *unit_arguments, "-m", model.path, "-T", 900, "-o", tmp_path / name)
    (atoms,) = read_frames(input_path)
    sites, pressure = model.predict(atoms, **options), atoms.arrays["press"] / 1e4 if unit_arguments else 2
    actual = read_columns(tmp_path / name)
    assert f"Reference: {sites.reference}" in output
    assert actual["vacancy_formation_energy"] == pytest.approx(sites.energy, abs=1e-6)
    assert actual["vacancy_formation_enthalpy"] == pytest.approx(sites.enthalpy(pressure_GPa=pressure), abs=1e-6)
    assert actual["vacancy_removal_energy"] == pytest.approx(sites.removal_energy, abs=1e-6)
    assert actual["vacancy_stability"] == pytest.approx(sites.stability, abs=1e-6)
    assert actual["vacancy_occupancy"] == pytest.approx(
        sites.occupancy(temperature_K=900, pressure_GPa=pressure), rel=1e-9, abs=0
    )


def test_four_output_model_drops_earlier_removal_columns(cli, model, input_path, tmp_path):
    cli("thermo", input_path, "-m", model.path, "-p", 0, "--sites", tmp_path / "first.extxyz")
    assert "Reference" not in cli(
        "predict", tmp_path / "first.extxyz", "-m", FOUR_OUTPUT_MODEL, "-o", tmp_path / "out.csv"
    )
    expected = ["vacancy_formation_energy", "vacancy_formation_volume", "vacancy_formation_sigma", "vacancy_answered"]
    assert [name for name in read_columns(tmp_path / "out.csv") if name.startswith("vacancy_")] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-T", 300], "needs a pressure"),
        (["-T", -1, "-p", 0], "positive"),
        (["-p", 0, "--pressure-column", "press"], "only one of"),
        (["--pressure-column", "press"], "must be in GPa"),
        (["--pressure-column", "P"], "press, x, y, z"),
        (["--chemical-potentials", "Co"], "ELEMENT=NUMBER"),
        (["--chemical-potentials", "Co=-4,407"], "ELEMENT=NUMBER"),
        (["--chemical-potentials", "Co=-4.4"], "Cr"),
        ([*POTENTIAL_OPTIONS, "Co=-4"], "each element once"),
        ([*POTENTIAL_OPTIONS, "--reference", "local"], "local"),
        (["-m", FOUR_OUTPUT_MODEL, "--reference", "sample"], "train"),
        (["-m", FOUR_OUTPUT_MODEL, *POTENTIAL_OPTIONS], "train"),
    ],
)
def test_invalid_options_are_rejected_without_output(cli, model, input_path, tmp_path, arguments, message):
    assert message in cli("predict", input_path, "-m", model.path, "-o", tmp_path / "out.csv", *arguments, fails=True)
    assert not list(tmp_path.iterdir())


def test_info_states_whether_model_has_removal_energy(cli, model):
    assert "removal energy: yes" in cli("info", model.path)
    assert "removal energy: no" in cli("info", FOUR_OUTPUT_MODEL)
