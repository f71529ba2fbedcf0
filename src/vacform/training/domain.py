"""The ranges that a model's training data cover. Its metadata stores them, and every prediction enforces them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import Struct, convert, field, to_builtins
from msgspec.structs import replace

from vacform.crystal.prototypes import PROTOTYPES, Prototype
from vacform.crystal.structure_types import BCC, FCC, HCP, classify_structure_types
from vacform.dataset import THERMAL, Sample
from vacform.errors import VacformError
from vacform.features import neighbour_pairs
from vacform.labelling.structure import at_defect, compute_crystal_volumes
from vacform.training.dataset_split import DatasetSplit

_MAX_MEASURED_CELLS = 400
_LIMIT_MARGINS = (0.5, 2.0)  # eV and Å³, beyond the extreme labels
_LOG_SIGMA_LIMITS = (float(np.log(1e-5)), 0.0)
_PERIODIC = (True, True, True)


class Domain(Struct, frozen=True):
    """The metadata's `domain`. A field's encoded name is its stored key."""

    structure_type: str = field(name="lattice")
    spacing: float  # the unstrained nearest-neighbour distance, Å
    spacing_range: tuple[float, float]
    stretch_range: tuple[float, float]  # of the principal stretches of F
    pressure_GPa_range: tuple[float, float]
    temperature_K_range: tuple[float, float]
    fraction_ranges: dict[str, tuple[float, float]]
    has_defects: bool = field(name="defects")

    @classmethod
    def from_metadata(cls, values: dict[str, Any]) -> Domain:
        return convert(values, cls)

    def to_metadata(self) -> dict[str, Any]:
        return to_builtins(self)  # type: ignore[no-any-return]

    def merge_ranges(self, other: Domain) -> Domain:
        """Return this domain, extended to include `other`."""
        names = [name for name in self.__struct_fields__ if name.endswith("_range")]
        ranges = {name: _compute_range([*getattr(self, name), *getattr(other, name)]) for name in names}
        fractions = {
            element: _compute_range([*limits, *other.fraction_ranges[element]])
            for element, limits in self.fraction_ranges.items()
        }
        return replace(self, **ranges, fraction_ranges=fractions, has_defects=self.has_defects or other.has_defects)


def measure_domain(split: DatasetSplit, structure_type: str | None) -> Domain:
    """Measure the ranges of `split`. The default `structure_type` is that of most atoms in the first frame."""
    prototype = PROTOTYPES[structure_type or _detect_structure_type(split[0])]
    spacings, stretches, pressures, temperatures, fractions = [], [1.0], [0.0], [], []
    unstrained_spacings: list[float] = []
    principal_spacings: list[float] = []  # of the cells whose F is unknown, in Å
    has_defects = False
    for sample, is_first_of_state in _iterate_frames(split):
        state, positions = sample.state, sample.frame.positions
        temperatures.append(sample.frame.temperature_K)
        if not is_first_of_state:
            continue
        fractions.append(np.bincount(state.species, minlength=len(split.elements)) / len(state.species))
        pressures.append(np.nan_to_num(state.pressure_GPa))
        has_deformation = np.isfinite(state.deformation).all()
        if has_deformation:
            stretches.extend(np.linalg.svd(state.deformation, compute_uv=False))
        mean_stretch = np.cbrt(np.linalg.det(state.deformation)) if has_deformation else np.nan
        if has_deformation and unstrained_spacings and not np.allclose(state.deformation, np.eye(3)):
            spacings.append(unstrained_spacings[-1] * mean_stretch)
            continue
        volumes = compute_crystal_volumes(positions, state.lattice, prototype.name)
        if np.isfinite(volumes).any():
            spacings.append(float(np.cbrt(np.nanmedian(volumes) / prototype.atomic_volume)))
            if has_deformation:
                unstrained_spacings.append(spacings[-1] / mean_stretch)
            else:
                principal_spacings += _measure_principal_spacings(positions, state.lattice, prototype, spacings[-1])
        if not has_defects and sample.frame.kind != THERMAL:
            has_defects = bool(at_defect(positions, state.lattice, prototype.name, shells=0)[state.has_any_label].any())
    if not spacings:
        raise VacformError(f"no atom of the training cells has the {prototype.name} structure")
    spacing = round(float(np.median(unstrained_spacings or spacings)), 4)
    return Domain(
        prototype.name,
        spacing,
        _compute_range(spacings),
        _compute_range(stretches + [principal / spacing for principal in principal_spacings]),
        _compute_range(pressures),
        _compute_range(temperatures),
        dict(zip(split.elements, map(_compute_range, np.array(fractions).T), strict=True)),
        has_defects,
    )


def extend_ranges(domain: Domain, *held_out: DatasetSplit) -> Domain:
    """Widen the ranges to the held-out cells. Otherwise the test errors would omit the most extreme of them."""
    extended = domain
    for split in held_out:
        with suppress(VacformError):  # a split without crystalline atoms has no ranges
            extended = extended.merge_ranges(measure_domain(split, domain.structure_type))
    return replace(extended, has_defects=domain.has_defects)


def measure_neighbour_range(split: DatasetSplit, cutoff: float) -> list[int]:
    """Return the minimum and maximum neighbour count of a valid site: those of the data, with a margin."""
    min_count, max_count = np.inf, 0
    for sample, is_first_of_state in _iterate_frames(split):
        if is_first_of_state and sample.state.has_any_label.any():
            centres = neighbour_pairs(sample.frame.positions, sample.state.lattice, _PERIODIC, cutoff)[0]
            counts = np.bincount(centres, minlength=len(sample.state.species))[sample.state.has_any_label]
            min_count, max_count = min(min_count, counts.min()), max(max_count, counts.max())
    return [max(1, int(0.6 * min_count)), int(1.5 * max_count)]


def measure_output_limits(split: DatasetSplit) -> np.ndarray:
    """Return [3, 2]: the limits of a valid energy, volume and log sigma, or NaN if there is no such label.

    Far from the data, both the outputs and the domain classifier are arbitrary. These limits are independent of them.
    """
    limits = np.array([[np.nan, np.nan], [np.nan, np.nan], _LOG_SIGMA_LIMITS])
    for sample, is_first_of_state in _iterate_frames(split):
        if is_first_of_state:
            for row, labels in zip(limits, (sample.state.energy, sample.state.volume), strict=False):
                row[:] = np.fmin.reduce(labels, initial=row[0]), np.fmax.reduce(labels, initial=row[1])
    limits[:2] += np.outer(_LIMIT_MARGINS, [-1, 1])
    return limits


def _measure_principal_spacings(
    positions: np.ndarray, cell_matrix: np.ndarray, prototype: Prototype, spacing: float
) -> list[float]:
    """Return the mean principal stretches times the unstrained spacing, as the core's strain check measures them."""
    centres, _, bonds = neighbour_pairs(positions, cell_matrix, _PERIODIC, prototype.shell_edge * spacing)
    bonds = bonds[np.bincount(centres)[centres] == prototype.shell_neighbours]
    if not len(bonds):
        return []
    moment = 3 * bonds.T @ bonds / len(bonds) / np.mean(prototype.shell_distances**2)
    return [float(value) for value in np.sqrt(np.linalg.eigvalsh(moment))]


def _iterate_frames(split: DatasetSplit) -> Iterator[tuple[Sample, bool]]:
    for _, samples in split.iterate_cells(_MAX_MEASURED_CELLS):
        previous = None
        for sample in samples:
            yield sample, not sample.state.has_same_labels(previous)
            previous = sample.state


def _detect_structure_type(sample: Sample) -> str:
    types = classify_structure_types(sample.frame.positions, sample.state.lattice)
    for name, code in (("fcc", FCC), ("bcc", BCC), ("hcp", HCP)):
        if (types == code).mean() > 0.5:
            return name
    raise VacformError("cannot detect the structure type of the first frame: specify it with --lattice fcc, bcc or hcp")


def _compute_range(values: Any) -> tuple[float, float]:
    return round(float(np.min(values)), 4), round(float(np.max(values)), 4)
