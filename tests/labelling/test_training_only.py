"""Groups whose labels are used only for training: distilled and rough labels."""

import numpy as np
import pytest

from vacform import VacformError
from vacform.labelling import label, read_recipe

STRAINED = {"random_strains": {"count": 1, "uniaxial": 0.04}, "sites": 16}


def test_distilled_labels_approximate_relaxations_and_are_training_only(write_recipe, tmp_path):
    exact = label(write_recipe(STRAINED), tmp_path / "exact", progress=False)
    distilled = label(
        write_recipe(STRAINED | {"count": 3, "labels_from": "CoCrFeNi"}), tmp_path / "distilled", progress=False
    )
    actual, expected = distilled.read_states((0, 0))[0], exact.read_states((0, 0))[0]
    np.testing.assert_array_equal(actual.labelled, expected.labelled)
    assert np.nanmean(np.abs(actual.energy - expected.energy)) < 0.1 * np.nanstd(expected.energy)
    assert len(distilled.read_states((0, 0))) == 2
    assert distilled.split_cells(1) == {"train": distilled.cells(), "validation": [], "test": [], "all": []}


def test_rough_labels_approximate_exact_labels_and_are_training_only(write_recipe, tmp_path):
    larger = {"lattice": "fcc", "lattice_constant": 3.54, "repeat": 4}
    exact = label(write_recipe(STRAINED), tmp_path / "exact", progress=False)
    recipe = write_recipe(STRAINED | {"count": 3, "rough": {"repeat": 3, "force_tolerance": 0.5}}, crystal=larger)
    rough = label(recipe, tmp_path / "rough", progress=False)
    actual, expected = rough.read_states((0, 0))[0], exact.read_states((0, 0))[0]
    np.testing.assert_array_equal(actual.species, expected.species)
    assert 1e-5 < np.nanmean(np.abs(actual.energy - expected.energy)) < 0.005
    assert rough.split_cells(1) == {"train": rough.cells(), "validation": [], "test": [], "all": []}


def test_defective_host_supports_rough_labels(write_recipe, tmp_path):
    host = {"host": "vacancies", "count": 1, "sites": 8, "temperatures_K": []}
    exact = label(write_recipe(host), tmp_path / "exact", progress=False)
    rough = label(write_recipe(host | {"rough": {"force_tolerance": 0.3}}), tmp_path / "rough", progress=False)
    assert 1e-5 < np.nanmean(np.abs(rough.read_states((0, 0))[0].energy - exact.read_states((0, 0))[0].energy)) < 0.01
    assert rough.split_cells(1)["all"] == []


def test_each_cell_draws_independent_subset_of_strain_grid(write_recipe, tmp_path):
    shears = [0.01, 0.02, 0.03, 0.04, 0.05]
    cells = {"count": 4, "labels_from": "CoCrFeNi", "strain_grid": {"shear": shears, "count": 2}}
    data = label(write_recipe(cells), tmp_path / "data", progress=False)
    drawn = {tuple(state.deformation[0, 1].round(6) for state in data.read_states(cell)) for cell in data.cells()}
    assert len(drawn) > 1
    for unstrained, first, second in drawn:
        assert unstrained == 0
        assert shears.index(first) < shears.index(second)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"labels_from": "CoCrFeMnNi"}, "trained on labels of this recipe's potential"),
        ({"labels_from": "MoNbW"}, "a model for Co, Cr, Fe, Ni"),
        ({"labels_from": "CoCrFeNi", "host": "faults"}, "for perfect alloys"),
        ({"rough": {"repeat": 3}, "host": "faults"}, "for perfect alloys"),
        ({"rough": {"repeat": 2}}, "9 Å"),
        ({"rough": {"tolerance": 0.5}}, "unknown key `tolerance`"),
        ({"rough": {}}, "`repeat`, `force_tolerance` or both"),
        ({"rough": True}, "table"),
    ],
)
def test_invalid_training_only_group_is_rejected(write_recipe, cells, message):
    with pytest.raises(VacformError, match=message):
        read_recipe(write_recipe(cells))
