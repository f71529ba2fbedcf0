"""Maps of a vacancy's interaction with the dislocation, from the model and from direct relaxations.

The interaction is a site's energy minus that of the same atom in the perfect crystal. That removes the chemical
scatter, which is larger than the elastic field, except at the glide plane, where slip changes an atom's neighbours.
"""

import numpy as np

from vacform.structures import read_frames
from vacform.support.plotting import PALETTE, create_panels
from vacform.support.tables import format_table

FAR_FIELD_DISTANCE = 7.0  # Å from the glide plane
COLOUR_LIMIT = 0.12  # eV


def draw_map(panel, positions, values, title):
    size = (480 / (np.ptp(positions[:, 0]) + 3)) ** 2
    is_known = np.isfinite(values)
    panel.plot(*positions[~is_known, :2].T, "x", color="0.4", markersize=4)
    style = {"cmap": "RdBu", "vmin": -COLOUR_LIMIT, "vmax": COLOUR_LIMIT, "edgecolors": "0.8", "linewidths": 0.2}
    panel.set(title=title, xlabel="x (Å)", ylabel="y (Å)", aspect="equal")
    return panel.scatter(*positions[is_known, :2].T, c=values[is_known], s=size, **style)


def create_report(plot_path, model):
    (perfect,), (dislocated,) = read_frames("perfect.dump"), read_frames("dislocation.dump")
    table = np.genfromtxt("direct.csv", delimiter=",", names=True)
    sites, direct = table["index"].astype(int), table["dislocation"] - table["perfect"]
    predicted = {}
    for reference in ("sample", "local") if model.has_removal_energy else ("local",):
        with_dislocation, without = (model.predict(atoms, reference=reference) for atoms in (dislocated, perfect))
        predicted[reference] = with_dislocation[sites].energy - without[sites].energy
    positions, default_reference = dislocated.positions[sites], next(iter(predicted))
    y = positions[:, 1]
    is_far = np.abs(y) > FAR_FIELD_DISTANCE

    with create_panels(plot_path, 3) as (model_map, direct_map, parity):
        draw_map(model_map, positions, predicted[default_reference], f"Model, reference {default_reference}")
        markers = draw_map(direct_map, positions, direct, "Direct relaxations")
        direct_map.figure.colorbar(markers, label="interaction energy (eV)", extend="both", shrink=0.7)
        for (reference, values), colour in zip(predicted.items(), PALETTE, strict=False):
            parity.plot(direct[is_far], values[is_far], ".", color=colour, markersize=3.5, label=reference)
        parity.axline((0, 0), slope=1, color="black", linewidth=0.8)
        parity.set(xlabel="direct (eV)", ylabel="model (eV)", title=f"Beyond {FAR_FIELD_DISTANCE:g} Å from y = 0")
        parity.set(xlim=(-COLOUR_LIMIT, COLOUR_LIMIT), ylim=(-COLOUR_LIMIT, COLOUR_LIMIT), aspect="equal")
        parity.legend(frameon=False, title="reference")

    rows = []
    is_known = np.isfinite([direct, *predicted.values()]).all(axis=0)
    for name, in_region in (
        (f"y > {FAR_FIELD_DISTANCE:g} Å", is_far & (y > 0)),
        (f"y < -{FAR_FIELD_DISTANCE:g} Å", is_far & (y < 0)),
        ("between", ~is_far),
    ):
        compared = in_region & is_known
        rows.append({"region": name, "sites": in_region.sum(), "compared": compared.sum()})
        if compared.any():
            rows[-1]["direct"] = direct[compared].mean()
            for reference, values in predicted.items():
                rows[-1][reference] = values[compared].mean()
                rows[-1][f"MAE, {reference}"] = np.abs(values - direct)[compared].mean()
    return f"Mean interaction energies, in eV; negative ones attract vacancies\n\n{format_table(rows, 3)}"
