"""The `lammps.plugins` entry point. Every `import lammps` and every `lmp` runs it: it is fast and never raises."""

import ctypes
import os
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path

PLUGIN_NAME = "vacformplugin.so"
_MPI_LIBRARY = "libmpi.so.12"


def plugin_directory() -> str:
    """Return the directory that holds the compiled plugin, for `LAMMPS_PLUGIN_PATH`."""
    with suppress(OSError, metadata.PackageNotFoundError):
        _load_mpi_library()
    return str(get_plugin_path().parent)


def get_plugin_path() -> Path:
    """Return the plugin's path. The file is missing if vacform was built without LAMMPS."""
    # In an editable install the compiled files are in one directory, separate from the source.
    core = util.find_spec("vacform._core")
    package = Path(core.origin).parent if core and core.origin else Path(__file__).parents[1]
    return package / "plugin" / PLUGIN_NAME


def _load_mpi_library() -> None:
    """Load the `mpich` wheel's library without initialising MPI. It is not on the search path of PyPI's LAMMPS."""
    with suppress(OSError):
        ctypes.CDLL(_MPI_LIBRARY, mode=os.RTLD_NOLOAD)
        return
    if mpi4py_library := os.environ.get("MPI4PY_LIBMPI"):
        ctypes.CDLL(mpi4py_library)
        return
    for file in metadata.files("mpich") or ():
        if file.name == _MPI_LIBRARY:
            ctypes.CDLL(str(file.locate()))
