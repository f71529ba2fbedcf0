"""Rescaling to the equilibrium vacancy concentration, the pressure check, and model errors."""

import json

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk

import vacform
from vacform import VacformError
from vacform.kmc import KineticMonteCarlo
from vacform.kmc.equilibrium import compute_concentrations, make_formation_histogram

EQUIATOMIC = ["Co", "Cr", "Fe", "Ni"]


def make_simulation(elements, stretches, **settings):
    atoms = bulk("Ni", a=3.5381, cubic=True).repeat(5)
    atoms.symbols = np.random.default_rng(0).permutation(np.resize(elements, len(atoms)))
    return KineticMonteCarlo(atoms, temperature_K=1000, deformation=np.diag(np.ones(3) * stretches), **settings)


def test_bound_vacancies_are_not_rescaled(alloy):
    result = KineticMonteCarlo(alloy(10), temperature_K=700, vacancies=20, outside="keep").run(10_000)
    assert result.equilibrium_concentration is None and "bound to another" in result.notes[0]
    assert all(values.equilibrium_mean is values.equilibrium_tensor is None for values in result.diffusion.values())
    assert result.diffusion["atoms"].mean.value > 0


def test_separate_vacancies_are_rescaled(alloy):
    result = KineticMonteCarlo(alloy(14), temperature_K=1400, vacancies=3).run(3000)
    assert result.diffusion["atoms"].equilibrium_mean.value > 0


@pytest.mark.parametrize(
    ("elements", "stretches", "pressure_GPa"),
    [
        (EQUIATOMIC, 3.60 / 3.5381, 0),
        (EQUIATOMIC, 3.55 / 3.5381, 0),
        (EQUIATOMIC, 3.50 / 3.5381, 0),
        (EQUIATOMIC, 1, 2),
        (EQUIATOMIC, (1, 1, 0.96), 0),
        (EQUIATOMIC, (1, 1, 0.96), -8.8),
        (EQUIATOMIC, (1, 1, 0.96), 88),
        (["Co", "Cr", "Ni"], 3.60 / 3.5381, 0),
        (["Ni"], 3.58 / 3.5381, 0),
    ],
)
def test_pressure_that_contradicts_strain_is_rejected(elements, stretches, pressure_GPa):
    with pytest.raises(VacformError, match=r"contradicts the cell's strain.*--lattice-constant model"):
        make_simulation(elements, stretches, pressure_GPa=pressure_GPa)
    make_simulation(elements, stretches, pressure_GPa=pressure_GPa, check_pressure=False)


@pytest.mark.parametrize(
    ("elements", "stretches", "pressure_GPa"),
    [
        (EQUIATOMIC, 1.0175, -9.03),
        (EQUIATOMIC, 0.96, 33.95),
        (EQUIATOMIC, 1.06, -22.78),
        (EQUIATOMIC, (1, 1, 0.92), 22.83),
        (EQUIATOMIC, (1, 1, 1.08), -11.93),
        (EQUIATOMIC, (1.055, 1 / 1.055, 1), 1.69),
        (["Ni"], 1, -2.84),
        (["Ni"], 3.52 / 3.5381, 0),
        (["Co", "Cr", "Ni"], (1, 1, 0.96), 5.59),
        (["Fe", "Ni"], (1, 1, 0.96), 11.61),
        (["Fe"] * 7 + ["Cr"] * 2 + ["Ni"], (1, 1, 0.96), 15.08),
        (["Co"] * 9 + ["Ni"], 1, 1.49),
    ],
)
def test_static_pressure_from_lammps_is_accepted(elements, stretches, pressure_GPa):
    """The pressures are those of these cells, relaxed in LAMMPS."""
    assert make_simulation(elements, stretches, pressure_GPa=pressure_GPa).pressure_GPa == pressure_GPa


def test_scaled_thermal_snapshot_gives_unstrained_result(alloy, cli, tmp_path):
    cold = alloy(4, a=3.5381)
    cold.rotate(25, "y", rotate_cell=True)
    hot = cold.copy()
    hot.set_cell(hot.cell[:] * [[1.016], [1.019], [1.017]], scale_atoms=True)
    hot.rattle(0.08, seed=1)
    ase.io.write(tmp_path / "hot.extxyz", hot, parallel=False)
    arguments = ["kmc", tmp_path / "hot.extxyz", "-T", 1000, "--hops", 200, "-o", tmp_path / "run"]
    assert "3.5994 Å, +1.73%" in cli(*arguments, "--pressure", 0, fails=True)
    cli(*arguments, "--pressure", 0, "--lattice-constant", "model")
    actual = json.loads((tmp_path / "run/results.json").read_text())["diffusion_m2_per_s"]["atoms"]
    expected = KineticMonteCarlo(cold, temperature_K=1000).run(200).diffusion["atoms"].equilibrium_tensor.value
    np.testing.assert_allclose(actual["equilibrium_tensor"]["value"], expected, atol=1e-3 * expected.max())

    loaded = KineticMonteCarlo(hot, temperature_K=1000, lattice_constant=3.52, deformation=np.diag([1, 1, 0.98]))
    assert abs(np.linalg.det(loaded.system.mapping.cell)) == pytest.approx(0.98 * (4 * 3.52) ** 3)


def test_model_errors_are_reported_with_sampling_errors(alloy, tmp_path):
    result = KineticMonteCarlo(alloy(5), temperature_K=900).run(2000, folder=tmp_path, frames=0)
    rate_error = vacform.load("CoCrFeNi-barriers").card["test_errors"]["all"]["barrier RMSE"] / (units.kB * 900)
    sigma = vacform.load("CoCrFeNi").predict(result.atoms, reference="local").sigma
    concentration = result.equilibrium_concentration
    concentration_error = concentration.model_error / concentration.value
    assert sigma.min() < concentration_error * units.kB * 900 < sigma.max()

    chromium = json.loads((tmp_path / "results.json").read_text())["diffusion_m2_per_s"]["Cr"]
    for key, expected in (("mean", rate_error), ("equilibrium_mean", np.hypot(rate_error, concentration_error))):
        value, error, model_error, total_error = chromium[key].values()
        assert model_error / value == pytest.approx(expected)
        assert total_error / np.hypot(error, model_error) == pytest.approx(1)
        assert f"± {total_error / value:.0%}" in str(result)
    assert np.shape(chromium["equilibrium_tensor"]["total_error"]) == (3, 3)


@pytest.mark.parametrize("pressure_GPa", [-20, 0, 30])
def test_histograms_give_site_mean_at_any_pressure(pressure_GPa):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(1.5, 0.2, 4000), rng.normal(6.7, 0.8, 4000), np.ones(4000)])
    histogram = make_formation_histogram(rows[:1000], 800) + make_formation_histogram(rows[1000:], 800)
    expected = np.exp(-(rows[:, 0] + pressure_GPa * units.GPa * rows[:, 1]) / (units.kB * 800)).mean()
    assert compute_concentrations(histogram[None], 800, pressure_GPa, "")[0] / expected == pytest.approx(1, abs=0.004)
