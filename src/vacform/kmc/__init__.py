"""Rejection-free kinetic Monte Carlo of vacancies on a lattice. See docs/reference/kmc.md."""

from vacform.kmc.diffusion import Diffusion, Estimate
from vacform.kmc.result import Result
from vacform.kmc.simulation import KineticMonteCarlo
from vacform.kmc.walk import Walk

__all__ = ["Diffusion", "Estimate", "KineticMonteCarlo", "Result", "Walk"]
