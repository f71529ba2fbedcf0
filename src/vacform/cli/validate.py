"""`vacform validate`."""

from pathlib import Path
from typing import Any

import click

from vacform.cli.options import INPUT_FILE, ListCommand, add_quiet_option, add_seed_option
from vacform.support.files import get_base_name, lock_directory
from vacform.support.mpi import get_world_communicator, run_collective
lazy from vacform.labelling import validate


@click.command(cls=ListCommand)
@click.argument("model")
@click.argument("frames", nargs=-1, required=True, type=INPUT_FILE)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="A directory for metrics.csv, sites.csv and parity.png.  [default: runs/NAME/validation]",
)
@click.option("-e", "--elements", "types", multiple=True, metavar="E1 E2 ...", help="One for each atom type.")
@click.option("--sites", type=click.IntRange(min=1), default=200, show_default=True, help="Sites per frame.")
@click.option("--every", type=click.IntRange(min=1), default=1, show_default=True, help="Use every Nth frame.")
@click.option(
    "--periodic",
    type=click.Choice(["xyz", "xy", "xz", "yz", "x", "y", "z", "none"], case_sensitive=False),
    help="The periodic cell vectors. Default: the file's, or xyz if the format has none.",
)
@click.option("--pair-style", metavar="TEXT", help="The arguments of LAMMPS's pair_style.  [default: the model's]")
@click.option(
    "--pair-coeff",
    metavar="TEXT",
    help="Those of its pair_coeff, ending in the elements. A semicolon separates commands.  [default: the model's]",
)
@add_seed_option
@add_quiet_option
def command(
    model: str,
    frames: tuple[Path, ...],
    output: Path | None,
    types: tuple[str, ...],
    periodic: str | None,
    pair_coeff: str | None,
    quiet: bool,
    **options: Any,
) -> None:
    """Compare MODEL with direct relaxations of random sites in FRAMES, by structure type.

    The frames may be of any size and temperature. The potential must be the one that the model was trained on; its
    files are searched in the working directory and LAMMPS_POTENTIALS. `mpirun` or `srun` shares the sites among ranks.
    """
    output, comm = output or Path("runs", get_base_name(frames[0]), "validation"), get_world_communicator()
    with lock_directory(output, comm):
        report = validate(
            model,
            frames,
            types=types or None,
            pbc=periodic and [axis in periodic for axis in "xyz"],
            pair_coeff=pair_coeff and pair_coeff.split(";"),
            comm=comm,
            progress=not quiet,
            **options,
        )
        if comm.rank == 0:
            click.echo(report.format_text())
        run_collective(comm, lambda: report.write_files(output) if comm.rank == 0 else None)
    if comm.rank == 0:
        click.echo(f"\nWrote metrics.csv, sites.csv and parity.png to {output}")
