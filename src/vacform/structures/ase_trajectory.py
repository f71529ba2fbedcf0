"""ASE's binary `.traj` files."""

from collections.abc import Iterator
from pathlib import Path

lazy from ase.io.trajectory import TrajectoryReader

from vacform.errors import VacformError
from vacform.structures.elements import ElementList, check_agreement
from vacform.structures.frame import Frame, build_atoms
from vacform.structures.rows import get_extra_arrays


def read_trajectory(path: Path, elements: ElementList) -> Iterator[Frame]:
    try:
        with TrajectoryReader(str(path)) as trajectory:
            for atoms in trajectory:
                check_agreement(atoms.numbers, elements)
                columns = get_extra_arrays(atoms)
                yield Frame(
                    build_atoms(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, columns, atoms.info)
                )
    except VacformError:
        raise
    except Exception as error:  # ASE reports a corrupt file with any exception, a failed assertion included
        raise VacformError(f"ASE cannot read this trajectory: {str(error) or type(error).__name__}") from error
