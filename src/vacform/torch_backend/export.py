"""Writing modules. Each is reloaded and evaluated before its file is written."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import bulk

from vacform.errors import VacformError
from vacform.inference.registry import load_native_vacancy_model
from vacform.inference.vacancy import VacancyModel
from vacform.support.files import atomic_write, lock_file
from vacform.torch_backend.description import Description
from vacform.torch_backend.evaluator import HostedEvaluator
from vacform.torch_backend.model import TorchModel, convert_native_model
from vacform.torch_backend.module_file import ModuleFile

TOLERANCE = 1e-4
"""In eV, for the energies and sigma. The volume, in Å³, and the stability may differ by ten times as much."""


def save(module: Any, path: str | os.PathLike[str], description: Description) -> None:
    """Write a user-defined module, together with the description of its features from `describe`.

    `module` is a `torch.nn.Module`, a `torch.export` program, or a dict of the programs `embed` and `read_out`.
    A `torch.nn.Module` is traced with `torch.export` if `path` ends in .pt2, and otherwise compiled to TorchScript.
    """
    file = ModuleFile.from_module(module, description, use_torchscript=_is_torchscript_path(path))
    HostedEvaluator(file)
    _write_file(file, path)


def export(name_or_path: str | os.PathLike[str], path: str | os.PathLike[str]) -> float:
    """Write a native model with `torch.export` if `path` ends in .pt2, and otherwise as TorchScript.

    Returns the maximum difference between the two models' energies on test crystals, in eV.
    """
    native = load_native_vacancy_model(name_or_path)
    file = convert_native_model(native, use_torchscript=_is_torchscript_path(path), include_forward=True)
    difference = compare_models(native, TorchModel(Path(path), file))
    _write_file(file, path)
    return difference


def _is_torchscript_path(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() != ".pt2"


def compare_models(native: VacancyModel, hosted: VacancyModel) -> float:
    """Return the maximum difference between two models' energies on test crystals. Raise if it exceeds TOLERANCE."""
    max_difference = 0.0
    tolerances = {"energy": TOLERANCE, "volume": 10 * TOLERANCE, "sigma": TOLERANCE}
    if native.has_removal_energy:
        tolerances |= {"removal_energy": TOLERANCE, "stability": 10 * TOLERANCE}
    crystals = [(atoms, native.predict(atoms, outside="keep", threads=1)) for atoms in _generate_test_crystals(native)]
    # Far outside its domain a network's outputs and rounding errors are large, so compare the most in-domain crystals.
    crystals.sort(key=lambda pair: (-pair[1].answered.mean(), np.abs(pair[1].energy).max()))
    for atoms, expected in crystals[:3]:
        actual = hosted.predict(atoms, outside="keep", threads=1)
        for name, tolerance in tolerances.items():
            actual_values, expected_values = getattr(actual, name), getattr(expected, name)
            if not np.allclose(actual_values, expected_values, atol=tolerance, rtol=1e-3 if name == "sigma" else 0):
                raise VacformError(
                    f"the torch module of {native.name} differs from the native model by "
                    f"{np.abs(actual_values - expected_values).max():.2g} in the {name}, so nothing was written"
                )
        max_difference = max(max_difference, float(np.abs(actual.energy - expected.energy).max()))
    return max_difference


def _generate_test_crystals(model: VacancyModel) -> Iterator[Atoms]:
    """Yield rattled random alloys that span the structure types and densities of metals."""
    random = np.random.default_rng(0)
    for lattice, repeats in ("fcc", 4), ("bcc", 4), ("hcp", (4, 4, 2)):
        for volume_per_atom in np.geomspace(7, 45, 28):
            atoms = bulk("X", lattice, a=1.0, covera=(8 / 3) ** 0.5 if lattice == "hcp" else None).repeat(repeats)
            scale = (volume_per_atom * len(atoms) / atoms.get_volume()) ** (1 / 3)
            atoms.set_cell(atoms.cell * scale, scale_atoms=True)
            atoms.symbols[:] = random.choice(model.elements, len(atoms))
            atoms.positions += random.normal(0, 0.04, (len(atoms), 3))
            yield atoms


def _write_file(file: ModuleFile, path: str | os.PathLike[str]) -> None:
    with lock_file(path), atomic_write(path) as temporary:
        temporary.write_bytes(file.content)
