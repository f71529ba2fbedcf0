"""The assignment of a node's GPUs to the MPI ranks that host a torch module."""

import pytest

from vacform import VacformError, _core

torch = pytest.importorskip("torch")
claim_device = pytest.importorskip("vacform.torch_backend.evaluator").claim_device


@pytest.mark.parametrize(
    ("device_count", "expected_indices"),
    [(1, [0, 0, 0]), (2, [0, 1, 0, 1, 0]), (3, [0, 1, 2, 0, 1, 2, 0]), (8, [0, 1, 2, 3])],
)
def test_ranks_are_assigned_round_robin(monkeypatch, device_count, expected_indices):
    monkeypatch.setattr(_core, "get_device_count", lambda kind: device_count)
    actual = [claim_device("emulated", rank) for rank in range(len(expected_indices))]
    assert actual == [f"emulated:{index}" for index in expected_indices]


@pytest.mark.usefixtures("to_device")
def test_explicit_index_is_kept_and_validated(device):
    assert claim_device(f"{device}:0", 1) == f"{device}:0"
    with pytest.raises(VacformError, match=f"there is no device {device}:99"):
        claim_device(f"{device}:99", 0)


@pytest.mark.usefixtures("to_device")
def test_every_gpu_is_claimed_once_and_becomes_current(device):
    device_count, claimed = _core.get_device_count(device), []
    for rank in reversed(range(device_count)):  # ends on GPU 0, which other tests expect to be current
        claimed.append(claim_device(device, rank))
        assert device == "emulated" or claimed[-1] == f"{device}:{torch.cuda.current_device()}"
    assert sorted(claimed) == sorted(f"{device}:{index}" for index in range(device_count))
