"""Names in any letter case, and quoted numbers, in the inputs of `vacform energy`."""

import ase.io
import pytest

from vacform.energy.cells import get_short_names, read_cells


@pytest.mark.parametrize("formula", ["mo3ta", "MO3TA", "Mo0.75Ta.25"])
def test_composition_is_read_in_any_letter_case(cli, tmp_path, formula):
    cli("energy", "anneal", "--repeat", 2, "--composition", formula, "-T", 900, "--sweeps", 2, "-o", tmp_path / "out")
    assert ase.io.read(tmp_path / "out/900K.extxyz").get_chemical_formula() == "Mo12Ta4"


@pytest.mark.parametrize(("entry", "key"), [('E_dft="-3.5"', "E_dft"), ("Energy=-3.5", "energy")])
def test_energy_key_accepts_quoted_number_and_any_letter_case(tmp_path, entry, key):
    path = tmp_path / "cell.extxyz"
    path.write_text(f'2\nLattice="3.2 0 0 0 3.2 0 0 0 3.2" {entry}\nMo 0 0 0\nTa 1.6 1.6 1.6\n')
    assert [cell.energy for cell in read_cells(path, key=key)] == [-3.5]


def test_table_names_keep_decimal_points():
    assert get_short_names(["a/Fe0.25.extxyz.gz", "a/Fe0.75.extxyz"]) == ["Fe0.25", "Fe0.75"]
