"""A structure of 400,000 atoms or more is predicted a few slabs at a time, with the same values."""

import numpy as np
import pytest
import reference_geometry as reference
from reference_networks import TwoHop
from scipy.spatial.transform import Rotation

import vacform
from vacform import VacformError, _core

SKEW = np.array([[1, 0, 0], [0.04, 1, 0], [-0.03, 0.05, 1]])


@pytest.fixture
def model(tmp_path):
    return vacform.load(TwoHop().save(tmp_path))


def assert_tiled_sites(actual, expected, copies=1):
    np.testing.assert_allclose(actual.energy, np.tile(expected.energy, copies), rtol=0, atol=1e-4)
    np.testing.assert_array_equal(actual.answered, np.tile(expected.answered, copies))


@pytest.mark.parametrize(
    ("cells", "repeat", "pbc", "vacuum"),
    [
        ((4, 4, 4), (11, 12, 13), (True, True, True), 0),
        ((3, 3, 60), (14, 14, 1), (True, True, False), 0),
        ((3, 3, 60), (14, 14, 1), (True, True, True), 1.5),
        ((3, 3, 60), (14, 14, 1), (True, True, True), 300),
        ((9, 9, 4), (1, 1, 320), (False, False, True), 0),
    ],
    ids=["bulk", "cut along an open axis", "a crack", "a wide gap", "a wire"],
)
def test_supercell_matches_unit_cell(model, cells, repeat, pbc, vacuum):
    small = reference.build_crystal(cells)
    small.numbers[7], small.pbc = 0, pbc
    small.cell[2, 2] += vacuum
    small.set_cell(small.cell.array @ SKEW @ Rotation.random(None, 3).as_matrix(), scale_atoms=True)
    large = small.repeat(repeat)
    actual = model.predict(large, outside="keep", threads=2)
    assert len(large) > 400_000 and 0.3 < actual.answered.mean() < 1
    assert_tiled_sites(actual, model.predict(small, outside="keep"), np.prod(repeat))


@pytest.mark.parametrize("outlier_offset", [0, 1e6, -1e6])
def test_cluster_matches_unpartitioned_evaluation(model, outlier_offset):
    atoms = reference.build_crystal((47, 47, 47))
    atoms = atoms[np.random.default_rng(0).permutation(len(atoms))]
    atoms.pbc = False
    atoms.positions[0, 1] += outlier_offset
    evaluator = _core.Evaluator(model.core, "cpu")
    evaluator.embed(atoms.positions, model.get_species(atoms.numbers), len(atoms), 2)
    actual = model.predict(atoms, outside="keep", threads=1)
    np.testing.assert_allclose(actual.energy, evaluator.read_out(2)["energy"], rtol=1e-5, atol=1e-4)
    np.testing.assert_array_equal(model.predict(atoms, outside="keep", threads=3).energy, actual.energy)


def test_slabs_reduce_workspace_per_atom(model):
    def measure_workspace(repeat):
        atoms = reference.build_crystal(8).repeat(repeat)
        model.predict(atoms, threads=1)
        return np.array([model.get_memory_usage(), len(atoms)])

    unpartitioned, small, large = measure_workspace(4), measure_workspace((5, 5, 8)), measure_workspace((5, 5, 16))
    assert np.divide(*(large - small)) < 0.25 * np.divide(*unpartitioned)
    assert measure_workspace(4)[0] < 0.7 * large[0]


def test_wrapped_film_and_film_with_outlier_are_partitioned(model):
    def measure_workspace(atoms):
        fresh = vacform.load(model.path)
        fresh.predict(atoms, threads=1)
        return fresh.get_memory_usage() / len(atoms)

    film = reference.build_crystal(8).repeat((15, 15, 1))
    film.cell[2, 2] = 450
    film.positions[:, 2] -= 14
    unpartitioned = measure_workspace(film[:390_000])
    assert measure_workspace(film) < 0.7 * unpartitioned
    film.pbc, film.positions[0] = False, -1e5
    assert measure_workspace(film) < 0.7 * unpartitioned


def test_invalid_species_error_has_global_atom_index(model):
    atoms = reference.build_crystal(8).repeat((5, 5, 8))
    species = model.get_species(atoms.numbers)
    species[345_678] = 9
    predictor, options = _core.Predictor(model.core, "cpu", None), _core.ReferenceOptions(None, {}, None)
    with pytest.raises(VacformError, match="index 345678 has species 9"):
        predictor.predict(atoms.positions, atoms.cell.array, atoms.pbc, species, options, 1)
