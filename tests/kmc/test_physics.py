import numpy as np
import pytest
from ase.build import bulk
from ase.geometry import find_mic

import vacform
from vacform.crystal.order import compute_warren_cowley, count_pairs
from vacform.crystal.site_map import map_to_lattice
from vacform.embedding import LatticeState
from vacform.kmc import KineticMonteCarlo
from vacform.thermo import population


def build_nickel(repeat=12):
    return bulk("Ni", a=3.52, cubic=True).repeat(repeat)


def is_within_error(estimate, expected, error_count=3):
    return (np.abs(estimate.value - expected) < error_count * estimate.error).all()


def test_pure_element_has_fcc_correlation_factor():
    result = KineticMonteCarlo(build_nickel(), temperature_K=1000, seed=1).run(60_000, replicas=9)
    tracer, vacancy = result.diffusion["Ni"], result.diffusion["vacancy"]
    # The standard error is 0.0014, so a correct change exceeds the tolerance once in 2,000 times.
    assert tracer.correlation.value == pytest.approx(0.7815, abs=0.005) and tracer.correlation.error < 0.002
    assert is_within_error(vacancy.correlation, 1, error_count=4)
    assert not any("hops" in note for note in result.notes)

    exact = 3.52e-10**2 * LatticeState(build_nickel(), "CoCrFeNi-barriers").hops(0, 1000).rate[0]
    assert is_within_error(vacancy.mean, exact, error_count=4)
    assert is_within_error(tracer.tensor, 0.7815 * exact / (len(build_nickel()) - 1) * np.eye(3), error_count=4)


def test_tracer_diffusivity_equals_growth_from_one_block_to_two(alloy):
    simulation = KineticMonteCarlo(alloy(5), temperature_K=1000, seed=1)
    walk, paths = simulation.start(), []
    for hops in range(0, 1601, 160):
        walk.advance(hops - walk.hops)
        paths.append(walk.atoms().arrays["displacement"])
    single_steps, double_steps = np.diff(paths, axis=0), np.array(paths[2:]) - paths[:-2]
    single, double = (np.einsum("bai,baj->bij", steps, steps) for steps in (single_steps, double_steps))
    growth = single.mean(axis=0) + (double - single[1:] - single[:-1]).mean(axis=0)
    expected = 1e-20 * growth / (2 * 499 * walk.time_s / 10)
    assert simulation.run(1600).diffusion["atoms"].tensor.value == pytest.approx(expected, rel=1e-6, abs=0)


def test_too_few_hops_per_vacancy_give_note(alloy):
    """With 100 hops per block, the atoms' diffusivity is 20% too high, which is many times its error."""
    result = KineticMonteCarlo(alloy(14), temperature_K=1000, vacancies=10, seed=1).run(10_000)
    assert any("increase the hops per vacancy" in note for note in result.notes)


def test_strained_rotated_crystal_has_tensor_of_its_rates():
    atoms = build_nickel(4)
    atoms.set_cell(atoms.cell[:] * [1.02, 1.02, 0.95], scale_atoms=True)
    atoms.rotate(40, "x", rotate_cell=True)
    hops = LatticeState(atoms, "CoCrFeNi-barriers").hops(0, 600)
    exact = 1e-20 * (hops.rate * hops.vector.T) @ hops.vector / 2
    simulation = KineticMonteCarlo(atoms, temperature_K=600, seed=2)
    assert is_within_error(simulation.run(400, replicas=40).diffusion["vacancy"].tensor, exact, error_count=3.5)
    assert abs(exact[1, 2]) > 0.1 * exact[1, 1]


def test_incremental_sums_equal_recomputed_values(alloy):
    atoms = alloy(6)
    simulation = KineticMonteCarlo(atoms, temperature_K=1200, vacancies=4, seed=3)
    walk = simulation.start()
    walk.advance(1), walk.advance(4999)
    last, result = walk.atoms(), simulation.run(5000)
    assert (result.atoms.positions == last.positions).all() and result.time_s[0, -1] == walk.time_s

    first = atoms[last.arrays["id"] - 1]
    assert (first.numbers == last.numbers).all() and len(last) == len(atoms) - 4
    assert find_mic(first.positions + last.arrays["displacement"] - last.positions, atoms.cell)[1].max() < 1e-8
    assert np.abs(walk.atoms(markers=True).arrays["displacement"].sum(axis=0)).max() < 1e-8

    mapping = map_to_lattice(last)
    occupancy = mapping.build_occupancy(vacform.load("CoCrFeNi").get_species(last.numbers))
    order = compute_warren_cowley([count_pairs(mapping.grid, occupancy, 4, shell) for shell in (1, 2)])
    assert result.order[0, -1] == pytest.approx(order)


def test_hop_selection_and_residence_time_follow_rates(alloy):
    atoms = alloy(4)[[i for i in range(256) if i not in (0, 100, 170)]]
    state = LatticeState(atoms, "CoCrFeNi-barriers")
    rates = np.array([state.hops(site, 3000).rate for site in state.vacancy_sites])
    simulation, draw_count = KineticMonteCarlo(atoms, temperature_K=3000), 1000
    counts, times = np.zeros(rates.shape), []
    for replica in range(draw_count):
        walk = simulation.start(replica)
        walk.advance(1)
        sample = walk.get_sample()
        counts[sample["vacancy_paths"].any(axis=1).argmax()] += sample["hop_counts"].sum(axis=0)
        times.append(walk.time_s)
    expected = draw_count * rates / rates.sum()
    assert ((counts - expected) ** 2 / expected).sum() < 67  # the 99.9% point of chi-squared, for 35 degrees
    assert np.mean(times) * rates.sum() == pytest.approx(1, abs=3 / draw_count**0.5)


def test_rescaling_follows_vacancy_model_and_pressure(alloy):
    atoms = alloy(10)
    results = [
        KineticMonteCarlo(atoms, temperature_K=1500, pressure_GPa=pressure, check_pressure=False).run(200)
        for pressure in (None, 2)
    ]
    sites = vacform.load("CoCrFeNi").predict(atoms, reference="local")
    for result, pressure in zip(results, (0, 2), strict=True):
        expected = population(sites.enthalpy(pressure_GPa=pressure), 1500).concentration
        assert result.equilibrium_concentration.value == pytest.approx(expected, rel=0.1)
        tracer = result.diffusion["Cr"]
        ratio = result.equilibrium_concentration.value / result.concentration
        assert tracer.equilibrium_tensor.value == pytest.approx(ratio * tracer.tensor.value, rel=1e-9, abs=0)

    strained = KineticMonteCarlo(atoms, temperature_K=1500, deformation=np.diag([1, 1, 0.97])).run(200)
    assert strained.equilibrium_concentration is None and "static pressure" in strained.notes[0]
    assert KineticMonteCarlo(alloy(4, a=3.545), temperature_K=1500).pressure_GPa is None  # it has -1 GPa


def test_attempt_frequency_only_scales_time(alloy):
    slow, fast = (KineticMonteCarlo(alloy(4), temperature_K=900, attempt_frequency_THz=f).run(300) for f in (5, 20))
    assert slow.time_s == pytest.approx(4 * fast.time_s, abs=0, rel=1e-9)
    assert (slow.atoms.positions == fast.atoms.positions).all()


def test_energy_change_is_path_independent(alloy):
    """The energy therefore cannot drift, and the rates obey detailed balance around every loop."""
    state = LatticeState(alloy(5)[2:], "CoCrFeNi-barriers")
    first, total, hops = state.occupancy.copy(), 0.0, 0
    site = state.vacancy_sites[0]
    initial_hops = state.hops(site, 1000)
    allowed = np.flatnonzero(np.isfinite(initial_hops.barrier))
    a, b = next(
        (i, j) for i in allowed for j in allowed if 0.4 < initial_hops.vector[i] @ initial_hops.vector[j] / 6.26 < 0.6
    )
    for target in [
        initial_hops.target[a],
        initial_hops.target[b],
        site,
    ] * 2:  # two circuits of a triangle restore both atoms
        current_hops = state.hops(state.vacancy_sites[0], 1000)
        direction = list(current_hops.target).index(target)
        total, hops = total + current_hops.energy_change[direction], hops + (current_hops.energy_change[direction] != 0)
        state.hop(state.vacancy_sites[0], direction)
    assert (state.occupancy == first).all() and hops == 6
    assert total == pytest.approx(0, abs=1e-4)
