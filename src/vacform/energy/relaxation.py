"""Relaxation of a cell's positions, volume and shape, with LAMMPS or any ASE calculator."""

from pkgutil import resolve_name
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import BaseCalculator, get_calculator_class
from ase.filters import UnitCellFilter
from ase.optimize import LBFGS
from ase.parallel import DummyMPI
from ase.stress import full_3x3_to_voigt_6_stress

from vacform.errors import VacformError
from vacform.labelling.engine import Engine
from vacform.labelling.potential import Potential

_MAX_ITERATIONS = 400
_INITIAL_STIFFNESS = 12.0  # eV/Å², a typical diagonal Hessian element of a transition metal


class LammpsCalculator(Engine, BaseCalculator):
    """A LAMMPS potential as an ASE calculator, for periodic cells of any size."""

    implemented_properties = ("energy", "free_energy", "forces", "stress")

    def __init__(self, potential: Potential) -> None:
        Engine.__init__(self, potential)
        BaseCalculator.__init__(self)
        self._run_commands("thermo_style custom step pe c_static")  # so that loading a cell also evaluates it

    def calculate(self, atoms: Atoms, properties: Any, system_changes: Any) -> None:
        self.load_cell(
            atoms.cell.array, atoms.positions, np.array([self.elements.index(name) for name in atoms.symbols])
        )
        energy = self._lammps.extract_compute("thermo_pe", 0, 0)
        xx, yy, zz, xy, xz, yz = self._lammps.numpy.extract_compute("static", 0, 1) * -units.bar
        stress = self._rotation @ np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) @ self._rotation.T
        self.results = {
            "energy": energy,
            "free_energy": energy,
            "forces": self._forces @ self._rotation.T,
            "stress": full_3x3_to_voigt_6_stress(stress),
        }


def create_calculator(name: str, arguments: dict[str, Any]) -> BaseCalculator:
    """`name` is an ASE calculator name, such as `espresso`, or `module:callable`."""
    try:
        return (resolve_name(name) if ":" in name else get_calculator_class(name))(**arguments)
    except Exception as error:  # a calculator may raise any exception
        raise VacformError(
            f"cannot create the calculator {name!r}: {error}. "
            "`name` must be an ASE calculator name, such as emt, or module:callable"
        ) from error


def relax_cell(atoms: Atoms, calculator: BaseCalculator, tolerance: float) -> float | None:
    """Relax `atoms` in place. Returns the energy, or None if the maximum force does not fall below `tolerance`."""
    atoms.calc = calculator
    try:
        # This `cell_factor` gives strains about the same stiffness as displacements, at any cell size.
        cell_filter = UnitCellFilter(atoms, cell_factor=np.sqrt(3 * len(atoms)))
        optimiser = LBFGS(cell_filter, logfile=None, alpha=_INITIAL_STIFFNESS, maxstep=0.1, memory=25, comm=DummyMPI())
        return float(atoms.get_potential_energy()) if optimiser.run(tolerance, _MAX_ITERATIONS) else None
    except VacformError:
        raise
    except Exception as error:
        raise VacformError(f"the calculator failed on {atoms.get_chemical_formula()}: {error!r}") from error
    finally:
        atoms.calc = None
