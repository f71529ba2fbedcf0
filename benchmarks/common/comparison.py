"""A row of `make bench`'s table.

run.py calls `measure_comparisons(settings)` in every module of benchmarks/speed that defines it, each in a separate
single-threaded process, and collects the rows that it yields.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    quick: bool  # only small cases, briefly: a check that the script works, in a few seconds


@dataclass(frozen=True)
class Comparison:
    """One job, timed in vacform and in a baseline: the tool that a user would otherwise choose."""

    feature: str  # such as "vacancy energies" or "kinetic Monte Carlo"
    interface: str  # LAMMPS, Python, ASE, C or command line
    atoms: int
    unit: str  # both times are per "atom", "hop", "label", "run", ...
    seconds: float
    baseline: str
    baseline_seconds: float
