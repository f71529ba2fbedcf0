"""Tracing a module with `torch.export`, and writing and reading archives of the resulting programs."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from ase import Atoms
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
lazy from torch.export.passes import move_to_device_pass
lazy from torch.export.pt2_archive._package import load_pt2, package_pt2

from vacform.errors import VacformError
from vacform.torch_backend.description import SHELL_FEATURES, Description

DEFAULT_PROGRAM = "model"
"""The name of the program that `torch.export.load` returns."""

# torch.export specialises on sizes of 0 and 1, so the example inputs have larger ones.
_EXAMPLE_BATCH_SIZE, _EXAMPLE_NEIGHBOUR_COUNT, _EXAMPLE_MESSAGE_COUNT = 5, 7, 11


class _MethodWrapper(nn.Module):
    """Exposes one method of a module as `forward`, the only one that `torch.export` traces."""

    def __init__(self, module: nn.Module, method_name: str) -> None:
        super().__init__()
        self.wrapped, self.method_name = module, method_name

    def forward(self, *inputs: Any) -> Any:
        return getattr(self.wrapped, self.method_name)(*inputs)


def trace_stages(module: nn.Module, description: Description, names: tuple[str, ...]) -> dict[str, ExportedProgram]:
    """Trace the methods `names`, with a dynamic batch size, neighbour count and message count."""
    features, shapes = _create_example_features(description)
    programs = {}
    try:
        with _use_evaluation_mode(module), torch.no_grad():
            for name in names:
                inputs: tuple[Any, ...] = (features,)
                input_shapes: tuple[Any, ...] = (shapes,)
                if name == "read_out":
                    state, message = _MethodWrapper(module, "embed")(features)
                    messages = message.new_zeros(_EXAMPLE_MESSAGE_COUNT, message.shape[1])
                    inputs = ({key: features[key] for key in SHELL_FEATURES}, state, messages)
                    shell_shapes = {key: shapes[key] for key in SHELL_FEATURES}
                    input_shapes = (shell_shapes, [Dim.AUTO] * state.ndim, {0: Dim.DYNAMIC})
                program = torch.export.export(_MethodWrapper(module, name), inputs, dynamic_shapes=(input_shapes,))
                for node in program.graph.nodes:
                    node.meta.pop("stack_trace", None)  # it would write this machine's source paths into the file
                programs[DEFAULT_PROGRAM if name == "forward" else name] = program
    except Exception as error:  # tracing runs the user's code
        raise VacformError(
            f"torch.export cannot trace {type(module).__name__} for a variable number of atoms and neighbours. "
            f"{type(error).__name__}: {str(error).strip()}"
        ) from error
    return programs


def serialise_programs(programs: Mapping[str, ExportedProgram], extra_files: dict[str, str]) -> bytes:
    """Return the bytes of a .pt2 archive. `torch.export.save` writes only one program."""
    buffer = io.BytesIO()
    package_pt2(buffer, exported_programs=dict(programs), extra_files=extra_files)
    return buffer.getvalue()


def load_programs(content: bytes, device: torch.device) -> dict[str, Callable[..., Any]]:
    """Load a .pt2 archive onto `device`. A sole program is returned as `forward`."""
    programs = load_pt2(io.BytesIO(content)).exported_programs
    if len(programs) == 1:
        programs = {"forward": next(iter(programs.values()))}
    return {name: move_to_device_pass(program, device).module() for name, program in programs.items()}


def _create_example_features(description: Description) -> tuple[dict[str, Tensor], dict[str, dict[int, Any]]]:
    """Return zero-filled features of the right types and shapes, and the dynamic axes of each."""
    features, shapes = {}, {}
    for name, tensor in description.features(Atoms(description.card["elements"][:1], np.zeros((1, 3)))).items():
        sizes = [_EXAMPLE_BATCH_SIZE] + [_EXAMPLE_NEIGHBOUR_COUNT] * name.startswith(("shell_", "neighbour_"))
        features[name] = tensor.new_zeros(*sizes, *tensor.shape[len(sizes) :])
        shapes[name] = dict.fromkeys(range(len(sizes)), Dim.DYNAMIC)
    return features, shapes


@contextmanager
def _use_evaluation_mode(module: nn.Module) -> Iterator[None]:
    training_flags = [(submodule, submodule.training) for submodule in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for submodule, training in training_flags:
            submodule.training = training
