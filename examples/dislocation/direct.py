"""Direct relaxations of a vacancy at each site of one slice, with and without the dislocation."""

from pathlib import Path

import numpy as np

from vacform.config.recipe import PotentialTable
from vacform.labelling.cutout import PRECISE_MAX_REMAINDER, CutoutLabeller
from vacform.labelling.engine import Engine
from vacform.labelling.potential import read_potential
from vacform.structures import read_frames
from vacform.support.tables import write_csv

ELEMENTS = ("Fe", "Ni", "Cr", "Co")
POTENTIAL = PotentialTable(pair_style="eam/alloy", pair_coeff=("* * FeNiCrCoCu-heafixed.setfl Fe Ni Cr Co",))
WINDOW_FRACTIONS = (0.62, 0.45)  # the slice's half widths along x and y, relative to the cylinder's radius
SLICE_THICKNESS = 3.538 * np.sqrt(1.5) / 2  # Å: three (112) planes


def write_direct_values():
    """Write the removal energies of the slice's sites to direct.csv, with NaN where the vacancy does not stay."""
    Path("direct.csv").unlink(missing_ok=True)  # it describes an earlier sample
    frames = {name: next(read_frames(f"{name}.dump")) for name in ("perfect", "dislocation")}
    positions = frames["perfect"].positions
    in_window = (np.abs(positions[:, :2]) < np.multiply(WINDOW_FRACTIONS, positions[:, 1].max())).all(axis=1)
    sites = np.flatnonzero(in_window & (np.abs(positions[:, 2] - 2 * SLICE_THICKNESS) < SLICE_THICKNESS / 2))
    print(f"Relaxing {2 * len(sites):,} vacancies ...", flush=True)
    columns = {"index": sites}
    with Engine(read_potential(POTENTIAL, ELEMENTS, Path.cwd())) as engine:
        for name, atoms in frames.items():
            species = np.array([ELEMENTS.index(symbol) for symbol in atoms.symbols])
            # `compute_removal_energies` would first relax the whole frame, and so release the fixed rim.
            labeller = CutoutLabeller(
                engine, atoms.cell.array, atoms.positions, species, atoms.pbc, PRECISE_MAX_REMAINDER
            )
            removal_energies, stability = labeller.label_sites(sites)
            columns[name] = np.where(stability == 1, removal_energies, np.nan)
    write_csv("direct.csv", [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])
