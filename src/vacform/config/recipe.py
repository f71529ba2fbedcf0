"""The tables of recipes for vacancy and barrier labels, and the reader for what all kinds of recipe share.

docs/reference/recipes.md explains the keys. A field that defaults to None has a default that depends on other keys.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from ase.data import chemical_symbols
from msgspec import Meta, Struct

from vacform.config.validation import INTERVAL, PER_AXIS, SYMMETRIC_INTERVAL, Seed, convert_table, create_value_error
from vacform.crystal.prototypes import IDEAL_C_OVER_A

MAX_ELEMENTS = 16
MAX_ATOMS = 50_000  # per labelled cell
MAX_VACANCIES = 8  # per cluster of a barrier label

LabelKind = Literal["vacancies", "barriers"]
_Fraction = Annotated[float, Meta(ge=0, le=1)]
FractionRange = Annotated[tuple[_Fraction, _Fraction], INTERVAL]
_RepeatCount = Annotated[int, Meta(ge=1, le=100)]
Repeat = Annotated[tuple[_RepeatCount, _RepeatCount, _RepeatCount], PER_AXIS]
Temperature = Annotated[float, Meta(ge=0, le=5000)]
PositiveTemperature = Annotated[float, Meta(ge=1, le=5000)]
_Strain = Annotated[float, Meta(ge=-0.5, le=0.5)]
_StrainRange = Annotated[tuple[_Strain, _Strain], SYMMETRIC_INTERVAL]
_CellCount = Annotated[int, Meta(ge=1, le=999_999)]
_SiteCount = Annotated[int, Meta(ge=1, le=1000)]
_ClusterSize = Annotated[int, Meta(ge=1, le=MAX_VACANCIES)]
_FileNames = Annotated[tuple[str, ...], Meta(min_length=1)]


class PotentialTable(Struct, frozen=True, kw_only=True):
    """`[potential]`: the arguments of LAMMPS's `pair_style` and `pair_coeff` commands."""

    pair_style: str
    pair_coeff: tuple[str, ...]
    credit: str | None = None


class CrystalTable(Struct, frozen=True, kw_only=True):
    """`[crystal]`."""

    lattice: Literal["fcc", "bcc", "hcp"]
    lattice_constant: Annotated[float, Meta(ge=1.5, le=8)]
    c_over_a: Annotated[float, Meta(ge=1.2, le=2.2)] = IDEAL_C_OVER_A
    repeat: Repeat | None = None


class RecipeTable(Struct, frozen=True, kw_only=True):
    """The top-level keys of every kind of recipe. Each `[[cells]]` table is converted separately, by its own kind."""

    elements: tuple[str, ...]
    cells: Annotated[tuple[dict[str, Any], ...], Meta(min_length=1, description="one or more [[cells]] tables")]
    name: str | None = None
    seed: Seed = 1


class VacancyRecipeTable(RecipeTable, frozen=True, kw_only=True):
    """The top level of a recipe for vacancy labels."""

    labels: LabelKind = "vacancies"
    potential: PotentialTable
    crystal: CrystalTable
    force_tolerance: Annotated[float, Meta(ge=1e-4, le=1)] = 0.03
    training: dict[str, Any] = {}


class BarrierRecipeTable(VacancyRecipeTable, frozen=True, kw_only=True):
    """The top level of a recipe for barrier labels."""

    force_tolerance: Annotated[float, Meta(ge=1e-4, le=1)] = 0.1
    images: Annotated[int, Meta(ge=1, le=15)] | None = None


class StrainGridTable(Struct, frozen=True, kw_only=True):
    """`strain_grid` of a `[[cells]]` table."""

    uniaxial: tuple[_Strain, ...] = ()
    shear: tuple[_Strain, ...] = ()
    hydrostatic: tuple[_Strain, ...] = ()
    count: int | None = None


class RandomStrainsTable(Struct, frozen=True, kw_only=True):
    """`random_strains` of a `[[cells]]` table."""

    count: Annotated[int, Meta(ge=0, le=1000)] | None = None
    uniaxial: _StrainRange | None = None
    shear: _StrainRange | None = None
    hydrostatic: _StrainRange | None = None


class RoughTable(Struct, frozen=True, kw_only=True):
    """`rough` of a `[[cells]]` table."""

    repeat: Repeat | None = None
    force_tolerance: Annotated[float, Meta(ge=1e-4, le=2)] | None = None


class GroupTable(Struct, frozen=True, kw_only=True):
    """The keys of every `[[cells]]` table for vacancy or barrier labels."""

    name: str | None = None
    strain_grid: StrainGridTable | None = None
    random_strains: RandomStrainsTable | None = None


class BarrierGroupTable(GroupTable, frozen=True, kw_only=True):
    """`[[cells]]` for barrier labels."""

    count: _CellCount
    composition: dict[str, Any] | None = None
    short_range_order: FractionRange = (0.0, 0.0)
    sites: _SiteCount = 6
    vacancies: Annotated[tuple[_ClusterSize, _ClusterSize], INTERVAL] = (1, 1)


class VacancyGroupTable(GroupTable, frozen=True, kw_only=True):
    """The keys of every `[[cells]]` table for vacancy labels."""

    sites: _SiteCount = 256
    temperatures_K: tuple[PositiveTemperature, ...] | None = None
    labels_from: str | None = None
    select_with: str | None = None
    rough: RoughTable | None = None


class AlloyGroupTable(VacancyGroupTable, frozen=True, kw_only=True):
    """`[[cells]]` of random alloys."""

    count: _CellCount
    composition: dict[str, Any] | None = None
    short_range_order: FractionRange = (0.0, 0.0)


class FileGroupTable(VacancyGroupTable, frozen=True, kw_only=True):
    """The keys of every `[[cells]]` table that reads structure files."""

    types: tuple[str, ...] = ()
    every: Annotated[int, Meta(ge=1, le=1_000_000)] = 1


class StructureGroupTable(FileGroupTable, frozen=True, kw_only=True):
    """`[[cells]]` of a user's structures, which are relaxed to zero pressure."""

    structures: _FileNames


class FrameGroupTable(FileGroupTable, frozen=True, kw_only=True):
    """`[[cells]]` of molecular dynamics frames, which are quenched at fixed cell."""

    frames: _FileNames
    temperature_K: Temperature | None = None


def convert_recipe[T: RecipeTable](values: dict[str, Any], table_type: type[T], location: str) -> T:
    """Validate the top level of a recipe.

    `values` is stored in manifests, so its elements and lattice are rewritten in place to their standard letter case.
    """
    table = convert_table(values, table_type, location)
    elements = tuple(symbol.capitalize() for symbol in table.elements)
    are_symbols = all(element in chemical_symbols[1:] for element in elements)
    if not are_symbols or len(set(elements)) < len(elements) or not 0 < len(elements) <= MAX_ELEMENTS:
        expected = f'a list of 1 to {MAX_ELEMENTS} different chemical symbols, like ["Fe", "Ni"]'
        raise create_value_error(location, "elements", expected, values["elements"])
    if elements != table.elements:
        values["elements"] = list(elements)
    values["crystal"]["lattice"] = values["crystal"]["lattice"].lower()
    return msgspec.structs.replace(table, elements=elements)


def get_group_values(values: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a recipe's `[[cells]]` tables. A single `[cells]` table counts as a list of one."""
    return values["cells"] if isinstance(values["cells"], list) else [values["cells"]]


def get_group_location(location: str, group_index: int) -> str:
    """Return the prefix of error messages for one `[[cells]]` table."""
    return f"{location}, [[cells]] number {group_index + 1}"


def convert_element_table(
    values: dict[str, Any],
    key: str,
    elements: Sequence[str],
    value_type: Any,
    location: str,
    default: Any = msgspec.NODEFAULT,
) -> tuple[Any, ...]:
    """Return the value of each element in the table `values[key]`, whose keys are rewritten to standard letter case."""
    normalized = {symbol.capitalize(): value for symbol, value in values[key].items()}
    if len(normalized) < len(values[key]):
        raise create_value_error(location, key, "a table that names each element once", values[key])
    values[key] = normalized
    table_type = msgspec.defstruct("ElementTable", [(element, value_type, default) for element in elements])
    return msgspec.structs.astuple(convert_table(normalized, table_type, f"{location}, [{key}]"))
