"""Models of the vacancy formation energy and volume at each atom."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

from vacform import _core
from vacform.errors import VacformError
from vacform.inference.base import Model, NativeModel
from vacform.inference.sites import EV_PER_GPA_A3, Reference, ReferenceRequest, Sites
from vacform.support.mpi import get_default_thread_count
lazy from vacform.inference.metadata import VacancyMetadata, parse_metadata

__all__ = ["EV_PER_GPA_A3", "SITE_DTYPE", "NativeVacancyModel", "Outside", "Reference", "Sites", "VacancyModel"]

SITE_DTYPE = _core.SITE
"""The record of one atom's result: `energy`, `volume` and `sigma` as float32, and `answered` as int32."""

Outside = float | Literal["keep", "error"]


class VacancyModel(Model, ABC):
    """A model of the vacancy formation energy and volume. Each back end implements `_evaluate_sites`."""

    kind = "vacancy formation model"

    @cached_property
    def metadata(self) -> VacancyMetadata:
        return parse_metadata(self.card, VacancyMetadata, self.path)

    @property
    @abstractmethod
    def has_removal_energy(self) -> bool:
        """Whether the model predicts `removal_energy` and `stability`, and supports the sample reference."""

    def predict(
        self,
        atoms: Atoms,
        *,
        reference: Reference | None = None,
        chemical_potentials: Mapping[str, float] | None = None,
        outside: Outside = math.nan,
        threads: int | None = None,
        device: str = "cpu",
        deformation: ArrayLike | None = None,
        positions: Any = None,
    ) -> Sites:
        """Predict the formation energy and volume of a vacancy at each atom.

        Args:
            atoms: The structure. ASE's dummy element X marks an element that the model lacks, like NULL in LAMMPS.
            reference: The reservoir of the removed atom: "sample" for the structure's crystalline atoms, or "local" for
                a crystal in the state of each site's environment. The default is "sample" if `has_removal_energy`.
            chemical_potentials: In eV, for each element of `atoms`. They replace the sample's own, and imply "sample".
            outside: The value of unanswered sites: a number, "keep" for the network's output, or "error" to raise.
            threads: The thread count, on which results do not depend. The default is OMP_NUM_THREADS if it is set,
                1 under MPI, and otherwise all cores.
            device: "cpu", "cuda" or "hip", with an optional index as in "cuda:1".
            deformation: For Deep Sets models, one 3 x 3 deformation gradient that replaces each atom's local strain.
            positions: Replaces `atoms.positions`. It may be any DLPack array of float64 on `device`.

        Returns:
            One entry for each atom.
        """
        fill = _parse_fill_value(outside)
        threads = get_default_thread_count() if threads is None else threads
        if not isinstance(threads, int | np.integer) or not 0 < threads < 2**31:
            raise VacformError(f"threads must be a positive integer, not {threads!r}")
        if not hasattr(atoms, "numbers"):
            raise VacformError(f"atoms must be one ase.Atoms, not a {type(atoms).__name__}")
        request = ReferenceRequest(self.elements, reference, chemical_potentials)
        prediction = self._evaluate_sites(
            atoms.positions if positions is None else positions,
            np.asarray(atoms.cell),
            atoms.pbc,
            self.get_species(atoms.numbers, threads),
            options=request.create_options(),
            threads=threads,
            device=device,
            deformation=deformation,
        )
        sites = request.create_sites(prediction, fill, threads)
        if outside == "error" and not sites.answered.all():
            unanswered, reason = np.flatnonzero(~sites.answered), sites.unanswered_reason
            raise VacformError(
                f"{len(unanswered)} of {len(sites)} sites, the first at index {unanswered[0]}, are outside the domain "
                f"of the model {self.name}{reason and '. '}{reason}"
            )
        return sites

    @abstractmethod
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
        """Return the finished records of all atoms."""


class NativeVacancyModel(NativeModel, VacancyModel):
    """A vacancy formation model that runs in the core. It reuses its workspace between calls."""

    _cached_predictor: tuple[object, _core.Predictor] | None = None

    @property
    def has_removal_energy(self) -> bool:
        return self.core.has_removal_energy()

    def get_memory_usage(self) -> int:
        """Return the size of the workspace, in bytes."""
        return self._cached_predictor[1].get_memory_usage() if self._cached_predictor else 0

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
        settings = (device, None if deformation is None else np.asarray(deformation).tolist())
        cached = self._cached_predictor
        if cached is None or cached[0] != settings:
            cached = self._cached_predictor = (settings, _core.Predictor(self.core, str(device), deformation))
        return cached[1].predict(positions, cell, pbc, species, options, threads)


def _parse_fill_value(outside: Outside) -> float | None:
    if outside in ("keep", "error"):
        return None
    try:
        return float(outside)
    except TypeError, ValueError:
        raise VacformError(f"outside must be a number, 'keep' or 'error', not {outside!r}") from None
