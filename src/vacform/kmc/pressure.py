"""Bounds on the static pressure of a strained cell. Models store no equation of state."""

import numpy as np
from ase.build import bulk
from ase.data import atomic_numbers, reference_states

from vacform.errors import VacformError
from vacform.inference.metadata import VacancyDomain
from vacform.inference.vacancy import NativeVacancyModel
from vacform.kmc.walk import System

STRAIN_TOLERANCE = 0.001  # treated as zero strain; it corresponds to 0.5 GPa, or 0.02 eV of enthalpy
FRACTION_TOLERANCE = 0.03  # likewise for an element's deviation from the equiatomic fraction
_METAL_BULK_MODULI_GPA = (30.0, 500.0)
_MIN_CALIBRATION_PRESSURE_GPA = 5.0


def get_default_pressure_GPa(system: System) -> float | None:
    """Return 0 for the equiatomic alloy on the model's unstrained lattice, and None for any other crystal."""
    fractions = system.atom_counts / len(system.species)
    is_unstrained = np.abs(system.mapping.compute_strain(system.model.lattice_constant)).max() <= STRAIN_TOLERANCE
    return 0.0 if is_unstrained and np.abs(fractions - fractions.mean()).max() <= FRACTION_TOLERANCE else None


def check_static_pressure(system: System, vacancy_model: NativeVacancyModel | None, pressure_GPa: float) -> None:
    """Raise VacformError if the cell's volume is inconsistent with `pressure_GPa`."""
    low, high = estimate_pressure_range_GPa(system, vacancy_model)
    if not low <= pressure_GPa <= high:
        stretch, constant = _compute_mean_stretch(system), system.model.lattice_constant
        raise VacformError(
            f"pressure {pressure_GPa:g} GPa contradicts the cell's strain: its mean lattice constant is "
            f"{stretch * constant:.4f} Å, {stretch - 1:+.2%} from the {constant:g} Å of {system.model.name} at 0 K, so "
            f"the expected static pressure is {low:.1f} to {high:.1f} GPa (positive in compression). If the cell is "
            "thermally expanded, or from another potential, scale it to the model's lattice constant with "
            '--lattice-constant model (lattice_constant="model" in Python). If the strain is intended, pass the '
            "pressure of the relaxed cell at 0 K. --no-check-pressure (check_pressure=False) skips this check"
        )


def estimate_pressure_range_GPa(system: System, vacancy_model: NativeVacancyModel | None) -> tuple[float, float]:
    """Bound the static pressure, given bounds on the bulk modulus and on the zero-pressure lattice constant."""
    strain = system.mapping.compute_strain(system.model.lattice_constant)
    excess_fractions = system.atom_counts / len(system.species) - 1 / len(system.model.elements)
    # Vegard's law gives only the sign and the rough size of the composition's effect. Shear dilates to second order.
    vegard_strain = 1.5 * excess_fractions @ _estimate_size_misfits(system.model.elements)
    margin = STRAIN_TOLERANCE + 0.005 * np.abs(excess_fractions).sum()
    margin += 0.5 * ((strain - np.trace(strain) / 3 * np.eye(3)) ** 2).sum()
    pressures = [
        modulus * _compute_reduced_pressure(_compute_mean_stretch(system) / (1 + zero_pressure_strain))
        for zero_pressure_strain in (min(0, vegard_strain) - margin, max(0, vegard_strain) + margin)
        for modulus in _estimate_bulk_modulus_range_GPa(
            vacancy_model.metadata.domain if vacancy_model else VacancyDomain()
        )
    ]
    return min(pressures), max(pressures)


def _compute_mean_stretch(system: System) -> float:
    return float(np.cbrt(abs(np.linalg.det(system.mapping.compute_deformation(system.model.lattice_constant)))))


def _compute_reduced_pressure(stretch: float) -> float:
    """Return pressure over bulk modulus, from the third-order Birch-Murnaghan equation with B' = 5."""
    return 1.5 * (stretch**-7 - stretch**-5) * (1 + 0.75 * (stretch**-2 - 1))


def _estimate_bulk_modulus_range_GPa(domain: VacancyDomain) -> tuple[float, float]:
    """Bound the bulk modulus from the extreme spacings and pressures of a vacancy model's training data."""
    if not (domain.spacing and domain.spacing_range and domain.pressure_GPa_range):
        return _METAL_BULK_MODULI_GPA
    moduli = [
        pressure / _compute_reduced_pressure(spacing / domain.spacing)
        for spacing, pressure in zip(domain.spacing_range, reversed(domain.pressure_GPa_range), strict=True)
        if abs(pressure) >= _MIN_CALIBRATION_PRESSURE_GPA and abs(spacing / domain.spacing - 1) >= 0.02
    ]
    return (min(moduli) / 1.3, max(moduli) * 1.5) if moduli and min(moduli) > 0 else _METAL_BULK_MODULI_GPA


def _estimate_size_misfits(elements: tuple[str, ...]) -> np.ndarray:
    """Return each element's atomic size misfit relative to the mean; 0 unless it is FCC, BCC or HCP."""
    sizes = {
        element: np.cbrt((crystal := bulk(element)).get_volume() / len(crystal))
        for element in elements
        if (reference_states[atomic_numbers[element]] or {}).get("symmetry") in ("fcc", "bcc", "hcp")
    }
    return np.array([sizes[name] / np.mean([*sizes.values()]) - 1 if name in sizes else 0.0 for name in elements])
