"""GPU utilisation with a small network: batches that stay on the device, and steps that launch as one CUDA graph."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

_MAX_BUFFERED_BATCHES = 256


class ReplayBuffer:
    """Returns each step's batch from a buffer whose slots are refilled after `1 + replay_count` uses."""

    def __init__(self, create_batch: Callable[[int], Any], batches_per_epoch: int, replay_count: int) -> None:
        self._create_batch, self._use_count = create_batch, 1 + replay_count
        self._slot_count = min(batches_per_epoch, _MAX_BUFFERED_BATCHES)
        self._slots: dict[int, tuple[int, Any]] = {}  # (batch index, batch)
        self._cycle, self._slot_order = -1, [0]

    def __call__(self, step: int) -> Any:
        cycle, index = divmod(step, self._slot_count)
        if self._cycle != cycle:
            self._cycle, self._slot_order = cycle, np.random.default_rng(cycle).permutation(self._slot_count).tolist()
        slot = self._slot_order[index]
        # Slots are refilled in different cycles, so that creating batches overlaps with using them.
        batch_index = (cycle + slot % self._use_count) // self._use_count * self._slot_count + slot
        if slot not in self._slots or self._slots[slot][0] != batch_index:
            self._slots[slot] = (batch_index, self._create_batch(batch_index))
        return self._slots[slot][1]


class GraphedGradients:
    """Captures `compute_gradients` once per batch shape, since launch overhead dominates its hundreds of kernels.

    A batch must consist of tensors, nested in tuples and dictionaries.
    """

    def __init__(self, compute_gradients: Callable[[Any], Tensor]) -> None:
        self._compute_gradients, self._memory_pool = compute_gradients, torch.cuda.graph_pool_handle()
        self._graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    def __call__(self, batch: Any) -> Tensor:
        inputs = list(_iterate_tensors(batch))
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._graphs:
            static_batch = deepcopy(batch)
            graph, loss = capture_graph(lambda: self._compute_gradients(static_batch), self._memory_pool)
            self._graphs[shapes] = (graph, list(_iterate_tensors(static_batch)), loss)
        graph, static_inputs, loss = self._graphs[shapes]
        for target, source in zip(static_inputs, inputs, strict=True):
            target.copy_(source)
        graph.replay()
        return loss


def capture_graph(function: Callable[[], Any], memory_pool: Any = None) -> tuple[torch.cuda.CUDAGraph, Any]:
    """Run `function` once to compile and allocate, and then capture it. Return the graph and its static outputs."""
    stream, graph = _get_capture_stream(torch.cuda.current_device()), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
        stream.synchronize()
        graph.capture_begin(pool=memory_pool)
        outputs = function()
        graph.capture_end()
    return graph, outputs


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Graphs can share a memory pool only if one stream captures them all."""
    return torch.cuda.Stream(device_index)  # type: ignore[no-untyped-call]


def _iterate_tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    else:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_tensors(item)
