"""The search order for potential files, and the error for a missing one."""

import os

import pytest

from vacform import VacformError
from vacform.labelling import read_recipe
from vacform.lammps.potentials import find_potential_file

LAMMPS_FILE = "CuNi.eam.alloy"


def write_recipe(directory, file_name, credit=""):
    path = directory / "recipe.toml"
    path.write_text(f"""
        elements = ["Ni"]
        potential = {{ pair_style = "eam/alloy", pair_coeff = "* * {file_name} Ni", credit = "{credit}" }}
        crystal = {{ lattice = "fcc", lattice_constant = 3.52 }}
        cells = [{{ count = 1 }}]
    """)
    return path


def test_search_order_is_recipe_directory_then_environment_then_lammps(tmp_path, monkeypatch):
    directories = [tmp_path / name for name in ("recipe", "first", "second")]
    for directory in directories:
        directory.mkdir()
        (directory / LAMMPS_FILE).write_text(directory.name)
    monkeypatch.setenv("LAMMPS_POTENTIALS", os.pathsep.join(map(str, [tmp_path / "absent", *directories[1:]])))
    recipe = write_recipe(directories[0], LAMMPS_FILE)
    for directory in directories:
        assert directory / LAMMPS_FILE in read_recipe(recipe).potential.lines[1]
        (directory / LAMMPS_FILE).unlink()
    installed = find_potential_file(LAMMPS_FILE)
    assert installed.parent.parts[-3:] == ("share", "lammps", "potentials")
    assert installed.resolve() in read_recipe(recipe).potential.lines[1]


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("FeNiCrCoCu-heafixed.setfl", ["Farkas and Caro", "doi:10.1557/jmr.2018.245", "https://www.ctcms.nist.gov/"]),
        ("CoNiCrFeMn.meam", ["Choi et al.", "library.meam and CoNiCrFeMn.meam"]),
        ("private.eam.alloy", ["unpublished, 2026"]),
    ],
)
def test_missing_file_error_names_file_citation_and_source(tmp_path, monkeypatch, file_name, expected):
    monkeypatch.delenv("LAMMPS_POTENTIALS", raising=False)
    with pytest.raises(VacformError) as caught:
        read_recipe(write_recipe(tmp_path, file_name, credit="unpublished, 2026"))
    for text in file_name, str(tmp_path), "LAMMPS_POTENTIALS", *expected:
        assert text in str(caught.value)
