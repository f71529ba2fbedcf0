"""Pooling a data set's cells, through `vacform thermo`."""

import csv
import math
from dataclasses import replace

import numpy as np
import pytest

from vacform.dataset import DataSet, Frame, State
from vacform.thermo import Loading, labelled_crystals, population, tabulate
from vacform.thermo.tables import select_rows

STRAINS = (-0.06, -0.03, 0.0, 0.03, 0.06)
OFFSETS = np.array([[0.1, -0.1, 0.3, math.nan], [-0.1, 0.1, 0.2, 0.4]])  # of each cell's Ni, Ni, Fe, Fe


def build_gradient(row, column, strain):
    matrix = np.eye(3)
    matrix[row, column] += strain
    return matrix


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Two cells, stretched along different axes and sheared, whose mean Ni energy is 0.3 (1 + strain)^-8 + 1.2."""
    data = DataSet.create(tmp_path_factory.mktemp("data"), {"name": "synthetic", "elements": ["Ni", "Fe"]})
    for cell, offsets in enumerate(OFFSETS):
        states = []
        for deformation in [build_gradient(cell, cell, strain) for strain in STRAINS] + [build_gradient(0, 1, 0.05)]:
            ratio = np.linalg.det(deformation)
            state = State(
                species=np.array([0, 0, 1, 1]),
                lattice=4 * deformation.T,
                deformation=deformation,
                pressure_GPa=200 * (1 - ratio),
                chemical_potentials=np.array([-4.4, -4.2]) + (ratio - 1) ** 2,
                energy=0.3 * ratio**-8 + 1.2 + offsets,
                volume=np.full(4, 7.0),
                enthalpy=0.3 * ratio**-8 + 1.2 + offsets + 200 * (1 - ratio) * 7 / 160.21766,
            )
            states.append((state, [Frame(np.zeros((4, 3)))]))
        data.write_states((0, cell), states, {})
    return data


def test_deformations_are_classified():
    assert Loading.from_deformation(np.eye(3)) == Loading("none", 0, 0)
    assert Loading.from_deformation(build_gradient(2, 2, -0.04)) == Loading("uniaxial", -0.04, -0.04)
    assert Loading.from_deformation(build_gradient(0, 1, 0.1)) == Loading("shear", 0.1, 0)
    assert Loading.from_deformation(1.01 * np.eye(3)) == Loading("hydrostatic", 0.01, 0.030301)
    assert Loading.from_deformation(build_gradient(0, 1, 0.1) @ build_gradient(2, 2, 0.1)).mode == "general"
    assert Loading.from_deformation(np.full((3, 3), math.nan)).mode == "unknown"


def test_cells_under_one_load_are_pooled(data):
    tables = tabulate(labelled_crystals(data), [500])
    (iron,) = select_rows(tables.energies, element="Fe", mode="uniaxial", strain=-0.03)
    assert (iron["cells"], iron["sites"], iron["sites_left_out"]) == (2, 3, 1)
    assert iron["chemical_potential_eV"] == pytest.approx(-4.2 + 0.03**2)
    assert iron["spread_eV"] == pytest.approx(np.std([0.3, 0.2, 0.4]), abs=1e-6)
    assert iron["enthalpy_eV"] == pytest.approx(0.3 * 0.97**-8 + 1.5 + 6 * 7 / 160.21766)

    (unloaded,) = select_rows(tables.populations, mode="none")
    pooled = population(1.5 + OFFSETS.ravel(), 500)
    assert unloaded["log10_concentration"] == pytest.approx(math.log10(pooled.concentration))
    assert unloaded["entropy_kB"] == pytest.approx(np.mean([population(row, 500).entropy_kB for row in OFFSETS]), 1e-5)
    by_pressure = sorted(select_rows(tables.populations, mode="uniaxial"), key=lambda row: row["pressure_GPa"])
    assert (np.diff([row["log10_concentration"] for row in by_pressure]) < 0).all()


def test_command_writes_tables_and_plots(data, cli, tmp_path):
    assert "mu Ni" in cli("thermo", data.directory, "-T", 300, 900, "-o", tmp_path / "out")
    (nickel,) = select_rows(csv.DictReader((tmp_path / "out/fits.csv").read_text().splitlines()), element="Ni")
    assert [float(nickel[key]) for key in ("a_eV", "n", "c_eV")] == pytest.approx([0.3, 8, 1.2], abs=1e-3)
    assert len((tmp_path / "out/populations.csv").read_text().splitlines()) == 1 + 6 * 2
    plot_names = {path.stem for path in (tmp_path / "out").glob("*.png")}
    assert plot_names == {"chemical_potentials", "energies", "enthalpies", "populations", "effective_energies"}


def test_pressure_option_is_rejected_for_data_set(data, cli):
    assert "--pressure is for structure files" in cli("thermo", data.directory, "--pressure", 5, fails=True)


def test_stale_tables_and_plots_are_removed(data, cli, alloy, tmp_path):
    alloy().write(tmp_path / "alloy.extxyz", parallel=False)
    cli("thermo", data.directory, "-o", tmp_path)
    assert (tmp_path / "fits.csv").exists()
    cli("thermo", tmp_path / "alloy.extxyz", "--pressure", 0, "-o", tmp_path)
    expected_names = {"alloy.extxyz", "energies.csv", "populations.csv", "enthalpies.png", "populations.png"}
    expected_names |= {"effective_energies.csv", "effective_energies.png", "spectrum.csv", "spectrum.png"}
    assert {path.name for path in tmp_path.iterdir()} == expected_names
    options = ("--pressure", 0, "-o", tmp_path, "--sites", tmp_path / "energies.csv")
    assert "is the path of a table" in cli("thermo", tmp_path / "alloy.extxyz", *options, fails=True)


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@SUM(A1)", "\t=1", " =1", '=a,"b"\n'])
def test_csv_escapes_names_but_not_numbers(data, tmp_path, name):
    (tmp_path / "fits.csv").write_text("earlier")
    crystal = replace(next(labelled_crystals(data)), name=name, series=name)
    assert sorted(tabulate([crystal]).write(tmp_path)) == sorted(tmp_path.iterdir())
    for path in tmp_path.iterdir():
        with path.open(newline="") as file:
            row = next(csv.DictReader(file))
        assert (row["structure"], row["series"], row["strain"]) == (f"'{name}", f"'{name}", "-0.06")
