"""`make test-conda`: the plugin in conda-forge's LAMMPS, which uses Open MPI, and in ones that it was not built for.

The environments are cached in VACFORM_CONDA_DIRECTORY, by default the system's temporary directory.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from vacform.lammps.entry_point import get_plugin_path

CHECKOUT = Path(__file__).parents[2]
CACHE_DIRECTORY = Path(os.environ.get("VACFORM_CONDA_DIRECTORY", tempfile.gettempdir()))
VACFORM = (sys.executable, "-m", "vacform")
UNPRIVILEGED_USER = {"user": "nobody"} if os.getuid() == 0 else {}  # Open MPI does not run as root


def create_environment(run_command, name, package):
    if not (CACHE_DIRECTORY / name / "bin/lmp").exists():
        assert shutil.which("micromamba"), "these tests need micromamba on the PATH"
        run_command(
            "micromamba", "create", "--yes", "--prefix", CACHE_DIRECTORY / name, "--channel", "conda-forge", package
        )
    return CACHE_DIRECTORY / name


@pytest.fixture(scope="module")
def conda(run_command):
    prefix = create_environment(run_command, "vacform-openmpi", "lammps=2025.07.22=cpu*openmpi*")
    run_command(CHECKOUT / "lammps_plugin/install-for-conda", prefix)
    return prefix


@pytest.fixture(scope="module")
def older_conda(run_command):
    return create_environment(run_command, "vacform-older", "lammps=2024.08.29=cpu*nompi*")


@pytest.fixture
def job_directory(write_main_job):
    with tempfile.TemporaryDirectory() as name:
        if UNPRIVILEGED_USER:
            shutil.chown(name, **UNPRIVILEGED_USER)
        write_main_job(Path(name))
        yield Path(name)


def wrap_with_activation(prefix, *command):
    script = 'export CONDA_PREFIX="$0" PATH="$0/bin:$PATH"; . "$0/etc/conda/activate.d/vacform.sh"; exec "$@"'
    return "sh", "-c", script, prefix, *command


@pytest.mark.parametrize(("ranks", "flags"), [(1, ""), (2, ""), (1, "-sf omp -pk omp 2"), (2, "-sf opt")])
def test_main_job_runs(run_command, conda, job_directory, check_main_job, ranks, flags):
    command = wrap_with_activation(
        conda, "mpirun", "--oversubscribe", "-n", ranks, "lmp", "-in", "in.main", *flags.split()
    )
    writable_directories = {"HOME": str(job_directory), "TMPDIR": str(job_directory)}
    assert f"with {ranks} MPI tasks" in run_command(
        *command, cwd=job_directory, variables=writable_directories, **UNPRIVILEGED_USER
    )
    check_main_job(job_directory, *VACFORM)


def run_failing_job(run_command, job_directory, lmp, plugin_directory):
    return run_command(
        lmp, "-in", "in.main", cwd=job_directory, variables={"LAMMPS_PLUGIN_PATH": str(plugin_directory)}, fails=True
    )


def test_mpich_plugin_rejects_open_mpi(run_command, conda, job_directory):
    output = run_failing_job(run_command, job_directory, conda / "bin/lmp", get_plugin_path().parent)
    assert "MPICH), but this is LAMMPS 20250722 (32-bit IDs, 64-bit counts, Open MPI)" in output


def test_open_mpi_plugin_rejects_mpich(run_command, conda, job_directory):
    script = job_directory / "in.main"
    script.write_text(f"plugin clear\nplugin load {conda}/lib/vacform/plugin/vacformplugin.so{script.read_text()}")
    output = run_failing_job(run_command, job_directory, Path(sys.executable).with_name("lmp"), "")
    assert "Open MPI), but this is LAMMPS 20250722 (32-bit IDs, 64-bit counts, MPICH)" in output


def test_plugin_rejects_an_older_serial_release(run_command, older_conda, job_directory):
    output = run_failing_job(run_command, job_directory, older_conda / "bin/lmp", get_plugin_path().parent)
    assert "but this is LAMMPS 20240829 (32-bit IDs, 64-bit counts, MPI STUBS)" in output


def test_install_script_rejects_serial_lammps(run_command, older_conda):
    assert "Install one with MPI" in run_command(CHECKOUT / "lammps_plugin/install-for-conda", older_conda, fails=True)
