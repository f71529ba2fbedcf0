"""A map of the segregation energy: a site's formation energy minus the mean inside the grains."""

import numpy as np
from scipy.spatial import KDTree

from vacform.structures import read_frames
from vacform.support.plotting import PALETTE, create_panels
from vacform.support.tables import format_table

CORE_DISTANCE, GRAIN_DISTANCE, PLOT_RANGE = 4.0, 9.0, 16.0  # Å from the boundary
COLUMN_WIDTH = 0.9  # Å; atoms closer than this, seen along the tilt axis, form one column


def create_report(plot_path):
    (atoms,) = read_frames("boundary.dump")
    x, y, _ = atoms.positions.T
    answered = atoms.arrays["answered"] == 1
    distance = np.minimum(np.abs(y), atoms.cell[1, 1] / 2 - np.abs(y))
    segregation = atoms.arrays["formation"] - atoms.arrays["formation"][answered & (distance > GRAIN_DISTANCE)].mean()
    near = np.abs(y) < min(PLOT_RANGE, atoms.cell[1, 1] / 4)

    with create_panels(plot_path, 2) as (plane, section):
        points, values = atoms.positions[near & answered, :2], segregation[near & answered]
        period = [atoms.cell[0, 0], atoms.cell[1, 1]]
        # The second % catches a tiny negative coordinate, which the first rounds up to the period itself.
        columns = KDTree(points % period % period, boxsize=period).query_ball_point(points, COLUMN_WIDTH)
        means = [values[column].mean() for column in columns]
        limit = np.abs(means).max()
        plane.plot(x[near & ~answered], y[near & ~answered], "x", color="0.4", markersize=4)
        markers = plane.scatter(
            *points.T, c=means, s=45, cmap="RdBu", vmin=-limit, vmax=limit, edgecolors="0.8", lw=0.3
        )
        plane.figure.colorbar(markers, label="mean along [001] (eV)")
        plane.set(xlabel="x (Å)", ylabel="y (Å)", aspect="equal", title="Vacancy segregation energy")
        section.plot(points[:, 1], values, ".", color=PALETTE[0], markersize=2.5)
        section.axhline(0, color="black", linewidth=0.8)
        section.set(
            xlabel="distance from the boundary (Å)", ylabel="segregation energy (eV)", title="Every answered site"
        )

    rows = []
    for name, in_region in (
        (f"within {CORE_DISTANCE:g} Å", distance < CORE_DISTANCE),
        (f"beyond {GRAIN_DISTANCE:g} Å", distance > GRAIN_DISTANCE),
    ):
        is_answered_in_region = in_region & answered
        rows.append({"region": name, "sites": in_region.sum(), "answered": is_answered_in_region.sum()})
        if is_answered_in_region.any():
            rows[-1] |= {
                "mean (eV)": segregation[is_answered_in_region].mean(),
                "lowest (eV)": segregation[is_answered_in_region].min(),
                "mean sigma (eV)": atoms.arrays["sigma"][is_answered_in_region].mean(),
            }
    return f"Segregation energies; negative ones attract vacancies\n\n{format_table(rows, 3)}"
