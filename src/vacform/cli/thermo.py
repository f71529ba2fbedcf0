"""`vacform thermo`: enthalpies and equilibrium vacancy populations, from labels or from a model."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
lazy import numpy as np
lazy from numpy.typing import NDArray

from vacform.cli.options import ListCommand, RepeatedOption, add_prediction_options, check_not_an_input
from vacform.errors import VacformError
lazy from vacform.cli.prediction import PredictedFrame, PredictionOptions, predict_frames
lazy from vacform.crystal.structure_types import STRUCTURE_NAMES, classify_thermal_structure_types
lazy from vacform.dataset import DataSet
lazy from vacform.inference.registry import load_vacancy_model
lazy from vacform.structures import open_frame_writer, site_columns
lazy from vacform.support.files import stage_directory
lazy from vacform.thermo import Crystal, Loading, Region, labelled_crystals, population, tabulate
lazy from vacform.thermo.plots import PLOT_NAMES, plot_tables
lazy from vacform.thermo.population import MIN_ANSWERED_FRACTION
lazy from vacform.thermo.report import format_tables, is_dilute
lazy from vacform.thermo.selection import STRUCTURE_KEY, Condition, SiteSelection
lazy from vacform.thermo.spectrum import DEFAULT_BIN_WIDTH
lazy from vacform.thermo.tables import TABLE_NAMES


@click.command("thermo", cls=ListCommand)
@click.argument("inputs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "-o", "--output", type=click.Path(file_okay=False, path_type=Path), help="A directory for tables and plots."
)
@click.option(
    "-T",
    "--temperature",
    type=float,
    multiple=True,
    default=[300.0],
    metavar="K ...",
    help="Temperatures. Default: 300.",
)
@add_prediction_options
@click.option(
    "--select",
    cls=RepeatedOption,
    multiple=True,
    metavar="CONDITION",
    help="Use only sites that meet every condition, as in 'structure=fcc,hcp', 'grain!=3' or 'z<20'. The key is a "
    "column of the input or of `vacform predict`, x, y, z, element, or structure (fcc, hcp, bcc or other).",
)
@click.option(
    "--region",
    cls=RepeatedOption,
    multiple=True,
    metavar="SHAPE",
    help="Use only sites in any of these regions, in Å: 'block XLO XHI YLO YHI ZLO ZHI' (INF is allowed), "
    "'sphere X Y Z RADIUS' or 'cylinder x|y|z C1 C2 RADIUS'.",
)
@click.option(
    "--group-by",
    metavar="KEY",
    help="Add rows for each value of a key of --select. With 'region', each --region and the outside are the groups.",
)
@click.option("--bins", type=float, multiple=True, metavar="EDGE ...", help="Split --group-by's values at these edges.")
@click.option(
    "--spectrum-bin-width", type=float, metavar="EV", help="The segregation spectrum's bin width.  [default: 0.05]"
)
@click.option(
    "--zero-pressure-volume",
    type=click.FloatRange(1, 1000),
    metavar="Å³",
    help="The unstrained crystal's volume per atom. It gives the volumetric strains for the power-law fit.",
)
@click.option(
    "--sites",
    type=click.Path(path_type=Path),
    help="Write the structures to this .extxyz, .dump or .csv file, with each site's enthalpy, segregation energy, "
    "structure type, occupancy and probability.",
)
@click.option(
    "--min-answered-fraction",
    type=click.FloatRange(0, 1),
    help="The fraction of answered sites that a concentration requires, in each group.  [default: 0.5]",
)
def command(inputs: tuple[Path, ...], output: Path | None, temperature: tuple[float, ...], **options: Any) -> None:
    """Vacancy thermodynamics of a labelled data set, or of a model on structure files.

    INPUTS is one directory from `vacform label`, or structure files, which require a pressure. A concentration is the
    mean occupancy 1 / (1 + exp(H/kT)), without vibrational entropy. Error bounds come from the model's sigma.
    """
    with ExitStack() as stack:
        staging = stack.enter_context(_stage_outputs(output, options["sites"])) if output else None
        is_dataset = any(path.is_dir() for path in inputs)
        if is_dataset:
            crystals = _load_labelled_crystals(inputs, options)
        min_fraction = MIN_ANSWERED_FRACTION if (value := options.pop("min_answered_fraction")) is None else value
        bin_width = DEFAULT_BIN_WIDTH if (value := options.pop("spectrum_bin_width")) is None else value
        if not is_dataset:
            selection = SiteSelection(
                tuple(map(Condition.parse, options.pop("select"))),
                tuple(map(Region.parse, options.pop("region"))),
                options.pop("group_by"),
                options.pop("bins"),
            )
            volume, sites_path = options.pop("zero_pressure_volume"), options.pop("sites")
            check_not_an_input(sites_path, inputs)
            writer = stack.enter_context(open_frame_writer(sites_path)) if sites_path else None
            analysis = _FrameAnalysis(selection, volume, temperature, min_fraction, writer)
            crystals = analysis.predict_crystals(inputs, PredictionOptions(**options))
        tables = tabulate(crystals, temperature, min_answered_fraction=min_fraction, bin_width=bin_width)
        if staging:
            output_paths = tables.write(staging) + plot_tables(tables, staging)
    click.echo(format_tables(tables))
    if not is_dilute(tables):
        click.echo(
            "Warning: some enthalpies are so low that vacancies are not dilute. Their interactions are omitted, and "
            "a site with H below zero marks a structure that is out of equilibrium.",
            err=True,
        )
    if output:
        click.echo(f"Wrote {', '.join(path.name for path in output_paths)} in {output}")


def _stage_outputs(output_directory: Path, sites_path: Path | None) -> AbstractContextManager[Path]:
    """Return a staging directory, whose tables and plots replace an earlier run's atomically."""
    if sites_path and sites_path.resolve() in [(output_directory / name).resolve() for name in TABLE_NAMES]:
        raise VacformError(f"--sites {sites_path} is the path of a table of --output: choose another path")
    return stage_directory(output_directory, (*TABLE_NAMES, *PLOT_NAMES))


def _load_labelled_crystals(inputs: Sequence[Path], options: dict[str, Any]) -> Iterator[Crystal]:
    if len(inputs) > 1:
        raise VacformError(
            f"INPUTS must be one data set directory or only structure files, got {len(inputs)} paths that include a "
            "directory"
        )
    for name in options:
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise VacformError(
                f"--{name.replace('_', '-')} is for structure files; a data set has its own energies and pressures"
            )
    return labelled_crystals(DataSet(inputs[0]))


@dataclass(frozen=True)
class _FrameAnalysis:
    """Converts predicted frames to crystals of the selected sites, and passes the frames to any `writer`."""

    selection: SiteSelection
    zero_pressure_volume: float | None
    temperatures_K: Sequence[float]
    min_answered_fraction: float
    writer: Callable | None

    def predict_crystals(self, inputs: Sequence[Path], prediction: PredictionOptions) -> Iterator[Crystal]:
        prediction.require_pressure("an enthalpy")
        site_count = selected_count = 0
        for result in predict_frames(prediction, load_vacancy_model(prediction.model), inputs):
            try:
                crystal = self._analyse_frame(result)
            except VacformError as error:
                raise VacformError(f"{result.name}: {error}") from error
            if self.writer:
                self.writer(result.frame)
            site_count += len(result.sites)
            selected_count += len(crystal.numbers)
            yield crystal
        if site_count and not selected_count:
            raise VacformError(f"--select and --region match none of the {site_count:,} sites: widen them")

    def _analyse_frame(self, result: PredictedFrame) -> Crystal:
        atoms, sites, pressure, loading = result.frame.atoms, result.sites, result.pressure_GPa, Loading()
        assert pressure is not None
        if self.zero_pressure_volume:
            if not (atoms.pbc.all() and len(atoms)):
                raise VacformError("--zero-pressure-volume needs a fully periodic cell of atoms")
            loading = Loading(volumetric_strain=atoms.cell.volume / len(atoms) / self.zero_pressure_volume - 1)
        site_columns.store_sites(atoms, sites, pressure)
        derived = {}
        if self.writer or self.selection.keys & {STRUCTURE_KEY, site_columns.STRUCTURE_TYPE}:
            types = classify_thermal_structure_types(atoms.positions, atoms.cell.array, atoms.pbc)
            atoms.arrays[site_columns.STRUCTURE_TYPE] = types
            derived[STRUCTURE_KEY] = np.array(STRUCTURE_NAMES)[types]
        crystal = Crystal.predicted(
            atoms,
            sites,
            pressure_GPa=pressure,
            loading=loading,
            name=result.name,
            structure_types=derived.get(STRUCTURE_KEY),
        )
        atoms.arrays[site_columns.SEGREGATION_ENERGY] = crystal.segregation_energy.round(site_columns.DECIMALS)
        # Excluding unanswered sites by their missing values would hide them from the answered fraction.
        undetermined = dict.fromkeys(site_columns.PREDICTED_COLUMNS, ~sites.answered)
        mask = self.selection.compute_mask(atoms, derived, undetermined)
        crystal = crystal[mask]
        if self.selection.group_key is not None:
            indices, names = self.selection.compute_groups(atoms, derived, mask)
            crystal = replace(crystal, group_indices=indices, group_names=names)
        if self.writer:
            for temperature_K in self.temperatures_K:
                suffix = f"{temperature_K:.12g}K"
                probabilities = self._compute_probabilities(crystal, mask, temperature_K)
                atoms.arrays[site_columns.PROBABILITY_PREFIX + suffix] = probabilities
                atoms.arrays[site_columns.OCCUPANCY_PREFIX + suffix] = sites.occupancy(
                    temperature_K=max(temperature_K, sys.float_info.min),
                    pressure_GPa=pressure,  # 0 K is the limit
                )
        return crystal

    def _compute_probabilities(self, crystal: Crystal, mask: NDArray, temperature_K: float) -> NDArray:
        """Return each atom's probability among the selected sites `mask`, and NaN for the other atoms."""
        probabilities = np.full(len(mask), np.nan)
        if crystal.has_concentration(self.min_answered_fraction):
            probabilities[mask] = population(crystal.enthalpy, temperature_K, min_answered_fraction=0).probabilities
        return probabilities
