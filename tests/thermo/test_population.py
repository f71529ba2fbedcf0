"""Eqs. 8 and 39 to 41 against closed forms."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vacform import VacformError
from vacform.thermo import fit_power_law, population

K_B = 8.617333e-5
ENTHALPIES = st.lists(st.floats(-3, 10), min_size=1, max_size=30).map(np.array)


def test_two_level_system_matches_closed_form():
    weights = np.exp(-np.array([1.0, 1.1]) / (K_B * 900))
    probabilities = weights / weights.sum()
    actual = population([1.0, math.nan, 1.1], 900)
    assert actual.sites == 2
    assert actual.probabilities == pytest.approx([probabilities[0], math.nan, probabilities[1]], nan_ok=True)
    assert actual.entropy_kB == pytest.approx(-probabilities @ np.log(probabilities), rel=1e-5)
    assert actual.concentration == pytest.approx(weights.mean(), rel=1e-4)
    assert actual.log_entropic_occupancies[[0, 2]] == pytest.approx(actual.entropy_kB + np.log(weights), rel=1e-5)


@given(ENTHALPIES, st.sampled_from([0, 5e-324, 1e-200, 1e-3, 1, 300, 1e5, 1e300]))
def test_no_temperature_overflows(enthalpies, temperature):
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        actual = population(enthalpies, temperature)
        assert actual.probabilities.sum() == pytest.approx(1)
        assert 0 <= actual.entropy_kB <= math.log(len(enthalpies)) + 1e-12
        assert 0 <= actual.concentration <= 1 and actual.effective_energy >= 0


def test_log_concentration_is_finite_when_concentration_underflows():
    assert population([1.5, 1.6], 1).log_concentration == pytest.approx(-1.5 / K_B - math.log(2), rel=1e-6)
    assert population([1.5, 1.5, 1.6], 0).probabilities == pytest.approx([0.5, 0.5, 0])


@given(ENTHALPIES, st.floats(-1, 1))
def test_uniform_shift_changes_dilute_concentration_but_not_probabilities(enthalpies, shift):
    before, after = population(enthalpies, 600), population(enthalpies + shift, 600)
    assert after.probabilities == pytest.approx(before.probabilities)
    change = after.log_dilute_concentration - before.log_dilute_concentration
    assert change == pytest.approx(-shift / (K_B * 600), abs=1e-4)


@given(ENTHALPIES)
def test_only_entropic_concentration_depends_on_cell_size(enthalpies):
    small, large = population(enthalpies, 600), population(np.tile(enthalpies, 8), 600)
    assert large.log_concentration == pytest.approx(small.log_concentration)
    assert large.log_entropic_concentration == pytest.approx(small.log_entropic_concentration + math.log(8))


@pytest.mark.parametrize(
    ("enthalpies", "temperature", "message"),
    [([1], -5, "kelvin"), ([1], math.nan, "kelvin"), ([math.nan], 300, "no site"), ([math.inf], 300, "finite")],
)
def test_invalid_arguments_are_rejected(enthalpies, temperature, message):
    with pytest.raises(VacformError, match=message):
        population(enthalpies, temperature)


@given(a=st.floats(0.05, 2), n=st.floats(1, 25) | st.floats(-25, -1), c=st.floats(-2, 2))
def test_fit_recovers_power_law(a, n, c):
    strain = np.linspace(-0.08, 0.08, 17)
    law = fit_power_law(strain, a * (1 + strain) ** -n + c)
    assert (law.a, law.n, law.c) == pytest.approx((a, n, c), abs=1e-3)


@pytest.mark.parametrize("curve", [np.zeros_like, np.log1p, np.negative])
def test_fit_handles_degenerate_limits(curve):
    strain = np.linspace(-0.08, 0.08, 9)
    assert fit_power_law(strain, 1.5 + curve(strain))(strain) == pytest.approx(1.5 + curve(strain), abs=1e-5)


def test_fit_requires_four_strains():
    with pytest.raises(VacformError, match="at least 4"):
        fit_power_law([0, 0, 0.01, 0.02], [1, 1, 1, 1])
