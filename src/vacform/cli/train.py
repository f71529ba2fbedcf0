"""`vacform train`."""

from pathlib import Path
from typing import Any

import click

from vacform.cli.options import add_quiet_option
from vacform.errors import VacformError, create_missing_extra_error
lazy from vacform.config.validation import convert_value, read_toml
lazy from vacform.dataset import BARRIERS, DataSet
lazy from vacform.fitting.report import convert_to_rows
lazy from vacform.support.tables import format_table


@click.command()
@click.argument("data", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), help="[default: NAME.safetensors, beside DATA]")
@click.option("--recipe", type=click.Path(exists=True, dir_okay=False), help="Read [training] from this recipe.")
@click.option("--from", "base", metavar="MODEL", help="Fine-tune this model: a bundled name or a path.")
@click.option("--arch", "architecture", type=click.Choice(["two-hop", "deepsets"]), help="[default: two-hop]")
@click.option("--epochs", type=int, help="Passes over the training frames or hops.  [default: 40]")
@click.option("--learning-rate", type=float)
@click.option("--seed", type=int, help="The seed of the split, the weights and the batches.  [default: 1]")
@click.option(
    "--lattice",
    type=click.Choice(["fcc", "bcc", "hcp"], case_sensitive=False),
    help="The structure type of imported data.  [default: detected]",
)
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True)
@add_quiet_option
def command(
    data: tuple[Path, ...],
    output: Path | None,
    recipe: str | None,
    base: str | None,
    device: str,
    quiet: bool,
    **options: Any,
) -> None:
    """Train a model on the data sets in the directories DATA, with the [training] settings of their recipe.

    The same command resumes a stopped run. For several cores or GPUs: torchrun --nproc-per-node N -m vacform train ...
    """
    try:
        from vacform.barriers.training import train_barriers
        from vacform.training import train
    except ImportError as error:
        raise create_missing_extra_error("training needs torch", "train", error) from error
    settings = (
        convert_value(read_toml(recipe).get("training", {}), dict[str, Any], recipe, "training") if recipe else {}
    )
    settings |= {key: value for key, value in options.items() if value is not None}
    output = output or data[0].resolve().parent / f"{Path(DataSet(data[0]).name).name}.safetensors"
    has_barriers = DataSet(data[0]).labels == BARRIERS
    if has_barriers and base is not None:
        raise VacformError("a barrier model cannot be fine-tuned: omit --from, and train on all the data sets")
    model = (
        train_barriers(data, output, settings, device=device, progress=not quiet)
        if has_barriers
        else train(data, output, settings, base=base, device=device, progress=not quiet)
    )
    if model is None:  # a rank above 0
        return
    errors, units = model.card["test_errors"], "eV" if has_barriers else "eV and Å³"
    click.echo(f"Wrote {output}. Its errors on {errors['cells']} test cells, in {units}:\n")
    click.echo(format_table([errors["all"]] if has_barriers else convert_to_rows("positions", errors["by positions"])))
