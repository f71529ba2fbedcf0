"""The explicit composition and strain checks, alone and together with the bundled models' trained check."""

import itertools
from functools import cache

import numpy as np
import pytest
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st
from reference_networks import DeepSets, TwoHop
from scipy.spatial.transform import Rotation

import vacform
from vacform.crystal.prototypes import PROTOTYPES
from vacform.embedding import LatticeState, Predictor

load_model = cache(vacform.load)
MODEL_NAMES = [name for name in vacform.shipped_models() if "geometry" in load_model(name).card]
DOMAIN = {
    "lattice": "fcc",
    "spacing": 2.5,
    "spacing_range": [2.4, 2.6],
    "stretch_range": [0.9, 1.1],
    "fraction_ranges": {element: [0.2, 0.3] for element in ("Co", "Cr", "Fe", "Ni")},
}


def build_crystal(model, fractions=None, deformation=None, rattle=0.0, repeat=None, lattice_name=None):
    domain, random = model.card["domain"], np.random.default_rng(1)
    lattice = PROTOTYPES[lattice_name or domain["lattice"]]
    atoms = lattice.build(domain["spacing"], repeat or lattice.repeat)
    fractions = np.ones(len(model.elements)) if fractions is None else np.array(fractions)
    counts = np.diff(np.round(np.cumsum([0, *fractions]) / fractions.sum() * len(atoms))).astype(int)
    atoms.symbols = random.permutation(np.repeat(model.elements, counts))
    if deformation is not None:
        atoms.set_cell(atoms.cell.array @ np.transpose(deformation), scale_atoms=True)
    atoms.positions += random.normal(0, rattle, (len(atoms), 3))
    return atoms


def make_uniaxial_stretch(axis, stretch):
    return np.eye(3) + (stretch - 1) * np.outer(axis, axis) / np.dot(axis, axis)


@pytest.fixture(scope="module")
def make_permissive_model(tmp_path_factory):
    """Builds a model whose network accepts every site, so that only the explicit checks reject any."""

    def make(network_class=TwoHop, provenance=None, **entries):
        network = network_class()
        network.card |= {"domain": DOMAIN | entries} | ({"provenance": provenance} if provenance else {})
        network.card["geometry"] = network.card["geometry"] | {"neighbour_range": [1, 200]}
        if network_class is TwoHop:
            network.card["geometry"]["shell_cutoff"] = 4.0
        network.tensors["output_scale"] = np.array([1e-3, 1e-3, 0, 0])
        network.tensors["output_shift"] = np.array([1.5, 7, -5, -5])
        return vacform.load(network.save(tmp_path_factory.mktemp("model")))

    return make


@pytest.fixture(scope="module", params=[TwoHop, DeepSets])
def permissive_model(request, make_permissive_model):
    return make_permissive_model(request.param)


@given(st.lists(st.floats(0.85, 1.15), min_size=3, max_size=3), st.integers(0, 1000))
def test_ideal_crystal_is_answered_exactly_within_the_ranges(permissive_model, stretches, seed):
    left, right = Rotation.random(2, np.random.default_rng(seed)).as_matrix()
    spacing = np.cbrt(np.prod(stretches))
    excess = max(0.9 - min(stretches), max(stretches) - 1.1, abs(spacing - 1) - 0.04)
    atoms = build_crystal(permissive_model, deformation=left @ np.diag(stretches) @ right, repeat=(2, 2, 2))
    answered = permissive_model.predict(atoms).answered
    assert answered.all() if excess <= 0 else excess < 0.006 or not answered.any()


@pytest.mark.parametrize("rattle", [0, 0.05, 0.1])
@pytest.mark.parametrize("lattice_name", ["fcc", "bcc"])
def test_thermal_noise_does_not_move_the_strain_limit(make_permissive_model, vector_path, lattice_name, rattle):
    model = make_permissive_model(lattice=lattice_name)
    for stretch in 0.91, 1.0, 1.09:
        atoms = build_crystal(model, deformation=make_uniaxial_stretch([1, 2, 0], stretch), rattle=rattle)
        assert model.predict(atoms).answered.mean() > 0.99
    for stretch in 0.87, 1.13:
        sites = model.predict(
            build_crystal(model, deformation=make_uniaxial_stretch([1, 2, 0], stretch), rattle=rattle)
        )
        assert sites.answered.mean() < 0.02
        assert "principal stretch" in sites.unanswered_reason and "0.900 to 1.100" in sites.unanswered_reason


@pytest.mark.parametrize("model_lattice", ["fcc", "hcp"])
def test_hcp_stacking_is_checked(make_permissive_model, model_lattice):
    model = make_permissive_model(lattice=model_lattice)
    for stretch, expected in (1.08, True), (1.15, False):
        atoms = build_crystal(model, deformation=np.diag([stretch, 1, 1 / stretch**0.5]), lattice_name="hcp")
        assert (model.predict(atoms).answered == expected).all()


def test_strained_region_is_rejected_alone(permissive_model):
    atoms = build_crystal(permissive_model, repeat=(24, 3, 3), rattle=0.02)
    x, boundary = atoms.positions[:, 0].copy(), 20.0
    atoms.positions[:, 0] -= 0.13 * np.minimum(x, boundary)
    atoms.cell[0, 0] -= 0.13 * boundary
    answered = permissive_model.predict(atoms).answered
    assert not answered[(x > 3) & (x < boundary - 3)].any()
    assert answered[(x > boundary + 3) & (x < x.max() - 3)].all()


@given(seed=st.integers(0, 2**32))
def test_strain_check_is_independent_of_atom_order_beside_overlapping_atoms(seed):
    model, random = load_model("CoCrFeNi"), np.random.default_rng(seed)
    atoms = build_crystal(model, rattle=0.05, repeat=3)
    atoms.positions[1] = atoms.positions[0] + [0.1, 0.1, 0]
    order = random.permutation(len(atoms))
    moved = atoms[order]
    moved.translate(random.uniform(0, 9, 3))
    np.testing.assert_array_equal(model.predict(moved).answered, model.predict(atoms).answered[order])


def test_surfaces_and_vacancies_are_not_strain(permissive_model):
    atoms = build_crystal(permissive_model, rattle=0.03)
    del atoms[100]
    atoms.pbc = True, True, False
    assert permissive_model.predict(atoms).answered.all()


@pytest.mark.parametrize("rattle", [0, 0.1])
def test_model_trained_without_strain_answers_rattled_crystals(make_permissive_model, rattle):
    ranges = {"stretch_range": [1, 1], "spacing_range": [2.5, 2.5]}
    model = make_permissive_model(provenance={"data": [{"recipe": {}}]}, **ranges)
    assert model.predict(build_crystal(model, rattle=rattle)).answered.mean() > 0.98
    shear = np.diag([1.08, 1 / 1.08, 1])
    assert model.predict(build_crystal(model, deformation=shear, rattle=rattle)).answered.mean() < 0.02
    # Imported frames without F leave the stretches unknown.
    assert make_permissive_model(**ranges).predict(build_crystal(model, deformation=shear)).answered.all()


def test_explicit_deformation_is_checked(make_permissive_model):
    model = make_permissive_model(DeepSets)
    atoms = build_crystal(model)
    assert model.predict(atoms, deformation=np.diag([1.09, 1, 1])).answered.all()
    with pytest.raises(vacform.VacformError, match=r"given deformation has a principal stretch of 1\.120"):
        model.predict(atoms, deformation=np.diag([1.12, 1, 1]), outside="error")


@pytest.mark.parametrize("entries", [{"stretch_range": [1.1, 0.9]}, {"lattice": "sc"}, {"spacing": 0}])
def test_malformed_domain_is_an_error(make_permissive_model, entries):
    with pytest.raises(vacform.VacformError, match=f"the domain's '{next(iter(entries))}' must be"):
        make_permissive_model(**entries)


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("rattle", [0, 0.06])
def test_bundled_models_reject_strains_beyond_their_ranges(name, rattle):
    model = load_model(name)
    domain = model.card["domain"]
    assert model.predict(build_crystal(model, rattle=rattle)).answered.mean() > 0.98
    for (index, sign), excess in itertools.product([(0, -1), (1, 1)], [0.025, 0.05, 0.1, 0.16]):
        stretch = domain["stretch_range"][index] + sign * excess
        deformations = [make_uniaxial_stretch(axis, stretch) for axis in ([1, 0, 0], [1, 1, 0], [1, 1, 1])]
        deformations.append(np.diag([stretch**-0.5, stretch**-0.5, stretch]))
        deformations.append(np.eye(3) + np.outer([1, 0, 0], [0, stretch - 1 / stretch, 0]))
        deformations.append(np.eye(3) * (domain["spacing_range"][index] / domain["spacing"] + sign * excess))
        for deformation in deformations:
            atoms = build_crystal(model, deformation=deformation, rattle=rattle, repeat=(3, 3, 3))
            assert model.predict(atoms).answered.mean() <= (0.03 if rattle else 0), deformation


def test_nickel_compressed_by_a_fifth_is_unanswered(cli, tmp_path):
    scaled_positions = [(0, 0, 0), (0, 0.5, 0.5), (0.5, 0, 0.5), (0.5, 0.5, 0)]
    atoms = Atoms("Ni4", scaled_positions=scaled_positions, cell=[2.816, 3.52, 3.52], pbc=True)
    assert not load_model("CoCrFeNi").predict(atoms).answered.any()
    atoms.write(tmp_path / "Ni.extxyz")
    output = cli("predict", tmp_path / "Ni.extxyz")
    assert "4 unanswered" in output and "principal stretch of 0.796" in output and "0.844 to 1.143" in output


@pytest.mark.parametrize(
    ("name", "fractions", "message"),
    [
        ("MoNbW", [1, 3, 1], r"20\.0% Mo, 60\.0% Nb, 20\.0% W, and the model MoNbW was trained on 32\.8 to 33\.6% Mo"),
        ("CoCrFeNi-Wang2023", [17, 15, 10, 58], r"5[78]\.\d% Ni, and the model CoCrFeNi-Wang2023 was trained on"),
        ("CoCrFeMnNi", [35, 13, 14, 6, 32], r"% Mn.*the model CoCrFeMnNi was trained on"),
        ("CoCrFeNi-deepsets", [1, 3, 1, 1], r"50\.0% Cr.*trained on 25\.0% Co"),
    ],
)
def test_composition_beyond_the_ranges_is_unanswered(name, fractions, message):
    model = load_model(name)
    atoms = build_crystal(model, fractions)
    assert not model.predict(atoms).answered.any()
    with pytest.raises(vacform.VacformError, match=message):
        model.predict(atoms, outside="error")


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("repeat", [(2, 2, 2), (2, 2, 3), (3, 3, 3)])
def test_small_cells_nearest_to_equiatomic_are_answered(name, repeat):
    model = load_model(name)
    assert model.predict(build_crystal(model, repeat=repeat)).answered.all()


def test_substrate_counts_toward_the_composition_unless_it_is_a_dummy_element():
    model = load_model("MoNbW")
    atoms = build_crystal(model, repeat=(5, 5, 40))
    height = atoms.get_scaled_positions()[:, 2]
    atoms.symbols[height > 0.5] = "Nb"
    assert not model.predict(atoms).answered.any()
    atoms.symbols[height > 0.5] = "X"
    sites = model.predict(atoms)
    assert sites.answered[abs(height - 0.25) < 0.15].all()
    assert not sites.answered[abs(height - 0.75) < 0.15].any()


@pytest.mark.parametrize(
    ("fractions", "stretch", "rattle", "expected"),
    [
        (None, 1.0, 0.0, True),
        (None, 1.09, 0.08, True),
        (None, 1.12, 0.0, False),
        (None, 1.12, 0.08, False),
        ([3, 1, 1, 1], 1.0, 0.0, False),
    ],
)
def test_selected_sites_and_lattices_match_full_prediction(permissive_model, fractions, stretch, rattle, expected):
    atoms = build_crystal(permissive_model, fractions, np.diag([stretch, 1, 1]), rattle, (5, 5, 5))
    sites, predictor = permissive_model.predict(atoms), Predictor(permissive_model)
    assert sites.answered.mean() == pytest.approx(float(expected), abs=0.02)
    for index in range(0, len(atoms), 25):
        selected = predictor.predict(atoms, [index])
        assert selected.answered[0] == sites.answered[index]
        assert selected.answered[0] or selected.unanswered_reason == sites.unanswered_reason
    if rattle == 0:
        assert (LatticeState(atoms, vacancy_model=permissive_model).formation([3, 77]).answered == expected).all()


@pytest.mark.parametrize(("fractions", "stretch"), [(None, 0.845), (None, 0.82), ([1, 0, 0, 0], 1.0)])
def test_torch_back_end_agrees(fractions, stretch):
    pytest.importorskip("torch")
    model = load_model("CoCrFeNi")
    atoms = build_crystal(model, fractions, np.diag([stretch, 1, 1]), 0.05)
    expected, actual = model.predict(atoms), load_model("CoCrFeNi", backend="torch").predict(atoms)
    np.testing.assert_array_equal(actual.answered, expected.answered)
    assert actual.unanswered_reason == expected.unanswered_reason
