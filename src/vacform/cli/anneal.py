"""`vacform energy anneal`: chemical order by swap Monte Carlo."""

from collections import deque
from pathlib import Path

import click
lazy import numpy as np

from vacform.cli.options import INPUT_FILE, ListCommand, add_quiet_option, add_seed_option
from vacform.errors import VacformError
lazy from vacform.energy.annealing import build_random_cell, parse_composition
lazy from vacform.energy.annealing_run import anneal_to_directory, get_type_order
lazy from vacform.inference.registry import load_energy_model
lazy from vacform.structures import read_frames
lazy from vacform.support.tables import format_table


@click.command(cls=ListCommand)
@click.argument("structure", required=False, type=INPUT_FILE)
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), default="annealed", show_default=True)
@click.option("-m", "--model", default="MoNbTaW-energy", show_default=True, help="A bundled model's name, or a file.")
@click.option("-e", "--elements", multiple=True, metavar="E1 E2 ...", help="One per atom type of STRUCTURE, if needed.")
@click.option("--repeat", type=click.IntRange(1), help="Without STRUCTURE: cubic cells per axis.  [default: 8]")
@click.option("--composition", help="Without STRUCTURE: a formula, such as Mo2NbTa.  [default: equiatomic]")
@click.option(
    "-T",
    "--temperatures",
    type=float,
    multiple=True,
    metavar="K ...",
    help="The temperatures, in order.  [default: 3000 down to 200, in 24 steps of equal ratio]",
)
@click.option(
    "--sweeps", type=click.IntRange(1), default=300, show_default=True, help="Trials per atom and temperature."
)
@add_seed_option
@add_quiet_option
def anneal(
    structure: Path | None,
    output: Path,
    model: str,
    elements: tuple[str, ...],
    repeat: int | None,
    composition: str | None,
    temperatures: tuple[float, ...],
    sweeps: int,
    seed: int,
    quiet: bool,
) -> None:
    """Cool the last frame of STRUCTURE, or a random cell, by swap Monte Carlo.

    The output directory gets each temperature's cell as extxyz and as LAMMPS data, a table and a plot. The same command
    resumes an interrupted run.
    """
    if structure and (repeat or composition):
        raise VacformError("--repeat and --composition build a random cell: omit them, or omit STRUCTURE")
    if elements and not structure:
        raise VacformError("--elements names the atom types of a STRUCTURE; for a random cell, use --composition")
    energy_model = load_energy_model(model)
    if structure:
        (atoms,) = deque(read_frames(structure, elements), maxlen=1)
    else:
        amounts = parse_composition(composition or "", energy_model.elements)
        atoms = build_random_cell(energy_model, [repeat or 8] * 3, amounts, seed)
    temperatures_K = temperatures or np.geomspace(3000, 200, 25).round().tolist()
    rows = anneal_to_directory(
        energy_model, atoms, temperatures_K, output, sweeps=sweeps, seed=seed, elements=elements, progress=not quiet
    )
    types = get_type_order(atoms, elements)
    click.echo(f"{format_table(rows)}\n\nThe cells, the table and the plot are in {output}")
    click.echo(f"The cells are {atoms.get_chemical_formula()}, and the data files' atom types are {' '.join(types)}")
