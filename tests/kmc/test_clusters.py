"""`predict`, `LatticeState` and `Walk` apply the same limit on vacancy cluster size."""

import numpy as np
import pytest
from ase.build import bulk

import vacform
from vacform import VacformError
from vacform.embedding import LatticeState
from vacform.kmc import KineticMonteCarlo

MODEL = "CoCrFeNi-barriers"
SECOND_NEIGHBOURS = [*(2 * np.eye(3)), *(-2 * np.eye(3))]
ROW = [(step, step, 0) for step in range(1, 8)]


@pytest.mark.parametrize(
    ("offsets", "is_in_domain"), [(SECOND_NEIGHBOURS[:5], True), (SECOND_NEIGHBOURS, False), (ROW, True)]
)
def test_cluster_limit_counts_vacancies_within_two_neighbour_distances(offsets, is_in_domain):
    atoms = bulk("Ni", a=3.52, cubic=True).repeat(7)
    grid_indices = np.rint(atoms.positions / 1.76)
    del atoms[[np.flatnonzero((grid_indices == np.mod(offset, 14)).all(axis=1))[0] for offset in offsets]]

    state = LatticeState(atoms, MODEL)
    assert state.hops(state.initial_sites[0], 1000).answered == is_in_domain
    for call in (
        lambda: vacform.load(MODEL).predict(atoms, [0]),
        lambda: LatticeState(atoms[1:], MODEL),
        lambda: KineticMonteCarlo(atoms[1:], temperature_K=1000).start().advance(1),
    ):
        if is_in_domain:
            call()
        else:
            with pytest.raises(VacformError, match="cluster"):
                call()
