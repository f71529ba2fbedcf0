"""`vacform lammps`."""

import click

from vacform.lammps.instance import run_script


@click.command("lammps", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    """Run LAMMPS inside Python, which `backend torch` needs. ARGUMENTS are those of `lmp`.

    \b
    mpirun -n 4 vacform lammps -in in.shock -var speed 10
    """
    raise SystemExit(run_script(list(arguments)))
