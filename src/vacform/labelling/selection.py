"""Selection of the sites to label."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms

from vacform.inference.vacancy import VacancyModel
from vacform.labelling.annealing import AnnealedCell
from vacform.labelling.host import Host
from vacform.labelling.structure import STRUCTURE_TYPES, at_defect, is_near_crystal

_DEFECT_SITE_FRACTION = 0.8  # of the labels, if the defects have that many sites


def shuffle_eligible_sites(host: Host, prototype_name: str, is_slab: bool, random: np.random.Generator) -> np.ndarray:
    """Return the sites that can be labelled, in random order.

    A slab's interior is excluded: its environments are bulk-like, but the free surfaces absorb the relaxation volume.
    """
    sites = random.permutation(len(host.species))
    return sites[at_defect(host.positions, host.cell_matrix, prototype_name, shells=2)[sites]] if is_slab else sites


def select_defect_sites(host: Host, prototype_name: str, sites: np.ndarray, count: int) -> np.ndarray:
    """Return `count` of `sites`, with priority for those at a defect."""
    is_at_defect = at_defect(host.positions, host.cell_matrix, prototype_name)
    defect_sites = sites[is_at_defect[sites]][: round(_DEFECT_SITE_FRACTION * count)]
    return np.concatenate([defect_sites, sites[~np.isin(sites, defect_sites)]])[:count]


def rank_sites_by_uncertainty(
    model: VacancyModel, atoms: Atoms, host: Host | AnnealedCell, prototype_name: str, sites: np.ndarray
) -> np.ndarray:
    """Interleave the in-domain sites of `atoms`, by decreasing sigma, with the out-of-domain sites.

    Sites far from any crystalline atom of the relaxed `host` are excluded, so a liquid has none.
    """
    return rank_predicted_sites(
        model, atoms, sites[is_near_crystal(host.positions, host.cell_matrix, prototype_name)[sites]]
    )


def rank_predicted_sites(model: VacancyModel, atoms: Atoms, sites: np.ndarray) -> np.ndarray:
    """As `rank_sites_by_uncertainty`, without its exclusion."""
    predicted = model.predict(atoms, outside="keep", threads=1)
    in_domain, out_of_domain = sites[predicted.answered[sites]], sites[~predicted.answered[sites]]
    return interleave_sites([in_domain[np.argsort(-predicted.sigma[in_domain], kind="stable")], out_of_domain])


def rank_defect_sites(structure_types: np.ndarray, prototype_name: str, sites: np.ndarray) -> np.ndarray:
    """Interleave the `sites` of another structure than the crystal's with the rest, and give them most positions."""
    is_defect = structure_types[sites] != STRUCTURE_TYPES[prototype_name]
    return interleave_sites([sites[is_defect], sites[~is_defect]], [_DEFECT_SITE_FRACTION, 1 - _DEFECT_SITE_FRACTION])


def interleave_sites(groups: Sequence[np.ndarray], weights: Sequence[float] | None = None) -> np.ndarray:
    """Merge `groups` so that each prefix has them in the ratio of `weights` (default: equal), until one runs out."""
    priorities = [
        np.arange(len(group)) / weight for group, weight in zip(groups, weights or [1] * len(groups), strict=True)
    ]
    return np.asarray(np.concatenate(groups)[np.argsort(np.concatenate(priorities), kind="stable")])
