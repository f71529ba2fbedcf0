"""Import of external labels, such as DFT results, from extended XYZ files into a data set."""

import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.data import chemical_symbols

from vacform.crystal.structure_types import classify_thermal_structure_types
from vacform.dataset import IDEAL, RELAXED, THERMAL, DataSet, DropReason, Frame, State
from vacform.errors import VacformError
from vacform.labelling.cell_index import CellIndex
from vacform.labelling.input_structures import check_periodic_structure, read_named_frames
from vacform.labelling.regions import get_species
from vacform.structures.frame import find_value
from vacform.structures.pressure import check_pressure
from vacform.structures.site_columns import ENERGY, VOLUME
from vacform.support.files import compute_checksum, get_base_name, list_visible_entries, stage_directory

_MAX_ENERGY = 30.0  # eV; a larger value is a total energy, or in another unit
_MAX_REPEATED_ENERGY = 9.0  # eV; above any metal's vacancy formation energy, so a repeated value is a placeholder
_MAX_REPEATED_REMOVAL_ENERGY = 20.0  # eV; it includes the cohesive energy
_REMOVAL_ENERGY, _STABILITY = "removal_energy", "stability"
_NAN_REMEDY = "mark sites without a label by nan"


def import_labels(
    paths: Sequence[str | os.PathLike[str]],
    folder: str | os.PathLike[str],
    *,
    energy_column: str = ENERGY,
    volume_column: str | None = None,
    removal_energy_column: str | None = None,
    stability_column: str | None = None,
) -> DataSet:
    """Create a data set from labelled frames. Frames without any label are dropped.

    Frames with the same `cell_id`, or with none and the same atoms on the same sites, count as one cell in the split.

    Args:
        paths: Extended XYZ files whose label columns are NaN at unlabelled sites.
        folder: The output directory, which must be empty or absent.
        energy_column: The column of vacancy formation energies, in eV. It is optional beside removal energies.
        volume_column: The column of vacancy formation volumes, in Å³ (default: `vacancy_formation_volume`, if present).
        removal_energy_column: The column of removal energies, in eV (default: `removal_energy`, if present).
        stability_column: The column with 1 where the vacancy stayed, 0 where it did not, and NaN or -1 elsewhere
            (default: `stability`, if present). An unstable site keeps only its removal energy.

    Returns:
        The new data set.
    """
    with stage_directory(folder) as staging:
        if list_visible_entries(folder):
            raise VacformError(f"{folder} is not empty: choose another output directory for the imported labels")
        frames = list(read_named_frames(paths))
        numbers = {number for _, atoms in frames for number in np.unique(atoms.numbers).tolist()}
        elements = sorted(chemical_symbols[number] for number in numbers)
        cells: dict[object, list[tuple[State, list[Frame]]]] = {}
        cell_index, unlabelled_count, removal_columns = CellIndex(), 0, (removal_energy_column, stability_column)
        for frame_name, atoms in frames:
            state = _build_state(atoms, frame_name, elements, energy_column, volume_column, *removal_columns)
            if not state.has_any_label.any():
                unlabelled_count += 1
                continue
            cell_id = find_value(atoms.info, "cell_id")
            key = cell_index.assign_cell(atoms) if cell_id is None else (len(atoms), str(cell_id))
            cells.setdefault(key, []).append((state, [_build_frame(atoms, frame_name)]))
        if not cells:
            raise VacformError(
                f"no site has a label: the column {energy_column} and any removal energies are NaN everywhere"
            )
        manifest = {
            "name": get_base_name(paths[0]),
            "elements": elements,
            "imported": {
                "energy_column": energy_column,
                "volume_column": volume_column or VOLUME,
                "removal_energy_column": removal_energy_column or _REMOVAL_ENERGY,
                "stability_column": stability_column or _STABILITY,
            },
            "sha256": {Path(path).name: compute_checksum(path) for path in paths},
            "software": {"vacform": version("vacform")},
        }
        dataset = DataSet.create(staging, manifest)
        dropped: dict[str, int] = {DropReason.UNLABELLED_FRAME: unlabelled_count} if unlabelled_count else {}
        for index, states in enumerate(cells.values()):
            dataset.write_states((0, index), states, dropped if index == 0 else {})
    return DataSet(folder)


def _build_state(
    atoms: Atoms,
    frame_name: str,
    elements: list[str],
    energy_column: str,
    volume_column: str | None,
    removal_energy_column: str | None,
    stability_column: str | None,
) -> State:
    check_periodic_structure(atoms, frame_name)
    removal_energy, stability = _get_removal_labels(atoms, frame_name, removal_energy_column, stability_column)
    energy = np.full(len(atoms), np.nan)
    has_removal_column = find_value(atoms.arrays, removal_energy_column or _REMOVAL_ENERGY) is not None
    if not has_removal_column or energy_column != ENERGY or find_value(atoms.arrays, ENERGY) is not None:
        energy = _get_energies(atoms, frame_name, energy_column, "vacancy formation energy", _MAX_REPEATED_ENERGY)
    has_label = np.isfinite(energy) | np.isfinite(removal_energy)
    if (~has_label).sum() > len(atoms) / 2 and (stability[~has_label] == 0).all():  # 0 is a placeholder
        raise VacformError(
            f"{frame_name} has {stability_column or _STABILITY} = 0 at every site without an energy: "
            f"{_NAN_REMEDY} or -1"
        )
    energy = np.where(stability == 0, np.nan, energy)
    volume = np.full(len(atoms), np.nan)
    if volume_column is not None or find_value(atoms.arrays, VOLUME) is not None:
        volume = np.where(np.isfinite(energy), _get_column(atoms, frame_name, volume_column or VOLUME), np.nan)
        _reject_placeholders(volume, frame_name, volume_column or VOLUME, 5 * atoms.cell.volume / max(len(atoms), 1))
    pressure_GPa = float(_get_numbers(atoms, frame_name, "pressure_GPa", ()))
    if not np.isnan(pressure_GPa):
        check_pressure(pressure_GPa, f"{frame_name}: pressure_GPa")
    structure_type = np.full(len(atoms), np.nan)
    if np.isfinite(stability).any():
        structure_type = classify_thermal_structure_types(atoms.positions, atoms.cell.array)
    return State(
        species=get_species(atoms, tuple(elements)),
        lattice=atoms.cell.array,
        deformation=_get_numbers(atoms, frame_name, "F", (3, 3)),
        pressure_GPa=pressure_GPa,
        chemical_potentials=np.full(len(elements), np.nan),
        energy=energy,
        volume=volume,
        enthalpy=energy + pressure_GPa * units.GPa * volume,
        removal_energy=removal_energy,
        stability=stability,
        structure_type=structure_type,
    )


def _get_energies(atoms: Atoms, frame_name: str, column: str, quantity: str, max_repeated: float) -> np.ndarray:
    energies = _get_column(atoms, frame_name, column)
    if (np.abs(energies) > _MAX_ENERGY).any():
        raise VacformError(
            f"{frame_name} has {column} = {energies[np.nanargmax(np.abs(energies))]:g}, expected a {quantity} "
            f"within ±{_MAX_ENERGY:g} eV; if it is a placeholder, {_NAN_REMEDY}"
        )
    _reject_placeholders(energies, frame_name, column, max_repeated)
    return energies


def _get_removal_labels(
    atoms: Atoms, frame_name: str, energy_column: str | None, stability_column: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the removal energies and the stabilities. A site with a removal energy is stable unless marked."""
    energies, stabilities = np.full((2, len(atoms)), np.nan)
    if energy_column is not None or find_value(atoms.arrays, _REMOVAL_ENERGY) is not None:
        column = energy_column or _REMOVAL_ENERGY
        energies = _get_energies(atoms, frame_name, column, "removal energy", _MAX_REPEATED_REMOVAL_ENERGY)
    if stability_column is not None or find_value(atoms.arrays, _STABILITY) is not None:
        stabilities = _get_column(atoms, frame_name, stability_column or _STABILITY)
        if (is_invalid := np.isfinite(stabilities) & ~np.isin(stabilities, (1, 0, -1))).any():
            raise VacformError(
                f"{frame_name} has {stability_column or _STABILITY} = {stabilities[is_invalid][0]:g}, expected 1 "
                "(stable), 0 (unstable), or nan or -1 (no label)"
            )
    return energies, np.where(stabilities >= 0, stabilities, np.where(np.isfinite(energies), 1.0, np.nan))


def _reject_placeholders(values: np.ndarray, frame_name: str, column: str, max_repeated: float) -> None:
    """Equivalent sites and rounding also repeat a value, so only an implausible one counts as a placeholder."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    is_integer, is_majority = distinct == distinct.round(), (counts > counts.sum() / 2) & (len(distinct) > 1)
    is_placeholder = (counts > 1) & (
        (is_integer & (distinct <= 0))
        | (np.abs(distinct) >= max_repeated)
        | (is_majority & (counts > 3) & (is_integer | (distinct < 0)))
    )
    if is_placeholder.any():
        raise VacformError(
            f"{frame_name} has {column} = {distinct[is_placeholder][0]:g} at several sites: {_NAN_REMEDY}"
        )


def _build_frame(atoms: Atoms, frame_name: str) -> Frame:
    temperature_K = float(_get_numbers(atoms, frame_name, "temperature_K", ()))
    if temperature_K > 0:
        return Frame(atoms.positions, THERMAL, temperature_K)
    return Frame(atoms.positions, IDEAL if str(find_value(atoms.info, "variant")).lower() == "ideal" else RELAXED)


def _get_column(atoms: Atoms, frame_name: str, name: str) -> np.ndarray:
    values = find_value(atoms.arrays, name)
    if values is None or values.ndim != 1 or values.dtype.kind not in "fi" or np.isinf(values).any():
        others = ", ".join(key for key in atoms.arrays if key not in ("numbers", "positions")) or "none"
        raise VacformError(
            f"{frame_name} needs a column {name} with one number or nan per atom; its columns are: {others}"
        )
    return np.asarray(values, float)


def _get_numbers(atoms: Atoms, frame_name: str, key: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return the frame's value of `key`, or NaN if it is missing."""
    value = (
        atoms.info.get(key) if key == "F" else find_value(atoms.info, key)
    )  # lower-case `f` often has another meaning
    try:
        return np.full(shape, np.nan) if value is None else np.array(value, float).reshape(shape)
    except (ValueError, TypeError) as error:
        raise VacformError(f"{frame_name} has {key} = {value!r}, expected {int(np.prod(shape))} number(s)") from error
