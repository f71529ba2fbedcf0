import numpy as np
import pytest
import reference_geometry as reference
from ase import Atoms
from hypothesis import given, settings
from hypothesis import strategies as st

from vacform import VacformError
from vacform.features import neighbour_pairs


def sort_pairs(i, j, vectors):
    order = np.lexsort((vectors @ [1.0, np.pi, np.e**2], j, i))
    return np.column_stack([i, j, vectors])[order]


def assert_matches_brute_force(atoms, cutoff):
    actual = neighbour_pairs(atoms.positions, atoms.cell, atoms.pbc, cutoff)
    np.testing.assert_allclose(sort_pairs(*actual), sort_pairs(*reference.find_pairs(atoms, cutoff)), atol=1e-8)


@pytest.mark.parametrize("pbc", reference.ALL_PBC)
@pytest.mark.parametrize("name", reference.build_edge_case_structures())
def test_edge_case_cells_match_brute_force(name, pbc):
    atoms = reference.build_edge_case_structures()[name]
    atoms.pbc = pbc
    assert_matches_brute_force(atoms, 5.4)


@pytest.mark.parametrize("pbc", reference.ALL_PBC)
def test_open_directions_need_no_cell_vector(pbc):
    atoms = reference.build_edge_case_structures()["left-handed"]
    atoms.pbc = pbc
    atoms.cell = atoms.cell.array * np.array(pbc)[:, None]
    assert_matches_brute_force(atoms, 4.0)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32), pbc=st.sampled_from(reference.ALL_PBC), cutoff=st.floats(0.5, 9))
def test_random_cells_match_brute_force(seed, pbc, cutoff):
    rng = np.random.default_rng(seed)
    cell = np.diag(rng.uniform(5, 25, 3)) + rng.uniform(-2, 2, (3, 3))
    positions = rng.uniform(-1, 2, (rng.integers(1, 40), 3)) @ cell
    assert_matches_brute_force(Atoms(positions=positions, cell=cell, pbc=pbc), cutoff)


@pytest.mark.parametrize("pbc", [False, True])
def test_clusters_in_sparse_cell_match_brute_force(pbc):
    cluster = reference.build_crystal(2).positions - 3
    # Fixed-point coordinates wrap at 1024 Å, so one offset is exactly that period.
    offsets = [[0, 0, 0], [1024, 0, 0], [5e5, 7e5, 9e5], [3, 9e5, 11]]
    positions = np.concatenate([cluster + offset for offset in offsets])
    assert_matches_brute_force(Atoms(positions=positions, cell=np.eye(3) * 1e6, pbc=pbc), 5.4)


def test_skewed_cell_gives_the_pairs_of_its_reduced_cell():
    atoms = reference.build_crystal(2)
    skewed = np.array([[1, 0, 0], [300, 1, 0], [-200, 100, 1]]) @ atoms.cell.array
    actual = neighbour_pairs(atoms.positions, skewed, True, 5.4)
    np.testing.assert_allclose(sort_pairs(*actual), sort_pairs(*reference.find_pairs(atoms, 5.4)), atol=1e-6)


def test_dense_input_is_not_truncated():
    positions = np.random.default_rng(0).uniform(0, 7, (600, 3))
    assert_matches_brute_force(Atoms(positions=positions), 5.4)


def test_empty_structure_has_no_pairs():
    i, j, vectors = neighbour_pairs(np.zeros((0, 3)), np.eye(3) * 5, True, 5.4)
    assert (i.shape, j.shape, vectors.shape) == ((0,), (0,), (0, 3))


@pytest.mark.parametrize(
    ("positions", "cell", "pbc", "message"),
    [
        ([[0, 0, 0], [1, np.nan, 0]], np.eye(3) * 9, True, "index 1 is not finite"),
        ([[np.inf, 0, 0]], np.zeros((3, 3)), False, "index 0 is not finite"),
        ([[0, 0, 1e7]], np.zeros((3, 3)), False, "past the limit"),
        ([[0, 0, 0]], np.zeros((3, 3)), True, "0 Å thick"),
        ([[0, 0, 0]], np.eye(3) * 1e-3, True, "0.001 Å thick"),
        ([[0, 0, 0]], [[5, 0, 0], [0, 5, 0], [3.1, 2.7, 0]], True, "thick"),
        ([[0, 0, 0]], np.full((3, 3), np.nan), True, "must be finite"),
        (np.zeros((1_000_000, 3)), np.zeros((3, 3)), False, "too dense"),
        (np.zeros((1_000_000, 3)), np.eye(3) * 4, True, "too dense"),
        (np.zeros((1_000_000, 3)), np.eye(3), [True, True, False], "too thin"),
        ([[0, 0]], np.eye(3), False, r"shape \(atoms, 3\)"),
        ([[0, 0, 0]], [9, 9, 9], True, r"shape \(3, 3\)"),
    ],
)
def test_invalid_input_error_names_the_cause(positions, cell, pbc, message):
    with pytest.raises(VacformError, match=message):
        neighbour_pairs(positions, cell, pbc, 5.4)
