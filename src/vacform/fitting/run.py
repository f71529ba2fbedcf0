"""A training run: locks, process group, resuming, the loop, and the final model with its test errors."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from vacform.fitting.checkpoints import Checkpoints, DirectoryCheckpoints
from vacform.fitting.distributed import ProcessGroup, open_process_group
from vacform.fitting.history import get_run_directory
from vacform.fitting.loop import fit_network
from vacform.fitting.task import Task
from vacform.inference.base import NativeModel
from vacform.inference.model_writer import write_model
from vacform.support.files import check_new_file, lock_directory, lock_file, remove_partial_files


def run_training(
    create_task: Callable[[ProcessGroup], Task],
    output: str | os.PathLike[str],
    *,
    seed: int,
    device: str,
    progress: bool,
    resumable: bool = True,
) -> Path | None:
    """Train a task's network, and write its best epoch to `output`.

    `create_task` is called once `output` is locked and torch is seeded. An existing `output` is replaced only if it is
    this run's own result. A `resumable` run keeps a run directory, and uses all processes of `torchrun`.

    Returns the model's absolute path (a relative one could be the name of a bundled model), or None on ranks above 0.
    """
    with ExitStack() as locks:
        with open_process_group(device, seed, single_process=not resumable) as process_group:
            process_group.run_on_first_rank(lambda: _lock_outputs(output, resumable, locks))
            task = create_task(process_group)
            checkpoints = DirectoryCheckpoints(task, Path(output)) if resumable else Checkpoints(task)
            fit_network(task, checkpoints, process_group, progress)
        return write_final_model(checkpoints, output) if process_group.rank == 0 else None


def write_final_model(checkpoints: Checkpoints, output: str | os.PathLike[str]) -> Path:
    """Write the best checkpoint to `output`, with its test errors in the metadata. Return the absolute path."""
    with checkpoints.open_best_model() as path:
        model = NativeModel(path)
        metadata = model.card | checkpoints.task.measure_test_errors(path)
        write_model(output, model.tensors(), metadata, NativeModel, model.card["format_version"])
    return Path(output).absolute()


def _lock_outputs(output: str | os.PathLike[str], resumable: bool, locks: ExitStack) -> None:
    locks.enter_context(lock_file(output, create_parents=resumable))
    if resumable:
        locks.enter_context(lock_directory(get_run_directory(output)))  # NAME and NAME.safetensors share it
        remove_partial_files(get_run_directory(output))
    else:
        check_new_file(Path(output))
