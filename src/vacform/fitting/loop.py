"""The optimisation loop of every kind of model."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from vacform.fitting.checkpoints import Checkpoints
from vacform.fitting.distributed import ProcessGroup
from vacform.fitting.replay import GraphedGradients, ReplayBuffer
from vacform.fitting.task import OVERALL, Task

_CHECKPOINT_INTERVAL_SECONDS = 60


def fit_network(task: Task, checkpoints: Checkpoints, process_group: ProcessGroup, progress: bool) -> None:
    """Train `task.network` in place, starting from the state that `checkpoints` has stored, if any."""
    schedule, is_first_rank = task.schedule, process_group.rank == 0
    first_step = checkpoints.restore_state()
    steps_per_epoch = task.batches_per_epoch * (1 + task.replay_count)
    step_count = schedule.epochs * steps_per_epoch
    get_batch: Callable[[int], Any] = task.get_batch
    if task.replay_count:
        get_batch = ReplayBuffer(task.get_batch, task.batches_per_epoch, task.replay_count)
    compute_gradients = _create_gradient_function(task, process_group)

    with ExitStack() as stack:
        if task.flush_denormals:
            torch.set_flush_denormal(True)
            stack.callback(torch.set_flush_denormal, False)
        is_hidden = not (progress and is_first_rank)
        progress_bar = stack.enter_context(
            tqdm(total=step_count, initial=first_step, unit="step", mininterval=1, smoothing=0, disable=is_hidden)
        )

        def validate_epoch(epoch: int, training_loss: float) -> float:
            metrics = task.compute_validation_metrics(epoch)
            checkpoints.record_epoch(epoch, training_loss, metrics)
            status = f"epoch {epoch}/{schedule.epochs}, {task.progress_format.format(**metrics)}"
            progress_bar.set_postfix_str(status, refresh=False)
            return metrics["validation_loss"]

        if is_first_rank and not checkpoints.history:
            validate_epoch(0, float("nan"))  # so that fine-tuning never ends worse than its base model
        # The sum stays on the device, since reading it would synchronise the CPU with the GPU at every step.
        loss_sum, loss_count = torch.zeros((), dtype=torch.float64, device=process_group.device), 0
        last_save_time = time.monotonic()
        for step in range(first_step, step_count):
            schedule.start_step(step, step_count)
            loss_sum += compute_gradients(get_batch(step))
            loss_count += 1
            schedule.optimiser.step()
            progress_bar.update()
            if not is_first_rank:
                continue
            epoch, step_in_epoch = divmod(step + 1, steps_per_epoch)
            if step_in_epoch == 0:
                schedule.finish_epoch(validate_epoch(epoch, float(loss_sum) / loss_count))
                loss_sum, loss_count = torch.zeros_like(loss_sum), 0
                if schedule.should_stop(epoch - int(checkpoints.best_rows[OVERALL]["epoch"])):
                    break
            if step_in_epoch == 0 or time.monotonic() - last_save_time > _CHECKPOINT_INTERVAL_SECONDS:
                checkpoints.save_state(step + 1)
                last_save_time = time.monotonic()


def _create_gradient_function(task: Task, process_group: ProcessGroup) -> Callable[[Any], Tensor]:
    """Create a function that stores a batch's gradients in the parameters, and returns the loss to record."""
    module: Any = _LossModule(task)
    if task.compile:
        module = torch.compile(module, dynamic=True)
    if process_group.size > 1:
        module = DistributedDataParallel(module)
    parameters = [parameter for parameter in task.network.parameters() if parameter.requires_grad]
    is_on_gpu, max_norm = process_group.device.type == "cuda", task.schedule.max_gradient_norm

    def compute_gradients(batch: Any) -> Tensor:
        loss, recorded_loss = module(batch)
        task.network.zero_grad(set_to_none=not is_on_gpu)  # CUDA graphs capture the gradients' addresses
        loss.backward()
        if max_norm is not None:
            nn.utils.clip_grad_norm_(parameters, max_norm, foreach=True)
        return recorded_loss.detach()

    use_graphs = is_on_gpu and task.replay_count and process_group.size == 1
    return GraphedGradients(compute_gradients) if use_graphs else compute_gradients


class _LossModule(nn.Module):
    """The network and its loss as one module, so that they are compiled together."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.network, self._compute_loss = task.network, task.compute_loss

    def forward(self, batch: Any) -> tuple[Tensor, Tensor]:
        return self._compute_loss(batch)
