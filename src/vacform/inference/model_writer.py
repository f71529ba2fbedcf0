"""The writer of model files of every architecture. The core is the only reader; see docs/reference/model-format.md."""

import json
import os
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from vacform.errors import VacformError
from vacform.support.files import atomic_write


def write_model(
    path: str | os.PathLike[str],
    tensors: dict[str, np.ndarray],
    metadata: Mapping[str, Any],
    check: Callable[[Path], object],
    format_version: int = 1,
) -> None:
    """Write a model file atomically. Nothing is written if `check` raises on the temporary file."""
    fixed_entries = {"format_version": format_version, "units": {"length": "Å", "energy": "eV"}}
    text = json.dumps({**metadata, **fixed_entries}, allow_nan=False)
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].tobytes(), checksum)
    with atomic_write(path) as temporary:
        temporary.write_bytes(save(tensors, metadata={"vacform": text, "crc32": f"{checksum:08x}"}))
        check(temporary)


def create_export_check(
    predict: Callable[[Path], np.ndarray], expected: np.ndarray, tolerance: float = 1e-4, unit: str = "eV"
) -> Callable[[Path], None]:
    """Create a `check` for `write_model`: `predict`, which loads the file, must reproduce the network's `expected`."""

    def check_export(path: Path) -> None:
        difference = np.abs(predict(path) - expected).max()
        if not difference <= tolerance:
            raise VacformError(
                f"the exported model differs from the torch network by {difference:.2g} {unit}, "
                f"above the tolerance of {tolerance:g} {unit}, so no model was written"
            )

    return check_export
