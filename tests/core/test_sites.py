"""`Sites`: indexing, and the quantities derived from a prediction."""

import pickle

import numpy as np
import pytest
from reference_geometry import build_crystal
from reference_networks import REMOVAL_NAMES, RemovalTwoHop

import vacform
from vacform import Sites, VacformError

BOLTZMANN_CONSTANT = 8.617333e-5  # eV/K


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return vacform.load(RemovalTwoHop().save(tmp_path_factory.mktemp("removal")))


@pytest.fixture(scope="module")
def atoms():
    """A crystal with unanswered sites."""
    crystal = build_crystal(5)
    crystal.symbols[0] = "X"
    return crystal


@pytest.mark.parametrize("index", [np.arange(500) % 3 == 0, [7, 499, 7, -2], slice(3, None, 40), [], 250])
def test_index_selects_every_column(model, atoms, index):
    sites = model.predict(atoms)
    selected = pickle.loads(pickle.dumps(sites[index]))
    assert (selected.reference, selected.chemical_potentials) == (sites.reference, sites.chemical_potentials)
    for name in REMOVAL_NAMES:
        np.testing.assert_array_equal(getattr(selected, name), np.atleast_1d(getattr(sites, name)[index]), strict=True)
    expected = sites.enthalpy(pressure_GPa=np.ones(len(sites)))[index]
    np.testing.assert_array_equal(selected.enthalpy(pressure_GPa=np.ones(len(selected))), expected)


@pytest.mark.parametrize("index", [500, [True, False], 1.5, "energy", [[1, 2]], None])
def test_invalid_index_is_rejected(model, atoms, index):
    with pytest.raises(VacformError, match="index"):
        model.predict(atoms)[index]


def test_per_atom_pressure_selects_local_reference_only_by_default(model, atoms):
    default, sample, local = (model.predict(atoms, reference=name) for name in (None, "sample", "local"))
    given = model.predict(atoms, chemical_potentials=default.chemical_potentials)
    zeros = np.zeros(len(atoms))
    assert np.nanmax(np.abs(sample.energy - local.energy)) > 0.02
    np.testing.assert_array_equal(default.enthalpy(pressure_GPa=0), sample.energy)
    for sites, expected in (default, local), (sample, sample), (local, local), (given, given):
        np.testing.assert_array_equal(sites.enthalpy(pressure_GPa=zeros), expected.energy)


def test_occupancy_is_bounded_and_has_the_dilute_limit():
    energy = np.array([-1e6, -0.1, 0, 1.5, 1e6])
    sites = Sites(energy, np.full(5, 8.0), np.zeros(5), np.ones(5, bool))
    with np.errstate(all="raise"):
        occupancy = sites.occupancy(temperature_K=900, pressure_GPa=0)
    thermal_energy = BOLTZMANN_CONSTANT * 900
    expected = [1, 1 / (1 + np.exp(-0.1 / thermal_energy)), 0.5, np.exp(-1.5 / thermal_energy), 0]
    np.testing.assert_allclose(occupancy, expected, rtol=1e-4)
    compressed = sites.occupancy(temperature_K=900, pressure_GPa=2)[3]
    assert compressed == pytest.approx(occupancy[3] * np.exp(-16 / 160.2177 / thermal_energy), rel=1e-4, abs=0)


@pytest.mark.parametrize(("outside", "occupancy"), [(np.nan, np.nan), (0, 0), (-1, 0)])
def test_unanswered_site_is_never_a_likely_vacancy(model, atoms, outside, occupancy):
    sites = model.predict(atoms, outside=outside)
    unanswered = sites[~sites.answered]
    assert len(unanswered) > 0
    np.testing.assert_array_equal(unanswered.occupancy(temperature_K=900, pressure_GPa=1), occupancy)
    np.testing.assert_array_equal([unanswered.removal_energy, unanswered.stability], outside)


@pytest.mark.parametrize("temperature_K", [0, -1, np.nan, np.inf, "hot", None])
def test_invalid_temperature_is_rejected(model, atoms, temperature_K):
    with pytest.raises(VacformError, match="temperature_K must be a positive, finite number"):
        model.predict(atoms).occupancy(temperature_K=temperature_K, pressure_GPa=0)
