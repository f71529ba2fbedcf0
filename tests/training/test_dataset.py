"""Shards, manifests and the split."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vacform import VacformError
from vacform.dataset import THERMAL, DataSet, Frame, State, split_cells


@given(st.integers(0, 2**31 - 1), st.integers(3, 130), st.integers(0, 70))
def test_split_is_stable_when_the_dataset_grows(seed, count, added_count):
    before = split_cells([(0, n) for n in range(count)], seed)
    after = split_cells([(0, n) for n in range(count + added_count)] + [(1, 0)], seed)
    assert sorted(sum(before.values(), [])) == [(0, n) for n in range(count)]
    for split_name, cells in before.items():
        assert cells
        assert set(cells) <= set(after[split_name])


def test_split_is_70_15_15_and_depends_on_the_seed():
    cells = [(0, n) for n in range(100)]
    assert [len(split) for split in split_cells(cells, 1).values()] == [70, 15, 15]
    assert split_cells(cells, 1) == split_cells(cells[::-1], 1) != split_cells(cells, 2)


def test_shard_round_trips(tmp_path):
    rng = np.random.default_rng(0)
    labels = [np.array([1.5, np.nan, 1.25]) + shift for shift in range(3)]
    states = [State(np.array([0, 1, 0]), 9 * np.eye(3), np.eye(3), p, np.array([-4.0, -3.0]), *labels) for p in (0, 2)]
    frames = [Frame(rng.random((3, 3))), Frame(rng.random((3, 3))), Frame(rng.random((3, 3)), THERMAL, 300)]
    dataset = DataSet.create(tmp_path, {"name": "x", "elements": ["Fe", "Ni"]})
    dataset.write_states((0, 5), [(states[0], frames[:1]), (states[1], frames[1:])], {"reason": 2})
    samples = list(DataSet(tmp_path).samples())
    assert [(s.state.pressure_GPa, s.frame.variant) for s in samples] == [(0, "relaxed"), (2, "relaxed"), (2, "300 K")]
    np.testing.assert_allclose([s.frame.positions for s in samples], [f.positions for f in frames], atol=1e-7)
    np.testing.assert_array_equal(samples[2].state.volume, labels[1])
    summary = dataset.compute_summary()
    assert (summary.cells, summary.frames, summary.labels, summary.dropped) == (1, 3, 4, {"reason": 2})


@pytest.mark.parametrize("corrupt", [lambda data: data[:-9], lambda data: data[:-9] + b"\x55" * 9, lambda data: b""])
def test_corrupt_shard_is_reported_before_training(small_data, tmp_path, cli, corrupt):
    dataset = DataSet(shutil.copytree(small_data.directory, tmp_path / "data"))
    shard = dataset.get_shard_path((0, 3))
    shard.write_bytes(corrupt(shard.read_bytes()))
    assert f"{shard} is corrupt" in cli("train", dataset.directory, fails=True)
    assert list(tmp_path.iterdir()) == [dataset.directory]


def test_dataset_rejects_other_directories_and_newer_formats(tmp_path):
    with pytest.raises(VacformError, match="not a data set"):
        DataSet(tmp_path)
    for text, message in ((json.dumps({"format_version": 3}), "format version 3"), ("{", "corrupt"), ("[]", "corrupt")):
        (tmp_path / "dataset.json").write_text(text)
        with pytest.raises(VacformError, match=message):
            DataSet(tmp_path)
