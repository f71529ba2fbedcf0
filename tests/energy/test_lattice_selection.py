"""Training data in which some cells are on another lattice, or on none."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk

import vacform
from vacform.energy.cells import read_cells

FIRST_CELL_BCC = Path(__file__).with_name("first-cell-bcc.extxyz")


def build_cell(lattice, energy):
    atoms = bulk("Cu", lattice, a={"fcc": 3.6, "bcc": 2.86, "hcp": 2.55}[lattice]).repeat((2, 3, 2))
    atoms.symbols[np.random.default_rng(energy).permutation(len(atoms))[:6]] = "Au"
    atoms.info["energy"] = float(energy)
    return atoms


def write_frames(path, frames):
    ase.io.write(path, frames, parallel=False)
    return path


def test_training_uses_the_majority_lattice_and_lists_the_other_frames(cli, tmp_path):
    printed = cli("energy", "train", FIRST_CELL_BCC, "--epochs", 1, "-o", tmp_path / "model")
    assert "1 of 21 cells do not fill the fcc lattice, and are skipped. Frames: 1." in printed
    assert vacform.load(tmp_path / "model").lattice == "fcc"


@pytest.mark.parametrize(("majority", "minority"), [("fcc", "bcc"), ("bcc", "fcc")])
def test_the_majority_is_counted_over_all_files(tmp_path, majority, minority):
    frames = [build_cell(minority, 1), build_cell("hcp", 2), build_cell(majority, 3), build_cell(majority, 4)[1:]]
    paths = [write_frames(tmp_path / "a.extxyz", frames), write_frames(tmp_path / "b.extxyz", build_cell(majority, 5))]
    with pytest.warns(UserWarning, match=rf"a.extxyz: 3 of 4 cells do not fill the {majority} .* Frames: 1, 2, 4\."):
        cells = read_cells(paths)
    assert [(cell.mapping.lattice, cell.energy) for cell in cells] == [(majority, 3), (majority, 5)]


def test_a_relaxation_that_leaves_the_lattice_contributes_none_of_its_steps(tmp_path):
    steps = [build_cell("fcc", 1) for _ in range(3)]
    steps[1].rattle(0.02)
    steps[2].set_cell(steps[2].cell.array * [1.14, 1.14, 0.78], scale_atoms=True)  # the Bain path to bcc
    path = write_frames(tmp_path / "cells.extxyz", [*steps, build_cell("fcc", 2), build_cell("fcc", 3)])
    with pytest.warns(UserWarning, match="skipped") as records:
        assert [cell.energy for cell in read_cells(path)] == [2, 3]
    assert "2 frames are earlier steps" in str(records[0].message) and "Frames: 3." in str(records[1].message)


@pytest.mark.parametrize(
    ("lattices", "required", "message"),
    [
        (["fcc", "bcc"], None, "1 cells are fcc and as many are bcc"),
        (["hcp"], None, "no cell fills the fcc or the bcc lattice: frame 1 of"),
        (["bcc"], "fcc", "no cell fills the fcc lattice: frame 1 of"),
    ],
)
def test_data_without_a_majority_lattice_is_rejected(tmp_path, lattices, required, message):
    path = write_frames(tmp_path / "cells.extxyz", [build_cell(name, index) for index, name in enumerate(lattices)])
    with pytest.raises(vacform.VacformError, match=message):
        read_cells(path, required)
