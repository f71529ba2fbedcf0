"""Each output has one writer at a time."""

import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import vacform
from vacform import VacformError
from vacform.dataset import DataSet
from vacform.support.files import get_base_name, lock_directory, lock_file

VACFORM = [sys.executable, "-m", "vacform"]
MPIRUN = shutil.which("mpirun", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
LOCKED = "is locked by another running process"
WITHOUT_FLOCK = """
import fcntl
def reject_flock(*arguments):
    raise OSError({errno}, "flock is not supported")
fcntl.flock = reject_flock
"""
HOLD_LOCK = """
import sys
from pathlib import Path
from vacform.support.files import lock_directory, lock_file
output = Path(sys.argv[1])
with (lock_file if output.suffix else lock_directory)(output):
    print("locked", flush=True)
    sys.stdin.read()
"""


@contextmanager
def hold_lock_in_subprocess(output, preamble=""):
    arguments = [sys.executable, "-c", preamble + HOLD_LOCK, output]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, umask=0o077) as process:
        assert process.stdout.readline() == "locked\n"
        yield process


@pytest.fixture(scope="module")
def locked_directory(tmp_path_factory):
    """A directory in which other processes have locked `out`, `out.safetensors` and `out.pt`."""
    directory = tmp_path_factory.mktemp("locked")
    with (
        hold_lock_in_subprocess(directory / "out"),
        hold_lock_in_subprocess(directory / "out.safetensors"),
        hold_lock_in_subprocess(directory / "out.pt"),
    ):
        yield directory


def list_tree(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))


def test_every_command_rejects_a_locked_output(commands, cli, locked_directory, subtests):
    expected_tree = list_tree(locked_directory)
    for name in sorted(commands.keys() - {"predict"}):  # its one file is replaced atomically
        arguments, output_name = commands[name]
        with subtests.test(name):
            output = locked_directory / output_name
            assert f"{output} {LOCKED}" in cli(*arguments, "-o", output, fails=True)
            assert list_tree(locked_directory) == expected_tree


def test_python_functions_reject_a_locked_output(input_directory, alloy, locked_directory, subtests):
    from vacform import thermo, torch_backend
    from vacform.energy import training, tuning
    from vacform.energy.split import read_split
    from vacform.kmc import KineticMonteCarlo
    from vacform.thermo.plots import plot_tables

    atoms, directory, model_path = alloy(4), locked_directory / "out", locked_directory / "out.safetensors"
    sites = vacform.load("CoCrFeNi").predict(atoms)
    tables = thermo.tabulate([thermo.Crystal.predicted(atoms, sites, pressure_GPa=0)])
    split = read_split([input_directory / "energies.extxyz"])
    # The other commands take their lock inside the Python function that they call.
    calls = {
        "tables": lambda: tables.write(directory),
        "plots": lambda: plot_tables(tables, directory),
        "energy train": lambda: training.train(split, model_path, epochs=1),
        "energy tune": lambda: tuning.tune(split, model_path, trials=1, epochs=1),
        "export": lambda: torch_backend.export("CoCrFeNi", locked_directory / "out.pt"),
        "kmc": lambda: KineticMonteCarlo(atoms, temperature_K=1200).run(2000, folder=directory),
    }
    for name, call in calls.items():
        with subtests.test(name), pytest.raises(VacformError, match=LOCKED):
            call()


@pytest.mark.parametrize("name", ["label", "label-import", "energy-label", "kmc"])
def test_locked_output_terminates_every_mpi_rank(commands, locked_directory, name):
    arguments = [MPIRUN, "-n", "2", *VACFORM, *commands[name][0], "-o", locked_directory / "out"]
    run = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
    assert run.returncode != 0 and LOCKED in run.stderr and "Traceback" not in run.stderr


def test_locked_output_terminates_every_torchrun_process(commands, locked_directory):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    launcher += ["--nproc-per-node", "2"]
    arguments = [*launcher, "-m", "vacform", *commands["train"][0], "-o", locked_directory / "out.safetensors"]
    environment = os.environ | {"SLURM_STEP_NUM_TASKS": "2"}  # as under `srun torchrun`, which is one job
    run = subprocess.run(arguments, env=environment, capture_output=True, text=True, timeout=180)
    assert run.returncode != 0 and LOCKED in run.stderr


def test_exactly_one_of_two_concurrent_runs_writes(input_directory, tmp_path):
    processes = {}
    for seed in (1, 2):
        recipe = tmp_path / f"{seed}.toml"
        recipe.write_text(f"seed = {seed}\n{(input_directory / 'vacancies.toml').read_text()}")
        arguments = [*VACFORM, "label", recipe, "-q", "-o", tmp_path / "out"]
        processes[seed] = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    outputs = {seed: process.communicate(timeout=120)[0] for seed, process in processes.items()}
    (successful_seed,) = (seed for seed, process in processes.items() if process.returncode == 0)
    assert LOCKED in outputs[3 - successful_seed] or "`seed` has changed" in outputs[3 - successful_seed]
    dataset = DataSet(tmp_path / "out")
    assert (dataset.manifest["recipe"]["seed"], dataset.compute_summary().labels) == (successful_seed, 4)
    assert not list(tmp_path.rglob(".*"))


def test_model_paths_with_one_run_directory_share_a_lock(commands, cli, tmp_path):
    with lock_directory(tmp_path / "model.training"), ThreadPoolExecutor() as executor:
        assert LOCKED in executor.submit(cli, *commands["train"][0], "-o", tmp_path / "model", fails=True).result()


@pytest.mark.parametrize(("name", "lock"), [("out", lock_directory), ("out.safetensors", lock_file)])
def test_stale_lock_does_not_block_any_user(tmp_path, name, lock):
    with hold_lock_in_subprocess(tmp_path / name) as process:
        process.kill()
    (stale_lock,) = tmp_path.rglob(".*.lock")
    assert stale_lock.stat().st_mode & 0o777 == 0o666
    with lock(tmp_path / name):
        pass
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_lease_excludes_writers_without_flock(tmp_path, monkeypatch, error_number):
    preamble = WITHOUT_FLOCK.format(errno=error_number)
    monkeypatch.setattr("fcntl.flock", None)  # restores the function that the preamble replaces
    exec(preamble, {})
    with hold_lock_in_subprocess(tmp_path, preamble) as process:
        with pytest.raises(VacformError, match=LOCKED), lock_directory(tmp_path):
            pass
        process.kill()
    with lock_directory(tmp_path):
        pass
    assert list_tree(tmp_path) == []


@pytest.mark.parametrize(("name", "lock"), [("out", lock_directory), ("out.safetensors", lock_file)])
def test_symbolic_link_shares_the_lock_of_its_target(locked_directory, tmp_path, name, lock):
    (tmp_path / "link").symlink_to(locked_directory / name)
    with pytest.raises(VacformError, match=LOCKED), lock(tmp_path / "link"):
        pass


def test_nested_locks_are_reentrant_and_leave_no_files(tmp_path):
    def acquire_lock():
        with lock_directory(tmp_path / "new/out"):
            pass

    with lock_directory(tmp_path / "new/out"), ThreadPoolExecutor() as executor:
        acquire_lock()
        assert LOCKED in str(executor.submit(acquire_lock).exception())
    assert list_tree(tmp_path) == []


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("recipes/Fe0.25.toml", "Fe0.25"),
        ("Fe0.25.EXTXYZ.gz", "Fe0.25"),
        ("dump.1000.zst", "dump.1000"),
        ("POSCAR_Fe0.75", "POSCAR_Fe0.75"),
        ("...toml", "...toml"),
    ],
)
def test_base_names_keep_their_dots(path, expected):
    assert get_base_name(path) == expected


@pytest.mark.parametrize("input_name", ["vacancies.toml", "labels.extxyz"])
def test_names_that_differ_after_a_dot_get_distinct_default_outputs(
    cli, input_directory, tmp_path, monkeypatch, input_name
):
    monkeypatch.chdir(tmp_path)
    for name in ("Fe0.25", "Fe0.75"):
        cli("label", shutil.copy(input_directory / input_name, name + Path(input_name).suffix), "-q")
        assert DataSet(f"runs/{name}/data").name == name  # which is the default model name
