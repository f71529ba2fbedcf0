"""Direct removal energies of chosen sites in a user's frame."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import threadpool_limits

from vacform.errors import VacformError
from vacform.labelling.cutout import PRECISE_MAX_REMAINDER, CutoutLabeller
from vacform.labelling.engine import Engine
from vacform.labelling.input_structures import prepare_frame
from vacform.labelling.model_potential import read_named_potential
from vacform.labelling.regions import FrameQuencher


def compute_removal_energies(
    atoms: Atoms, sites: ArrayLike, *, pair_style: str, pair_coeff: str | Sequence[str]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Quench a frame at fixed cell, and relax a vacancy at each of `sites` in a cut-out, with LAMMPS in this process.

    Args:
        atoms: The frame, of any size and periodicity.
        sites: Atom indices.
        pair_style: The arguments of LAMMPS's `pair_style`.
        pair_coeff: The arguments of its `pair_coeff`, which end in the elements, or a list of such. Without element
            names, the atom types are the frame's elements in alphabetical order.

    Returns:
        Each site's removal energy in eV, and its stability, 1 or 0. Both are NaN if the relaxation does not converge.
    """
    indices = np.asarray(sites)
    if (
        indices.ndim != 1
        or (indices.size and indices.dtype.kind not in "iu")
        or not np.all((indices >= 0) & (indices < len(atoms)))
    ):
        raise VacformError(f"sites must be a list of atom indices from 0 to {len(atoms) - 1}, not {indices!r}")
    potential = read_named_potential(pair_style, pair_coeff, sorted(atoms.symbols.species()))
    frame = prepare_frame(atoms, "the frame", potential.elements)
    quencher, labels = FrameQuencher(frame, potential.elements), np.full((2, len(indices)), np.nan)
    is_pending = np.ones(len(indices), bool)
    with threadpool_limits(1), Engine(potential) as engine:
        if not quencher.is_whole:
            is_pending = np.array([not quencher.is_relaxed(engine, site) for site in indices], bool)
            arguments = (frame.cell.array, frame.positions, quencher.species)
            labeller = CutoutLabeller(engine, *arguments, max_remainder=PRECISE_MAX_REMAINDER)
            labels[:, ~is_pending] = labeller.label_sites(indices[~is_pending])
        while is_pending.any():
            centre = indices[is_pending][0]
            is_served = is_pending & (quencher.is_whole | np.isin(indices, quencher.find_patch_sites(centre)))
            region = quencher.quench_region(engine, centre)
            labeller = region.create_labeller(engine, PRECISE_MAX_REMAINDER)
            labels[:, is_served] = labeller.label_sites(region.find_rows(indices[is_served]))
            is_pending &= ~is_served
    return labels[0], labels[1]
