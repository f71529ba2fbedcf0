"""Labels for a large frame, in patches of nearby sites. Each patch is one task, and one state of the frame's cell.

A state holds only the atoms that a network can see from its labelled sites, as a cluster in vacuum. So neither the
shard nor the training cost grows with the frame. Its enthalpies refer to the crystalline atoms around the patch.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from ase import Atoms, units
from scipy.spatial import KDTree

from vacform.crystal.structure_types import OTHER, classify_thermal_structure_types
from vacform.dataset import THERMAL, DropReason, Frame, State
from vacform.dataset.split import CellKey
from vacform.labelling.engine import Engine, EngineError
from vacform.labelling.input_structures import is_labelled_in_patches
from vacform.labelling.recipe import CellGroup, Recipe
from vacform.labelling.regions import PATCH_RADIUS, FrameQuencher, Region, find_first_indices
from vacform.labelling.reservoir import RESERVOIR_RADIUS, measure_reservoir
from vacform.labelling.selection import rank_defect_sites, rank_predicted_sites

# In nearest-neighbour distances.
VISIBLE_RADIUS = 4.5  # the limit for the sum of a network's two cutoffs
_MAX_CRYSTAL_DISTANCE = 3.0  # from a patch's centre
_ANALYSIS_MARGIN = 2.0

# Each patch has a fixed cost, for its quench and its reservoir, so further labels enlarge the patches.
_MIN_PATCH_SIZE, _MAX_PATCH_COUNT = 8, 16
_MAX_REJECTED_CENTRES = 400
_PER_ATOM_FIELDS = ("species", "energy", "volume", "enthalpy", "removal_energy", "stability", "structure_type")

type LabelledStates = list[tuple[State, list[Frame]]]


def count_patches(group: CellGroup, cell_index: int) -> int:
    """Return the number of patches of a cell, or 0 if it is labelled whole."""
    if not group.structures or not is_labelled_in_patches(group.structures[cell_index], group.temperatures_K):
        return 0
    return min(-(-group.sites // _MIN_PATCH_SIZE), _MAX_PATCH_COUNT)


class PatchLabeller:
    """The patches of one frame. Each depends only on the recipe, the cell's key and its own index."""

    def __init__(self, recipe: Recipe, key: CellKey) -> None:
        self.key, self._recipe, self._group = key, recipe, recipe.groups[key[0]]
        self._atoms: Atoms = self._group.structures[key[1]]
        self._quencher = FrameQuencher(self._atoms, recipe.potential.elements)
        self._patches = self._select_patches(np.random.default_rng([recipe.seed, *key]))

    def label_patch(self, engine: Engine, patch_index: int) -> tuple[LabelledStates, Counter[str]]:
        """Return the patch's state, if it has one, with its frames, and the drop counts by reason."""
        if patch_index >= len(self._patches):
            return [], Counter({DropReason.NO_CRYSTAL: 1} if patch_index == 0 else {})
        sites, random = (
            self._patches[patch_index],
            np.random.default_rng([self._recipe.seed, *self.key, patch_index + 1]),
        )
        try:
            region = self._quencher.quench_region(engine, sites[0])
            rows, labeller = region.find_rows(sites), region.create_labeller(engine)
            removal_energy, stability = labeller.label_sites(rows)
            neighbourhood = region.finder.find_sphere(rows[0], RESERVOIR_RADIUS * self._quencher.spacing).atoms
            prototype_name = self._recipe.crystal.prototype.name
            reservoir = measure_reservoir(engine, labeller, region, np.unique(neighbourhood), prototype_name, random)
        except EngineError:
            return [], Counter({DropReason.NOT_CONVERGED: len(sites)})
        stored_rows, positions = self._find_visible_atoms(region, rows)
        indices = find_first_indices(stored_rows, rows)
        species, labels = region.species[stored_rows], np.full((4, len(stored_rows)), np.nan)
        labels[:2, indices] = removal_energy, stability
        labels[2] = np.where(labels[1] == 1, labels[0] + reservoir.enthalpy_offsets[species], np.nan)
        snapshot = positions + (region.snapshot - region.positions)[stored_rows]
        edge = 2 * np.abs([positions, snapshot]).max() + VISIBLE_RADIUS * self._recipe.crystal.spacing
        state = State(
            species,
            edge * np.eye(3),
            np.full((3, 3), np.nan),
            reservoir.pressure / units.GPa,
            reservoir.chemical_potentials,
            energy=labels[3],
            volume=labels[3],
            enthalpy=labels[2],
            atomic_volume=reservoir.atomic_volume,
            removal_energy=labels[0],
            stability=labels[1],
            structure_type=region.classify_rows(stored_rows),
        )
        frames = [Frame(positions + edge / 2)]
        if (temperature_K := self._atoms.info["temperature_K"]) > 0:
            frames.append(Frame(snapshot + edge / 2, THERMAL, temperature_K))
        return [(state, frames)], +Counter[str]({DropReason.NOT_CONVERGED: int(np.isnan(stability).sum())})

    def _select_patches(self, random: np.random.Generator) -> list[np.ndarray]:
        """Return each patch's sites by decreasing priority. The first is its centre."""
        atoms, group = self._atoms, self._group
        ranking = random.permutation(len(atoms))
        if group.selection_model is not None:
            ranking = rank_predicted_sites(group.selection_model, atoms, ranking)
        else:
            types = classify_thermal_structure_types(atoms.positions, atoms.cell.array)
            ranking = rank_defect_sites(types, self._recipe.crystal.prototype.name, ranking)
        priorities = np.empty(len(atoms), int)
        priorities[ranking] = np.arange(len(atoms))
        sizes = [len(part) for part in np.array_split(range(group.sites), count_patches(group, self.key[1]))]
        is_covered, is_selected = np.zeros((2, len(atoms)), bool)
        patches: list[np.ndarray] = []
        for centre in islice((site for site in ranking if not is_covered[site]), len(sizes) + _MAX_REJECTED_CENTRES):
            nearby = self._quencher.find_patch_sites(centre)
            if not self._is_near_crystal(centre):
                is_covered[nearby] = True
                continue
            nearby = nearby[~is_selected[nearby] & (nearby != centre)]
            sites = np.append(centre, nearby[np.argsort(priorities[nearby])])[: sizes[len(patches)]]
            is_covered[nearby], is_covered[centre], is_selected[sites] = True, True, True
            patches.append(sites)
            if len(patches) == len(sizes):
                break
        return patches

    def _is_near_crystal(self, site: int) -> bool:
        spacing = self._quencher.spacing
        sphere = self._quencher.finder.find_sphere(site, (_MAX_CRYSTAL_DISTANCE + _ANALYSIS_MARGIN) * spacing)
        types = classify_thermal_structure_types(sphere.vectors, np.eye(3), False)
        return bool((types[: sphere.count_atoms(_MAX_CRYSTAL_DISTANCE * spacing)] != OTHER).any())

    def _find_visible_atoms(self, region: Region, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows within VISIBLE_RADIUS of any of `rows`, and their positions relative to the first."""
        radius = VISIBLE_RADIUS * self._recipe.crystal.spacing
        max_shift = np.linalg.norm(region.snapshot[rows] - region.positions[rows], axis=1).max()
        sphere = region.finder.find_sphere(
            rows[0], radius + (PATCH_RADIUS + 1) * self._quencher.spacing + 2 * max_shift
        )
        indices = find_first_indices(sphere.atoms, rows)
        is_visible = np.zeros(len(sphere.atoms), bool)
        for vectors in (sphere.vectors, sphere.vectors + (region.snapshot - region.positions)[sphere.atoms]):
            is_visible |= KDTree(vectors[indices]).query(vectors)[0] <= radius
        return sphere.atoms[is_visible], sphere.vectors[is_visible]


def pad_patches(patches: Sequence[tuple[State, list[Frame]]]) -> LabelledStates:
    """Give all patches the atom count of the largest, as a shard requires.

    The padding is an unlabelled copy of a patch's own innermost atoms, in a further box, so it keeps the composition.
    """
    count, padded = max((len(state.species) for state, _ in patches), default=0), []
    for state, frames in patches:
        copies, rows = np.divmod(np.arange(count), len(state.species))
        per_atom = {name: getattr(state, name)[rows] for name in _PER_ATOM_FIELDS}
        lattice = state.lattice * [[copies[-1] + 1], [1], [1]]
        shifts = np.outer(copies, state.lattice[0])
        moved = [replace(frame, positions=frame.positions[rows] + shifts) for frame in frames]
        padded.append((replace(state, lattice=lattice, **per_atom).mask_labels(copies > 0), moved))
    return padded
