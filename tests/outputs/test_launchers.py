"""A launcher's tasks must be one MPI job."""

import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from vacform.cli import COMMANDS
from vacform.support.mpi import get_task_count

VACFORM = [sys.executable, "-m", "vacform"]
MPIRUN = shutil.which("mpirun", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("variable", ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"])
def test_every_command_rejects_tasks_that_are_not_one_job(commands, cli, tmp_path, monkeypatch, variable):
    from vacform.support.mpi import import_mpi

    assert import_mpi().COMM_WORLD.size == 1
    monkeypatch.setenv(variable, "4")
    command_lines = [[*arguments, "-o", tmp_path / output_name] for arguments, output_name in commands.values()]
    command_lines += [["info"], ["doctor"], ["lammps", "-in", "in.absent"]]
    command_lines += [["validate", "CoCrFeNi", __file__, "-o", tmp_path / "validation"]]
    assert {arguments[0] for arguments in command_lines} == COMMANDS.keys()
    for arguments in command_lines:
        message = cli(*arguments, fails=True)
        assert f"4 tasks ({variable}=4)" in message and "one MPI job" in message
    assert not any(tmp_path.iterdir())


def test_python_labelling_rejects_tasks_that_are_not_one_job(input_directory, tmp_path, monkeypatch):
    from vacform import VacformError, labelling
    from vacform.support.mpi import import_mpi

    self_communicator = import_mpi().COMM_SELF
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    with pytest.raises(VacformError, match="not one MPI job"):
        labelling.label(input_directory / "vacancies.toml", tmp_path, progress=False)
    dataset = labelling.label(input_directory / "vacancies.toml", tmp_path, comm=self_communicator, progress=False)
    assert dataset.compute_summary().labels == 4


def test_all_ranks_exit_without_pmi(commands, tmp_path):
    """Hydra's tasks, with their connection to it removed, are what `srun --mpi=none` starts."""
    without_pmi = ["env", "-u", "PMI_FD", "-u", "PMI_RANK", "-u", "PMI_SIZE", "SLURM_STEP_NUM_TASKS=2"]
    arguments = [MPIRUN, "-n", "2", *without_pmi, *VACFORM, *commands["label"][0], "-o", tmp_path / "out"]
    run = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
    assert run.returncode != 0 and "not one MPI job" in run.stderr and "Traceback" not in run.stderr
    assert not any(tmp_path.iterdir())


def test_serial_command_rejects_several_ranks(commands, tmp_path):
    arguments = [MPIRUN, "-n", "2", *VACFORM, *commands["train"][0], "-o", tmp_path / "out.safetensors"]
    run = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
    assert run.returncode != 0 and "torchrun" in run.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_ARRAY_TASK_ID": "3", "SLURM_ARRAY_TASK_COUNT": "8", "SLURM_NTASKS": "4"},  # a job array's batch script
        {"SLURM_NTASKS": "1", "SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"},  # srun -n 1
        {"PMI_SIZE": "1", "SLURM_STEP_NUM_TASKS": "4"},  # mpirun -n 1 in an allocation of 4 nodes
    ],
)
def test_single_task_runs(commands, cli, tmp_path, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert get_task_count() == 1
    assert "4 labels" in cli(*commands["label"][0], "-o", tmp_path / "out")


def test_interactive_shell_counts_as_one_task():
    environment = os.environ | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1"}
    arguments = [sys.executable, "-c", "from vacform.support.mpi import get_task_count; print(get_task_count())"]
    controller, terminal = pty.openpty()
    with open(controller, "rb"), open(terminal, "rb"):
        for stdin, expected in ((terminal, b"1\n"), (subprocess.DEVNULL, b"4\n")):
            assert subprocess.run(arguments, env=environment, stdin=stdin, capture_output=True).stdout == expected
