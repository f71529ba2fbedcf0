"""A periodic cell as the element on each lattice site."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ase import Atoms

from vacform.crystal.site_map import LatticeMap, map_to_lattice
from vacform.crystal.symmetry import compute_fingerprint, get_fingerprint_weights
from vacform.errors import VacformError


@dataclass(frozen=True, eq=False)
class DecoratedCell:
    """The element on each site of a fully occupied lattice."""

    mapping: LatticeMap
    numbers: np.ndarray  # each site's atomic number, as uint8
    energy: float = float("nan")  # of the whole cell, in eV
    name: str = "the structure"  # for error messages

    @classmethod
    def from_atoms(
        cls, atoms: Atoms, lattice: str | None = None, energy: float = float("nan"), name: str = "the structure"
    ) -> DecoratedCell:
        """Map `atoms` to the sites of `lattice`. Raise VacformError if they do not fit, or leave a site vacant."""
        try:
            mapping = map_to_lattice(atoms, lattice)
        except VacformError as error:
            raise VacformError(f"{name} does not fit the {lattice or 'fcc or bcc'} lattice: {error}") from error
        if missing := len(mapping) - len(atoms):
            raise VacformError(
                f"{name} has no atom on {missing} of its {len(mapping)} {mapping.lattice} sites, and a lattice energy "
                "requires a full lattice"
            )
        return cls(mapping, mapping.build_occupancy(atoms.numbers), energy, name)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def volume(self) -> float:
        return abs(float(np.linalg.det(self.mapping.cell)))

    def get_neighbours(self, offsets: np.ndarray) -> np.ndarray:
        """Return the site at each offset from each site."""
        return self.mapping.get_neighbours(np.arange(len(self)), offsets)

    @cached_property
    def fingerprint(self) -> bytes:
        lattice = self.mapping.lattice
        return compute_fingerprint(lattice, self.numbers[self.get_neighbours(get_fingerprint_weights(lattice)[0])])
