"""The data, settings and software of a run, as its model's metadata and its checkpoint record them."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch

from vacform import __version__
from vacform.config.stored_settings import StoredSettings
from vacform.dataset import DataSet

# Stored keys of a checkpoint's identity.
DATASET_KEY, BASE_MODEL_KEY, _PROCESS_COUNT_KEY = "data set", "model to start from", "number of processes"


def get_software_versions() -> dict[str, str]:
    return {"vacform": __version__, "torch": str(torch.__version__)}


def describe_run(
    datasets: Sequence[DataSet], settings: StoredSettings, process_count: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the model's provenance and the checkpoint's identity. Counting the labels validates every shard."""
    summaries = [
        {key: value for key, value in dataset.manifest.items() if key not in ("elements", "format_version")}
        | asdict(dataset.compute_summary())
        for dataset in datasets
    ]
    potentials = [dataset.get_potential() for dataset in datasets]
    provenance = {
        "potential": potentials[0] if all(potential == potentials[0] for potential in potentials) else None,
        "data": summaries,
        "training": settings.to_metadata() | {"processes": process_count},
        "software": get_software_versions(),
    }
    identity = settings.to_metadata() | {
        DATASET_KEY: [{key: summary[key] for key in ("name", "cells", "labels", "sha256")} for summary in summaries],
        _PROCESS_COUNT_KEY: process_count,
    }
    return provenance, identity


def add_epoch_to_provenance(metadata: dict[str, Any], epoch: int, metrics: dict[str, float]) -> dict[str, Any]:
    """Return a copy of `metadata` whose provenance has the epoch and its validation metrics."""
    return metadata | {"provenance": {**metadata["provenance"], "epoch": epoch, **metrics}}
