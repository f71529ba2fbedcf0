"""An unrelaxed Voronoi polycrystal of equiatomic CoCrFeNi, with random orientations."""

import numpy as np
from ase import Atoms

from vacform.crystal.prototypes import IDEAL_C_OVER_A, PROTOTYPES
from vacform.labelling.crystal import Crystal
from vacform.labelling.defects.polycrystal import build_polycrystal
from vacform.support.files import atomic_write

ELEMENTS = ("Fe", "Ni", "Cr", "Co")
SPACING = 3.538 / np.sqrt(2)  # Å, between nearest neighbours


def write_voronoi_sample(variables):
    """Write voronoi.data. It is seeded and written atomically, so every MPI rank may call this."""
    random = np.random.default_rng(0)
    atom_count, grain_count = int(variables.get("atoms", 20_000)), int(variables.get("grains", 4))
    crystal = Crystal(PROTOTYPES["fcc"], SPACING, (1, 1, 1), IDEAL_C_OVER_A)
    sites = build_polycrystal(crystal, grain_count=grain_count, atom_count=atom_count, random=random)
    symbols = random.permutation(np.resize(ELEMENTS, len(sites.positions)))
    atoms = Atoms(symbols, SPACING * sites.positions, cell=SPACING * sites.cell_matrix, pbc=True)
    atoms.wrap()
    with atomic_write("voronoi.data") as path:
        atoms.write(path, format="lammps-data", specorder=ELEMENTS, masses=True, parallel=False)
