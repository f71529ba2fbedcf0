"""`Predictor` and `LatticeState` against full predictions."""

import numpy as np
import pytest
from ase.build import bulk
from ase.geometry import find_mic

import vacform
from vacform import VacformError
from vacform.embedding import LatticeState, Predictor

BARRIERS, VACANCIES = "CoCrFeNi-barriers", "CoCrFeNi"


@pytest.mark.parametrize("model", ["CoCrFeNi", "CoCrFeNi-deepsets"])
@pytest.mark.parametrize("pbc", [True, (True, False, True)])
@pytest.mark.parametrize(("repeats", "count"), [(6, 12), ((1, 1, 30), 3), (3, 60)])
@pytest.mark.parametrize("reference", [None, "local"])
def test_selected_sites_match_full_prediction(alloy, model, pbc, repeats, count, reference):
    atoms = alloy(repeats, rattle=0.06)
    atoms.pbc = pbc
    atoms.numbers[5] = 0  # an element that the model lacks
    indices = [*np.random.default_rng(0).integers(len(atoms), size=count - 1), 0, 0]
    selected = Predictor(model).predict(atoms, indices, reference=reference)
    full = vacform.load(model).predict(atoms, reference=reference)
    assert (selected.answered == full.answered[indices]).all()
    for name in ("energy", "volume", "sigma"):
        np.testing.assert_allclose(getattr(selected, name), getattr(full, name)[indices], atol=1e-4)


def assert_cache_is_current(state):
    """Compare with a new state of the same crystal in reversed atom order, and with a full prediction."""
    atoms = state.atoms()
    new_state = LatticeState(atoms[::-1], BARRIERS)
    for site in state.vacancy_sites:
        distances = find_mic(new_state.positions(new_state.vacancy_sites) - state.positions(site), atoms.cell)[1]
        cached, recomputed = state.hops(site, 1000), new_state.hops(new_state.vacancy_sites[distances.argmin()], 1000)
        matching = np.linalg.norm(cached.vector[:, None] - recomputed.vector, axis=2).argmin(axis=1)
        np.testing.assert_allclose(cached.barrier, recomputed.barrier[matching], atol=1e-4)
        np.testing.assert_allclose(cached.energy_change, recomputed.energy_change[matching], atol=1e-4)
    energies = state.formation(np.flatnonzero(state.occupancy != 255)).energy
    np.testing.assert_allclose(energies, vacform.load(VACANCIES).predict(atoms, reference="local").energy, atol=1e-4)
    assert np.isfinite(energies).mean() > 0.95


def test_cached_values_match_recomputed_values_after_100000_hops(alloy):
    state = LatticeState(alloy(9, rattle=0.05)[[i for i in range(2916) if i % 1000]], BARRIERS, VACANCIES)
    random, all_sites = np.random.default_rng(1), np.arange(len(state))
    for step, (vacancy, direction) in enumerate(random.integers([3, 12], size=(100_000, 2)).tolist()):
        if step % 500 == 0:
            state.swap(*random.integers(len(state), size=2))
        elif step == 50_001:
            state.set_deformation([[1.02, 0.01, 0], [0, 0.98, 0], [0, 0, 1]])
        elif step == 99_996:
            state.formation(all_sites)  # fills the cache, which the last hops must invalidate
        try:
            state.hop(state.vacancy_sites[vacancy], direction)
        except VacformError as error:
            assert "vacant too" in str(error)
    assert_cache_is_current(state)


def test_swap_updates_all_affected_vacancies_incrementally(alloy):
    state = LatticeState(alloy(8)[[i for i in range(2048) if i % 100]], BARRIERS, VACANCIES)
    random, sample = np.random.default_rng(2), np.arange(0, 2048, 50)

    def collect_barriers():
        return np.array([state.hops(site, 1000).barrier for site in state.vacancy_sites])

    for step in range(60):
        state.formation(sample)
        before = collect_barriers()
        site = random.choice(state.vacancy_sites) if step % 3 else random.integers(2048)
        state.swap(site, random.integers(2048) if step % 2 else state.hops(site, 1000).target[step % 12])
        assert set(np.flatnonzero((collect_barriers() != before).any(axis=1))) <= set(state.updated)
        assert len(state.updated) < len(before)
        if step % 10 == 9:
            assert_cache_is_current(state)


def test_forward_and_reverse_barriers_differ_by_energy_change(alloy):
    state = LatticeState(alloy(5)[2:], BARRIERS)
    site = state.vacancy_sites[0]
    forward = state.hops(site, 800, attempt_frequency_THz=5)
    assert forward.rate == pytest.approx(5e12 * np.exp(-forward.barrier / (8.617333e-5 * 800)), rel=1e-5)
    assert np.isinf(forward.barrier).sum() == 1  # the two vacancies are neighbours
    direction = forward.barrier.argmin()
    reverse = state.hops(state.hop(site, direction), 800)
    reverse_direction = list(reverse.target).index(site)
    assert forward.barrier[direction] - reverse.barrier[reverse_direction] == pytest.approx(
        forward.energy_change[direction], abs=1e-4
    )


def test_occupied_site_matches_barrier_model(alloy):
    atoms = alloy(5, rattle=0.05)
    state = LatticeState(atoms, BARRIERS)
    hops = state.hops(state.initial_sites[3], 1000)
    jumpers = np.argsort(state.initial_sites)[hops.target]
    expected = vacform.load(BARRIERS).predict(atoms, sites=[3] * 12, jumpers=jumpers)
    assert hops.barrier == pytest.approx(expected.barrier, abs=1e-4)
    assert find_mic(atoms.positions[jumpers] - atoms.positions[3] - hops.vector, atoms.cell)[1].max() < 0.5


def test_formation_values_on_bcc():
    atoms = bulk("Mo", "bcc", a=3.2, cubic=True).repeat(5)
    atoms.symbols = np.random.default_rng(0).choice(["Mo", "Nb", "W"], len(atoms))
    state = LatticeState(atoms, vacancy_model="MoNbW")
    expected = vacform.load("MoNbW").predict(atoms, reference="local").energy[:5]
    assert state.formation(state.initial_sites[:5]).energy == pytest.approx(expected, abs=1e-4)


def test_invalid_arguments_raise_and_leave_state_unchanged(alloy):
    atoms = alloy(5)[1:]
    state = LatticeState(atoms, BARRIERS)
    (site,) = state.vacancy_sites
    before = state.hops(site, 1000)
    with_void = atoms[np.linalg.norm(atoms.positions - 2 * 3.538, axis=1) > 3]
    invalid_calls = {
        "holds an atom": lambda: state.hop(before.target[0], 0),
        "from 0 to 11, not 12": lambda: state.hop(site, 12),
        "from 0 to 499, not 500": lambda: state.swap(site, 500),
        "site must be an integer, not 2.0": lambda: state.hops(2.0, 1000),
        "direction must be an integer": lambda: state.hop(site, np.float32(1.5)),
        f"second must fit in a 32-bit integer, not {10**30}": lambda: state.swap(site, 10**30),
        "threads must be an integer": lambda: Predictor(threads=1.5),
        "outside": lambda: state.set_deformation(np.diag([0.7, 1, 1])),
        "determinant above 0": lambda: state.set_deformation(np.zeros((3, 3))),
        "no vacancy model": lambda: state.formation([0]),
        "temperature": lambda: state.hops(site, -5),
        "sites must be a list of integers": lambda: state.positions([0.5]),
        "a barrier model, such as": lambda: LatticeState(atoms, VACANCIES),
        "a vacancy formation model, such as": lambda: Predictor(BARRIERS),
        "one cluster": lambda: LatticeState(with_void, BARRIERS),
        "must be on fcc": lambda: LatticeState(bulk("Fe", cubic=True).repeat(6), BARRIERS),
        "from 0 to 498, not -1": lambda: Predictor().predict(atoms, [-1]),
    }
    for message, call in invalid_calls.items():
        with pytest.raises(VacformError, match=message):
            call()
    after = state.hops(site, 1000)
    assert (after.barrier == before.barrier).all() and (after.vector == before.vector).all()
