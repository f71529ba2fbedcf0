"""`vacform energy`: label, train and evaluate lattice-energy models. `anneal` is in its own module."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from vacform.cli.anneal import anneal
from vacform.cli.options import INPUT_FILE, ListCommand, add_quiet_option, add_seed_option
from vacform.errors import VacformError, create_missing_extra_error
from vacform.support.files import check_new_file, get_base_name, lock_file
from vacform.support.mpi import check_single_task, get_launched_communicator
from vacform.support.tables import format_table
lazy from vacform.crystal.decoration import DecoratedCell
lazy from vacform.energy import labelling
lazy from vacform.energy.cells import get_short_names, read_cells
lazy from vacform.energy.evaluation import build_symmetry_images, evaluate_energies
lazy from vacform.energy.recipe import read_recipe
lazy from vacform.inference.lattice_energy import LatticeEnergyModel
lazy from vacform.inference.registry import load_energy_model

_OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
_add_key_option = click.option(
    "--energy-key", "key", default="energy", show_default=True, help="Each cell's total energy, in eV."
)


@click.group()
@click.pass_context
def command(ctx: click.Context) -> None:
    """Lattice-energy models: a cell's relaxed energy from its decoration, and chemical order by annealing."""
    if ctx.invoked_subcommand == "label":
        get_launched_communicator()
    else:
        check_single_task(f"`vacform energy {ctx.invoked_subcommand}`")


@command.command(cls=ListCommand)
@click.argument("recipe", type=INPUT_FILE)
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), help="[default: runs/NAME]")
@click.option(
    "--potentials",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The directory of the potential's files.  [default: the recipe's]",
)
@add_quiet_option
def label(recipe: Path, output: Path | None, potentials: Path | None, quiet: bool) -> None:
    """Decorate the cells of RECIPE at random, and relax them with LAMMPS or an ASE calculator.

    Under `mpirun`, LAMMPS's cells are distributed over the ranks. The same command resumes an interrupted run.
    """
    output = output or Path("runs", get_base_name(recipe))
    parsed_recipe = read_recipe(recipe, potentials)
    if not parsed_recipe.potential:
        check_single_task("labelling with an ASE calculator", "Start one task; the calculator may start its own ranks")
    counts = labelling.label(parsed_recipe, output, progress=not quiet)
    for name, count in counts.items():
        dropped = "".join(f", {number} {reason}" for reason, number in count.items() if reason != "kept")
        click.echo(f"{output / name}.extxyz: {count['kept']} cells{dropped}")
    if counts and not any(count["kept"] for count in counts.values()):
        raise VacformError("every cell was dropped: check the recipe's `lattice` and `volumes`")


class _TrainingCommand(ListCommand):
    """Assigns all files after --test or --validation to that option, so that `--test test-*` is not trained on."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded: list[str] = []
        option = None
        for token in args:
            if token.startswith("-"):
                option = token.partition("=")[0]
            elif option in ("--test", "--validation") and expanded[-1] != option:
                expanded.append(option)
            expanded.append(token)
        return click.Command.parse_args(self, ctx, expanded)  # ListCommand's would split a path at spaces and commas


def _add_training_options(function: Callable) -> Callable:
    options = [
        click.argument("data", nargs=-1, required=True, type=INPUT_FILE),
        click.option("-o", "--output", required=True, type=_OUTPUT_FILE, help="The model file to write."),
        click.option(
            "--validation", multiple=True, type=INPUT_FILE, help="Cells that select the epoch.  [default: 10%]"
        ),
        click.option("--test", "tests", multiple=True, type=INPUT_FILE, help="Test cells, for the model's metadata."),
        click.option(
            "--test-share",
            type=click.FloatRange(0, 0.9),
            help="The fraction of DATA to hold out for testing.  [default: 0.1, or 0 with --test]",
        ),
        click.option("--epochs", type=click.IntRange(1, 10**6), help="[default: by the data; CrysFracGNN: up to 500]"),
        click.option(
            "--patience",
            "stopping_patience",
            type=click.IntRange(1),
            help="CrysFracGNN stops after this many epochs without improvement; the paper uses 10.  [default: 100]",
        ),
        click.option("--labels", help="The source of the energies, for the model's metadata."),
        _add_key_option,
        add_seed_option,
        add_quiet_option,
    ]
    for option in reversed(options):
        function = option(function)
    return function


def _prepare_training(
    output: Path, quiet: bool, epochs: int | None, stopping_patience: int | None, **data: Any
) -> dict[str, Any]:
    """Lock `output`, read the cells, and return the arguments common to `train` and `tune`."""
    try:
        from vacform.energy import split, training  # noqa: F401 (before the cells are read)
    except ImportError as error:
        raise create_missing_extra_error("training needs torch", "train", error) from error
    click.get_current_context().with_resource(lock_file(output))
    check_new_file(output)
    settings = {key: value for key, value in (("epochs", epochs), ("stopping_patience", stopping_patience)) if value}
    return dict(split=split.read_split(**data), output=output, seed=data["seed"], progress=not quiet, **settings)


def _print_errors(model: LatticeEnergyModel) -> None:
    click.echo(f"Wrote {model.path}. Its errors, in meV/atom:\n")
    click.echo(format_table([{"": name} | row for name, row in model.card["errors in meV/atom"].items()], 3))


@command.command(cls=_TrainingCommand)
@click.option("--arch", type=click.Choice(["local", "crysfracgnn"]), default="local", show_default=True)
@_add_training_options
def train(arch: str, **options: Any) -> None:
    """Train a model on DATA: any files of FCC or BCC cells, with their energies, that ASE reads."""
    arguments = _prepare_training(**options)
    from vacform.energy import training

    _print_errors(training.train(architecture=arch, **arguments))


@command.command(cls=_TrainingCommand)
@click.option("--trials", type=click.IntRange(1), default=100, show_default=True)
@_add_training_options
def tune(trials: int, **options: Any) -> None:
    """Search the paper's ranges for the best CrysFracGNN, and write it. The same command resumes the search."""
    arguments = _prepare_training(**options)
    from vacform.energy import tuning

    model = tuning.tune(trials=trials, **arguments)
    click.echo("\n".join(f"{key}: {value}" for key, value in model.metadata.provenance.training.items()))
    _print_errors(model)


@command.command(cls=ListCommand)
@click.argument("model")
@click.argument("data", nargs=-1, required=True, type=INPUT_FILE)
@click.option("--symmetry", is_flag=True, help="Test each cell's 48 rotations and mirrors, translated.")
@click.option("--plot", type=_OUTPUT_FILE, help="Save a parity plot of each file at this path.")
@_add_key_option
def evaluate(model: str, data: tuple[Path, ...], symmetry: bool, plot: Path | None, key: str) -> None:
    """Print the errors of MODEL on each file of DATA, in meV/atom."""
    energy_model = load_energy_model(model)

    def read_test_cells(path: Path) -> list[DecoratedCell]:
        cells = read_cells(path, energy_model.lattice, key)
        return [image for cell in cells for image in build_symmetry_images(cell)] if symmetry else cells

    report = evaluate_energies(energy_model, zip(get_short_names(data), map(read_test_cells, data), strict=True))
    click.echo(report.format_text())
    if plot:
        report.plot_parity(plot)


command.add_command(anneal)
