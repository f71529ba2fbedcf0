"""The job that writes a data set of vacancy or barrier labels."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from vacform import __version__
from vacform.config.recipe import get_group_values
from vacform.dataset import BARRIERS, DataSet, shard
from vacform.dataset.directory import MANIFEST, CellKey
from vacform.errors import VacformError
from vacform.labelling.cell import label_cell
from vacform.labelling.engine import Engine
from vacform.labelling.hops import label_hops
from vacform.labelling.job import LabellingJob, run_job
from vacform.labelling.patches import VISIBLE_RADIUS, PatchLabeller, count_patches, pad_patches
from vacform.labelling.recipe import Recipe, read_recipe
from vacform.labelling.reference_cells import is_stable
from vacform.lammps.fingerprint import compute_fingerprint
from vacform.support.files import remove_partial_files, report_write_errors
from vacform.support.mpi import get_world_communicator, run_collective

type _TaskKey = tuple[int, ...]  # the key of a cell, followed by an index for one of its patches

_PATCH_PATTERN = "[0-9]*.patch"


def label(
    recipe: Recipe | str | os.PathLike[str], folder: str | os.PathLike[str], *, comm: Any = None, progress: bool = True
) -> DataSet:
    """Label a recipe's cells with LAMMPS. Cells that are already in the output directory are skipped.

    Args:
        recipe: The path of a TOML recipe, or a parsed one.
        folder: The output directory.
        comm: The mpi4py communicator whose ranks share the cells, and the sites of large frames (default:
            `COMM_WORLD`). The call is collective.
        progress: Whether to show a progress bar.

    Returns:
        The finished data set.

    Raises:
        VacformError: If the recipe is invalid, or the directory is locked or holds labels from another recipe.
    """
    comm = get_world_communicator() if comm is None else comm
    parsed: list[Recipe] = []  # not a return value, which `run_collective` would pickle and send to every rank
    run_collective(comm, lambda: parsed.append(recipe if isinstance(recipe, Recipe) else read_recipe(recipe)))
    run_job(_DataSetJob(parsed[0], Path(folder)), comm, progress)
    return DataSet(folder)


class _DataSetJob(LabellingJob[_TaskKey]):
    """The patches of large frames come first, each in its own file. Their cell's task then joins them in a shard."""

    def __init__(self, recipe: Recipe, output_directory: Path) -> None:
        super().__init__(output_directory)
        self._recipe, self._patch_directory = recipe, output_directory / "patches"
        self._patch_labeller: PatchLabeller | None = None
        self._patch_keys: dict[CellKey, list[_TaskKey]] = {
            (group_index, index): [(group_index, index, patch) for patch in range(count)]
            for group_index, group in enumerate(recipe.groups)
            for index in range(len(group.structures))
            if (count := count_patches(group, index))
        }

    def list_stages(self) -> list[list[_TaskKey]]:
        """Return the patches, and the cells with the groups interleaved: an interrupted run has their proportions."""
        groups = self._recipe.groups
        keys: list[_TaskKey] = [
            (group_index, index) for group_index, group in enumerate(groups) for index in range(group.count)
        ]
        patch_keys = list(chain.from_iterable(self._patch_keys.values()))
        return [patch_keys, sorted(keys, key=lambda key: (key[1] / groups[key[0]].count, key))]

    def assign_cells(self, pending: Sequence[_TaskKey], rank: int, rank_count: int) -> Sequence[_TaskKey]:
        """Give each rank consecutive patches, because it must prepare every frame of which it has a patch."""
        if not pending or len(pending[0]) == 2:
            return super().assign_cells(pending, rank, rank_count)
        return pending[len(pending) * rank // rank_count : len(pending) * (rank + 1) // rank_count]

    def prepare_directory(self) -> None:
        recipe, directory = self._recipe, self.output_directory
        manifest = _create_manifest(recipe)
        if self._patch_keys:
            manifest["visible_radius"] = round(VISIBLE_RADIUS * recipe.crystal.spacing, 3)
        has_manifest, patch_paths = (directory / MANIFEST).exists(), set(self._patch_directory.glob(_PATCH_PATTERN))
        if not has_manifest and (any(directory.glob("shards/[!.]*")) or patch_paths):
            raise VacformError(f"{directory} has shards but no {MANIFEST}: choose another output directory")
        finished = self.list_finished_cells() if has_manifest else []
        if (finished or patch_paths) and (conflict := _find_conflict(DataSet(directory), recipe)):
            raise VacformError(
                f"{directory} holds labels from another recipe: {conflict}. "
                "Choose another output directory, or delete this one"
            )
        _check_stability(recipe, set(range(len(recipe.groups))) - {key[0] for key in finished})
        DataSet.create(directory, manifest)
        remove_partial_files(directory, MANIFEST)
        for partial_shard in directory.glob("shards/.*"):
            partial_shard.unlink()
        remove_partial_files(self._patch_directory)
        for path in patch_paths - {self._get_patch_path(key) for key in self.list_stages()[0]}:
            path.unlink()  # of a group that the recipe no longer has
        if self._patch_keys:
            with report_write_errors(self._patch_directory):
                self._patch_directory.mkdir(exist_ok=True)

    def list_finished_cells(self) -> list[_TaskKey]:
        cells, paths = set(DataSet(self.output_directory).cells()), set(self._patch_directory.glob(_PATCH_PATTERN))
        patches = (
            key
            for cell, keys in self._patch_keys.items()
            for key in keys
            if cell in cells or self._get_patch_path(key) in paths
        )
        return [*cells, *patches]

    def label_cell(self, key: _TaskKey) -> None:
        cell = (key[0], key[1])
        if len(key) > 2:
            self._label_patch(cell, key[2])
        elif cell in self._patch_keys:
            self._join_patches(cell)
        else:
            self._label_whole_cell(cell)

    def merge_results(self) -> None:
        for path in self._patch_directory.glob(_PATCH_PATTERN):
            path.unlink()
        with suppress(OSError):
            self._patch_directory.rmdir()

    def _get_patch_path(self, key: _TaskKey) -> Path:
        return self._patch_directory / "{:02d}-{:06d}-{:02d}.patch".format(*key)

    def _label_patch(self, cell: CellKey, patch_index: int) -> None:
        with threadpool_limits(1), Engine(self._recipe.potential) as engine:
            if self._patch_labeller is None or self._patch_labeller.key != cell:
                self._patch_labeller = None  # frees the previous frame's memory first
                self._patch_labeller = PatchLabeller(self._recipe, cell)
            states, dropped = self._patch_labeller.label_patch(engine, patch_index)
        shard.write_states(self._get_patch_path((*cell, patch_index)), states, dropped)

    def _join_patches(self, cell: CellKey) -> None:
        self._patch_labeller, patches, dropped = None, [], Counter[str]()
        for path in map(self._get_patch_path, self._patch_keys[cell], strict=True):
            frame_count, _, patch_dropped = shard.summarise_states(path)
            dropped.update(patch_dropped)
            if samples := [shard.read_sample(path, index) for index in range(frame_count)]:
                patches.append((samples[0].state, [sample.frame for sample in samples]))
        DataSet(self.output_directory).write_states(cell, pad_patches(patches), dropped)

    def _label_whole_cell(self, key: CellKey) -> None:
        dataset = DataSet(self.output_directory)
        # With one thread and a new LAMMPS instance, the result is bitwise independent of the rank that computes it.
        with threadpool_limits(1), Engine(self._recipe.potential) as engine:
            if self._recipe.labels == BARRIERS:
                dataset.write_hops(key, *label_hops(engine, self._recipe, key))
            else:
                dataset.write_states(key, *label_cell(engine, self._recipe, key))


def _create_manifest(recipe: Recipe) -> dict[str, Any]:
    with Engine(recipe.potential) as engine:
        return {
            "name": recipe.name,
            "elements": list(recipe.potential.elements),
            "lattice": recipe.crystal.prototype.name,
            "labels": recipe.labels,
            "recipe": recipe.values,
            "sha256": recipe.checksums,
            "fingerprint": compute_fingerprint(engine, recipe.crystal.spacing),
            "software": {"vacform": __version__, "lammps": engine.version},
        }


def _check_stability(recipe: Recipe, group_indices: set[int]) -> None:
    """Reject a lattice that is unstable at the composition of any of these groups."""
    distinct_compositions = {
        str(composition): (index, composition)
        for index in group_indices
        if (composition := recipe.groups[index].composition).size
    }
    with threadpool_limits(1), Engine(recipe.potential) as engine:
        for index, composition in distinct_compositions.values():
            random, attempts = np.random.default_rng(recipe.seed), 5 if np.ptp(composition, axis=1).any() else 2
            if not any(is_stable(engine, recipe.crystal, composition, random) for _ in range(attempts)):
                raise VacformError(
                    f"the {recipe.crystal.prototype.name} lattice is unstable with this potential at the composition "
                    f"of [[cells]] number {index + 1}: check `lattice`, and that `lattice_constant` is within 10%"
                )


def _find_conflict(dataset: DataSet, recipe: Recipe) -> str | None:
    """Describe a recipe change that would alter existing labels. Added cells or groups and `[training]` do not."""
    if "recipe" not in dataset.manifest:
        return "they were imported"
    old, new = dataset.manifest["recipe"], recipe.values
    if key := _find_changed_key(old, new, ignored={"name", "training", "cells"}):
        return f"`{key}` has changed from {old.get(key)!r} to {new.get(key)!r}"
    for name, checksum in dataset.manifest["sha256"].items():
        if recipe.checksums.get(name, checksum) != checksum:
            return f"the file {name} has changed"
    for group_index, cell_index in dataset.cells():
        if group_index >= len(recipe.groups) or cell_index >= recipe.groups[group_index].count:
            return f"it has more cells than the `count` of [[cells]] number {group_index + 1}"
    for number, (before, after) in enumerate(zip(get_group_values(old), get_group_values(new), strict=False), 1):
        if key := _find_changed_key(before, after, ignored={"name", "count"}):
            return f"`{key}` of [[cells]] number {number} has changed from {before.get(key)!r} to {after.get(key)!r}"
    return None


def _find_changed_key(old: dict[str, Any], new: dict[str, Any], ignored: set[str]) -> str | None:
    return next((key for key in sorted((old.keys() | new.keys()) - ignored) if old.get(key) != new.get(key)), None)
