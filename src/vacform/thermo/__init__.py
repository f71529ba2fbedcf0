"""Vacancy thermodynamics from per-site formation energies: strain dependence, populations and segregation.

Equation numbers are those of Sohail and Ghosh's Deep Sets paper; docs/reference/definitions.md states each equation.
"""

from vacform.thermo.crystal import Crystal, Loading, labelled_crystals
from vacform.thermo.population import Population, population
from vacform.thermo.power_law import PowerLaw, fit_power_law
from vacform.thermo.selection import Region, find_structure_types
from vacform.thermo.tables import Tables, tabulate

__all__ = [
    "Crystal",
    "Loading",
    "Population",
    "PowerLaw",
    "Region",
    "Tables",
    "find_structure_types",
    "fit_power_law",
    "labelled_crystals",
    "population",
    "tabulate",
]
