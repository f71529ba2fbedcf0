"""Starting LAMMPS from Python, with `compute vacform` loaded. Importing this loads neither LAMMPS nor MPI."""

from vacform.lammps.instance import start

__all__ = ["start"]
