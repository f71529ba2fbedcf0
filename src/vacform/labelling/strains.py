"""The deformation gradients at which a cell is labelled."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from vacform.config.recipe import GroupTable, RandomStrainsTable, StrainGridTable
from vacform.config.validation import check_range
from vacform.errors import VacformError

MODES = ("uniaxial", "shear", "hydrostatic")
_DEFAULT_RANDOM_COUNT = 4
_ATTEMPTS_PER_STRAIN = 4  # a strain that makes the crystal unstable is redrawn


def create_deformation(mode: str, strain: float, axes: np.ndarray | None = None) -> np.ndarray:
    """Return F for a stretch along x, a shear of x by y, or an isotropic stretch. `axes` has x, y and z as rows."""
    x, y, _ = np.eye(3) if axes is None else axes
    return np.asarray(np.eye(3) + strain * {"uniaxial": np.outer(x, x), "shear": np.outer(x, y)}.get(mode, np.eye(3)))


@dataclass(frozen=True)
class RandomStrains:
    count: int  # per cell
    ranges: dict[str, tuple[float, float]]  # by mode; only the modes with a non-zero range

    def draw_deformation(self, random: np.random.Generator) -> np.ndarray:
        """Draw one mode or a product of several, each along the cell's axes or along random axes."""
        selected_modes = random.permutation(list(self.ranges))[: random.integers(1, len(self.ranges) + 1)]
        total = np.eye(3)
        for mode in selected_modes:
            axes = random.permutation(np.eye(3)) if random.random() < 0.6 else Rotation.random(None, random).as_matrix()
            total = create_deformation(mode, random.uniform(*self.ranges[mode]), axes) @ total
        return total

    def apply_deformations(self, label_state: Callable[[np.ndarray], bool], random: np.random.Generator) -> None:
        """Call `label_state` with random F until it has returned True `count` times, or attempts are exhausted."""
        remaining = self.count
        for _ in range(_ATTEMPTS_PER_STRAIN * self.count):
            if remaining:
                remaining -= label_state(self.draw_deformation(random))


@dataclass(frozen=True)
class StrainGrid:
    # Excludes the identity. Sorted by magnitude for each mode and sign, so each solution initialises the next.
    deformations: tuple[np.ndarray, ...]
    count: int  # per cell

    def draw_deformations(self, random: np.random.Generator) -> list[np.ndarray]:
        if self.count == len(self.deformations):
            return list(self.deformations)
        return [self.deformations[index] for index in sorted(random.permutation(len(self.deformations))[: self.count])]


def create_strain_samplers(
    group: GroupTable, default: RandomStrainsTable, location: str
) -> tuple[StrainGrid, RandomStrains]:
    """Return a group's grid and random strains. `default` applies if the group specifies neither."""
    random_table = group.random_strains or (RandomStrainsTable() if group.strain_grid else default)
    return (
        _create_grid(group.strain_grid or StrainGridTable(), f"{location}, [strain_grid]"),
        _create_random_strains(random_table, f"{location}, [random_strains]"),
    )


def _create_grid(table: StrainGridTable, location: str) -> StrainGrid:
    deformations = tuple(
        create_deformation(mode, strain)
        for mode in MODES
        for strain in sorted(set(getattr(table, mode)) - {0.0}, key=lambda strain: (strain > 0, abs(strain)))
    )
    count = len(deformations) if table.count is None else table.count
    check_range(location, "count", count, 0, len(deformations))
    return StrainGrid(deformations, count)


def _create_random_strains(table: RandomStrainsTable, location: str) -> RandomStrains:
    default_count = 0 if table == RandomStrainsTable() else _DEFAULT_RANDOM_COUNT
    count = default_count if table.count is None else table.count
    ranges = {mode: limits for mode in MODES if any(limits := getattr(table, mode) or (0.0, 0.0))}
    if count and not ranges:
        raise VacformError(f"{location}: `count` = {count} needs a non-zero `uniaxial`, `shear` or `hydrostatic`")
    return RandomStrains(count, ranges)
