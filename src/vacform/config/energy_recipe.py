"""The tables of a recipe for lattice energies. docs/reference/lattice-energies.md explains the keys."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from vacform.config.recipe import PotentialTable, RecipeTable, Repeat

AtomicVolume = Annotated[float, Meta(ge=4, le=150)]  # Å³
_FileStem = Annotated[
    str, Meta(pattern=r"\A\w[-\w]{0,60}\Z", description="letters, digits and hyphens, since it names a file")
]


class CalculatorTable(Struct, frozen=True, kw_only=True):
    """`[calculator]`: an ASE calculator and its keyword arguments."""

    name: str
    arguments: dict[str, Any] = {}
    credit: str | None = None


class EnergyCrystalTable(Struct, frozen=True, kw_only=True):
    """`[crystal]`."""

    lattice: Literal["bcc", "fcc"]
    volumes: dict[str, Any]


class EnergyRecipeTable(RecipeTable, frozen=True, kw_only=True):
    """The top level of the recipe."""

    potential: PotentialTable | None = None
    calculator: CalculatorTable | None = None
    crystal: EnergyCrystalTable
    force_tolerance: Annotated[float, Meta(ge=1e-5, le=1)] = 0.005


class EnergyGroupTable(Struct, frozen=True, kw_only=True):
    """`[[cells]]`: cells that are drawn from one distribution."""

    name: _FileStem = "train"  # groups with the same name share an output file
    count: Annotated[int, Meta(ge=1, le=100_000)]
    repeat: Repeat = (2, 2, 2)  # conventional cells in the relaxed cell
    tile: Repeat = (1, 1, 1)  # copies of the relaxed cell in the stored cell
    components: int | None = None  # elements per cell; by default, as many as fit
    lowest_of: Annotated[int, Meta(ge=1, le=10_000)] = 1  # shuffles, of which a pair model selects the lowest in energy
