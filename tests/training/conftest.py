"""A small data set labelled by LAMMPS, and a model trained on it."""

import pytest

from vacform.labelling import label
from vacform.training import train

RECIPE = """
name = "small"
elements = ["Cr", "Ni"]
force_tolerance = 0.1
[potential]
pair_style = "eam/alloy"
pair_coeff = "* * FeNiCrCoCu-heafixed.setfl Cr Ni"
[crystal]
lattice = "fcc"
lattice_constant = 3.54
repeat = 3
[[cells]]
name = "bulk"
count = 7
composition = { Cr = 0.25, Ni = 0.75 }
random_strains = { count = 1, uniaxial = 0.04, hydrostatic = 0.01 }
temperatures_K = [600]
[training]
epochs = 30
frames_per_batch = 2
"""


@pytest.fixture(scope="session")
def small_data(tmp_path_factory, require_potential):
    require_potential("FeNiCrCoCu-heafixed.setfl")
    directory = tmp_path_factory.mktemp("small")
    (directory / "small.toml").write_text(RECIPE)
    return label(directory / "small.toml", directory / "data", progress=False)


@pytest.fixture(scope="session")
def small_model(small_data):
    return train(small_data, small_data.directory.parent / "small.safetensors", progress=False)
