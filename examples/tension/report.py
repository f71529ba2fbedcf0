"""Pressure, formation enthalpy and the number of vacancies against strain."""

from pathlib import Path

import numpy as np

from vacform.support.plotting import PALETTE, create_panels
from vacform.support.tables import format_table


def create_report(plot_path):
    step, strain, pressure, enthalpy, unanswered, removed, expected = np.loadtxt("history.txt").T
    lines = [line.split() for line in Path("events.txt").read_text().splitlines() if not line.startswith("#")]
    event_step, event_enthalpy = np.array([(tokens[0], tokens[8]) for tokens in lines], float).reshape(-1, 2).T
    percent = 100 * strain
    with create_panels(plot_path, 3) as (pressure_panel, enthalpy_panel, count_panel):
        pressure_panel.plot(percent, pressure, color="black")
        pressure_panel.set(xlabel="strain (%)", ylabel="pressure (GPa)")
        enthalpy_panel.plot(percent, enthalpy, color="black", label="mean over answered sites")
        enthalpy_panel.plot(
            np.interp(event_step, step, percent), event_enthalpy, ".", color=PALETTE[4], label="emptied sites"
        )
        enthalpy_panel.set(xlabel="strain (%)", ylabel="formation enthalpy (eV)")
        enthalpy_panel.legend(frameon=False)
        count_panel.step(percent, removed, where="post", color=PALETTE[4], label="formed")
        count_panel.plot(percent, expected, "--", color="black", label="expected from the rates")
        count_panel.set(xlabel="strain (%)", ylabel="vacancies")
        count_panel.legend(frameon=False)
    return format_table(
        [
            {
                "strain (%)": percent[row],
                "P (GPa)": pressure[row],
                "mean H (eV)": enthalpy[row],
                "unanswered": int(unanswered[row]),
                "vacancies": int(removed[row]),
            }
            for row in np.linspace(0, len(step) - 1, 6).astype(int)
        ],
        2,
    )
