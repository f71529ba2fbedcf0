"""The sites that a hop's barrier depends on, for training. Offsets are from the vacancy, in half cube edges."""

import numpy as np

from vacform.crystal.site_map import CUBIC_GROUP, get_offsets_through_shell, get_shell_indices, get_shell_offsets

# By structure type: the shell counts of the site and pair energies, and the saddle window's squared radius.
_CUTOFFS = {"fcc": (1, 7, 11.5), "bcc": (2, 6, 15.0)}


class HopGeometry:
    """The canonical hop, from `jump` to the origin. A cubic symmetry operation maps it to any other hop.

    Attributes:
        sites: The offsets of all sites that the network reads, starting with the vacancy and the jumper.
        affected_sites: The indices of the sites whose energies change; `neighbours` has the shell of each.
        pair_partners: The indices of the sites that pair with the vacancy's site, and with the jumper's.
        rotations: The operations that leave `jump` invariant.
        views: The indices of the saddle's `window` under each of `rotations`, forwards and backwards.
    """

    def __init__(self, structure_type: str) -> None:
        *shell_counts, squared_radius = _CUTOFFS[structure_type]
        self.jump = jump = get_shell_offsets(structure_type, 1)[-1]
        self.bonds, self.pairs = (get_offsets_through_shell(structure_type, count) for count in shell_counts)
        self.bond_shell, self.pair_shell = (get_shell_indices(structure_type, count) for count in shell_counts)
        candidates = get_offsets_through_shell(structure_type, 12)
        is_in_window = ((candidates - jump / 2) ** 2).sum(axis=1) <= squared_radius
        self.window = candidates[is_in_window & (candidates != jump).any(axis=1)]
        self.rotations = CUBIC_GROUP[(CUBIC_GROUP @ jump == jump).all(axis=1)]

        index_of_offset: dict[tuple[int, ...], int] = {}

        def assign_indices(offsets: np.ndarray) -> np.ndarray:
            rows = offsets.reshape(-1, 3).tolist()
            indices = [index_of_offset.setdefault(tuple(row), len(index_of_offset)) for row in rows]
            return np.reshape(indices, offsets.shape[:-1])

        ends = np.array([0 * jump, jump])
        assign_indices(ends)
        affected = np.unique((ends[:, None] + self.bonds).reshape(-1, 3), axis=0)
        self.affected_sites, self.neighbours = assign_indices(affected), assign_indices(affected[:, None] + self.bonds)
        self.pair_partners = assign_indices(ends[:, None] + self.pairs)
        rotated = self.window @ self.rotations.transpose(0, 2, 1)
        self.views = assign_indices(np.stack([rotated, jump - rotated], axis=1))
        self.sites = np.array(list(index_of_offset))

    def find_rotations(self, jumps: np.ndarray) -> np.ndarray:
        """Return, for each of `jumps`, a symmetry operation that maps `jump` to it."""
        return CUBIC_GROUP[(CUBIC_GROUP @ self.jump == jumps[:, None]).all(axis=2).argmax(axis=1)]
