"""Swap Monte Carlo over a series of temperatures."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import ceil, prod
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.data import atomic_numbers

from vacform.crystal.order import compute_warren_cowley, count_pairs
from vacform.crystal.prototypes import PROTOTYPES
from vacform.errors import VacformError
from vacform.inference.lattice_energy import LatticeEnergyModel

MAX_ATOM_COUNT = 20_000_000
_BLOCK_COUNT, _EQUILIBRATION_BLOCK_COUNT = 30, 10  # at each temperature
_MAX_BATCH_TRIALS = 100_000  # so that Ctrl-C is handled within a second or two


@dataclass(frozen=True, eq=False)
class Stage:
    """The averages at one temperature, and the final configuration.

    Attributes:
        temperature_K: The temperature.
        energy: The mean energy, in eV per atom.
        heat_capacity: The configurational heat capacity, in Boltzmann constants per atom.
        acceptance: The fraction of trial swaps that were accepted.
        order: The first-neighbour Warren-Cowley parameter by element pair, with keys such as "Mo-Ta".
        atoms: The final configuration.
    """

    temperature_K: float
    energy: float
    heat_capacity: float
    acceptance: float
    order: dict[str, float]
    atoms: Atoms

    def to_row(self) -> dict[str, float]:
        """Return the averages by their column names in `anneal.csv`."""
        names = {"temperature_K": self.temperature_K, "energy_eV_per_atom": self.energy}
        return names | {"heat_capacity_kB": self.heat_capacity, "acceptance": self.acceptance} | self.order


def parse_composition(formula: str, elements: Sequence[str]) -> dict[str, float]:
    """Return the amount of each element in `formula`. `elements` match in any letter case, the longest symbol first."""
    symbols = "|".join(sorted(elements, key=len, reverse=True))
    terms = re.findall(rf"((?i:{symbols})|[A-Z][a-z]?)(\d*\.?\d+)?", formula)
    if "".join(symbol + amount for symbol, amount in terms) != formula:
        raise VacformError(f"--composition must be a formula, such as MoTa or Mo0.3Nb0.2Ta0.5, got {formula!r}")
    amounts: dict[str, float] = {}
    for symbol, amount in terms:
        amounts[symbol.capitalize()] = amounts.get(symbol.capitalize(), 0) + float(amount or 1)
    return amounts


def build_random_cell(
    model: LatticeEnergyModel, repeat: Sequence[int], composition: Mapping[str, float], seed: int
) -> Atoms:
    """Build a random alloy of `repeat` cubic cells on the model's lattice, at the model's volume for its composition.

    `composition` has the relative amount of each element. If it is empty, the alloy is equiatomic.
    """
    if unknown := composition.keys() - set(model.elements):
        raise VacformError(f"{min(unknown)} is not in {model.name}, whose elements are {', '.join(model.elements)}")
    prototype = PROTOTYPES[model.lattice]
    atom_count = len(prototype.build(1.0, (1, 1, 1))) * prod(repeat)
    if atom_count > MAX_ATOM_COUNT:
        raise VacformError(f"the cell would have {atom_count} atoms, but the limit is {MAX_ATOM_COUNT}: reduce repeat")
    amounts = np.array([composition.get(element, 0.0) if composition else 1.0 for element in model.elements])
    if not (np.isfinite(amounts).all() and amounts.min() >= 0 and amounts.sum() > 0):
        raise VacformError(f"composition must have non-negative amounts with a positive sum, got {dict(composition)}")
    cumulative_counts = np.rint(atom_count * np.cumsum(amounts) / amounts.sum()).astype(int)
    counts = np.diff(cumulative_counts, prepend=0)
    if composition and (omitted := np.flatnonzero((amounts > 0) & (counts == 0))).size:
        raise VacformError(
            f"the fraction of {model.elements[omitted[0]]} rounds to none of the cell's {atom_count} atoms: increase "
            "repeat"
        )
    species = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(counts)), counts))
    atoms = prototype.build(np.cbrt(model.volumes[species].mean() / prototype.atomic_volume), tuple(repeat))
    atoms.numbers = np.array([atomic_numbers[element] for element in model.elements])[species]
    return atoms


class Annealer:
    """An annealing run that advances in short batches of trials, between which its state can be saved.

    Each batch has its own random stream, so the results do not depend on where a run was interrupted.
    """

    def __init__(
        self, model: LatticeEnergyModel, atoms: Atoms, temperatures_K: Sequence[float], sweeps: int, seed: int
    ) -> None:
        if not all(1e-3 <= temperature <= 1e6 for temperature in temperatures_K) or sweeps < 1 or seed < 0:
            raise VacformError(
                "annealing needs temperatures from 0.001 to 1e6 K, at least one sweep, and a seed of 0 or more; got "
                f"temperatures_K={list(map(float, temperatures_K))}, sweeps={sweeps}, seed={seed}"
            )
        self._model, self._cell_matrix, self._temperatures_K, self._seed = model, atoms.cell, temperatures_K, seed
        self.cell = model.validate_cell(atoms, only_swaps=True)
        self._decoration = model.create_decoration(self.cell)
        self._numbers = np.array([atomic_numbers[element] for element in model.elements])
        self._reference_energy = float(model.references[self._decoration.get_species()].sum())
        trials_per_block = sweeps * len(self.cell) / _BLOCK_COUNT
        self._batches_per_block = ceil(trials_per_block / _MAX_BATCH_TRIALS)
        self._trials_per_batch = ceil(trials_per_block / self._batches_per_block)
        self._batches_per_stage = _BLOCK_COUNT * self._batches_per_block
        self._start_stage(0)

    def run_stages(self, after_batch: Callable[[], None] = lambda: None) -> Iterator[Stage]:
        """Yield the remaining stages. `stage_index` advances only when the caller requests the next one."""
        while self.stage_index < len(self._temperatures_K):
            temperature_K = self._temperatures_K[self.stage_index]
            while self._batch_index < self._batches_per_stage:
                self._run_batch(temperature_K)
                after_batch()
            yield self._summarise_stage(temperature_K)
            self._start_stage(self.stage_index + 1)

    def get_state(self) -> dict[str, Any]:
        """Return the state for `restore_state`. Its keys are part of the checkpoint format."""
        return {
            "stage_index": self.stage_index,
            "batch_index": self._batch_index,
            "samples": np.reshape(self._samples, (-1, 3)),
            "pair_counts": self._pair_counts,
            "species": self._decoration.get_species(),
            "sorted_sites": self._decoration.get_sorted_sites(),
            "energy": self._decoration.get_energy(),
        }

    def restore_state(self, state: Mapping[str, Any]) -> None:
        """Continue from the `get_state` of a run with the same arguments."""
        self._decoration = self._model.create_decoration(replace(self.cell, numbers=self._numbers[state["species"]]))
        self._decoration.restore(state["sorted_sites"], float(state["energy"]))
        self.stage_index, self._batch_index = int(state["stage_index"]), int(state["batch_index"])
        self._samples, self._pair_counts = list(state["samples"]), state["pair_counts"]

    def _start_stage(self, stage_index: int) -> None:
        self.stage_index, self._batch_index = stage_index, 0
        self._samples = []  # each batch's mean energy, variance and acceptance
        self._pair_counts = np.zeros((len(self._numbers),) * 2, np.int64)

    def _run_batch(self, temperature_K: float) -> None:
        stream = self.stage_index * self._batches_per_stage + self._batch_index
        sample = self._decoration.swap(self._trials_per_batch, units.kB * temperature_K, self._seed, stream)
        self._batch_index += 1
        if self._batch_index > _EQUILIBRATION_BLOCK_COUNT * self._batches_per_block:
            self._samples.append(sample)
            if self._batch_index % self._batches_per_block == 0:
                species = self._decoration.get_species()
                self._pair_counts += count_pairs(self.cell.mapping.grid, species, len(self._numbers))

    def _summarise_stage(self, temperature_K: float) -> Stage:
        energies, variances, acceptances = np.transpose(self._samples)
        order, elements = compute_warren_cowley(self._pair_counts), self._model.elements
        species, sites = self._decoration.get_species(), self.cell.mapping.site_of_atom
        return Stage(
            float(temperature_K),
            float(energies.mean() + self._reference_energy) / len(sites),
            float(variances.mean() + energies.var()) / (units.kB * temperature_K) ** 2 / len(sites),
            float(acceptances.mean()),
            {
                f"{elements[first]}-{elements[second]}": float(order[first, second])
                for first, second in combinations(np.unique(species), 2)
            },
            Atoms(
                numbers=self._numbers[species[sites]],
                positions=self.cell.mapping.get_positions(sites),
                cell=self._cell_matrix,
                pbc=True,
                info={
                    "temperature_K": temperature_K,
                    "lattice_energy": self._decoration.get_energy() + self._reference_energy,
                },
            ),
        )


def anneal(
    model: LatticeEnergyModel, atoms: Atoms, temperatures_K: Sequence[float], sweeps: int = 300, seed: int = 1
) -> Iterator[Stage]:
    """Run swap Monte Carlo at each temperature in sequence.

    Args:
        model: The lattice-energy model.
        atoms: The initial cell.
        temperatures_K: The temperatures, each from 0.001 to 1e6 K.
        sweeps: Trial swaps per atom at each temperature. Averages cover the last two thirds.
        seed: The random seed.

    Yields:
        Each temperature's averages and final cell, which has the ideal sites, atom order and box of `atoms`.
    """
    yield from Annealer(model, atoms, temperatures_K, sweeps, seed).run_stages()
