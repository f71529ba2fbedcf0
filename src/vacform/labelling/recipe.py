"""A parsed recipe for vacancy or barrier labels, with its defaults resolved and its files and models loaded."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from vacform.config.barrier_training import read_barrier_settings
from vacform.config.hosts import HostTable, MicrostructureTable, ParticleTable, ShockTable, StaticHostTable
from vacform.config.recipe import (
    AlloyGroupTable,
    BarrierGroupTable,
    BarrierRecipeTable,
    FractionRange,
    FrameGroupTable,
    LabelKind,
    RandomStrainsTable,
    RoughTable,
    StructureGroupTable,
    VacancyRecipeTable,
    convert_element_table,
    convert_recipe,
    get_group_location,
    get_group_values,
)
from vacform.config.training import check_elements, check_visits, read_settings
from vacform.config.validation import convert_table, convert_value, create_value_error, read_toml
from vacform.crystal.prototypes import PROTOTYPES
from vacform.dataset import BARRIERS, VACANCIES
from vacform.errors import VacformError
from vacform.inference.registry import load_vacancy_model
from vacform.inference.vacancy import VacancyModel
from vacform.labelling.crystal import Crystal
from vacform.labelling.defects import convert_host_table, create_defect_builder
from vacform.labelling.defects.specification import DefectBuilder
from vacform.labelling.input_structures import check_cell_size, read_input_structures
from vacform.labelling.potential import Potential, read_potential
from vacform.labelling.strains import RandomStrains, StrainGrid, create_strain_samplers
from vacform.support.files import compute_checksum

_ALLOY_TEMPERATURES_K = (300.0, 600.0, 900.0, 1200.0, 1500.0)
_HOST_TEMPERATURES_K = (300.0, 900.0)
_ALLOY_STRAINS = RandomStrainsTable(uniaxial=(-0.1, 0.1), shear=(-0.1, 0.1), hydrostatic=(-0.035, 0.035))
_BARRIER_STRAINS = RandomStrainsTable(uniaxial=(-0.05, 0.05), shear=(-0.05, 0.05), hydrostatic=(-0.02, 0.02))


@dataclass(frozen=True)
class RoughOverrides:
    """The values that replace the recipe's in a group with `rough` labels."""

    crystal: Crystal
    force_tolerance: float | None


@dataclass(frozen=True)
class CellGroup:
    """One `[[cells]]` table: alloys with a composition in a range, or the frames of a user's files."""

    count: int
    sites: int
    grid: StrainGrid
    random_strains: RandomStrains
    temperatures_K: tuple[float, ...] = ()
    composition: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))  # [elements, 2], min and max fractions
    order: tuple[float, float] = (0.0, 0.0)  # the range of the largest Warren-Cowley parameter
    defect_builder: DefectBuilder | None = None
    anneal_K: float = 0.0
    microstructure: MicrostructureTable | None = None  # the heat treatment of a host that is labelled at fixed cell
    structures: tuple[Atoms, ...] = ()  # molecular dynamics frames if their `info` has `temperature_K`
    selection_model: VacancyModel | None = None  # its uncertainty selects the sites
    teacher: VacancyModel | None = None  # its predictions replace the relaxations
    rough: RoughOverrides | None = None
    cluster_size: tuple[int, int] = (1, 1)  # barriers: min and max vacancies per cluster


@dataclass(frozen=True)
class Recipe:
    """A validated recipe, as `read_recipe` and `recipe_for_frames` return it."""

    name: str
    seed: int
    potential: Potential
    crystal: Crystal
    groups: tuple[CellGroup, ...]
    force_tolerance: float  # eV/Å, on the 2-norm of all forces
    checksums: dict[str, str]  # SHA-256 of every input file
    values: dict[str, Any]  # the TOML values, without defaults; stored in manifests and model metadata
    labels: str = VACANCIES
    images: int = 1  # barriers: the minimum number of moving images in a band

    def apply_group_overrides(self, group_index: int) -> Recipe:
        """Return the recipe with that group's `rough` values applied."""
        if (rough := self.groups[group_index].rough) is None:
            return self
        return replace(self, crystal=rough.crystal, force_tolerance=rough.force_tolerance or self.force_tolerance)


def read_recipe(path: str | os.PathLike[str]) -> Recipe:
    """Read and validate a recipe for vacancy or barrier labels.

    Args:
        path: A TOML file. The files that it names are relative to its directory.

    Raises:
        VacformError: If a key or value is invalid, or a file that it names is missing.
    """
    return parse_recipe(read_toml(path), str(path), Path(path).parent, Path(path).stem)


def parse_recipe(values: dict[str, Any], location: str, directory: Path, default_name: str) -> Recipe:
    """Validate TOML `values`, whose file names are relative to `directory`. `location` prefixes error messages."""
    labels = convert_value(values.get("labels", VACANCIES), LabelKind, location, "labels")
    if "labels" in values:
        values["labels"] = labels
    table = convert_recipe(values, BarrierRecipeTable if labels == BARRIERS else VacancyRecipeTable, location)
    name = default_name if table.name is None else table.name
    potential = read_potential(table.potential, table.elements, directory, f"{location}, [potential]")
    prototype = PROTOTYPES[table.crystal.lattice]
    spacing = table.crystal.lattice_constant / prototype.constant
    crystal = Crystal(prototype, spacing, table.crystal.repeat or prototype.repeat, table.crystal.c_over_a)
    _check_crystal_size(crystal, f"{location}, [crystal]")

    reader = _GroupReader(potential, crystal, directory, dict(potential.checksums))
    group_tables = [(group, get_group_location(location, i)) for i, group in enumerate(get_group_values(values))]
    # [training] is validated here, so that an error in it is reported before the labels are computed.
    training_location = f"{location}, [training]"
    if isinstance(table, BarrierRecipeTable):
        if prototype.name == "hcp":
            raise create_value_error(location, "lattice", "fcc or bcc for barriers", prototype.name)
        if min(crystal.repeat) < 3:
            expected = "at least 3 for barriers, so that a hop does not meet its periodic image"
            raise create_value_error(location, "repeat", expected, list(crystal.repeat))
        groups = tuple(reader.read_barrier_group(*group_table) for group_table in group_tables)
        # In BCC the jumping atom passes two triangles of atoms, so its path often has two maxima.
        images = table.images or (1 if prototype.name == "fcc" else 5)
        read_barrier_settings(table.training, training_location)
    else:
        groups, images = tuple(reader.read_vacancy_group(*group_table) for group_table in group_tables), 1
        frame_kinds = {"relaxed", "ideal"} | {group.get("name", name) for group in table.cells}
        frame_kinds |= {f"{temperature_K:g} K" for group in groups for temperature_K in group.temperatures_K}
        treatments = [group.microstructure for group in groups if group.microstructure]
        frame_kinds |= {f"{treatment.snapshot_K:g} K" for treatment in treatments if treatment.snapshot_K}
        settings = read_settings(table.training, training_location)
        check_visits(settings.visits, frame_kinds)
        check_elements(settings, len(table.elements))
    return Recipe(
        name, table.seed, potential, crystal, groups, table.force_tolerance, reader.checksums, values, labels, images
    )


def _check_crystal_size(crystal: Crystal, location: str) -> None:
    unit_cell = crystal.prototype.build(crystal.spacing, (1, 1, 1), crystal.c_over_a)
    cell_matrix = unit_cell.cell.array * np.array(crystal.repeat)[:, None]
    check_cell_size(cell_matrix, len(unit_cell) * int(np.prod(crystal.repeat)), f"{location}: the cell")


@dataclass(frozen=True)
class _GroupReader:
    """Reads the `[[cells]]` tables of one recipe, and adds the files that they name to `checksums`."""

    potential: Potential
    crystal: Crystal
    directory: Path
    checksums: dict[str, str]

    def read_barrier_group(self, values: dict[str, Any], location: str) -> CellGroup:
        table = convert_table(values, BarrierGroupTable, location)
        return CellGroup(
            table.count,
            table.sites,
            *create_strain_samplers(table, _BARRIER_STRAINS, location),
            composition=self._read_composition(values, location),
            order=table.short_range_order,
            cluster_size=table.vacancies,
        )

    def read_vacancy_group(self, values: dict[str, Any], location: str) -> CellGroup:
        sources = [key for key in ("host", "structures", "frames") if key in values]
        if len(sources) > 1:
            raise VacformError(
                f"{location}: give one of `host`, `structures` and `frames`, not {' and '.join(sources)}"
            )
        table: AlloyGroupTable | StructureGroupTable | FrameGroupTable
        if "host" in values:
            table = convert_host_table(values, self.crystal, location)
        elif "structures" in values:
            table = convert_table(values, StructureGroupTable, location)
        elif "frames" in values:
            table = convert_table(values, FrameGroupTable, location)
        else:
            table = convert_table(values, AlloyGroupTable, location)

        is_quenched = isinstance(table, FrameGroupTable | ShockTable)
        microstructure = table if isinstance(table, MicrostructureTable) else None
        if (is_quenched or microstructure) and (table.strain_grid or table.random_strains):
            raise VacformError(
                f"{location}: these cells are labelled at fixed cell, so they take no strains; "
                f"remove `strain_grid` and `random_strains`{', or use `elastic_strain`' if microstructure else ''}"
            )
        if isinstance(table, ParticleTable) and table.elastic_strain:
            raise create_value_error(location, "elastic_strain", "0 for a particle in vacuum", table.elastic_strain)
        for key, value in (("labels_from", table.labels_from), ("rough.repeat", table.rough and table.rough.repeat)):
            if value is not None and sources:
                raise VacformError(f"{location}: `{key}` is for perfect alloys, and conflicts with `{sources[0]}`")
        temperatures_K = table.temperatures_K
        if temperatures_K is None:
            temperatures_K = () if is_quenched else _HOST_TEMPERATURES_K if sources else _ALLOY_TEMPERATURES_K

        source_fields: dict[str, Any]
        if isinstance(table, AlloyGroupTable):
            count = table.count
            source_fields = {"composition": self._read_composition(values, location), "order": table.short_range_order}
        else:
            structures = self._read_structures(table, sources[0], location)
            count, source_fields = len(structures), {"structures": structures}
        return CellGroup(
            count,
            table.sites,
            *create_strain_samplers(table, RandomStrainsTable() if sources else _ALLOY_STRAINS, location),
            temperatures_K=tuple(sorted(set(temperatures_K))),
            defect_builder=create_defect_builder(table, self.crystal, location)
            if isinstance(table, HostTable)
            else None,
            anneal_K=table.anneal_K if isinstance(table, StaticHostTable) else 0.0,
            microstructure=microstructure,
            teacher=self._load_teacher(table.labels_from, location),
            selection_model=self._load_model(table.select_with, "select_with", location),
            rough=self._read_rough_overrides(table.rough, location),
            **source_fields,
        )

    def _read_composition(self, values: dict[str, Any], location: str) -> np.ndarray:
        elements = self.potential.elements
        if "composition" not in values:
            return np.full((len(elements), 2), 1 / len(elements))
        ranges = np.array(convert_element_table(values, "composition", elements, FractionRange, location, (0.0, 0.0)))
        if ranges[:, 0].sum() > 1.02 or ranges[:, 1].sum() < 0.98:
            expected = "fractions, or [min, max] ranges of fractions, that can sum to 1"
            raise create_value_error(location, "composition", expected, values["composition"])
        return ranges

    def _read_structures(
        self, table: StructureGroupTable | FrameGroupTable, key: str, location: str
    ) -> tuple[Atoms, ...]:
        paths = {name: self.directory / name for name in getattr(table, key)}
        for name, path in paths.items():
            if not path.is_file():
                expected = f"the name of a file, or a list of such, relative to {self.directory.resolve()}"
                raise create_value_error(location, key, expected, name)
        structures = read_input_structures(
            table, [paths[name] for name in getattr(table, key)], self.potential.elements
        )
        self.checksums.update({name: compute_checksum(path) for name, path in paths.items()})
        return structures

    def _read_rough_overrides(self, table: RoughTable | None, location: str) -> RoughOverrides | None:
        if table is None:
            return None
        if table == RoughTable():
            raise create_value_error(location, "rough", "a table with `repeat`, `force_tolerance` or both", {})
        crystal = replace(self.crystal, repeat=table.repeat or self.crystal.repeat)
        _check_crystal_size(crystal, f"{location}, [rough]")
        return RoughOverrides(crystal, table.force_tolerance)

    def _load_model(self, name: str | None, key: str, location: str) -> VacancyModel | None:
        if name is None:
            return None
        model = load_vacancy_model(self.directory / name if (self.directory / name).is_file() else name)
        if not set(self.potential.elements) <= set(model.elements):
            expected = f"a model for {', '.join(self.potential.elements)} (this has {', '.join(model.elements)})"
            raise create_value_error(location, key, expected, name)
        self.checksums[f"of the model {name}"] = compute_checksum(model.path)  # this key is stored in manifests
        return model

    def _load_teacher(self, name: str | None, location: str) -> VacancyModel | None:
        if teacher := self._load_model(name, "labels_from", location):
            potential = teacher.card.get("provenance", {}).get("potential") or {}
            if potential.get("sha256") != sorted(self.potential.checksums.values()):
                expected = "a model that was trained on labels of this recipe's potential"
                raise create_value_error(location, "labels_from", expected, name)
        return teacher
