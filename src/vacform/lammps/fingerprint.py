"""Energies of small clusters, which identify a potential's interactions independently of its file names.

Labelling stores them in the data set's manifest, and training copies them to the model's metadata. The LAMMPS plugin
evaluates the same clusters with the simulation's pair style, to detect a different potential.
"""

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

_SCALES = (1.0, 1.12)  # in nearest-neighbour distances; beyond the cutoff of a short-range repulsion such as ZBL
_DISPLACEMENT = 0.015  # the maximum per coordinate, in nearest-neighbour distances
_MAX_ELEMENTS_WITH_TRIPLES = 8


class EnergyEngine(Protocol):
    """The part of the labeller's engine that this module calls."""

    @property
    def elements(self) -> Sequence[str]: ...

    def load_cell(self, lattice: np.ndarray, positions: np.ndarray, species: np.ndarray) -> None: ...

    def evaluate_forces(self, positions: np.ndarray) -> Any: ...


def build_cluster() -> np.ndarray:
    """Return the 43 displaced sites of three FCC shells and their centre, in random order and in bond lengths."""
    points = np.array([point for point in itertools.product(range(-2, 3), repeat=3) if sum(point) % 2 == 0])
    sites = points[(points**2).sum(axis=1) <= 6] / np.sqrt(2)
    random = np.random.RandomState(0)  # unlike `default_rng`, its stream is the same in every NumPy release
    return np.round(random.permutation(sites) + random.uniform(-_DISPLACEMENT, _DISPLACEMENT, sites.shape), 3)


def compute_fingerprint(engine: EnergyEngine, spacing: float) -> dict[str, Any]:
    """Return the cluster energies of each element, pair and triple, for the nearest-neighbour distance `spacing`.

    Atom k of the composition "A B" is of element k % 2. Energies are in eV per atom, relative to isolated atoms.
    """
    cluster = build_cluster()
    scales = [round(spacing * scale, 3) for scale in _SCALES]
    edge = 4 * max(scales) + 20

    def compute_energy(positions: np.ndarray, species: np.ndarray) -> float:
        engine.load_cell(edge * np.eye(3), positions + edge / 2, species)
        return float(engine.evaluate_forces(positions + edge / 2).energy)

    indices = range(len(engine.elements))
    isolated_energies = np.array([compute_energy(np.zeros((1, 3)), np.array([index])) for index in indices])
    energies = {}
    for size in (1, 2, 3) if len(indices) <= _MAX_ELEMENTS_WITH_TRIPLES else (1, 2):
        for combination in itertools.combinations(indices, size):
            species = np.resize(combination, len(cluster))
            reference = isolated_energies[species].mean()
            energies[" ".join(engine.elements[index] for index in combination)] = [
                round(float(compute_energy(scale * cluster, species) / len(cluster) - reference), 6)
                for scale in (scales if size < 3 else scales[:1])
            ]
    return {"positions": cluster.ravel().tolist(), "scales": scales, "energies": energies}
