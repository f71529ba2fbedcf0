"""The assignment of species to sites, in random solid solutions and in ordered phases."""

import numpy as np
from ase import Atoms
from scipy import optimize, sparse

from vacform.features import neighbour_pairs

_CANDIDATE_SWAPS = 200  # per iteration
_MAX_FAILED_ITERATIONS = 5


def draw_species(
    sites: Atoms, spacing: float, composition: np.ndarray, order: tuple[float, float], random: np.random.Generator
) -> np.ndarray:
    """Draw a decoration with fractions in `composition` and a largest Warren-Cowley parameter in the range `order`."""
    counts, shells = draw_counts(composition, len(sites), random), build_shell_matrices(sites, spacing)
    if not any(order):
        return decorate_sites(counts, shells, random)
    return decorate_sites(counts, shells[:1], random, draw_order(counts, random.uniform(*order), random))


def draw_ordered_species(
    sublattice: np.ndarray, composition: np.ndarray, order_parameter: float, random: np.random.Generator
) -> np.ndarray:
    """Draw a decoration with two sublattices, then shuffle a fraction `1 - order_parameter` of the atoms.

    The mask `sublattice` gets the subset of elements whose atom count is nearest to its size. Ties are random.
    """
    counts = draw_counts(composition, len(sublattice), random)
    subsets = random.permutation(np.arange(2 ** len(counts))[:, None] >> np.arange(len(counts)) & 1)
    is_preferred = subsets[np.abs(subsets @ counts - sublattice.sum()).argmin()]
    atoms = random.permutation(np.repeat(np.arange(len(counts)), counts))
    sites = random.permutation(len(sublattice))
    species = np.empty_like(atoms)
    species[sites[np.argsort(sublattice[sites], kind="stable")]] = atoms[np.argsort(is_preferred[atoms], kind="stable")]
    shuffled = random.permutation(len(species))[: round((1 - order_parameter) * len(species))]
    species[shuffled] = random.permutation(species[shuffled])
    return species


def build_shell_matrices(sites: Atoms, spacing: float) -> list[sparse.csr_array]:
    """Return the adjacency matrices of the first and second neighbour shells of ideal sites."""
    first, second, vectors = neighbour_pairs(sites.positions, sites.cell.array, sites.pbc, 1.5 * spacing)
    is_first_shell = np.linalg.norm(vectors, axis=1) < 1.1 * spacing
    return [
        sparse.csr_array((np.ones(mask.sum()), (first[mask], second[mask])), (len(sites), len(sites)))
        for mask in (is_first_shell, ~is_first_shell)
    ]


def draw_counts(ranges: np.ndarray, atom_count: int, random: np.random.Generator) -> np.ndarray:
    """Draw the atom count of each element, with its fraction within `ranges[element] = (min, max)`."""
    low, high = ranges.T
    fractions = random.uniform(low, high)
    if low.sum() < 1 < high.sum():
        shift = optimize.brentq(lambda shift: np.clip(fractions + shift, low, high).sum() - 1, -1, 1)
        fractions = np.clip(fractions + shift, low, high)
    else:
        fractions = low if low.sum() >= 1 else high
    exact = atom_count * fractions / fractions.sum()
    counts = np.floor(exact + 1e-9).astype(int)
    counts[np.lexsort((random.random(len(exact)), counts - exact))[: atom_count - counts.sum()]] += 1
    return np.asarray(counts)


def draw_order(counts: np.ndarray, max_magnitude: float, random: np.random.Generator) -> np.ndarray:
    """Draw Warren-Cowley parameters for `counts`. The largest between unlike species is ±`max_magnitude`."""
    fractions = counts / counts.sum()
    centring = np.eye(len(counts)) - fractions
    draws = random.normal(size=centring.shape)
    order = centring @ (draws + draws.T) @ centring.T
    is_unlike = np.outer(counts, counts).astype(bool) & ~np.eye(len(counts), dtype=bool)
    return np.asarray(order * max_magnitude / np.abs(order[is_unlike]).max(initial=1e-9) * is_unlike.any())


def decorate_sites(
    counts: np.ndarray, shells: list[sparse.csr_array], random: np.random.Generator, order: np.ndarray | float = 0.0
) -> np.ndarray:
    """Shuffle the species, then swap pairs greedily to bring the shells' Warren-Cowley parameters close to `order`."""
    species = random.permutation(np.repeat(np.arange(len(counts)), counts))
    one_hot, fractions = np.eye(len(counts)), counts / counts.sum()
    failure_count = 0
    while failure_count < _MAX_FAILED_ITERATIONS:
        first, second = random.integers(len(species), size=(2, _CANDIDATE_SWAPS))
        change = one_hot[species[second]] - one_hot[species[first]]
        gain = np.zeros(_CANDIDATE_SWAPS)
        for shell in shells:
            neighbour_counts = shell @ one_hot[species]
            excess = one_hot[species].T @ neighbour_counts - shell.sum() * np.outer(fractions, fractions) * (1 - order)
            difference = neighbour_counts[first] - neighbour_counts[second] - shell[first, second][:, None] * change
            delta = change[:, :, None] * difference[:, None, :]
            gain += (excess**2).sum() - ((excess + delta + delta.transpose(0, 2, 1)) ** 2).sum(axis=(1, 2))
        best = gain.argmax()
        if gain[best] > 1e-6:
            species[[first[best], second[best]]] = species[[second[best], first[best]]]
        else:
            failure_count += 1
    return species
