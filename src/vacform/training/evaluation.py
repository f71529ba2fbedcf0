"""A vacancy model's errors on labelled cells: overall, and by group of cells, strain, species and temperature."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from vacform.dataset import THERMAL, DataSet, Sample, State
from vacform.dataset.directory import DataSetOrPath
from vacform.fitting.report import ErrorStatistics, Report, Rows, check_split_name, convert_to_rows, get_split_seed
from vacform.inference.registry import ModelOrName, load_vacancy_model
from vacform.inference.vacancy import Sites
from vacform.labelling.structure import at_defect
from vacform.training.dataset_split import DatasetSplit, is_perfect_crystal_group

_MAX_PARITY_POINTS = 20_000
_VOLUME_RATIO_EDGES = (0.9, 0.97, 1.03, 1.1)
# For each stored column: the row of `_compute_site_errors`, and its metric. The bias of an indicator is its mean.
_COLUMNS = {
    "answered": (0, "bias"),
    "energy MAE": (1, "MAE"),
    "volume MAE": (2, "MAE"),
    "enthalpy MAE": (3, "MAE"),
    "removal MAE": (5, "MAE"),
    "energy RMSE": (1, "RMSE"),
    "within 2 sigma": (4, "bias"),
}

type _Tables = dict[str, dict[str, dict[str, dict[str, Any]]]]


def evaluate(
    model: ModelOrName,
    data: DataSetOrPath | Sequence[DataSetOrPath],
    part: str = "test",
    *,
    given_strain: bool = False,
    reference: Literal["sample", "local"] | None = None,
) -> Report:
    """Measure a vacancy model's errors on one part of its own split.

    Args:
        model: A model, a bundled model's name, or a path.
        data: One or more data sets, or their directories.
        part: `test` (unseen in training and in model selection), `validation`, `train` or `all`.
        given_strain: Pass each cell's F to a Deep Sets model, as in the paper, instead of the local strain.
        reference: The reservoir, as in `predict`.

    Returns:
        A report whose `tables[table][row][variant]` has metrics such as `energy MAE`, in eV and Å³, over the answered
        sites. `overall[variant]` covers all cells. The tables are `all`, `cells`, `strain` and `species`; the last two
        exclude sites at defects. A variant is `relaxed`, `ideal`, a temperature such as `300 K`, or `MD` for thermal
        frames that have only enthalpy labels.
    """
    check_split_name(part)
    model = load_vacancy_model(model)
    structure_type = model.card.get("domain", {}).get("lattice", "fcc")
    split = DatasetSplit(DataSet.open_all(data), model.elements, part, get_split_seed(model))
    statistics: dict[tuple[str, str, str], ErrorStatistics] = defaultdict(lambda: ErrorStatistics(6))
    pairs_by_variant: dict[str, list[np.ndarray]] = defaultdict(list)
    rng = np.random.default_rng(0)
    for group, samples in split.iterate_cells():
        for sample, masks in _classify_sites(samples, group, split.elements, structure_type):
            state, variant = sample.state, sample.frame.variant
            if sample.frame.kind == THERMAL and not np.isfinite(state.energy).any():
                variant = "MD"  # such frames have arbitrary temperatures
            deformation = state.deformation if given_strain and np.isfinite(state.deformation).all() else None
            # A user's frame may be stored as patches, whose artificial surfaces would bias a sample's reservoir.
            frame_reference = reference or ("local" if "frames" in group else None)
            sites = model.predict(
                split.build_atoms(sample), deformation=deformation, reference=frame_reference, threads=1
            )
            errors = _compute_site_errors(sites, state, model.has_removal_energy)
            for (table, row), mask in masks.items():
                statistics[table, row, variant].add_errors(errors[:, mask & state.has_any_label])
            pairs = np.stack([state.energy, sites.energy], axis=1)
            pairs = pairs[np.isfinite(pairs).all(axis=1)]
            # Without the copy, the slice would keep all of the frame's pairs in memory.
            pairs_by_variant[variant].append(rng.permutation(pairs)[: -(-_MAX_PARITY_POINTS // len(split))].copy())

    tables = _create_tables(statistics)
    overall = tables["all"]["all"]
    variants = sorted((name for name, pairs in pairs_by_variant.items() if any(map(len, pairs))), key=_rank_variant)
    return Report(
        tables=tables,
        blocks=[f"{model.name} on {len(split.cells)} cells (part: {part}), in eV and Å³", *_create_blocks(tables)],
        metadata={
            "cells": len(split.cells),
            "by positions": overall,
            "energy MAE by cells": _pivot_table(tables["cells"]),
        },
        parity={
            f"{name}: MAE {overall[name]['energy MAE']:.4f} eV": np.concatenate(pairs_by_variant[name])
            for name in variants[:1] + variants[-1:]
        },
    )


def _create_tables(statistics: dict[tuple[str, str, str], ErrorStatistics]) -> _Tables:
    tables: _Tables = {}
    for table, row, variant in sorted(statistics, key=lambda key: (key[0], key[1], _rank_variant(key[2]))):
        if site_count := (entry := statistics[table, row, variant]).sample_count:
            values = {column: entry.get_metrics(index)[metric] for column, (index, metric) in _COLUMNS.items()}
            rounded = {column: value and round(value, 5) for column, value in values.items()}
            tables.setdefault(table, {}).setdefault(row, {})[variant] = {"sites": site_count, **rounded}
    return tables


def _pivot_table(table: dict[str, Any], column: str = "energy MAE") -> dict[str, dict[str, float | None]]:
    """Return one column's values by row and variant, without the rows that have none."""
    rows = {row: {name: metrics[column] for name, metrics in variants.items()} for row, variants in table.items()}
    return {row: values for row, values in rows.items() if any(value is not None for value in values.values())}


def _create_blocks(tables: _Tables) -> Iterator[str | Rows]:
    overall, energies = tables["all"]["all"], _pivot_table(tables["cells"])
    enthalpies = {
        row: values for row, values in _pivot_table(tables["cells"], "enthalpy MAE").items() if row not in energies
    }
    yield convert_to_rows("positions", overall)
    for title, name_column, rows in (
        ("Energy MAE by cells", "cells", energies),
        ("Enthalpy MAE of cells that have no other label", "cells", enthalpies),
        ("Removal energy MAE of stable sites, by cells", "cells", _pivot_table(tables["cells"], "removal MAE")),
        ("Fraction of sites answered, by cells", "cells", _pivot_table(tables["cells"], "answered")),
        ("Energy MAE by strain", "strain", _pivot_table(tables.get("strain", {}))),
        ("Energy MAE by species", "species", _pivot_table(tables.get("species", {}))),
    ):
        if rows:
            yield title
            yield convert_to_rows(name_column, {row: dict.fromkeys(overall) | values for row, values in rows.items()})


def _compute_site_errors(sites: Sites, state: State, has_removal_energy: bool) -> np.ndarray:
    """Return [6, atoms], with NaN where a value is undefined.

    The rows are answered, the errors of energy, volume and enthalpy, within 2 sigma, and the removal energy's error.
    Unstable sites count only in the first and the fifth.
    """
    enthalpy = sites.enthalpy(pressure_GPa=np.nan_to_num(state.pressure_GPa))
    errors = np.abs([sites.energy - state.energy, sites.volume - state.volume, enthalpy - state.enthalpy])
    primary_error = np.where(np.isnan(state.energy), errors[2], errors[0])
    removal_error = np.abs((sites.removal_energy if has_removal_energy else np.nan) - state.removal_energy)
    primary_error = np.where(np.isnan(primary_error), removal_error, primary_error)
    is_covered = np.where(np.isnan(primary_error), np.nan, primary_error <= 2 * sites.sigma)
    return np.vstack([sites.answered, errors, is_covered, np.where(state.stability == 0, np.nan, removal_error)])


def _classify_sites(
    samples: Iterator[Sample], group: dict[str, Any], elements: Sequence[str], structure_type: str
) -> Iterator[tuple[Sample, dict[tuple[str, str], np.ndarray]]]:
    """Yield each frame with a site mask per (table, row). The masks come from a state's first, static frame."""
    previous_state, masks, name = None, {}, group["name"]
    for sample in samples:
        state = sample.state
        if not state.has_same_labels(previous_state):
            strain, all_sites = _classify_strain(state.deformation), np.ones(len(state.species), bool)
            if is_perfect_crystal_group(group):
                is_bulk = all_sites
                masks = {("cells", f"{name}, {'unstrained' if strain == 'none' else 'strained'}"): all_sites}
            else:
                # A microstructure's thermal copies are states of their own, after the relaxed one.
                if "host" not in group or sample.frame.kind != THERMAL or previous_state is None:
                    is_bulk = ~at_defect(sample.frame.positions, state.lattice, structure_type)
                masks = {("cells", name): all_sites, ("cells", f"{name}, at defects"): ~is_bulk}
            masks |= {("all", "all"): all_sites, ("strain", strain): is_bulk}
            masks |= {("species", symbol): is_bulk & (state.species == index) for index, symbol in enumerate(elements)}
        previous_state = state
        yield sample, masks


def _classify_strain(deformation: np.ndarray) -> str:
    if not np.isfinite(deformation).all():
        return "unknown"
    if np.allclose(deformation, np.eye(3)):
        return "none"
    edges = ("0", *_VOLUME_RATIO_EDGES, "any")
    index = int(np.searchsorted(_VOLUME_RATIO_EDGES, np.linalg.det(deformation)))
    return f"V/V0 {edges[index]} to {edges[index + 1]}"


def _rank_variant(variant: str) -> float:
    return {"relaxed": -2.0, "ideal": -1.0, "MD": np.inf}.get(variant) or float(variant.split()[0])
