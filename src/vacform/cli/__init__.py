"""The `vacform` command. A subcommand's module is imported only when it runs, so that `--help` is fast."""

import errno
import os
from importlib import import_module
from typing import Any

import click

from vacform.errors import VacformError
from vacform.support.mpi import check_single_task, get_launched_communicator

# Each NAME is the attribute `command` of the module vacform.cli.NAME.
COMMANDS = {
    "predict": "Add vacancy formation energies to a structure or trajectory.",
    "thermo": "Tabulate and plot vacancy enthalpies and concentrations.",
    "kmc": "Simulate vacancy diffusion by kinetic Monte Carlo.",
    "info": "Summarise a model, or list the bundled models.",
    "label": "Compute training labels with LAMMPS, from a recipe.",
    "train": "Train a model on a labelled data set.",
    "evaluate": "Measure a model's errors on held-out cells.",
    "validate": "Compare a model with direct relaxations in your own frames.",
    "energy": "Train lattice energies, and anneal a cell's chemical order.",
    "export": "Write a model as a torch.export or TorchScript file.",
    "lammps": "Run a LAMMPS script hosted in Python.",
    "doctor": "Check the installation, and name the remedy for each failure.",
}
_MPI_COMMANDS = ("kmc", "label", "lammps", "validate")


class LazyGroup(click.Group):
    """Finds subcommands in COMMANDS, and converts user errors to one-line messages."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"vacform.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits silently when the pipe's reader has closed it
        except VacformError as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(
                f"out of memory: {str(error) or 'the job is too large for this machine'}"
            ) from error
        except OSError as error:
            raise click.ClickException(_describe_os_error(error)) from error


def _describe_os_error(error: OSError) -> str:
    if error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # output files raise OutputError instead
        return f"cannot write the standard output or a temporary file: {error.strerror}"
    return str(error)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="vacform", prog_name="vacform")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Predict the vacancy formation energy at every atom of an alloy."""
    if ctx.invoked_subcommand in _MPI_COMMANDS:
        get_launched_communicator()  # raises unless the launcher's tasks are one MPI job
    elif ctx.invoked_subcommand == "train":
        if "TORCHELASTIC_RUN_ID" not in os.environ:  # `srun torchrun` is one job, joined by torch.distributed
            check_single_task(
                "`vacform train`", "Start one task, or use `torchrun --nproc-per-node N -m vacform train`"
            )
    elif ctx.invoked_subcommand != "energy":  # that group checks its own subcommands
        check_single_task(f"`vacform {ctx.invoked_subcommand}`")
