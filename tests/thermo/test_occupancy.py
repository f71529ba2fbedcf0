"""The bounded concentration, the effective formation energy and their error bounds."""

import math
from dataclasses import replace

import numpy as np
import pytest
from ase.units import kB
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from vacform import VacformError
from vacform.thermo import Crystal, Loading, population, tabulate

SITES = st.lists(st.tuples(st.floats(-3, 10), st.floats(0, 2), st.floats(0, 1)), min_size=2, max_size=30).map(np.array)


@given(SITES, st.floats(300, 3000))
def test_concentration_is_mean_occupancy(sites, temperature):
    occupancies = expit(-sites[:, 0] / (kB * temperature))
    actual = population(sites[:, 0], temperature, stability=sites[:, 2])
    assert np.exp(actual.log_occupancies) == pytest.approx(occupancies, rel=1e-9, abs=0)
    assert actual.concentration == pytest.approx(occupancies.mean(), rel=1e-9, abs=0)
    assert actual.effective_energy == pytest.approx(-kB * temperature * math.log(occupancies.mean()))
    assert actual.unstable_fraction == pytest.approx(np.average(1 - sites[:, 2], weights=occupancies))
    assert np.isnan(actual.effective_energy_bounds).all()


def test_one_negative_site_adds_at_most_one_vacancy():
    actual = population([-1.0] + [1.5] * 999, 900)
    assert actual.concentration == pytest.approx(1e-3, rel=1e-4) and actual.log_dilute_concentration > 0


def test_effective_energy_has_gaussian_limit_and_zero_temperature_limit():
    enthalpies = np.random.default_rng(0).normal(1.5, 0.1, 100_000)
    expected = 1.5 - 0.1**2 / (2 * kB * 1200)
    assert population(enthalpies, 1200).effective_energy == pytest.approx(expected, abs=2e-3)
    assert population(enthalpies, 0).effective_energy == enthalpies.min()


@given(SITES, st.sampled_from([0, 1e-200, 1, 300, 1e5]))
def test_bounds_enclose_estimate_and_are_physical(sites, temperature):
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        actual = population(sites[:, 0], temperature, sigma=sites[:, 1], stability=sites[:, 2])
    low, high = actual.effective_energy_bounds
    assert 0 <= low <= actual.effective_energy + 1e-12 and actual.effective_energy <= high + 1e-12 < math.inf
    assert actual.log_concentration_bounds[1] <= 0


def test_small_sigma_gives_size_independent_bounds():
    for site_count in 10, 10_000:
        actual = population(np.full(site_count, 1.5), 900, sigma=0.01)
        assert actual.effective_energy_bounds == pytest.approx((1.49, 1.51))


@pytest.mark.parametrize("common_variance_fraction", [0, 0.1, 0.5, 1])
@pytest.mark.parametrize("is_prediction_noisy", [False, True])
def test_bounds_cover_errors_of_any_correlation(common_variance_fraction, is_prediction_noisy):
    """At sigma = 3 kT, independent errors bias the effective energy by 1.5 sigma in the limit of many sites."""
    random, sigma, is_covered = np.random.default_rng(1), 3 * kB * 300, []
    for _ in range(150):
        smooth = random.normal(1.5, 0.02, 2000)
        common, independent = np.sqrt([common_variance_fraction, 1 - common_variance_fraction])
        noisy = smooth + sigma * (common * random.normal() + independent * random.normal(size=len(smooth)))
        predicted, exact = (noisy, smooth) if is_prediction_noisy else (smooth, noisy)
        low, high = population(predicted, 300, sigma=sigma).effective_energy_bounds
        is_covered.append(low <= population(exact, 300).effective_energy <= high)
    assert np.mean(is_covered) >= 0.68


def test_single_uncertain_site_is_shifted_by_its_sigma_alone():
    sigma = np.where(np.arange(1000) == 0, 0.3, 0.01)
    assert population(np.full(1000, 1.5), 0, sigma=sigma).effective_energy_bounds[0] == pytest.approx(1.2)


def test_unstable_site_does_not_inflate_upper_concentration():
    enthalpies, sigma, stability = np.full(1000, 1.5), np.full(1000, 0.01), np.ones(1000)
    sigma[0], stability[0] = 1.0, 0.2
    low, high = population(enthalpies, 900, sigma=sigma, stability=stability).effective_energy_bounds
    assert (low, high) == pytest.approx((1.49, 1.51), abs=1e-3)


@given(SITES)
def test_pooled_cells_equal_one_large_cell(sites):
    enthalpy, _, stability = sites.T
    crystal = Crystal(np.full(len(sites), 28), enthalpy, enthalpy, enthalpy, 0.0, Loading("none", 0, 0))
    crystal = replace(crystal, sigma=np.full(len(sites), 0.01), stability=stability)
    (expected,), (actual,) = (tabulate(cells, [300]).populations for cells in ([crystal], [crystal[:1], crystal[1:]]))
    for name in ("log10_concentration", "effective_energy_low_eV", "effective_energy_high_eV", "unstable_fraction"):
        assert actual[name] == pytest.approx(expected[name])


@pytest.mark.parametrize("options", [{"sigma": [1, 2, 3]}, {"sigma": -1}, {"sigma": math.nan}, {"stability": 2}])
def test_invalid_error_arguments_are_rejected(options):
    with pytest.raises(VacformError, match=next(iter(options))):
        population([1.0, 1.1], 300, **options)
