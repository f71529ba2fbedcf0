"""The sites of a periodic FCC or BCC cell, and the mapping of atoms to them.

An offset is a lattice vector along the cubic axes, in half cube edges: (1, 1, 0) is an FCC bond, (1, 1, 1) a BCC one.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

from vacform import _core
from vacform.errors import VacformError

VACANT = _core.VACANT
"""The occupancy value of a site with no atom. The value of any other site is its species."""

CUBIC_GROUP = np.array(
    [np.diag(signs)[list(order)] for order in permutations(range(3)) for signs in product((1, -1), repeat=3)]
)
"""The 48 rotations and reflections, as integer matrices. The first is the identity."""


def get_shell_offsets(lattice: str, number: int) -> NDArray[np.int32]:
    """Return the sorted offsets of neighbour shell `number`, counted from 1. Rows i and -1 - i are opposite."""
    return _core.list_shell(lattice, number)


def get_offsets_through_shell(lattice: str, count: int) -> NDArray[np.int32]:
    """Return the concatenated offsets of shells 1 to `count`."""
    return np.concatenate([get_shell_offsets(lattice, number) for number in range(1, count + 1)])


def get_shell_indices(lattice: str, count: int) -> np.ndarray:
    """Return the zero-based shell of each offset of `get_offsets_through_shell`."""
    return np.repeat(np.arange(count), [len(get_shell_offsets(lattice, index + 1)) for index in range(count)])


@dataclass(frozen=True, eq=False)
class LatticeMap:
    """A cell's sites, numbered from 0, and the atom on each. Its length is the number of sites."""

    crystal: _core.Crystal
    site_of_atom: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.grid)

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return rebuild_map, (self.lattice, self.grid.periods, self.axes, self.crystal.origin, self.site_of_atom)

    @property
    def grid(self) -> _core.SiteGrid:
        return self.crystal.grid

    @property
    def lattice(self) -> str:
        """The structure type: fcc or bcc."""
        return self.grid.kind

    @property
    def axes(self) -> NDArray[np.float64]:
        """`offsets @ axes` are Cartesian vectors, in Å."""
        return self.crystal.axes

    @property
    def cell(self) -> NDArray[np.float64]:
        return np.array(self.grid.periods) @ self.axes

    @cached_property
    def atom_of_site(self) -> NDArray[np.int32]:
        """The index of the atom on each site, or -1 if it is vacant."""
        atoms = np.full(len(self), -1, dtype=np.int32)
        atoms[self.site_of_atom] = np.arange(len(self.site_of_atom))
        return atoms

    @property
    def vacant_sites(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.atom_of_site < 0)

    def build_occupancy(self, species: ArrayLike) -> NDArray[np.uint8]:
        """Return each site's species or VACANT, given each atom's species."""
        values = np.asarray(species)
        if (invalid := np.flatnonzero((values < 0) | (values >= VACANT))).size:
            raise VacformError(
                f"the atom at index {invalid[0]} is not of one of the model's elements. A vacancy is a site with no "
                "atom, so delete any X that marks one, as in a kMC trajectory"
            )
        occupancy = np.full(len(self), VACANT, dtype=np.uint8)
        occupancy[self.site_of_atom] = values
        return occupancy

    def get_neighbours(self, sites: ArrayLike, offsets: ArrayLike) -> NDArray[np.int32]:
        """Return the site at each offset from each site, with shape (sites, offsets). Small cells repeat sites."""
        return self.grid.get_neighbours(sites, offsets)

    def get_offsets(self, sites: ArrayLike) -> NDArray[np.int32]:
        """Return an offset from site 0 to each site, which is not necessarily the shortest."""
        return self.grid.get_offsets(sites)

    def get_positions(self, sites: ArrayLike | None = None) -> NDArray[np.float64]:
        """Return the ideal positions of `sites` (default: all) inside the cell, in Å."""
        return self.crystal.compute_positions(np.arange(len(self)) if sites is None else sites)

    def compute_deformation(self, constant: float) -> NDArray[np.float64]:
        """Return the deformation gradient F from an axis-aligned cube of edge `constant`, including the rotation."""
        return self.crystal.compute_deformation(constant)

    def compute_strain(self, constant: float) -> NDArray[np.float64]:
        """Return the Green strain, (FᵀF - 1) / 2, along the cubic axes."""
        return self.crystal.compute_strain(constant)


def rebuild_map(
    lattice: str, periods: ArrayLike, axes: ArrayLike, origin: ArrayLike, site_of_atom: NDArray[np.int32]
) -> LatticeMap:
    """Construct a `LatticeMap` from its serialised fields."""
    grid = _core.SiteGrid(lattice, np.asarray(periods).tolist())
    return LatticeMap(_core.Crystal(grid, axes, np.asarray(origin).tolist()), site_of_atom)


def map_to_lattice(atoms: Atoms, lattice: str | None = None) -> LatticeMap:
    """Map ideal, relaxed or thermal positions to sites, in any periodic cell, orientation and homogeneous strain.

    `lattice` is "fcc", "bcc", or None for either. If the atoms do not fit it, a VacformError names the cause.
    """
    if not hasattr(atoms, "numbers"):
        raise VacformError(f"atoms must be one ase.Atoms, not a {type(atoms).__name__}")
    return LatticeMap(*_core.map_to_lattice(atoms.positions, np.asarray(atoms.cell), atoms.pbc, lattice))
