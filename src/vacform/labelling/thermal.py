"""Thermal frames of a labelled cell. Each atom of such a frame has the label of its site in the quenched cell."""

from dataclasses import replace

import numpy as np

from vacform.crystal.structure_types import classify_structure_types
from vacform.dataset import THERMAL, Frame, State
from vacform.features import neighbour_pairs
from vacform.labelling.engine import Engine, EngineError
from vacform.labelling.host import Host

# In nearest-neighbour distances.
_POSITION_TOLERANCE = 0.04
_FIRST_SHELL_CUTOFF = 1.25

_MIN_KEPT_FRACTION = 0.5  # of the labels, for a frame with local rearrangements
_MIN_COPY_FRACTION = 0.25  # the same in a microstructure, whose boundaries rearrange in every run
_COPY_QUENCH_TOLERANCE = 0.003  # eV/Å, on the root mean square force per atom


def sample_thermal_frames(
    engine: Engine, host: Host, temperatures_K: tuple[float, ...], random: np.random.Generator
) -> list[Frame]:
    """Return a frame at each of the increasing temperatures, except those that quench to another structure."""
    frames = _heat_cell(engine, host.cell_matrix, host.positions, host.species, temperatures_K, random)
    try:
        # The frames come from one ramp, so if the last one quenches to the host, so do the earlier ones.
        while frames and not _is_in_host_basin(engine, frames[-1].positions, host):
            frames.pop()
    except EngineError:
        return []
    return frames


def sample_thermal_frames_with_defects(
    engine: Engine, host: Host, state: State, temperatures_K: tuple[float, ...], random: np.random.Generator
) -> tuple[list[Frame], list[tuple[State, list[Frame]]]]:
    """Return the frames that quench to `host`, and a new state for each frame with only local rearrangements.

    In most runs, some atom of a dislocation core or a boundary changes its site. The new state has no labels near it.
    """
    unchanged_frames, rearranged_states = [], []
    pairs = neighbour_pairs(host.positions, host.cell_matrix, (True,) * 3, _FIRST_SHELL_CUTOFF * host.spacing)
    first, second, _ = pairs
    for frame in _heat_cell(engine, host.cell_matrix, host.positions, host.species, temperatures_K, random):
        quenched = engine.minimise_positions(host.cell_matrix, frame.positions, host.species, 0.03)
        is_invalid = _find_rearranged_atoms(pairs, quenched - host.positions, host.spacing)
        is_invalid[first[is_invalid[second]]] = True
        if not (is_invalid & state.has_any_label).any():
            unchanged_frames.append(frame)
        elif (state.has_any_label & ~is_invalid).sum() >= _MIN_KEPT_FRACTION * state.has_any_label.sum():
            rearranged_states.append((state.mask_labels(is_invalid), [Frame(quenched), frame]))
    return unchanged_frames, rearranged_states


def sample_thermal_copies(
    engine: Engine,
    state: State,
    positions: np.ndarray,
    spacing: float,
    temperatures_K: tuple[float, ...],
    random: np.random.Generator,
) -> list[tuple[State, Frame]]:
    """Heat a microstructure from its relaxed `positions`, and return each frame with its own state.

    That state has the structure types of the frame's quench, and labels only at atoms whose bonds the quench restores.
    """
    copies, tolerance = [], _COPY_QUENCH_TOLERANCE * np.sqrt(len(positions))
    pairs = neighbour_pairs(positions, state.lattice, (True,) * 3, _FIRST_SHELL_CUTOFF * spacing)
    for frame in _heat_cell(engine, state.lattice, positions, state.species, temperatures_K, random):
        quenched = engine.minimise_positions(state.lattice, frame.positions, state.species, tolerance)
        masked = state.mask_labels(_find_rearranged_atoms(pairs, quenched - positions, spacing))
        if masked.has_any_label.sum() >= max(1, _MIN_COPY_FRACTION * state.has_any_label.sum()):
            copies.append((replace(masked, structure_type=classify_structure_types(quenched, state.lattice)), frame))
    return copies


def _find_rearranged_atoms(
    pairs: tuple[np.ndarray, np.ndarray, np.ndarray], shifts: np.ndarray, spacing: float
) -> np.ndarray:
    """Return the mask of the atoms that have a bond among `pairs` whose length `shifts` changes."""
    first, second, bonds = pairs
    # Bond lengths are compared, because displacements would also count the rigid translation of a grain.
    stretches = np.linalg.norm(bonds + shifts[second] - shifts[first], axis=1) - np.linalg.norm(bonds, axis=1)
    return np.bincount(first[np.abs(stretches) > _POSITION_TOLERANCE * spacing], minlength=len(shifts)) > 0


def _heat_cell(
    engine: Engine,
    cell_matrix: np.ndarray,
    positions: np.ndarray,
    species: np.ndarray,
    temperatures_K: tuple[float, ...],
    random: np.random.Generator,
) -> list[Frame]:
    if not temperatures_K:
        return []
    try:
        snapshots = engine.run_heating_ramp(cell_matrix, positions, species, list(temperatures_K), random)
    except EngineError:
        return []
    return [Frame(snapshot, THERMAL, kelvin) for snapshot, kelvin in zip(snapshots, temperatures_K, strict=True)]


def _is_in_host_basin(engine: Engine, positions: np.ndarray, host: Host) -> bool:
    shifts = engine.minimise_positions(host.cell_matrix, positions, host.species, 0.1) - host.positions
    return bool(np.linalg.norm(shifts - shifts.mean(axis=0), axis=1).max() < _POSITION_TOLERANCE * host.spacing)
