"""One cell's labels as a safetensors file, from which single frames are read through a memory map."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from vacform.dataset.records import Frame, Hops, Sample, State
from vacform.errors import VacformError
from vacform.support.files import atomic_write

# The file format: the attribute that each tensor stores. The keys must not change when an attribute is renamed.
_STATE_TENSORS: dict[str, tuple[str, type]] = {
    "species": ("species", np.int32),
    "lattice": ("lattice", np.float64),
    "deformation": ("deformation", np.float64),
    "pressure_GPa": ("pressure_GPa", np.float64),
    "chemical_potentials": ("chemical_potentials", np.float64),
    "energy": ("energy", np.float32),
    "volume": ("volume", np.float32),
    "enthalpy": ("enthalpy", np.float32),
    "atomic_volume": ("atomic_volume", np.float64),
    "removal_energy": ("removal_energy", np.float32),
    "stability": ("stability", np.float16),
    "structure_type": ("structure_type", np.float16),
}
_SCALAR_TENSORS = ("pressure_GPa", "atomic_volume")
_HOP_TENSORS = {
    "species": "species",
    "offsets": "offsets",
    "periods": "periods",
    "cube": "cube",
    "deformation": "deformation",
    "positions": "positions",
    "state": "state",
    "vacancies": "vacancies",
    "jumper": "jumper",
    "barrier": "barrier",
    "energy_change": "energy_change",
}


def write_states(path: Path, states: Sequence[tuple[State, Sequence[Frame]]], dropped: Mapping[str, int]) -> None:
    """Write one cell's vacancy labels. `dropped` counts the dropped items by reason."""
    frames = [(index, frame) for index, (_, state_frames) in enumerate(states) for frame in state_frames]
    tensors: dict[str, np.ndarray] = {
        key: np.array([getattr(state, attribute) for state, _ in states], dtype)
        for key, (attribute, dtype) in _STATE_TENSORS.items()
    }
    tensors["positions"] = np.array([frame.positions for _, frame in frames], np.float32)
    tensors["frame_state"] = np.array([index for index, _ in frames], np.int32)
    tensors["frame_kind"] = np.array([frame.kind for _, frame in frames], np.int32)
    tensors["frame_temperature_K"] = np.array([frame.temperature_K for _, frame in frames], np.float64)
    _write_tensors(path, tensors, dropped)


def write_hops(path: Path, hops: Hops | None, dropped: Mapping[str, int]) -> None:
    """Write one cell's barrier labels. `hops` is None if all were dropped."""
    tensors = {key: np.ascontiguousarray(getattr(hops, name)) for key, name in _HOP_TENSORS.items()} if hops else {}
    _write_tensors(path, tensors, dropped)


def read_hops(path: Path) -> Hops | None:
    with _open_shard(path) as shard:
        tensors, _ = _read_verified_tensors(shard)
        return Hops(**{attribute: tensors[key] for key, attribute in _HOP_TENSORS.items()}) if tensors else None


def read_sample(path: Path, frame_index: int) -> Sample:
    """Read only one frame and its state."""
    with _open_shard(path) as shard:
        frame = Frame(
            shard.get_slice("positions")[frame_index].astype(np.float64),
            int(shard.get_tensor("frame_kind")[frame_index]),
            float(shard.get_tensor("frame_temperature_K")[frame_index]),
        )
        return Sample(_read_state(shard, int(shard.get_tensor("frame_state")[frame_index])), frame)


def read_states(path: Path) -> list[State]:
    with _open_shard(path) as shard:
        return [_read_state(shard, index) for index in range(len(shard.get_tensor("pressure_GPa")))]


def count_frames(path: Path) -> int:
    with _open_shard(path) as shard:
        return len(shard.get_tensor("frame_state"))


def summarise_states(path: Path) -> tuple[int, int, dict[str, int]]:
    """Verify a shard of vacancy labels, and return its frame count, label count and drop counts."""
    with _open_shard(path) as shard:
        tensors, dropped = _read_verified_tensors(shard)
        is_labelled = np.isfinite(tensors["energy"]) | np.isfinite(tensors["enthalpy"])
        if "removal_energy" in tensors:
            is_labelled |= np.isfinite(tensors["removal_energy"])
        return len(tensors["frame_state"]), int(is_labelled.sum()), dropped


def summarise_hops(path: Path) -> tuple[int, int, dict[str, int]]:
    """Like `summarise_states`, for barrier labels. Each state counts as one frame."""
    with _open_shard(path) as shard:
        tensors, dropped = _read_verified_tensors(shard)
        return len(tensors.get("cube", ())), len(tensors.get("barrier", ())), dropped


def _read_state(shard: Any, index: int) -> State:
    values = {
        _STATE_TENSORS[key][0]: float(shard.get_tensor(key)[index])
        if key in _SCALAR_TENSORS
        else shard.get_slice(key)[index]
        for key in _STATE_TENSORS.keys() & shard.keys()
    }
    return State(**values)  # type: ignore[arg-type]


def _read_verified_tensors(shard: Any) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """Return all tensors and the drop counts, after verifying the checksum."""
    metadata = json.loads(shard.metadata()["vacform"])
    tensors = {key: shard.get_tensor(key) for key in shard.keys()}  # noqa: SIM118 (not a dict)
    if metadata["crc32"] != (checksum := _compute_crc32(tensors)):
        raise ValueError(f"its checksum is {checksum}, expected {metadata['crc32']}")
    return tensors, metadata["dropped"]


def _write_tensors(path: Path, tensors: dict[str, np.ndarray], dropped: Mapping[str, int]) -> None:
    metadata = {"dropped": dict(dropped), "crc32": _compute_crc32(tensors)}
    with atomic_write(path) as temporary:
        temporary.write_bytes(save(tensors, metadata={"vacform": json.dumps(metadata, sort_keys=True)}))


def _compute_crc32(tensors: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for key in sorted(tensors):
        checksum = zlib.crc32(tensors[key].tobytes(), checksum)
    return checksum


@contextmanager
def _open_shard(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="numpy") as shard:
            yield shard
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise VacformError(f"the shard {path} is corrupt ({error}): delete it and rerun `vacform label`") from error
