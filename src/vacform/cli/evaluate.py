"""`vacform evaluate`."""

from pathlib import Path
from typing import Any

import click

from vacform.errors import VacformError
from vacform.support.files import lock_directory, stage_directory
lazy from vacform.barriers.evaluation import evaluate_barriers
lazy from vacform.fitting.history import plot_history, read_history
lazy from vacform.inference.barriers import BarrierModel
lazy from vacform.loading import load
lazy from vacform.training import evaluate

_OUTPUT_NAMES = ("errors.json", "parity.png", "history.png")


@click.command()
@click.argument("model")
@click.argument("data", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--part",
    type=click.Choice(["test", "validation", "train", "all"]),
    default="test",
    show_default=True,
    help="The part of the model's own split. Use all for data that it was not trained on.",
)
@click.option("--given-strain", is_flag=True, help="Pass each cell's F to a Deep Sets model, as in the paper.")
@click.option(
    "--reference",
    type=click.Choice(["sample", "local"], case_sensitive=False),
    help="The reservoir of the energy.  [default: sample, if the model has the removal energy]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="A directory for errors.json, parity.png and, if the training run is beside the model, history.png.",
)
def command(
    model: str, data: tuple[Path, ...], part: str, given_strain: bool, reference: Any, output: Path | None
) -> None:
    """Print the errors of MODEL on the data sets in the directories DATA, by temperature, cells, strain and species."""
    if output:
        click.get_current_context().with_resource(lock_directory(output))
    loaded_model = load(model)
    if not isinstance(loaded_model, BarrierModel):
        report = evaluate(loaded_model, data, part, given_strain=given_strain, reference=reference)
    elif given_strain or reference:
        raise VacformError(
            f"--given-strain and --reference are for vacancy models, but {loaded_model.name} is a barrier model"
        )
    else:
        report = evaluate_barriers(loaded_model, data, part)
    click.echo(report.format_text())
    if output is None:
        return
    with stage_directory(output, _OUTPUT_NAMES) as staging:
        report.write_json(staging / "errors.json")
        if report.parity:  # empty if there are only enthalpy labels
            report.plot_parity(staging / "parity.png")
        if (history := read_history(loaded_model.path)) is not None:
            plot_history(history, staging / "history.png")
    click.echo(f"\nWrote the metrics and plots to {output}")
