"""The labeller's packed EAM style, against LAMMPS's own."""

import numpy as np
import pytest
from ase.build import bulk

from vacform.config.recipe import PotentialTable
from vacform.labelling.engine import Engine
from vacform.labelling.potential import read_potential


def create_potential(style, file, elements, directory):
    table = PotentialTable(pair_style=style, pair_coeff=(f"* * {file} {elements}",))
    return read_potential(table, tuple(elements.split()), directory)


def evaluate_cell(potential, allow_packed, seed=0):
    """Returns whether the packed style ran, its evaluation of a sheared alloy with a vacancy, and per-atom energies."""
    random = np.random.default_rng(seed)
    atoms = bulk("Ni", a=random.uniform(3.4, 4.0), cubic=True).repeat(3)
    atoms.set_cell(atoms.cell.array @ (np.eye(3) + random.uniform(-0.05, 0.05, (3, 3))), scale_atoms=True)
    atoms.positions += random.normal(0, 0.1, (len(atoms), 3))
    with Engine(potential, allow_packed) as engine:
        engine.load_cell(atoms.cell.array, atoms.positions, random.integers(len(potential.elements), size=len(atoms)))
        atom_energies = engine.compute_atom_energies()
        return engine.is_packed, engine.evaluate_forces(atoms.positions, [5]), atom_energies


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("style", "file", "elements"),
    [
        ("eam/alloy", "NiAlH_jea.eam.alloy", "Al Ni"),
        ("eam/fs", "AlFe_mm.eam.fs", "Fe Al"),
        pytest.param("eam/alloy", "NiCoCr.lammps.eam", "Co Cr Ni", marks=pytest.mark.potential("NiCoCr.lammps.eam")),
        pytest.param(
            "eam/alloy",
            "FeNiCrCoCu-heafixed.setfl",
            "Co Cr Fe Ni",
            marks=pytest.mark.potential("FeNiCrCoCu-heafixed.setfl"),
        ),
    ],
)
def test_packed_style_matches_lammps(style, file, elements, seed, tmp_path):
    potential = create_potential(style, file, elements, tmp_path)
    is_packed, actual, actual_energies = evaluate_cell(potential, True, seed)
    is_reference_packed, expected, expected_energies = evaluate_cell(potential, False, seed)
    assert is_packed and not is_reference_packed
    assert actual.energy == pytest.approx(expected.energy, abs=2e-4)
    assert actual.pressure == pytest.approx(expected.pressure, abs=1e-5)
    np.testing.assert_allclose(actual.forces, expected.forces, atol=3e-3)
    np.testing.assert_allclose(actual_energies, expected_energies, atol=2e-5)


def test_table_that_depends_on_the_interpolation_keeps_lammps_style(tmp_path):
    """This file has only 500 knots, and a step at its cutoff."""
    potential = create_potential("eam/alloy", "CuNi.eam.alloy", "Cu Ni", tmp_path)
    is_packed, actual, _ = evaluate_cell(potential, True)
    assert not is_packed
    assert actual.energy == evaluate_cell(potential, False)[1].energy
