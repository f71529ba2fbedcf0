"""`vacform predict`, `info` and `thermo` on structure files, with the bundled models."""

import csv
import gzip
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest

import vacform
from vacform.cli import COMMANDS
from vacform.structures import read_frames
from vacform.thermo import population

TYPE_ORDER = ["Fe", "Ni", "Cr", "Co"]
ENERGY = "vacancy_formation_energy"


@pytest.fixture(scope="module")
def atoms(alloy):
    return alloy(rattle=0.03)


@pytest.fixture(scope="module")
def sites(atoms):
    sites = vacform.load("CoCrFeNi").predict(atoms)
    assert sites.answered.all()
    return sites


@pytest.fixture
def dump(atoms, tmp_path):
    """Two frames, with shuffled rows and only type numbers."""
    text, edge_length = "", atoms.cell[0, 0]
    for step in (0, 50):
        text += f"ITEM: TIMESTEP\n{step}\nITEM: NUMBER OF ATOMS\n{len(atoms)}\nITEM: BOX BOUNDS pp pp pp\n"
        text += f"0 {edge_length}\n" * 3 + "ITEM: ATOMS id type x y z c_pe\n"
        for row in np.random.default_rng(step).permutation(len(atoms)):
            x, y, z = atoms.positions[row]
            text += f"{2 * row + 1} {TYPE_ORDER.index(atoms.symbols[row]) + 1} {x} {y} {z} {-row}\n"
    (tmp_path / "run.dump").write_text(text)
    return tmp_path / "run.dump"


def write_structure(path, atoms):
    ase.io.write(path, atoms, parallel=False)
    return path


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("name", ["out.extxyz", "out.dump.gz"])
def test_output_has_input_columns_and_predictions(cli, dump, sites, tmp_path, name):
    output = cli("predict", "--elements", *TYPE_ORDER, dump, "--pressure", -2, 3, "-o", tmp_path / name)
    assert "2 frames, 216 sites, 0 unanswered" in output
    for actual, pressure in zip(read_frames(tmp_path / name), (-2, 3), strict=True):
        assert actual.arrays["id"].tolist() == list(range(1, 216, 2))
        assert actual.arrays["c_pe"].tolist() == list(range(0, -108, -1))
        assert actual.arrays[ENERGY] == pytest.approx(sites.energy, abs=1e-4)
        assert actual.arrays["vacancy_formation_enthalpy"] == pytest.approx(sites.enthalpy(pressure_GPa=pressure), 1e-4)
    cli("predict", tmp_path / name, "-o", tmp_path / "again.csv", "--plot", tmp_path / "plot.png")
    rows = read_csv(tmp_path / "again.csv")
    assert [float(row[ENERGY]) for row in rows[:108]] == pytest.approx(sites.energy, abs=1e-4)
    assert "vacancy_formation_enthalpy" not in rows[0]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_out_of_domain_sites_are_nan_with_warning(cli, alloy, tmp_path):
    arguments = ("predict", write_structure(tmp_path / "wide.extxyz", alloy(a=4.6)), "-o", tmp_path / "out.csv")
    assert "every site is outside the range" in cli(*arguments, "--plot", tmp_path / "plot.png")
    assert {(row[ENERGY], row["vacancy_answered"]) for row in read_csv(tmp_path / "out.csv")} == {("nan", "0")}
    cli(*arguments, "--outside", -1)
    assert {row[ENERGY] for row in read_csv(tmp_path / "out.csv")} == {"-1.0"}
    assert "wide.extxyz" in cli(*arguments, "--outside", "error", fails=True)


def test_null_type_makes_neighbours_unanswered(cli, dump):
    assert "216 unanswered" in cli("predict", dump, "-e", "Fe,Ni,Cr,NULL")


def test_deformation_and_periodicity_are_passed_to_model(cli, atoms, tmp_path):
    gradient, slab = np.diag([1.02, 1, 1]), atoms.copy()
    slab.pbc = [True, True, False]
    expected = vacform.load("CoCrFeNi-deepsets").predict(slab, deformation=gradient, outside="keep").energy
    options = ["-m", "CoCrFeNi-deepsets", "--deformation", *gradient.ravel(), "--periodic", "xy", "--outside", "keep"]
    cli("predict", write_structure(tmp_path / "POSCAR", atoms), *options, "-o", tmp_path / "out.xyz")
    assert next(read_frames(tmp_path / "out.xyz")).arrays[ENERGY] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "pass --elements"),
        (["-e"], "requires an argument"),
        (["-e", "Fe Ni Cr Mn"], "Mn"),
        (["-e", *TYPE_ORDER, "-m", "CoCrFeNy"], "CoCrFeNi"),
        (["-e", *TYPE_ORDER, "-p", 1, 2, 3], "3 values for 2 frames"),
        (["-e", *TYPE_ORDER, "-p", "1,5"], "ambiguous"),
        (["-e", *TYPE_ORDER, "-p", 50000], "in GPa"),
        (["-e", *TYPE_ORDER, "--pressure-key", "P"], "the keys are timestep"),
        (["-e", *TYPE_ORDER, "--outside", "zero"], "keep or error"),
        (["-e", *TYPE_ORDER, "--plot", "plot.bmpx"], ".png"),
    ],
)
def test_invalid_options_are_rejected_without_output(cli, dump, tmp_path, options, message):
    assert message in cli("predict", dump, "-o", tmp_path / "out.extxyz", *options, fails=True)
    assert list(tmp_path.iterdir()) == [dump]


def test_input_is_not_overwritten(cli, dump):
    assert "is the input" in cli("predict", dump, "-e", *TYPE_ORDER, "-o", dump, fails=True)


def test_thermo_tabulates_strained_structures(cli, atoms, sites, tmp_path):
    frames = []
    for strain in (0, -0.04, -0.02, 0.02, 0.04):
        frames.append(atoms.copy())
        frames[-1].set_cell(atoms.cell * [1 + strain, 1, 1], scale_atoms=True)
        frames[-1].info["P"] = -200 * strain
    path = write_structure(tmp_path / "strained.extxyz", frames)
    assert "needs a pressure" in cli("thermo", path, fails=True)
    options = ["--pressure-key", "P", "-T", 900, "--zero-pressure-volume", atoms.cell.volume / len(atoms)]
    cli("thermo", path, *options, "-o", tmp_path / "out", "--sites", tmp_path / "out/sites.extxyz")

    expected, rows = population(sites.energy, 900), read_csv(tmp_path / "out/populations.csv")
    assert [float(row["volumetric_strain"]) for row in rows] == pytest.approx([0, -0.04, -0.02, 0.02, 0.04], abs=1e-9)
    assert float(rows[0]["log10_concentration"]) == pytest.approx(np.log10(expected.concentration), abs=1e-3)
    assert float(rows[1]["log10_concentration"]) < float(rows[-1]["log10_concentration"])
    assert len(read_csv(tmp_path / "out/fits.csv")) == 5
    first = next(read_frames(tmp_path / "out/sites.extxyz"))
    assert first.arrays["vacancy_probability_900K"] == pytest.approx(expected.probabilities, abs=1e-3)


def test_list_option_ignores_directories_named_like_its_values(cli, dump, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("Ni", "600"):
        Path(name).mkdir()
    cli("thermo", dump, "-e", *TYPE_ORDER, "-p", 0, "-T", 300, 600, "-o", "out")
    assert {row["temperature_K"] for row in read_csv(tmp_path / "out/populations.csv")} == {"300.0", "600.0"}


@pytest.mark.parametrize("name", ["sites.extxyz", "sites.dump"])
def test_new_prediction_removes_stale_probabilities(cli, dump, tmp_path, name):
    cli("thermo", dump, "-e", *TYPE_ORDER, "-p", 5, "--sites", tmp_path / name)
    assert "vacancy_probability_300K" in (tmp_path / name).read_text()
    cli("predict", tmp_path / name, "-o", tmp_path / "out.dump")
    assert "vacancy_probability" not in (tmp_path / "out.dump").read_text()


def test_info_lists_models_and_prints_metadata(cli):
    assert all(name in cli("info") for name in vacform.shipped_models())
    assert "elements: Co, Cr, Fe, Ni" in cli("info", "CoCrFeNi")
    assert json.loads(cli("info", "CoCrFeNi", "--json")) == vacform.load("CoCrFeNi").card


def test_help_lists_commands_without_importing_numpy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "vacform", "--help"], capture_output=True, text=True, check=True
    )
    assert all(f"  {name} " in result.stdout for name in COMMANDS)
    assert "numpy" not in result.stderr


def test_documented_commands_run(cli, atoms, dump, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_structure("POSCAR", atoms)
    ase.io.write("alloy.data", atoms, format="lammps-data", specorder=TYPE_ORDER, parallel=False)
    Path("run.dump.gz").write_bytes(gzip.compress(dump.read_bytes()))
    shutil.copy(vacform.load("CoCrFeNi").path, "my.safetensors")
    page = (Path(__file__).parents[2] / "docs/reference/command-line.md").read_text(encoding="utf-8")
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    assert len(lines) >= 6
    for line in lines:
        output = cli(*shlex.split(line, comments=True)[1:])
        assert "CoCrFeNi" in output and ("predict" not in line or " 0 unanswered" in output)
    assert {path.name for path in tmp_path.glob("out.*")} == {"out.dump", "out.extxyz", "out.png"}


def test_documented_selections_run(cli, atoms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("predict", write_structure("POSCAR", atoms), "-o", "poly.dump")
    page = (Path(__file__).parents[2] / "docs/how-to/thermodynamics.md").read_text(encoding="utf-8")
    lines = re.findall(r"(?m)^vacform thermo poly.dump .*", page)
    assert len(lines) == 3 and all(" group |" in cli(*shlex.split(line)[1:]) for line in lines)
