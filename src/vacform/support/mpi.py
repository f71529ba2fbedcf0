"""Launcher detection and collective operations, which also work without MPI. Importing this does not load MPI."""

import os
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

from vacform.errors import VacformError, create_missing_extra_error

# Innermost launcher first: inside a Slurm job, mpirun starts its own daemons with srun, one per node.
_TASK_COUNT_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def import_mpi() -> Any:
    """Import and return `mpi4py.MPI`."""
    return import_lammps_extra("mpi4py.MPI")


def import_lammps_extra(name: str) -> Any:
    """Import a module of the `lammps` extra, or raise VacformError with the installation command."""
    try:
        return import_module(name)
    except (ImportError, RuntimeError) as error:  # mpi4py raises RuntimeError when it finds no MPI library
        raise create_missing_extra_error("this needs LAMMPS and mpi4py", "lammps", error) from error


def get_default_thread_count() -> int:
    """Return OMP_NUM_THREADS if set, 1 under MPI, whose ranks share the cores, and otherwise the usable core count."""
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if setting.isdecimal() and int(setting) > 0:
        return int(setting)
    return 1 if is_under_mpi() else os.process_cpu_count() or 1


def get_task_count() -> int:
    """Return the number of tasks that mpirun or srun started with this command line, or 1 without a launcher."""
    if "SLURM_PTY_PORT" in os.environ and (os.isatty(0) or os.isatty(2)):
        return 1  # typed into the shell of `srun -n N --pty`, which only one task has
    return next(iter(_read_task_counts().values()), 1)


def is_under_mpi() -> bool:
    """Return whether this process was launched as one of several tasks."""
    return get_task_count() > 1


def get_world_communicator() -> Any:
    """Load MPI and return COMM_WORLD. Raise VacformError if the launcher's tasks did not join one MPI job."""
    world = import_mpi().COMM_WORLD
    if world.size == 1 and is_under_mpi():
        library, version = import_mpi().get_vendor()
        raise VacformError(
            f"{_describe_launch()}, but they are not one MPI job: MPI_COMM_WORLD has size 1, so every task would "
            f"repeat the whole job. Use the mpirun of the MPI library that mpi4py loads ({library} "
            f"{'.'.join(map(str, version))}), or `srun --mpi=pmi2` or another interface of `srun --mpi=list`. "
            f"{_describe_independent_tasks()}"
        )
    return world


def get_launched_communicator() -> Any:
    """Return COMM_WORLD under a launcher with several tasks. Otherwise return None, without loading MPI."""
    return get_world_communicator() if is_under_mpi() else None


def check_single_task(operation: str, remedy: str = "Start one task") -> None:
    """Reject several tasks of mpirun or srun for an `operation` that does not use MPI."""
    if is_under_mpi():
        raise VacformError(
            f"{_describe_launch()}, but {operation} does not run as one MPI job, so every task would repeat the whole "
            f"job. {remedy}. {_describe_independent_tasks()}"
        )


def _read_task_counts() -> dict[str, int]:
    return {name: int(os.environ[name]) for name in _TASK_COUNT_VARIABLES if os.environ.get(name, "").isdecimal()}


def _describe_launch() -> str:
    variable, task_count = next(iter(_read_task_counts().items()))
    return f"the launcher started {task_count} tasks ({variable}={task_count})"


def _describe_independent_tasks() -> str:
    options = " ".join(f"-u {variable}" for variable in _read_task_counts())
    return f"If each task has its own input and output, prefix the command with `env {options}`"


def run_collective[Result](
    comm: Any, work: Callable[[], Result], on_wait: Callable[[], None] = lambda: None
) -> list[Result]:
    """Run `work` on every rank and return all results. If it fails on any rank, it raises on all, so none hangs.

    With no `comm`, this process is the only rank. `on_wait` is called repeatedly while other ranks are still working.
    """
    if not comm:
        return [work()]
    try:
        outcome: tuple[Any, Exception | None] = (work(), None)
    except Exception as error:
        outcome = (None, error)
    # A blocking barrier would spin, and take a core from the ranks that are still working.
    barrier = comm.Ibarrier()
    while not barrier.Test():
        on_wait()
        time.sleep(0.01)
    outcomes = comm.allgather(outcome)
    for _, failure in [outcome, *outcomes]:
        if failure is not None:
            raise failure
    return [result for result, _ in outcomes]
