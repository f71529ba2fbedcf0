"""The job that relaxes a recipe's decorated cells, and merges them into one extended XYZ file per group name."""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

from ase import Atoms
from ase.calculators.calculator import BaseCalculator
from threadpoolctl import threadpool_limits

from vacform import __version__
from vacform.crystal.decoration import DecoratedCell
from vacform.dataset.split import CellKey
from vacform.energy.cells import FORMAT_VERSION, MANIFEST, read_manifest
from vacform.energy.recipe import Recipe
from vacform.energy.relaxation import LammpsCalculator, create_calculator, relax_cell
from vacform.energy.sampling import draw_cells
from vacform.errors import VacformError
from vacform.labelling.job import LabellingJob, run_job
from vacform.structures import Frame, open_frame_writer, read_frames
from vacform.support.files import atomic_write, remove_partial_files, report_write_errors
from vacform.support.mpi import get_world_communicator

# Stored in each cell's file as `dropped`.
_NOT_CONVERGED, _LEFT_LATTICE = "did not converge", "left the lattice"
_CELL_FILE_NAME = re.compile(r"(\d+)-(\d+)\.extxyz")


def label(
    recipe: Recipe, folder: str | os.PathLike[str], calculator: BaseCalculator | None = None, *, progress: bool = True
) -> dict[str, Counter[str]]:
    """Relax the recipe's cells, and write NAME.extxyz for each group name. Finished cells are not relaxed again.

    With LAMMPS, the MPI ranks share the cells. An ASE calculator runs in one process, and may start its own ranks.

    Args:
        recipe: The result of `vacform.energy.recipe.read_recipe`.
        folder: The output directory.
        calculator: An ASE calculator that replaces the recipe's potential or calculator.
        progress: Whether to show a progress bar.

    Returns:
        For each group name, the cell counts under `kept` and under each drop reason. Empty on ranks other than 0.
    """
    comm = None
    with ExitStack() as stack:
        if calculator is not None:
            recipe = replace(recipe, potential=None, credit=f"the ASE calculator {type(calculator).__name__}")
        elif recipe.potential:
            comm = get_world_communicator()
            stack.enter_context(threadpool_limits(1))
            calculator = stack.enter_context(LammpsCalculator(recipe.potential))
        elif recipe.calculator:
            calculator = create_calculator(recipe.calculator.name, recipe.calculator.arguments)
        else:
            raise VacformError("the recipe needs a [potential] table for LAMMPS, or a [calculator] table for ASE")
        job = _EnergyJob(recipe, Path(folder), calculator)
        run_job(job, comm, progress)
    return job.counts


class _EnergyJob(LabellingJob):
    def __init__(self, recipe: Recipe, output_directory: Path, calculator: BaseCalculator) -> None:
        super().__init__(output_directory)
        self._recipe, self._calculator, self._cell_directory = recipe, calculator, output_directory / "cells"
        self._unrelaxed_cells = draw_cells(recipe, lambda: self._read_group(0))
        self.counts: dict[str, Counter[str]] = {}

    def list_stages(self) -> list[list[CellKey]]:
        """Return one stage per group, because `lowest_of` needs the first group's energies."""
        return [[(index, cell) for cell in range(group.count)] for index, group in enumerate(self._recipe.groups)]

    def prepare_directory(self) -> None:
        """A resumed recipe must equal the stored one, except for groups appended at the end."""
        recipe, directory = self._recipe, self.output_directory
        manifest: dict[str, Any] = {"format_version": FORMAT_VERSION, "labels": recipe.credit, "recipe": recipe.values}
        manifest["sha256"] = recipe.potential.checksums if recipe.potential else {}
        manifest = json.loads(json.dumps(manifest, default=str))
        stored, group_count = read_manifest(directory) or {}, 0
        stored.pop("software", None)  # a later release may resume the run
        if any(self._cell_directory.glob("[!.]*")):
            group_count = len(stored.get("recipe", {}).get("cells", ()))
            truncated_recipe = manifest["recipe"] | {"cells": manifest["recipe"]["cells"][:group_count]}
            if stored != manifest | {"recipe": truncated_recipe}:
                raise VacformError(
                    f"{directory} holds cells of another recipe, potential or calculator. Choose another output "
                    "directory, or delete this one; to extend a data set, append [[cells]] tables to its recipe"
                )
        new_names = {group.name for group in recipe.groups} - {group.name for group in recipe.groups[:group_count]}
        for name in [f"{name}.extxyz" for name in sorted(new_names)] + ([] if stored else [MANIFEST]):
            if (directory / name).exists():
                raise VacformError(
                    f"{directory} already has {name}, which would be overwritten: choose another output directory"
                )
        with report_write_errors(directory):
            self._cell_directory.mkdir(exist_ok=True)
        remove_partial_files(self._cell_directory)
        for name in (MANIFEST, *(f"{group.name}.extxyz" for group in recipe.groups)):
            remove_partial_files(directory, glob.escape(name))
        with atomic_write(directory / MANIFEST) as temporary:
            temporary.write_text(json.dumps(manifest | {"software": {"vacform": __version__}}, indent=1))

    def list_finished_cells(self) -> list[CellKey]:
        matches = map(_CELL_FILE_NAME.fullmatch, os.listdir(self._cell_directory))
        return [(int(match[1]) - 1, int(match[2]) - 1) for match in matches if match]

    def label_cell(self, key: CellKey) -> None:
        # Each draw depends on all earlier ones, so every rank draws the entire sequence and skips to its own keys.
        atoms = next(atoms for drawn_key, atoms in self._unrelaxed_cells if drawn_key == key)
        initial_fingerprint = DecoratedCell.from_atoms(atoms, self._recipe.prototype.name).fingerprint
        energy = relax_cell(atoms, self._calculator, self._recipe.force_tolerance)
        try:
            is_on_lattice = (
                DecoratedCell.from_atoms(atoms, self._recipe.prototype.name).fingerprint == initial_fingerprint
            )
        except VacformError:
            is_on_lattice = False
        if energy is None or not is_on_lattice:
            atoms.info["dropped"] = _NOT_CONVERGED if energy is None else _LEFT_LATTICE
        else:
            atoms.info["energy"] = energy
        with open_frame_writer(self._get_cell_path(*key)) as write_frame:
            write_frame(Frame(atoms))

    def merge_results(self) -> None:
        self.counts = {group.name: Counter() for group in self._recipe.groups}
        for name, counts in self.counts.items():
            with open_frame_writer(self.output_directory / f"{name}.extxyz") as write_frame:
                for index, group in enumerate(self._recipe.groups):
                    for atoms in self._read_group(index) if group.name == name else ():
                        counts[atoms.info.get("dropped", "kept")] += 1
                        if "energy" in atoms.info:
                            tiled = atoms.repeat(group.tile)
                            tiled.info["energy"] *= prod(group.tile)
                            write_frame(Frame(tiled))

    def _get_cell_path(self, group_index: int, cell_index: int) -> Path:
        return self._cell_directory / f"{group_index + 1}-{cell_index + 1}.extxyz"

    def _read_group(self, group_index: int) -> Iterator[Atoms]:
        for cell_index in range(self._recipe.groups[group_index].count):
            yield from read_frames(self._get_cell_path(group_index, cell_index))
