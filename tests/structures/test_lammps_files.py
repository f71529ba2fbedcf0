"""Files that LAMMPS writes are read as its in-memory atoms, and LAMMPS reads vacform's dumps."""

import numpy as np
import pytest
from ase.geometry import find_mic

from vacform import VacformError
from vacform.lammps import start
from vacform.structures import open_frame_writer, read_frames, stream_frames

ELEMENTS = ["Ni", "Fe", "Co", "Cr"]
BOXES = {
    "orthogonal": "",
    "triclinic": "change_box all triclinic xy final -1.5 xz final 1.1 yz final -0.7 remap units box",
}


@pytest.fixture
def lammps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    instance = start(["-screen", "none", "-log", "none"])
    yield instance
    instance.close()


def create_crystal(lammps, box="orthogonal", style="atomic"):
    """Create 30 atoms with non-contiguous, unsorted IDs and image flags, in a box with a nonzero origin."""
    lammps.commands_string(f"""
        units metal
        atom_style {style}
        atom_modify sort 1 2.0
        lattice fcc 3.5
        region box block -1 1 1 3 0 2
        create_box 4 box
        create_atoms 1 box
        variable atom_type atom 1+id%4
        set group all type v_atom_type
        mass * 1.0
        group deleted id 5 6
        delete_atoms group deleted compress no
        {BOXES[box]}
        displace_atoms all random 0.1 0.1 0.1 1 units box
        displace_atoms all move 9 -4 2 units box
        velocity all create 300 1 loop geom
        pair_style zero 3.0
        pair_coeff * *
        run 0 post no
    """)


def assert_same_as_lammps(atoms, lammps, tolerance=1e-4):
    count = lammps.get_natoms()
    ids, types, positions = (lammps.numpy.extract_atom(name)[:count] for name in ("id", "type", "x"))
    low, high, xy, yz, xz, *_ = lammps.extract_box()
    size = np.subtract(high, low)
    order = np.argsort(ids)
    assert atoms.cell.array == pytest.approx(np.array([[size[0], 0, 0], [xy, size[1], 0], [xz, yz, size[2]]]), abs=1e-4)
    assert atoms.arrays["id"].tolist() == ids[order].tolist()
    assert list(atoms.symbols) == [ELEMENTS[atom_type - 1] for atom_type in types[order]]
    shift = atoms.info.get("Origin", 0) - np.array(low)
    assert find_mic(atoms.positions - shift - positions[order], atoms.cell)[1].max() < tolerance


@pytest.mark.parametrize("box", BOXES)
def test_dump_is_read_with_each_position_style(lammps, box):
    create_crystal(lammps, box)
    for columns in ("x y z", "xs ys zs", "xu yu zu", "xsu ysu zsu", "z y x ix iy iz"):
        lammps.command(f"write_dump all custom out type {columns} id vx modify units yes time yes")
        (atoms,) = read_frames("out", ELEMENTS)
        assert_same_as_lammps(atoms, lammps)
        assert atoms.arrays["vx"].any()


@pytest.mark.parametrize("style", ["atomic", "charge", "molecular", "full", "hybrid charge bond"])
def test_data_file_is_read_with_each_atom_style(lammps, tmp_path, style):
    create_crystal(lammps, "triclinic", style)
    lammps.command("write_data data.alloy")
    (atoms,) = read_frames("data.alloy", ELEMENTS)
    assert_same_as_lammps(atoms, lammps, 1e-12)
    order = np.argsort(lammps.numpy.extract_atom("id")[:30])
    assert atoms.arrays["vy"] == pytest.approx(lammps.numpy.extract_atom("v")[:30][order, 1])
    if "hybrid" not in style:
        path = tmp_path / "data.alloy"
        path.write_text(path.read_text().replace(f"Atoms # {style}", "Atoms"))
        assert_same_as_lammps(next(read_frames(path, ELEMENTS)), lammps, 1e-12)


@pytest.mark.parametrize(
    "command",
    [
        "write_data out",
        "write_data out types labels",
        "write_dump all custom out id typelabel x y z",
        "write_dump all custom out id type element typelabel x y z",
        "write_dump all custom out id element mass x y z modify element Ni Fe Co Cr",
    ],
)
def test_type_labels_take_precedence_over_masses(lammps, command):
    create_crystal(lammps)
    lammps.commands_list(["labelmap atom 1 Ni 2 Fe 3 Co 4 Cr", "mass 1 58.933", command])
    assert_same_as_lammps(next(read_frames("out")), lammps)


def test_cfg_keeps_auxiliary_columns(lammps):
    create_crystal(lammps, "triclinic")
    lammps.command("write_dump all cfg a.*.cfg mass type xs ys zs id vx modify element Ni Fe Co Cr")
    (atoms,) = read_frames("a.0.cfg")
    assert_same_as_lammps(atoms, lammps)
    assert atoms.arrays["vx"].any()


def test_placeholder_carbon_requires_elements(lammps):
    create_crystal(lammps)
    lammps.command("write_dump all custom out id type element x y z")
    with pytest.raises(VacformError, match="pass --elements"):
        next(read_frames("out"))
    assert_same_as_lammps(next(read_frames("out", ELEMENTS)), lammps)


def test_general_triclinic_data_and_dumps_agree(lammps):
    lammps.commands_string("""
        units metal
        lattice custom 3.5 a1 0.5 0.5 0 a2 0 0.5 0.5 a3 0.5 0 0.5 basis 0 0 0 triclinic/general
        create_box 1 NULL 1 3 0 2 0 2
        create_atoms 1 box
        mass * 1.0
        write_data general.data triclinic/general
        write_dump all custom general.dump id type x y z modify triclinic/general yes
        write_dump all custom scaled.dump id type xs ys zs modify triclinic/general yes
    """)
    data, dump, scaled = (next(read_frames(name, ["Ni"])) for name in ("general.data", "general.dump", "scaled.dump"))
    assert data.cell.array == pytest.approx(3.5 * np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1]]))
    for other in (dump, scaled):
        assert other.cell.array == pytest.approx(data.cell.array)
        assert other.positions == pytest.approx(data.positions, abs=1e-4)


def test_rewritten_dump_preserves_layout_and_loads_in_lammps(lammps, tmp_path):
    create_crystal(lammps, "triclinic")
    lammps.commands_list(["change_box all boundary p p fm", "write_dump all custom in.dump id vx type x y z"])
    with open_frame_writer("out.dump") as write:
        for frame in stream_frames("in.dump", ELEMENTS):
            assert frame.atoms.pbc.tolist() == [True, True, False]
            write(frame)
    input_lines, output_lines = ((tmp_path / name).read_text().splitlines() for name in ("in.dump", "out.dump"))
    assert output_lines[:5] == input_lines[:5]
    assert output_lines[8] == input_lines[8] + " element"
    lammps.commands_list(["displace_atoms all move 0.3 0.3 0 units box", "read_dump out.dump 0 x y z"])
    assert_same_as_lammps(next(read_frames("in.dump", ELEMENTS)), lammps)
