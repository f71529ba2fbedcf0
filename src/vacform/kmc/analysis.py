"""Analysis of the replicas' summaries: diffusivities, equilibrium rescaling and model errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from ase import units
from numpy.typing import NDArray

from vacform.errors import VacformError
from vacform.inference.barriers import BarrierModel
from vacform.inference.vacancy import NativeVacancyModel
from vacform.kmc.diffusion import (
    Diffusion,
    Estimate,
    ReplicaSummary,
    add_model_error,
    add_model_errors,
    compute_diffusion,
    compute_jackknife,
)
from vacform.kmc.equilibrium import compute_concentrations, estimate_formation_error, sample_formation
from vacform.kmc.walk import Arrays, System

MAX_BOUND_FRACTION = 0.1  # of the vacancies' squared displacement


@dataclass(frozen=True, eq=False)
class Analysis:
    diffusion: dict[str, Diffusion]
    equilibrium_concentration: Estimate | None
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Analyzer:
    system: System
    vacancy_model: NativeVacancyModel | None
    pressure_GPa: float | None

    def analyze_replicas(self, summaries: Sequence[ReplicaSummary]) -> Analysis:
        notes = []
        try:
            concentrations = self._compute_concentrations(summaries)
        except VacformError as error:
            concentrations = None
            notes.append(f"diffusivities are not rescaled to the equilibrium vacancy concentration: {error}")
        if extrapolated_hops := sum(summary.history["extrapolated_hops"][-1] for summary in summaries):
            notes.append(
                f"{extrapolated_hops} of {sum(summary.history['hops'][-1] for summary in summaries)} hops were made "
                "while a cluster of vacancies was outside the model's domain"
            )
        concentration = None if concentrations is None else compute_jackknife(float, concentrations)
        return Analysis(compute_diffusion(self.system, summaries, concentrations), concentration, tuple(notes))

    def add_model_errors(self, analysis: Analysis, final_state: Arrays) -> Analysis:
        """Model each error as a uniform shift of all energies: an upper bound on the effect of independent errors."""
        system, concentration, notes = self.system, analysis.equilibrium_concentration, analysis.notes
        thermal_energy = units.kB * system.temperature_K
        rate_error, concentration_error = _get_barrier_rmse(system.model) / thermal_energy, np.nan
        if np.isnan(rate_error):
            notes += (f"the model error is omitted, since {system.model.name} stores no test error",)
        if concentration and self.vacancy_model and self.pressure_GPa is not None:
            rows = sample_formation(system, self.vacancy_model, final_state)
            concentration_error = (
                estimate_formation_error(rows, system.temperature_K, self.pressure_GPa) / thermal_energy
            )
            concentration = add_model_error(concentration, concentration_error)
        diffusion = {
            name: add_model_errors(values, rate_error, concentration_error)
            for name, values in analysis.diffusion.items()
        }
        return replace(analysis, diffusion=diffusion, equilibrium_concentration=concentration, notes=notes)

    def _compute_concentrations(self, summaries: Sequence[ReplicaSummary]) -> NDArray:
        """Return each block's equilibrium concentration. Raise VacformError with the reason if rescaling is invalid."""
        if self.vacancy_model is None:
            raise VacformError("that needs a vacancy model of this alloy (--vacancy-model)")
        bound_fraction = compute_jackknife(
            np.divide, *np.concatenate([summary.bound_displacements for summary in summaries]).T
        )
        # Subtracting the error ignores a short run's few encounters. It is NaN if one block has all the displacement.
        if bound_fraction.value - np.nan_to_num(bound_fraction.error) > MAX_BOUND_FRACTION:
            raise VacformError(
                f"vacancies that were bound to another made {bound_fraction.value:.0%} of the vacancies' squared "
                f"displacement, expected at most {MAX_BOUND_FRACTION:.0%}. Use one vacancy, or a larger cell"
            )
        if self.pressure_GPa is None:
            raise VacformError(
                "that needs the crystal's static pressure, since it is strained or not equiatomic. Pass --pressure; "
                "the checkpoints in an output directory are reused. If the strain is only thermal expansion, "
                "remove it with --lattice-constant model"
            )
        histograms = [summary.formation_histograms for summary in summaries if summary.formation_histograms is not None]
        return compute_concentrations(
            np.concatenate(histograms), self.system.temperature_K, self.pressure_GPa, self.vacancy_model.name
        )


def _get_barrier_rmse(model: BarrierModel) -> float:
    """Return the test RMSE, else the validation RMSE, in eV; NaN if the metadata has neither."""
    metadata = model.metadata
    return metadata.test_errors.overall.barrier_rmse or metadata.provenance.validation_rmse or np.nan
