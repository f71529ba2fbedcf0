"""Simulation setup, and assembly of a run's result."""

import hashlib
import os
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike

from vacform import _core
from vacform.crystal.order import compute_warren_cowley
from vacform.crystal.site_map import LatticeMap, map_to_lattice
from vacform.embedding import ATTEMPT_FREQUENCY_THZ, get_species
from vacform.errors import VacformError
from vacform.inference.base import MODELS_DIRECTORY, NativeModel, shipped_models
from vacform.inference.registry import ModelOrName, load_barrier_model, load_native_vacancy_model
from vacform.inference.vacancy import NativeVacancyModel
from vacform.kmc.analysis import Analyzer
from vacform.kmc.pressure import check_static_pressure, get_default_pressure_GPa
from vacform.kmc.replica import Job, get_frame_name
from vacform.kmc.result import Result
from vacform.kmc.run_directory import RunDirectory
from vacform.kmc.runner import Outcome, Runner
from vacform.kmc.schedule import MIN_HOPS, AdaptiveSchedule, FixedSchedule, make_adaptive_schedule
from vacform.kmc.walk import System, Walk
from vacform.structures import Frame, open_frame_writer
from vacform.structures.pressure import check_pressure as check_pressure_range
from vacform.support.files import lock_directory
from vacform.support.mpi import run_collective

MAX_HOPS = 10**13
DEFAULT_MAX_HOPS = 10**8
MAX_REPLICAS = MAX_FRAMES = 100_000
MAX_VACANT_FRACTION = 0.1
TRAJECTORY_ROWS = 2_000_000  # by default, a trajectory has as many frames as fit in this, from 1 to 100


class KineticMonteCarlo:
    """Kinetic Monte Carlo of vacancies in a crystal, at constant temperature and strain.

    Args:
        atoms: A periodic crystal on the model's lattice: ideal, relaxed or thermal. Its cell sets the strain.
        model: A barrier model, a bundled model's name, or a model file.
        temperature_K: The temperature, from 100 to 10,000 K.
        vacancies: The total vacancy count; random atoms are removed to reach it. Default: the crystal's, or else 1.
        seed: With a replica's index, determines the removed atoms and every hop.
        lattice_constant: Scales the cell to a cubic lattice with this constant in Å, or with the "model"'s. This
            removes all strain, such as the thermal expansion of an MD snapshot.
        deformation: A 3 x 3 deformation gradient F, applied after that scaling.
        attempt_frequency_THz: The rate prefactor of every hop.
        vacancy_model: The model of the equilibrium vacancy concentration. Default: NAME for a bundled NAME-barriers.
        pressure_GPa: The strained crystal's static pressure, for that concentration.
        check_pressure: Whether to reject a pressure that contradicts the cell's strain.
        outside: If a vacancy cluster exceeds the training domain, "error" stops and "keep" extrapolates.

    Raises:
        VacformError: An argument is invalid, or the crystal is outside the model's domain.
    """

    def __init__(
        self,
        atoms: Atoms,
        model: ModelOrName = "CoCrFeNi-barriers",
        *,
        temperature_K: float,
        vacancies: int | None = None,
        seed: int = 0,
        lattice_constant: float | Literal["model"] | None = None,
        deformation: ArrayLike | None = None,
        attempt_frequency_THz: float = ATTEMPT_FREQUENCY_THZ,
        vacancy_model: ModelOrName | None = None,
        pressure_GPa: float | None = None,
        check_pressure: bool = True,
        outside: Literal["error", "keep"] = "error",
    ) -> None:
        _core.check_rate_settings(temperature_K, attempt_frequency_THz)
        if outside not in ("error", "keep"):
            raise VacformError(f"outside must be 'error' or 'keep', got {outside!r}")
        if pressure_GPa is not None:
            check_pressure_range(pressure_GPa, "the pressure")
        barriers = load_barrier_model(model)
        species = get_species(barriers, atoms)
        mapping = map_to_lattice(atoms, barriers.lattice)
        if lattice_constant is not None:
            mapping = _scale_lattice(
                mapping, barriers.lattice_constant if lattice_constant == "model" else lattice_constant
            )
        if deformation is not None:
            mapping = replace(mapping, crystal=mapping.crystal.apply_deformation(deformation))
        state = _core.LatticeState(mapping.crystal, mapping.build_occupancy(species), barriers.core, None)
        if outside == "error":
            state.check_clusters()

        min_vacancies = len(mapping.vacant_sites)
        if isinstance(vacancies, Integral) and 0 < vacancies < min_vacancies:
            raise VacformError(
                f"vacancies must be at least the structure's {min_vacancies} vacant sites, got {vacancies}"
            )
        max_vacancies = max(min_vacancies, 1, int(MAX_VACANT_FRACTION * len(mapping)))
        ids = atoms.arrays.get("id", np.zeros(0))
        self.system = System(
            barriers,
            mapping,
            species,
            ids.astype(np.int64) if ids.dtype.kind in "iu" and ids.ndim == 1 else np.arange(1, len(atoms) + 1),
            state.get_hop_offsets(),
            float(temperature_K),
            float(attempt_frequency_THz),
            _check_integer("vacancies", max(min_vacancies, 1) if vacancies is None else vacancies, 1, max_vacancies),
            _check_integer("seed", seed, 0, 2**63 - 1),
            extrapolate=outside == "keep",
        )
        self.vacancy_model = self._find_vacancy_model(vacancy_model)
        self.pressure_GPa = get_default_pressure_GPa(self.system) if pressure_GPa is None else float(pressure_GPa)
        if pressure_GPa is not None and check_pressure:
            check_static_pressure(self.system, self.vacancy_model, pressure_GPa)

    def start(self, replica: int = 0) -> Walk:
        """Return the replica with index `replica` before its first hop. Its trajectory is the same as in `run`."""
        return Walk(
            self.system, self.system.create_initial_state(_check_integer("replica", replica, 0, MAX_REPLICAS - 1))
        )

    def run(
        self,
        hops: int | None = None,
        *,
        max_hops: int | None = None,
        equilibration: int = 0,
        replicas: int | None = None,
        comm: Any = None,
        folder: str | os.PathLike[str] | None = None,
        frames: int | None = None,
        checkpoint_seconds: float = 60.0,
        progress: bool = False,
    ) -> Result:
        """Run all replicas. The result is independent of the MPI rank count and of interruptions.

        Args:
            hops: Hops per replica, summed over its vacancies. By default, the run equilibrates and continues until
                the diffusivities are within 5%; see `Result.converged`.
            max_hops: The hop limit per replica of a run without `hops`. Default: 10^8.
            equilibration: Initial hops to exclude from the diffusivities. Without `hops`, it is a minimum.
            replicas: The number of independent runs to average. Default: one per rank.
            comm: An mpi4py communicator. All its ranks must make the same call, and all receive the result.
            folder: The output directory for checkpoints, results and the first replica's trajectory. The same call
                resumes from it.
            frames: Trajectory frames after the first; 0 for no trajectory. Without `hops`, it is a maximum.
            checkpoint_seconds: The interval between checkpoints.
            progress: Whether to show a progress bar.

        Returns:
            The diffusivities, correlation factors and short-range order.
        """
        rank, rank_count = (comm.rank, comm.size) if comm else (0, 1)
        replica_count = _check_integer("replicas", rank_count if replicas is None else replicas, 1, MAX_REPLICAS)
        if not checkpoint_seconds >= 0:
            raise VacformError(f"checkpoint_seconds must be at least 0, got {checkpoint_seconds}")
        if hops is not None and max_hops is not None:
            raise VacformError(f"max_hops={max_hops} limits a run without hops, but hops is {hops}: pass only one")
        max_hops = _check_integer("max_hops", DEFAULT_MAX_HOPS if max_hops is None else max_hops, MIN_HOPS, MAX_HOPS)
        schedule = self._make_schedule(hops, max_hops, equilibration, frames)
        directory = None if folder is None else RunDirectory(Path(folder).expanduser())
        job = Job(self.system, schedule, self.vacancy_model, directory, checkpoint_seconds)
        analyzer = Analyzer(self.system, self.vacancy_model, self.pressure_GPa)
        runner, settings = Runner(job, analyzer, replica_count, comm, progress), self._make_settings(schedule)

        def initialize_directory() -> None:
            if rank == 0 and directory:
                directory.initialize(settings, {option: model.path for option, model in self._get_models().items()})

        def write_files() -> None:
            if rank == 0 and directory:
                result.write(directory.path)
                self._write_trajectory(job, directory, outcome)

        with lock_directory(directory.path, comm) if directory else nullcontext():
            run_collective(comm, initialize_directory)
            if isinstance(schedule, FixedSchedule):
                outcome = runner.run_fixed(schedule)
            else:
                outcome = runner.run_adaptive(schedule, max_hops)
            result = self._make_result(settings, analyzer, outcome)
            run_collective(comm, write_files)
        return result

    def _find_vacancy_model(self, requested: ModelOrName | None) -> NativeVacancyModel | None:
        barriers = self.system.model
        base_name = barriers.name.removesuffix("-barriers")
        if requested is None and barriers.path.parent == MODELS_DIRECTORY and base_name in shipped_models():
            requested = base_name
        if requested is None:
            return None
        model = load_native_vacancy_model(requested)
        model.get_species(
            Atoms(barriers.elements).numbers[np.bincount(self.system.species).nonzero()]
        )  # raises if absent
        return model

    def _make_schedule(
        self, hops: int | None, max_hops: int, equilibration: int, frames: int | None
    ) -> FixedSchedule | AdaptiveSchedule:
        system, site_count = self.system, len(self.system.mapping)
        if frames is None:
            frames = min(100, max(1, TRAJECTORY_ROWS // site_count))
        frames = _check_integer("frames", frames, 0, MAX_FRAMES)
        if hops is not None:
            hops = _check_integer("hops", hops, MIN_HOPS, MAX_HOPS)
            equilibration = _check_integer(
                "equilibration, which is part of the hops,", equilibration, 0, hops - MIN_HOPS
            )
            return FixedSchedule(hops, equilibration, system.vacancy_count, frames)
        equilibration = _check_integer("equilibration", equilibration, 0, MAX_HOPS)
        schedule = make_adaptive_schedule(system.atom_counts, site_count, system.vacancy_count, equilibration, frames)
        if (min_hops := next(schedule.iterate_check_hops())) > max_hops:
            cause, remedy = f"{site_count} sites", "use a smaller cell"
            if min_hops > schedule.min_hops:
                cause, remedy = f"{cause} and equilibration={equilibration}", "lower --equilibration"
            raise VacformError(
                f"a converged run with {cause} needs at least {min_hops} hops, but max_hops is {max_hops}: "
                f"{remedy}, raise --max-hops, or pass --hops for a run that need not converge"
            )
        return schedule

    def _get_models(self) -> dict[str, NativeModel]:
        return {"model": self.system.model} | ({"vacancy-model": self.vacancy_model} if self.vacancy_model else {})

    def _make_settings(self, schedule: FixedSchedule | AdaptiveSchedule) -> dict[str, Any]:
        """Return the settings that checkpoints depend on. The pressure, max_hops and replicas may change on resume."""
        system, mapping = self.system, self.system.mapping
        return {
            "model": system.model.name,
            "vacancy_model": self.vacancy_model.name if self.vacancy_model else None,
            "models_checksum": _compute_checksum(*(model.path.read_bytes() for model in self._get_models().values())),
            "structure_checksum": _compute_checksum(
                system.species.tobytes(), mapping.site_of_atom.tobytes(), np.array(mapping.grid.periods).tobytes()
            ),
            "sites": len(mapping),
            "strain": (mapping.compute_strain(system.model.lattice_constant).round(10) + 0).tolist(),
            "temperature_K": system.temperature_K,
            "attempt_frequency_THz": system.attempt_frequency_THz,
            "vacancies": system.vacancy_count,
            "seed": system.seed,
            "hops": schedule.hops if isinstance(schedule, FixedSchedule) else None,
            "equilibration": schedule.equilibration
            if isinstance(schedule, FixedSchedule)
            else schedule.min_equilibration,
            "frames": schedule.frame_count,
        }

    def _make_result(self, settings: dict[str, Any], analyzer: Analyzer, outcome: Outcome) -> Result:
        analysis = analyzer.add_model_errors(outcome.analysis, outcome.final_state)
        histories = [summary.history for summary in outcome.summaries]
        lengths = {"hops": outcome.hops, "equilibration": outcome.equilibration}
        return Result(
            settings=settings | lengths | {"replicas": len(histories), "pressure_GPa": self.pressure_GPa},
            elements=self.system.model.elements,
            diffusion=analysis.diffusion,
            converged=outcome.converged,
            concentration=self.system.vacancy_count / len(self.system.mapping),
            equilibrium_concentration=analysis.equilibrium_concentration,
            hops=histories[0]["hops"],
            time_s=np.array([history["time"] for history in histories]),
            energy_change=np.array([history["energy"] for history in histories]),
            order=compute_warren_cowley([history["pair_counts"] for history in histories]),
            atoms=self.system.build_atoms(outcome.final_state),
            notes=(*analysis.notes, *outcome.convergence_notes),
        )

    def _write_trajectory(self, job: Job, directory: RunDirectory, outcome: Outcome) -> None:
        if job.schedule.frame_count:
            with open_frame_writer(directory.path / "trajectory.extxyz") as write:
                for hops in job.list_frame_hops(outcome.hops):
                    write(Frame(self.system.build_atoms(directory.load_checkpoint(get_frame_name(hops)), markers=True)))
                write(Frame(self.system.build_atoms(outcome.final_state, markers=True)))


def _scale_lattice(mapping: LatticeMap, lattice_constant: Any) -> LatticeMap:
    """Remove the stretch from the crystal's deformation F = R U, and keep its rotation R."""
    if not isinstance(lattice_constant, Real) or not 1 <= float(lattice_constant) <= 10:
        raise VacformError(f'lattice_constant must be "model" or a length from 1 to 10 Å, got {lattice_constant!r}')
    left, stretches, _ = np.linalg.svd(mapping.compute_deformation(float(lattice_constant)))
    return replace(mapping, crystal=mapping.crystal.apply_deformation(left / stretches @ left.T))


def _check_integer(name: str, value: Any, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise VacformError(f"{name} must be an integer from {low} to {high}, got {value!r}")
    return int(value)


def _compute_checksum(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
