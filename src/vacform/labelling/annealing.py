"""The molecular dynamics that turns a built microstructure into a realistic sample."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm

from vacform.config.hosts import MicrostructureTable
from vacform.dataset import THERMAL, Frame
from vacform.labelling.defects.specification import DefectSpecification
from vacform.labelling.engine import Engine

_HOLD_FRACTION = 0.55  # of `anneal_ps`, at `anneal_K`; the rest is the ramp to the final temperature
_FINAL_TEMPERATURE_RATIO = 0.2  # of `anneal_K`, before the quench of a cell without `snapshot_K`
_STRAIN_INCREMENT, _INCREMENT_PS = 0.025, 0.3
_STRAINED_HOLD_PS = 0.6
# In eV/Å, on the root mean square force per atom.
_OVERLAP_TOLERANCE, _QUENCH_TOLERANCE = 0.1, 5e-4


@dataclass(frozen=True)
class AnnealedCell:
    cell_matrix: np.ndarray
    positions: np.ndarray  # relaxed at fixed cell
    species: np.ndarray
    snapshot: Frame | None  # the molecular dynamics frame whose quench is `positions`


def anneal_microstructure(
    engine: Engine,
    defect: DefectSpecification,
    spacing: float,
    species: np.ndarray,
    table: MicrostructureTable,
    random: np.random.Generator,
) -> AnnealedCell:
    """Deform the cell if it has a plastic strain, anneal it, apply the elastic strain and quench it.

    The pressure is zero, including the thermal part, so the quench of a snapshot keeps its thermal expansion.
    """
    cell_matrix, positions = spacing * defect.cell_matrix, spacing * defect.positions
    barostat: str | None = "aniso"
    if defect.cell_freedom == "particle":
        barostat = None
    elif defect.plastic_strain is not None:
        barostat = "iso"  # unloading would annihilate the dislocations of a small cell

    def run_dynamics(start_K: float, end_K: float, duration_ps: float, barostat: str | None) -> None:
        nonlocal cell_matrix, positions
        cell_matrix, positions = engine.ramp_temperature(
            cell_matrix, positions, species, (start_K, end_K), duration_ps, barostat, random
        )

    def apply_strain(strain: np.ndarray) -> None:
        nonlocal cell_matrix, positions
        cell_matrix, positions = cell_matrix @ expm(strain), positions @ expm(strain)

    anneal_K, final_K = table.anneal_K, table.snapshot_K or _FINAL_TEMPERATURE_RATIO * table.anneal_K
    overlap_tolerance = _OVERLAP_TOLERANCE * np.sqrt(len(species))
    positions = engine.minimise_positions(cell_matrix, positions, species, overlap_tolerance)
    if defect.plastic_strain is not None:
        increment_count = int(np.ceil(np.linalg.norm(defect.plastic_strain, 2) / _STRAIN_INCREMENT))
        for _ in range(increment_count):
            apply_strain(defect.plastic_strain / increment_count)
            run_dynamics(anneal_K, anneal_K, _INCREMENT_PS, barostat)
    run_dynamics(anneal_K, anneal_K, _HOLD_FRACTION * table.anneal_ps, barostat)
    run_dynamics(anneal_K, final_K, (1 - _HOLD_FRACTION) * table.anneal_ps, barostat)
    if barostat and not table.snapshot_K:
        positions = engine.minimise_positions(cell_matrix, positions, species, overlap_tolerance / 10)
        cell_matrix, positions = engine.minimise_cell(cell_matrix, positions, species, relax_shape=False)
    if barostat and table.elastic_strain:
        axes = np.linalg.qr(random.normal(size=(3, 3)))[0]
        apply_strain(axes * random.uniform(-table.elastic_strain, table.elastic_strain, 3) @ axes.T)
        run_dynamics(final_K, final_K, _STRAINED_HOLD_PS, None)
    snapshot = Frame(positions, THERMAL, table.snapshot_K) if table.snapshot_K else None
    positions = engine.minimise_positions(cell_matrix, positions, species, _QUENCH_TOLERANCE * np.sqrt(len(species)))
    return AnnealedCell(cell_matrix, positions, species, snapshot)
