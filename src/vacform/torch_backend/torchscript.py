"""All use of TorchScript. torch 2.16 has no public functions for it, so this module calls the private ones."""

import io
import pkgutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from vacform.errors import VacformError


def serialise_module(module: torch.nn.Module, extra_files: dict[str, str]) -> bytes:
    """Compile `module`, and return the bytes of a TorchScript archive."""
    script = _import_function("torch.jit._script:script")
    save = _import_function("torch.jit._serialization:save")
    buffer = io.BytesIO()
    with _suppress_deprecation_warnings():
        try:
            save(script(module), buffer, _extra_files=extra_files)
        except Exception as error:  # the compiler's exceptions share no base class
            raise VacformError(
                f"TorchScript cannot compile {type(module).__name__}. Correct the module, or use a path that ends in "
                f".pt2 to save it with torch.export. {type(error).__name__}: {str(error).strip()}"
            ) from error
    return buffer.getvalue()


def load_methods(content: bytes, names: tuple[str, ...], device: torch.device) -> dict[str, Callable[..., Any]]:
    """Load a TorchScript archive onto `device`, and return those of the methods `names` that it defines."""
    load = _import_function("torch.jit._serialization:load")
    optimized_execution = _import_function("torch.jit:optimized_execution")
    with _suppress_deprecation_warnings():
        module = load(io.BytesIO(content), map_location=device).eval()
    # The optimiser would recompile for each new batch shape.
    return {name: optimized_execution(False)(getattr(module, name)) for name in names if hasattr(module, name)}


def _import_function(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise VacformError(
            f"torch {torch.__version__} does not support TorchScript: it has no {name}. Install torch 2.16 to use "
            "TorchScript files, or write a torch.export file with `vacform export MODEL -o NAME.pt2` or "
            'torch_backend.save(module, "NAME.pt2", description)'
        ) from error


@contextmanager
def _suppress_deprecation_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*torch.jit.* (deprecated|not supported)")
        yield
