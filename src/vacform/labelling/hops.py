"""All barrier labels of one cell. They depend only on the recipe and the cell's key."""

from collections import Counter
from functools import partial

import numpy as np

from vacform.config.recipe import MAX_VACANCIES
from vacform.dataset import DropReason, Hops
from vacform.dataset.split import CellKey
from vacform.features import neighbour_pairs
from vacform.labelling.engine import Engine, EngineError
from vacform.labelling.host import Host, UnstableHostError, deform_host
from vacform.labelling.migration import Hop, Migration
from vacform.labelling.recipe import Recipe
from vacform.labelling.reference_cells import create_reference_cell

_FIRST_SHELL_CUTOFF, _CLUSTER_CUTOFF = 1.05, 2.05  # in nearest-neighbour distances
_FIRST_SHELL_PROBABILITY = 0.6  # that a cluster's next vacancy is drawn from the first shell of the earlier ones


def label_hops(engine: Engine, recipe: Recipe, key: CellKey) -> tuple[Hops | None, Counter[str]]:
    """Return the cell's hops, or None if all were dropped, and the drop counts by reason."""
    collector = _HopCollector(engine, recipe, key)
    try:
        return collector.collect_hops(), collector.dropped
    except UnstableHostError, EngineError:
        return None, Counter({DropReason.UNSTABLE_CELL: 1})


class _HopCollector:
    def __init__(self, engine: Engine, recipe: Recipe, key: CellKey) -> None:
        self._engine, self._recipe, self._group, self._cell_index = engine, recipe, recipe.groups[key[0]], key[1]
        self._random = np.random.default_rng([recipe.seed, *key])
        self._sites = sites = recipe.crystal.build_sites()
        self._first_shell_pairs, self._cluster_pairs = (
            np.unique(np.transpose(neighbour_pairs(sites.positions, sites.cell.array, sites.pbc, cutoff)[:2]), axis=0)
            for cutoff in recipe.crystal.spacing * np.array([_FIRST_SHELL_CUTOFF, _CLUSTER_CUTOFF])
        )
        self._states: list[tuple[np.ndarray, Host]] = []
        self._rows: list[tuple[int, list[int], int, float, float]] = []
        self.dropped: Counter[str] = Counter()

    def collect_hops(self) -> Hops | None:
        group, crystal = self._group, self._recipe.crystal
        unstrained = create_reference_cell(self._engine, crystal, group, self._cell_index, self._random).host
        self._label_state(np.eye(3), unstrained)
        for deformation in group.grid.draw_deformations(self._random):
            self._label_deformation(unstrained, deformation)
        group.random_strains.apply_deformations(partial(self._label_deformation, unstrained), self._random)
        if not self._rows:
            return None
        periods = 2 * np.array(crystal.repeat, np.int32)
        state, vacancies, jumper, barrier, energy_change = zip(*self._rows, strict=True)
        return Hops(
            species=unstrained.species.astype(np.int32),
            offsets=np.rint(self._sites.get_scaled_positions(wrap=False) * periods).astype(np.int32),
            periods=periods,
            cube=np.array([2 * host.cell_matrix / periods[:, None] for _, host in self._states]),
            deformation=np.array([deformation for deformation, _ in self._states]),
            positions=np.array([host.positions for _, host in self._states], np.float32),
            state=np.array(state, np.int32),
            vacancies=np.array(vacancies, np.int32),
            jumper=np.array(jumper, np.int32),
            barrier=np.array(barrier, np.float32),
            energy_change=np.array(energy_change, np.float32),
        )

    def _label_deformation(self, unstrained: Host, deformation: np.ndarray) -> bool:
        try:
            host = deform_host(self._engine, unstrained, deformation, self._random)
        except UnstableHostError:
            self.dropped[DropReason.UNSTABLE_STRAIN] += 1
            return False
        self._label_state(deformation, host)
        return True

    def _label_state(self, deformation: np.ndarray, host: Host) -> None:
        migration = Migration(self._engine, host, self._recipe.force_tolerance, self._recipe.images)
        for site in self._random.permutation(len(host.species))[: self._group.sites]:
            vacancies = self._draw_cluster(int(site))
            jumpers = _find_neighbours(self._first_shell_pairs, vacancies[:1], vacancies).tolist()
            for jumper, hop in zip(jumpers, migration.compute_hops(vacancies, jumpers), strict=True):
                if isinstance(hop, Hop):
                    padded = vacancies + [-1] * (MAX_VACANCIES - len(vacancies))
                    self._rows.append((len(self._states), padded, jumper, hop.barrier, hop.energy_change))
                else:
                    self.dropped[hop] += 1
        self._states.append((deformation, host))

    def _draw_cluster(self, site: int) -> list[int]:
        vacancies = [site]
        for _ in range(self._random.integers(*self._group.cluster_size, endpoint=True) - 1):
            pairs = self._first_shell_pairs if self._random.random() < _FIRST_SHELL_PROBABILITY else self._cluster_pairs
            vacancies.append(int(self._random.choice(_find_neighbours(pairs, vacancies, vacancies))))
        return vacancies


def _find_neighbours(pairs: np.ndarray, sites: list[int], excluded: list[int]) -> np.ndarray:
    """A neighbour of several `sites` is listed once for each, which biases the draw towards compact clusters."""
    return pairs[np.isin(pairs[:, 0], sites) & ~np.isin(pairs[:, 1], excluded), 1]
