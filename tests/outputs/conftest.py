"""Small inputs for every command that writes an output."""

import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "stored"
POTENTIAL = """
elements = ["Ni", "Cu"]
potential = { pair_style = "eam/alloy", pair_coeff = "* * CuNi.eam.alloy Ni Cu" }
"""
VACANCY_RECIPE = """
force_tolerance = 0.1
crystal = { lattice = "fcc", lattice_constant = 3.56, repeat = 3 }
cells = [{ count = 2, sites = 2, temperatures_K = [], random_strains = { count = 0 } }]
"""
ENERGY_RECIPE = """
crystal = { lattice = "fcc", volumes = { Ni = 10.9, Cu = 11.8 } }
cells = [{ count = 2, repeat = [1, 1, 3] }]
"""


@pytest.fixture(scope="session")
def input_directory(tmp_path_factory, alloy):
    directory = tmp_path_factory.mktemp("inputs")
    (directory / "vacancies.toml").write_text(POTENTIAL + VACANCY_RECIPE)
    (directory / "energies.toml").write_text(POTENTIAL + ENERGY_RECIPE)
    atoms = alloy(4)
    atoms.write(directory / "alloy.extxyz", parallel=False)
    atoms.arrays["vacancy_formation_energy"] = 1.5 + atoms.positions[:, 0] / 100
    atoms.write(directory / "labels.extxyz", parallel=False)
    for name in ("0.1/data", "0.2/hops"):
        shutil.copytree(STORED / name, directory / Path(name).name)
    shutil.copy(STORED / "0.1/two-hop.safetensors", directory)
    shutil.copy(STORED / "0.2/energy/data/train.extxyz", directory / "energies.extxyz")
    return directory


@pytest.fixture(scope="session")
def commands(input_directory):
    """Maps a name to a command's arguments, without `-o`, and its output's name. Only a file's name has a suffix."""
    templates = {
        "label": ("label @vacancies.toml -q", "out"),
        "label-import": ("label @labels.extxyz", "out"),
        "train": ("train @data --epochs 1 -q", "out.safetensors"),
        "train-barriers": ("train @hops --epochs 1 -q", "out.safetensors"),
        "evaluate": ("evaluate @two-hop.safetensors @data", "out"),
        "export": ("export @two-hop.safetensors", "out.pt"),
        "predict": ("predict @alloy.extxyz", "out.extxyz"),
        "thermo": ("thermo @alloy.extxyz --pressure 0", "out"),
        "kmc": ("kmc @alloy.extxyz -T 1200 --hops 2000", "out"),
        "energy-label": ("energy label @energies.toml -q", "out"),
        "energy-train": ("energy train @energies.extxyz --epochs 1 -q", "out.safetensors"),
        "energy-tune": ("energy tune @energies.extxyz --epochs 1 --trials 1 -q", "out.safetensors"),
        "energy-anneal": ("energy anneal --repeat 3 -T 900 --sweeps 3 -q", "out"),
    }
    return {
        name: ([token.replace("@", f"{input_directory}/") for token in template.split()], output_name)
        for name, (template, output_name) in templates.items()
    }
