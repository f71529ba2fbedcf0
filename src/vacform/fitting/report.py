"""The error report of every kind of model: statistics, tables, text, JSON and the parity plot."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vacform.dataset.split import SPLITS
from vacform.errors import VacformError
from vacform.inference.base import Model
from vacform.support.files import atomic_write
from vacform.support.tables import format_table
lazy from vacform.support import plotting

type Rows = Sequence[Mapping[str, Any]]


class ErrorStatistics:
    """Running statistics of the errors of several quantities, in constant memory. A NaN is a missing value."""

    def __init__(self, quantity_count: int) -> None:
        self.sample_count = 0
        self.counts, self._sums, self._absolute_sums, self._square_sums, self._maxima = np.zeros((5, quantity_count))

    @classmethod
    def from_errors(cls, errors: np.ndarray) -> ErrorStatistics:
        statistics = cls(len(errors))
        statistics.add_errors(errors)
        return statistics

    def add_errors(self, errors: np.ndarray) -> None:
        """Accumulate `errors`, of shape [quantities, samples]."""
        is_present = ~np.isnan(errors)
        values = np.where(is_present, errors, 0.0)
        magnitudes = np.abs(values)
        self.sample_count += errors.shape[1]
        self.counts += is_present.sum(axis=1)
        self._sums += values.sum(axis=1)
        self._absolute_sums += magnitudes.sum(axis=1)
        self._square_sums += np.square(values).sum(axis=1)
        np.maximum(self._maxima, magnitudes.max(axis=1, initial=0), out=self._maxima)

    def get_metrics(self, index: int) -> dict[str, Any]:
        """Return the metrics of one quantity, by stored key. They are None if it has no values."""
        count = self.counts[index] or np.nan
        metrics = {
            "RMSE": np.sqrt(self._square_sums[index] / count),
            "MAE": self._absolute_sums[index] / count,
            "bias": self._sums[index] / count,
            "largest": self._maxima[index],
        }
        return {name: float(value) if count > 0 else None for name, value in metrics.items()}


@dataclass(frozen=True, eq=False, kw_only=True)
class Report:
    """A model's errors on labelled data.

    Attributes:
        tables: The metrics, by table and row. The function that returns the report describes them.
        blocks: The text: headings, and tables as lists of rows.
        metadata: The summary that a model file stores.
        parity: For each panel's title, rows of (label, prediction).
        axis_labels: The parity plot's x and y labels.
        digits: The decimals in printed tables.
    """

    tables: dict[str, dict[str, Any]]
    blocks: Sequence[str | Rows]
    metadata: dict[str, Any]
    parity: Mapping[str, np.ndarray]
    axis_labels: tuple[str, str] = ("label (eV)", "prediction (eV)")
    digits: int = 4

    @property
    def overall(self) -> dict[str, Any]:
        """The metrics over all cells."""
        return self.tables["all"]["all"]

    def format_text(self) -> str:
        """Return the headings and the Markdown tables."""
        texts = (block if isinstance(block, str) else format_table(block, self.digits) for block in self.blocks)
        return "\n\n".join(texts)

    def write_json(self, path: str | os.PathLike[str]) -> None:
        """Write `tables` to `path`."""
        with atomic_write(path) as temporary:
            temporary.write_text(json.dumps(self.tables, indent=1) + "\n", encoding="utf-8")

    def plot_parity(self, path: str | os.PathLike[str]) -> None:
        """Plot predictions against labels, with one panel per entry of `parity`."""
        with plotting.create_panels(path, len(self.parity)) as axes:
            for panel, (title, pairs) in zip(axes, self.parity.items(), strict=True):
                (x, y), margin = pairs.T, 0.05 * np.ptp(pairs) or 0.05
                limits = (pairs.min() - margin, pairs.max() + margin)
                size, alpha = (10, 0.6) if len(pairs) < 2000 else (4, 0.4)
                panel.plot(limits, limits, color="0.6", linewidth=0.8)
                panel.scatter(x, y, s=size, alpha=alpha, linewidths=0, color=plotting.PALETTE[0], rasterized=True)
                panel.set(xlabel=self.axis_labels[0], ylabel=self.axis_labels[1], xlim=limits, ylim=limits)
                panel.set_title(title, fontsize=11, parse_math=False)


def convert_to_rows(name_column: str, table: Mapping[str, Mapping[str, Any]]) -> Rows:
    """Return the table's rows, with each row's name in a first column."""
    return [{name_column: name, **metrics} for name, metrics in table.items()]


def check_split_name(part: str) -> None:
    if part not in (*SPLITS, "all"):
        raise VacformError(f"unknown part {part!r}: the choices are {', '.join(SPLITS)} and all")


def get_split_seed(model: Model) -> int:
    """Return the seed of the split that the model was trained on."""
    return int(model.card.get("provenance", {}).get("training", {}).get("seed", 1))
