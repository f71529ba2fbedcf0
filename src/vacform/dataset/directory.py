"""The data set directory: `dataset.json` and `shards/GROUP-INDEX.safetensors`."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vacform.dataset import shard
from vacform.dataset.records import BARRIERS, VACANCIES, Frame, Hops, Sample, State
from vacform.dataset.split import CellKey, split_cells
from vacform.errors import VacformError
from vacform.support.files import atomic_write, report_write_errors

# A data set is written in the oldest format that supports its labels, so that older releases can read it.
_FORMAT_VERSIONS = {VACANCIES: 1, BARRIERS: 2}
MANIFEST = "dataset.json"
TRAINING_ONLY = ("labels_from", "rough")  # keys of a group whose labels are too inexact for validation and testing
_SHARD_NAME = re.compile(r"(\d+)-(\d+)\.safetensors")


@dataclass(frozen=True)
class Summary:
    """The counts of a data set, or of a subset of its cells. The field names are keys in model metadata."""

    cells: int
    frames: int
    labels: int
    dropped: dict[str, int]


class DataSet:
    """An existing data set. Only the manifest is held in memory.

    Args:
        folder: The directory that `vacform label` wrote.

    Attributes:
        manifest: The contents of `dataset.json`.
        labels: The kind of label, `vacancies` or `barriers`.
        name: The name of the recipe or of the imported file.
        elements: The chemical symbols that species indices refer to.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.directory = Path(folder)
        path = self.directory / MANIFEST
        if not path.is_file():
            raise VacformError(f"{folder} is not a data set: it has no {MANIFEST}. Create one with `vacform label`")
        try:
            self.manifest: dict[str, Any] = json.loads(path.read_bytes())
            version = self.manifest["format_version"]
            if version in _FORMAT_VERSIONS.values():
                self.labels: str = self.manifest.get("labels", VACANCIES)
                self.name: str = self.manifest["name"]
                self.elements: tuple[str, ...] = tuple(self.manifest["elements"])
        except (ValueError, KeyError, TypeError) as error:
            raise VacformError(f"{path} is corrupt: {error!r}") from error
        if version not in _FORMAT_VERSIONS.values():
            raise VacformError(
                f"{path} has format version {version}, expected at most {max(_FORMAT_VERSIONS.values())}: "
                "update vacform"
            )

    @classmethod
    def create(cls, directory: str | os.PathLike[str], manifest: Mapping[str, Any]) -> DataSet:
        """Create a data set in `directory`, or replace the manifest of the existing one."""
        with report_write_errors(directory):
            (Path(directory) / "shards").mkdir(parents=True, exist_ok=True)
        with atomic_write(Path(directory) / MANIFEST) as temporary:
            version = _FORMAT_VERSIONS[manifest.get("labels", VACANCIES)]
            text = json.dumps({**manifest, "format_version": version}, indent=1, ensure_ascii=False)
            temporary.write_text(text + "\n", encoding="utf-8")
        return cls(directory)

    @classmethod
    def open_all(cls, data: DataSetOrPath | Sequence[DataSetOrPath], labels: str = VACANCIES) -> list[DataSet]:
        """Open one or more data sets, each a path or already open. All must have the label kind `labels`."""
        items = [data] if isinstance(data, str | os.PathLike | DataSet) else data
        return [(item if isinstance(item, DataSet) else cls(item))._require_labels(labels) for item in items]

    def _require_labels(self, labels: str) -> DataSet:
        if self.labels != labels:
            raise VacformError(f"{self.directory} holds labels of {self.labels}, expected labels of {labels}")
        return self

    def get_species_indices(self, elements: Sequence[str]) -> np.ndarray:
        """Return the index of each of the data set's elements in a model's `elements`."""
        if unknown := [element for element in self.elements if element not in elements]:
            raise VacformError(
                f"{self.directory} has {', '.join(unknown)}, but the model's elements are {', '.join(elements)}"
            )
        return np.array([elements.index(element) for element in self.elements], np.int32)

    def cells(self) -> list[CellKey]:
        """Return the sorted keys, (group index, cell index), of the cells that have a shard."""
        matches = (_SHARD_NAME.fullmatch(name) for name in os.listdir(self.directory / "shards"))
        return sorted((int(match[1]), int(match[2])) for match in matches if match)

    def get_group(self, cell: CellKey) -> dict[str, Any]:
        """Return the recipe's `[[cells]]` table for this cell. Its `name` defaults to the data set's."""
        groups = self.manifest.get("recipe", {}).get("cells", {})
        return {"name": self.name, **(groups[cell[0]] if isinstance(groups, list) else groups)}

    def split_cells(self, seed: int) -> dict[str, list[CellKey]]:
        """Return the cells of `train`, `validation`, `test` and `all`. Inexact labels are only in `train`."""
        cells = self.cells()
        inexact = [cell for cell in cells if any(key in self.get_group(cell) for key in TRAINING_ONLY)]
        exact = sorted(set(cells) - set(inexact))
        splits = split_cells(exact, seed)
        return splits | {"train": splits["train"] + inexact, "all": exact}

    def get_potential(self) -> dict[str, Any] | None:
        """Return the pair style and file checksums that identify the potential, or None for imported labels."""
        if "recipe" not in self.manifest:
            return None
        table = self.manifest["recipe"]["potential"]
        arguments = f"{table['pair_style']} {table['pair_coeff']}"
        checksums = sorted(checksum for name, checksum in self.manifest["sha256"].items() if name in arguments)
        # Without a file, the coefficients define the potential.
        coefficients = {} if checksums else {"pair_coeff": table["pair_coeff"]}
        return {"pair_style": table["pair_style"], "sha256": checksums, **coefficients}

    def get_shard_path(self, cell: CellKey) -> Path:
        """Return the path of a cell's shard."""
        return self.directory / "shards" / f"{cell[0]:02d}-{cell[1]:06d}.safetensors"

    def write_states(
        self, cell: CellKey, states: Sequence[tuple[State, Sequence[Frame]]], dropped: Mapping[str, int]
    ) -> None:
        """Atomically write a cell's vacancy labels and its drop counts by reason."""
        shard.write_states(self.get_shard_path(cell), states, dropped)

    def write_hops(self, cell: CellKey, hops: Hops | None, dropped: Mapping[str, int]) -> None:
        """Atomically write a cell's barrier labels and its drop counts by reason."""
        shard.write_hops(self.get_shard_path(cell), hops, dropped)

    def hops(self, cell: CellKey) -> Hops | None:
        """Read a cell's barrier labels. Returns None if all were dropped."""
        return shard.read_hops(self._require_labels(BARRIERS).get_shard_path(cell))

    def read_states(self, cell: CellKey) -> list[State]:
        """Read a cell's vacancy labels, one state per deformation."""
        return shard.read_states(self._require_labels(VACANCIES).get_shard_path(cell))

    def count_frames(self, cell: CellKey) -> int:
        """Return the number of frames in all states of a cell."""
        return shard.count_frames(self._require_labels(VACANCIES).get_shard_path(cell))

    def read_sample(self, cell: CellKey, frame_index: int) -> Sample:
        """Read one frame of a cell, with its state."""
        return shard.read_sample(self._require_labels(VACANCIES).get_shard_path(cell), frame_index)

    def samples(self, cells: Iterable[CellKey] | None = None) -> Iterator[Sample]:
        """Yield every frame of `cells` (default: all), reading one at a time."""
        for cell in self.cells() if cells is None else cells:
            for frame_index in range(self.count_frames(cell)):
                yield self.read_sample(cell, frame_index)

    def compute_summary(self, cells: Sequence[CellKey] | None = None) -> Summary:
        """Count the frames, labels and dropped items of `cells` (default: all), and verify their checksums."""
        cells = self.cells() if cells is None else cells
        frame_count = label_count = 0
        dropped: Counter[str] = Counter()
        summarise_shard = shard.summarise_hops if self.labels == BARRIERS else shard.summarise_states
        for cell in cells:
            shard_frame_count, shard_label_count, shard_dropped = summarise_shard(self.get_shard_path(cell))
            frame_count, label_count = frame_count + shard_frame_count, label_count + shard_label_count
            dropped.update(shard_dropped)
        return Summary(len(cells), frame_count, label_count, dict(sorted(dropped.items())))


DataSetOrPath = DataSet | str | os.PathLike[str]
