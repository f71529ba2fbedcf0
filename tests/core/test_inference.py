"""The fused networks, with random weights, against the reference and against their symmetries."""

import numpy as np
import pytest
import reference_geometry as reference
from ase import Atoms
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reference_networks import DeepSets, TwoHop, assert_same_sites
from scipy.spatial.transform import Rotation

import vacform


def test_rattled_crystal_matches_reference(network, model, vector_path):
    atoms = reference.build_crystal()
    sites = model.predict(atoms)
    assert sites.answered.all() and sites.energy.std() > 0.05
    assert_same_sites(sites, network.predict(atoms))


@pytest.mark.parametrize("name", reference.build_edge_case_structures())
def test_edge_case_cells_match_reference(network, vector_path, name, tmp_path):
    atoms = reference.build_edge_case_structures()[name]
    atoms.pbc = [True, False, True]
    model = vacform.load(network.rescale_for(atoms).save(tmp_path))
    assert_same_sites(model.predict(atoms, outside="keep"), network.predict(atoms))


@pytest.mark.parametrize(
    "other",
    [
        TwoHop(8, 8, 8, 8, 8),
        TwoHop(24, 40, 24, 48, 24),
        TwoHop(40, 48, 40, 56, 16),
        TwoHop(quadrupoles=True),
        TwoHop(8, 8, 8, 8, 8, octupoles=True),
        TwoHop(40, 16, 32, 8, 8, pairs=True),
        DeepSets(5, 24, 48, 40),
    ],
)
def test_other_widths_match_the_reference(other, vector_path, tmp_path):
    atoms = reference.build_crystal()
    assert_same_sites(vacform.load(other.save(tmp_path)).predict(atoms), other.predict(atoms))


def test_dense_input_is_not_truncated(network, tmp_path):
    atoms = reference.build_crystal(4)
    atoms.positions *= 0.55
    atoms.pbc = False
    model = vacform.load(network.rescale_for(atoms).save(tmp_path))
    assert_same_sites(model.predict(atoms, outside="keep"), network.predict(atoms))


def test_sites_near_unknown_species_are_unanswered(network, model, vector_path):
    atoms = reference.build_crystal(5)
    atoms.symbols[0] = "X"
    sites = model.predict(atoms, outside="keep")
    assert 0.1 < sites.answered.mean() < 0.95
    assert_same_sites(sites, network.predict(atoms))


def test_positive_domain_logit_rejects_sites(network, tmp_path):
    network.tensors["output_shift"][3] = 5
    assert not vacform.load(network.save(tmp_path)).predict(reference.build_crystal()).answered.any()


@pytest.mark.parametrize("row", range(3))
def test_output_beyond_its_limits_is_unanswered(network, tmp_path, row):
    atoms = reference.build_crystal()
    unconstrained = network.predict(atoms)
    values = (unconstrained["energy"], unconstrained["volume"], np.log(unconstrained["sigma"]))[row]
    ordered = np.sort(values)
    network.tensors["output_limits"][row] = ordered[4:6].mean(), ordered[-9:-7].mean()
    answered = vacform.load(network.save(tmp_path)).predict(atoms).answered
    assert unconstrained["answered"].all()
    np.testing.assert_array_equal(answered, (values >= ordered[5]) & (values <= ordered[-9]))


def test_network_that_overflows_is_unanswered_but_finite(network, vector_path, tmp_path):
    network.tensors = {name: tensor * 1e12 if "weight" in name else tensor for name, tensor in network.tensors.items()}
    sites = vacform.load(network.save(tmp_path)).predict(reference.build_crystal(), outside="keep")
    assert not sites.answered.any() and np.isfinite([sites.energy, sites.volume, sites.sigma]).all()


def test_coincident_and_isolated_atoms_are_unanswered_but_finite(model, vector_path):
    atoms = reference.build_crystal()
    atoms.positions[1] = atoms.positions[0]
    for structure, unusual in ((atoms, [0, 1]), (Atoms("Ni"), [0])):
        sites = model.predict(structure, outside="keep")
        assert not sites.answered[unusual].any()
        assert np.isfinite([sites.energy, sites.volume, sites.sigma]).all()


@settings(max_examples=10, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 2**32), mirror=st.sampled_from([1, -1]), distance=st.sampled_from([0, 3, 4e3, 1e6]))
def test_prediction_is_invariant_under_permutation_and_isometry(model, seed, mirror, distance):
    rng = np.random.default_rng(seed)
    atoms = reference.build_crystal()
    order, rotation = rng.permutation(len(atoms)), mirror * Rotation.from_quat(rng.normal(size=4)).as_matrix()
    moved = atoms[order]
    moved.positions = moved.positions @ rotation + rng.uniform(-distance, distance, 3)
    moved.cell = atoms.cell @ rotation
    expected = model.predict(atoms)
    assert_same_sites(
        model.predict(moved), {k: getattr(expected, k)[order] for k in ("energy", "volume", "sigma", "answered")}
    )


def test_cluster_energies_are_independent_of_distant_atoms(model):
    cluster = reference.build_crystal()
    cluster.pbc = False
    distant = cluster.copy()
    distant.positions += [9e5, -3e5, 1024]
    isolated, combined = (model.predict(atoms, outside="keep").energy for atoms in (cluster, cluster + distant))
    np.testing.assert_allclose(combined, np.tile(isolated, 2), atol=1e-4)


def test_supercell_energies_repeat_unit_cell(model):
    atoms = reference.build_crystal(1)
    np.testing.assert_allclose(
        model.predict(atoms.repeat(7)).energy, np.tile(model.predict(atoms).energy, 7**3), atol=1e-4
    )


@pytest.mark.parametrize("cutoff", ["cutoff", "shell_cutoff"])
def test_two_hop_energy_is_continuous_at_each_cutoff(cutoff, tmp_path):
    model = vacform.load(TwoHop().save(tmp_path))
    atoms = Atoms("NiFeCrCo", [[0, 0, 0], [-2.4, 0.3, 0], [0, -2.5, 0.2], [0, 0, 0]])
    energies = []
    for offset in (-1e-5, 1e-5, -0.5):
        atoms.positions[3, 0] = reference.TWO_HOP[cutoff] + offset
        energies.append(model.predict(atoms, outside="keep").energy)
    inside, outside, well_inside = energies
    assert np.abs(inside - outside).max() < 1e-5 < np.abs(inside - well_inside).max()


def test_explicit_deformation_replaces_local_strain(tmp_path):
    network, atoms = DeepSets(), reference.build_crystal()
    model = vacform.load(network.save(tmp_path))
    for deformation in (np.diag([1.1, 1, 1]), None, np.array([[1, 0.2, 0], [0, 0.9, 0], [0, 0, 1]])):
        assert_same_sites(model.predict(atoms, deformation=deformation), network.predict(atoms, deformation))
