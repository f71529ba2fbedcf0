"""The hosts with defects that a recipe can build."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vacform.config import hosts
from vacform.config.validation import convert_table, create_value_error
from vacform.crystal.prototypes import PROTOTYPES
from vacform.errors import VacformError
from vacform.labelling.crystal import Crystal
from vacform.labelling.defects import extended, ordered, planar, point, polycrystal
from vacform.labelling.defects.specification import DefectBuilder


@dataclass(frozen=True)
class HostKind:
    table_type: type[hosts.HostTable]
    create_builder: Callable[[Any, Crystal, str], DefectBuilder]  # takes a `table_type`, the crystal and a location
    prototypes: tuple[str, ...] = tuple(PROTOTYPES)


HOST_KINDS = {
    "vacancies": HostKind(hosts.VacanciesTable, point.create_vacancy_builder),
    "interstitials": HostKind(hosts.InterstitialsTable, point.create_interstitial_builder),
    "void": HostKind(hosts.PointDefectTable, point.create_void_builder),
    "surface": HostKind(hosts.SurfaceTable, planar.create_surface_builder),
    "faults": HostKind(hosts.FaultsTable, planar.create_stacking_fault_builder, ("fcc",)),
    "dislocations": HostKind(hosts.DislocationsTable, planar.create_dislocation_builder, ("fcc",)),
    "boundary": HostKind(hosts.BoundaryTable, planar.create_boundary_builder, ("fcc", "bcc")),
    "shock": HostKind(hosts.ShockTable, planar.create_shock_builder),
    "ordered": HostKind(hosts.OrderedTable, ordered.create_ordered_builder),
    "polycrystal": HostKind(hosts.PolycrystalTable, polycrystal.create_polycrystal_builder),
    "yielded": HostKind(hosts.YieldedTable, extended.create_yielded_builder),
    "debris": HostKind(hosts.DebrisTable, extended.create_debris_builder),
    "particle": HostKind(hosts.ParticleTable, extended.create_particle_builder),
}


def convert_host_table(values: dict[str, Any], crystal: Crystal, location: str) -> hosts.HostTable:
    """Validate a `[[cells]]` table with the keys of its `host`, whose name is rewritten in place to lower case."""
    name, prototype_name = str(values["host"]).lower(), crystal.prototype.name
    if name not in HOST_KINDS:
        raise create_value_error(location, "host", f"one of {', '.join(HOST_KINDS)}", values["host"])
    if prototype_name not in HOST_KINDS[name].prototypes:
        supported = ", ".join(other for other, kind in HOST_KINDS.items() if prototype_name in kind.prototypes)
        raise VacformError(
            f"{location}: the host `{name}` cannot be built in {prototype_name}. Choose one of {supported}, "
            "or pass your own cells as `structures`"
        )
    values["host"] = name
    return convert_table(values, HOST_KINDS[name].table_type, location)


def create_defect_builder(table: hosts.HostTable, crystal: Crystal, location: str) -> DefectBuilder:
    return HOST_KINDS[table.host].create_builder(table, crystal, location)
