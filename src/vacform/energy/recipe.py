"""A parsed recipe for `vacform energy label`."""

import os
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from vacform.config.energy_recipe import AtomicVolume, CalculatorTable, EnergyGroupTable, EnergyRecipeTable
from vacform.config.recipe import MAX_ATOMS, convert_element_table, convert_recipe, get_group_location, get_group_values
from vacform.config.validation import check_range, convert_table, create_value_error, read_toml
from vacform.crystal.prototypes import PROTOTYPES, Prototype
from vacform.errors import VacformError
from vacform.labelling.potential import Potential, read_potential


@dataclass(frozen=True)
class Recipe:
    """A validated recipe for lattice energies, as `read_recipe` returns it."""

    name: str
    seed: int
    elements: tuple[str, ...]
    prototype: Prototype
    volumes: np.ndarray  # the atomic volume of each element, Å³
    potential: Potential | None
    calculator: CalculatorTable | None
    credit: str  # the source of the labels; stored in manifests
    force_tolerance: float  # eV/Å, on each atom
    groups: tuple[EnergyGroupTable, ...]
    values: dict[str, Any]  # the TOML values, without defaults; stored in manifests and model metadata


def read_recipe(path: str | os.PathLike[str], potentials: str | os.PathLike[str] | None = None) -> Recipe:
    """Read and validate a recipe for lattice energies.

    Args:
        path: A TOML file.
        potentials: The directory of the potential's files (default: the recipe's directory).

    Raises:
        VacformError: If a key or value is invalid, or a potential file is missing.
    """
    values, location = read_toml(path), str(path)
    table = convert_recipe(values, EnergyRecipeTable, location)
    values["cells"] = get_group_values(values)
    if table.potential and table.calculator:
        raise VacformError(f"{path}: give [potential] for LAMMPS or [calculator] for ASE, not both")
    potential, credit = None, ""
    if table.potential:
        directory = Path(potentials or Path(path).parent)
        potential = read_potential(table.potential, table.elements, directory, f"{path}, [potential]")
        credit = f"LAMMPS, pair_style {table.potential.pair_style}"
    elif table.calculator:
        credit = f"the ASE calculator {table.calculator.name}"
    if (source := table.potential or table.calculator) and source.credit is not None:
        credit = source.credit

    prototype = PROTOTYPES[table.crystal.lattice]
    volumes = convert_element_table(values["crystal"], "volumes", table.elements, AtomicVolume, f"{path}, [crystal]")
    groups = tuple(
        _read_group(group, len(table.elements), prototype, get_group_location(location, index))
        for index, group in enumerate(table.cells)
    )
    if groups[0].lowest_of > 1:
        expected = "1, because the pair model is fitted to the random cells of this group"
        raise create_value_error(get_group_location(location, 0), "lowest_of", expected, groups[0].lowest_of)
    return Recipe(
        name=Path(path).stem if table.name is None else table.name,
        seed=table.seed,
        elements=table.elements,
        prototype=prototype,
        volumes=np.array(volumes),
        potential=potential,
        calculator=table.calculator,
        credit=credit,
        force_tolerance=table.force_tolerance,
        groups=groups,
        values=values,
    )


def _read_group(values: dict[str, Any], element_count: int, prototype: Prototype, location: str) -> EnergyGroupTable:
    group = convert_table(values, EnergyGroupTable, location)
    site_count = len(prototype.build(1.0, (1, 1, 1))) * prod(group.repeat)
    if (atom_count := site_count * prod(group.tile)) > MAX_ATOMS:
        raise VacformError(f"{location}: `repeat` and `tile` give {atom_count} atoms; the limit is {MAX_ATOMS}")
    if group.components is not None:
        check_range(location, "components", group.components, 1, min(element_count, site_count))
    return group
