"""Selection and grouping of sites by a column, a region or the structure type."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from ase import Atoms
from ase.geometry import complete_cell, minkowski_reduce
from numpy.typing import NDArray

from vacform.crystal.structure_types import STRUCTURE_NAMES, classify_thermal_structure_types
from vacform.errors import VacformError
from vacform.structures.elements import SYMBOLS
from vacform.structures.frame import find_value
from vacform.structures.site_columns import get_site_values

STRUCTURE_KEY, ELEMENT_KEY, REGION_KEY = "structure", "element", "region"
MAX_GROUP_COUNT = 10_000
_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_REGION_SYNTAX = {"block": "XLO XHI YLO YHI ZLO ZHI", "sphere": "X Y Z RADIUS", "cylinder": "x|y|z C1 C2 RADIUS"}


def find_structure_types(atoms: Atoms) -> NDArray:
    """Return "fcc", "hcp", "bcc" or "other" for each atom, by adaptive common neighbour analysis.

    In a hot frame, unrecognised atoms are classified again after their thermal displacements are smoothed.
    """
    return np.array(STRUCTURE_NAMES)[classify_thermal_structure_types(atoms.positions, atoms.cell.array, atoms.pbc)]


@dataclass(frozen=True)
class Region:
    """A block, a sphere or an unbounded cylinder, in the coordinates of the positions (Å)."""

    text: str
    shape: str
    parameters: tuple[float, ...]
    axis: int | None = None

    @classmethod
    def parse(cls, text: str) -> Region:
        """Parse `block XLO XHI YLO YHI ZLO ZHI`, `sphere X Y Z RADIUS` or `cylinder AXIS C1 C2 RADIUS`.

        A block's bounds may be INF. C1 and C2 are the coordinates of the cylinder's axis, in the order x, y, z.
        """
        shape, *tokens = text.lower().split() or [""]
        syntax = "; ".join(f"{name} {arguments}" for name, arguments in _REGION_SYNTAX.items())
        error = VacformError(f"invalid region {text!r}: expected one of {syntax}, with LO < HI and RADIUS > 0")
        if shape not in _REGION_SYNTAX or len(tokens) != len(_REGION_SYNTAX[shape].split()):
            raise error
        try:
            axis = ("x", "y", "z").index(tokens.pop(0)) if shape == "cylinder" else None
            values = [float(token) for token in tokens]
        except ValueError:
            raise error from None
        if shape == "block":
            values[::2] = [-math.inf if math.isinf(low) else low for low in values[::2]]
            is_valid = all(map(operator.lt, values[::2], values[1::2], strict=True))
        else:
            is_valid = all(map(math.isfinite, values)) and values[-1] > 0
        if not is_valid:
            raise error
        return cls(" ".join(text.split()), shape, tuple(values), axis)

    def contains(self, atoms: Atoms) -> NDArray:
        """Return the mask of the atoms inside. A sphere or a cylinder continues through periodic faces."""
        if self.shape == "block":
            lows, highs = self.parameters[::2], self.parameters[1::2]
            return np.asarray(((atoms.positions >= lows) & (atoms.positions < highs)).all(axis=1))
        *centre, radius = self.parameters
        cell_matrix, images = atoms.cell.array, [np.zeros(3)]
        if self.axis is None:
            cell_matrix = np.asarray(minkowski_reduce(cell_matrix, atoms.pbc)[0])
            steps = product(*[(-1, 0, 1) if is_periodic else (0,) for is_periodic in atoms.pbc])
            images = [np.dot(step, cell_matrix) for step in steps]
        else:
            centre.insert(self.axis, float(atoms.positions[:, self.axis].mean()) if len(atoms) else 0.0)
        cell_matrix = np.asarray(complete_cell(cell_matrix))
        vectors = atoms.positions - centre
        vectors -= (np.round(vectors @ np.linalg.inv(cell_matrix)) * atoms.pbc) @ cell_matrix
        if self.axis is not None:
            vectors[:, self.axis] = 0
        squares, is_inside = np.einsum("ai,ai->a", vectors, vectors), np.zeros(len(atoms), bool)
        for image in images:
            is_inside |= squares + 2 * (vectors @ image) + image @ image <= radius**2
        return is_inside


@dataclass(frozen=True)
class Condition:
    """A comparison of a column with a number, or with a list of values."""

    key: str
    comparison: str
    operands: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Condition:
        match = re.fullmatch(r"([^<>=!]+)(<=|>=|!=|==|=|<|>)([^<>=]+)", text)
        if not match:
            raise VacformError(
                f"invalid condition {text!r}: expected KEY=A,B, KEY!=A,B or KEY<NUMBER (or <=, >, >=), in quotes. "
                "For a range, pass two conditions"
            )
        return cls(match[1].strip(), match[2], tuple(operand.strip() for operand in match[3].split(",")))

    def evaluate(self, values: NDArray) -> NDArray:
        """Return the mask of the `values` that meet the condition. NaN meets none, and text is case-insensitive."""
        text = f"{self.key}{self.comparison}{','.join(self.operands)}"
        if values.dtype.kind not in "fiub":
            if self.comparison in _COMPARISONS:
                raise VacformError(f"invalid condition {text!r}: the column holds text, so expected = or !=")
            is_listed = np.isin(np.strings.lower(values.astype(str)), [operand.lower() for operand in self.operands])
            return ~is_listed if self.comparison == "!=" else is_listed
        try:
            numbers = [float(operand) for operand in self.operands]
        except ValueError:
            raise VacformError(f"invalid condition {text!r}: the column is numeric, so expected numbers") from None
        if self.comparison not in _COMPARISONS:
            return np.isin(values, numbers, invert=self.comparison == "!=") & ~np.isnan(values)
        if len(numbers) > 1:
            raise VacformError(f"invalid condition {text!r}: expected one number, with a point for decimals")
        return np.asarray(_COMPARISONS[self.comparison](values, numbers[0]))

    def check_operands(self, choices: Sequence[str]) -> None:
        if unknown := {operand.lower() for operand in self.operands} - {choice.lower() for choice in choices}:
            listed = f"one of {', '.join(choices)}" if len(choices) < 10 else "an element's symbol"
            raise VacformError(f"invalid condition on {self.key}: expected {listed}, got {min(unknown)!r}")


def index_groups(labels: NDArray, prefix: str = "") -> tuple[NDArray, tuple[str, ...]]:
    """Return each site's group index, and the groups' names: one for each distinct label, in sorted order."""
    distinct, indices = np.unique(labels, return_inverse=True)
    if len(distinct) > MAX_GROUP_COUNT:
        raise VacformError(
            f"expected at most {MAX_GROUP_COUNT:,} groups, got {len(distinct):,} distinct values: "
            "divide them into intervals, with --bins or numpy.digitize"
        )
    return indices, tuple(f"{prefix}{_format_label(label)}" for label in distinct.tolist())


def _format_label(label: Any) -> str:
    return f"{label + 0.0}".removesuffix(".0") if isinstance(label, float) else str(label)


@dataclass(frozen=True)
class SiteSelection:
    """The values of `vacform thermo`'s options --select, --region, --group-by and --bins."""

    conditions: tuple[Condition, ...] = ()
    regions: tuple[Region, ...] = ()
    group_key: str | None = None
    bin_edges: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.bin_edges and (self.group_key is None or self.is_grouped_by_region):
            raise VacformError("--bins needs --group-by with a numeric column, or x, y or z")
        if not all(low < high for low, high in pairwise((-math.inf, *self.bin_edges, math.inf))):
            raise VacformError(f"--bins must be finite and increasing, got {' '.join(map(str, self.bin_edges))}")

    @property
    def is_grouped_by_region(self) -> bool:
        return bool(self.regions) and (self.group_key or "").lower() == REGION_KEY

    @property
    def keys(self) -> set[str]:
        """The lower-case names of the columns that are used."""
        return {key.lower() for key in (self.group_key, *(condition.key for condition in self.conditions)) if key}

    def compute_mask(
        self, atoms: Atoms, derived: Mapping[str, NDArray], undetermined: Mapping[str, NDArray]
    ) -> NDArray:
        """Return the sites that meet all conditions, and are in any region unless the regions are the groups.

        Args:
            atoms: The frame, with its columns.
            derived: Columns that are used if the frame has none of their name.
            undetermined: By column, the sites that have no value, and so cannot be excluded by it.
        """
        mask = np.ones(len(atoms), bool)
        for condition in self.conditions:
            key, values = condition.key.lower(), _get_values(atoms, derived, condition.key)
            if key == ELEMENT_KEY or values is derived.get(STRUCTURE_KEY):
                condition.check_operands(SYMBOLS.tolist() if key == ELEMENT_KEY else STRUCTURE_NAMES)
            mask &= condition.evaluate(values) | undetermined.get(key, False)
        if self.regions and not self.is_grouped_by_region:
            mask &= np.logical_or.reduce([region.contains(atoms) for region in self.regions])
        return mask

    def compute_groups(
        self, atoms: Atoms, derived: Mapping[str, NDArray], mask: NDArray
    ) -> tuple[NDArray, tuple[str, ...]]:
        """Return the group index of each site of `mask`, and the groups' names."""
        assert self.group_key is not None
        if self.is_grouped_by_region:
            masks = [region.contains(atoms) for region in self.regions] + [np.ones(len(atoms), bool)]
            return np.argmax(masks, axis=0)[mask], (*(region.text for region in self.regions), "outside")
        key, values = self.group_key, _get_values(atoms, derived, self.group_key)
        if not self.bin_edges:
            is_named = key.lower() == ELEMENT_KEY or values is derived.get(STRUCTURE_KEY)
            if values.dtype.kind == "f" and (values % 1 > 0).any() and 2 * len(np.unique(values)) > len(values):
                raise VacformError(f"--group-by {key} has continuous values: pass the intervals' edges with --bins")
            return index_groups(values[mask], "" if is_named else f"{key}=")
        if values.dtype.kind not in "fiub":
            raise VacformError(f"--bins needs a numeric column, but {key} holds text")
        edges = [_format_label(edge) for edge in self.bin_edges]
        intervals = [f"{low}<={key}<{high}" for low, high in pairwise(edges)]
        names = (f"{key}<{edges[0]}", *intervals, f"{key}>={edges[-1]}", f"{key}=nan")
        return np.where(np.isnan(values), len(names) - 1, np.digitize(values, self.bin_edges))[mask], names


def _get_values(atoms: Atoms, derived: Mapping[str, NDArray], key: str) -> NDArray:
    if key.lower() == ELEMENT_KEY:
        return SYMBOLS[atoms.numbers]
    if key.lower() in derived and find_value(atoms.arrays, key) is None:
        return derived[key.lower()]
    return get_site_values(atoms, key)
