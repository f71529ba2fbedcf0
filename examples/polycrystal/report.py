"""The segregation spectrum and the effective formation energy of the polycrystal's grains and boundaries."""

import numpy as np

from vacform import thermo
from vacform.structures import read_frames
from vacform.support.plotting import create_panels
from vacform.support.tables import format_table
from vacform.thermo.group_plots import draw_effective_energies, draw_spectrum
from vacform.thermo.tables import select_rows

TEMPERATURE_K = 900
SLICE_THICKNESS = 2.6  # Å


def draw_slice(panel, atoms, segregation, in_grain):
    in_slice = np.abs(atoms.positions[:, 2] - np.median(atoms.positions[:, 2])) < SLICE_THICKNESS / 2
    positions, values = atoms.positions[in_slice, :2], segregation[in_slice]
    panel.plot(*positions[np.isnan(values)].T, "x", color="0.4", markersize=4)
    style = {"cmap": "RdBu", "vmin": -1, "vmax": 1, "linewidths": 0.4}
    style["edgecolors"] = np.where(in_grain[in_slice], "0.85", "black").tolist()
    markers = panel.scatter(*positions.T, c=values, s=(340 / atoms.cell[0, 0]) ** 2, **style)
    panel.figure.colorbar(markers, label="segregation enthalpy (eV)", extend="both")
    panel.set(title="A slice (outlined: boundaries)", xlabel="x (Å)", ylabel="y (Å)", aspect="equal")


def create_report(plot_path, model):
    (atoms,) = read_frames("polycrystal.dump")
    types = thermo.find_structure_types(atoms)
    crystal = thermo.Crystal.predicted(atoms, model.predict(atoms), pressure_GPa=0, structure_types=types)
    in_grain = np.isin(types, ["fcc", "hcp"])
    tables = thermo.tabulate([crystal.group_by(np.where(in_grain, "grains", "boundaries"))], [TEMPERATURE_K])
    tables.write(".")

    with create_panels(plot_path, 3) as (plane, spectrum, effective_energy):
        draw_slice(plane, atoms, crystal.segregation_energy, in_grain)
        draw_spectrum(spectrum, tables)
        draw_effective_energies(effective_energy, tables)

    rows = []
    for means in select_rows(tables.energies, element="all"):
        columns = {"group": "group", "answered": "sites", "unanswered": "sites_left_out", "stability": "stability"}
        rows.append({title: means[name] for title, name in (columns | {"segregation": "segregation_eV"}).items()})
        for vacancies in select_rows(tables.populations, group=means["group"]):
            rows[-1] |= {
                "effective": vacancies["effective_energy_eV"],
                "low": vacancies["effective_energy_low_eV"],
                "high": vacancies["effective_energy_high_eV"],
            }
    title = f"Means, and the effective formation energy at {TEMPERATURE_K} K with its bounds, in eV"
    return f"{title}\n\n{format_table(rows, 3)}"
