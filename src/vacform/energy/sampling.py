"""The random decorations of a recipe for lattice energies."""

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, cycle

import numpy as np
from ase import Atoms

from vacform.config.energy_recipe import EnergyGroupTable
from vacform.crystal.site_map import get_shell_offsets, map_to_lattice
from vacform.crystal.symmetry import compute_fingerprint, get_fingerprint_weights
from vacform.dataset.split import CellKey
from vacform.energy.recipe import Recipe
from vacform.errors import VacformError

_MAX_ATTEMPTS = 300  # to draw a decoration that is not yet in the data set


def draw_cells(recipe: Recipe, read_first_group: Callable[[], Iterable[Atoms]]) -> Iterator[tuple[CellKey, Atoms]]:
    """Yield all unrelaxed cells in order. None is symmetry-equivalent to an earlier one, so test cells are unseen.

    `read_first_group` returns the first group's labelled cells. It is called when a group with `lowest_of` is reached.
    """
    seen_fingerprints: set[bytes] = set()
    for group_index, group in enumerate(recipe.groups):
        sites, random = _Supercell(recipe, group), np.random.default_rng([recipe.seed, group_index])
        pair_energies = _fit_pair_energies(recipe, read_first_group()) if group.lowest_of > 1 else None
        site_count = len(sites.atoms)
        component_count = group.components or min(len(recipe.elements), site_count)
        subsets = cycle(random.permutation(list(combinations(range(len(recipe.elements)), component_count))))
        for cell_index in range(group.count):
            for _ in range(_MAX_ATTEMPTS):
                # Uniform over the compositions in which every element of the subset occurs.
                cuts = np.sort(random.choice(site_count - 1, component_count - 1, replace=False)) + 1
                ordered = np.repeat(next(subsets), np.diff(cuts, prepend=0, append=site_count)).astype(np.uint8)
                shuffles = random.permuted(np.tile(ordered, (group.lowest_of, 1)), axis=1)
                best = 0 if pair_energies is None else sites.compute_energies(shuffles, pair_energies).argmin()
                species = shuffles[best]
                fingerprint = compute_fingerprint(recipe.prototype.name, species[sites.environments])
                if fingerprint not in seen_fingerprints:
                    break
            else:
                raise VacformError(
                    f"[[cells]] number {group_index + 1} has `count` = {group.count}, but only {cell_index} new "
                    "decorations were found: decrease `count`, or increase `repeat`"
                )
            seen_fingerprints.add(fingerprint)
            atoms = sites.atoms.copy()
            atoms.symbols = np.array(recipe.elements)[species].tolist()
            atoms.set_cell(atoms.cell * np.cbrt(recipe.volumes[species].sum() / atoms.cell.volume), scale_atoms=True)
            yield (group_index, cell_index), atoms


class _Supercell:
    """A group's ideal sites, with the neighbour indices for fingerprints and for the pair model."""

    def __init__(self, recipe: Recipe, group: EnergyGroupTable) -> None:
        self.atoms = recipe.prototype.build(2.7, group.repeat)
        name, mapping = recipe.prototype.name, map_to_lattice(self.atoms, recipe.prototype.name)
        self.element_count = len(recipe.elements)
        self.environments, *self.shells = (
            mapping.atom_of_site[mapping.get_neighbours(mapping.site_of_atom, offsets)]
            for offsets in (get_fingerprint_weights(name)[0], get_shell_offsets(name, 1), get_shell_offsets(name, 2))
        )

    def compute_pair_fractions(self, species: np.ndarray) -> np.ndarray:
        one_hot = np.eye(self.element_count)[species]
        counts = [(one_hot.T @ one_hot[shell].mean(axis=1)).ravel() for shell in self.shells]
        return np.concatenate(counts) / len(species)

    def compute_energies(self, decorations: np.ndarray, pair_energies: np.ndarray) -> np.ndarray:
        tables = pair_energies.reshape(len(self.shells), self.element_count, self.element_count)
        energies = np.zeros(len(decorations))
        for table, shell in zip(tables, self.shells, strict=True):
            for column in shell.T:
                energies += table[decorations, decorations[:, column]].sum(axis=1) / shell.shape[1]
        return energies


def _fit_pair_energies(recipe: Recipe, first_group: Iterable[Atoms]) -> np.ndarray:
    """Fit first- and second-neighbour bond energies to the first group's cells."""
    sites = _Supercell(recipe, recipe.groups[0])
    cells = [atoms for atoms in first_group if "energy" in atoms.info]
    if not cells:
        raise VacformError("every cell of [[cells]] number 1 was dropped: check `lattice` and `volumes`")
    decorations = [np.array([recipe.elements.index(symbol) for symbol in atoms.symbols]) for atoms in cells]
    rows = np.array([sites.compute_pair_fractions(species) for species in decorations])
    return np.linalg.lstsq(rows, [atoms.info["energy"] / len(atoms) for atoms in cells], rcond=1e-8)[0]
