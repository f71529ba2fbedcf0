"""`vacform.load`, which selects the back end."""

import os
from typing import Any

from vacform.errors import VacformError
from vacform.inference.registry import load_native_model
lazy from vacform import torch_backend


def load(name_or_path: str | os.PathLike[str], *, backend: str = "native") -> Any:  # the class depends on the file
    """Load a model.

    Args:
        name_or_path: The name of a bundled model, or the path of a model file.
        backend: "native", or "torch" to run a vacancy formation model or an exported module in PyTorch.

    Returns:
        A `VacancyModel`, a `BarrierModel` or a `LatticeEnergyModel`, according to the file's architecture.
    """
    if backend == "native":
        return load_native_model(name_or_path)
    if backend == "torch":
        return torch_backend.load(name_or_path)
    raise VacformError(f"backend must be 'native' or 'torch', not {backend!r}")
