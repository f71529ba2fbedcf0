"""Chemical potentials at fixed cell, from substitutions."""

from itertools import combinations

import numpy as np

from vacform.labelling.engine import Engine
from vacform.labelling.host import Host, UnstableHost
from vacform.labelling.relax import relax

_MOST_BATCHES = 8
_LARGEST_BATCH = 32  # atoms, in a host with defects; more would surely upset one of them


def chemical_potentials(
    engine: Engine, host: Host, tolerance: float, random: np.random.Generator, crystalline: np.ndarray | None = None
) -> np.ndarray:
    """mu of each element in eV, NaN for one that the cell lacks. With `crystalline`, only those atoms count.

    Replacing A by B costs mu_B - mu_A, and the atoms' mu sum to the cell's energy. One substitution scatters by tens of
    meV, so a sixteenth of the atoms are replaced at a time until each has had its turn. Half the difference between
    A -> B and B -> A then cancels the interactions among the replaced atoms.
    """
    eligible = host.species if crystalline is None else np.where(crystalline, host.species, -1)
    counts = np.bincount(eligible[eligible >= 0], minlength=len(engine.elements))
    present = np.flatnonzero(counts)

    def mean_cost(old: int, new: int, shape: tuple[int, int]) -> float:
        batches = np.resize(random.permutation(np.flatnonzero(eligible == old)), shape)
        costs = [_cost(engine, host, batch, new, tolerance) for batch in batches]
        usable = [cost for cost in costs if cost is not None]
        # A crystal that gives way to a substitution is unstable; a defect that does only spoils that batch.
        if len(usable) < (len(costs) if crystalline is None else 1):
            raise UnstableHost
        return float(np.mean(usable))

    engine.load(host.lattice, host.positions, host.species)
    rows, costs = [], []
    for one, other in combinations(present.tolist(), 2):
        rarer = int(min(counts[one], counts[other]))
        size = min(rarer if crystalline is None else min(rarer, _LARGEST_BATCH), max(1, int(counts.sum()) // 16))
        shape = (min(_MOST_BATCHES, -(-rarer // size)), size)
        weight = np.sqrt(rarer)
        rows.append(weight * ((present == other).astype(float) - (present == one)))
        costs.append(weight * (mean_cost(one, other, shape) - mean_cost(other, one, shape)) / 2)
    fitted = np.linalg.lstsq(np.array(rows), np.array(costs))[0] if rows else np.zeros(1)
    energy = host.energy
    if crystalline is not None:
        # How a potential shares energy among unlike atoms is arbitrary, and cancels only at the cell's own composition.
        engine.load(host.lattice, host.positions, host.species)
        shares, counts = engine.atom_energies(), np.bincount(host.species, minlength=len(counts))
        energy = sum(counts[element] * shares[eligible == element].mean() for element in present)
    potentials = np.full(len(counts), np.nan)
    potentials[present] = fitted + (energy - counts[present] @ fitted) / counts[present].sum()
    return potentials


def _cost(engine: Engine, host: Host, batch: np.ndarray, new: int, tolerance: float) -> float | None:
    """The energy of replacing each of these atoms, or None if the host rearranges."""
    species = host.species.copy()
    species[batch] = new
    engine.substitute(species)
    minimum = relax(engine, host.positions, host.springs.solver(), 4 * tolerance)
    if minimum is None or np.abs(minimum.positions - host.positions).max() > 0.2 * host.spacing:
        return None
    return (minimum.energy - host.energy) / len(batch)
