"""Running a model over structure files, for `vacform predict` and `vacform thermo`."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from vacform.errors import VacformError
from vacform.inference.vacancy import Sites, VacancyModel
from vacform.structures import Frame, stream_frames
from vacform.structures.frame import find_value
from vacform.structures.pressure import check_pressure, check_pressures
from vacform.structures.site_columns import get_site_values, select_reference
from vacform.structures.text import is_number, parse_float

_GPA_PER_UNIT = {"GPa": 1.0, "bar": 1e-4}


@dataclass(frozen=True)
class PredictedFrame:
    """A frame with its predictions. `name` identifies it in tables and messages."""

    name: str
    frame: Frame
    sites: Sites
    pressure_GPa: float | NDArray | None


@dataclass(frozen=True)
class PredictionOptions:
    """The values of the options that `add_prediction_options` declares."""

    model: str
    elements: tuple[str, ...]
    pressure: tuple[float, ...]
    pressure_key: str | None
    pressure_column: str | None
    pressure_unit: str
    reference: str | None
    chemical_potentials: tuple[tuple[str, float], ...]
    deformation: tuple[float, ...] | None
    periodic: str | None
    threads: int | None
    device: str

    def __post_init__(self) -> None:
        if sum(map(bool, (self.pressure, self.pressure_key, self.pressure_column))) > 1:
            raise VacformError("pass only one of --pressure, --pressure-key and --pressure-column")
        if len(dict(self.chemical_potentials)) < len(self.chemical_potentials):
            elements = " ".join(element for element, _ in self.chemical_potentials)
            raise VacformError(f"--chemical-potentials must name each element once, got {elements}")

    def require_pressure(self, quantity: str) -> None:
        if not (self.pressure or self.pressure_key or self.pressure_column):
            raise VacformError(
                f"{quantity} needs a pressure: pass --pressure in GPa (0 if unloaded), --pressure-key or "
                "--pressure-column"
            )


def predict_frames(
    options: PredictionOptions, model: VacancyModel, paths: Sequence[Path], outside: Any = math.nan
) -> Iterator[PredictedFrame]:
    """Yield the predictions for each frame of the files at `paths`."""
    deformation = np.reshape(options.deformation, (3, 3)) if options.deformation else None
    chemical_potentials = dict(options.chemical_potentials) or None
    frame_count = 0
    for path in paths:
        for index, frame in enumerate(stream_frames(path, options.elements, progress=True)):
            name = f"{path}, frame {index + 1}" if index else str(path)
            if options.periodic:
                frame.atoms.pbc = [axis in options.periodic for axis in "xyz"]
            elif not frame.atoms.cell.any() and not index:
                warnings.warn(f"{path} has no cell, so its atoms are treated as a cluster in vacuum", stacklevel=2)
            try:
                pressure = _get_pressure(options, frame.atoms, frame_count)
                sites = model.predict(
                    frame.atoms,
                    outside=outside,
                    threads=options.threads,
                    device=options.device,
                    deformation=deformation,
                    reference=select_reference(options.reference, chemical_potentials, pressure),
                    chemical_potentials=chemical_potentials,
                )
            except VacformError as error:
                raise VacformError(f"{name}: {error}") from error
            frame_count += 1
            yield PredictedFrame(name, frame, sites, pressure)
    if len(options.pressure) > frame_count:
        raise VacformError(
            f"--pressure has {len(options.pressure)} values for {frame_count} frame{'s' * (frame_count > 1)}: pass "
            "one value, "
            "or one per frame. A pressure sweep needs a strained structure for each value"
        )


def _get_pressure(options: PredictionOptions, atoms: Atoms, frame_index: int) -> float | NDArray | None:
    scale = _GPA_PER_UNIT[options.pressure_unit]
    if column := options.pressure_column:
        values = get_site_values(atoms, column)
        if values.dtype.kind not in "fiu":
            raise VacformError(f"the column {column} of --pressure-column must hold numbers, got {values[:3].tolist()}")
        return check_pressures(values * scale, f"the column {column} of --pressure-column")
    if key := options.pressure_key:
        value = find_value(atoms.info, key)
        if value is None:
            raise VacformError(f"the frame has no key {key!r}; the keys are {', '.join(atoms.info) or 'none'}")
        if not is_number(str(value)):
            raise VacformError(f"the key {key} of --pressure-key must be one number, got {str(value)[:80]!r}")
        return check_pressure(scale * parse_float(str(value)), f"the key {key} of --pressure-key")
    if not (pressures := options.pressure):
        return None
    if frame_index >= len(pressures) > 1:
        raise VacformError(f"--pressure has only {len(pressures)} values: pass one value, or one per frame")
    return check_pressure(scale * pressures[frame_index % len(pressures)], "--pressure")
