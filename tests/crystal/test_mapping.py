"""The mapping of atoms to FCC and BCC sites."""

import pickle

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, make_supercell
from ase.geometry import minkowski_reduce
from scipy.spatial.transform import Rotation

from vacform import VacformError
from vacform.crystal.site_map import VACANT, get_offsets_through_shell, get_shell_offsets, map_to_lattice

LATTICE_CONSTANT = 3.5


def build_cubic_cell(lattice="fcc", repeat=4):
    return bulk("Ni", lattice, a=LATTICE_CONSTANT, cubic=True).repeat(repeat)


def compute_periodic_distance(mapping, vectors):
    """Return each vector's distance from the nearest period of the cell."""
    cell = minkowski_reduce(mapping.cell)[0]
    fractions = vectors @ np.linalg.inv(cell)
    return np.linalg.norm((fractions - np.rint(fractions)) @ cell, axis=-1)


@pytest.mark.parametrize("lattice", ["fcc", "bcc"])
@pytest.mark.parametrize("seed", range(60))
def test_mapping_handles_any_supercell_orientation_strain_order_and_noise(lattice, seed):
    random = np.random.default_rng(seed)
    max_entry, matrix = 1 + seed % 6, np.zeros((3, 3))
    while abs(np.linalg.det(matrix)) < 0.5:
        matrix = random.integers(-max_entry, max_entry + 1, (3, 3))
    atoms = make_supercell(bulk("Ni", lattice, a=LATTICE_CONSTANT), matrix * int(np.sign(np.linalg.det(matrix))))
    site_count = len(atoms)
    deformation = Rotation.random(random_state=seed).as_matrix() @ (np.eye(3) + random.uniform(-0.05, 0.05, (3, 3)))
    atoms.set_cell(atoms.cell @ deformation.T, scale_atoms=True)
    atoms.set_cell(atoms.cell[:][random.permutation(3)])
    atoms = atoms[random.permutation(site_count)[site_count // 12 :]]
    atoms.positions += random.uniform(-30, 30, 3) + random.normal(0, 0.12, (len(atoms), 3))

    mapping = map_to_lattice(atoms, lattice)
    assert (len(mapping), len(mapping.vacant_sites)) == (site_count, site_count // 12)
    assert mapping.cell == pytest.approx(atoms.cell[:])
    assert compute_periodic_distance(mapping, mapping.get_positions(mapping.site_of_atom) - atoms.positions).max() < 0.7
    rotation = np.linalg.inv(deformation) @ mapping.compute_deformation(LATTICE_CONSTANT)  # one of the cube's rotations
    assert rotation == pytest.approx(np.rint(rotation), abs=1e-9) and rotation @ rotation.T == pytest.approx(
        np.eye(3), abs=1e-9
    )

    offsets, positions = get_offsets_through_shell(lattice, 5), mapping.get_positions()
    neighbours = mapping.get_neighbours(np.arange(site_count), offsets)
    assert (
        compute_periodic_distance(mapping, positions[neighbours] - positions[:, None] - offsets @ mapping.axes).max()
        < 1e-8
    )
    assert (mapping.get_neighbours([0], mapping.get_offsets(np.arange(site_count)))[0] == np.arange(site_count)).all()


@pytest.mark.parametrize("lattice", ["fcc", "bcc"])
@pytest.mark.parametrize("repeat", [1, 2, (1, 1, 700), 14])
def test_aligned_cells_keep_their_axes(lattice, repeat):
    atoms = build_cubic_cell(lattice, repeat)
    atoms.set_cell(atoms.cell[:] * [0.9, 1, 1.03], scale_atoms=True)
    atoms.rattle(0.15, seed=1)
    mapping = pickle.loads(pickle.dumps(map_to_lattice(atoms)))
    assert (mapping.lattice, len(mapping)) == (lattice, len(atoms))
    assert mapping.compute_deformation(LATTICE_CONSTANT) == pytest.approx(np.diag([0.9, 1, 1.03]))
    assert mapping.compute_strain(LATTICE_CONSTANT) == pytest.approx(np.diag([0.81 - 1, 0, 1.0609 - 1]) / 2)


def test_shell_sizes_and_occupancy():
    assert [len(get_shell_offsets("fcc", n)) for n in range(1, 7)] == [12, 6, 24, 12, 24, 8]
    assert [len(get_shell_offsets("bcc", n)) for n in range(1, 7)] == [8, 6, 12, 24, 8, 6]
    mapping = map_to_lattice(build_cubic_cell(repeat=1)[:3])
    assert mapping.build_occupancy([2, 0, 1])[[*mapping.site_of_atom, *mapping.vacant_sites]].tolist() == [
        2,
        0,
        1,
        VACANT,
    ]
    with pytest.raises(VacformError, match="not a vector of the fcc lattice"):
        mapping.get_neighbours([0], [[1, 1, 1]])
    with pytest.raises(VacformError, match="from 0 to 3, not 4"):
        mapping.get_positions([4])


def build_melt():
    atoms = build_cubic_cell()
    atoms.rattle(1.0, seed=1)
    return atoms


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (build_cubic_cell("bcc"), "is on the bcc lattice, but must be on fcc"),
        (bulk("Co", "hcp").repeat(4), "as in HCP"),
        (bulk("Si").repeat(3), "not on an FCC or BCC lattice"),
        (bulk("Po", "sc", a=3).repeat(3), "another lattice"),
        (build_melt(), "a melt"),
        (fcc111("Ni", (4, 4, 11), a=LATTICE_CONSTANT, periodic=True), "faults, dislocations"),
        (build_cubic_cell() + Atoms("Ni", [[LATTICE_CONSTANT / 2, 0, 0]]), "1 of 257 atoms, the first at index 256"),
        (build_cubic_cell() + Atoms("Ni", [[4 * LATTICE_CONSTANT, 0, 0]]), "indices 0 and 256 share one lattice site"),
        (build_cubic_cell()[:160], "no vacuum"),
        (fcc111("Ni", (3, 3, 3), vacuum=5), "open along vector 2"),
        (build_cubic_cell()[:0], "no atoms"),
        (build_cubic_cell() + Atoms("Ni", [[np.nan, 0, 0]]), "not finite"),
        (Atoms("Ni", pbc=True), "thick in a periodic direction"),
    ],
)
def test_off_lattice_structures_are_rejected(atoms, message):
    with pytest.raises(VacformError, match=message):
        map_to_lattice(atoms, "fcc")
