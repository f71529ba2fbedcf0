"""Adaptive common neighbour analysis of perfect, open and hot crystals."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from vacform.crystal.structure_types import (
    BCC,
    FCC,
    HCP,
    OTHER,
    classify_structure_types,
    classify_thermal_structure_types,
)


def classify_atoms(atoms, function=classify_structure_types, **options):
    return function(atoms.positions, atoms.cell.array, atoms.pbc, **options)


@pytest.mark.parametrize(("element", "expected"), [("Ni", FCC), ("Co", HCP), ("Mo", BCC)])
@pytest.mark.parametrize("repeats", [1, 3])
def test_perfect_crystal_has_its_structure_type(element, expected, repeats):
    atoms = bulk(element).repeat(repeats)
    assert (classify_atoms(atoms) == expected).all()
    assert (classify_atoms(atoms, classify_thermal_structure_types) == expected).all()


def test_open_faces_are_other_across_chunks(alloy):
    atoms = alloy(9)
    atoms.pbc = [True, True, False]
    heights = atoms.positions[:, 2]
    expected = np.where((heights == heights.min()) | (heights == heights.max()), OTHER, FCC)
    np.testing.assert_array_equal(classify_atoms(atoms), expected)
    sites = np.random.default_rng(0).permutation(len(atoms))[:50]
    np.testing.assert_array_equal(classify_atoms(atoms, sites=sites), expected[sites])


@pytest.mark.parametrize("atoms", [Atoms(), Atoms("Ni"), Atoms("Ni2")], ids=["empty", "single", "coincident"])
def test_cluster_without_neighbours_is_other(atoms):
    assert classify_atoms(atoms, classify_thermal_structure_types).tolist() == [OTHER] * len(atoms)


def test_smoothing_recovers_hot_crystal_and_keeps_vacancy(alloy):
    cold, hot = alloy(6), alloy(6, rattle=0.13)
    del cold[0], hot[0]
    is_defect = classify_atoms(cold) == OTHER
    plain, smoothed = classify_atoms(hot), classify_atoms(hot, classify_thermal_structure_types)
    assert is_defect.sum() == 12 and (smoothed[is_defect] == OTHER).all()
    assert (smoothed[~is_defect] != FCC).mean() < 0.015 < 0.04 < (plain[~is_defect] != FCC).mean()
