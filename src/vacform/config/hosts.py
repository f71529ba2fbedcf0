"""The `[[cells]]` tables of hosts with defects. docs/reference/recipes.md explains the keys."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from vacform.config.recipe import AlloyGroupTable, FractionRange, PositiveTemperature, Temperature
from vacform.config.validation import INTERVAL

MAX_HOST_ATOMS = 5000


def _expand_planes(items: list[Any]) -> list[Any]:
    planes = items if items and isinstance(items[0], list) else [items]
    if not all(any(plane) for plane in planes):
        raise ValueError("a plane has no non-zero index")
    return planes


_MillerIndex = Annotated[int, Meta(ge=-5, le=5)]
Plane = tuple[_MillerIndex, _MillerIndex, _MillerIndex]
_Planes = Annotated[
    tuple[Plane, ...],
    Meta(
        description="a list of Miller indices from -5 to 5, such as [[1, 0, 0], [1, 1, 1]]",
        extra={"expand": _expand_planes},
    ),
]
_AtomCount = Annotated[int, Meta(ge=100, le=MAX_HOST_ATOMS)]
_VolumeRatio = Annotated[float, Meta(ge=0.7, le=1.3)]
_PlasticStrain = Annotated[float, Meta(ge=0.05, le=0.4)]
_ClusterSize = Annotated[int, Meta(ge=3, le=MAX_HOST_ATOMS)]


class HostTable(AlloyGroupTable, frozen=True, kw_only=True):
    """The keys of every host."""

    host: str
    atoms: _AtomCount = 500


class ShockTable(HostTable, frozen=True, kw_only=True):
    """`host = "shock"`."""

    planes: _Planes = ((1, 0, 0), (1, 1, 0), (1, 0, 0), (1, 1, 1), (1, 0, 0), (2, 1, 1))
    volume_ratio: Annotated[tuple[_VolumeRatio, _VolumeRatio], INTERVAL] = (0.84, 0.9)
    shock_temperature_K: Annotated[tuple[PositiveTemperature, PositiveTemperature], INTERVAL] = (400.0, 900.0)


class StaticHostTable(HostTable, frozen=True, kw_only=True):
    """A host that is relaxed to zero pressure. Annealing stabilises cores that a nearby vacancy would rearrange."""

    anneal_K: Temperature = 0.0


class PointDefectTable(StaticHostTable, frozen=True, kw_only=True):
    """A host with `number` missing or extra atoms. The limits of `number` depend on `atoms`."""

    number: Annotated[tuple[float, float], INTERVAL] | None = None


class VacanciesTable(PointDefectTable, frozen=True, kw_only=True):
    """`host = "vacancies"`."""

    atoms: _AtomCount = 256


class InterstitialsTable(PointDefectTable, frozen=True, kw_only=True):
    """`host = "interstitials"`."""

    atoms: _AtomCount = 256
    anneal_K: Temperature = 600.0


class SurfaceTable(StaticHostTable, frozen=True, kw_only=True):
    """`host = "surface"`."""

    atoms: _AtomCount = 250
    planes: _Planes | None = None


class FaultsTable(StaticHostTable, frozen=True, kw_only=True):
    """`host = "faults"`."""

    atoms: _AtomCount = 300


class DislocationsTable(StaticHostTable, frozen=True, kw_only=True):
    """`host = "dislocations"`."""

    atoms: _AtomCount = 800
    anneal_K: Temperature = 600.0
    characters: Annotated[tuple[Literal["edge", "screw", "mixed"], ...], Meta(min_length=1)] = (
        "edge",
        "screw",
        "mixed",
    )


class BoundaryTable(StaticHostTable, frozen=True, kw_only=True):
    """`host = "boundary"`."""

    anneal_K: Temperature = 1000.0
    planes: _Planes | None = None
    twists: tuple[Literal["100 sigma 5", "100 sigma 13", "111 sigma 7"], ...] | None = None


class OrderedTable(HostTable, frozen=True, kw_only=True):
    """`host = "ordered"`."""

    atoms: _AtomCount = 256
    phases: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    long_range_order: FractionRange = (0.5, 1.0)


class MicrostructureTable(HostTable, frozen=True, kw_only=True):
    """A host that is annealed at zero pressure, and then labelled at fixed cell with its unstable sites."""

    anneal_K: PositiveTemperature = 900.0
    anneal_ps: Annotated[float, Meta(ge=0.5, le=1000)] = 6.0
    snapshot_K: PositiveTemperature | None = None
    elastic_strain: Annotated[float, Meta(ge=0, le=0.05)] = 0.0
    thermal_copies: Annotated[int, Meta(ge=1, le=20)] = 1


class PolycrystalTable(MicrostructureTable, frozen=True, kw_only=True):
    """`host = "polycrystal"`."""

    atoms: _AtomCount | None = None  # type: ignore[assignment]
    grains: Annotated[int, Meta(ge=2, le=20)] = 3


class YieldedTable(MicrostructureTable, frozen=True, kw_only=True):
    """`host = "yielded"`."""

    atoms: Annotated[int, Meta(ge=400, le=MAX_HOST_ATOMS)] = 1000
    anneal_K: PositiveTemperature = 500.0
    anneal_ps: Annotated[float, Meta(ge=0.5, le=1000)] = 2.0
    modes: Annotated[tuple[Literal["tension", "compression", "shear"], ...], Meta(min_length=1)] = (
        "tension",
        "compression",
        "shear",
    )
    strain: Annotated[tuple[_PlasticStrain, _PlasticStrain], INTERVAL] = (0.15, 0.3)


class DebrisTable(MicrostructureTable, frozen=True, kw_only=True):
    """`host = "debris"`."""

    atoms: Annotated[int, Meta(ge=400, le=MAX_HOST_ATOMS)] = 860
    anneal_K: PositiveTemperature = 600.0
    anneal_ps: Annotated[float, Meta(ge=0.5, le=1000)] = 3.0
    number: Annotated[tuple[_ClusterSize, _ClusterSize], INTERVAL] | None = None


class ParticleTable(MicrostructureTable, frozen=True, kw_only=True):
    """`host = "particle"`."""

    atoms: Annotated[int, Meta(ge=200, le=MAX_HOST_ATOMS)] = 400
    anneal_K: PositiveTemperature = 700.0
