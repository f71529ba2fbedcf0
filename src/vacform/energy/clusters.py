"""The cluster terms of a `local` model: those identifiable from the training cells, fitted by Bayesian ridge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import combinations, product

import numpy as np
from scipy.linalg import helmert, inv

from vacform.crystal.decoration import DecoratedCell
from vacform.crystal.site_map import CUBIC_GROUP, get_offsets_through_shell, get_shell_offsets

# By structure type and cluster size: the maximum distance between two sites, as a shell number.
_MAX_SHELL = {"bcc": {2: 8, 3: 5, 4: 3}, "fcc": {2: 8, 3: 4, 4: 2}}
_MAX_COEFFICIENTS = 1500
_EVIDENCE_STEPS = 25


@dataclass(frozen=True, eq=False)
class Orbit:
    """The images of one cluster under the cubic group, up to translation."""

    members: np.ndarray  # [clusters, sites, 3] offsets, with sites in corresponding order
    symmetries: tuple[tuple[int, ...], ...]  # the permutations of a cluster's sites that the group induces

    @property
    def size(self) -> int:
        return self.members.shape[1]

    def list_functions(self, element_count: int) -> list[list[tuple[int, ...]]]:
        """Return each symmetrised cluster function as its terms. A term has one contrast index per site."""
        products = product(range(element_count - 1), repeat=self.size)
        classes = {frozenset(tuple(term[k] for k in order) for order in self.symmetries) for term in products}
        return sorted(sorted(terms) for terms in classes)

    def compute_basis(self, element_count: int) -> np.ndarray:
        """Return [decorations of a cluster, functions], orthonormal over random equiatomic decorations."""
        rows = compute_contrasts(element_count).T
        columns = [
            sum(reduce(np.kron, rows[list(term)]) for term in function) / np.sqrt(len(function))
            for function in self.list_functions(element_count)
        ]
        return np.stack(columns, axis=1)


def compute_contrasts(element_count: int) -> np.ndarray:
    """Return [elements, elements - 1] functions of a site's species, with mean 0 and variance 1."""
    return helmert(element_count).T * np.sqrt(element_count)


def _compute_squared_distances(cluster: np.ndarray) -> list[int]:
    return sorted((int(((one - other) ** 2).sum()) for one, other in combinations(cluster, 2)), reverse=True)


def _generate_orbits(structure_type: str, size: int, max_shell: int) -> Iterator[Orbit]:
    max_squared_distance = (get_shell_offsets(structure_type, max_shell)[0] ** 2).sum()
    sites = sorted(
        site for site in map(tuple, get_offsets_through_shell(structure_type, max_shell).tolist()) if site > (0, 0, 0)
    )
    seen: set[tuple[tuple[int, ...], ...]] = set()
    for others in combinations(sites, size - 1):
        cluster = ((0, 0, 0), *others)
        if cluster in seen or _compute_squared_distances(np.array(cluster))[0] > max_squared_distance:
            continue
        members, symmetries = {}, set()
        for image in np.array(cluster) @ CUBIC_GROUP:
            order = np.lexsort(image.T[::-1])
            key = tuple(map(tuple, (image[order] - image[order[0]]).tolist()))
            members[key] = image - image[0]
            if key == cluster:
                symmetries.add(tuple(order.tolist()))
        seen.update(members)
        yield Orbit(np.array(list(members.values()), dtype=np.int32), tuple(sorted(symmetries)))


@cache
def list_candidate_orbits(structure_type: str) -> list[Orbit]:
    """Return the pairs, triplets and quadruplets, each in order of increasing diameter."""
    orbits = [
        orbit for limits in _MAX_SHELL[structure_type].items() for orbit in _generate_orbits(structure_type, *limits)
    ]
    return sorted(orbits, key=lambda orbit: (orbit.size, _compute_squared_distances(orbit.members[0])))


def select_identifiable_orbits(cells: Sequence[DecoratedCell], element_count: int) -> list[Orbit]:
    """Return the orbits that, in at least one of these cells, contain a set of sites that no smaller orbit contains.

    In a BCC cell of 2 x 2 x 2 cubes, fourth neighbours are also first neighbours, and a site is its own sixth. A fit
    could divide a bond's energy arbitrarily between the two orbits, and be wrong in every larger cell.
    """
    mappings = {str(cell.mapping.grid.periods): cell.mapping for cell in cells}.values()
    site_sets: list[set[frozenset[int]]] = [set() for _ in mappings]
    selected, coefficient_count = [], 0
    for orbit in list_candidate_orbits(cells[0].mapping.lattice):
        offsets = (orbit.members[:, None] - orbit.members[:, :, None]).reshape(-1, 3)
        is_new = False
        for mapping, known in zip(mappings, site_sets, strict=True):
            clusters = map(frozenset, mapping.get_neighbours([0], offsets).reshape(-1, orbit.size).tolist())
            non_degenerate = {cluster for cluster in clusters if len(cluster) == orbit.size}
            is_new |= not non_degenerate <= known
            known |= non_degenerate
        if is_new and coefficient_count + (count := len(orbit.list_functions(element_count))) <= _MAX_COEFFICIENTS:
            selected.append(orbit)
            coefficient_count += count
    return selected


def compute_correlations(
    orbits: Sequence[Orbit], cells: Sequence[DecoratedCell], species: Sequence[np.ndarray], element_count: int
) -> list[np.ndarray]:
    """Return, for each orbit, [cells, functions]: the mean of each function over the cell's clusters."""
    blocks = []
    for orbit in orbits:
        basis, offsets = orbit.compute_basis(element_count), orbit.members.reshape(-1, 3)
        radices = element_count ** np.arange(orbit.size)
        rows = []
        for cell, cell_species in zip(cells, species, strict=True):
            codes = cell_species[cell.get_neighbours(offsets)].reshape(-1, orbit.size) @ radices[::-1]
            rows.append(np.bincount(codes, minlength=len(basis)) @ basis / len(codes))
        blocks.append(np.array(rows))
    return blocks


def fit_bayesian_ridge(blocks: Sequence[np.ndarray], targets: np.ndarray) -> list[np.ndarray]:
    """Return each block's coefficients. `targets` should have a standard deviation near 1.

    Each block has a normal prior with its own variance. MacKay's iteration maximises the evidence over those variances
    and the noise, so an uninformative orbit shrinks to zero and no hyperparameter remains.
    """
    matrix, sizes = np.hstack(blocks), [block.shape[1] for block in blocks]
    block_index, gram, projection = np.repeat(np.arange(len(blocks)), sizes), matrix.T @ matrix, matrix.T @ targets
    variances, noise = np.full(len(blocks), 0.25), 2e-3
    for _ in range(_EVIDENCE_STEPS):
        covariance = inv(gram / noise + np.diag(1 / variances[block_index]))
        weights = covariance @ projection / noise
        effective_parameters = 1 - np.diag(covariance) / variances[block_index]
        parameter_counts = np.bincount(block_index, effective_parameters).clip(1e-9)
        variances = np.clip(np.bincount(block_index, weights**2) / parameter_counts, 1e-9, 1e3)
        noise = max(((targets - matrix @ weights) ** 2).sum() / max(len(targets) - effective_parameters.sum(), 1), 1e-7)
    return np.split(weights, np.cumsum(sizes)[:-1])
