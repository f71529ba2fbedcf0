"""The directory of a training run, and the history of its epochs."""

import os
from pathlib import Path

import numpy as np

lazy from vacform.support import plotting

HISTORY_FILE_NAME = "history.csv"

type Metrics = dict[str, float]


def get_model_name(model_path: str | os.PathLike[str]) -> str:
    """Return `MODEL` for `MODEL.safetensors`."""
    return Path(model_path).name.removesuffix(".safetensors")


def get_run_directory(model_path: str | os.PathLike[str]) -> Path:
    """Return `MODEL.training`, beside `MODEL.safetensors`."""
    return Path(model_path).with_name(get_model_name(model_path) + ".training")


def read_history(model_path: str | os.PathLike[str]) -> np.ndarray | None:
    """Return one record per epoch with the columns of history.csv, or None if the run directory has no history."""
    path = get_run_directory(model_path) / HISTORY_FILE_NAME
    return np.genfromtxt(path, delimiter=",", names=True, ndmin=1) if path.is_file() else None


def plot_history(history: np.ndarray, path: str | os.PathLike[str]) -> None:
    """Plot the losses and validation errors that `read_history` returns."""
    panels = {
        "Huber loss": {"training_loss": "training", "validation_loss": "validation"},
        "validation error (eV)": {"validation_mae": "MAE", "validation_rmse": "RMSE"},
    }
    with plotting.create_panels(path, len(panels)) as axes:
        for panel, (axis_label, lines) in zip(axes, panels.items(), strict=True):
            for (column, label), colour in zip(lines.items(), plotting.PALETTE, strict=False):
                panel.semilogy(history["epoch"], history[column], label=label, color=colour)
            panel.set(xlabel="epoch", ylabel=axis_label)
            panel.legend(frameon=False)
