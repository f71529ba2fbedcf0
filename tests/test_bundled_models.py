"""Each bundled vacancy model against its recipe: new labels from LAMMPS, and out-of-domain structures."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms

import vacform
from vacform.crystal.prototypes import PROTOTYPES
from vacform.labelling import read_recipe
from vacform.labelling.cell import label_cell
from vacform.labelling.engine import Engine

RECIPES = Path(__file__).parents[1] / "recipes"
VACANCY_MODELS = [name for name in vacform.shipped_models() if "geometry" in vacform.load(name).card]
pytestmark = pytest.mark.parametrize("name", VACANCY_MODELS)


@pytest.fixture
def recipe(name, require_potential):
    for file_name in vacform.load(name).card["provenance"]["data"][0]["sha256"]:
        if not file_name.endswith(".safetensors"):
            require_potential(file_name)
    return read_recipe(RECIPES / f"{name}.toml")


def test_metadata_contains_the_committed_recipes(name, recipe):
    data = vacform.load(name).card["provenance"]["data"]
    recipes = [recipe, *(read_recipe(RECIPES / f"{source['name']}.toml") for source in data[1:])]
    for source, expected in zip(data, recipes, strict=True):
        assert (source["recipe"], source["sha256"]) == (expected.values, expected.checksums)
        assert source["cells"] == sum(group.count for group in expected.groups)


def test_errors_on_a_new_cell_match_the_stored_test_errors(name, recipe):
    model = vacform.load(name)
    first = recipe.groups[0]
    group = replace(first, sites=48, temperatures_K=(300,), random_strains=replace(first.random_strains, count=0))
    with Engine(recipe.potential) as engine:
        [(state, frames)], _ = label_cell(engine, replace(recipe, seed=987, groups=(group,)), (0, 0))
    assert [frame.variant for frame in frames] == ["relaxed", "ideal", "300 K"]
    for frame in frames:
        symbols = np.array(recipe.potential.elements)[state.species]
        sites = model.predict(Atoms(symbols, frame.positions, cell=state.lattice, pbc=True))
        errors = np.abs(sites.energy - state.energy)[state.labelled]
        stored_mae = model.card["test_errors"]["energy MAE by cells"]["equiatomic, unstrained"][frame.variant]
        assert errors.mean() < 1.5 * stored_mae
        assert (errors < 2 * sites.sigma[state.labelled]).mean() > 0.8


def test_out_of_domain_structures_are_unanswered(name):
    model, random = vacform.load(name), np.random.default_rng(0)
    structure_type, spacing = (model.card["domain"][key] for key in ("lattice", "spacing"))

    def compute_answered_fraction(lattice, scale):
        atoms = PROTOTYPES[lattice].build(scale * spacing, (4, 4, 4))
        atoms.symbols = random.permutation(np.resize(model.elements, len(atoms)))
        atoms.positions += random.normal(0, 0.03, (len(atoms), 3))
        sites = model.predict(atoms)
        assert (np.isnan(sites.energy) != sites.answered).all()
        return sites.answered.mean()

    assert compute_answered_fraction(structure_type, 1.0) == 1
    assert compute_answered_fraction(*(("bcc", 0.972) if structure_type == "fcc" else ("fcc", 1.029))) < 0.01
    assert compute_answered_fraction(structure_type, 1.15) < 0.01
    assert compute_answered_fraction(structure_type, 1.89) == 0  # in Bohr radii
    assert not model.predict(Atoms(model.elements[:1], [[0, 0, 0]])).answered.any()
