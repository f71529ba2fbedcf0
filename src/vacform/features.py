"""Neighbours and the networks' inputs, computed by the core. docs/reference/model-format.md defines each array."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vacform import _core
from vacform.errors import VacformError

_MAX_SPECIES = 118


def serialize_geometry(geometry: Mapping[str, Any]) -> str:
    """Return the metadata's `geometry` as JSON text for the core."""
    return json.dumps(dict(geometry), default=lambda value: np.asarray(value).tolist())


class FeatureBuilder:
    """Bins owned and ghost atoms once, then computes the features of any batch of owned atoms.

    `basis` and `shell_basis` are for "two-hop", and `deformation` is for "deepsets".
    """

    def __init__(
        self,
        architecture: str,
        geometry: Mapping[str, Any],
        n_species: int,
        *,
        basis: ArrayLike | None = None,
        shell_basis: ArrayLike | None = None,
        deformation: ArrayLike | None = None,
        device: str = "cpu",
    ) -> None:
        text = serialize_geometry(geometry)
        self._builder = _core.FeatureBuilder(architecture, text, n_species, basis, shell_basis, deformation, device)

    def bin(self, positions: ArrayLike, species: ArrayLike, owned: int, *, threads: int = 1) -> None:
        """Bin `owned` atoms followed by their ghosts. Species -1 marks an element that the model lacks."""
        self._builder.bin(positions, species, owned, threads)

    def compute_rows(self, sites: ArrayLike, *, threads: int = 1) -> dict[str, Any]:
        """Return the features of the owned atoms `sites`: NumPy arrays on the CPU, or DLPack arrays on a GPU.

        For two hops, `shell_index` indexes owned and ghost atoms, and `inside` depends only on an atom's own
        neighbours: a site is answered only if `complete` also holds for each atom of its shell.
        """
        indices = np.asarray(sites)
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise VacformError(f"sites must be a list of atom indices, not {indices.dtype} of shape {indices.shape}")
        return self._builder.compute_rows(indices, threads)


def periodic_images(
    positions: ArrayLike, cell: ArrayLike, pbc: ArrayLike, cutoff: float
) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """Return the wrapped positions followed by their images within `cutoff` of the cell, and each row's atom index."""
    return _core.build_periodic_images(positions, cell, pbc, cutoff)


def neighbour_pairs(
    positions: ArrayLike, cell: ArrayLike, pbc: ArrayLike, cutoff: float
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float64]]:
    """Return i, j and the vector from i to j of all pairs within `cutoff`, in both directions and sorted by i."""
    all_positions, owner = periodic_images(positions, cell, pbc, cutoff)
    centre, neighbour = _core.find_neighbour_pairs(all_positions, np.shape(positions)[0], cutoff)
    return centre, owner[neighbour], all_positions.take(neighbour, axis=0) - all_positions.take(centre, axis=0)


def two_hop_features(
    positions: ArrayLike,
    cell: ArrayLike,
    pbc: ArrayLike,
    species: ArrayLike,
    *,
    n_species: int,
    geometry: Mapping[str, Any],
    basis: ArrayLike,
    shell_basis: ArrayLike,
) -> dict[str, NDArray[Any]]:
    """Return `moments`, `shell_index`, `shell_direction`, `shell_radial` and `inside` for every atom of a structure."""
    builder = FeatureBuilder("two-hop", geometry, n_species, basis=basis, shell_basis=shell_basis)
    atom_count, owner = _bin_structure(builder, positions, cell, pbc, species, geometry["cutoff"])
    features = builder.compute_rows(np.arange(atom_count))
    features["shell_index"] = owner[features["shell_index"]]
    complete = features.pop("complete")
    if not complete.all():
        features["inside"] &= complete[features["shell_index"]].all(axis=1)
    return features


def deepsets_features(
    positions: ArrayLike,
    cell: ArrayLike,
    pbc: ArrayLike,
    species: ArrayLike,
    *,
    geometry: Mapping[str, Any],
    deformation: ArrayLike | None = None,
    sites: ArrayLike | None = None,
) -> dict[str, NDArray[Any]]:
    """Return `neighbour_species`, `neighbour_features`, `invariants` and `inside` for `sites`, or for every atom."""
    builder = FeatureBuilder("deepsets", geometry, _MAX_SPECIES, deformation=deformation)
    atom_count, _ = _bin_structure(builder, positions, cell, pbc, species, geometry["cutoff"])
    return builder.compute_rows(np.arange(atom_count) if sites is None else sites)


def _bin_structure(
    builder: FeatureBuilder, positions: ArrayLike, cell: ArrayLike, pbc: ArrayLike, species: ArrayLike, cutoff: float
) -> tuple[int, NDArray[np.int32]]:
    all_positions, owner = periodic_images(positions, cell, pbc, cutoff)
    atom_count = np.shape(positions)[0]
    if np.shape(species) != (atom_count,):
        raise VacformError(
            f"species must have the shape ({atom_count},), one for each position, not {np.shape(species)}"
        )
    builder.bin(all_positions, np.asarray(species)[owner], atom_count)
    return atom_count, owner
