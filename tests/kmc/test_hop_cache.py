"""Cached and partially updated hops are bit-identical to a full evaluation, so they change no trajectory."""

import numpy as np
import pytest
import torch
from ase.build import bulk

import vacform
from vacform import _core
from vacform.crystal.site_map import VACANT, map_to_lattice
from vacform.inference.model_writer import write_model
from vacform.kmc import KineticMonteCarlo, Walk
from vacform.networks.barrier_geometry import HopGeometry
from vacform.networks.barriers import BarrierNetwork


@pytest.fixture(scope="module", params=["fcc", "bcc"])
def model(request, tmp_path_factory):
    if request.param == "fcc":
        return vacform.load("CoCrFeNi-barriers")
    torch.manual_seed(0)
    elements, path = ["Mo", "Nb", "W"], tmp_path_factory.mktemp("cache") / "random.safetensors"
    weights = BarrierNetwork(HopGeometry("bcc"), len(elements), 16, 48, 1.0).export_tensors()
    for name in weights.keys() - {"saddle.window"}:
        weights[name] = weights[name] + 0.1 * torch.randn(weights[name].shape).numpy()
    fraction_ranges = dict.fromkeys(elements, (0, 1))
    domain = {"lattice_constant": [3, 4], "distortion": 0.1, "largest_cluster": 4, "fraction_ranges": fraction_ranges}
    metadata = {"name": "random", "architecture": "barriers", "elements": elements, "lattice": "bcc"}
    write_model(path, weights, metadata | {"lattice_constant": 3.5, "domain": domain}, vacform.load)
    return vacform.load(path)


def create_state(model, repeat, vacancy_count, rng):
    mapping = map_to_lattice(bulk("Ni", model.lattice, a=model.lattice_constant, cubic=True).repeat(repeat))
    occupancy = np.resize(np.arange(len(model.elements), dtype=np.uint8), len(mapping))
    occupancy[:vacancy_count] = VACANT
    return mapping, _core.LatticeState(mapping.crystal, rng.permutation(occupancy), model.core, None)


def assert_hops_equal_full_evaluation(state, mapping, evaluator):
    sites = state.get_vacancies()
    barriers, changes, _ = evaluator.evaluate(state.get_occupancy()[mapping.get_neighbours(sites, evaluator.stencil)])
    actual = np.array([state.get_hops(site, 1000, 10)[2:4] for site in sites])
    np.testing.assert_array_equal(actual, np.stack([barriers, changes], axis=1))


@pytest.mark.parametrize(("repeat", "vacancy_count"), [(4, 1), (4, 12), (9, 20)])
def test_hops_equal_full_evaluation_after_each_change(model, repeat, vacancy_count):
    """Reversed swaps hit the cache. A stencil has some sites twice in the small cell, and is evicted in the large."""
    rng, evaluator = np.random.default_rng(0), _core.BarrierEvaluator(model.core)
    mapping, state = create_state(model, repeat, vacancy_count, rng)
    evaluator.set_cube(2 * mapping.axes)
    for step in range(150):
        if step % 3:
            first = rng.choice(state.get_vacancies())
            second = rng.choice(state.get_hops(first, 1000, 10)[0]) if step % 10 else rng.integers(len(mapping))
        else:
            first, second = rng.integers(len(mapping), size=2)
        for _ in range(rng.integers(1, 4)):
            state.swap(first, second)
            assert_hops_equal_full_evaluation(state, mapping, evaluator)


def test_deformation_invalidates_cache(model):
    mapping, state = create_state(model, 4, 2, np.random.default_rng(0))
    evaluator, site = _core.BarrierEvaluator(model.core), state.get_vacancies()[0]
    target = state.hop(site, int(state.get_hops(site, 1000, 10)[2].argmin()))
    for stretch in (0.97, 1.02, 1.0):
        state.set_deformation(np.diag([1, 1, stretch]))
        evaluator.set_cube(2 * state.get_crystal().axes)
        for _ in range(2):
            state.swap(site, target)
            assert_hops_equal_full_evaluation(state, mapping, evaluator)


@pytest.mark.parametrize(("temperature_K", "vacancy_count"), [(600, 1), (1000, 10)])
def test_trajectory_equals_one_with_empty_cache_before_each_hop(alloy, temperature_K, vacancy_count):
    simulation = KineticMonteCarlo(alloy(5), temperature_K=temperature_K, vacancies=vacancy_count, outside="keep")
    cached = simulation.start()
    cached.advance(15_000 // vacancy_count)  # fills the cache
    uncached = cached.get_state()
    for _ in range(200):
        walk = Walk(simulation.system, uncached)
        walk.advance(1)
        uncached = walk.get_state()
    cached.advance(200)
    np.testing.assert_equal(cached.get_state(), uncached)
