"""Training of lattice-energy models, of either architecture."""

import os
from typing import Any

from vacform.energy.crysfracgnn import CrysFracTask, read_crysfrac_settings
from vacform.energy.local import LocalTask
from vacform.energy.split import Split
from vacform.errors import VacformError
from vacform.fitting.distributed import ProcessGroup
from vacform.fitting.history import get_model_name
from vacform.fitting.run import run_training
from vacform.fitting.task import Task
from vacform.inference.lattice_energy import LatticeEnergyModel


def train(
    split: Split,
    output: str | os.PathLike[str],
    architecture: str = "local",
    *,
    seed: int = 1,
    progress: bool = True,
    **settings: Any,
) -> LatticeEnergyModel:
    """Train a model of the architecture `local` or `crysfracgnn` on the CPU, with no checkpoint on disk.

    `output` must not exist. `settings` may have `epochs`, or for CrysFracGNN any field of `CrysFracSettings`.
    """
    if architecture not in ("local", "crysfracgnn"):
        raise VacformError(f"unknown architecture {architecture!r}: the choices are local and crysfracgnn")
    if architecture == "local" and (unsupported := settings.keys() - {"epochs"}):
        raise VacformError(
            f"`{min(unsupported)}` is a setting of CrysFracGNN; the architecture local has only `epochs`"
        )

    def create_task(_: ProcessGroup) -> Task:
        if architecture == "local":
            return LocalTask(get_model_name(output), split, settings.get("epochs"), seed)
        return CrysFracTask(get_model_name(output), split, read_crysfrac_settings(settings))

    path = run_training(create_task, output, seed=seed, device="cpu", progress=progress, resumable=False)
    assert path is not None
    return LatticeEnergyModel(path)
