"""`vacform kmc`: kinetic Monte Carlo of vacancy diffusion."""

from pathlib import Path
from typing import Any

import click
lazy from ase import Atoms

from vacform.cli.options import INPUT_FILE, ListCommand
from vacform.errors import VacformError
lazy from vacform.kmc import KineticMonteCarlo
lazy from vacform.structures import read_frames
lazy from vacform.support.files import get_base_name
lazy from vacform.support.mpi import get_launched_communicator, run_collective


def _parse_count(text: str) -> int:
    """Parse an integer, which may be in scientific notation (1e6)."""
    if not float(text).is_integer():
        raise ValueError(f"expected an integer, got {text}")
    return int(float(text))


def _parse_lattice_constant(text: str) -> float | str:
    try:
        return "model" if text.lower() == "model" else float(text)
    except ValueError:
        raise ValueError(f"expected 'model' or a length in Å, got {text!r}") from None


def _build_deformation(strain: tuple[float, ...]) -> list[list[float]] | None:
    if not strain:
        return None
    if len(strain) not in (3, 6):
        raise VacformError(f"--strain takes 3 values, XX YY ZZ, or 6 with YZ XZ XY, got {len(strain)}")
    if not all(abs(value) < 0.5 for value in strain):
        raise VacformError(f"--strain takes fractions below 0.5 in magnitude, such as 0.02 for 2%, got {strain}")
    xx, yy, zz, yz, xz, xy = (*strain, 0.0, 0.0, 0.0)[:6]
    return [[1 + xx, xy, xz], [xy, 1 + yy, yz], [xz, yz, 1 + zz]]


def _read_frame(path: Path, elements: tuple[str, ...], requested_number: int | None) -> Atoms:
    for frame_number, atoms in enumerate(read_frames(path, elements, progress=True), 1):
        if requested_number is None and frame_number > 1:
            raise VacformError(f"{path} has several frames: select one with --frame, from 1, or -1 for the last")
        if frame_number == requested_number:
            return atoms
    if requested_number not in (None, -1):
        raise VacformError(f"--frame must be from 1 to {frame_number}, or -1 for the last, got {requested_number}")
    return atoms


@click.command("kmc", cls=ListCommand)
@click.argument("structure", type=INPUT_FILE)
@click.option("-T", "--temperature", "temperature_K", type=float, required=True, help="The temperature, in K.")
@click.option(
    "--hops",
    type=_parse_count,
    metavar="COUNT",
    help="Hops per replica. Default: equilibrate, and run until the errors are within 5%.",
)
@click.option(
    "--max-hops",
    type=_parse_count,
    metavar="COUNT",
    help="The hop limit per replica of a run without --hops. Default: 1e8.",
)
@click.option("--vacancies", type=int, help="The total vacancy count. Default: the structure's, or else 1.")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="A directory for results and checkpoints. Default: kmc-STRUCTURE-1000K-seed0, in the working directory.",
)
@click.option("-m", "--model", default="CoCrFeNi-barriers", show_default=True, help="A barrier model's name or file.")
@click.option("-e", "--elements", multiple=True, metavar="E1 E2 ...", help="One per atom type, if the file has none.")
@click.option("--frame", type=int, help="The frame of a trajectory: from 1, or -1 for the last.")
@click.option(
    "--lattice-constant",
    type=_parse_lattice_constant,
    metavar="model|A",
    help="Scale the cell to the model's lattice constant, or to A Å. This removes thermal expansion and all strain.",
)
@click.option(
    "--strain",
    type=float,
    multiple=True,
    metavar="XX YY ZZ [YZ XZ XY]",
    help="Deform the structure by 1 + this symmetric tensor, after any scaling. Negative values compress.",
)
@click.option(
    "-p",
    "--pressure",
    "pressure_GPa",
    type=float,
    help="The strained crystal's static pressure in GPa, for the equilibrium vacancy concentration.",
)
@click.option(
    "--check-pressure/--no-check-pressure", default=True, help="Reject a pressure that contradicts the strain."
)
@click.option("--vacancy-model", help="The model of that concentration. Default: CoCrFeNi, for CoCrFeNi-barriers.")
@click.option("--attempt-frequency", "attempt_frequency_THz", default=10.0, show_default=True, help="In THz.")
@click.option(
    "--equilibration",
    type=_parse_count,
    metavar="COUNT",
    default="0",
    help="Initial hops to exclude from the diffusivities. Without --hops, at least a third are excluded.",
)
@click.option("--replicas", type=int, help="Independent runs to average. Default: one for each MPI rank.")
@click.option("--frames", type=int, help="Trajectory frames after the first. Default: 100, or fewer for a large cell.")
@click.option("--checkpoint-seconds", default=60.0, show_default=True, help="The time between checkpoints.")
@click.option(
    "--outside",
    type=click.Choice(["error", "keep"]),
    default="error",
    show_default=True,
    help="Stop, or extrapolate, if vacancies form a larger cluster than the model was trained on.",
)
def command(
    structure: Path,
    output: Path | None,
    elements: tuple[str, ...],
    frame: int | None,
    strain: tuple[float, ...],
    **options: Any,
) -> None:
    """Simulate vacancy diffusion in the crystal in STRUCTURE.

    Prints diffusivities, correlation factors and short-range order, and writes them to a directory with a trajectory.
    The same command resumes an interrupted run. Under mpirun, the replicas are distributed over the ranks.
    """
    comm = get_launched_communicator()
    is_first_rank = not comm or comm.rank == 0
    run_options = {
        key: options.pop(key)
        for key in ("hops", "max_hops", "equilibration", "replicas", "frames", "checkpoint_seconds")
    }
    output_directory = output or Path(
        f"kmc-{get_base_name(structure)}-{options['temperature_K']:.12g}K-seed{options['seed']}"
    )
    simulations = []

    def create_simulation() -> None:
        deformation = _build_deformation(strain)
        simulations.append(
            KineticMonteCarlo(_read_frame(structure, elements, frame), deformation=deformation, **options)
        )

    try:
        run_collective(comm, create_simulation)
        result = simulations[0].run(comm=comm, folder=output_directory, progress=True, **run_options)
    except VacformError, OSError:
        if is_first_rank:
            raise
        return  # the first rank has the same error, and its exit status fails the job
    if is_first_rank:
        click.echo(
            f"{result}\n\nWrote the results{' and the trajectory' * (run_options['frames'] != 0)} to {output_directory}"
        )
