"""A model for Python and ASE whose network runs in torch."""

import functools
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from vacform import _core
from vacform.errors import VacformError
from vacform.features import periodic_images
from vacform.inference.base import resolve_model_path
from vacform.inference.network_files import load_network
from vacform.inference.registry import load_native_vacancy_model
from vacform.inference.vacancy import NativeVacancyModel, VacancyModel
from vacform.support.files import compute_checksum
from vacform.torch_backend.description import Description
from vacform.torch_backend.evaluator import HostedEvaluator
from vacform.torch_backend.module_file import ModuleFile

_ZIP_SIGNATURE = b"PK\x03\x04"


class TorchModel(VacancyModel):
    """A vacancy formation model on the torch back end, as returned by `vacform.load(..., backend="torch")`."""

    def __init__(self, path: Path, file: ModuleFile) -> None:
        super().__init__(path, file.description.card)
        self.file = file
        self._cached_evaluator: tuple[object, HostedEvaluator] | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[Path, ModuleFile]]:
        return TorchModel, (self.path, self.file)

    @functools.cached_property
    def has_removal_energy(self) -> bool:
        return (self._cached_evaluator[1] if self._cached_evaluator else HostedEvaluator(self.file)).has_removal_energy

    def _evaluate_sites(
        self,
        positions: Any,
        cell: ArrayLike,
        pbc: ArrayLike,
        species: NDArray[np.int32],
        *,
        options: _core.ReferenceOptions,
        threads: int,
        device: str,
        deformation: ArrayLike | None,
    ) -> _core.Prediction:
        if hasattr(positions, "__dlpack__") and not isinstance(positions, np.ndarray):
            # torch exports a tensor through DLPack only from its current GPU.
            tensor = positions if isinstance(positions, torch.Tensor) else torch.from_dlpack(positions)
            positions = tensor.numpy(force=True)
        owned = len(species)
        all_positions, owner = periodic_images(positions, cell, pbc, self.cutoff)
        if len(positions) != owned:
            raise VacformError(f"positions has {len(positions)} rows, expected {owned}, one for each atom")
        all_species = species[owner]
        settings = (device, None if deformation is None else np.asarray(deformation).tolist())
        with self._lock:
            if self._cached_evaluator is None or self._cached_evaluator[0] != settings:
                self._cached_evaluator = (settings, HostedEvaluator(self.file, str(device), deformation))
            evaluator = self._cached_evaluator[1]
            messages = np.empty((len(owner), evaluator.exchange_width), np.float32)
            evaluator.embed(all_positions, all_species, owned, messages, threads)
            messages[owned:] = messages.take(owner[owned:], axis=0)
            prediction = _core.Prediction(owned, evaluator.has_removal_energy)
            evaluator.read_out(prediction.sites, prediction.removals, threads)
        metadata = evaluator.metadata_json
        _core.finish_prediction(prediction, metadata, all_positions, all_species, deformation, options, threads)
        return prediction


def load(name_or_path: str | os.PathLike[str]) -> TorchModel:
    """Load a `torch.export` or TorchScript file, or trace a bundled or native model with `torch.export`."""
    path = resolve_model_path(name_or_path)
    with path.open("rb") as stream:
        is_archive = stream.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE
    return TorchModel(path, ModuleFile.read(path) if is_archive else _trace_native_file(path, compute_checksum(path)))


def convert_native_model(model: NativeVacancyModel, **options: bool) -> ModuleFile:
    """Serialise a native model's network. `options` are those of `ModuleFile.from_module`."""
    with torch.random.fork_rng(devices=[]):  # constructing a network draws its initial weights
        network = load_network(model)
    return ModuleFile.from_module(network, Description.from_model(model), **options)


@functools.lru_cache(maxsize=8)
def _trace_native_file(path: Path, file_checksum: str) -> ModuleFile:
    """Tracing takes seconds, and a LAMMPS script may redefine its compute in a loop. `file_checksum` is a cache key."""
    return convert_native_model(load_native_vacancy_model(path))
