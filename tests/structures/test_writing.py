"""Written files round-trip through vacform's and ASE's readers."""

import csv

import ase.io
import numpy as np
import pytest
from ase import Atoms
from hypothesis import given, settings
from hypothesis import strategies as st

from vacform import VacformError
from vacform.structures import Frame, open_frame_writer, read_frames
from vacform.structures.key_values import format_key_values, parse_key_values
from vacform.structures.rows import format_rows
from vacform.support.files import atomic_write


def write_frames(path, *frames):
    with open_frame_writer(path) as write:
        for atoms in frames:
            write(Frame(atoms))
    return path


@pytest.mark.parametrize("name", ["a.extxyz", "a.xyz.gz", "a.xyz.zst", "a.dump", "dump.a.bz2"])
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(0, 5),
    shape=st.sampled_from([np.asarray, np.tril, lambda cell: np.diag(np.diag(cell))]),
    pbc=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    value=st.floats(),
)
def test_round_trip_keeps_every_digit(tmp_path_factory, name, seed, count, shape, pbc, value):
    rng = np.random.default_rng(seed)
    cell = shape(10 * np.eye(3) + rng.normal(0, 1, (3, 3)))
    atoms = Atoms(rng.integers(22, 30, count), rng.normal(0, 20, (count, 3)), cell=cell, pbc=pbc)
    atoms.arrays |= {"id": 10**12 + 3 * np.arange(count), "c_pe": np.full(count, value)}
    _, actual = read_frames(write_frames(tmp_path_factory.getbasetemp() / name, atoms, atoms))
    assert actual.numbers.tolist() == atoms.numbers.tolist()
    assert actual.pbc.tolist() == list(pbc)
    is_rotated = "dump" in name and np.triu(cell, 1).any()
    rotation = np.linalg.solve(cell, actual.cell.array) if is_rotated else np.eye(3)
    assert rotation @ rotation.T == pytest.approx(np.eye(3), abs=1e-12) and np.linalg.det(rotation) > 0
    assert actual.cell.array == pytest.approx(cell @ rotation, abs=1e-12)
    assert actual.positions == pytest.approx(atoms.positions @ rotation, abs=1e-10 * is_rotated, rel=0)
    for key in ("id", "c_pe"):
        np.testing.assert_array_equal(actual.arrays[key], atoms.arrays[key])


DECIMALS = st.builds(lambda digits, exponent: digits / 10**exponent, st.integers(-(10**9), 10**9), st.integers(0, 14))


@settings(max_examples=150)
@given(st.lists(st.tuples(st.floats() | DECIMALS, st.integers(-(2**63), 2**63 - 1)), min_size=1, max_size=6))
def test_numbers_are_written_exactly(rows):
    text = b"".join(format_rows([np.array(column) for column in zip(*rows, strict=True)], ",", str)).decode()
    for line, (real, integer) in zip(text.splitlines(), rows, strict=True):
        assert [repr(float(line.split(",")[0])), line.split(",")[1]] == [repr(real), str(integer)]


def test_numbers_use_shortest_decimal_form():
    values = np.array([0, -0.5, 10001.25, 1e-7, 3e-20, np.nan, 0.0001, 120])
    assert b"".join(format_rows([values], " ", str)) == b"0.0\n-0.5\n10001.25\n0.0000001\n3e-20\nnan\n0.0001\n120.0\n"


def test_ase_reads_written_extxyz(alloy, tmp_path):
    atoms = alloy(1)
    atoms.info = {"note": 'a "quoted" key=value', "F": np.arange(9.0).reshape(3, 3), "pressure_GPa": -2.5}
    atoms.arrays |= {"c_stress[1]": np.arange(4.0), "fixed": np.arange(4) > 1, "shift": np.ones((4, 3))}
    path = write_frames(tmp_path / "a.extxyz", atoms)
    for actual in (ase.io.read(path, parallel=False), next(read_frames(path))):
        assert actual == atoms
        np.testing.assert_equal(actual.info, atoms.info)
        for output_name, input_name in (("c_stress_1", "c_stress[1]"), ("fixed", "fixed"), ("shift", "shift")):
            np.testing.assert_array_equal(actual.arrays[output_name], atoms.arrays[input_name])


INFO_TEXT = st.text(" \n\\\"'=,;[]{}#n07.eTé", max_size=8)


@settings(max_examples=200)
@given(st.dictionaries(INFO_TEXT.filter(bool), INFO_TEXT.filter(lambda text: len(text.split()) < 2), max_size=3))
def test_info_text_round_trips_without_changing_other_keys(info):
    parsed = parse_key_values(format_key_values(info | {"last": 1}))
    assert parsed == info | {"last": 1}


def test_ase_reads_voigt_tensors_and_empty_values(alloy, tmp_path):
    atoms = alloy(1)
    atoms.pbc = [True, True, False]
    atoms.info = {"note": "", "stress": np.arange(1.0, 7), "virial": 0.5, "step": 3}
    actual = ase.io.read(write_frames(tmp_path / "a.extxyz", atoms), parallel=False)
    assert actual.get_stress().tolist() == [1, 2, 3, 4, 5, 6]
    assert (actual.pbc.tolist(), actual.info["step"]) == ([True, True, False], 3)


@pytest.mark.parametrize("types", [[0, 1, 0, 1], [1, 1, 2, 2], ["a", "b", "c", "d"]])
def test_invalid_type_and_id_columns_are_renamed_in_a_dump(tmp_path, types):
    atoms = Atoms("NiFeNiFe", np.eye(4, 3), cell=[4, 4, 4], pbc=True)
    atoms.arrays |= {"type": np.array(types), "id": np.arange(4), "x": np.full(4, 9.0)}
    (actual,) = read_frames(write_frames(tmp_path / "a.dump", atoms))
    assert actual == atoms
    assert (actual.arrays["id"].tolist(), actual.arrays["type"].tolist()) == ([1, 2, 3, 4], [2, 1, 2, 1])
    assert (actual.arrays["input_id"].tolist(), actual.arrays["input_type"].tolist()) == ([0, 1, 2, 3], types)


def test_left_handed_or_missing_cell_becomes_enclosing_box(alloy, tmp_path):
    mirrored = alloy(1)
    mirrored.cell = mirrored.cell[[1, 0, 2]]
    for atoms in (mirrored, Atoms("NiFe", [[-5, 0, 0], [3, 8, 1]])):
        (actual,) = read_frames(write_frames(tmp_path / "a.dump", atoms))
        scaled = actual.cell.scaled_positions(actual.positions - actual.info["Origin"])
        assert actual.cell.handedness == 1
        assert ((scaled >= -1e-10) & (scaled <= 1 + 1e-10)).all()
        assert actual.get_all_distances() == pytest.approx(atoms.get_all_distances(), abs=1e-9)
        assert actual.get_all_distances(mic=True) == pytest.approx(atoms.get_all_distances(mic=True), abs=1e-9)


def test_non_finite_origin_is_ignored_in_dump(alloy, tmp_path):
    atoms = alloy(1)
    atoms.info["Origin"] = np.array([0, 0, np.nan])
    (actual,) = read_frames(write_frames(tmp_path / "a.dump", atoms))
    assert actual == atoms


def test_strings_are_escaped_in_each_format(alloy, tmp_path):
    atoms = alloy(1)
    atoms.arrays["tag"] = np.array(["a,b", 'say "hi"', "=1+1", "%s #"])
    assert (
        next(read_frames(write_frames(tmp_path / "a.xyz", atoms))).arrays["tag"].tolist()
        == atoms.arrays["tag"].tolist()
    )
    assert next(read_frames(write_frames(tmp_path / "a.dump", atoms))).arrays["tag"][1] == "say__hi_"
    rows = list(csv.DictReader(write_frames(tmp_path / "a.csv", atoms, atoms).read_text().splitlines()))
    assert [row["tag"] for row in rows[:4]] == ["a,b", 'say "hi"', "'=1+1", "%s #"]
    assert [(row["frame"], row["id"]) for row in rows[3:5]] == [("0", "4"), ("1", "1")]


def test_failed_write_preserves_existing_file(alloy, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("old")
    other = alloy(1)
    other.arrays["extra"] = np.zeros(4)
    with pytest.raises(VacformError, match="frames 1 and 2 differ in the columns extra"):
        write_frames(path, alloy(1), other)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_atomic_write_follows_symlink_and_preserves_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with atomic_write(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize(("name", "message"), [("a.txt", r"suffixes \.extxyz"), ("no/a.csv", "does not exist")])
def test_invalid_output_path_is_rejected(tmp_path, name, message):
    with pytest.raises(VacformError, match=message):
        write_frames(tmp_path / name)
