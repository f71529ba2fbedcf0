"""The C callbacks of `backend torch`. The LAMMPS plugin's hosted_evaluator.cpp imports this module and calls them."""

import ctypes
import itertools
import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_double, c_int32, c_int64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vacform import _core
from vacform.errors import VacformError
from vacform.torch_backend.evaluator import HostedEvaluator, claim_device
from vacform.torch_backend.model import load

PROTOCOL_VERSION = 2


class _SessionInfo(ctypes.Structure):
    _fields_ = [("handle", c_int64), ("card", c_char_p), ("exchange_width", c_int32)]


class _AtomView(ctypes.Structure):
    _fields_ = [("positions", c_void_p), ("species", c_void_p), ("owned", c_int32), ("total", c_int32)]


class _Session:
    """One compute's evaluator, and its state between calls."""

    def __init__(self, evaluator: HostedEvaluator) -> None:
        self.evaluator = evaluator
        self.card = evaluator.metadata_json.encode()
        self.owned = 0


_sessions: dict[int, _Session] = {}
_handles = itertools.count(1)
_last_error = ctypes.create_string_buffer(8192)


def _wrap_callback(*argument_types: Any) -> Callable[[Callable[..., None]], Any]:
    """Wrap a function as a C callback that returns null or an error message, since exceptions cannot cross LAMMPS."""

    def decorate(function: Callable[..., None]) -> Any:
        def call_and_catch(*arguments: Any) -> int | None:
            try:
                function(*arguments)
            except BaseException as error:
                message = str(error) if isinstance(error, VacformError) else f"{type(error).__name__}: {error}"
                # The lammps module keeps 1,024 bytes of an error, and a TorchScript traceback ends with the cause.
                message = message if len(message) < 850 else f"{message[:250]}\n...\n{message[-600:]}"
                _last_error.value = message.encode(errors="replace")
                return ctypes.addressof(_last_error)
            return None

        return CFUNCTYPE(c_void_p, *argument_types)(call_and_catch)

    return decorate


def _view_memory(address: int | None, dtype: DTypeLike, *shape: int) -> NDArray[Any]:
    """Return the plugin's memory as an array, without a copy. An empty rank's addresses are null."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if not size or address is None:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))


@_wrap_callback(c_char_p, c_char_p, c_int32, POINTER(c_double), POINTER(_SessionInfo))
def _open_session(model: bytes, device: bytes, node_rank: int, deformation: Any, session_info: Any) -> None:
    loaded = load(os.fsdecode(model))
    matrix = np.reshape(deformation[:9], (3, 3)) if deformation else None
    session = _Session(HostedEvaluator(loaded.file, claim_device(device.decode(), node_rank), matrix))
    handle = next(_handles)
    _sessions[handle] = session
    session_info[0] = _SessionInfo(handle, session.card, session.evaluator.exchange_width)


@_wrap_callback(c_int64, POINTER(_AtomView), c_void_p, c_int32)
def _embed_atoms(handle: int, atoms: Any, messages: int | None, threads: int) -> None:
    session, view = _sessions[handle], atoms[0]
    session.owned = view.owned
    session.evaluator.embed(
        _view_memory(view.positions, np.float64, view.total, 3),
        _view_memory(view.species, np.int32, view.total),
        view.owned,
        _view_memory(messages, np.float32, view.total, session.evaluator.exchange_width),
        threads,
    )


@_wrap_callback(c_int64, c_void_p, c_void_p, c_int32)
def _read_out_sites(handle: int, sites: int | None, removals: int | None, threads: int) -> None:
    session = _sessions[handle]
    records = _view_memory(removals, _core.REMOVAL_SITE, session.owned) if removals else None
    session.evaluator.read_out(_view_memory(sites, _core.SITE, session.owned), records, threads)


@_wrap_callback(c_int64)
def _close_session(handle: int) -> None:
    del _sessions[handle]


def connect(address: int, version: int) -> None:
    """Fill the plugin's function table at `address`."""
    if version != PROTOCOL_VERSION:
        raise VacformError(
            f"the plugin has protocol version {version}, expected {PROTOCOL_VERSION}: rebuild the plugin"
        )
    functions = _open_session, _embed_atoms, _read_out_sites, _close_session
    (c_void_p * len(functions)).from_address(address)[:] = [ctypes.cast(entry, c_void_p) for entry in functions]
