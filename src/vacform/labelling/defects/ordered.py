"""The builder of ordered phases, which are perfect crystals with two sublattices."""

from collections.abc import Callable

import numpy as np

from vacform.config.hosts import OrderedTable
from vacform.config.validation import create_value_error
from vacform.labelling.crystal import Crystal
from vacform.labelling.defects.specification import DefectBuilder, DefectSpecification, LongRangeOrder

# The divisions of the orthogonal unit cell's edges that make all site coordinates integers.
_GRIDS = {"fcc": (2, 2, 2), "bcc": (2, 2, 2), "hcp": (2, 6, 2)}
# By Strukturbericht symbol: the mask of the first sublattice, from those integer coordinates.
_SUBLATTICES: dict[str, dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]]] = {
    "fcc": {
        "L12": lambda x, y, z: (x % 2 == 0) & (y % 2 == 0),
        "L10": lambda x, y, z: z % 2 == 0,
        "D022": lambda x, y, z: (2 * x + z) % 4 == 0,
        "L11": lambda x, y, z: (x + y + z) % 4 == 0,
    },
    "bcc": {
        "B2": lambda x, y, z: z % 2 == 0,
        "D03": lambda x, y, z: (z % 2 == 0) & ((x + y + z) % 4 == 0),
        "B32": lambda x, y, z: (x + y + z + 1) % 4 < 2,
    },
    "hcp": {
        "D019": lambda x, y, z: ((y + 2 * (z % 2)) % 6 == 0) & ((3 * x - y - 8 * (z % 2)) % 12 == 0),
        "B19": lambda x, y, z: (y + 2 * (z % 2)) % 6 == 0,
    },
}


def create_ordered_builder(table: OrderedTable, crystal: Crystal, location: str) -> DefectBuilder:
    """Builds ideal sites with the sublattice of each of `phases` in turn."""
    name = crystal.prototype.name
    phases = [phase.upper() for phase in table.phases or _SUBLATTICES[name]]
    if not set(phases) <= _SUBLATTICES[name].keys():
        expected = f"one or more of {', '.join(_SUBLATTICES[name])} in {name}"
        raise create_value_error(location, "phases", expected, list(table.phases or ()))
    if any(table.short_range_order):
        raise create_value_error(location, "short_range_order", "0 in an ordered phase", list(table.short_range_order))
    # The longest period of these phases is two unit cells.
    cell_matrix, sites = crystal.build_cubic_supercell(table.atoms, repeat_multiple=2)
    unit_cell = crystal.prototype.build(1.0, (1, 1, 1), crystal.c_over_a)
    coordinates = np.round((sites - sites[0]) / unit_cell.cell.lengths() * _GRIDS[name]).astype(int)

    def build_ordered_phase(cell_index: int, random: np.random.Generator) -> DefectSpecification:
        sublattice = _SUBLATTICES[name][phases[cell_index % len(phases)]](*coordinates.T)
        order = LongRangeOrder(sublattice, random.uniform(*table.long_range_order))
        return DefectSpecification(cell_matrix, sites, long_range_order=order)

    return build_ordered_phase
