"""The interface between a replica and the sampling of its trajectory."""

from abc import ABC, abstractmethod
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from vacform.inference.vacancy import NativeVacancyModel
from vacform.kmc.diffusion import ReplicaSummary
from vacform.kmc.equilibrium import HISTOGRAM_SHAPE, make_formation_histogram, sample_formation
from vacform.kmc.walk import Arrays, System, Walk

HISTORY_KEYS = ("hops", "time", "energy", "pair_counts", "extrapolated_hops")


class Series:
    """Lists of samples by key. `prefix` identifies them among a checkpoint's arrays."""

    def __init__(self, prefix: str, checkpoint: Arrays) -> None:
        self._prefix = prefix
        self._lists: dict[str, list] = defaultdict(list)
        for key, values in checkpoint.items():
            if key.startswith(prefix):
                self._lists[key.removeprefix(prefix)] = list(values)

    def __getitem__(self, key: str) -> NDArray:
        return np.array(self._lists.get(key, []))

    def append(self, sample: Arrays) -> None:
        for key, value in sample.items():
            self._lists[key].append(value)

    def drop_odd_samples(self) -> None:
        for values in self._lists.values():
            del values[1::2]

    def get_checkpoint_arrays(self) -> Arrays:
        return {self._prefix + key: self[key] for key in self._lists}


class Recorder(ABC):
    """Samples one replica, from its start or from its checkpoint."""

    def __init__(self, system: System, vacancy_model: NativeVacancyModel | None, checkpoint: Arrays) -> None:
        self._system, self._vacancy_model = system, vacancy_model
        self._formation_histogram = checkpoint.get("formation_histogram", np.zeros(HISTOGRAM_SHAPE))

    @abstractmethod
    def get_next_sample_hops(self, hops: int) -> int:
        """Return the first hop count above `hops` that needs `record_sample`."""

    @abstractmethod
    def record_sample(self, walk: Walk) -> None:
        """Record the samples that are due at the walk's hop count, if any."""

    @abstractmethod
    def build_summary(self, walk: Walk) -> ReplicaSummary: ...

    def get_checkpoint_arrays(self) -> Arrays:
        return {"formation_histogram": self._formation_histogram}

    def _accumulate_formation(self, arrays: Arrays) -> None:
        if self._vacancy_model:
            rows = sample_formation(self._system, self._vacancy_model, arrays)
            histogram = make_formation_histogram(rows, self._system.temperature_K)
            self._formation_histogram = self._formation_histogram + histogram
