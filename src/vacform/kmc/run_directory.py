"""A run's output directory: its settings, and the checkpoints from which it resumes after any interruption."""

import json
import shutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from vacform import __version__
from vacform.errors import VacformError
from vacform.kmc.walk import Arrays
from vacform.support.files import atomic_write, list_visible_entries, remove_partial_files, report_write_errors

FORMAT_VERSION = 2
"""Version 2 adds adaptive runs, whose `hops` is null, and stores formation values as histograms."""


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._settings_path = path / "settings.json"
        self._checkpoint_directory = path / "checkpoints"

    def initialize(self, settings: dict[str, Any], models: dict[str, Path]) -> None:
        """Write the settings of a new run, or check that they equal the stored ones. The caller must hold the lock.

        `models` maps option names to model files. They are copied, since a later release may replace bundled models.
        """
        copies = {option: self.path / f"{option}.safetensors" for option in models}
        if self._settings_path.exists():
            stored = self._read_settings()
            self._check_settings(stored, settings, copies)
            if stored.pop("format_version") < FORMAT_VERSION:  # the next checkpoint will have the current format
                write_json(self._settings_path, stored)
        elif list_visible_entries(self.path):
            raise VacformError(
                f"{self.path} is not empty, and has no settings.json to resume from: choose a new or empty output "
                "directory"
            )
        else:
            write_json(self._settings_path, settings | {"software": {"vacform": __version__}})
        for option, copy in copies.items():
            if not copy.exists():
                with atomic_write(copy) as temporary:
                    shutil.copyfile(models[option], temporary)
        with report_write_errors(self.path):
            self._checkpoint_directory.mkdir(exist_ok=True)
        remove_partial_files(self.path)
        remove_partial_files(self._checkpoint_directory)

    def has_checkpoint(self, name: str) -> bool:
        return self._get_checkpoint_path(name).exists()

    def save_checkpoint(self, name: str, arrays: Arrays) -> None:
        with atomic_write(self._get_checkpoint_path(name)) as temporary:
            np.savez(temporary, **arrays)

    def load_checkpoint(self, name: str) -> Arrays:
        path = self._get_checkpoint_path(name)
        try:
            with path.open("rb") as file, np.load(file) as stored:
                return {key: stored[key][()] for key in stored.files}
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise VacformError(
                f"{path} is missing or corrupt ({error}): delete {self._checkpoint_directory} to restart the run"
            ) from error

    def _get_checkpoint_path(self, name: str) -> Path:
        return self._checkpoint_directory / f"{name}.npz"

    def _read_settings(self) -> dict[str, Any]:
        try:
            stored = json.loads(self._settings_path.read_text(encoding="utf-8-sig"))
            is_newer = stored["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError) as error:
            raise VacformError(f"{self._settings_path} is corrupt, or is not from a vacform run ({error})") from error
        if is_newer:
            raise VacformError(
                f"{self.path} has format version {stored['format_version']}, expected at most {FORMAT_VERSION}: "
                "upgrade vacform"
            )
        return stored

    def _check_settings(self, stored: dict[str, Any], settings: dict[str, Any], copies: dict[str, Path]) -> None:
        changed = [key for key, value in settings.items() if stored.get(key) != value]
        if changed == ["models_checksum"]:
            options = " ".join(f"--{option} {copy}" for option, copy in copies.items())
            raise VacformError(
                f"cannot resume {self.path}: its models differ from the current ones of the same names. Pass its "
                f"copies: {options}"
            )
        if "hops" in changed and set(changed) <= {"hops", "models_checksum"}:
            stored_hops = stored.get("hops")
            raise VacformError(
                f"cannot resume {self.path}: the checkpoint has hops={stored_hops or 'unset'}, but "
                f"{settings['hops'] or 'unset'} was requested. "
                f"To resume it, {f'pass --hops {stored_hops}' if stored_hops else 'omit --hops'}. "
                "For a new run, choose another output directory"
            )
        if changed:
            changes = "; ".join(f"{key}={stored.get(key)}, but {settings[key]} was requested" for key in changed)
            raise VacformError(
                f"cannot resume {self.path}: the checkpoint has {changes}. Choose another output directory. "
                "To continue from the end of that run, pass its final.extxyz as the structure"
            )


def write_json(path: Path, values: dict[str, Any]) -> None:
    with atomic_write(path) as temporary:
        text = json.dumps({"format_version": FORMAT_VERSION, **values}, indent=1, allow_nan=False)
        temporary.write_text(text + "\n", encoding="utf-8")
