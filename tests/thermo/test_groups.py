"""Selections, groups and segregation spectra, in Python and through `vacform thermo`."""

import csv
import math
from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.geometry import find_mic
from hypothesis import given
from hypothesis import strategies as st
from reference_networks import RemovalTwoHop

import vacform
from vacform import VacformError
from vacform.structures import read_frames
from vacform.thermo import Crystal, Region, find_structure_types, population, tabulate
from vacform.thermo.plots import plot_tables
from vacform.thermo.tables import select_rows


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    network = RemovalTwoHop()
    network.card["geometry"] = network.card["geometry"] | {"neighbour_range": [20, 90]}  # to answer surfaces
    return vacform.load(network.save(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def slab_path(alloy, tmp_path_factory):
    """Eight (001) layers of 32 atoms, with two surfaces."""
    atoms, path = alloy(4, rattle=0.02), tmp_path_factory.mktemp("input") / "slab.extxyz"
    atoms.pbc = [True, True, False]
    atoms.arrays["layer"] = np.round(atoms.positions[:, 2] / 1.769).astype(int)
    atoms.arrays["side"] = np.where(atoms.arrays["layer"] < 4, "lower", "upper")
    atoms.arrays["noise"] = np.random.default_rng(0).random(len(atoms))
    atoms.write(path, parallel=False)
    return path


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def count_group_sites(output):
    """Return the site count of each group in the printed table of means."""
    lines = output.split("\n\n")[1].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    return {row.get("group", "all"): int(row["sites"]) for row in (dict(zip(header, r, strict=True)) for r in rows)}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--group-by", "structure"], {"all": 256, "fcc": 192, "other": 64}),
        (["--group-by", "SIDE", "--select", "structure=FCC,hcp"], {"all": 192, "SIDE=lower": 96, "SIDE=upper": 96}),
        (["--select", "layer >= 6", "--select", "layer!=0,7", "--group-by", "layer"], {"all": 32, "layer=6": 32}),
        (["--select", "element=ni,Co", "--group-by", "element"], {"all": 128, "Co": 64, "Ni": 64}),
        (["--group-by", "z", "--bins", -5, 1, 4], {"all": 256, "-5<=z<1": 32, "1<=z<4": 64, "z>=4": 160}),
        (["--region", "block INF INF INF INF INF 1", "--region", "block INF INF INF INF 10 INF"], {"all": 96}),
        (["--region", "sphere 0 0 0 3", "--group-by", "region"], {"all": 256, "sphere 0 0 0 3": 9, "outside": 247}),
        (["--region", "cylinder z 0 0 1", "--select", "side=upper"], {"all": 2}),
    ],
)
def test_command_selects_and_groups_sites(cli, model, slab_path, arguments, expected):
    assert count_group_sites(cli("thermo", *arguments, slab_path, "-m", model.path, "-p", 0)) == expected


def test_group_tables_match_the_sites_file(cli, model, slab_path, tmp_path):
    options = ("-m", model.path, "-p", 1, "-T", 0, 950, "--group-by", "structure", "--select", "layer>0")
    cli("thermo", slab_path, *options, "-o", tmp_path, "--sites", tmp_path / "sites.extxyz")
    (atoms,) = read_frames(tmp_path / "sites.extxyz")
    sites, is_fcc = model.predict(atoms), atoms.arrays["vacancy_structure_type"] == 1
    enthalpies, occupancies = sites.enthalpy(pressure_GPa=1), atoms.arrays["vacancy_occupancy_950K"]
    segregation = enthalpies - enthalpies[is_fcc].mean()
    assert atoms.arrays["vacancy_segregation_energy"] == pytest.approx(segregation, abs=1e-6)
    is_selected = atoms.arrays["layer"] > 0
    assert np.isnan(atoms.arrays["vacancy_probability_950K"]).tolist() == (~is_selected).tolist()

    for group, mask in ("all", is_selected), ("fcc", is_fcc), ("other", is_selected & ~is_fcc):
        (row,) = select_rows(read_csv(tmp_path / "populations.csv"), group=group, temperature_K="950.0")
        assert 10 ** float(row["log10_concentration"]) == pytest.approx(occupancies[mask].mean(), rel=1e-9, abs=0)
        assert float(row["vacancy_fraction"]) == pytest.approx(occupancies[mask].sum() / occupancies[is_selected].sum())
        curve = select_rows(read_csv(tmp_path / "effective_energies.csv"), group=group)
        assert len(curve) == 15
        for point in curve:
            temperature, errors = float(point["temperature_K"]), sites[mask]
            expected = population(enthalpies[mask], temperature, sigma=errors.sigma, stability=errors.stability)
            actual = [float(point[f"effective_energy{side}_eV"]) for side in ("", "_low", "_high")]
            assert actual == pytest.approx([expected.effective_energy, *expected.effective_energy_bounds])

        bins = select_rows(read_csv(tmp_path / "spectrum.csv"), group=group)
        for row in bins:
            upper_edge = float(row["segregation_eV"]) + 0.025
            low, central, high = (float(row[f"cumulative_fraction{side}"]) for side in ("_low", "", "_high"))
            assert low - 1e-9 <= central == pytest.approx((segregation[mask] < upper_edge).mean())
            assert central <= high + 1e-9
        assert sum(0.05 * float(row["density_per_eV"]) for row in bins) == pytest.approx(1)
    assert {"spectrum.png", "effective_energies.png"} < {path.name for path in tmp_path.iterdir()}


def test_selection_keeps_the_frames_crystalline_mean(model, slab_path):
    (atoms,) = read_frames(slab_path)
    sites, types = model.predict(atoms), find_structure_types(atoms)
    surface = Crystal.predicted(atoms, sites, pressure_GPa=0)[types == "other"]
    assert surface.segregation_energy == pytest.approx(
        sites.energy[types == "other"] - sites.energy[types == "fcc"].mean()
    )
    amorphous = Crystal.predicted(atoms, sites, pressure_GPa=0, structure_types=["fcc"] * 3 + ["other"] * 253)
    assert not tabulate([amorphous]).spectrum


def test_per_atom_pressure_gives_local_reference_and_group_means(model, slab_path):
    (atoms,) = read_frames(slab_path)
    crystal = Crystal.predicted(atoms, model.predict(atoms), pressure_GPa=atoms.arrays["layer"])
    assert crystal.energy == pytest.approx(model.predict(atoms, reference="local").energy)
    rows = tabulate([crystal.group_by(atoms.arrays["side"])]).populations
    assert [(row["group"], row["pressure_GPa"]) for row in rows] == [("all", 3.5), ("lower", 1.5), ("upper", 5.5)]


def build_partly_answered_crystal():
    energy = np.where(np.arange(100) < 82, np.linspace(1, 2, 100), math.nan)
    crystal = Crystal(np.full(100, 28), energy, energy, energy, 0.0, crystalline_enthalpy=1.5)
    return crystal.group_by(np.where(np.arange(100) < 80, "grain", "boundary"))


def test_mostly_unanswered_group_gets_no_concentration():
    crystal = build_partly_answered_crystal()
    with pytest.warns(UserWarning, match=r"1 of 3 groups \(boundary\) get no concentration.* only 2 of 20 sites"):
        tables = tabulate([crystal])
    for rows in tables.populations, tables.effective_energies, tables.spectrum:
        assert {row["group"] for row in rows} == {"all", "grain"}
    with pytest.raises(VacformError, match="only 2 of 20 sites"):
        tabulate([crystal[80:]])


def test_answered_group_of_mostly_unanswered_crystal_is_accepted(tmp_path):
    with pytest.warns(UserWarning, match=r"2 of 3 groups \(all, boundary\)"):
        tables = tabulate([build_partly_answered_crystal()[75:]])
    (row,) = tables.populations
    assert row["group"] == "grain" and math.isnan(row["vacancy_fraction"])
    assert {path.name for path in plot_tables(tables, tmp_path)} == {"effective_energies.png", "spectrum.png"}


def test_selection_by_prediction_cannot_hide_unanswered_sites(cli, alloy, tmp_path):
    atoms = alloy((4, 4, 14))
    is_molten = atoms.positions[:, 2] > 20
    atoms.positions[is_molten] += np.random.default_rng(0).normal(0, 0.7, (is_molten.sum(), 3))
    atoms.write(tmp_path / "molten.extxyz", parallel=False)
    arguments = ("thermo", tmp_path / "molten.extxyz", "-p", 0, "--select")
    assert "at least 50%" in cli(*arguments, "vacancy_formation_energy<2", fails=True)
    assert "log10 c" in cli(*arguments, "z<15")


def test_many_groups_and_loads_are_plotted(tmp_path):
    crystal = build_partly_answered_crystal()[:80].group_by([rf"$\{index % 12}$" for index in range(80)])
    for crystals in [crystal] * 2, [replace(crystal, group_indices=None)] * 8:
        assert tmp_path / "spectrum.png" in plot_tables(tabulate(crystals), tmp_path)


@given(st.integers(0, 1000), st.lists(st.booleans(), min_size=3, max_size=3), st.floats(0.5, 8))
def test_sphere_uses_nearest_periodic_image(seed, pbc, radius):
    random = np.random.default_rng(seed)
    cell_matrix = 10 * np.eye(3) + np.tril(random.uniform(-15, 15, (3, 3)), -1)
    atoms = Atoms("Ni50", random.uniform(-12, 12, (50, 3)), cell=cell_matrix, pbc=pbc)
    expected = find_mic(atoms.positions - [1, 2, 3], atoms.cell, pbc)[1] <= radius
    assert Region.parse(f"sphere 1 2 3 {radius}").contains(atoms).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--select", "z"], "expected KEY=A,B"),
        (["--select", "0<z<5"], "pass two conditions"),
        (["--select", "z<1,5"], "one number"),
        (["--select", "z<top"], "expected numbers"),
        (["--select", "side<3"], "holds text"),
        (["--select", "structure=fc"], "one of other, fcc, hcp, bcc"),
        (["--select", "element=Nickel"], "an element's symbol"),
        (["--select", "grain=1"], "layer, side, noise"),
        (["--select", "z>100"], "match none of the 256 sites"),
        (["--region", "sphere 0 0 0"], "X Y Z RADIUS"),
        (["--region", "block 1 0 0 1 0 1"], "LO < HI"),
        (["--region", "cylinder w 0 0 1"], "invalid region"),
        (["--group-by", "noise"], "--bins"),
        (["--group-by", "region"], "no column 'region'"),
        (["--group-by", "side", "--bins", 1], "numeric column"),
        (["--group-by", "z", "--bins", 2, 1], "increasing"),
        (["--bins", 1], "needs --group-by"),
        (["--spectrum-bin-width", 0], "from 0.001 to 1 eV"),
    ],
)
def test_invalid_selection_is_rejected_without_output(cli, model, slab_path, tmp_path, arguments, message):
    outputs = ("-o", tmp_path / "out", "--sites", tmp_path / "sites.csv")
    assert message in cli("thermo", slab_path, "-m", model.path, "-p", 0, *outputs, *arguments, fails=True)
    assert not list(tmp_path.iterdir())
