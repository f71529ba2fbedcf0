"""A recipe's elements and lattice are accepted in any letter case, and stored in their standard spelling."""

from pathlib import Path

import pytest

from vacform import VacformError
from vacform.labelling.recipe import parse_recipe


def parse_with_composition(composition):
    values = {
        "elements": ["FE", "ni"],
        "potential": {"pair_style": "lj/cut 5", "pair_coeff": "* * 0.5 2.3"},
        "crystal": {"lattice": "FCC", "lattice_constant": 3.55},
        "cells": [{"count": 3, "composition": composition}],
    }
    return parse_recipe(values, "recipe", Path(), "name")


def test_recipe_names_are_normalized():
    recipe = parse_with_composition({"fe": 0.25, "NI": 0.75})
    assert (recipe.potential.elements, recipe.crystal.prototype.name) == (("Fe", "Ni"), "fcc")
    assert recipe.groups[0].composition[:, 0].tolist() == [0.25, 0.75]
    assert (recipe.values["elements"], recipe.values["crystal"]["lattice"]) == (["Fe", "Ni"], "fcc")
    assert recipe.values["cells"][0]["composition"] == {"Fe": 0.25, "Ni": 0.75}


def test_element_named_twice_is_rejected():
    with pytest.raises(VacformError, match="names each element once"):
        parse_with_composition({"fe": 0.25, "Fe": 0.25, "Ni": 0.5})
