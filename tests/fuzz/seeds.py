"""Writes the fuzzer's seed corpus to a directory: an outline of every available model, and one unmodified file."""

import json
import sys
from pathlib import Path

import numpy as np

import vacform

STORED = sorted((Path(__file__).parents[1] / "stored").glob("*/*.safetensors"))


def format_outline(model):
    """Formats a model for fuzz_models.cpp, with truncated weights and only the metadata that the core reads."""
    card = {key: value for key, value in model.card.items() if key not in ("provenance", "test_errors")}
    lines = [json.dumps(card, separators=(",", ":"))]
    for name, tensor in model.tensors().items():
        values = tensor.ravel()
        values = values if np.array_equal(values, values.round()) and values.any() else values[:5]
        if not tensor[-1].any():  # a radial table must end in zeros
            values = [0]
        lines.append(" ".join([name, *map(str, tensor.shape), ":", *(f"{value:.3g}" for value in values)]))
    return "\n".join(lines)


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    directory.mkdir(parents=True, exist_ok=True)
    for index, source in enumerate([*vacform.shipped_models(), *STORED]):
        (directory / f"outline-{index}").write_text(format_outline(vacform.load(source)))
    (directory / "file").write_bytes(STORED[0].read_bytes())
