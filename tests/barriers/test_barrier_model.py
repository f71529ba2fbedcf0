"""The invariances of barrier models, on the bundled model and on BCC and FCC networks with random weights."""

import pickle

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, make_supercell
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import vacform
from vacform import VacformError
from vacform.barriers.dataset_split import compute_green_strain
from vacform.crystal.site_map import CUBIC_GROUP
from vacform.inference.model_writer import write_model
from vacform.networks.barrier_geometry import HopGeometry
from vacform.networks.barriers import STRAIN_UNIT, BarrierNetwork, HopBatch, compute_barrier

BUNDLED = "CoCrFeNi-barriers"
NINE_ELEMENTS = ["Al", "Co", "Cr", "Cu", "Fe", "Mn", "Ni", "Pd", "Ti"]  # more than the lanes of one SIMD vector
RANDOM_NETWORKS = {"bcc": ("bcc", ["Mo", "Nb", "W"], 16, 48), "nine elements": ("fcc", NINE_ELEMENTS, 48, 80)}
seeds = st.integers(0, 2**32 - 1)


def write_random_network(path, lattice, elements, *widths, card=(), tensors=()):
    torch.manual_seed(0)
    network = BarrierNetwork(HopGeometry(lattice), len(elements), *widths, 1.0)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    domain = {"lattice_constant": [3, 4], "distortion": 0.1, "largest_cluster": 8}
    domain["fraction_ranges"] = dict.fromkeys(elements, (0, 1))
    metadata = {
        "name": "random",
        "architecture": "barriers",
        "elements": elements,
        "lattice": lattice,
        "domain": domain,
    }
    write_model(
        path,
        network.export_tensors() | dict(tensors),
        metadata | {"lattice_constant": 3.5} | dict(card),
        lambda _: None,
    )
    return network


@pytest.fixture(scope="module", params=[BUNDLED, *RANDOM_NETWORKS])
def model(request, tmp_path_factory):
    if request.param == BUNDLED:
        return vacform.load(BUNDLED)
    path = tmp_path_factory.mktemp("barriers") / "random.safetensors"
    write_random_network(path, *RANDOM_NETWORKS[request.param])
    return vacform.load(path)


def build_crystal(model, seed, vacancy_count=2):
    """Return a strained alloy with vacancies near atom 0, and its random generator."""
    random = np.random.default_rng(seed)
    atoms = bulk("Ni", model.lattice, a=model.lattice_constant, cubic=True).repeat((3, 4, 4))
    atoms.symbols = random.permutation(np.resize(model.elements, len(atoms)))
    nearby = np.argsort(atoms.get_distances(0, range(len(atoms)), mic=True), kind="stable")[1:40]
    del atoms[random.choice(nearby, vacancy_count, replace=False)]
    atoms.set_cell(atoms.cell @ (np.eye(3) + random.uniform(-0.02, 0.02, (3, 3))), scale_atoms=True)
    return atoms, random


def apply_hop(atoms, site, jumper):
    """Return the crystal after a hop. The atom `jumper` then marks the vacancy."""
    after = atoms.copy()
    after.numbers[[site, jumper]] = atoms.numbers[[jumper, site]]
    return after


@given(seed=seeds)
def test_forward_and_reverse_barriers_differ_by_energy_change(model, seed):
    atoms, random = build_crystal(model, seed)
    forward = model.predict(atoms, [0])
    hop = random.integers(len(forward))
    jumper = forward.jumper[hop]
    reverse = model.predict(apply_hop(atoms, 0, jumper), [jumper], [0])
    assert reverse.energy_change[0] == pytest.approx(-forward.energy_change[hop], abs=2e-5)
    assert forward.barrier[hop] - reverse.barrier[0] == pytest.approx(forward.energy_change[hop], abs=2e-5)
    assert (forward.barrier >= np.maximum(forward.energy_change, 0)).all()


@pytest.mark.parametrize("seed", range(3))
def test_energy_changes_sum_to_zero_around_a_cycle(model, seed):
    """A vacancy that traverses a cycle of n sites n - 1 times restores every atom."""
    atoms, random = build_crystal(model, seed)
    hops = model.predict(atoms, range(len(atoms)))
    neighbours = [set(hops.jumper[hops.site == site]) for site in range(len(atoms))]
    rings = [
        (0, a, b, c) for a in neighbours[0] for b in neighbours[a] - {0} for c in (neighbours[b] & neighbours[0]) - {a}
    ]
    ring = random.choice(rings)
    changes, current = [], atoms
    for step in range(12):
        site, jumper = ring[step % 4], ring[(step + 1) % 4]
        changes.append(model.predict(current, [site], [jumper]).energy_change[0])
        current = apply_hop(current, site, jumper)
    assert (current.numbers == atoms.numbers).all()
    assert np.abs(changes).max() > 0.01
    assert sum(changes) == pytest.approx(0, abs=5e-5)


@given(seed=seeds, symmetry=st.sampled_from(list(CUBIC_GROUP)))
def test_predictions_are_invariant_under_symmetry_rotation_permutation_and_noise(model, seed, symmetry):
    atoms, random = build_crystal(model, seed)
    expected = model.predict(atoms, [0, 5])
    rotation = symmetry @ Rotation.random(None, random).as_matrix()
    order = random.permutation(len(atoms))
    moved = Atoms(
        atoms.numbers, atoms.positions @ rotation + random.uniform(-20, 20, 3), cell=atoms.cell @ rotation, pbc=True
    )
    moved.positions += random.normal(0, 0.06, (len(atoms), 3))
    new_index = np.argsort(order)
    actual = model.predict(moved[order], new_index[expected.site], new_index[expected.jumper])
    assert actual.barrier == pytest.approx(expected.barrier, abs=2e-5)
    assert actual.energy_change == pytest.approx(expected.energy_change, abs=2e-5)


def test_minimal_cell_agrees_with_skewed_supercell(model):
    atoms, _ = build_crystal(model, 0, vacancy_count=0)
    larger = make_supercell(atoms, [[2, 0, 0], [1, 1, 0], [0, 1, 2]], wrap=False)
    assert larger.positions[: len(atoms)] == pytest.approx(atoms.positions)
    small, large = (model.predict(item, [7]) for item in (atoms, larger))
    assert np.sort(small.barrier) == pytest.approx(np.sort(large.barrier), abs=2e-5)


@pytest.mark.parametrize("name", RANDOM_NETWORKS)
def test_native_kernel_agrees_with_torch(name, vector_path, tmp_path):
    network = write_random_network(tmp_path / "m", *RANDOM_NETWORKS[name])
    model, random, geometry = (
        vacform.load(tmp_path / "m"),
        np.random.default_rng(0),
        HopGeometry(RANDOM_NETWORKS[name][0]),
    )
    cube, vacancy = 3.5 * np.eye(3) + random.uniform(-0.1, 0.1, (3, 3)), len(model.elements)
    grid = random.integers(vacancy + 1, size=(19, 19, 19))
    grid[0, 0, 0], grid[tuple(model.jumps[0])] = vacancy, vacancy
    barriers, changes = (item[0] for item in model.evaluate(cube, [grid[tuple(model.stencil.T)]]))
    rotations = geometry.find_rotations(model.jumps)
    species = grid[tuple(np.moveaxis(geometry.sites @ rotations.transpose(0, 2, 1), 2, 0))]
    strain = rotations.transpose(0, 2, 1) @ compute_green_strain(cube[None], 3.5) @ rotations / STRAIN_UNIT
    with torch.no_grad():
        saddle, change = network(HopBatch(torch.tensor(species), torch.tensor(strain, dtype=torch.float32)))
    present = species[:, 1] != vacancy
    assert barriers[present] == pytest.approx(compute_barrier(saddle, change).numpy()[present], abs=2e-5)
    assert changes[present] == pytest.approx(change.numpy()[present], abs=2e-5)
    assert np.isinf(barriers[~present]).all()
    assert not changes[~present].any()


def test_dummy_atom_marks_a_vacancy(alloy):
    model, atoms = pickle.loads(pickle.dumps(vacform.load(BUNDLED))), alloy()
    expected = model.predict(atoms, [3])
    atoms.symbols[3] = "X"
    assert model.predict(atoms, [3]).barrier == pytest.approx(expected.barrier)
    assert len(expected) == 12
    assert len(model.predict(alloy(), [], [])) == 0
    with pytest.raises(VacformError, match="atom 3 is the dummy X"):
        model.predict(atoms, [4])


def stretch_cell(atoms, *stretches):
    atoms.set_cell(atoms.cell * np.array(stretches), scale_atoms=True)


def set_element(atoms, symbol, indices=slice(None)):
    atoms.symbols[indices] = symbol


def create_void(atoms):
    del atoms[np.argsort(atoms.get_distances(0, range(len(atoms)), mic=True))[1:10]]


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda atoms: stretch_cell(atoms, 1.1, 1.1, 1.1), "lattice constant of 3.89"),
        (lambda atoms: stretch_cell(atoms, 1.12, 0.94, 0.95), "distortion"),
        (lambda atoms: set_element(atoms, "Cr"), "fraction of (Cr|Ni)"),
        (lambda atoms: set_element(atoms, "Al", 9), "Al is not in the model"),
        (lambda atoms: atoms.extend(Atoms("Ni", [[1.769, 0, 0]])), "1 of 257 atoms"),
        (lambda atoms: atoms.set_pbc([True, True, False]), "periodic"),
        (create_void, "cluster of 10 vacancies"),
    ],
)
def test_out_of_domain_structures_are_rejected(alloy, modify, message):
    atoms = alloy(4)
    modify(atoms)
    with pytest.raises(VacformError, match=message):
        vacform.load(BUNDLED).predict(atoms, [0])


def test_wrong_structure_type_and_small_cell_are_rejected(alloy):
    for atoms, message in ((bulk("Ni", "bcc", a=2.8, cubic=True).repeat(4), "(?i)fcc"), (alloy(2), "Repeat the cell")):
        with pytest.raises(VacformError, match=message):
            vacform.load(BUNDLED).predict(atoms, [0])


@pytest.mark.parametrize(
    ("sites", "jumpers", "message"),
    [
        ([0], [0], "whose nearest neighbours are 1, 2, 3"),
        ([0, 1], [1], "equal lengths, not 2 and 1"),
        ([108], None, "from 0 to 107, not 108"),
        ([0], [-1], "`jumpers` must be from 0 to 107, not -1"),
        ([0.5], None, "list of atom indices"),
        (["Ni"], None, "list of atom indices"),
    ],
)
def test_invalid_hop_arguments_are_rejected(alloy, sites, jumpers, message):
    with pytest.raises(VacformError, match=message):
        vacform.load(BUNDLED).predict(alloy(), sites, jumpers)


@pytest.mark.parametrize(
    ("card", "tensors", "message"),
    [
        ({"lattice": "fcc"}, {}, "site.radial"),
        ({"lattice_constant": 0}, {}, "lattice_constant"),
        ({"domain": {}}, {}, "lattice_constant"),
        ({}, {"saddle.tilt": np.full(1, np.nan, np.float32)}, "not finite"),
        ({}, {"site.hidden": np.zeros((24, 32), np.float32)}, "multiple of 16"),
        ({}, {"unused": np.zeros(1, np.float32)}, "does not use"),
        ({}, {"saddle.window": np.full(HopGeometry("bcc").window.shape, 0.5, np.float32)}, "not a lattice site"),
    ],
)
def test_invalid_model_files_are_rejected(tmp_path, card, tensors, message):
    write_random_network(tmp_path / "m", *RANDOM_NETWORKS["bcc"], card=card, tensors=tensors)
    with pytest.raises(VacformError, match=message):
        vacform.load(tmp_path / "m")


def test_vacancy_interfaces_reject_a_barrier_model(alloy, cli, tmp_path):
    atoms = alloy()
    atoms.write(tmp_path / "in.extxyz", parallel=False)
    assert "barriers" in cli("predict", tmp_path / "in.extxyz", "-o", tmp_path / "o.extxyz", "-m", BUNDLED, fails=True)
    for call in (
        lambda: vacform.VacancyCalculator(BUNDLED).get_property("vacancy_formation_energies", atoms),
        lambda: vacform.load(BUNDLED, backend="torch"),
    ):
        with pytest.raises(VacformError, match="vacancy formation"):
            call()
