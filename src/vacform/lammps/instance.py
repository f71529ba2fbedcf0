"""LAMMPS instances inside this Python process."""

import shlex
import signal
from collections.abc import Iterable
from typing import Any

from vacform.errors import VacformError
from vacform.support.mpi import import_lammps_extra, import_mpi

_QUIET_ARGUMENTS = {
    ("-screen", "-sc"): ["-screen", "none"],
    ("-log", "-l"): ["-log", "none"],
    ("-cite", "-c"): ["-nocite"],
}


def start(args: Iterable[object] = (), comm: Any = None) -> Any:
    """Start LAMMPS with the plugin loaded, and return the `lammps.lammps` instance.

    Args:
        args: LAMMPS's command-line arguments. Screen output, the log and the citation file are off by default.
        comm: An mpi4py communicator. The default is all ranks.
    """
    arguments = [str(argument) for argument in args]
    quiet_arguments = [
        token for flags, tokens in _QUIET_ARGUMENTS.items() if set(flags).isdisjoint(arguments) for token in tokens
    ]
    return open_lammps(quiet_arguments + arguments, comm)


def open_lammps(arguments: list[str], comm: Any = None) -> Any:
    """Return a `lammps.lammps` instance with exactly these command-line arguments."""
    world = import_mpi().COMM_WORLD  # first, since it loads the MPI library that liblammps links to
    return import_lammps_extra("lammps").lammps(cmdargs=arguments, comm=world if comm is None else comm)


def run_script(arguments: list[str]) -> int:
    """Run LAMMPS in this process with the command-line arguments of `lmp`, and return the exit status."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own handler would wait for the script to end
    try:
        lmp = open_lammps(arguments)
    except RuntimeError as error:
        raise VacformError(f"LAMMPS did not start with the arguments: {shlex.join(arguments)}") from error
    from lammps import MPIAbortException

    try:
        # With a null file name, LAMMPS reads the file of -in, or else standard input.
        lmp.lib.lammps_file(lmp.lmp, None)
        if lmp.lib.lammps_has_error(lmp.lmp):
            raise lmp._lammps_exception
    except MPIAbortException:  # only this rank has the error, so the others would deadlock
        lmp.flush_buffers()
        lmp.comm.Abort(1)
    except Exception:  # LAMMPS has printed it
        return 1
    finally:
        lmp.close()
        lmp.lib.lammps_kokkos_finalize()  # else a run with `-k on` crashes when the process exits
    return 0
