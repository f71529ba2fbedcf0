"""`vacform validate`."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ase.io import write
from reference_networks import TwoHop

import vacform
from vacform.crystal.structure_types import OTHER, classify_thermal_structure_types
from vacform.errors import VacformError
from vacform.labelling import ValidationReport, compute_removal_energies, validate
from vacform.labelling.validation_report import SITE_DTYPE, compute_roc_area

POTENTIAL = "FeNiCrCoCu-heafixed.setfl"
pytestmark = pytest.mark.potential(POTENTIAL)


@pytest.fixture(scope="module")
def frame(alloy):
    """A warm crystal with a vacancy, whose 12 neighbours are of the type `other`."""
    return alloy(4, rattle=0.03)[1:]


def test_sites_are_stratified_and_compared_with_their_own_predictions(frame):
    report = validate("CoCrFeNi", frame, sites=6, progress=False)
    sites, model = report.sites, vacform.load("CoCrFeNi")
    assert {name: row["sites"] for name, row in report.metrics.items()} == {"fcc": 3, "other": 3, "all": 6}
    direct = compute_removal_energies(
        frame, sites["atom"], pair_style="eam/alloy", pair_coeff=f"* * {POTENTIAL} Ni Fe Cr Co"
    )
    assert sites["direct_removal_energy"] == pytest.approx(direct[0], abs=1e-3)
    expected = model.predict(frame, chemical_potentials={"Co": -4.407, "Cr": -4.197, "Fe": -4.395, "Ni": -4.45})
    for name in ("removal_energy", "sigma", "stability"):
        np.testing.assert_array_equal(sites[name], getattr(expected, name)[sites["atom"]])
    assert report.metrics["fcc"]["MAE"] < 0.05


@pytest.mark.parametrize("repeats", [1, 6], ids=["whole quench", "local quench"])
def test_model_without_removal_energy_gets_the_frames_reservoir(alloy, repeats, engine):
    atoms = alloy(4)
    atoms.set_cell(atoms.cell.array * [0.96, 1, 1], scale_atoms=True)  # P x atomic volume is 0.6 eV
    species = np.searchsorted(engine.elements, list(atoms.symbols))
    atoms.positions = engine.minimise_positions(atoms.cell.array, atoms.positions, species, 1e-3)
    report = validate("CoCrFeNi-deepsets", atoms.repeat(repeats), sites=16, progress=False)
    metrics = report.metrics["fcc"]
    assert (metrics["sites"], metrics["answered"], metrics["stable"]) == (16, 1, 1)
    assert abs(metrics["bias"]) < 0.025 and metrics["MAE"] < 0.05 and np.isnan(metrics["ROC area"])
    assert "has no `removal_energy`" in report.format_text()


def test_thermal_disorder_of_large_frame_does_not_count_as_a_defect(alloy):
    atoms = alloy(24)
    atoms.positions[0] += 0.7 * np.array([1, 0.5, 0.2])
    assert (classify_thermal_structure_types(atoms.positions, atoms.cell.array) == OTHER).any()
    report = validate("CoCrFeNi", atoms, sites=2, progress=False)
    assert list(report.sites["structure_type"]) == ["fcc", "fcc"]


def test_command_gives_the_same_files_on_two_ranks(cli, frame, tmp_path):
    order = ["Fe", "Ni", "Cr", "Co"]
    write(tmp_path / "warm.data", frame, format="lammps-data", specorder=order, parallel=False)
    arguments = ["validate", "CoCrFeNi-deepsets", tmp_path / "warm.data", "-e", *order, "--sites", "5", "-q", "-o"]
    output = cli(*arguments, tmp_path / "one")
    assert "5 sites in 1 frame" in output and len(output.splitlines()) < 24
    launch = [Path(sys.executable).with_name("mpirun"), "-n", "2", sys.executable, "-m", "vacform"]
    result = subprocess.run([*launch, *arguments, tmp_path / "two"], capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout.count("5 sites")) == (0, 1), result.stderr
    for name in ("sites.csv", "metrics.csv", "parity.png"):
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "two" / name).read_bytes()
    for row in csv.DictReader((tmp_path / "one" / "sites.csv").read_text().splitlines()):
        assert row["element"] == frame.symbols[int(row["atom"])]


def test_wrong_potential_is_rejected(cli, frame, require_potential, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("frame.extxyz", frame, parallel=False)
    lines = require_potential(POTENTIAL).read_text().splitlines(keepends=True)
    shutil.copy(require_potential(POTENTIAL), "renamed.eam.alloy")
    arguments = ["validate", "CoCrFeNi-deepsets", "frame.extxyz", "--sites", 1, "-q"]
    assert "1 sites" in cli(*arguments, "--pair-coeff", "* * renamed.eam.alloy Ni Cu Cr Co Fe", "-o", "renamed")
    Path(POTENTIAL).write_text("".join([*lines[:3], "5 Ni Fe Cr Co Cu\n", *lines[4:]]))
    assert "is not that of the model CoCrFeNi-deepsets" in cli(*arguments, fails=True)
    assert not Path("runs").exists()


def test_model_without_potential_needs_a_named_one(frame, tmp_path):
    model = TwoHop().save(tmp_path)
    with pytest.raises(VacformError, match="name the potential with both pair_style and pair_coeff"):
        validate(model, frame)
    potential = {"pair_style": "eam/alloy", "pair_coeff": f"* * {POTENTIAL} Co Cr Fe Ni"}
    report = validate(model, [frame] * 3, sites=1, every=2, progress=False, **potential)
    assert list(report.sites["frame"]) == [0, 2] and "records no potential" in report.format_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"sites": 0}, "sites must be an integer"), ({"every": 1.5}, "every must be"), ({"frames": []}, "is empty")],
)
def test_invalid_arguments_are_rejected(frame, options, message):
    with pytest.raises(VacformError, match=message):
        validate("CoCrFeNi", **{"frames": frame, "progress": False} | options)


def test_metrics_separate_unstable_unanswered_and_unconverged_sites(tmp_path):
    sites = np.zeros(5, SITE_DTYPE)
    sites["structure_type"], sites["answered"], sites["sigma"] = "other", [1, 1, 1, 0, 1], 0.1
    sites["removal_energy"], sites["stability"] = [6.1, 5.7, 6, np.nan, 6], [0.9, 0.4, 0.5, np.nan, 0.1]
    sites["direct_removal_energy"], sites["direct_stability"] = [6, 6, 5, 6, np.nan], [1, 1, 0, 1, np.nan]
    report = ValidationReport("model", sites, has_removal_energy=True, is_potential_checked=True)
    expected = {"sites": 5, "answered": 0.8, "stable": 0.75, "MAE": 0.2, "RMSE": 0.05**0.5, "bias": -0.1}
    expected |= {"median sigma": 0.1, "within 2 sigma": 1 / 3, "ROC area": 0.5}
    assert report.metrics["other"] == pytest.approx(expected)
    assert "1 sites did not converge" in report.format_text()
    ValidationReport("model", sites[3:], True, True).write_files(tmp_path)  # with nothing to plot
    assert (tmp_path / "parity.png").is_file()


def test_roc_area_counts_ties_as_half():
    assert compute_roc_area(np.array([0.1, 0.5, 0.5, 0.9]), np.array([False, False, True, True])) == 0.875
