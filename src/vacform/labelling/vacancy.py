"""Relaxation of one vacancy at fixed cell, with the validity checks for its label."""

import numpy as np

from vacform.dataset import DropReason
from vacform.labelling.host import ENERGY_TOLERANCE, Host
from vacform.labelling.relaxation import DisplacementExceededError, EnergySurface, Minimum, relax_positions

# In nearest-neighbour distances.
MAX_SITE_DISPLACEMENT = 0.35  # an atom that moves further has left its site
_NEAR_FIELD_RADIUS = 2.1
_MAX_NEAR_DISPLACEMENT, _MAX_FAR_DISPLACEMENT = 0.2, 0.025  # larger displacements trigger the reinsertion test
_ELASTIC_DECAY = 0.3  # far-field displacements up to this fraction of the maximum also count as elastic


def get_stability(outcome: Minimum | DropReason) -> float:
    """Return the `stability` label of a result of `relax_vacancy`: 1, 0, or NaN if it is unknown."""
    if isinstance(outcome, Minimum):
        return 1.0
    return 0.0 if outcome in (DropReason.VACANCY_MOVED, DropReason.HOST_REARRANGED) else np.nan


def relax_vacancy(
    engine: EnergySurface, host: Host, site: int, start: np.ndarray, tolerance: float, scale: float = 1.0
) -> Minimum | DropReason:
    """Return the relaxed vacancy, or the reason to drop its label. `engine` has `host` loaded, scaled by `scale`."""
    preconditioner = host.preconditioner
    # At a defect, removing the site's bonds could leave its neighbours unconstrained.
    solver = preconditioner.create_solver([site], None if host.has_defects else preconditioner.get_bonds([site]))
    try:
        minimum = relax_positions(engine, start, solver, tolerance, [site], 1.1 * MAX_SITE_DISPLACEMENT * host.spacing)
    except DisplacementExceededError:
        return DropReason.VACANCY_MOVED
    if minimum is None:
        return DropReason.NOT_CONVERGED
    host_positions = scale * host.positions
    shifts = minimum.positions - host_positions
    shifts -= np.ones(len(shifts)) @ shifts / len(shifts)
    shifts[site] = 0.0
    distances = np.sqrt(np.einsum("ai,ai->a", shifts, shifts)) / host.spacing
    if distances.max() > MAX_SITE_DISPLACEMENT:
        return DropReason.VACANCY_MOVED
    displaced = host.positions[distances > max(_MAX_FAR_DISPLACEMENT, _ELASTIC_DECAY * distances.max())]
    radius = np.linalg.norm(host.wrap_vectors(displaced - host.positions[site]), axis=1).max(initial=0.0)
    if distances.max() > _MAX_NEAR_DISPLACEMENT or radius > _NEAR_FIELD_RADIUS * host.spacing:
        # Reinserting the atom must restore the host.
        before, after = (
            relax_positions(engine, positions, preconditioner.solve_displacements, tolerance)
            for positions in (host_positions, host_positions + shifts)
        )
        if before is None or after is None or abs(after.energy - before.energy) > ENERGY_TOLERANCE:
            return DropReason.HOST_REARRANGED
    return minimum
