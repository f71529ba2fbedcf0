"""The records of a data set. A cell is one arrangement of species; it has states, and each state has frames."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

# These values are stored in shards and manifests.
RELAXED, IDEAL, THERMAL = 0, 1, 2  # kinds of frame
VACANCIES, BARRIERS = "vacancies", "barriers"  # kinds of label

_UNKNOWN: Any = None  # the default of a per-atom field, replaced by an array of NaN


class DropReason(StrEnum):
    """Why the labeller dropped an item. The values are keys in shards and model metadata, and must not change."""

    UNSTABLE_CELL = "unstable cells"
    HEALED_DEFECT = "cells whose defect healed"
    NO_CRYSTAL = "cells with too few crystalline atoms"
    UNSTABLE_STRAIN = "unstable strains"
    STRAIN_OF_FINITE_BODY = "strains of a wire or a particle"
    STRAIN_RELAXED_BY_SURFACE = "strains that a free surface undid"
    THERMAL_FRAME_REARRANGED = "thermal frames that rearranged"
    UNLABELLED_FRAME = "frames without a label"
    VACANCY_MOVED = "labels whose vacancy left its site"
    NOT_CONVERGED = "labels not converged"
    HOST_REARRANGED = "labels whose host rearranged"
    DROPPED_AT_ZERO_PRESSURE = "labels lost at zero pressure"
    NO_CHEMICAL_POTENTIAL = "labels of an element that no crystalline atom has"
    OUTSIDE_TEACHER_DOMAIN = "labels that the model did not answer"
    UNSTABLE_END_STATE = "hops from or to a vacancy that does not stay on its site"
    COLLECTIVE_HOP = "hops that move a second atom, or slide into another vacancy"
    BAND_NOT_CONVERGED = "hops whose band did not converge"


@dataclass(frozen=True)
class Frame:
    """One set of positions, which has the labels of its state."""

    positions: np.ndarray  # [atoms, 3], Å
    kind: int = RELAXED
    temperature_K: float = 0.0

    @property
    def variant(self) -> str:
        """`relaxed`, `ideal`, or a temperature such as `300 K`."""
        return {RELAXED: "relaxed", IDEAL: "ideal"}.get(self.kind, f"{self.temperature_K:g} K")


@dataclass(frozen=True)
class State:
    """A cell at one deformation, with its labels. Unknown and unlabelled values are NaN."""

    species: np.ndarray  # [atoms], indices into the data set's elements
    lattice: np.ndarray  # [3, 3], the cell matrix with the vectors as rows, Å; periodic along all three
    deformation: np.ndarray  # [3, 3], the deformation gradient F from the zero-pressure cell
    pressure_GPa: float  # static, positive in compression
    chemical_potentials: np.ndarray  # [elements], eV
    energy: np.ndarray  # [atoms], eV
    volume: np.ndarray  # [atoms], Å³
    enthalpy: np.ndarray  # [atoms], eV, at `pressure_GPa`; a cell without a zero-pressure reference has no energy
    # The remaining fields are optional in shards, and default to NaN.
    atomic_volume: float = np.nan  # Å³, of the crystal that has `chemical_potentials` and `pressure_GPa`
    removal_energy: np.ndarray = _UNKNOWN  # [atoms], eV, at fixed cell; the only label that an unstable site can have
    stability: np.ndarray = _UNKNOWN  # [atoms], 1 if the vacancy stayed and the host did not rearrange, else 0
    structure_type: np.ndarray = _UNKNOWN  # [atoms], of the relaxed frame: 0 other, 1 FCC, 2 HCP, 3 BCC

    def __post_init__(self) -> None:
        for name in ("removal_energy", "stability", "structure_type"):
            if getattr(self, name) is _UNKNOWN:
                object.__setattr__(self, name, np.full(len(self.species), np.nan, np.float32))

    def mask_labels(self, is_masked: np.ndarray) -> State:
        """Return the state without the labels of these atoms."""
        names = ("energy", "volume", "enthalpy", "removal_energy", "stability", "structure_type")
        labels: dict[str, Any] = {name: np.where(is_masked, np.nan, getattr(self, name)) for name in names}
        return replace(self, **labels)

    def has_same_labels(self, other: State | None) -> bool:
        """Return whether `other` has the same cell matrix and the same energies of each kind."""
        return (
            other is not None
            and np.array_equal(self.lattice, other.lattice)
            and np.array_equal(self.energy, other.energy, equal_nan=True)
            and np.array_equal(self.enthalpy, other.enthalpy, equal_nan=True)
            and np.array_equal(self.removal_energy, other.removal_energy, equal_nan=True)
        )

    @property
    def labelled(self) -> np.ndarray:
        """The mask of the atoms that have an energy or an enthalpy."""
        return np.asarray(np.isfinite(self.energy) | np.isfinite(self.enthalpy))

    @property
    def has_any_label(self) -> np.ndarray:
        """The mask of the atoms that are `labelled` or have a stability, as unstable sites do."""
        return np.asarray(self.labelled | np.isfinite(self.stability))


@dataclass(frozen=True)
class Sample:
    """One frame with the state that labels it."""

    state: State
    frame: Frame


@dataclass(frozen=True)
class Hops:
    """The barrier labels of one cell, which is a block of conventional cubes with an atom on every site."""

    species: np.ndarray  # [sites], indices into the data set's elements
    offsets: np.ndarray  # [sites, 3], site coordinates in half edges of the cube
    periods: np.ndarray  # [3], the cell's size in half edges

    cube: np.ndarray  # [states, 3, 3], the strained cube's edges as rows, Å; the first state is at zero pressure
    deformation: np.ndarray  # [states, 3, 3], the deformation gradient F from the zero-pressure cell
    positions: np.ndarray  # [states, sites, 3], relaxed with no vacancy, Å

    state: np.ndarray  # [hops], state indices
    vacancies: np.ndarray  # [hops, 8], the vacant sites, padded with -1; the atom jumps to the first
    jumper: np.ndarray  # [hops], the initial site of the jumping atom
    barrier: np.ndarray  # [hops], eV
    energy_change: np.ndarray  # [hops], eV
