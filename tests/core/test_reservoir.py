"""Format-4 networks and their reservoir, against the NumPy reference and against their symmetries."""

import dataclasses

import numpy as np
import pytest
from ase import Atoms
from hypothesis import given, settings
from hypothesis import strategies as st
from reference_geometry import ELEMENTS, build_crystal
from reference_networks import REMOVAL_NAMES, DeepSets, RemovalTwoHop, TwoHop, assert_same_sites
from scipy.spatial.transform import Rotation

import vacform
from vacform import VacformError
from vacform.embedding import Predictor

POTENTIALS = {"Co": -4.4, "Cr": -4.1, "Fe": -4.3, "Ni": -4.5}


@pytest.fixture(scope="module")
def network():
    return RemovalTwoHop(noise=0.02)


@pytest.fixture(scope="module")
def model(network, tmp_path_factory):
    return vacform.load(network.save(tmp_path_factory.mktemp("removal")))


def assert_same_sample(actual, expected, tolerance=1e-4):
    assert_same_sites(actual, expected, tolerance, REMOVAL_NAMES)
    potentials = expected["chemical_potentials"] if isinstance(expected, dict) else expected.chemical_potentials
    assert actual.chemical_potentials == pytest.approx(potentials, rel=0, abs=tolerance)


@pytest.mark.parametrize(("noise", "low", "high"), [(1e-4, 0.97, 0.99), (0.012, 0.05, 0.95), (0.1, 0, 0)])
def test_sample_reference_matches_numpy_at_each_noise_level(vector_path, tmp_path, noise, low, high):
    network, atoms = RemovalTwoHop(noise=noise), build_crystal()
    expected, model = network.predict_sample(atoms), vacform.load(network.save(tmp_path))
    assert low <= expected["signal_fraction"] <= high
    sites = model.predict(atoms)
    assert sites.reference == "sample" and sites.answered.all()
    assert_same_sample(sites, expected)
    reservoir = Predictor(model).compute_reservoir(atoms)
    assert reservoir.signal_fraction == pytest.approx(expected["signal_fraction"], abs=1e-4)


@pytest.mark.parametrize("widths", [(8, 8, 8, 8, 8), (24, 40, 24, 48, 24)])
def test_other_widths_and_options_match_numpy(vector_path, tmp_path, widths):
    network, atoms = RemovalTwoHop(*widths, quadrupoles=True, octupoles=True, pairs=True), build_crystal()
    assert_same_sample(vacform.load(network.save(tmp_path)).predict(atoms), network.predict_sample(atoms))


def test_local_reference_gives_the_first_outputs(network, model):
    atoms = build_crystal()
    local, sample = model.predict(atoms, reference="local"), model.predict(atoms)
    assert local.reference == "local" and np.abs(local.energy - sample.energy).max() > 0.02
    assert_same_sites(local, network.predict(atoms))
    assert_same_sites(local, sample, 0, ("volume", "answered", "removal_energy", "stability"))


def test_given_chemical_potentials_are_added_to_the_removal_energy(network, model):
    atoms = build_crystal()
    sites = model.predict(atoms, chemical_potentials=POTENTIALS)
    assert_same_sample(sites, network.predict_sample(atoms, POTENTIALS))
    reservoir = Predictor(model).compute_reservoir(atoms)
    work = reservoir.pressure_GPa * reservoir.atomic_volume / 160.2176634
    expected = sites.removal_energy + [POTENTIALS[symbol] for symbol in atoms.symbols] + work
    np.testing.assert_allclose(sites.enthalpy(pressure_GPa=reservoir.pressure_GPa), expected, atol=1e-5)


def test_absent_element_needs_no_chemical_potential(model):
    atoms = build_crystal()
    atoms.symbols[atoms.symbols == "Cr"] = "Fe"
    own = model.predict(atoms).chemical_potentials
    assert set(own) == {"Co", "Fe", "Ni"} and model.predict(atoms, chemical_potentials=own).answered.all()


def test_unanswered_sites_have_no_weight(network, model):
    atoms = build_crystal(5)
    atoms.symbols[0] = "X"
    atoms.symbols[atoms.symbols == "Cr"] = "Fe"
    atoms.symbols[1] = "Cr"  # the only one, and unanswered
    sites = model.predict(atoms, outside="keep")
    assert 0.1 < sites.answered.mean() < 0.95 and "Cr" not in sites.chemical_potentials
    assert_same_sample(sites, network.predict_sample(atoms))


def test_sample_without_crystalline_atoms_weights_all_sites_equally(tmp_path):
    network, atoms = RemovalTwoHop(), build_crystal()
    network.tensors["output_shift"][8] = -200
    expected = network.predict_sample(atoms)
    assert (expected["site_fractions"] == 1).all()
    assert_same_sample(vacform.load(network.save(tmp_path)).predict(atoms), expected)


def test_element_without_crystalline_atoms_has_a_chemical_potential(tmp_path):
    network, atoms = RemovalTwoHop(), build_crystal()
    logits = network.predict(atoms)["outputs"][:, 8]
    network.tensors["output_scale"][8] *= 1e4
    network.tensors["output_shift"][8] = -1e4 * (np.sort(logits)[-3:-1].mean() - 3)  # two crystalline atoms remain
    sites = vacform.load(network.save(tmp_path)).predict(atoms)
    assert sites.answered.all() and list(sites.chemical_potentials) == ELEMENTS
    assert_same_sample(sites, network.predict_sample(atoms))


@pytest.mark.parametrize("atoms", [Atoms(), Atoms("Ni"), Atoms("NiX", [[0, 0, 0], [0, 0, 0]])], ids=len)
def test_sample_without_answered_sites_keeps_local_values(model, atoms):
    sites = model.predict(atoms, outside="keep")
    assert not sites.answered.any() and sites.chemical_potentials == {}
    assert_same_sites(sites, model.predict(atoms, outside="keep", reference="local"), 0, REMOVAL_NAMES)
    assert np.isfinite(model.predict(atoms, outside="keep", chemical_potentials=POTENTIALS).energy).all()


def test_periodic_cell_of_one_atom_matches_numpy(tmp_path):
    atoms = Atoms("Ni", cell=1.769 * (1 - np.eye(3)), pbc=True)
    network = RemovalTwoHop()
    sites = vacform.load(network.save(tmp_path)).predict(atoms)
    assert sites.answered.all()
    assert_same_sample(sites, network.predict_sample(atoms))


@pytest.mark.parametrize("names", ["weight", "output_scale"])
def test_overflow_gives_finite_values(vector_path, tmp_path, names):
    network = RemovalTwoHop()
    if names == "weight":
        network.tensors |= {name: tensor * 1e12 for name, tensor in network.tensors.items() if "weight" in name}
    else:
        network.tensors["output_scale"][4:] = 1e37
    model = vacform.load(network.save(tmp_path))
    for potentials in None, POTENTIALS:
        sites = model.predict(build_crystal(), outside="keep", chemical_potentials=potentials)
        assert np.isfinite([getattr(sites, name) for name in REMOVAL_NAMES]).all()


@settings(max_examples=10)
@given(seed=st.integers(0, 2**32), mirror=st.sampled_from([1, -1]), repeat=st.tuples(*[st.integers(1, 2)] * 3))
def test_sample_is_invariant_under_isometry_permutation_and_repetition(model, seed, mirror, repeat):
    rng, atoms = np.random.default_rng(seed), build_crystal(seed=seed)
    larger = atoms.repeat(repeat)
    order, rotation = rng.permutation(len(larger)), mirror * Rotation.from_quat(rng.normal(size=4)).as_matrix()
    moved = larger[order]
    moved.positions, moved.cell = moved.positions @ rotation + rng.uniform(-9, 9, 3), larger.cell @ rotation
    assert_same_sample(model.predict(moved), model.predict(atoms)[order % len(atoms)])


def test_results_are_bit_identical_at_any_thread_count(model):
    atoms = build_crystal(26)  # three tasks of the reduction
    assert_same_sample(model.predict(atoms, threads=3), model.predict(atoms, threads=1), tolerance=0)


def test_slabs_match_the_unit_cell(tmp_path):
    model, small = vacform.load(RemovalTwoHop(8, 8, 8, 8, 8).save(tmp_path)), build_crystal(4)
    large = small.repeat((11, 12, 13))
    assert len(large) > 400_000
    assert_same_sample(model.predict(large, threads=2), model.predict(small)[np.arange(len(large)) % len(small)])


def test_selected_sites_match_full_prediction(model):
    atoms, predictor, chosen = build_crystal(6), Predictor(model), [700, 3, 3, 41]
    for options in {}, {"reference": "local"}, {"chemical_potentials": POTENTIALS}:
        expected = model.predict(atoms, **options)[chosen]
        assert_same_sites(predictor.predict(atoms, chosen, **options), expected, names=REMOVAL_NAMES)
    for potentials in None, POTENTIALS:
        reservoir = predictor.compute_reservoir(atoms, chemical_potentials=potentials)
        expected = model.predict(atoms, chemical_potentials=potentials)
        for indices in chosen, np.arange(len(atoms)):
            assert_same_sample(predictor.predict(atoms, indices, reservoir=reservoir), expected[indices])


def test_fixed_reservoir_replaces_that_of_the_structure(model):
    atoms, predictor = build_crystal(6), Predictor(model)
    reservoir = predictor.compute_reservoir(atoms, chemical_potentials=POTENTIALS)
    shifted = dataclasses.replace(reservoir, chemical_potentials={"Ni": POTENTIALS["Ni"] + 0.25})
    for chosen in np.arange(12), np.arange(len(atoms)):
        before, after = (predictor.predict(atoms, chosen, reservoir=entry) for entry in (reservoir, shifted))
        np.testing.assert_array_equal(after.answered, atoms.symbols[chosen] == "Ni")
        np.testing.assert_allclose((after.energy - before.energy)[after.answered], 0.25, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "global"}, "unknown reference 'global': the choices are sample and local"),
        ({"reference": 1}, "reference must be .* not 1"),
        ({"reference": "local", "chemical_potentials": POTENTIALS}, "implies the reference 'sample', not 'local'"),
        ({"chemical_potentials": {"Co": -4.4, "Fe": -4.3}}, "lack Cr, Ni"),
        ({"chemical_potentials": POTENTIALS | {"Al": -3}}, "given for 'Al', but the elements .* are Co, Cr"),
        ({"chemical_potentials": POTENTIALS | {"Ni": np.nan}}, "potential of Ni must be .* not nan"),
        ({"chemical_potentials": {}}, "chemical_potentials must map elements to eV"),
        ({"chemical_potentials": [-4.4] * 4}, "chemical_potentials must map elements to eV"),
        ({"chemical_potentials": {"Ni": "low"}}, "chemical_potentials must map elements to eV"),
    ],
)
def test_invalid_options_are_rejected_and_do_not_persist(network, model, options, message):
    atoms = build_crystal(2)
    with pytest.raises(VacformError, match=message):
        model.predict(atoms, **options)
    assert_same_sample(model.predict(atoms), network.predict_sample(atoms))


@pytest.mark.parametrize("network_class", [TwoHop, DeepSets])
def test_model_with_four_outputs_has_only_the_local_reference(tmp_path, network_class):
    model, atoms = vacform.load(network_class().save(tmp_path)), build_crystal(2)
    sites = model.predict(atoms)
    assert sites.reference == "local" and not model.has_removal_energy and sites.chemical_potentials == {}
    assert_same_sites(model.predict(atoms, reference="local"), sites, 0)
    for call in (
        lambda: model.predict(atoms, reference="sample"),
        lambda: model.predict(atoms, chemical_potentials=POTENTIALS),
        lambda: Predictor(model).compute_reservoir(atoms),
        lambda: sites.removal_energy,
        lambda: sites[:3].stability,
    ):
        with pytest.raises(VacformError, match="retrain"):
            call()
