"""Embed and read out with a torch module. The caller, LAMMPS or `TorchModel`, exchanges messages between the stages."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from vacform import _core
from vacform.errors import VacformError
from vacform.networks import base as columns
from vacform.torch_backend.description import SHELL_FEATURES
from vacform.torch_backend.module_file import ModuleFile

REMOVAL_FORMAT_VERSION = 4  # the first model format with removal energies
MAX_LOG_SIGMA = 88  # exp(88) is near the float32 maximum

# Atoms per call of the module. On a CPU, the networks run fastest while their activations stay in its cache.
CPU_BATCH = {"two-hop": 2048, "deepsets": 128}
GPU_BATCH = {"two-hop": 131072, "deepsets": 8192}


class HostedEvaluator:
    """One module on one device.

    A two-stage module exchanges its message, and one more float: whether the atom's local environment is complete.
    """

    def __init__(self, file: ModuleFile, device: str = "cpu", deformation: ArrayLike | None = None) -> None:
        self._source = file.source
        self._builder = file.description.create_builder(device, deformation)
        self._device = _resolve_torch_device(device)
        self._stages = file.load_stages(self._device)
        self._has_two_stages = "embed" in self._stages
        architecture = file.description.card["architecture"]
        if self._has_two_stages and architecture != "two-hop":
            raise VacformError(f"{self._source} has two stages, so it needs two-hop features, not {architecture}")
        self._batch_size = (CPU_BATCH if self._device.type == "cpu" else GPU_BATCH)[architecture]
        self._embedded_batches: list[tuple[slice, dict[str, Tensor], Tensor]] = []
        self._owned = 0
        self._species = self._inside = self._messages = torch.empty(0)
        self.exchange_width = 0
        self._output_count = 0
        card = file.description.card
        self._probe_module(card["geometry"]["closest"])
        self.has_removal_energy = self._output_count == columns.FULL_OUTPUT_COUNT
        # The description's version is that of the model whose features it copies, whatever the module returns.
        version = REMOVAL_FORMAT_VERSION if self.has_removal_energy else REMOVAL_FORMAT_VERSION - 1
        self.metadata_json = json.dumps(card | {"format_version": version})

    def embed(
        self,
        positions: NDArray[np.float64],
        species: NDArray[np.int32],
        owned: int,
        messages: NDArray[np.float32],
        threads: int,
    ) -> None:
        """Bin `owned` atoms followed by their ghosts, and write the owned atoms' rows of `messages`.

        `messages` is [atoms, exchange_width]. The caller fills its ghost rows, and keeps it until `read_out` returns.
        """
        self._embedded_batches.clear()
        self._bin_atoms(positions, species, owned, threads)
        if not self._has_two_stages:
            return
        self._messages = torch.from_numpy(messages)
        with self._use_inference_mode(threads):
            for rows, features, complete in self._generate_batches(threads):
                state, message = self._run_embed_stage(features)
                self._validate_output(message, (len(complete), self.exchange_width - 1), "`embed`, as its message,")
                self._messages[rows, :-1] = message
                self._messages[rows, -1] = complete
                self._embedded_batches.append((rows, {name: features[name] for name in SHELL_FEATURES}, state))

    def read_out(self, sites: NDArray[np.void], removals: NDArray[np.void] | None, threads: int) -> None:
        """Write one `_core.SITE` record for each owned atom and, optionally, one `_core.REMOVAL_SITE`."""
        with self._use_inference_mode(threads):
            outputs = torch.empty(self._owned, self._output_count, dtype=torch.float32, device=self._device)
            for rows, values in self._run_last_stage(threads):
                shape = (rows.stop - rows.start, self._output_count)
                outputs[rows] = self._validate_output(values, shape, "its last stage")
            if removals is not None:
                _copy_records(_convert_removal_outputs(outputs), removals)
            # Zero times a value is zero only if that value is finite.
            answered = (
                self._inside & (outputs[:, 3] < 0) & (outputs[:, 2] < MAX_LOG_SIGMA) & ((0 * outputs).sum(1) == 0)
            )
            outputs[:, 2].clamp_(max=MAX_LOG_SIGMA).exp_()
            outputs.view(torch.int32)[:, 3] = answered
            _copy_records(outputs[:, : columns.BASIC_OUTPUT_COUNT], sites)

    def _run_last_stage(self, threads: int) -> Iterator[tuple[slice, Any]]:
        return self._run_read_out_stage() if self._has_two_stages else self._run_forward_stage(threads)

    def _run_forward_stage(self, threads: int) -> Iterator[tuple[slice, Any]]:
        for rows, features, _ in self._generate_batches(threads):
            yield rows, self._stages["forward"](features)

    def _run_read_out_stage(self) -> Iterator[tuple[slice, Any]]:
        batches, self._embedded_batches = self._embedded_batches, []
        exchanged, self._messages = self._messages.to(self._device), torch.empty(0)
        messages, complete = exchanged[:, :-1].contiguous(), exchanged[:, -1] != 0
        all_complete = bool(complete.all())
        for rows, shell, state in batches:
            if not all_complete:
                self._inside[rows] &= complete[shell["shell_index"]].all(1)
            yield rows, self._stages["read_out"](shell, state, messages)

    def _bin_atoms(self, positions: NDArray[np.float64], species: NDArray[np.int32], owned: int, threads: int) -> None:
        self._builder.bin(positions, species, owned, threads=threads)
        self._owned = owned
        with self._use_inference_mode(threads):
            # A centre that the model lacks is unanswered anyway; as species 0 it is a valid index for any module.
            self._species = torch.from_numpy(np.maximum(species[:owned], 0)).to(self._device)
            self._inside = torch.empty(owned, dtype=torch.bool, device=self._device)

    def _generate_batches(self, threads: int) -> Iterator[tuple[slice, dict[str, Tensor], Any]]:
        """Yield each batch's rows, the module's input, and `complete`. The tensors share the core's memory."""
        for start in range(0, self._owned, self._batch_size):
            rows = slice(start, min(start + self._batch_size, self._owned))
            arrays = self._builder.compute_rows(np.arange(rows.start, rows.stop, dtype=np.int32), threads=threads)
            features = {name: torch.from_dlpack(array) for name, array in arrays.items()}
            self._inside[rows] = features.pop("inside")
            complete = features.pop("complete", None)
            yield rows, features | {"species": self._species[rows]}, complete

    def _run_embed_stage(self, features: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        result = self._stages["embed"](features)
        if not isinstance(result, tuple | list) or len(result) != 2 or not all(map(torch.is_tensor, result)):
            raise VacformError(f"{self._source}: `embed` must return two tensors, the state and the message")
        return result[0], result[1]

    def _probe_module(self, closest: float) -> None:
        """Evaluate three atoms, to measure the exchange and output widths, and to detect most errors before a run."""
        positions, species = np.eye(3) * (closest + 0.1), np.zeros(3, np.int32)
        if self._has_two_stages:
            self._bin_atoms(positions, species, 3, 1)
            with self._use_inference_mode(1):
                message = self._run_embed_stage(next(self._generate_batches(1))[1])[1]
            self.exchange_width = (message.shape[-1] if message.ndim else 0) + 1
        self.embed(positions, species, 3, np.empty((3, self.exchange_width), np.float32), 1)
        with self._use_inference_mode(1):
            _, outputs = next(self._run_last_stage(1))
        shapes = [[3, columns.BASIC_OUTPUT_COUNT], [3, columns.FULL_OUTPUT_COUNT]]
        if not isinstance(outputs, Tensor) or list(outputs.shape) not in shapes:
            raise VacformError(
                f"{self._source}: its last stage must return a tensor of shape {shapes[0]} or {shapes[1]}, "
                f"not {_describe_output(outputs)}"
            )
        self._output_count = outputs.shape[1]

    def _validate_output(self, value: Any, shape: tuple[int, int], stage: str) -> Tensor:
        if not isinstance(value, Tensor) or value.shape != shape:
            actual = _describe_output(value)
            raise VacformError(f"{self._source}: {stage} must return a tensor of shape {list(shape)}, not {actual}")
        return value

    @contextmanager
    def _use_inference_mode(self, threads: int) -> Iterator[None]:
        previous_threads = torch.get_num_threads()
        if threads != previous_threads:
            torch.set_num_threads(threads)
        try:
            with torch.inference_mode():
                yield
        except VacformError:
            raise
        except torch.OutOfMemoryError as error:
            raise VacformError(f"{self._device} is out of memory: use more GPUs, or fewer atoms ({error})") from error
        except Exception as error:
            raise VacformError(f"{self._source} raised {type(error).__name__}: {str(error).strip()}") from error
        finally:
            if threads != previous_threads:
                torch.set_num_threads(previous_threads)


def _describe_output(value: Any) -> str:
    return f"one of shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__


def _convert_removal_outputs(outputs: Tensor) -> Tensor:
    """Return the fields of `_core.REMOVAL_SITE` as columns."""
    linear = outputs[:, columns.REMOVAL_ENERGY : columns.STABLE]
    probabilities = outputs[:, columns.STABLE : columns.LOG_NOISE].sigmoid()
    noise_variance = (2 * outputs[:, columns.LOG_NOISE]).clamp(max=MAX_LOG_SIGMA).exp()
    return torch.column_stack([linear, probabilities, noise_variance, outputs[:, columns.ENERGY]])


def _copy_records(values: Tensor, records: NDArray[np.void]) -> None:
    records.view(np.float32).reshape(values.shape)[:] = values.cpu().numpy()


def claim_device(name: str, node_rank: int) -> str:
    """Make this rank's device current, and return its name. Without an index in `name`, ranks take GPUs round-robin.

    The core restores the current device after each call, so otherwise every rank would also open a context on GPU 0.
    """
    kind, _, index = name.partition(":")
    if kind != "cpu":
        device_count = _core.get_device_count(name)  # also validates the syntax
        if index and int(index) >= device_count:
            raise VacformError(f"there is no device {name}: the indices here are 0 to {device_count - 1}")
        name = f"{kind}:{index or node_rank % device_count}"
    if (device := _resolve_torch_device(name)).type == "cuda":
        torch.cuda.set_device(device)
    return name


def _resolve_torch_device(device: str) -> torch.device:
    kind, _, index = device.partition(":")
    if kind not in ("cuda", "hip"):
        return torch.device("cpu")
    if not getattr(torch.version, kind) or not torch.cuda.is_available():
        build = "CUDA" if kind == "cuda" else "ROCm"
        raise VacformError(
            f"torch {torch.__version__} cannot use the device {kind}: install a {build} build of torch, "
            "or use the native back end, which needs no torch"
        )
    return torch.device("cuda", int(index or 0))  # torch's device type for AMD GPUs is also cuda
