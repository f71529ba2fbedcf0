"""Fingerprints of decorations that are invariant under the cubic point group."""

from functools import cache

import numpy as np

from vacform.crystal.site_map import CUBIC_GROUP, get_offsets_through_shell

_FINGERPRINT_SHELLS = 6


def get_stencil(lattice: str, count: int) -> np.ndarray:
    """Return the offsets of a site itself and of its first `count` shells, in half cube edges."""
    return np.vstack([np.zeros((1, 3), np.int32), get_offsets_through_shell(lattice, count)])


@cache
def get_fingerprint_weights(lattice: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the stencil's offsets, and hash weights of shape (offsets, 48), one column for each operation."""
    offsets = get_stencil(lattice, _FINGERPRINT_SHELLS)
    weights = np.random.default_rng(0).integers(1 << 36, size=len(offsets))
    weight_of_offset = dict(zip(map(tuple, offsets.tolist()), weights, strict=True))
    images = (offsets @ CUBIC_GROUP).tolist()
    # As floats, since the sums are exact integers below 2^53.
    return offsets, np.array([[weight_of_offset[tuple(offset)] for offset in image] for image in images], float).T


def compute_fingerprint(lattice: str, environments: np.ndarray) -> bytes:
    """Return a hash of a decoration that is equal for its rotations, reflections, translations and supercells.

    `environments` holds each site's species at the offsets of `get_fingerprint_weights`.
    """
    codes, counts = np.unique((environments @ get_fingerprint_weights(lattice)[1]).min(axis=1), return_counts=True)
    return codes.tobytes() + (counts // np.gcd.reduce(counts)).tobytes()
