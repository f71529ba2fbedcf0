"""An annealing run's output directory: each temperature's cell, the table, the plot, and the checkpoint."""

import hashlib
import json
import os
import shutil
import time
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from tqdm import tqdm
lazy from ase.io.lammpsdata import write_lammps_data

from vacform import __version__
from vacform.energy.annealing import Annealer
from vacform.errors import VacformError
from vacform.inference.lattice_energy import LatticeEnergyModel
from vacform.structures import Frame, open_frame_writer
from vacform.structures.elements import map_types_to_numbers, validate_elements
from vacform.support.files import (
    atomic_write,
    compute_checksum,
    list_visible_entries,
    lock_directory,
    remove_partial_files,
)
from vacform.support.tables import write_csv
lazy from vacform.support.plotting import create_panels, get_colours

FORMAT_VERSION = 1
CHECKPOINT_NAME = "anneal-state.npz"
MODEL_COPY_NAME = "anneal-model.safetensors"


def anneal_to_directory(
    model: LatticeEnergyModel,
    atoms: Atoms,
    temperatures_K: Sequence[float],
    output_directory: str | os.PathLike[str],
    *,
    sweeps: int = 300,
    seed: int = 1,
    elements: Sequence[str] = (),
    checkpoint_seconds: float = 60.0,
    progress: bool = True,
) -> list[dict[str, float]]:
    """Run `annealing.anneal`, write its cells, table and plot, and return the table's rows.

    The same call resumes an interrupted run, with the results of an uninterrupted one.

    Args:
        model: The lattice-energy model.
        atoms: The initial cell.
        temperatures_K: The temperatures, in order.
        output_directory: A new or empty directory, or that of the run to resume.
        sweeps: Trial swaps per atom at each temperature.
        seed: The random seed.
        elements: The element of each atom type in the LAMMPS data files; see `get_type_order`.
        checkpoint_seconds: The interval between checkpoints. One is also written after each temperature.
        progress: Whether to show a progress bar.
    """
    directory, temperatures_K = Path(output_directory), [float(temperature) for temperature in temperatures_K]
    if not temperatures_K:
        raise VacformError("temperatures_K is empty, expected at least one temperature")
    with lock_directory(directory):
        annealer = Annealer(model, atoms, temperatures_K, sweeps, seed)
        type_order, stage_names = get_type_order(atoms, elements), _get_stage_names(temperatures_K)
        settings = {
            "model_checksum": compute_checksum(model.path),
            "structure_checksum": _compute_structure_checksum(atoms, annealer.cell.mapping.site_of_atom),
            "temperatures_K": temperatures_K,
            "sweeps": int(sweeps),
            "seed": int(seed),
            "atom_types": type_order,
        }
        rows = _resume_run(directory, settings, annealer)
        if len(rows) == len(stage_names):
            _check_cell_files(directory, stage_names)
        remove_partial_files(directory)
        next_checkpoint_time = time.monotonic() + checkpoint_seconds

        def save_checkpoint() -> None:
            nonlocal next_checkpoint_time
            header = {"format_version": FORMAT_VERSION, "software": {"vacform": __version__}}
            metadata = json.dumps(header | {"settings": settings, "rows": rows})
            with atomic_write(directory / CHECKPOINT_NAME) as temporary:
                np.savez(temporary, metadata=metadata, **annealer.get_state())
            if not (directory / MODEL_COPY_NAME).exists():  # a later release may bundle another model of this name
                with atomic_write(directory / MODEL_COPY_NAME) as temporary:
                    shutil.copyfile(model.path, temporary)
            next_checkpoint_time = time.monotonic() + checkpoint_seconds

        def save_checkpoint_if_due() -> None:
            if time.monotonic() >= next_checkpoint_time:
                save_checkpoint()

        stages = annealer.run_stages(save_checkpoint_if_due)
        for stage in tqdm(stages, initial=len(rows), total=len(stage_names), unit="temperature", disable=not progress):
            save_checkpoint()  # before the stage's files, so that a directory with any of them can be resumed
            _write_cell_files(directory, stage_names[len(rows)], stage.atoms, type_order)
            rows.append(stage.to_row())
            write_csv(directory / "anneal.csv", rows)
        write_csv(directory / "anneal.csv", rows)
        plot_annealing(rows, directory / "anneal.png")
        save_checkpoint()
    return rows


def _resume_run(directory: Path, settings: Mapping[str, Any], annealer: Annealer) -> list[dict[str, float]]:
    """Restore `annealer` from the directory's checkpoint, if it has one, and return the finished stages' rows."""
    path = directory / CHECKPOINT_NAME
    remedy = "Choose another output directory, or delete this one"
    if not path.exists():
        if list_visible_entries(directory):
            raise VacformError(f"{directory} is not empty, and has no {CHECKPOINT_NAME} to resume from. {remedy}")
        return []
    try:
        with path.open("rb") as file, np.load(file) as state:
            metadata = json.loads(state["metadata"][()])
            if (version := metadata["format_version"]) > FORMAT_VERSION:
                conflict = f"format_version={version}, but this vacform reads up to {FORMAT_VERSION}: upgrade vacform"
            elif conflict := _describe_conflict(directory, metadata["settings"], settings):
                conflict = f"{conflict}. {remedy}"
            else:
                annealer.restore_state(state)
                return list(metadata["rows"])
    except (ValueError, LookupError, TypeError, EOFError, NotImplementedError, OSError, zipfile.BadZipFile) as error:
        raise VacformError(f"the checkpoint {path} is corrupt or unreadable ({error}). {remedy}") from error
    raise VacformError(f"cannot resume {directory}: the checkpoint has {conflict}")


def _describe_conflict(directory: Path, stored: Mapping[str, Any], requested: Mapping[str, Any]) -> str:
    """Return the differences between two runs' settings, or an empty string."""
    descriptions = {
        "model_checksum": f"a different model (to resume with it, pass --model {directory / MODEL_COPY_NAME})",
        "structure_checksum": "a different starting structure",
    }
    return "; ".join(
        descriptions.get(name, f"{name}={stored[name]}, but {value} was requested")
        for name, value in requested.items()
        if stored[name] != value
    )


def _compute_structure_checksum(atoms: Atoms, site_of_atom: np.ndarray) -> str:
    # The cell matrix is rounded, since a random cell's last bits may differ between processors.
    arrays = (atoms.numbers, site_of_atom, np.rint(1e6 * atoms.cell.array))
    return hashlib.sha256(b"".join(array.astype("<i8").tobytes() for array in arrays)).hexdigest()


def _get_stage_names(temperatures_K: Sequence[float]) -> list[str]:
    """Return names such as `800K`, and `800K-2` for a repeated temperature."""
    names, counts = [], Counter[str]()
    for temperature_K in temperatures_K:
        name = f"{temperature_K:g}K"
        counts[name] += 1
        names.append(f"{name}-{counts[name]}" if counts[name] > 1 else name)
    return names


def _write_cell_files(directory: Path, name: str, atoms: Atoms, type_order: list[str]) -> None:
    with open_frame_writer(directory / f"{name}.extxyz") as write:
        write(Frame(atoms))
    with atomic_write(directory / f"{name}.data") as temporary:
        write_lammps_data(temporary, atoms, specorder=type_order, masses=True)


def _check_cell_files(directory: Path, stage_names: Sequence[str]) -> None:
    for path in (directory / f"{name}{suffix}" for name in stage_names for suffix in (".extxyz", ".data")):
        if not path.exists():
            raise VacformError(
                f"the run in {directory} is complete, but {path.name} is missing: to repeat the run, choose another "
                "output directory, or delete this one"
            )


def get_type_order(atoms: Atoms, elements: Sequence[str] = ()) -> list[str]:
    """Return the element of each LAMMPS atom type, from `elements` or else from the `type` array of `atoms`.

    This keeps the input's pair_coeff valid. An unused type is X. Without types, the order is alphabetical.
    """
    numbers = validate_elements(elements) or map_types_to_numbers(atoms.arrays.get("type"), atoms.numbers)
    if numbers is not None:
        return [chemical_symbols[number] for number in numbers]
    return sorted(atoms.symbols.species())


def plot_annealing(rows: Sequence[Mapping[str, float]], path: str | os.PathLike[str]) -> None:
    """Plot the energy, heat capacity and order against temperature. `rows` come from `Stage.to_row`."""
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    temperatures, energies = columns["temperature_K"], columns["energy_eV_per_atom"]
    with create_panels(path, 3) as (energy, capacity, order):
        energy.plot(temperatures, 1000 * (energies - energies[0]), ".-")
        energy.set_ylabel(f"energy, from that at {temperatures[0]:.0f} K (meV/atom)")
        capacity.plot(temperatures, columns["heat_capacity_kB"], ".-")
        capacity.set(ylabel="configurational heat capacity ($k_B$/atom)", ylim=(0, None))
        order.axhline(0, color="0.6", linewidth=0.8)
        for pair, colour in get_colours(name for name in columns if "-" in name).items():
            order.plot(temperatures, columns[pair], ".-", color=colour, label=pair)
        order.set_ylabel("Warren-Cowley order of first neighbours")
        order.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
        for panel in (energy, capacity, order):
            panel.set_xlabel("temperature (K)")
