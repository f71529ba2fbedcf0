"""Typed, read-only views of a model's metadata. docs/reference/model-format.md defines the stored keys.

Unknown keys are ignored, and `Model.card` has them. A renamed field is mapped to its stored key explicitly.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, field

from vacform.errors import VacformError

type Interval = tuple[float, float]
"""The minimum and the maximum."""


class Potential(Struct, frozen=True):
    """The `[potential]` table of a recipe."""

    pair_style: str = ""
    pair_coeff: str = ""
    credit: str = ""


class RecipeMetadata(Struct, frozen=True):
    """The recipe of a data set. Imported labels have no potential."""

    potential: Potential | None = None


class LabelSource(Struct, frozen=True):
    """The recipe of one data set, and the SHA-256 of each file that it read."""

    recipe: RecipeMetadata = RecipeMetadata()
    sha256: dict[str, str] = {}

    @property
    def potential_files(self) -> list[str]:
        """The names of the files in the potential's arguments."""
        potential = self.recipe.potential or Potential()
        return [name for name in self.sha256 if name in f"{potential.pair_style} {potential.pair_coeff}"]


class Provenance(LabelSource, frozen=True):
    """How a model was made. A lattice-energy model has one source, stored at this level and not in `data`."""

    data: tuple[LabelSource, ...] = ()
    training: dict[str, Any] = {}
    validation_mae: float | None = None
    validation_rmse: float | None = None

    @property
    def sources(self) -> tuple[LabelSource, ...]:
        """The sources of the training labels, for any kind of model."""
        return self.data or (self,)


class Metadata(Struct, frozen=True, kw_only=True):
    """The metadata that every kind of model has."""

    name: str
    architecture: str
    elements: tuple[str, ...]
    provenance: Provenance = Provenance()

    def describe_potential(self) -> str | None:
        """Return one line that names and cites the potentials of the training labels, or None if there is none."""
        descriptions = []
        for source in self.provenance.sources:
            if potential := source.recipe.potential:
                citation = potential.credit.partition(";")[0]
                text = " ".join(
                    filter(None, [potential.pair_style, *source.potential_files, citation and f"({citation})"])
                )
                descriptions.append("".join(character if character.isprintable() else " " for character in text))
        return "; ".join(dict.fromkeys(descriptions)) or None


class VacancyDomain(Struct, frozen=True):
    """The ranges of a vacancy model's labelled data. `spacing` is the nearest-neighbour distance, in Å."""

    structure_type: str | None = field(default=None, name="lattice")
    spacing: float | None = None
    spacing_range: Interval | None = None
    stretch_range: Interval | None = None
    pressure_GPa_range: Interval | None = None
    temperature_K_range: Interval | None = None
    fraction_ranges: dict[str, Interval] = {}
    has_defects: bool = field(default=False, name="defects")


class SiteErrors(Struct, frozen=True):
    """A vacancy model's errors on a group of sites, in eV and Å³. An error is None if no site has that label."""

    site_count: int = field(default=0, name="sites")
    answered_fraction: float | None = field(default=None, name="answered")
    energy_mae: float | None = field(default=None, name="energy MAE")
    energy_rmse: float | None = field(default=None, name="energy RMSE")
    volume_mae: float | None = field(default=None, name="volume MAE")
    enthalpy_mae: float | None = field(default=None, name="enthalpy MAE")


class VacancyTestErrors(Struct, frozen=True):
    """Errors on held-out cells, by kind of positions: "relaxed", "ideal", "300 K" and so on."""

    cell_count: int = field(default=0, name="cells")
    by_positions: dict[str, SiteErrors] = field(default={}, name="by positions")


class VacancyMetadata(Metadata, frozen=True, kw_only=True):
    """The metadata of a vacancy formation model."""

    domain: VacancyDomain = VacancyDomain()
    test_errors: VacancyTestErrors = VacancyTestErrors()


class BarrierDomain(Struct, frozen=True):
    """The ranges of a barrier model's labelled data. Lengths are in Å."""

    lattice_constant_range: Interval = field(name="lattice_constant")
    max_distortion: float = field(name="distortion")
    max_cluster_size: int = field(name="largest_cluster")
    fraction_ranges: dict[str, Interval] = {}


class HopErrors(Struct, frozen=True):
    """A barrier model's errors on a group of hops, in eV."""

    hop_count: int = field(default=0, name="hops")
    barrier_mae: float | None = field(default=None, name="barrier MAE")
    barrier_rmse: float | None = field(default=None, name="barrier RMSE")
    energy_change_mae: float | None = field(default=None, name="energy change MAE")


class BarrierTestErrors(Struct, frozen=True):
    """Errors on held-out cells."""

    cell_count: int = field(default=0, name="cells")
    overall: HopErrors = field(default=HopErrors(), name="all")


class BarrierMetadata(Metadata, frozen=True, kw_only=True):
    """The metadata of a barrier model."""

    structure_type: str = field(name="lattice")
    lattice_constant: float
    domain: BarrierDomain
    test_errors: BarrierTestErrors = BarrierTestErrors()


class LatticeEnergyDomain(Struct, frozen=True):
    """The compositions and sizes of a lattice-energy model's training cells."""

    fraction_ranges: dict[str, Interval]
    max_element_count: int = field(name="most_elements")
    atom_count_range: tuple[int, int] | None = field(default=None, name="training_atoms")
    unmixed_pairs: tuple[str, ...] = ()
    """Pairs of elements, such as "Mo-W", that no cell contains together."""
    composition_constraints: tuple[tuple[float, ...], ...] = field(default=(), name="unvaried")
    """Vectors whose dot product with the element fractions is 0 in every cell."""


class CellErrors(Struct, frozen=True):
    """A lattice-energy model's errors on a set of cells, in meV per atom."""

    cell_count: int = field(default=0, name="cells")
    mae: float | None = field(default=None, name="MAE")
    rmse: float | None = field(default=None, name="RMSE")


class LatticeEnergyMetadata(Metadata, frozen=True, kw_only=True):
    """The metadata of a lattice-energy model. Energies (eV) and volumes (Å³) are per atom."""

    structure_type: str = field(name="lattice")
    reference_energies: dict[str, float] = field(name="references")
    volumes: dict[str, float]
    domain: LatticeEnergyDomain
    label_description: str = field(default="", name="labels")
    errors_meV: dict[str, CellErrors] = field(default={}, name="errors in meV/atom")


def parse_metadata[Kind: Metadata](card: Mapping[str, Any], metadata_type: type[Kind], source: object) -> Kind:
    """Convert a stored dictionary to `metadata_type`. `source` names the file in error messages.

    Optional entries are free-form in the file format, so one that does not match its type reads as its default.
    """
    with suppress(msgspec.ValidationError):
        return msgspec.convert(card, metadata_type, strict=False)
    entries = dict(card)
    for entry in msgspec.structs.fields(metadata_type):
        if not entry.required and entry.encode_name in entries:
            try:
                msgspec.convert(entries[entry.encode_name], entry.type, strict=False)
            except msgspec.ValidationError:
                del entries[entry.encode_name]
    try:
        return msgspec.convert(entries, metadata_type, strict=False)
    except msgspec.ValidationError as error:
        raise VacformError(f"the metadata of {source} is invalid: {error}") from error
