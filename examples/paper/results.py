"""vacform's results against the paper's, from a data set with a strain grid and a model trained on it."""

from dataclasses import dataclass, replace

import figures
import numpy as np
from ase import Atoms

from vacform import VacformError
from vacform.dataset import RELAXED, split_cells
from vacform.dataset.directory import TRAINING_ONLY
from vacform.fitting.history import plot_history, read_history
from vacform.support.files import atomic_write
from vacform.support.tables import format_table
from vacform.thermo import Crystal, PowerLaw, labelled_crystals, population, tabulate
from vacform.thermo.plots import plot_against_strain
from vacform.thermo.tables import select_rows

# As published, for comparison only: Table 1 (a, n, c), and the errors of its Sections 2.4 and 4.2.
PAPER_FITS = {
    "Co": (0.5896, 7.55, 1.0749),
    "Cr": (0.0720, 17.29, 1.4437),
    "Fe": (1.3427, 1.75, 0.3237),
    "Ni": (0.2187, 11.05, 1.2068),
    "all": (0.3180, 8.36, 1.2500),
}
PAPER_ERRORS = {"MAE (eV)": 0.026, "RMSE (eV)": 0.035, "R²": 0.9578, "mean error (%)": 1.64, "median error (%)": 1.10}
STRAINS = (-0.08, 0.0, 0.08)


@dataclass(frozen=True)
class StrainGrid:
    """The part of a data set that is like the paper's: the first group of exact labels on a uniaxial strain grid."""

    data: object
    group: int
    strains: dict

    @classmethod
    def from_dataset(cls, data):
        groups = data.manifest.get("recipe", {}).get("cells", [])
        for index, group in enumerate(groups if isinstance(groups, list) else [groups]):
            strains = group.get("strain_grid", {})
            is_complete = np.size(strains.get("uniaxial", ())) >= 3 and "count" not in strains
            if is_complete and group.keys().isdisjoint(TRAINING_ONLY):
                return cls(data, index, {"none": 0} | {mode: strains.get(mode, ()) for mode in ("uniaxial", "shear")})
        raise VacformError(
            f"{data.directory} needs [[cells]] with exact labels, whose strain_grid has at least 3 uniaxial strains "
            "and no `count`"
        )

    def select_cells(self, cells):
        return [cell for cell in cells if cell[0] == self.group]

    def has_loading(self, crystal):
        return np.isclose(crystal.loading.strain, self.strains.get(crystal.loading.mode, ()), atol=2e-6).any()

    def predict_states(self, model, cells, given_strain=True):
        """Yield the labelled and predicted crystal of each relaxed state. As in the paper, Deep Sets receive F."""
        for sample in self.data.samples(cells):
            state = sample.state
            if sample.frame.kind == RELAXED and self.has_loading(
                labelled := Crystal.from_state(state, self.data.elements)
            ):
                atoms = Atoms(labelled.numbers, sample.frame.positions, cell=state.lattice, pbc=True)
                passes_deformation = given_strain and model.architecture == "deepsets"
                sites = model.predict(atoms, deformation=state.deformation if passes_deformation else None)
                predicted = Crystal.predicted(atoms, sites, pressure_GPa=state.pressure_GPa)
                yield labelled, replace(predicted, loading=labelled.loading)


def write_results(data, model, output_directory):
    """Write the figures and tables to `output_directory`, and return the text of results.md."""
    grid = StrainGrid.from_dataset(data)
    cells = grid.select_cells(data.cells())
    splits = split_cells(cells, model.card["provenance"]["training"]["seed"])
    if not (splits["train"] and splits["test"]):
        raise VacformError(f"{data.directory} needs at least 3 cells on its strain grid, and has {len(cells)}")
    tables = tabulate(filter(grid.has_loading, labelled_crystals(data, cells)), [figures.TEMPERATURE_K])
    tables.write(output_directory)
    plot_against_strain(tables, "chemical_potential_eV", output_directory / "figure2.png")
    plot_against_strain(tables, "energy_eV", output_directory / "figure3.png")

    given_pairs, local_pairs = (
        collect_energy_pairs(grid.predict_states(model, splits["test"], passes_deformation))
        for passes_deformation in (True, False)
    )
    paths = {
        name: sorted(
            (
                crystal
                for _, crystal in grid.predict_states(model, splits[split][:1])
                if crystal.loading.mode != "shear"
            ),
            key=lambda crystal: crystal.loading.strain,
        )
        for name, split in (("training cell", "train"), ("unseen cell", "test"))
    }
    figures.plot_figures(given_pairs, paths, output_directory)
    if (history := read_history(model.path)) is not None:
        plot_history(history, output_directory / "figure8.png")

    label_count = sum(row["sites"] for row in select_rows(tables.energies, element="all"))
    errors = [
        {"": "paper", **PAPER_ERRORS},
        {"": "vacform, given F", **compute_error_row(given_pairs)},
        {"": "vacform, local strain", **compute_error_row(local_pairs)},
    ]
    sections = {
        f"Table 1: energy = a (1 + strain)^-n + c, from {label_count:,} labels in {len(cells)} cells": build_fit_rows(
            tables
        ),
        "Mean formation energy (eV): vacform's labels, and the paper's fits": build_energy_rows(tables),
        f"Errors on {len(given_pairs):,} sites of {len(splits['test'])} unseen relaxed cells": errors,
        f"The unseen cell of Figs. 5 to 7, at {figures.TEMPERATURE_K} K": build_population_rows(paths["unseen cell"]),
    }
    text = f"From the data set `{data.name}` and the model `{model.name}`.\n\n"
    text += "".join(f"### {title}\n\n{format_table(rows, 3)}\n\n" for title, rows in sections.items())
    if history is None:
        text += "Fig. 8 is omitted: the model's training directory was not found.\n"
    with atomic_write(output_directory / "results.md") as temporary:
        temporary.write_text(text, encoding="utf-8")
    return text


def collect_energy_pairs(crystal_pairs):
    """Rows of (label, prediction) for every labelled site; an unanswered one is NaN."""
    pairs = np.concatenate(
        [np.column_stack([labelled.energy, predicted.energy]) for labelled, predicted in crystal_pairs]
    )
    return pairs[np.isfinite(pairs[:, 0])]


def compute_error_row(pairs):
    answered = np.isfinite(pairs[:, 1])
    if not answered.any():
        return {"answered (%)": 0.0}
    label, prediction = pairs[answered].T
    error = np.abs(prediction - label)
    relative = 100 * error / np.abs(label)
    values = error.mean(), np.sqrt(np.mean(error**2)), 1 - np.mean(error**2) / label.var()
    row = dict(zip(PAPER_ERRORS, (*values, relative.mean(), np.median(relative)), strict=True))
    return row | {"answered (%)": 100 * answered.mean()}


def build_fit_rows(tables):
    return [
        {"element": fit["element"], "a": fit["a_eV"], "n": fit["n"], "c": fit["c_eV"], "residual": fit["residual_eV"]}
        | dict(zip(("paper's a", "paper's n", "paper's c"), PAPER_FITS.get(fit["element"], ()), strict=False))
        for fit in tables.fits
    ]


def build_energy_rows(tables):
    rows = {}
    for row in select_rows(tables.energies, mode=("uniaxial", "none"), strain=STRAINS, element=tuple(PAPER_FITS)):
        paper_energy = float(PowerLaw(*PAPER_FITS[row["element"]], residual=np.nan)(row["strain"]))
        rows.setdefault(row["element"], {})[row["strain"]] = f"{row['energy_eV']:.3f} ({paper_energy:.3f})"
    return [
        {"vacform (paper)": element} | {f"strain {strain:+.0%}": by_strain[strain] for strain in sorted(by_strain)}
        for element, by_strain in rows.items()
    ]


def build_population_rows(path):
    rows = []
    for crystal in path:
        if crystal.loading.strain in STRAINS and crystal.has_concentration():
            vacancies = population(crystal.enthalpy, figures.TEMPERATURE_K, min_answered_fraction=0)
            rows.append(
                {
                    "strain": f"{crystal.loading.strain:+.0%}",
                    "P (GPa)": crystal.pressure_GPa,
                    "mean H (eV)": np.nanmean(crystal.enthalpy),
                    "largest p": np.nanmax(vacancies.probabilities),
                    "S (kB)": vacancies.entropy_kB,
                    "log10 c": vacancies.log_concentration / np.log(10),
                    "log10 c, Eq. 39": vacancies.log_entropic_concentration / np.log(10),
                }
            )
    return rows
