"""The processes of a training run: a single one, or those that `torchrun` has started."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import distributed

from vacform import _core
from vacform.errors import VacformError


@dataclass(frozen=True)
class ProcessGroup:
    rank: int
    size: int
    device: torch.device

    def run_on_first_rank(self, function: Callable[[], object]) -> None:
        """Call `function` on rank 0. Its VacformError is raised on every rank, so none waits in a later collective."""
        errors: list[VacformError | None] = [None]
        if self.rank == 0:
            try:
                function()
            except VacformError as error:
                errors[0] = error
        if self.size > 1:
            distributed.broadcast_object_list(errors, src=0)
        if errors[0] is not None:
            raise errors[0]


@contextmanager
def open_process_group(device_name: str, seed: int, *, single_process: bool = False) -> Iterator[ProcessGroup]:
    """Configure torch for a reproducible run, and restore the caller's thread count and random state afterwards.

    The device `cuda` includes ROCm, and `auto` is a GPU if there is one. `single_process` ignores `torchrun`.
    """
    device = _select_device(device_name)
    _core.retain_freed_memory()
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.manual_seed(seed)
        if "OMP_NUM_THREADS" not in os.environ:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)  # the operations are too small to gain from threads; use more processes
        if not single_process and distributed.is_torchelastic_launched() and not distributed.is_initialized():
            # NCCL rejects processes that share a GPU.
            has_own_gpu = device.type == "cuda" and int(os.environ["LOCAL_WORLD_SIZE"]) <= torch.cuda.device_count()
            distributed.init_process_group("nccl" if has_own_gpu else "gloo")
            stack.callback(distributed.destroy_process_group)
        if single_process or not distributed.is_initialized():
            yield ProcessGroup(0, 1, device)
        else:
            yield ProcessGroup(distributed.get_rank(), distributed.get_world_size(), device)


def _select_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise VacformError(f"unknown device {name!r}: the choices are auto, cpu and cuda")
    if name == "cuda" and not torch.cuda.is_available():
        raise VacformError(
            "device is cuda, but torch finds no GPU: install its CUDA or ROCm build, or use --device cpu"
        )
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device
