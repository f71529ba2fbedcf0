"""The output of a defect builder."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Shock:
    """A uniaxial compression along z."""

    volume_ratio: float
    temperature_K: float


@dataclass(frozen=True)
class LongRangeOrder:
    sublattice: np.ndarray  # [sites], the mask of the first of two sublattices
    parameter: float  # the fraction of the atoms that are not shuffled; the Bragg-Williams parameter at stoichiometry


@dataclass(frozen=True)
class DefectSpecification:
    """Unrelaxed sites without species. Lengths are in nearest-neighbour distances."""

    cell_matrix: np.ndarray
    positions: np.ndarray
    orientation: np.ndarray = field(default_factory=lambda: np.eye(3))  # rows: crystal directions along x, y and z
    # The cell's degrees of freedom. A slab, whose normal is z, keeps the bulk lattice constant.
    cell_freedom: Literal["volume", "shape", "slab", "particle"] = "volume"
    shock: Shock | None = None
    plastic_strain: np.ndarray | None = None  # [3, 3], a logarithmic strain that molecular dynamics applies
    long_range_order: LongRangeOrder | None = None  # makes the cell a perfect crystal


# The arguments are the cell index, which cycles through the defect's variants, and the cell's random generator.
DefectBuilder = Callable[[int, np.random.Generator], DefectSpecification]
