"""Output files and directories: one writer at a time, atomic replacement, and errors that name the user's path."""

import errno
import glob
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from vacform.errors import OutputError, VacformError
from vacform.support.locks import acquire_lock, try_remove_file
from vacform.support.mpi import run_collective

_DIRECTORY_LOCK_NAME = ".vacform.lock"
_STAGING_DIRECTORY_NAME = ".vacform.staging"
_PARTIAL_PATTERN = ".????????.partial."
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_FORMAT_SUFFIXES = (".toml", ".extxyz", ".xyz", ".dump", ".lammpstrj", ".data", ".lmp", ".cfg", ".cif", ".vasp")


def compute_checksum(path: str | os.PathLike[str]) -> str:
    """Return the file's SHA-256, in hexadecimal."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_base_name(path: str | os.PathLike[str]) -> str:
    """Return the file name without its compression and format suffixes, for default output names.

    Any other dot belongs to the name: `Fe0.25.extxyz.gz` gives `Fe0.25`, and `dump.1000` stays as it is.
    """
    name = Path(Path(path).name)
    for suffixes in (_COMPRESSION_SUFFIXES, _FORMAT_SUFFIXES):
        if name.suffix.lower() in suffixes and name.stem.strip("."):
            name = Path(name.stem)
    return name.name


def check_new_file(path: Path) -> None:
    """Reject, before a long job, an output that already exists or whose directory does not."""
    if path.exists():
        raise VacformError(f"{path} exists: choose another output, or delete it")
    _check_parent_directory(path, path.parent)


def list_visible_entries(directory: str | os.PathLike[str]) -> list[Path]:
    """Return the directory's entries except hidden ones, such as locks and partial files. It need not exist."""
    return sorted(Path(directory).glob("[!.]*"))


@contextmanager
def report_write_errors(path: str | os.PathLike[str], *internal_paths: Path) -> Iterator[None]:
    """Convert the block's write errors into an OutputError for `path`.

    These are the errors at or below `internal_paths` (default: `path`), and a full disk's, which carry no file name.
    """
    try:
        yield
    except OSError as error:
        # A copy or a rename has two names, and the second is its destination.
        names = [name for name in (error.filename, error.filename2) if isinstance(name, str | os.PathLike)]
        if names:
            roots = internal_paths or (Path(path),)
            is_write_error = any(Path(name).is_relative_to(root) for name in names for root in roots)
        else:
            is_write_error = error.errno in _NO_SPACE_ERRNOS
        if not is_write_error:
            raise
        raise OutputError(error.errno, error.strerror, os.fspath(path)) from error


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block ends without an exception and is removed otherwise.

    The temporary file is hidden, is in the same directory and has the same suffixes, so that libraries which choose a
    format by suffix choose the same one. A symbolic link is written through, and an old file's permissions are kept.
    """
    target = _resolve_output_file(path)
    temporary = target.with_name(f".{uuid.uuid4().hex[:8]}.partial.{Path(path).name}")
    try:
        with report_write_errors(path, temporary):
            yield temporary
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
            _replace_file(temporary, target)
    finally:
        try_remove_file(temporary)


@contextmanager
def stage_directory(directory: str | os.PathLike[str], replaced_names: Iterable[str] = ()) -> Iterator[Path]:
    """Lock `directory` and yield an empty staging directory, whose entries move into it if the block succeeds.

    Files in `replaced_names` are deleted at that point, so no file of an earlier run remains among the new ones. If
    the block fails, `directory` is unchanged. Subdirectories move first, so a manifest appears after its contents.
    """
    staging = Path(os.path.realpath(directory), _STAGING_DIRECTORY_NAME)
    with lock_directory(directory), report_write_errors(directory, staging):
        shutil.rmtree(staging, ignore_errors=True)  # left by a killed process
        try:
            staging.mkdir()
            yield staging
            entries = sorted(staging.iterdir(), key=Path.is_file)
            targets = [_resolve_output_file(Path(directory, entry.name)) for entry in entries]
            for name in set(replaced_names) - {entry.name for entry in entries}:
                Path(directory, name).unlink(missing_ok=True)
            for entry, target in zip(entries, targets, strict=True):
                if target.parent == staging.parent:
                    _replace_file(entry, target)
                else:  # a symbolic link, possibly to another file system
                    with atomic_write(target) as temporary:
                        shutil.copyfile(entry, temporary)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def remove_partial_files(directory: str | os.PathLike[str], name_pattern: str = "*") -> None:
    """Delete the temporary files that a killed `atomic_write` left in `directory`. The caller must hold the lock."""
    for partial_file in Path(directory).glob(_PARTIAL_PATTERN + name_pattern):
        try_remove_file(partial_file)


@contextmanager
def lock_directory(directory: str | os.PathLike[str], comm: Any = None) -> Iterator[None]:
    """Create `directory` and be its only writer for the block. Raise VacformError at once if another writer has it.

    With an mpi4py `comm` the call is collective: rank 0 holds the job's lock, and a failure raises on every rank. A
    thread may nest locks on one path. The lock file is deleted afterwards, and so are new directories that are empty.
    """
    with ExitStack() as stack:

        def lock_on_root_rank() -> None:
            if comm and comm.rank > 0:
                return
            target = Path(os.path.realpath(directory))
            if target.exists() and not target.is_dir():
                raise VacformError(f"cannot write {directory}: expected a directory, but it is a file")
            _create_directories(target, directory, stack)
            _lock_output(target / _DIRECTORY_LOCK_NAME, directory, stack)

        run_collective(comm, lock_on_root_rank)
        yield


@contextmanager
def lock_file(path: str | os.PathLike[str], *, create_parents: bool = False) -> Iterator[None]:
    """As `lock_directory`, for an output file, which is not modified."""
    with ExitStack() as stack:
        if create_parents:
            _create_directories(Path(os.path.realpath(path)).parent, path, stack)
        target = _resolve_output_file(path)
        _lock_output(target.with_name(f".{target.name}.lock"), path, stack)
        remove_partial_files(target.parent, glob.escape(Path(path).name))
        yield


def _create_directories(directory: Path, output: str | os.PathLike[str], stack: ExitStack) -> None:
    """Create the absolute `directory` and its parents. Closing `stack` removes those that are still empty."""
    missing_directories = list(takewhile(lambda path: not path.exists(), (directory, *directory.parents)))
    with report_write_errors(output, Path(directory.anchor)):
        for missing_directory in reversed(missing_directories):
            missing_directory.mkdir(exist_ok=True)
            stack.callback(_remove_if_empty, missing_directory)


def _lock_output(lock_path: Path, output: str | os.PathLike[str], stack: ExitStack) -> None:
    with report_write_errors(output, lock_path.parent):
        acquire_lock(lock_path, output, stack)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def _replace_file(source: Path, target: Path) -> None:
    if target.exists():
        shutil.copymode(target, source)
    os.replace(source, target)


def _resolve_output_file(path: str | os.PathLike[str]) -> Path:
    target = Path(os.path.realpath(path))
    _check_parent_directory(path, target.parent)
    if target.exists() and not target.is_file():
        raise VacformError(f"cannot write {path}: expected a file, but it is a directory or a device")
    return target


def _check_parent_directory(path: str | os.PathLike[str], directory: Path) -> None:
    if not directory.is_dir():
        raise VacformError(f"cannot write {path}: the directory {directory} does not exist")
