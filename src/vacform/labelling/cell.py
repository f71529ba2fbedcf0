"""All vacancy labels of one cell. They depend only on the recipe and the cell's key."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from vacform.crystal.structure_types import classify_structure_types
from vacform.dataset import IDEAL, DropReason, Frame, State
from vacform.dataset.split import CellKey
from vacform.labelling.distillation import DistillationLabeller
from vacform.labelling.engine import Engine, EngineError
from vacform.labelling.host import (
    HealedDefectError,
    Host,
    NoCrystalError,
    UnstableHostError,
    compute_slab_deformation,
    is_identity,
)
from vacform.labelling.microstructure import label_microstructure
from vacform.labelling.protocol import CellLabeller
from vacform.labelling.quenched import label_quenched_frame
from vacform.labelling.recipe import Recipe
from vacform.labelling.reference_cells import ReferenceCell, create_reference_cell
from vacform.labelling.selection import rank_sites_by_uncertainty, select_defect_sites, shuffle_eligible_sites
from vacform.labelling.thermal import sample_thermal_frames, sample_thermal_frames_with_defects

_ATTEMPTS_PER_DEFECT_CELL = 3
_DROP_REASONS: dict[type, DropReason] = {
    HealedDefectError: DropReason.HEALED_DEFECT,
    NoCrystalError: DropReason.NO_CRYSTAL,
}


def label_cell(engine: Engine, recipe: Recipe, key: CellKey) -> tuple[list[tuple[State, list[Frame]]], Counter[str]]:
    """Return the cell's states with their frames, and the drop counts by reason."""
    collector = _StateCollector(engine, recipe.apply_group_overrides(key[0]), key)
    for _ in range(_ATTEMPTS_PER_DEFECT_CELL if recipe.groups[key[0]].defect_builder else 1):
        try:
            collector.collect_states()
            break
        except (UnstableHostError, EngineError) as error:
            collector.dropped[_DROP_REASONS.get(type(error), DropReason.UNSTABLE_CELL)] += 1
    return collector.states, +collector.dropped


class _StateCollector:
    def __init__(self, engine: Engine, recipe: Recipe, key: CellKey) -> None:
        self._engine, self._recipe, self._group, self._cell_index = engine, recipe, recipe.groups[key[0]], key[1]
        self._random = np.random.default_rng([recipe.seed, *key])
        self.states: list[tuple[State, list[Frame]]] = []
        self.dropped: Counter[str] = Counter()

    def collect_states(self) -> None:
        engine, recipe, group, random = self._engine, self._recipe, self._group, self._random
        if group.microstructure is not None and group.defect_builder is not None:
            defect = group.defect_builder(self._cell_index, random)
            self.states, dropped = label_microstructure(engine, recipe, group, group.microstructure, defect, random)
            self.dropped += dropped
            return
        reference = create_reference_cell(engine, recipe.crystal, group, self._cell_index, random)
        host, sites = reference.host, self._rank_sites(reference)
        if reference.snapshot is not None:
            state, dropped = label_quenched_frame(
                engine, host, recipe.crystal.prototype.name, sites, group.sites, recipe.force_tolerance, random
            )
            self._add_state(reference, state, host)
        else:
            sites = sites[: group.sites]
            labeller: CellLabeller | DistillationLabeller
            if group.teacher is None:
                labeller = CellLabeller(engine, host, sites, recipe.force_tolerance, random, reference.perfect)
            else:
                labeller = DistillationLabeller(engine, host, sites, group.teacher, random)
            for deformation in (np.eye(3), *group.grid.draw_deformations(random)):
                self._label_deformation(reference, labeller, deformation)
            group.random_strains.apply_deformations(partial(self._label_deformation, reference, labeller), random)
            dropped = labeller.dropped
        self.dropped += dropped

    def _rank_sites(self, reference: ReferenceCell) -> np.ndarray:
        """Return the sites by decreasing priority. There may be more than the group's `sites`."""
        host, group, prototype_name = reference.host, self._group, self._recipe.crystal.prototype.name
        sites = shuffle_eligible_sites(host, prototype_name, len(reference.vacuum_normals) > 0, self._random)
        if group.selection_model is not None:
            atoms = host.to_atoms(self._engine.elements)
            if reference.snapshot is not None:
                atoms.positions = reference.snapshot.positions
            return rank_sites_by_uncertainty(group.selection_model, atoms, host, prototype_name, sites)
        return select_defect_sites(host, prototype_name, sites, group.sites) if reference.has_defects else sites

    def _label_deformation(
        self, reference: ReferenceCell, labeller: CellLabeller | DistillationLabeller, deformation: np.ndarray
    ) -> bool:
        """Add the state at F. Returns False if a random F should be redrawn."""
        is_strained, normals = not is_identity(deformation), reference.vacuum_normals
        if is_strained and len(normals) > 1:
            self.dropped[DropReason.STRAIN_OF_FINITE_BODY] += 1
            return True
        try:
            if is_strained and normals and reference.perfect is not None:
                deformation = compute_slab_deformation(self._engine, reference.perfect, deformation, normals[0])
                if np.allclose(deformation.T @ deformation, np.eye(3), atol=0.004):
                    self.dropped[DropReason.STRAIN_RELAXED_BY_SURFACE] += 1
                    return False
            state, host = labeller.label_deformation(deformation)
        except UnstableHostError:
            self.dropped[DropReason.UNSTABLE_STRAIN] += 1
            return False
        self._add_state(reference, state, host)
        return True

    def _add_state(self, reference: ReferenceCell, state: State, host: Host) -> None:
        engine, frames, temperatures_K = self._engine, [Frame(host.positions)], self._group.temperatures_K
        state = replace(state, structure_type=classify_structure_types(host.positions, host.cell_matrix))
        if reference.ideal_fractions is not None and self._group.teacher is None:
            frames.append(Frame(reference.ideal_fractions @ host.cell_matrix, IDEAL))
        if reference.snapshot is not None and reference.snapshot.temperature_K > 0:
            frames.append(reference.snapshot)
        if reference.has_defects:
            thermal, rearranged = sample_thermal_frames_with_defects(engine, host, state, temperatures_K, self._random)
        else:
            thermal, rearranged = sample_thermal_frames(engine, host, temperatures_K, self._random), []
        self.dropped[DropReason.THERMAL_FRAME_REARRANGED] += len(temperatures_K) - len(thermal) - len(rearranged)
        self.states += [(state, frames + thermal), *rearranged]
