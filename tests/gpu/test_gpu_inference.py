"""The GPU kernels of the two-hop network against the CPU's."""

import numpy as np
import pytest
import reference_geometry as reference
from ase import Atoms
from ase.build import bulk
from reference_networks import REMOVAL_NAMES, DeepSets, RemovalTwoHop, TwoHop, assert_same_sites

import vacform
from vacform import VacformError, _core
from vacform.features import periodic_images


@pytest.fixture
def model(tmp_path):
    return vacform.load(TwoHop().save(tmp_path))


def build_structures():
    with_unknown, dense, coincident, scattered = (reference.build_crystal(n) for n in (5, 4, 3, 3))
    with_unknown.symbols[0] = "X"
    dense.set_cell(dense.cell * 0.6, scale_atoms=True)  # overflows the neighbour lists
    coincident.positions[1] = coincident.positions[0]
    scattered += scattered
    scattered.positions[108:] += [5e5, 1024, 7e5]  # the bins go in a hash table
    scattered.cell = np.eye(3) * 1e6
    named = {"rattled": reference.build_crystal(7), "unknown": with_unknown, "dense": dense, "coincident": coincident}
    return named | {"scattered": scattered, "isolated": Atoms("Ni"), "empty": Atoms()}


def assert_matches_cpu(model, atoms, device, **options):
    actual = model.predict(atoms, outside="keep", device=device, **options)
    assert_same_sites(actual, model.predict(atoms, outside="keep"))


@pytest.mark.parametrize("name", build_structures())
def test_structures_match_the_cpu(model, device, name, tmp_path):
    atoms = build_structures()[name]
    if name == "dense":
        model = vacform.load(TwoHop().rescale_for(atoms).save(tmp_path))
    assert_matches_cpu(model, atoms, device, threads=3)


@pytest.mark.parametrize("name", reference.build_edge_case_structures())
def test_edge_case_cells_match_the_cpu(device, name, tmp_path):
    atoms, network = reference.build_edge_case_structures()[name], TwoHop()
    for atoms.pbc in reference.ALL_PBC:
        assert_matches_cpu(vacform.load(network.rescale_for(atoms).save(tmp_path)), atoms, device)


@pytest.mark.parametrize(
    "network",
    [
        TwoHop(8, 8, 8, 8, 8),
        TwoHop(40, 48, 40, 56, 16),
        TwoHop(*[128] * 5),
        TwoHop(56, 24, 24, 8, 120),
        TwoHop(quadrupoles=True),
        TwoHop(8, octupoles=True),
        TwoHop(24, pairs=True),
        TwoHop(40, quadrupoles=True, octupoles=True, pairs=True),
    ],
)
def test_other_widths_match_the_cpu(network, device, tmp_path):
    assert_matches_cpu(vacform.load(network.save(tmp_path)), reference.build_crystal(), device)


@pytest.mark.parametrize("network", [RemovalTwoHop(), RemovalTwoHop(8, 8, 8, 8, 8), RemovalTwoHop(24, pairs=True)])
def test_removal_outputs_match_the_reference(network, device, tmp_path):
    model, atoms = vacform.load(network.save(tmp_path)), reference.build_crystal()
    assert_same_sites(model.predict(atoms, device=device), network.predict_sample(atoms), names=REMOVAL_NAMES)
    assert_same_sites(model.predict(atoms, device=device, reference="local"), network.predict(atoms))
    for name in "unknown", "isolated", "empty":
        assert_matches_cpu(model, build_structures()[name], device)


def test_bundled_models_match_the_cpu(device):
    models = [model for model in map(vacform.load, vacform.shipped_models()) if model.architecture == "two-hop"]
    assert len(models) >= 3
    random = np.random.default_rng(0)
    for model in models:
        lattice, spacing = model.card["domain"]["lattice"], model.card["domain"]["spacing"]
        atoms = bulk("Ni", lattice, a=spacing * {"fcc": 2**0.5, "bcc": 2 / 3**0.5}[lattice], cubic=True).repeat(5)
        atoms.symbols = random.permutation(np.resize(model.elements, len(atoms)))
        atoms.positions += random.normal(0, 0.08, (len(atoms), 3))
        del atoms[7]
        assert model.predict(atoms, device=device).answered.mean() > 0.5, model.name
        assert_matches_cpu(model, atoms, device)


def test_results_are_bit_identical_with_reused_workspace(model, device):
    atoms = reference.build_crystal(4)
    first = model.predict(atoms, device=device).energy
    for other in build_structures().values():
        model.predict(other, device=device)
    np.testing.assert_array_equal(model.predict(atoms, device=device).energy, first)


@pytest.mark.parametrize("second_device", ["same", "cpu"])
def test_ranks_that_exchange_messages_match_one_process(model, device, second_device):
    """The plugin's call sequence: slabs of owned atoms, one of them empty, with a ghost cutoff larger than needed."""
    atoms = reference.build_crystal(5)
    atoms.symbols[3] = "X"
    positions, owner = periodic_images(atoms.positions, atoms.cell, atoms.pbc, model.cutoff + 2)
    species, x = reference.get_species(atoms)[owner], positions[:, 0]
    is_image = np.arange(len(owner)) >= len(atoms)
    ranks = []
    for low, high, rank_device in (
        (0, 7, device),
        (7, 7, device),
        (7, 18, device if second_device == "same" else "cpu"),
    ):
        is_owned = ~is_image & (x >= low) & (x < high)
        owned, ghosts = np.flatnonzero(is_owned), np.flatnonzero(~is_owned & (x > low - 7.4) & (x < high + 7.4))
        evaluator, local = _core.Evaluator(model.core, rank_device), np.concatenate([owned, ghosts])
        evaluator.embed(positions[local], species[local], len(owned), 1)
        ranks.append((evaluator, owned, ghosts))

    packed = np.concatenate([evaluator.pack(np.arange(len(owned))) for evaluator, owned, _ in ranks])
    messages = packed[np.argsort(np.concatenate([owned for _, owned, _ in ranks]))]
    sites = np.empty(len(atoms), dtype=_core.SITE)
    for evaluator, owned, ghosts in ranks:
        for part in np.array_split(np.arange(len(ghosts)), 3):
            evaluator.unpack(len(owned) + part[0], messages[owner[ghosts[part]]])
        # LAMMPS forwards ghosts that are already filled, and may send an atom more than once.
        repeated = np.tile(np.arange(len(ghosts)), 2)
        np.testing.assert_array_equal(evaluator.pack(len(owned) + repeated), messages[owner[ghosts[repeated]]])
        sites[owned] = evaluator.read_out(1)
    assert_same_sites(sites, model.predict(atoms, outside="keep"))


def test_positions_may_be_on_the_device(model, device, to_device):
    atoms = reference.build_crystal()
    moved = reference.build_crystal(rattle=0.1)
    positions = to_device(np.concatenate([atoms.positions, moved.positions]))[108:]
    assert_same_sites(model.predict(atoms, positions=positions, device=device), model.predict(moved))
    for invalid in (positions.float(), positions.T.contiguous().T, positions[:, :2]):
        with pytest.raises(VacformError, match="contiguous float64"):
            model.predict(atoms, positions=invalid, device=device)


def test_invalid_atoms_are_rejected_as_on_the_cpu(model, device):
    atoms = reference.build_crystal()
    atoms.positions[[40, 90], 1] = np.nan
    with pytest.raises(VacformError, match="index 40 is not finite"):
        model.predict(atoms, device=device)
    with pytest.raises(VacformError, match="too dense"):
        model.predict(Atoms("Ni5000"), device=device)
    assert_matches_cpu(model, reference.build_crystal(), device)


@pytest.mark.parametrize("on_cpu", [False, True])
def test_stages_reject_invalid_indices_and_order(model, device, on_cpu):
    evaluator = _core.Evaluator(model.core, "cpu" if on_cpu else device)
    positions = reference.build_crystal(1).positions
    evaluator.embed(positions, [0, 1, 2, 3], 2, 1)
    with pytest.raises(VacformError, match="cannot pack atom 4"):
        evaluator.pack([4])
    with pytest.raises(VacformError, match="the ghosts are 2 to 3"):
        evaluator.unpack(3, evaluator.pack([0, 1]))
    with pytest.raises(VacformError, match="index 3 has species 4"):
        evaluator.embed(positions, [0, 1, 2, 4], 2, 1)
    with pytest.raises(VacformError, match="embed must succeed first"):
        evaluator.read_out(1)


def test_invalid_index_and_unsupported_architecture_raise(model, device, tmp_path):
    atoms = reference.build_crystal()
    with pytest.raises(VacformError, match=f"there is no device {device}:999"):
        model.predict(atoms, device=f"{device}:999")
    with pytest.raises(VacformError, match="use backend torch"):
        vacform.load(DeepSets().save(tmp_path)).predict(atoms, device=device)


def test_missing_device_error_gives_remedy(model):
    # No build has both kinds.
    for kind in ("cuda", "hip"):
        if not _core.is_built_for(kind):
            with pytest.raises(VacformError, match=f"VACFORM_GPU={kind}.*or use device cpu"):
                model.predict(reference.build_crystal(), device=kind)


@pytest.mark.skipif(not _core.is_built_for("emulated"), reason="needs VACFORM_EMULATED_GPU=ON")
def test_out_of_memory_raises_and_leaves_model_usable(model):
    with pytest.raises(VacformError, match="out of GPU memory"):
        model.predict(reference.build_crystal(40), device="emulated")
    assert_matches_cpu(model, reference.build_crystal(), "emulated")
