"""Fixtures that any test may use."""

import os

import numpy as np
import pytest
from ase.build import bulk
from click.testing import CliRunner
from hypothesis import settings

from vacform import VacformError
from vacform.lammps.potentials import find_potential_file

VECTOR_PATHS = ["portable", "avx2", "avx512"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def find_potential_or_skip(name):
    """Returns the path of a potential file. Without it the test skips, or fails under VACFORM_REQUIRE_POTENTIALS."""
    try:
        return find_potential_file(name)
    except VacformError as error:
        reason = str(error)
    (pytest.fail if os.environ.get("VACFORM_REQUIRE_POTENTIALS") else pytest.skip)(reason)


def pytest_configure(config):
    config.addinivalue_line("markers", "potential(*names): needs potential files that LAMMPS does not ship")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in item.iter_markers("potential"):
        for name in marker.args:
            find_potential_or_skip(name)


@pytest.fixture(scope="session")
def require_potential():
    return find_potential_or_skip


@pytest.fixture(params=VECTOR_PATHS)
def vector_path(request, monkeypatch):
    """Runs a test with each set of CPU kernels that this processor can run."""
    from vacform import _core

    if VECTOR_PATHS.index(request.param) > VECTOR_PATHS.index(_core.get_vector_path()):
        pytest.skip(f"this processor lacks {request.param}")
    monkeypatch.setenv("VACFORM_VECTOR_PATH", request.param)
    return request.param


@pytest.fixture(scope="session")
def alloy():
    """Builds a random equiatomic FCC CoCrFeNi crystal of 4 repeats³ atoms."""

    def build(repeats=3, a=3.538, seed=0, rattle=0.0):
        random = np.random.default_rng(seed)
        atoms = bulk("Ni", "fcc", a=a, cubic=True).repeat(repeats)
        atoms.symbols = random.permutation(np.resize(["Co", "Cr", "Fe", "Ni"], len(atoms)))
        atoms.positions += random.normal(0, rattle, (len(atoms), 3))
        return atoms

    return build


@pytest.fixture(scope="session")
def cli():
    """Runs `vacform ARGUMENTS` in this process and returns what it printed. A traceback fails the test."""
    from vacform.cli import main

    def run(*arguments, fails=False):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result.output

    return run
