"""The GPU kernels apply the same composition and strain checks as the CPU's."""

import numpy as np
import pytest

import vacform


@pytest.mark.parametrize(
    ("stretch", "rattle", "element", "reason"),
    [(0.86, 0.05, "", ""), (0.825, 0.05, "", "stretch"), (0.796, 0, "Ni", "stretch"), (1, 0, "Co", "100.0% Co")],
)
def test_domain_check_matches_the_cpu(device, alloy, stretch, rattle, element, reason):
    model, atoms = vacform.load("CoCrFeNi"), alloy(3, rattle=rattle)
    atoms.set_cell(atoms.cell.array * [stretch, 1, 1], scale_atoms=True)
    if element:
        atoms.symbols[:] = element
    expected, actual = model.predict(atoms), model.predict(atoms, device=device)
    np.testing.assert_array_equal(actual.answered, expected.answered)
    assert reason in actual.unanswered_reason
    assert actual.answered.mean() < 0.02 if reason else actual.answered.mean() > 0.9
