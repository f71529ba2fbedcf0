"""The input of the thermodynamics: one crystal's site energies under a known load, from labels or a model."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from numpy.typing import ArrayLike, NDArray

from vacform.crystal.structure_types import OTHER, STRUCTURE_NAMES, classify_structure_types
from vacform.dataset import DataSet, State
from vacform.errors import VacformError
from vacform.inference.sites import EV_PER_GPA_A3, Sites
from vacform.thermo.population import MIN_ANSWERED_FRACTION
from vacform.thermo.selection import index_groups

DECIMALS = 6  # strains are compared to this many decimal places
ALL = "all"  # the `element` or `group` of a row that covers all sites
# Sites scatter by 0.2 eV, so these counts fix the crystalline mean to 0.04 eV and to 0.001 eV.
MIN_REFERENCE_SITE_COUNT, MAX_REFERENCE_SITE_COUNT = 25, 50_000
_PER_SITE_FIELDS = ("numbers", "energy", "volume", "enthalpy", "pressure_GPa", "sigma", "stability", "group_indices")


@dataclass(frozen=True)
class Loading:
    """A classified deformation.

    Attributes:
        mode: "unknown", "none", "uniaxial", "shear", "hydrostatic" or "general".
        strain: The stretch minus one or, in shear, the engineering shear strain.
        volumetric_strain: det F - 1 (Eq. 7).
    """

    mode: str = "unknown"
    strain: float = math.nan
    volumetric_strain: float = math.nan

    @classmethod
    def from_deformation(cls, deformation: ArrayLike) -> Loading:
        """Classify the 3 x 3 deformation gradient `deformation`."""
        gradient = np.asarray(deformation, float)
        if not np.isfinite(gradient).all():
            return cls()
        change = np.round(gradient - np.eye(3), DECIMALS)
        volumetric = round(float(np.linalg.det(gradient)) - 1, DECIMALS) + 0.0
        if not change.any():
            return cls("none", 0.0, 0.0)
        if np.count_nonzero(change) == 1:
            return cls("uniaxial" if change.trace() else "shear", float(change.sum()), volumetric)
        if (change == change[0, 0] * np.eye(3)).all():
            return cls("hydrostatic", float(change[0, 0]), volumetric)
        return cls("general", math.nan, volumetric)


@dataclass(frozen=True)
class Crystal:
    """The per-site values of one cell. Unlabelled or unanswered sites are NaN.

    `crystal[mask]` selects sites, and keeps the entire cell's `crystalline_enthalpy`.

    Attributes:
        numbers: Atomic numbers.
        energy: Formation energies, in eV.
        volume: Formation volumes, in Å³.
        enthalpy: Formation enthalpies, energy + pressure x volume (Eq. 37), in eV.
        pressure_GPa: The pressure, positive in compression: a scalar, or one value per site.
        loading: The deformation.
        chemical_potentials: By element, in eV. Only labels have them.
        series: The material. Crystals of one series are averaged and fitted together.
        name: The crystal's name in tables and messages.
        is_sampled: Whether NaN marks sites that labelling did not select, rather than sites outside a model's domain.
        unanswered_reason: The model's explanation, if the entire crystal is outside one of its ranges.
        sigma: The model's error estimates, in eV, or None.
        stability: The probabilities that a vacancy stays on its site, or None.
        crystalline_enthalpy: The mean enthalpy of the crystalline sites, in eV, or NaN if they are too few.
        group_indices: Each site's index into `group_names`, or None.
        group_names: The groups that get their own rows in the tables.
    """

    numbers: NDArray
    energy: NDArray
    volume: NDArray
    enthalpy: NDArray
    pressure_GPa: float | NDArray
    loading: Loading = Loading()
    chemical_potentials: Mapping[str, float] = field(default_factory=dict)
    series: str = ""
    name: str = ""
    is_sampled: bool = False
    unanswered_reason: str = ""
    sigma: NDArray | None = None
    stability: NDArray | None = None
    crystalline_enthalpy: float = math.nan
    group_indices: NDArray | None = None
    group_names: tuple[str, ...] = ()

    def __getitem__(self, selection: ArrayLike | slice) -> Crystal:
        try:
            indices = np.atleast_1d(np.arange(len(self.numbers))[selection])  # type: ignore[index]
        except IndexError as error:
            raise VacformError(f"invalid selection from {len(self.numbers):,} sites: {error}") from error
        return self._take_sites(indices)

    @property
    def segregation_energy(self) -> NDArray:
        """`enthalpy` minus `crystalline_enthalpy`, in eV. Negative sites attract vacancies."""
        return np.asarray(self.enthalpy, float) - self.crystalline_enthalpy

    def get_values(self, name: str) -> NDArray:
        """Return the per-site attribute `name` in double precision, or NaN for each site if it is None."""
        values = getattr(self, name)
        return np.full(len(self.numbers), np.nan) if values is None else np.asarray(values, float)

    def group_by(self, labels: ArrayLike) -> Crystal:
        """Return the crystal with one group for each distinct value of `labels`, which has one value per site."""
        if np.shape(labels) != self.numbers.shape:
            raise VacformError(
                f"labels must have one value per site, shape {self.numbers.shape}, got {np.shape(labels)}"
            )
        indices, names = index_groups(np.asarray(labels))
        if ALL in names:
            raise VacformError(f"the label {ALL!r} is reserved for the rows of all sites: rename that group")
        return replace(self, group_indices=indices, group_names=names)

    def split_groups(self) -> Iterator[tuple[str, Crystal]]:
        """Yield the name and the sites of each group that has sites."""
        if self.group_indices is not None:
            order = np.argsort(self.group_indices, kind="stable")
            ends = np.cumsum(np.bincount(self.group_indices, minlength=len(self.group_names)))
            for name, indices in zip(self.group_names, np.split(order, ends), strict=False):
                if len(indices):
                    yield name, self._take_sites(indices)

    def _take_sites(self, indices: NDArray) -> Crystal:
        arrays = {name: getattr(self, name) for name in _PER_SITE_FIELDS}
        return replace(self, **{name: values[indices] for name, values in arrays.items() if np.ndim(values)})

    def has_concentration(self, min_answered_fraction: float = MIN_ANSWERED_FRACTION) -> bool:
        """Whether the sites with an enthalpy represent the crystal: a sample of labels, or enough answered sites."""
        is_known = ~np.isnan(self.enthalpy)
        return bool(is_known.any() and (self.is_sampled or is_known.mean() >= min_answered_fraction))

    @classmethod
    def predicted(
        cls,
        atoms: Atoms,
        sites: Sites,
        *,
        pressure_GPa: ArrayLike,
        loading: Loading | None = None,
        name: str = "",
        structure_types: ArrayLike | None = None,
    ) -> Crystal:
        """Create a crystal from a model's `sites` for `atoms`. Unanswered sites become NaN, regardless of `outside`.

        Pass the entire frame, and select sites afterwards. `structure_types`, as from `find_structure_types`, defines
        the crystalline sites. By default, a seeded sample of up to 50,000 atoms is classified.
        """
        for argument, values in (("sites", sites.answered), ("structure_types", structure_types)):
            if values is not None and np.shape(values) != (len(atoms),):
                raise VacformError(f"{argument} must have one entry per atom, {len(atoms):,}, got {np.shape(values)}")
        arrays = sites.energy, sites.volume, sites.enthalpy(pressure_GPa=pressure_GPa), sites.sigma
        energy, volume, enthalpy, sigma = np.where(sites.answered, arrays, np.nan)
        pressure = np.asarray(pressure_GPa, float)
        if pressure.ndim:  # the enthalpy may then have another reference than `sites.energy`
            energy = enthalpy - pressure * EV_PER_GPA_A3 * volume
        return cls(
            atoms.numbers,
            energy,
            volume,
            enthalpy,
            pressure if pressure.ndim else float(pressure),
            loading or Loading(),
            name=name,
            unanswered_reason=sites.unanswered_reason,
            sigma=sigma,
            stability=np.where(sites.answered, sites.stability, np.nan) if sites.has_removal_energy else None,
            crystalline_enthalpy=_compute_crystalline_enthalpy(atoms, enthalpy, structure_types),
        )

    @classmethod
    def from_state(cls, state: State, elements: Iterable[str], series: str = "") -> Crystal:
        """Create a crystal from a labelled `state` of a data set with these `elements`."""
        potentials = dict(zip(elements, state.chemical_potentials.tolist(), strict=True))
        numbers = np.array([atomic_numbers[symbol] for symbol in potentials])[state.species]
        loading = Loading.from_deformation(state.deformation)
        values = state.energy, state.volume, state.enthalpy
        return cls(numbers, *values, state.pressure_GPa, loading, potentials, series, is_sampled=True)


def _compute_crystalline_enthalpy(atoms: Atoms, enthalpy: NDArray, structure_types: ArrayLike | None) -> float:
    if structure_types is None:
        sample = np.sort(np.random.default_rng(0).permutation(len(atoms))[:MAX_REFERENCE_SITE_COUNT])
        types = classify_structure_types(atoms.positions, atoms.cell.array, atoms.pbc, sites=sample)
        values = enthalpy[sample[types != OTHER]]
    else:
        names = np.asarray(structure_types).astype(str)
        if not (is_valid := np.isin(names, STRUCTURE_NAMES)).all():
            raise VacformError(
                f"structure_types must be one of {', '.join(STRUCTURE_NAMES)}, got {str(names[~is_valid][0])!r}"
            )
        values = enthalpy[names != STRUCTURE_NAMES[OTHER]]
    known = values[~np.isnan(values)]
    min_count = max(min(MIN_REFERENCE_SITE_COUNT, len(atoms)), MIN_ANSWERED_FRACTION * len(values), 1)
    return float(known.mean()) if len(known) >= min_count else math.nan


def labelled_crystals(data: DataSet, cells: Iterable[tuple[int, int]] | None = None) -> Iterator[Crystal]:
    """Yield a crystal for each state of a data set, reading one cell at a time.

    Each group of the recipe is a series. A state that duplicates another's labels, as a thermal copy can, is skipped.

    Args:
        data: The labelled data set.
        cells: The (group, index) pairs to read. Default: all.
    """
    for cell in data.cells() if cells is None else cells:
        original = None
        for state in data.read_states(cell):
            if original is None or not _has_same_labels(state, original):
                original = state
                yield Crystal.from_state(state, data.elements, f"group {cell[0] + 1}")


def _has_same_labels(state: State, original: State) -> bool:
    labels, earlier = (np.stack([source.energy, source.enthalpy])[:, state.labelled] for source in (state, original))
    return np.array_equal(state.lattice, original.lattice) and np.array_equal(labels, earlier, equal_nan=True)
