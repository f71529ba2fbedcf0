"""Exclusive locks between processes: flock where the file system supports it, and otherwise a lease."""

import errno
import os
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

lazy import filelock

from vacform.errors import VacformError

_NO_FLOCK_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)  # 524 is the kernel's ENOTSUPP, from Cray DVS
_LEASE_SECONDS = 30.0

_held_locks: set[tuple[int, int, Path]] = set()  # (process id, thread id, lock path)


def acquire_lock(lock_path: Path, output: str | os.PathLike[str], stack: ExitStack) -> None:
    """Hold `lock_path` until `stack` closes. Raise VacformError, which names `output`, if another writer holds it.

    The lock is reentrant within a thread.
    """
    key = (os.getpid(), threading.get_ident(), lock_path)
    if key in _held_locks:
        return
    try:
        _acquire_flock_or_lease(lock_path, stack)
    except filelock.Timeout:
        raise VacformError(
            f"{output} is locked by another running process: wait until it ends, or choose another output"
        ) from None
    _held_locks.add(key)
    stack.callback(_held_locks.remove, key)


def _acquire_flock_or_lease(lock_path: Path, stack: ExitStack) -> None:
    """Take a kernel lock, which ends with its process, or else a lease. Closing `stack` releases it."""
    try:
        # Mode 666 lets any user of a shared directory take over the file that a killed process left.
        stack.enter_context(filelock.FileLock(lock_path, timeout=0, mode=0o666, fallback_to_soft=False))
    except OSError as error:
        if isinstance(error, PermissionError) and os.path.lexists(lock_path):  # another user's, in a sticky directory
            reason = f"{error.strerror}; choose another output, or have {lock_path} deleted once its run has ended"
            raise PermissionError(error.errno, reason, error.filename) from error
        if error.errno not in _NO_FLOCK_ERRNOS:
            raise
        try_remove_file(lock_path)
        _acquire_lease(lock_path.with_suffix(".lease"), stack)
    else:
        stack.callback(try_remove_file, lock_path)  # before the release: filelock rejects an unlinked inode


def _acquire_lease(lease_path: Path, stack: ExitStack) -> None:
    """Lock on a file system without flock, by a marker file that its holder touches every second.

    A dead holder's marker is taken over at once on the same host, and after _LEASE_SECONDS on another.
    """
    modification_times: set[int] = set()

    def is_holder_alive() -> bool:
        with suppress(FileNotFoundError):
            modification_times.add(lease_path.stat().st_mtime_ns)
        return len(modification_times) > 1

    lease = filelock.SoftFileLease(lease_path, lease_duration=_LEASE_SECONDS, heartbeat_interval=1, mode=0o644)
    lease.acquire(timeout=2 * _LEASE_SECONDS, cancel_check=is_holder_alive)
    stack.callback(lease.release)


def try_remove_file(path: Path) -> None:
    """Ignore all errors: a read-only file system rejects even a missing file, and a sticky directory another user's."""
    with suppress(OSError):
        path.unlink()
