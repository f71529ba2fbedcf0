"""The frames of one split of one or more data sets, read on demand, with species in a model's order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms

from vacform.config.training import check_visits
from vacform.dataset import DataSet, Sample
from vacform.errors import VacformError


def is_perfect_crystal_group(group: Mapping[str, Any]) -> bool:
    """Whether a recipe's group consists of alloys without defects."""
    return "count" in group and "host" not in group


class DatasetSplit:
    """A sequence of frames, of which only an index is in memory."""

    def __init__(self, datasets: Sequence[DataSet], elements: Sequence[str], split_name: str, seed: int) -> None:
        """`split_name` is `train`, `validation`, `test` or `all`."""
        self.elements = tuple(elements)
        for dataset in datasets:
            dataset.get_species_indices(elements)  # rejects an element that the model lacks
        self.cells = [(dataset, cell) for dataset in datasets for cell in dataset.split_cells(seed)[split_name]]
        self._frame_offsets = np.cumsum([0] + [dataset.count_frames(cell) for dataset, cell in self.cells])
        if not any(self[index].state.has_any_label.any() for index in range(len(self))):
            directories = ", ".join(str(dataset.directory) for dataset in datasets)
            if split_name == "all":
                raise VacformError(f"there are no labels in {directories}")
            raise VacformError(
                f"none of the {sum(len(dataset.cells()) for dataset in datasets)} cells of {directories} has labels "
                f"for the part `{split_name}`: the split is by cell, so label more cells, and at least 3 in one group. "
                "Imported frames with the same atoms on the same sites are one cell, unless their `cell_id` differs"
            )

    def __len__(self) -> int:
        return int(self._frame_offsets[-1])

    def __getitem__(self, index: int) -> Sample:
        cell_index = self._find_cell_index(index)
        dataset, cell = self.cells[cell_index]
        sample = dataset.read_sample(cell, index - int(self._frame_offsets[cell_index]))
        if dataset.elements == self.elements:
            return sample
        species_map = dataset.get_species_indices(self.elements)
        return Sample(replace(sample.state, species=species_map[sample.state.species]), sample.frame)

    def _find_cell_index(self, frame_index: int) -> int:
        return int(np.searchsorted(self._frame_offsets, frame_index, side="right")) - 1

    def is_perfect_crystal(self, frame_index: int) -> bool:
        dataset, cell = self.cells[self._find_cell_index(frame_index)]
        return is_perfect_crystal_group(dataset.get_group(cell))

    def iterate_cells(self, max_cells: int | None = None) -> Iterator[tuple[dict[str, Any], Iterator[Sample]]]:
        """Yield each cell's group and frames. Above `max_cells`, the cells are subsampled evenly."""
        count = len(self.cells)
        for cell_index in np.linspace(0, count - 1, min(max_cells or count, count)).round().astype(int):
            dataset, cell = self.cells[cell_index]
            frame_indices = range(self._frame_offsets[cell_index], self._frame_offsets[cell_index + 1])
            yield dataset.get_group(cell), (self[index] for index in frame_indices)

    def compute_sampling_weights(self, visits: Mapping[str, float]) -> np.ndarray:
        """Return, for each frame, the product of the `visits` of its group, of its variant and of `unstrained`."""
        if not visits:
            return np.ones(len(self))
        weights, all_kinds = [], set()
        for group, samples in self.iterate_cells():
            for sample in samples:
                kinds = [group["name"], sample.frame.variant]
                if is_perfect_crystal_group(group) and np.allclose(sample.state.deformation, np.eye(3)):
                    kinds.append("unstrained")
                weights.append(np.prod([visits.get(kind, 1.0) for kind in kinds]))
                all_kinds.update(kinds)
        check_visits(visits, all_kinds)
        return np.array(weights)

    def build_atoms(self, sample: Sample) -> Atoms:
        symbols = np.array(self.elements)[sample.state.species]
        return Atoms(symbols, sample.frame.positions, cell=sample.state.lattice, pbc=True)


def sample_epoch_frames(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one epoch's frame indices, shuffled. Systematic resampling rounds each weight up or down."""
    if (weights == 1).all():
        return rng.permutation(len(weights))
    cumulative, count = np.cumsum(weights), int(np.ceil(weights.sum()))
    points = (np.arange(count) + rng.random()) * cumulative[-1] / count
    return rng.permutation(np.searchsorted(cumulative, points, "right"))
