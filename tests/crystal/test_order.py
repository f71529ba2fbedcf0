"""Warren-Cowley parameters of ordered structures."""

import numpy as np
import pytest
from ase.build import bulk

from vacform.crystal.order import compute_warren_cowley, count_pairs
from vacform.crystal.site_map import map_to_lattice


@pytest.mark.parametrize(
    ("lattice", "basis", "expected_first_shell"), [("bcc", [0, 1], -1), ("fcc", [0, 1, 1, 1], -1 / 3)]
)
def test_b2_and_l12_have_analytic_order_parameters(lattice, basis, expected_first_shell):
    mapping = map_to_lattice(bulk("Ni", lattice, a=3.2, cubic=True).repeat(3))
    occupancy = mapping.build_occupancy(np.tile(basis, 27))
    order = compute_warren_cowley([count_pairs(mapping.grid, occupancy, 3, shell) for shell in (1, 2)])
    assert order[:, 0, 1] == pytest.approx([expected_first_shell, 1])
    assert np.isnan(order[:, 2]).all()
