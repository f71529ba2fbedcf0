"""A concentration requires a minimum fraction of answered sites."""

import csv
import math

import numpy as np
import pytest
from ase import units

import vacform
from vacform import VacformError
from vacform.structures import read_frames
from vacform.thermo import Crystal, population, tabulate


def build_crystal(answered_count, **fields):
    energy = np.where(np.arange(2048) < answered_count, 1.5, math.nan)
    return Crystal(np.full(2048, 28), energy, energy * 5, energy, 0.0, **fields)


@pytest.mark.parametrize("answered_count", [1, 200, 1023])
def test_low_answered_fraction_is_rejected(answered_count):
    crystal, message = build_crystal(answered_count), f"only {answered_count:,} of 2,048 sites .* at least 50%"
    with pytest.raises(VacformError, match=message):
        population(crystal.enthalpy, 900)
    with pytest.raises(VacformError, match=message):
        tabulate([crystal])
    expected = 1 / (1 + math.exp(1.5 / (units.kB * 900)))
    assert population(crystal.enthalpy, 900, min_answered_fraction=0).concentration == pytest.approx(
        expected, rel=1e-12, abs=0
    )


def test_half_answered_or_sampled_crystal_is_accepted():
    rows = tabulate([build_crystal(1024), build_crystal(8, is_sampled=True)], [900]).populations
    assert [row["log10_concentration"] for row in rows] == pytest.approx([-1.5 / (units.kB * 900 * math.log(10))] * 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lammps_sentinel_counts_as_unanswered(dtype):
    actual = population(np.array([1.5, 1e20, 1.5], dtype), 900)
    assert (actual.sites, actual.log_concentration) == (2, pytest.approx(-1.5 / (units.kB * 900)))
    with pytest.raises(VacformError, match="only 1 of 3 sites"):
        population(np.array([1.5, 1e20, 1e20], dtype), 900)


def test_command_omits_concentration_of_mostly_molten_frame(cli, alloy, tmp_path):
    crystal, molten = alloy((4, 4, 14)), alloy((4, 4, 14))
    is_molten = molten.positions[:, 2] > 20
    molten.positions[is_molten] += np.random.default_rng(0).normal(0, 0.7, (is_molten.sum(), 3))
    assert 0 < vacform.load("CoCrFeNi").predict(molten).answered.mean() < 0.5
    crystal_path, molten_path = tmp_path / "crystal.extxyz", tmp_path / "molten.extxyz"
    crystal.write(crystal_path, parallel=False)
    molten.write(molten_path, parallel=False)
    options = ("--pressure", 0, "-o", tmp_path / "out", "--sites", tmp_path / "out/sites.extxyz")

    assert "of 896 sites" in cli("thermo", molten_path, *options, fails=True)
    assert not (tmp_path / "out").exists()

    assert "Warning: 1 of 2 loads get no concentration" in cli("thermo", crystal_path, molten_path, *options)
    (row,) = csv.DictReader((tmp_path / "out/populations.csv").read_text().splitlines())
    assert "crystal" in row["structure"]
    first, second = (atoms.arrays["vacancy_probability_300K"] for atoms in read_frames(tmp_path / "out/sites.extxyz"))
    assert first.sum() == pytest.approx(1) and np.isnan(second).all()

    assert "log10 c" in cli("thermo", molten_path, *options, "--min-answered-fraction", 0)


@pytest.mark.parametrize("answered_count", [0, 1])
def test_error_includes_unanswered_reason(answered_count):
    with pytest.raises(VacformError, match=r"\. The strain is out of range$"):
        tabulate([build_crystal(answered_count, unanswered_reason="The strain is out of range")])
