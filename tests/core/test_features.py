import numpy as np
import pytest
import reference_geometry as reference
from reference_geometry import DEEPSETS, TWO_HOP

from vacform import VacformError
from vacform.features import FeatureBuilder, deepsets_features, periodic_images, two_hop_features

BASIS, SHELL_BASIS = reference.make_radial_basis(41, 10), reference.make_radial_basis(21, 4)
pytestmark = pytest.mark.usefixtures("vector_path")


def build_structures():
    with_helium = reference.build_crystal(4)
    with_helium.symbols[7] = "He"
    unusual = reference.build_edge_case_structures()["left-handed"]
    unusual.pbc = [True, False, True]
    return {"rattled": reference.build_crystal(), "helium": with_helium, "odd": unusual}


def get_geometry_arguments(atoms):
    return atoms.positions, atoms.cell, atoms.pbc, reference.get_species(atoms)


@pytest.mark.parametrize("degree", [2, 3])
@pytest.mark.parametrize("name", build_structures())
def test_two_hop_features_match_brute_force(name, degree):
    atoms, geometry = build_structures()[name], TWO_HOP | {"degree": degree}
    actual = two_hop_features(
        *get_geometry_arguments(atoms), n_species=4, geometry=geometry, basis=BASIS, shell_basis=SHELL_BASIS
    )
    bonds = reference.Bonds(atoms, TWO_HOP)
    np.testing.assert_allclose(actual["moments"], reference.compute_moments(bonds, geometry, BASIS), atol=1e-5)
    np.testing.assert_array_equal(actual["inside"], bonds.inside)

    radial = reference.interpolate(SHELL_BASIS, bonds.lengths, TWO_HOP["closest"], TWO_HOP["shell_cutoff"])
    expected = np.column_stack([bonds.j, bonds.directions, radial])
    rows = np.dstack([actual["shell_index"], actual["shell_direction"], actual["shell_radial"]])
    assert rows.shape[1] == np.bincount(bonds.i[bonds.shell]).max()
    for site, row in enumerate(rows):
        shell = expected[bonds.shell & (bonds.i == site)]
        filled, padding = row[: len(shell)], row[len(shell) :]
        np.testing.assert_allclose(filled[filled.sum(1).argsort()], shell[shell.sum(1).argsort()], atol=1e-5)
        assert (padding[:, 0] == site).all() and not padding[:, 1:].any()


@pytest.mark.parametrize("name", build_structures())
def test_deepsets_features_match_brute_force(name):
    atoms = build_structures()[name]
    sites = [20, 3, 7, 3]
    actual = deepsets_features(*get_geometry_arguments(atoms), geometry=DEEPSETS, sites=sites)
    bonds = reference.Bonds(atoms, DEEPSETS)
    np.testing.assert_array_equal(actual["inside"], bonds.inside[sites])
    for row, site in enumerate(sites):
        species, features, invariants = reference.compute_deepsets_site(bonds, DEEPSETS, site)
        count = len(species)
        order = actual["neighbour_features"][row, :count, 0].argsort()
        np.testing.assert_array_equal(actual["neighbour_species"][row, order], species)
        np.testing.assert_allclose(actual["neighbour_features"][row, order], features, atol=3e-6)
        np.testing.assert_allclose(actual["invariants"][row], invariants, rtol=1e-5)
        assert (actual["neighbour_species"][row, count:] == -1).all()
        assert not actual["neighbour_features"][row, count:].any()


def test_angles_stay_precise_between_collinear_neighbours():
    atoms = reference.build_crystal(rattle=0)
    atoms.rotate(37, [1, 2, 3], rotate_cell=True)
    angles = deepsets_features(*get_geometry_arguments(atoms), geometry=DEEPSETS)["neighbour_features"][..., 1]
    # Each neighbour has an opposite: 20 pairs sum to π each, and one is π.
    np.testing.assert_allclose(angles, np.pi * 21 / 41, atol=2e-6)


def test_local_strain_has_the_invariants_of_the_deformation():
    deformation = np.array([[1.04, 0.03, 0], [0, 0.97, -0.02], [0.01, 0, 1.0]])
    geometry = DEEPSETS | {"strain_norm": 2 * 3.538**2}
    expected = np.tile(reference.compute_invariants(deformation.T @ deformation), (108, 1))
    atoms = reference.build_crystal(rattle=0)
    explicit = deepsets_features(*get_geometry_arguments(atoms), geometry=geometry, deformation=deformation)
    atoms.set_cell(atoms.cell @ deformation.T, scale_atoms=True)
    local = deepsets_features(*get_geometry_arguments(atoms), geometry=geometry)
    np.testing.assert_allclose(explicit["invariants"], expected, rtol=1e-6)
    np.testing.assert_allclose(local["invariants"], expected, rtol=1e-5)


def test_batched_rows_match_threaded_rows_and_stay_valid():
    atoms = reference.build_crystal(6)
    positions, owner = periodic_images(atoms.positions, atoms.cell, atoms.pbc, TWO_HOP["cutoff"])
    builder = FeatureBuilder("two-hop", TWO_HOP, 4, basis=BASIS, shell_basis=SHELL_BASIS)
    builder.bin(positions, reference.get_species(atoms)[owner], len(atoms), threads=3)
    all_rows = builder.compute_rows(np.arange(len(atoms)), threads=3)["moments"]
    batches = [builder.compute_rows(sites)["moments"] for sites in np.array_split(np.arange(len(atoms)), 5)]
    np.testing.assert_array_equal(np.concatenate(batches), all_rows)


def test_invalid_request_error_names_the_cause():
    atoms = reference.build_crystal(2)
    with pytest.raises(VacformError, match="site 32 does not exist"):
        deepsets_features(*get_geometry_arguments(atoms), geometry=DEEPSETS, sites=[32])
    with pytest.raises(VacformError, match="lacks the entry 'strain_neighbours'"):
        deepsets_features(*get_geometry_arguments(atoms), geometry=TWO_HOP)
    with pytest.raises(VacformError, match="positive determinant"):
        deepsets_features(*get_geometry_arguments(atoms), geometry=DEEPSETS, deformation=np.zeros((3, 3)))
    with pytest.raises(VacformError, match="must be from 0 to 1"):
        two_hop_features(
            *get_geometry_arguments(atoms), n_species=2, geometry=TWO_HOP, basis=BASIS, shell_basis=SHELL_BASIS
        )
    with pytest.raises(VacformError, match="last row of 'basis' must be zero"):
        two_hop_features(
            *get_geometry_arguments(atoms), n_species=4, geometry=TWO_HOP, basis=BASIS + 1, shell_basis=SHELL_BASIS
        )
    with pytest.raises(VacformError, match="no atoms have been binned"):
        FeatureBuilder("deepsets", DEEPSETS, 4).compute_rows([0])
