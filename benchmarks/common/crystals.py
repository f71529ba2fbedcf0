"""Random alloy crystals, as ASE atoms and in LAMMPS."""

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.data import atomic_numbers

from vacform.lammps import start
from vacform.lammps.potentials import find_potential_file

ELEMENTS = ("Co", "Cr", "Fe", "Ni")
LATTICE_CONSTANT = 3.538


def build_random_alloy(repeat, elements=ELEMENTS):
    corners = LATTICE_CONSTANT * np.indices((repeat,) * 3).reshape(3, -1).T
    positions = (corners[:, None] + bulk("Ni", a=LATTICE_CONSTANT, cubic=True).positions).reshape(-1, 3)
    numbers = np.random.default_rng(0).permutation(np.resize(Atoms(elements).numbers, len(positions)))
    return Atoms(numbers, positions, cell=[repeat * LATTICE_CONSTANT] * 3, pbc=True)


def open_crystal(atoms, pair_style="eam/alloy/opt"):
    """A LAMMPS instance that holds an orthogonal cell of the alloy."""
    lammps = start()
    x, y, z = atoms.cell.lengths()
    lammps.commands_string(f"""
        units metal
        atom_modify map array
        region cell block 0 {x} 0 {y} 0 {z}
        create_box 4 cell
        pair_style {pair_style}
        pair_coeff * * "{find_potential_file("FeNiCrCoCu-heafixed.setfl")}" {" ".join(ELEMENTS)}
    """)
    types = [ELEMENTS.index(symbol) + 1 for symbol in atoms.symbols]
    lammps.create_atoms(len(atoms), range(1, len(atoms) + 1), types, atoms.positions.ravel().tolist())
    return lammps


def build_hot_crystal(model, repeat, lattice="fcc", lattice_constant=3.585):
    """An alloy of repeat³ cubic cells, displaced about as much as CoCrFeNi at 900 K."""
    rng = np.random.default_rng(0)
    row = bulk("Ni", lattice, a=lattice_constant, cubic=True).repeat((repeat, 1, 1))
    atoms = row.repeat((1, repeat, 1)).repeat((1, 1, repeat))
    atoms.numbers = rng.choice([atomic_numbers[element] for element in model.elements], len(atoms))
    atoms.positions += rng.normal(0, 0.1, (len(atoms), 3))
    return atoms
