"""An invalid recipe fails immediately, with an error that names the cause, and writes no output."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vacform.energy.recipe import read_recipe as read_energy_recipe
from vacform.errors import VacformError
from vacform.labelling import label, read_recipe
from vacform.lammps.potentials import PUBLISHED_POTENTIALS, find_potential_file

COEFFICIENTS = "* * FeNiCrCoCu-heafixed.setfl Co Cr Fe Ni"


def build_potential_table(style="eam/alloy", coefficients=COEFFICIENTS):
    return {"potential": {"pair_style": style, "pair_coeff": coefficients}}


@pytest.mark.parametrize("path", sorted((Path(__file__).parents[2] / "recipes").glob("*.toml")), ids=lambda p: p.stem)
def test_shipped_recipes_are_valid(path, require_potential):
    for published in PUBLISHED_POTENTIALS:
        for name in set(published.file_names) & set(path.read_text().split()):
            require_potential(name)
    if path.stem.endswith("-energy"):
        assert len(read_energy_recipe(path).potential.checksums) == 2
    else:
        assert read_recipe(path).potential.checksums


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cells": {"sties": 3}}, "unknown key `sties`; the choices are .*sites"),
        ({"training": {"epoch": 3}}, r"\[training\]: unknown key `epoch`"),
        ({"sed": 3}, "unknown key `sed`"),
        ({"cells": {"count": None}}, "`count` is missing"),
        ({"elements": ["Co", "co"]}, "different chemical symbols"),
        ({"elements": ["Co", "Mn"]}, "LAMMPS rejects the recipe's potential: .*(Mn|No matching element)"),
        (build_potential_table(coefficients="* * absent.setfl Co Cr Fe Ni"), "absent.setfl"),
        (
            build_potential_table(coefficients="* * FeNiCrCoCu-heafixed.setfl Fe Ni Cr Co"),
            "elements in order, Co Cr Fe Ni",
        ),
        (build_potential_table("eam/aloy"), "eam/aloy"),
        (build_potential_table("pair_style eam/alloy"), "without the command name"),
        (build_potential_table("lj/cut 12", "* * 0.4 2.3"), "cutoff exceeds 9 Å"),
        ({"crystal": {"lattice": "diamond", "lattice_constant": 3.5}}, "one of bcc, fcc, hcp"),
        ({"crystal": {"lattice": "fcc", "lattice_constant": 0.354}}, "from 1.5 to 8"),
        ({"crystal": {"lattice": "fcc", "lattice_constant": 3.5, "repeat": 2}}, "repeats every 7.0 Å"),
        ({"crystal": {"lattice": "fcc", "lattice_constant": 3.5, "repeat": 100}}, "4000000 atoms"),
        ({"crystal": {"lattice": "bcc", "lattice_constant": 2.8, "repeat": 4}}, "the bcc lattice is unstable"),
        ({"cells": {"composition": {"Fe": 0.7, "Cr": 0.2}}}, "can sum to 1"),
        ({"cells": {"composition": {"Fe": 70, "Cr": 30}}}, "from 0 to 1"),
        ({"cells": {"strain_grid": {"uniaxial": [4, 8]}}}, "from -0.5 to 0.5"),
        ({"cells": {"host": "twins"}}, "one of vacancies, .*faults"),
        ({"cells": {"host": "faults", "planes": [1, 1, 1]}}, "unknown key `planes`"),
        ({"cells": {"host": "surface", "planes": [0, 0, 0]}}, "Miller indices"),
        ({"cells": {"host": "boundary", "planes": [1, 1, 0]}}, "not mirror planes of the crystal"),
        ({"cells": {"strain_grid": {"shear": [0, 0.02, 0.04], "count": 3}}}, "from 0 to 2"),
        ({"training": {"architecture": "deepsets", "fixed_first_layer": True, "width": 16}}, "width=16 for 4 elements"),
        ({"cells": {"host": "shock", "strain_grid": {"shear": 0.1}}}, "take no strains"),
        ({"cells": {"host": "debris", "random_strains": {"shear": 0.1}}}, "take no strains.*`elastic_strain`"),
        ({"cells": {"host": "debris", "number": [3, 100]}}, "`number` must be from 3 to 28, not 100"),
        ({"cells": {"host": "polycrystal", "grains": 5, "atoms": 500}}, "at least 1000 for 5 grains, not 500"),
        ({"cells": {"host": "particle", "elastic_strain": 0.01}}, "0 for a particle in vacuum"),
        ({"cells": {"host": "ordered", "phases": "B2"}}, "L12, L10, D022, L11 in fcc"),
        ({"cells": {"host": "ordered", "short_range_order": 0.2}}, "0 in an ordered phase"),
        ({"cells": {"host": "void", "frames": "x"}}, "give one of"),
        ({"cells": {"structures": "absent.data"}}, "the name of a file.*absent.data"),
        ({"cells": {"select_with": "absent"}}, "absent"),
        ({"cells": {"host": "faults"}, "crystal": {"lattice": "bcc", "lattice_constant": 3}}, "cannot be built in bcc"),
    ],
)
def test_invalid_recipe_error_names_cause(write_recipe, tmp_path, keys, message):
    with pytest.raises(VacformError, match=message):
        label(write_recipe(**keys), tmp_path / "data", progress=False)
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    "ending",
    [
        "\nlog made.log",
        " &\nlog made.log",
        " '\nlog made.log'",
        " $(log)",
        " ${x}",
        " # x",
        " ”",
        " '\"' \"'\"",
        ' """',
    ],
)
def test_recipe_text_is_never_a_command_a_variable_or_a_comment(write_recipe, tmp_path, monkeypatch, ending):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(VacformError) as caught:
        label(write_recipe(**build_potential_table(coefficients=COEFFICIENTS + ending)), "data", progress=False)
    assert not any(tmp_path.iterdir()) and "variable" not in str(caught.value)


def test_changed_potential_file_is_detected(write_recipe, tmp_path):
    copy = tmp_path / "my potential.setfl"
    copy.write_bytes(find_potential_file("FeNiCrCoCu-heafixed.setfl").read_bytes())
    keys = build_potential_table(coefficients="* * 'my potential.setfl' Ni")
    recipe = write_recipe({"sites": 1}, tmp_path, elements=["Ni"], **keys)
    label(recipe, tmp_path / "data", progress=False)
    copy.write_bytes(copy.read_bytes() + b"\n")
    with pytest.raises(VacformError, match="the file my potential.setfl has changed"):
        label(recipe, tmp_path / "data", progress=False)


def test_recipe_with_bom_and_crlf_has_same_values(write_recipe):
    path = write_recipe()
    values = read_recipe(path).values
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_recipe(path).values == values


VALUES = st.recursive(
    st.booleans() | st.integers(-3, 300) | st.floats(-2, 2) | st.sampled_from(["", "fcc", "edge", "shock"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["count", "Fe", "shear"]), inner),
    max_leaves=4,
)
KEYS = "count sites composition short_range_order strain_grid random_strains temperatures_K atoms planes twists number"
KEYS += " grains phases strain snapshot_K"
HOSTS = [None, "surface", "boundary", "void", "shock", "ordered", "polycrystal", "yielded", "debris"]


@given(st.sampled_from(HOSTS), st.sampled_from(KEYS.split()), VALUES)
def test_any_value_is_accepted_or_raises_vacform_error(write_recipe, host, key, value):
    with suppress(VacformError):
        assert read_recipe(write_recipe({"host": host, key: value})).groups[0].count >= 1
