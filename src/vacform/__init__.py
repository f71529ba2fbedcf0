"""Per-atom vacancy formation energies of high-entropy alloys.

The imports are lazy: LAMMPS imports this package each time that it starts, and must not wait for NumPy.
"""

from vacform.errors import VacformError
lazy from vacform.calculator import LatticeEnergyCalculator, VacancyCalculator
lazy from vacform.model import Model, Sites, load, shipped_models

# The only definition of the version: pyproject.toml and CMakeLists.txt read it from this line.
__version__ = "0.4.0"
__all__ = ["LatticeEnergyCalculator", "Model", "Sites", "VacancyCalculator", "VacformError", "load", "shipped_models"]
