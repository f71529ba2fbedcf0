"""Models of the relaxed energy of a decorated lattice."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from ase import Atoms

from vacform import _core
from vacform.crystal.decoration import DecoratedCell
from vacform.errors import VacformError, create_missing_extra_error
from vacform.inference.base import NativeModel
from vacform.inference.metadata import LatticeEnergyMetadata, parse_metadata
lazy from vacform.networks.crysfracgnn import CrysFracGNN, build_graph, restore_network

DEFAULT_MODEL = "MoNbTaW-energy"
_LENGTH_TOLERANCE, _FRACTION_TOLERANCE = 0.1, 0.05


class LatticeEnergyModel(NativeModel):
    """A lattice-energy model of the architecture "local" or "crysfracgnn", as returned by `vacform.load`."""

    kind = "lattice-energy model"

    def __init__(self, path: Path, core: _core.Model | None = None) -> None:
        super().__init__(path, core)
        metadata, domain = self.metadata, self.metadata.domain
        self.lattice = metadata.structure_type
        try:
            self.references, self.volumes, self._fraction_ranges = (
                np.array([table[element] for element in self.elements], dtype=float)
                for table in (metadata.reference_energies, metadata.volumes, domain.fraction_ranges)
            )
            self._constraints = np.array(domain.composition_constraints, float).reshape(-1, len(self.elements))
        except (KeyError, ValueError) as error:
            raise VacformError(
                f"the metadata of {path} is invalid: its tables need one entry for each element ({error!r})"
            ) from error
        self._native = _core.LocalModel(self.core) if self.architecture == "local" else None

    @cached_property
    def metadata(self) -> LatticeEnergyMetadata:
        return parse_metadata(self.card, LatticeEnergyMetadata, self.path)

    def energy(self, atoms: Atoms) -> float:
        """Return the energy of this decoration after a relaxation of its positions and cell, in eV."""
        return float(self.predict_energies([self.validate_cell(atoms)])[0])

    def site_energies(self, atoms: Atoms) -> np.ndarray:
        """Return each atom's contribution to `energy`, in eV. It requires the architecture "local"."""
        cell = self.validate_cell(atoms)
        residuals = self.create_decoration(cell).compute_site_energies()
        return (residuals + self.references[self.get_species(cell.numbers)])[cell.mapping.site_of_atom]

    def predict_energies(self, cells: Sequence[DecoratedCell]) -> np.ndarray:
        """Return each cell's energy in eV, for measuring errors. Unlike `energy`, it accepts any composition."""
        if self._native:
            residuals = np.array([self.create_decoration(cell).get_energy() for cell in cells])
        else:
            network = self._network
            graphs = [build_graph(cell, self._validate_species(cell), len(self.elements)) for cell in cells]
            residuals = network.predict(graphs) * self.card["network"]["scale"] * [len(cell) for cell in cells]
        return residuals + [self.references[self.get_species(cell.numbers)].sum() for cell in cells]

    def create_decoration(self, cell: DecoratedCell) -> _core.Decoration:
        """Return the cell's state in the core, whose energies exclude `references`."""
        if self._native is None:
            raise VacformError(
                f"{self.name} is a CrysFracGNN, which has no site energies and no local updates: train --arch local"
            )
        return _core.Decoration(self._native, cell.mapping.grid, self._validate_species(cell))

    def _validate_species(self, cell: DecoratedCell) -> np.ndarray:
        """Return each site's species, after checking the cell's structure type, elements and volume."""
        if cell.mapping.lattice != self.lattice:
            raise VacformError(f"{cell.name} is {cell.mapping.lattice}, and {self.name} is for {self.lattice}")
        try:
            species = self.get_species(cell.numbers)
        except VacformError as error:
            raise VacformError(f"{cell.name}: {error}") from error
        if species.min() < 0:
            raise VacformError(f"{cell.name} has dummy atoms, and every site needs one of {', '.join(self.elements)}")
        fractions = np.bincount(species, minlength=len(self.elements)) / len(species)
        stretch = np.cbrt(cell.volume / len(cell) / (fractions @ self.volumes))
        if abs(stretch - 1) > _LENGTH_TOLERANCE:
            raise VacformError(
                f"{cell.name} has {stretch:.2f} times the lattice constant that {self.name} expects for this "
                f"composition, and the tolerance is {_LENGTH_TOLERANCE:.0%}: check that its lengths are in Å"
            )
        return species.astype(np.uint8)

    def validate_cell(self, atoms: Atoms, *, only_swaps: bool = False) -> DecoratedCell:
        """Return the decoration of `atoms`. Raise VacformError if its composition is outside the domain.

        Training cells of a single composition leave the reference energies undetermined. These cancel in a swap, so
        `only_swaps` accepts a composition within _FRACTION_TOLERANCE of the training cells'.
        """
        cell = DecoratedCell.from_atoms(atoms, self.lattice)
        fractions = np.bincount(self._validate_species(cell), minlength=len(self.elements)) / len(cell)
        remedy = "Train on such compositions too; `vacform info` shows the domain"
        present = {element for element, fraction in zip(self.elements, fractions, strict=True) if fraction}
        for element, fraction, (low, high) in zip(self.elements, fractions, self._fraction_ranges, strict=True):
            if not low - _FRACTION_TOLERANCE <= fraction <= high + _FRACTION_TOLERANCE:
                raise VacformError(
                    f"the structure has {fraction:.1%} {element}, and {self.name} was trained on {low:.1%} to "
                    f"{high:.1%}. {remedy}"
                )
        domain = self.metadata.domain
        for pair in (set(name.split("-")) for name in domain.unmixed_pairs):
            if pair <= present:
                raise VacformError(
                    f"the structure has both {' and '.join(sorted(pair))}, which no training cell of {self.name} "
                    f"had. {remedy}"
                )
        if np.linalg.norm(self._constraints @ fractions) > (_FRACTION_TOLERANCE if only_swaps else 1e-6):
            raise VacformError(
                f"the training cells of {self.name} all had some elements in one fixed ratio, and "
                f"{atoms.get_chemical_formula()} has another, whose energy they do not determine. {remedy}"
            )
        if len(present) > domain.max_element_count:
            warnings.warn(
                f"{self.name} was trained on each pair of these elements, but no training cell had more than "
                f"{domain.max_element_count} at once, so its stated errors do not apply",
                stacklevel=1,
            )
        return cell

    @cached_property
    def _network(self) -> CrysFracGNN:
        try:
            return restore_network(self.card, self.tensors())
        except ImportError as error:
            raise create_missing_extra_error("CrysFracGNN needs torch", "train", error) from error
