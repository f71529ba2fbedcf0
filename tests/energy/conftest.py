from pathlib import Path

import pytest

from vacform.energy.labelling import label
from vacform.energy.recipe import read_recipe


@pytest.fixture(scope="session")
def recipe_path(require_potential):
    require_potential("W_Mo_Nb.adp.alloy")
    return Path(__file__).with_name("tiny.toml")


@pytest.fixture(scope="session")
def data(tmp_path_factory, recipe_path):
    """Mo-Nb-W cells, relaxed by LAMMPS."""
    directory = tmp_path_factory.mktemp("energy")
    label(read_recipe(recipe_path), directory, progress=False)
    return directory


@pytest.fixture(scope="session")
def trained(data, cli):
    """The path of a trained model, by architecture."""
    paths = {name: data / f"{name}.safetensors" for name in ("local", "crysfracgnn")}
    for name, path in paths.items():
        files = ("--validation", data / "validation.extxyz", "--test", data / "test-16.extxyz", data / "test-54.extxyz")
        cli("energy", "train", data / "train.extxyz", *files, "--arch", name, "--epochs", 20, "-o", path)
    return paths
