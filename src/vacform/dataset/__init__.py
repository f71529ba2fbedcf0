"""Labelled data on disk: a directory with a manifest and one memory-mappable shard per cell."""

from vacform.dataset.directory import DataSet
from vacform.dataset.records import (
    BARRIERS,
    IDEAL,
    RELAXED,
    THERMAL,
    VACANCIES,
    DropReason,
    Frame,
    Hops,
    Sample,
    State,
)
from vacform.dataset.split import split_cells

__all__ = [
    "BARRIERS",
    "IDEAL",
    "RELAXED",
    "THERMAL",
    "VACANCIES",
    "DataSet",
    "DropReason",
    "Frame",
    "Hops",
    "Sample",
    "State",
    "split_cells",
]
