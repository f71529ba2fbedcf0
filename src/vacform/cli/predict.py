"""`vacform predict`: run a model over a structure file."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
lazy from ase import Atoms

from vacform.cli.options import INPUT_FILE, ListCommand, add_prediction_options, check_not_an_input
lazy from vacform.cli.prediction import PredictionOptions, predict_frames
lazy from vacform.inference.registry import load_vacancy_model
lazy from vacform.inference.vacancy import Sites, VacancyModel
lazy from vacform.structures import open_frame_writer
lazy from vacform.structures.plots import draw_sites
lazy from vacform.structures.site_columns import store_sites
lazy from vacform.structures.summary import Summary
lazy from vacform.support.plotting import create_panels


def _parse_outside(ctx: click.Context, parameter: click.Parameter, value: str) -> float | str:
    try:
        return value.lower() if value.lower() in ("keep", "error") else float(value)
    except ValueError:
        raise click.BadParameter(f"expected a number, keep or error, got {value!r}") from None


@click.command("predict", cls=ListCommand)
@click.argument("structure", type=INPUT_FILE)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="A .extxyz, .dump or .csv file, optionally compressed (.gz, .zst). Without it, only the summary is printed.",
)
@add_prediction_options
@click.option(
    "-T", "--temperature", type=float, metavar="K", help="Add the occupancy at this temperature. It needs a pressure."
)
@click.option(
    "--outside",
    default="nan",
    show_default=True,
    callback=_parse_outside,
    metavar="NUMBER|keep|error",
    help="The value of an unanswered site: this number, the network's raw value, or an error.",
)
@click.option("--plot", type=click.Path(path_type=Path), help="Save the last frame's histogram and slice map here.")
def command(
    structure: Path,
    output: Path | None,
    temperature: float | None,
    outside: float | str,
    plot: Path | None,
    **options: Any,
) -> None:
    """Predict the vacancy formation energy at every atom of STRUCTURE.

    STRUCTURE is a LAMMPS data file or dump, extxyz, POSCAR, XDATCAR, CIF, cfg or ATAT structure, with any number of
    frames. The output has all of its columns, and vacancy_formation_energy, _volume and _sigma, and vacancy_answered;
    vacancy_removal_energy and vacancy_stability if the model has them; vacancy_formation_enthalpy given a pressure;
    and vacancy_occupancy given a temperature too.
    """
    prediction = PredictionOptions(**options)
    if temperature is not None:
        prediction.require_pressure("the occupancy of --temperature")
    model = load_vacancy_model(prediction.model)
    check_not_an_input(output, [structure])
    check_not_an_input(plot, [structure])
    summary = Summary()
    # Both outputs are opened first, so that an invalid path fails before the prediction.
    with ExitStack() as stack:
        if plot:
            histogram, slice_map = stack.enter_context(create_panels(plot, 2))
        writer = stack.enter_context(open_frame_writer(output)) if output else None
        reason = ""
        for result in predict_frames(prediction, model, [structure], outside):
            atoms = result.frame.atoms
            store_sites(atoms, result.sites, result.pressure_GPa, temperature)
            summary.add_frame(atoms)
            reason = reason or result.sites.unanswered_reason
            if writer:
                writer(result.frame)
        if plot:
            draw_sites(histogram, slice_map, atoms)

    potential = model.metadata.describe_potential()
    click.echo(f"Model {model.name}: {summary}")
    if model.has_removal_energy and summary.answered_count:
        click.echo(_describe_reference(result.sites, summary.frame_count, bool(prediction.chemical_potentials)))
    if potential:
        click.echo(f"The model describes the potential {potential}")
    if summary.answered_count < summary.site_count:
        click.echo(_format_unanswered_note(summary.answered_count, outside, atoms, model, reason), err=True)
    if output_paths := [str(path) for path in (output, plot) if path]:
        click.echo(f"Wrote {' and '.join(output_paths)}")
    if writer and (symbols := writer.get_assigned_types()):
        click.echo(f"The dump's atom types are, in order: {' '.join(symbols)}")


def _describe_reference(sites: Sites, frame_count: int, has_input_potentials: bool) -> str:
    if sites.reference == "local":
        return "Reference: local"
    source = "the given" if has_input_potentials else "the last frame's" if frame_count > 1 else "its"
    values = ", ".join(f"{name} {mu:.3f}" for name, mu in sites.chemical_potentials.items() if math.isfinite(mu))
    return f"Reference: sample, with {source} chemical potentials (eV): {values or 'none'}"


def _format_unanswered_note(
    answered_count: int, outside: float | str, atoms: Atoms, model: VacancyModel, reason: str
) -> str:
    fill_value = "the network's raw values" if outside == "keep" else "NaN" if math.isnan(float(outside)) else outside
    note = f"Unanswered sites are outside the model's training domain, and hold {fill_value}."
    if answered_count:
        return f"{note} {reason}." if reason else note
    if reason:
        return f"Warning: every site is outside the range of the model {model.name}. {reason}. {note}"
    density = f", with {atoms.cell.volume / len(atoms):.1f} Å³ per atom" if atoms.pbc.all() and len(atoms) else ""
    return (
        f"Warning: every site is outside the range of the model {model.name}{density}. Check the lattice, "
        f"its constant, the length unit (Å) and the elements against `vacform info`. {note}"
    )
