"""Other pair styles and lattices."""

import numpy as np
import pytest

from vacform.labelling.structure import at_defect


@pytest.mark.potential("CoNiCrFeMn.meam")
def test_meam_labels_are_plausible(label_one_cell):
    elements = ["Fe", "Ni"]
    potential = {"pair_style": "meam", "pair_coeff": "* * library.meam Co Ni Cr Fe Mn CoNiCrFeMn.meam Fe Ni"}
    [(state, _)], dropped = label_one_cell({"sites": 4}, elements=elements, potential=potential, force_tolerance=0.12)
    assert not dropped and state.labelled.sum() == 4
    assert state.energy[state.labelled] == pytest.approx(1.7, abs=0.6)
    assert state.chemical_potentials == pytest.approx([-4.29, -4.45], abs=0.2)  # the cohesive energies


@pytest.mark.potential("W_Mo_Nb.adp.alloy")
def test_adp_labels_in_bcc_are_plausible(label_one_cell):
    potential = {"pair_style": "adp", "pair_coeff": "* * W_Mo_Nb.adp.alloy Mo W"}
    crystal = {"lattice": "bcc", "lattice_constant": 3.2, "repeat": 4}
    [(state, frames)], dropped = label_one_cell(
        {"sites": 4}, elements=["Mo", "W"], potential=potential, crystal=crystal
    )
    assert not dropped and not at_defect(frames[0].positions, state.lattice, "bcc").any()
    assert state.energy[state.labelled] == pytest.approx(3.2, abs=0.7)


def test_hcp_labels_match_plain_lammps(label_one_cell, load_plain_lammps):
    crystal = {"lattice": "hcp", "lattice_constant": 2.5, "repeat": [4, 3, 3]}
    [(state, frames)], _ = label_one_cell({"sites": 2}, elements=["Co"], crystal=crystal)
    assert not at_defect(frames[0].positions, state.lattice, "hcp").any()
    lammps = load_plain_lammps(state.lattice, frames[0].positions, state.species)
    reference_energy = lammps.get_thermo("pe") * (1 - 1 / len(state.species))
    lammps.commands_list(["group vacancy id 1", "delete_atoms group vacancy", "fix free all box/relax iso 0"])
    lammps.command("minimize 0 1e-3 500 1000")
    assert state.energy[state.labelled] == pytest.approx(lammps.get_thermo("pe") - reference_energy, abs=1e-3)


def test_constant_snap_overlay_shifts_only_chemical_potential(label_one_cell, tmp_path):
    """A constant SNAP term shifts the chemical potential, but no label. Its path needs quoting."""
    directory = tmp_path / "José's $work # 1"
    directory.mkdir()
    (directory / "Ni.snapcoeff").write_text("# one constant\n1 2\nNi 0.5 1.0\n-1.25\n0.0\n")
    (directory / "Ni.snapparam").write_text("rcutfac 3.0\ntwojmax 0\n")
    potential = {
        "pair_style": "hybrid/overlay eam/alloy snap",
        "pair_coeff": ["* * eam/alloy FeNiCrCoCu-heafixed.setfl Ni", "* * snap Ni.snapcoeff Ni.snapparam Ni"],
    }
    [(shifted, _)], _ = label_one_cell({"sites": 2}, elements=["Ni"], potential=potential, directory=directory)
    [(plain, _)], _ = label_one_cell({"sites": 2}, elements=["Ni"])
    assert shifted.chemical_potentials == pytest.approx(plain.chemical_potentials - 1.25, abs=1e-5)
    np.testing.assert_allclose(shifted.energy, plain.energy, atol=1e-4)
