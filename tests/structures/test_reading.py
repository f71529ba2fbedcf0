"""Structure files give the correct atoms, or an error that names the cause."""

import contextlib
import gzip
import io
import lzma
import re
import tracemalloc
import warnings
from compression import zstd

import ase.io
import numpy as np
import pytest
from ase.constraints import FixAtoms
from hypothesis import given, settings
from hypothesis import strategies as st

from vacform import VacformError
from vacform.structures import read_frames
from vacform.structures.text import Lines, is_number

DATA = """two atoms

2 atoms
2 atom types

0 4 xlo xhi
0 4 ylo yhi
0 4 zlo zhi

Masses

1 58.693
2 55.845

Atoms

7 2 2.0 2.0 1.0
3 1 0.0 0.0 0.0
"""
DUMP = """ITEM: TIMESTEP
100
ITEM: NUMBER OF ATOMS
2
ITEM: BOX BOUNDS pp pp pp
0 4
0 4
0 4
ITEM: ATOMS id type x y z
7 2 2.0 2.0 1.0
3 1 0.0 0.0 0.0
"""
EXTXYZ = """2
Lattice="4 0 0 0 4 0 0 0 4" Properties=species:S:1:pos:R:3
Ni 0.0 0.0 0.0
Fe 2.0 2.0 1.0
"""
POSCAR = """Cu Au, says the title
2.0
2 0 0
0 2 0
0 0 2
Ni Fe
1 1
Direct
0.0 0.0 0.0
0.5 0.5 0.25
"""
CIF = """data_two
_cell_length_a 4
_cell_length_b 4
_cell_length_c 4
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 90
loop_
_atom_site_label
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
_atom_site_occupancy
Ni1 0.0 0.0 0.0 1.0
Fe1 0.5 0.5 0.25 1.0
"""
CFG_HEADER = "Number of particles = 2\nA = 2 Angstrom\n" + "".join(
    f"H0({i + 1},{j + 1}) = {2 * (i == j)} A\n" for i, j in np.ndindex(3, 3)
)
CFG = CFG_HEADER + ".NO_VELOCITY.\nentry_count = 3\n59\nNi\n0.0 0.0 0.0\n56\nFe\n0.5 0.5 0.25\n"
STANDARD_CFG = CFG_HEADER + "59 Ni 0.0 0.0 0.0 0 0 0\n56 Fe 0.5 0.5 0.25 0 0 0\n"
SAMPLES = dict(data=DATA, dump=DUMP, extxyz=EXTXYZ, poscar=POSCAR, cif=CIF, cfg=CFG, standard_cfg=STANDARD_CFG)
NI_FE = ["Ni", "Fe"]


def assert_two_atoms(frames):
    (atoms,) = frames
    assert list(atoms.symbols) == NI_FE
    assert atoms.positions == pytest.approx(np.array([[0, 0, 0], [2, 2, 1]]))
    assert atoms.cell.array == pytest.approx(4 * np.eye(3))
    assert atoms.pbc.all()


@pytest.mark.parametrize("kind", SAMPLES)
@given(
    newline=st.sampled_from(["\n", "\r\n", "\r", " \n", "\t\r\n"]),
    space=st.sampled_from([" ", "   ", "\t"]),
    ending=st.sampled_from(["", "\n", "\n\n \n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    suffix=st.sampled_from(["", ".txt", ".gz", ".xz", ".zst"]),
)
def test_whitespace_newlines_compression_and_file_name_do_not_matter(
    read_content, kind, newline, space, ending, encoding, suffix
):
    content = (SAMPLES[kind].rstrip() + ending).replace(" ", space).replace("\n", newline).encode(encoding)
    compress = {".gz": gzip.compress, ".xz": lzma.compress, ".zst": zstd.compress}.get(suffix, bytes)
    assert_two_atoms(read_content(compress(content), NI_FE, f"my file{suffix}"))


@pytest.mark.parametrize("kind", SAMPLES)
@given(start_fraction=st.floats(0, 1), length=st.integers(0, 400), text=st.text(' \n-.e09#=:"aZ\0', max_size=4))
def test_corrupt_file_is_read_or_raises_vacform_error(read_content, kind, start_fraction, length, text):
    sample = SAMPLES[kind]
    start = int(start_fraction * len(sample))
    with contextlib.suppress(VacformError), warnings.catch_warnings(action="ignore"):
        for atoms in read_content(sample[:start] + text + sample[start + length :], NI_FE):
            assert np.isfinite(atoms.positions).all()
            assert all(len(values) == len(atoms) for values in atoms.arrays.values())


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("exponent", ["D0", "d+00"])
def test_fortran_exponents_are_read_in_every_format(read_content, kind, exponent):
    content = re.sub(r"(?<=[ \n])(\d\.\d+|4)(?=\s)", rf"\g<0>{exponent}", SAMPLES[kind])
    assert exponent in content
    assert_two_atoms(read_content(content, NI_FE))


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("convert", [str.lower, str.upper])
def test_elements_are_accepted_in_any_letter_case(read_content, kind, convert):
    content = re.sub("Ni|Fe", lambda match: convert(match[0]), SAMPLES[kind])
    assert_two_atoms(read_content(content, [convert(symbol) for symbol in NI_FE]))


@pytest.mark.parametrize(
    "content",
    [
        EXTXYZ,
        POSCAR,
        CIF,
        CFG,
        STANDARD_CFG,
        DATA.replace("58.693", "59 # Ni").replace("55.845", "1.0 # Fe, the rest"),
        DATA.replace("Masses", "Atom Type Labels\n\n2 Fe\n1 Ni\n\nMasses").replace("\n7 2", "\n7 Fe"),
        DUMP.replace("7 2", "7 FE").replace("3 1", "3 Ni"),
        EXTXYZ.replace("Lattice", "lattice").replace("species:S", "Z:I").replace("Ni", "28").replace("Fe", "26"),
    ],
)
def test_named_elements_need_no_option(read_content, content):
    assert_two_atoms(read_content(content))


@pytest.mark.parametrize(
    "content", [DATA, DUMP, POSCAR.replace("Ni Fe\n", ""), EXTXYZ.replace("Ni", "1").replace("Fe", "2")]
)
def test_elements_are_never_guessed(read_content, content):
    with pytest.raises(VacformError, match="pass --elements"):
        read_content(content)
    assert_two_atoms(read_content(content, NI_FE))


def test_masses_only_give_hint_or_warning(read_content):
    with pytest.raises(VacformError, match="that is --elements Ni Fe$"):
        read_content(DATA)
    with pytest.raises(VacformError, match="pair_coeff$"):
        read_content(DATA.replace("58.693", "59"))
    with pytest.warns(UserWarning, match="maps type 1 to Co.* is that of Ni"):
        assert list(read_content(DATA, ["Co", "Fe"])[0].symbols) == ["Co", "Fe"]


def test_null_and_unused_types_are_accepted(read_content):
    assert read_content(DUMP, ["Ni", "NULL", "Al"])[0].numbers.tolist() == [28, 0]
    assert_two_atoms(read_content(DATA.replace("2 atom types", "3 atom types"), NI_FE))


def test_elements_may_be_numpy_array(read_content):
    assert_two_atoms(read_content(DUMP, np.array(NI_FE)))
    with pytest.raises(VacformError, match="'28' in --elements is not an element"):
        read_content(DUMP, np.array([28, 26]))


@pytest.mark.parametrize(
    ("content", "elements", "message"),
    [
        ("", None, "empty"),
        ("hello\n", None, "not recognised.*POSCAR"),
        (DATA.encode("utf-16"), NI_FE, "not UTF-8"),
        (gzip.compress(DATA.encode()), NI_FE, r"\.gz"),
        (DUMP, ["Ni"], "type 2, but --elements names only 1"),
        (DUMP, ["Ni", "Iron"], "'Iron' in --elements is not an element"),
        (DATA, ["Ni", "Fe", "Co"], "2 atom types, but --elements names 3"),
        (DATA.replace("58.693", "58.693 # Ni").replace("55.845", "56 # Fe"), ["Fe", "Ni"], "type 1 is Ni, but --el"),
        (EXTXYZ, ["Co", "Ni"], "contains Fe, but --elements is Co Ni"),
        (DATA.replace("2 atoms", "1 atoms"), NI_FE, "line 18: .*check the counts"),
        (DATA.replace("2 atoms", f"{10**12} atoms"), NI_FE, "ends after 2 of 1000000000000 atoms"),
        (DUMP.replace("\n2\n", f"\n{10**12}\n"), NI_FE, "ends after 2 of 1000000000000 atoms"),
        (POSCAR.replace("1 1", f"1 {10**12}"), None, "ends after 2 of 1000000000001 atoms"),
        (DUMP + DUMP[:-5] + "\n" + DUMP, NI_FE, "frame 2: line 22: atom 2 of 2: expected 5 values"),
        (DUMP[:-5], NI_FE, "line 11: atom 2 of 2: expected 5 values"),
        (DUMP + "9 1 1 1 1", NI_FE, "check the frame's atom count"),
        (DUMP + "9 1 1 1 1\n", NI_FE, "check the frame's atom count"),
        (DUMP.replace("2.0 1.0", "2,0 1.0"), NI_FE, "line 10: atom 1 of 2: y must be a number, got '2,0'"),
        (DUMP.replace("2.0 1.0", "nan 1.0"), NI_FE, "atom with ID 7 is at"),
        (DUMP.replace("7 2", "3 2"), NI_FE, "ID 3 occurs more than once"),
        (DUMP.replace("x y z", "vx vy vz"), NI_FE, "expected the columns x y z"),
        ("ITEM: UNITS\nlj\n" + DUMP, NI_FE, "'lj' units"),
        (DATA.replace("7 2", "7 2 1").replace("3 1", "3 1 1"), NI_FE, "Atoms # STYLE.*charge, molecular"),
        (DATA.replace("0 4 ylo yhi\n", ""), NI_FE, "'ylo yhi'"),
        (CFG.replace("0.25", "x"), None, "line 19: atom 2 of 2: zs must be a number"),
        (CIF.replace("0.25 1.0", "0.25 0.5"), None, "partly occupied"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_invalid_file_error_names_cause(read_content, content, elements, message):
    with pytest.raises(VacformError, match=message):
        read_content(content, elements)


@pytest.mark.parametrize("kind", SAMPLES)
def test_truncated_gzip_without_complete_frame_is_rejected(read_content, kind):
    with pytest.raises(VacformError, match="cut.gz.*ended before"):
        read_content(gzip.compress(SAMPLES[kind].encode(), 0)[:-10], NI_FE, "cut.gz")


@pytest.mark.parametrize("kind", ["extxyz", "vasp", "vasp-xdatcar", "cif", "cfg", "traj", "lammps-data"])
def test_ase_output_is_read(alloy, tmp_path, kind):
    atoms = alloy(2, rattle=0.05)
    atoms.set_cell(atoms.cell @ np.array([[1, 0, 0], [0.1, 1, 0], [-0.2, 0.1, 1]]), scale_atoms=True)
    atoms.wrap()
    count = 2 if kind in ("extxyz", "vasp-xdatcar", "cif", "traj") else 1
    options = {"masses": True} if kind == "lammps-data" else {}
    ase.io.write(tmp_path / f"a.{kind}", [atoms] * count, format=kind, parallel=False, **options)
    frames = list(read_frames(tmp_path / f"a.{kind}"))
    assert len(frames) == count
    assert frames[-1].numbers.tolist() == atoms.numbers.tolist()
    assert frames[-1].positions == pytest.approx(atoms.positions, abs=1e-4)
    assert frames[-1].cell.array == pytest.approx(atoms.cell.array, abs=1e-4)


def test_cif_symmetry_is_expanded(read_content):
    cif = CIF.replace("loop_", "_symmetry_space_group_name_H-M 'F m -3 m'\nloop_").rpartition("Fe1")[0]
    assert read_content(cif)[0].symbols.get_chemical_formula() == "Ni4"


def test_selective_dynamics_flags_are_kept(alloy, read_content):
    atoms, text = alloy(1), io.StringIO()
    atoms.set_constraint(FixAtoms([1]))
    ase.io.write(text, atoms, format="vasp", parallel=False)
    assert read_content(text.getvalue())[0].arrays["move_mask"].all(axis=1).tolist() == [True, False, True, True]


def test_memory_does_not_grow_with_the_frame_count(tmp_path):
    rows = "".join(f"{index + 1} 1 0.5 0.5 {index}\n" for index in range(500))
    frame = DUMP.replace("\n2\n", "\n500\n").partition("7 2")[0] + rows
    peaks = []
    for count in (3, 60):
        (tmp_path / "long.dump").write_text(frame * count)
        tracemalloc.start()
        assert sum(1 for _ in read_frames(tmp_path / "long.dump", ["Ni"])) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


NUMBER_FORMATS = st.sampled_from(["{!r}", "{:g}", "{:.8f}", "{:+.3E}", "{:.15g}", "{:.17g}", "{:.0f}.", "{:020.9f}"])


@settings(max_examples=200)
@given(st.floats() | st.floats(-1e4, 1e4), NUMBER_FORMATS, st.integers(-(2**63), 2**63 - 1), st.sampled_from("+-"))
def test_number_parsing_matches_python(real, number_format, integer, sign):
    token = number_format.format(real).replace("nan.", "nan").replace("inf.", "inf").lstrip("0") or "0"
    if is_number(token):
        columns = Lines([f"{token}\u00a0{integer:{sign}}\u2003# note"]).read_table(1, {"real": float, "integer": int})
        assert (repr(columns["real"].item()), columns["integer"].item()) == (repr(float(token)), integer)


@pytest.mark.parametrize("token", [".", "-", "+-1", "1..2", "1,5", "1e", "0x10", "1\0", '""', "\u22121"])
@pytest.mark.parametrize("kind", [int, float])
def test_non_numeric_tokens_are_rejected(token, kind):
    with pytest.raises(VacformError, match="line 3: atom 2 of 2: x must be a"):
        Lines(["a 1", "", f"b {token}"]).read_table(2, {"name": str, "x": kind}, quoted=True)
