"""Labels from cut-outs, against relaxations of the whole frame."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from hypothesis import given
from hypothesis import strategies as st

from vacform.errors import VacformError
from vacform.features import neighbour_pairs
from vacform.labelling import compute_removal_energies
from vacform.labelling.cutout import CutoutLabeller
from vacform.labelling.engine import Engine
from vacform.labelling.input_structures import prepare_frame
from vacform.labelling.model_potential import read_named_potential
from vacform.labelling.regions import get_species
from vacform.labelling.spheres import SphereFinder

FARKAS = {"pair_style": "eam/alloy", "pair_coeff": "* * FeNiCrCoCu-heafixed.setfl Fe Ni Cr Co"}


def relax_frame(engine, atoms):
    species = get_species(atoms, engine.elements)
    return atoms.cell.array, engine.minimise_positions(atoms.cell.array, atoms.positions, species, 0.01), species


def relax_whole_frame(engine, frame, site):
    """Returns the removal energy from LAMMPS's minimiser, with the atom deleted."""
    energies = []
    for kept in (slice(None), np.arange(len(frame[2])) != site):
        positions = engine.minimise_positions(frame[0], frame[1][kept], frame[2][kept], 0.01)
        energies.append(engine.evaluate_forces(positions).energy)
    return energies[1] - energies[0]


@pytest.mark.parametrize("lattice_constant", [3.538, 3.42])
def test_crystal_labels_match_whole_frame_relaxation(engine, alloy, lattice_constant):
    frame = relax_frame(engine, alloy(8, a=lattice_constant))
    energies, stabilities = CutoutLabeller(engine, *frame).label_sites([0, 777, 2047])
    assert energies == pytest.approx([relax_whole_frame(engine, frame, site) for site in (0, 777, 2047)], abs=0.003)
    assert (stabilities == 1).all()


@pytest.mark.parametrize(
    ("pair_style", "pair_coeff", "atoms"),
    [
        ("adp", "* * W_Mo_Nb.adp.alloy Mo W", bulk("W", a=3.16, cubic=True).repeat(8)),
        ("meam", "* * library.meam Co Ni Cr Fe Mn CoNiCrFeMn.meam Fe Ni", bulk("Ni", a=3.56, cubic=True).repeat(6)),
    ],
    ids=["adp", "meam"],
)
def test_other_pair_styles_match_whole_frame_relaxation(require_potential, pair_style, pair_coeff, atoms):
    require_potential(pair_coeff.split()[-3])
    with Engine(read_named_potential(pair_style, pair_coeff, ())) as engine:
        atoms.symbols = np.random.default_rng(0).choice(engine.elements, len(atoms))
        frame = relax_frame(engine, atoms)
        label = CutoutLabeller(engine, *frame).label_site(5)
        assert label.stability == 1
        assert label.removal_energy == pytest.approx(relax_whole_frame(engine, frame, 5), abs=0.005)


def test_label_is_independent_of_order_tiling_and_orientation(engine, alloy):
    cell_matrix, positions, species = relax_frame(engine, alloy(3))
    labeller = CutoutLabeller(engine, cell_matrix, positions, species)
    expected = labeller.label_sites([1, 50, 9])[0]
    engine.load_cell(cell_matrix, positions, species)
    np.testing.assert_array_equal(labeller.label_sites([9, 50, 1])[0], expected[::-1])
    tiled = Atoms(positions=positions + 123.4, cell=cell_matrix).repeat((3, 1, 2))
    tiled.rotate(31, (1, 2, 3), rotate_cell=True)
    skewed_cell = np.array([[1, 0, 0], [5, 1, 0], [-2, 3, 1]]) @ tiled.cell.array
    labeller = CutoutLabeller(engine, skewed_cell, tiled.positions, np.tile(species, 6))
    assert labeller.label_sites([1, 50, 9])[0] == pytest.approx(expected, abs=1e-3)


def test_vacancy_that_recombines_with_interstitial_is_unstable(engine, alloy):
    atoms = alloy(6)
    atoms.append(atoms[0])
    atoms.positions[[0, -1], 0] = 1.1, -1.1
    frame = relax_frame(engine, atoms)
    sphere = SphereFinder(*frame[:2]).find_sphere(0, 20.0)
    near, far = sphere.atoms[2], sphere.atoms[sphere.count_atoms(16.0)]
    energies, stabilities = CutoutLabeller(engine, *frame).label_sites([near, far])
    assert list(stabilities) == [0, 1] and energies[0] < energies[1] - 3
    assert energies[0] == pytest.approx(relax_whole_frame(engine, frame, near), abs=0.15)


def test_open_hot_frame_is_quenched_before_labelling(engine):
    slab = fcc111("Ni", (10, 10, 8), a=3.52, orthogonal=True)  # it has no third cell vector
    frame = relax_frame(engine, prepare_frame(slab, "the slab", engine.elements))
    slab.rattle(0.08, seed=1)
    energies, stabilities = compute_removal_energies(slab, [799, 350], **FARKAS)
    assert energies == pytest.approx([relax_whole_frame(engine, frame, site) for site in (799, 350)], abs=0.004)
    assert energies[0] < energies[1] - 0.3 and (stabilities == 1).all()


def test_large_frame_is_quenched_only_where_it_is_hot(engine, alloy):
    atoms = alloy(4)
    atoms.positions = relax_frame(engine, atoms)[1]
    expected = compute_removal_energies(atoms, [7], **FARKAS)[0][0]
    atoms = atoms.repeat(6)
    is_hot = atoms.positions[:, 0] > 42
    atoms.positions[is_hot] += np.random.default_rng(0).normal(0, 0.08, (is_hot.sum(), 3))
    sites = 7 + 256 * 36 * np.array([1, 4])
    assert list(is_hot[sites]) == [False, True]
    assert compute_removal_energies(atoms, sites, **FARKAS)[0] == pytest.approx([expected] * 2, abs=0.003)


@pytest.mark.parametrize("sites", [[-1], [108], [0.5], [[0]], 3])
def test_invalid_sites_are_rejected(alloy, sites):
    with pytest.raises(VacformError, match="sites must be a list of atom indices from 0 to 107"):
        compute_removal_energies(alloy(), sites, **FARKAS)


@given(st.integers(0, 2**31), st.lists(st.booleans(), min_size=3, max_size=3))
def test_sphere_matches_neighbour_list(seed, pbc):
    random = np.random.default_rng(seed)
    cell_matrix = np.diag(random.uniform(5, 15, 3)) + np.tril(random.uniform(-12, 12, (3, 3)), -1)
    positions = random.uniform(-1, 2, (30, 3)) @ cell_matrix
    sphere = SphereFinder(cell_matrix, positions, pbc).find_sphere(4, 9.0)
    first, second, vectors = neighbour_pairs(positions, cell_matrix, pbc, 9.0)
    assert sphere.atoms[0] == 4 and sorted(sphere.atoms[1:]) == sorted(second[first == 4])
    np.testing.assert_allclose(np.sort(sphere.vectors[1:], axis=0), np.sort(vectors[first == 4], axis=0), atol=1e-9)
