"""Test structures, and their features by brute force in double precision. Nothing here calls vacform."""

import itertools

import numpy as np
from ase import Atoms
from ase.build import bulk

ELEMENTS = ["Co", "Cr", "Fe", "Ni"]
TWO_HOP = {"cutoff": 5.4, "shell_cutoff": 3.4, "closest": 1.5, "neighbour_range": [40, 90]}
DEEPSETS = {"cutoff": 4.7, "closest": 1.5, "neighbour_range": [30, 60], "strain_neighbours": 12, "strain_norm": 25.0}
ALL_PBC = list(itertools.product([False, True], repeat=3))


def build_crystal(repeat=3, rattle=0.08, seed=0):
    """A random FCC alloy."""
    rng = np.random.default_rng(seed)
    atoms = bulk("Ni", a=3.538, cubic=True).repeat(repeat)
    atoms.symbols = rng.choice(ELEMENTS, len(atoms))
    atoms.positions += rng.normal(0, rattle, (len(atoms), 3))
    return atoms


def build_edge_case_structures():
    """Returns, by name, structures that are edge cases for a neighbour search."""
    rng = np.random.default_rng(1)

    def make_random_atoms(cell, count, low=0.0, high=1.0):
        return Atoms(rng.choice(ELEMENTS, count), scaled_positions=rng.uniform(low, high, (count, 3)), cell=cell)

    return {
        "one atom": make_random_atoms(np.eye(3) * 2.5, 1),
        "thin": make_random_atoms(np.diag([1.9, 9.0, 13.0]), 14),
        "left-handed": make_random_atoms([[0, 7.0, 0.5], [8.0, 0, 0], [1.0, 1.0, 6.0]], 25),
        "skewed": make_random_atoms([[6.0, 0, 0], [17.0, 5.0, 0], [-11.0, 9.0, 5.5]], 12),
        "outside the cell": make_random_atoms([[7.0, 0, 0], [2.0, 8.0, 0], [1.0, -2.0, 6.0]], 30, -1.2, 2.3),
    }


def get_species(atoms):
    return np.array([ELEMENTS.index(symbol) if symbol in ELEMENTS else -1 for symbol in atoms.symbols], dtype=np.int32)


def find_pairs(atoms, cutoff):
    """Returns i, j and the vector of every pair, by enumerating all translations within the cutoff."""
    differences = atoms.positions[None] - atoms.positions[:, None]
    dual = np.linalg.inv(atoms.cell.complete())
    differences -= (np.round(differences @ dual) * atoms.pbc) @ atoms.cell.array
    shift_counts = np.floor(cutoff * np.linalg.norm(dual, axis=0) + 0.5).astype(int) * atoms.pbc
    columns = []
    for shift in itertools.product(*(range(-n, n + 1) for n in shift_counts)):
        vectors = differences + np.array(shift) @ atoms.cell.array
        near = np.linalg.norm(vectors, axis=-1) < cutoff
        if not any(shift):
            np.fill_diagonal(near, False)
        columns.append((*np.nonzero(near), vectors[near]))
    return tuple(np.concatenate(column) for column in zip(*columns, strict=True))


def interpolate(table, lengths, closest, limit):
    knots = np.linspace(closest, limit, len(table))
    return np.stack([np.interp(lengths, knots, column) for column in table.T], axis=-1)


def compute_harmonics(directions):
    x, y, z = directions.T
    s, a, b, c = np.sqrt([3, 5 / 8, 15, 3 / 8])
    second = [s * x * y, s * y * z, s * x * z, s / 2 * (x * x - y * y), 1.5 * z * z - 0.5]
    third = [a * y * (3 * x * x - y * y), a * x * (x * x - 3 * y * y), b * x * y * z, b / 2 * z * (x * x - y * y)]
    third += [c * y * (5 * z * z - 1), c * x * (5 * z * z - 1), z * (5 * z * z - 3) / 2]
    return np.stack([x * 0 + 1, x, y, z, *second, *third], 1)


class Bonds:
    """A structure's bonds to atoms of known species, and which sites pass the validity check."""

    def __init__(self, atoms, geometry):
        self.species = get_species(atoms)
        i, j, vectors = find_pairs(atoms, geometry["cutoff"])
        known = self.species[j] >= 0
        self.complete = (self.species >= 0) & (np.bincount(i[~known], minlength=len(atoms)) == 0)
        self.i, self.j, self.vectors = i[known], j[known], vectors[known]
        self.lengths = np.linalg.norm(self.vectors, axis=1)
        self.directions = self.vectors / self.lengths[:, None]
        counts = np.bincount(self.i, minlength=len(atoms))
        low, high = geometry["neighbour_range"]
        self.inside = self.complete & (counts >= low) & (counts <= high)
        self.inside[self.i[self.lengths < geometry["closest"]]] = False
        if "shell_cutoff" in geometry:
            self.shell = self.lengths < geometry["shell_cutoff"]
            self.inside[self.i[self.shell & ~self.complete[self.j]]] = False


def compute_moments(bonds, geometry, basis):
    out = np.zeros((len(bonds.species), len(ELEMENTS), 16, basis.shape[1]))
    radial = interpolate(basis, bonds.lengths, geometry["closest"], geometry["cutoff"])
    np.add.at(out, (bonds.i, bonds.species[bonds.j]), compute_harmonics(bonds.directions)[:, :, None] * radial[:, None])
    return out.transpose(0, 2, 1, 3).reshape(len(out), 16, -1)[:, : (geometry.get("degree", 2) + 1) ** 2]


def compute_deepsets_site(bonds, geometry, site):
    """One site's neighbours' species and features, nearest first, and its strain invariants."""
    bond_indices = np.flatnonzero(bonds.i == site)
    bond_indices = bond_indices[np.argsort(bonds.lengths[bond_indices])]
    cosines = np.clip(bonds.directions[bond_indices] @ bonds.directions[bond_indices].T, -1, 1)
    others = (1 - np.eye(len(bond_indices))) / max(len(bond_indices) - 1, 1)
    means = [(values * others).sum(axis=1) for values in (np.arccos(cosines), cosines, cosines**2)]
    nearest = bonds.vectors[bond_indices[: geometry["strain_neighbours"]]]
    strain = compute_invariants(nearest.T @ nearest / geometry["strain_norm"])
    return bonds.species[bonds.j[bond_indices]], np.stack([bonds.lengths[bond_indices], *means], axis=1), strain


def compute_invariants(tensor):
    return np.array([tensor.trace(), (tensor.trace() ** 2 - (tensor @ tensor).trace()) / 2, np.linalg.det(tensor)])


def make_radial_basis(knots, functions):
    """A smooth radial basis that falls to zero."""
    t = np.linspace(0, 1, knots)[:, None]
    return (np.cos(np.pi * t * np.arange(functions)) * (1 - t) ** 2).astype(np.float32)
