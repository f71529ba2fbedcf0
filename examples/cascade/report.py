"""A slice through the cascade at its largest and at the end, and the number of unanswered sites over time."""

import numpy as np

from vacform.structures import read_frames
from vacform.support.plotting import create_panels
from vacform.support.tables import format_table


def draw_slice(panel, atoms, height):
    in_region = np.abs(atoms.positions[:, 2] - height) < 1.8
    answered = atoms.arrays["answered"] == 1
    size = (260 / atoms.cell[0, 0]) ** 2
    panel.scatter(*atoms.positions[in_region & ~answered, :2].T, color="0.75", s=size, linewidths=0)
    energies = atoms.arrays["formation"][in_region & answered]
    markers = panel.scatter(
        *atoms.positions[in_region & answered, :2].T, c=energies, s=size, vmin=0.9, vmax=2.1, linewidths=0
    )
    panel.figure.colorbar(markers, label="formation energy (eV)", extend="both")
    panel.set(title=f"{atoms.info['time']:.2f} ps (grey: unanswered)", xlabel="x (Å)", ylabel="y (Å)", aspect="equal")


def create_report(plot_path):
    frames = list(read_frames("cascade.dump"))
    peak = min(frames, key=lambda atoms: atoms.arrays["answered"].sum())
    core = peak.positions[peak.arrays["answered"] == 0, 2]
    _, time, unanswered = np.loadtxt("history.txt").T
    with create_panels(plot_path, 3) as (during, after, history):
        for panel, atoms in ((during, peak), (after, frames[-1])):
            draw_slice(panel, atoms, np.median(core) if core.size else 0)
        history.plot(time, unanswered, color="black")
        history.set(xlabel="time (ps)", ylabel="unanswered sites", ylim=(0, None))
    rows = []
    for name, atoms in (("start", frames[0]), ("peak", peak), ("end", frames[-1])):
        energies = atoms.arrays["formation"][atoms.arrays["answered"] == 1]
        rows.append({"frame": name, "time (ps)": atoms.info["time"], "unanswered": len(atoms) - len(energies)})
        if energies.size:
            rows[-1] |= {"mean energy (eV)": energies.mean(), "lowest (eV)": energies.min()}
    return format_table(rows, 2)
