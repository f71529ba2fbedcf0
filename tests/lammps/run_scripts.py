"""Runs each directory's in.lmp in a separate LAMMPS instance, all in one MPI job to save start-up time.

Each directory gets log.lammps, and error.RANK from every rank on which the script failed.
The environment variable LAMMPS_ARGUMENTS holds further command-line arguments.
"""

import os
import sys
from pathlib import Path

from mpi4py import MPI

from vacform.lammps import start

for directory in sys.argv[1:]:
    os.chdir(directory)
    arguments = os.environ.get("LAMMPS_ARGUMENTS", "").split()
    with start(["-log", "log.lammps", *arguments]) as lmp:
        try:
            lmp.commands_string(Path("in.lmp").read_text())
        except Exception as error:
            Path(f"error.{MPI.COMM_WORLD.rank}").write_text(str(error))
lmp.lib.lammps_kokkos_finalize()  # else KOKKOS crashes when the process exits
