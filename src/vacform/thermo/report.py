"""The thermodynamic tables as text."""

import math

from vacform.support.tables import format_table
from vacform.thermo.crystal import ALL
from vacform.thermo.pool import Row
from vacform.thermo.tables import Tables

MAX_ROW_COUNT = 40
MAX_DILUTE_LOG10_CONCENTRATION = -2
COLUMN_TITLES = {
    "pressure_GPa": "P (GPa)",
    "temperature_K": "T (K)",
    "sites_left_out": "left out",
    "energy_eV": "energy (eV)",
    "enthalpy_eV": "enthalpy (eV)",
    "spread_eV": "spread (eV)",
    "largest_probability": "largest p",
    "entropy_kB": "S (kB)",
    "log10_concentration": "log10 c",
    "segregation_eV": "segregation (eV)",
    "sigma_eV": "sigma (eV)",
    "effective_energy_eV": "-kT ln c (eV)",
    "vacancy_fraction": "of vacancies",
    "unstable_fraction": "unstable",
}


def format_tables(tables: Tables) -> str:
    """Return the main columns of each non-empty table, in Markdown."""
    load_columns = ["structure"] if tables.energies[0]["structure"] else ["series", "mode", "strain"]
    loads: list[Row] = []
    potentials: dict[str, float] = {}
    for row in tables.energies:  # each load's rows end with the one for all elements
        if row["element"] == ALL:
            loads.append(row | potentials)
            potentials = {}
        elif not math.isnan(row["chemical_potential_eV"]):
            potentials[f"mu {row['element']}"] = row["chemical_potential_eV"]
    potential_columns = sorted({key for row in loads for key in row if key.startswith("mu ")})
    is_grouped = any(row["group"] != ALL for row in loads)
    has_segregation = is_grouped or any(abs(row["segregation_eV"]) >= 0.0005 for row in loads)
    energy_columns = ["sites", "sites_left_out", "energy_eV", "spread_eV", "enthalpy_eV", *potential_columns]
    energy_columns += ["segregation_eV"] * has_segregation + ["sigma_eV", "stability"]
    fit_columns = ["series", "element", "over", "a_eV", "n", "c_eV", "residual_eV"]
    population_columns = ["temperature_K", "largest_probability", "entropy_kB", "log10_concentration"]
    population_columns += [
        "effective_energy_eV",
        "bounds (eV)",
        *["vacancy_fraction"] * is_grouped,
        "unstable_fraction",
    ]
    populations = [row | {"bounds (eV)": _format_bounds(row)} for row in tables.populations]
    load_columns += ["group"] * is_grouped + ["pressure_GPa"]
    sections = [
        ("Means over sites", loads, load_columns + energy_columns),
        ("Fits of energy = a (1 + volumetric strain)^-n + c", tables.fits, fit_columns),
        (
            "Equilibrium vacancies (c per site, without vibrational entropy)",
            populations,
            load_columns + population_columns,
        ),
    ]
    return "\n".join(_format_section(title, rows, columns) for title, rows, columns in sections if rows)


def _format_bounds(row: Row) -> str:
    low, high = row["effective_energy_low_eV"], row["effective_energy_high_eV"]
    return "" if math.isnan(low) else f"{low:.3f} to {high:.3f}"


def is_dilute(tables: Tables) -> bool:
    """Whether the dilute limit holds for every row of `tables.populations`."""
    return not any(
        row["log10_concentration"] > MAX_DILUTE_LOG10_CONCENTRATION or row["lowest_enthalpy_eV"] <= 0
        for row in tables.populations
    )


def _format_section(title: str, rows: list[Row], columns: list[str]) -> str:
    columns = [name for name in columns if not all(_is_empty(row.get(name)) for row in rows)]
    visible_rows = [{COLUMN_TITLES.get(name, name): row.get(name) for name in columns} for row in rows[:MAX_ROW_COUNT]]
    hidden_count = len(rows) - len(visible_rows)
    footer = f"\n... and {hidden_count:,} more rows, which -o saves" if hidden_count else ""
    return f"{title}\n\n{format_table(visible_rows, digits=3)}{footer}\n"


def _is_empty(value: object) -> bool:
    return value == "" or (isinstance(value, float) and math.isnan(value))
