"""A range check that detects pressures in the wrong unit."""

from numpy.typing import NDArray

from vacform.errors import VacformError

MAX_PRESSURE_GPA = 1000


def check_pressure(pressure_GPa: float, source: str) -> float:
    """Return `pressure_GPa` if it is in range. `source` names the option or key in the error."""
    if not abs(pressure_GPa) <= MAX_PRESSURE_GPA:
        raise VacformError(
            f"{source} must be in GPa, within ±{MAX_PRESSURE_GPA}, got {pressure_GPa:g}; divide LAMMPS's bar by 10,000"
        )
    return pressure_GPa


def check_pressures(pressures_GPa: NDArray, source: str) -> NDArray:
    """As `check_pressure`, for one value per atom."""
    for extreme in pressures_GPa.min(initial=0), pressures_GPa.max(initial=0):
        check_pressure(float(extreme), source)
    return pressures_GPa
