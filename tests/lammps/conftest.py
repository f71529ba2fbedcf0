"""Runs LAMMPS scripts for the tests.

They use PyPI's LAMMPS, unless VACFORM_TEST_LAMMPS names the CMake build directory of another one (shared library, with
the packages PLUGIN, MANYBODY, MEAM, MC, MOLECULE and SHOCK) and VACFORM_TEST_PLUGIN the plugin that was built for it.
LAMMPS_ARGUMENTS adds command-line arguments to each script's instance, such as "-k on -sf kk -pk kokkos neigh half
newton on".
"""

import atexit
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import ase.io
import numpy as np
import pytest

import vacform
from vacform.lammps import entry_point, start
from vacform.lammps.potentials import format_potential_search_path


def select_lammps_build(build_directory, plugin):
    """Makes this process and its children import and run that build."""
    source_directory = re.search(
        r"^lammps_SOURCE_DIR:\w+=(.*)$", (build_directory / "CMakeCache.txt").read_text(), re.M
    )
    temporary_directory = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, temporary_directory)
    # Under any other parent directory, the module takes the version of PyPI's package as its own.
    import_directory = temporary_directory / "python"
    shutil.copytree(Path(source_directory[1]).parent / "python/lammps", import_directory / "lammps")
    (import_directory / "lammps/liblammps.so").symlink_to(build_directory / "liblammps.so")
    sys.path.insert(0, str(import_directory))
    os.environ.update(PYTHONPATH=str(import_directory), LAMMPS_PLUGIN_PATH=str(plugin.parent))


os.environ["LAMMPS_POTENTIALS"] = format_potential_search_path()
EXECUTABLE_DIRECTORIES = [Path(sys.executable).parent]
PLUGIN = entry_point.get_plugin_path()
if other_build := os.environ.get("VACFORM_TEST_LAMMPS"):
    PLUGIN = Path(os.environ["VACFORM_TEST_PLUGIN"]).resolve()
    EXECUTABLE_DIRECTORIES.insert(0, Path(other_build).resolve())
    select_lammps_build(EXECUTABLE_DIRECTORIES[0], PLUGIN)
ENVIRONMENT = os.environ | {
    "OMP_NUM_THREADS": "1",
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",  # waiting ranks sleep, so four can share two cores
    "PATH": os.pathsep.join([*map(str, EXECUTABLE_DIRECTORIES), os.environ["PATH"]]),
}


def run_program(*command, ranks=None, cwd=None, **variables):
    """Run a program of this environment. A hang fails the test, since mpirun terminates its ranks on timeout."""
    prefix = ["mpirun", "-n", str(ranks)] if ranks else []
    environment = ENVIRONMENT | {"MPIEXEC_TIMEOUT": "400"} | variables
    command = [*prefix, *map(str, command)]
    return subprocess.run(
        command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=420
    )


@dataclass(frozen=True)
class ScriptResult:
    """The output files of one script."""

    directory: Path
    rank_count: int

    @property
    def log(self):
        return (self.directory / "log.lammps").read_text()

    @property
    def errors(self):
        return [path.read_text() for path in sorted(self.directory.glob("error.*"))]

    def get_model(self, compute_id="ev"):
        """Return the model argument of a compute in the script."""
        return re.search(rf"compute +{compute_id} \w+ vacform (\S+)", (self.directory / "in.lmp").read_text())[1]

    def read_printed(self, label):
        """Return the numbers on the line that the script printed with this label."""
        assert self.errors == []
        return [float(token) for token in re.search(rf"^{label} (.*)$", self.log, re.MULTILINE)[1].split()]

    def read_frames(self, elements=("Fe", "Ni", "Cr", "Co"), name="out.dump"):
        assert self.errors == []
        return ase.io.read(
            self.directory / name, ":", format="lammps-dump-text", specorder=list(elements), parallel=False
        )

    def assert_matches_python(
        self, model="CoCrFeNi", compute_id="ev", energy_unit=1.0, deformation=None, **read_options
    ):
        """Every frame's columns energy, volume, sigma and answered, computed with `outside keep`, equal Python's."""
        frames = self.read_frames(**read_options)
        assert frames
        for frame in frames:
            sites = vacform.load(model).predict(frame, outside="keep", threads=1, deformation=deformation)
            energy, volume, sigma, answered = (frame.arrays[f"c_{compute_id}[{i}]"].ravel() for i in (1, 2, 3, 4))
            np.testing.assert_array_equal(answered, sites.answered)
            is_answered = sites.answered
            np.testing.assert_allclose(sigma[is_answered] / energy_unit, sites.sigma[is_answered], atol=1e-4, rtol=1e-3)
            assert np.isfinite(sigma).all()
            for actual, expected, tolerance in (energy / energy_unit, sites.energy, 1e-4), (volume, sites.volume, 1e-3):
                np.testing.assert_allclose(actual[is_answered], expected[is_answered], atol=tolerance, rtol=0)
                # Far outside its domain a network can output millions of eV, so the tolerance must be relative.
                np.testing.assert_allclose(actual, expected, atol=tolerance + 1e-4 * np.abs(expected).max(), rtol=0)
        return frames

    def assert_failed_on_all_ranks(self, message):
        assert len(self.errors) == self.rank_count, self.errors
        for error in self.errors:
            assert message in error


@pytest.fixture(scope="session", name="run_program")
def run_program_fixture():
    return run_program


@pytest.fixture(scope="session")
def plugin():
    return PLUGIN


@pytest.fixture(scope="session")
def require_package():
    """A function that skips the test unless LAMMPS was built with these packages."""
    with start() as lmp:
        installed = lmp.installed_packages

    def require_packages(*packages):
        if missing := [package for package in packages if package not in installed]:
            pytest.skip(f"this LAMMPS was built without {', '.join(missing)}")

    return require_packages


@pytest.fixture(scope="session")
def run_scripts(tmp_path_factory):
    """A function that runs {name: script} on `ranks` MPI ranks, and returns {name: ScriptResult}."""

    def run_all(scripts, ranks, **variables):
        root = tmp_path_factory.mktemp(f"ranks{ranks}")
        for name, script in scripts.items():
            (root / name).mkdir()
            (root / name / "in.lmp").write_text(script)
        runner = Path(__file__).with_name("run_scripts.py")
        process = run_program(sys.executable, runner, *(root / name for name in scripts), ranks=ranks, **variables)
        assert process.returncode == 0, process.stdout + process.stderr
        return {name: ScriptResult(root / name, ranks) for name in scripts}

    return run_all
