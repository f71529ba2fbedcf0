"""`vacform info`: the bundled models, or one model's potential, domain and errors."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import click

from vacform.lammps.potentials import get_published_potential
from vacform.support.tables import format_table
lazy from vacform.inference.base import NativeModel, shipped_models
lazy from vacform.inference.metadata import BarrierMetadata, LatticeEnergyMetadata, Metadata, VacancyMetadata
lazy from vacform.inference.registry import load_native_model
lazy from vacform.inference.vacancy import VacancyModel

_SCREEN_WIDTH, _SCREEN_HEIGHT = 100, 24
_TABLE_HEADER_LINES = 2


@click.command("info")
@click.argument("model", required=False)
@click.option("--all", "show_all", is_flag=True, help="Print all metadata: the recipe, settings and every error.")
@click.option("--json", "as_json", is_flag=True, help="Print all metadata as JSON.")
def command(model: str | None, show_all: bool, as_json: bool) -> None:
    """Summarise MODEL, a bundled name or a model file. Without MODEL, list the bundled models."""
    models = [load_native_model(name) for name in (shipped_models() if model is None else [model])]
    if as_json:
        rows = [{"model": m.name, "architecture": m.architecture, "elements": " ".join(m.elements)} for m in models]
        click.echo(json.dumps(rows if model is None else models[0].card, indent=1, ensure_ascii=False))
    elif show_all:
        click.echo("\n\n".join(map(_format_all_metadata, models)))
    else:
        click.echo(_format_model_list(models) if model is None else _format_summary(models[0]))


def _format_model_list(models: list[NativeModel]) -> str:
    rows = [["model", "predicts", "lattice", "elements", "potential", "MAE"]]
    for model in models:
        metadata = model.metadata
        quantity, structure_type, error = _get_headline(metadata)
        potential = ", ".join(map(_abbreviate_citation, _list_citations(metadata)))
        rows.append([model.name, quantity, structure_type, " ".join(model.elements), potential, error])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
    footer = "MAE: on held-out cells; for vacancies, at relaxed positions. `vacform info MODEL` has the details."
    return "\n".join([*lines, "", footer])


def _get_headline(metadata: Metadata) -> tuple[str, str, str]:
    """Return the predicted quantity, the structure type and the main mean absolute error."""
    if isinstance(metadata, LatticeEnergyMetadata):
        tests = [errors for name, errors in metadata.errors_meV.items() if name != "validation"]
        cell_count = sum(errors.cell_count for errors in tests)
        total = sum((errors.mae or 0) * errors.cell_count for errors in tests)
        return "energies", metadata.structure_type, f"{total / cell_count:.1f} meV/atom" if cell_count else ""
    if isinstance(metadata, BarrierMetadata):
        quantity, structure_type, mae = "barriers", metadata.structure_type, metadata.test_errors.overall.barrier_mae
    else:
        assert isinstance(metadata, VacancyMetadata)
        relaxed = metadata.test_errors.by_positions.get("relaxed")
        quantity, structure_type = "vacancies", metadata.domain.structure_type or ""
        mae = relaxed.energy_mae if relaxed else None
    return quantity, structure_type, "" if mae is None else f"{mae:.3f} eV"


def _list_citations(metadata: Metadata) -> list[str]:
    citations = []
    for source in metadata.provenance.sources:
        published = next(filter(None, map(get_published_potential, source.potential_files)), None)
        if published:
            citations.append(published.citation)
        elif source.recipe.potential and source.recipe.potential.credit:
            citations.append(source.recipe.potential.credit)
    return list(dict.fromkeys(citations))


def _abbreviate_citation(citation: str) -> str:
    """Return the first author and the year."""
    match = re.match(r"(\w+).*?\((\d{4})\)", citation)
    return " ".join(match.groups()) if match else textwrap.shorten(citation, 16, placeholder="…")


def _format_summary(model: NativeModel) -> str:
    """Return at most _SCREEN_HEIGHT lines of _SCREEN_WIDTH columns."""
    metadata = model.metadata
    potentials = [
        " ".join([source.recipe.potential.pair_style, *source.potential_files])
        for source in metadata.provenance.sources
        if source.recipe.potential
    ]
    entries = {
        "name": model.name,
        "kind": f"{model.kind} ({model.architecture}, {_count_parameters(model):,} parameters)",
        "elements": ", ".join(model.elements),
        "potential": "; ".join(dict.fromkeys(potentials)),
        "citation": "; ".join(_list_citations(metadata)),
    }
    if isinstance(model, VacancyModel):
        entries["removal energy"] = (
            "yes, with stability; the reference is sample or local"
            if model.has_removal_energy
            else "no, nor stability; the reference is local only"
        )
    if isinstance(metadata, LatticeEnergyMetadata) and not entries["citation"]:
        entries["labels"] = metadata.label_description
    coverage, error_title, error_rows = _describe_domain_and_errors(metadata)
    lines = [
        line
        for key, value in (entries | coverage).items()
        if value
        for line in textwrap.wrap(
            f"{key}: {_format_value(value)}", _SCREEN_WIDTH, subsequent_indent="  ", max_lines=2, placeholder=" …"
        )
    ]
    footer = "`--all` prints the recipe, the training settings and every error; `--json` prints them as JSON."
    max_row_count = _SCREEN_HEIGHT - len(lines) - _TABLE_HEADER_LINES - 3  # a blank line, the title and the footer
    if error_rows and max_row_count > 0:
        omitted = f", first {max_row_count} of {len(error_rows)} rows" if len(error_rows) > max_row_count else ""
        lines += ["", f"{error_title}{omitted}:", *format_table(error_rows[:max_row_count], 3).splitlines()]
    return "\n".join([*lines, footer])


def _describe_domain_and_errors(metadata: Metadata) -> tuple[dict[str, str], str, list[dict[str, Any]]]:
    """Return the summary's entries for the domain, and the title and rows of its error table."""
    rows: list[dict[str, Any]]
    if isinstance(metadata, VacancyMetadata):
        domain = metadata.domain
        structure = [
            domain.structure_type and f"{domain.structure_type} {'with' if domain.has_defects else 'without'} defects",
            _format_range("neighbour distance", domain.spacing_range, " Å"),
        ]
        conditions = [
            _format_range("stretch", domain.stretch_range),
            _format_range("pressure", domain.pressure_GPa_range, " GPa"),
            _format_range("temperature", domain.temperature_K_range, " K"),
        ]
        fraction_ranges = domain.fraction_ranges
        title = f"errors on {metadata.test_errors.cell_count} test cells"
        if len(metadata.provenance.data) > 1:
            title += f" of {len(metadata.provenance.data)} data sets together"
        rows = [
            {
                "positions": _format_label(name),
                "sites": errors.site_count,
                "answered": errors.answered_fraction,
                "energy MAE (eV)": errors.energy_mae,
                "volume MAE (Å³)": errors.volume_mae,
                "enthalpy MAE (eV)": errors.enthalpy_mae,
            }
            for name, errors in metadata.test_errors.by_positions.items()
        ]
    elif isinstance(metadata, BarrierMetadata):
        structure = [metadata.structure_type, f"clusters of up to {metadata.domain.max_cluster_size} vacancies"]
        conditions = [
            _format_range("lattice constant", metadata.domain.lattice_constant_range, " Å"),
            f"distortion up to {metadata.domain.max_distortion:.3g}",
        ]
        fraction_ranges, overall = metadata.domain.fraction_ranges, metadata.test_errors.overall
        title = f"errors on {metadata.test_errors.cell_count} test cells"
        row = {
            "hops": overall.hop_count,
            "barrier MAE (eV)": overall.barrier_mae,
            "barrier RMSE (eV)": overall.barrier_rmse,
            "energy change MAE (eV)": overall.energy_change_mae,
        }
        rows = [row] if overall.hop_count else []
    else:
        assert isinstance(metadata, LatticeEnergyMetadata)
        structure = [
            f"{metadata.structure_type} with up to {metadata.domain.max_element_count} elements",
            _format_range("training cells of", metadata.domain.atom_count_range, " atoms"),
        ]
        conditions, fraction_ranges, title = [], metadata.domain.fraction_ranges, "errors in meV/atom"
        rows = [
            {"set": _format_label(name), "cells": errors.cell_count, "MAE": errors.mae, "RMSE": errors.rmse}
            for name, errors in metadata.errors_meV.items()
        ]
    composition = [
        _format_range(element, (round(100 * low, 1), round(100 * high, 1)), "%")
        for element, (low, high) in fraction_ranges.items()
    ]
    coverage: dict[str, list[Any]] = {"structure": structure, "composition": composition, "conditions": conditions}
    return {key: ", ".join(filter(None, items)) for key, items in coverage.items()}, title, rows


def _format_range(name: str, interval: tuple[float, float] | None, unit: str = "") -> str:
    return f"{name} {' to '.join(dict.fromkeys(f'{bound:.4g}' for bound in interval))}{unit}" if interval else ""


def _format_label(name: str) -> str:
    """Truncate a row's name so that its table fits the screen."""
    return _format_value(name if len(name) <= 18 else f"{name[:17]}…")


def _count_parameters(model: NativeModel) -> int:
    return sum(tensor.size for tensor in model.tensors().values())


def _format_all_metadata(model: NativeModel) -> str:
    header = {key: model.card[key] for key in ("name", "architecture", "elements")}
    card = header | {"file": str(model.path), "parameters": _count_parameters(model)} | model.card
    order = sorted(card, key=lambda key: (isinstance(card[key], dict), key == "provenance"))  # the longest is last
    return "\n".join(_format_section({key: card[key] for key in order}, ""))


def _format_section(section: dict, indent: str) -> Iterator[str]:
    for key, value in section.items():
        if key == "fingerprint":  # hundreds of numbers, which only the LAMMPS plugin reads; --json shows them
            continue
        title = f"{indent}{_format_value(key)}:"
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            value = {str(index + 1): item for index, item in enumerate(value)}
        if isinstance(value, str) and "\n" in value.strip():
            body = [f"{indent}  {_format_value(line)}".rstrip() for line in value.strip().splitlines()]
        elif not isinstance(value, dict) or not value or (indent and _is_single_line(value)):
            yield f"{title} {_format_value(value)}"
            continue
        elif _is_table(value):
            rows = [
                {"": _format_value(name)} | {_format_value(k): _format_value(v) for k, v in row.items()}
                for name, row in value.items()
            ]
            body = [f"{indent}  {line}" for line in format_table(rows).splitlines()]
        else:
            body = list(_format_section(value, indent + "  "))
        yield title if indent else f"\n{title}"
        yield from body


def _is_single_line(section: dict) -> bool:
    return not any(isinstance(value, dict) for value in section.values()) and len(_format_value(section)) < 90


def _is_table(section: dict) -> bool:
    """Return whether `section` has several entries, each a dictionary of numbers."""
    return len(section) > 1 and all(
        isinstance(row, dict) and row and all(isinstance(value, int | float | None) for value in row.values())
        for row in section.values()
    )


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return (
            ", ".join(f"[{_format_value(item)}]" if isinstance(item, list) else _format_value(item) for item in value)
            or "none"
        )
    if isinstance(value, dict) and value:
        return "; ".join(f"{_format_value(key)} = {_format_value(item)}" for key, item in value.items())
    if value in (None, {}, ""):
        return "none"
    text = f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e4 else str(value)
    return "".join(character if character.isprintable() else " " for character in text)  # no terminal escape codes
