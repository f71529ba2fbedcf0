"""Torch modules on disk, as `torch.export` programs or as TorchScript, with a description of their inputs inside."""

import io
import os
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from vacform.errors import VacformError
from vacform.torch_backend import programs, torchscript
from vacform.torch_backend.description import Description

DESCRIPTION_NAME = "vacform.json"
MAX_UNCOMPRESSED_BYTES = 2**31
TWO_STAGES = ("embed", "read_out")
METHOD_NAMES = ("forward", *TWO_STAGES)

type Stages = Mapping[str, Callable[..., Any]]
"""Either `forward`, or `embed` and `read_out`."""


@dataclass(frozen=True)
class ModuleFile:
    """A file's bytes, so that each device loads its own copy of the same module."""

    source: str
    content: bytes
    description: Description
    is_torchscript: bool
    _stages_by_device: dict[torch.device, Stages] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple[type, tuple[str, bytes, Description, bool]]:
        return ModuleFile, (self.source, self.content, self.description, self.is_torchscript)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> ModuleFile:
        return cls.from_bytes(Path(path).read_bytes(), str(path))

    @classmethod
    def from_bytes(cls, content: bytes, source: str) -> ModuleFile:
        try:
            # Reading each entry verifies its checksum, which torch does not do.
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if (size := sum(entry.file_size for entry in archive.infolist())) > MAX_UNCOMPRESSED_BYTES:
                    raise VacformError(
                        f"{source} unpacks to {size:,} bytes, and the limit is {MAX_UNCOMPRESSED_BYTES:,}"
                    )
                entries = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
        except (zipfile.BadZipFile, zlib.error) as error:
            raise VacformError(f"{source} is corrupt, or is not a torch.export or TorchScript file: {error}") from error
        text = entries.get(f"extra/{DESCRIPTION_NAME}")
        if text is None:
            raise VacformError(
                f"{source} has no {DESCRIPTION_NAME}, which specifies its input features: write it with "
                "`vacform export` or vacform.torch_backend.save"
            )
        return cls(source, content, Description.from_json(text, source), "constants.pkl" in entries)

    @classmethod
    def from_module(
        cls, module: Any, description: Description, *, use_torchscript: bool = False, include_forward: bool = False
    ) -> ModuleFile:
        """Serialise a `torch.nn.Module`, a `torch.export` program, or a dict of the two stages' programs.

        Args:
            use_torchscript: compile a `torch.nn.Module` to TorchScript instead of tracing it with `torch.export`.
            include_forward: also trace a two-stage module's `forward`, for `torch.export.load`.
        """
        extra_files = {DESCRIPTION_NAME: description.to_json()}
        if isinstance(module, torch.nn.Module) and use_torchscript:
            content = torchscript.serialise_module(module, extra_files)
        elif isinstance(module, torch.nn.Module):
            names = _select_stage_names([name for name in METHOD_NAMES if hasattr(module, name)])
            names = METHOD_NAMES if include_forward and names == TWO_STAGES else names
            content = programs.serialise_programs(programs.trace_stages(module, description, names), extra_files)
        elif isinstance(module, torch.export.ExportedProgram):
            content = programs.serialise_programs({programs.DEFAULT_PROGRAM: module}, extra_files)
        elif isinstance(module, Mapping) and set(module) == set(TWO_STAGES):
            content = programs.serialise_programs(module, extra_files)
        else:
            raise VacformError(
                "module must be a torch.nn.Module, a torch.export program, or a dict of the programs 'embed' and "
                f"'read_out', not {type(module).__name__}"
            )
        return cls.from_bytes(content, description.card["name"])

    def load_stages(self, device: torch.device) -> Stages:
        """Load the module onto `device`. The result is cached."""
        if device not in self._stages_by_device:
            try:
                if self.is_torchscript:
                    methods = torchscript.load_methods(self.content, METHOD_NAMES, device)
                else:
                    methods = programs.load_programs(self.content, device)
                self._stages_by_device[device] = {name: methods[name] for name in _select_stage_names(methods)}
            except (RuntimeError, ValueError, AssertionError) as error:
                raise VacformError(f"cannot load {self.source} with torch {torch.__version__}: {error}") from error
        return self._stages_by_device[device]


def _select_stage_names(method_names: Collection[str]) -> tuple[str, ...]:
    stage_count = sum(name in method_names for name in TWO_STAGES)
    if stage_count == 2:
        return TWO_STAGES
    if stage_count == 0 and "forward" in method_names:
        return ("forward",)
    raise VacformError(
        "a module needs `forward`, or both `embed` and `read_out` (for TorchScript, each marked @torch.jit.export), "
        f"but it has {', '.join(method_names) or 'none of them'}"
    )
