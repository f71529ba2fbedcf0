"""Labels predicted by a teacher model, for training a smaller network on many more cells."""

from collections import Counter

import numpy as np
from ase import units

from vacform.dataset import DropReason, State
from vacform.inference.vacancy import VacancyModel
from vacform.labelling.engine import Engine
from vacform.labelling.host import Host, deform_host, is_identity


class DistillationLabeller:
    """Has the interface of `CellLabeller`, but LAMMPS relaxes only the host."""

    def __init__(
        self, engine: Engine, host: Host, sites: np.ndarray, teacher: VacancyModel, random: np.random.Generator
    ) -> None:
        self._engine, self._host, self._sites, self._teacher, self._random = engine, host, sites, teacher, random
        self.dropped: Counter[str] = Counter()

    def label_deformation(self, deformation: np.ndarray) -> tuple[State, Host]:
        engine, sites = self._engine, self._sites
        host = self._host if is_identity(deformation) else deform_host(engine, self._host, deformation, self._random)
        predicted = self._teacher.predict(host.to_atoms(engine.elements), threads=1)
        self.dropped[DropReason.OUTSIDE_TEACHER_DOMAIN] += int((~predicted.answered[sites]).sum())
        energy, volume, removal_energy = np.full((3, len(host.species)), np.nan)
        energy[sites], volume[sites] = predicted.energy[sites], predicted.volume[sites]
        if self._teacher.has_removal_energy:
            removal_energy[sites] = predicted.removal_energy[sites]
        conditions = (deformation, float(host.pressure / units.GPa), np.full(len(engine.elements), np.nan))
        labels, atomic_volume = (energy, volume, energy + host.pressure * volume), host.volume / len(host.species)
        return State(host.species, host.cell_matrix, *conditions, *labels, atomic_volume, removal_energy), host
