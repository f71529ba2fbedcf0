"""Replayed batches, which a GPU needs, and the settings of the layers of a two-hop network."""

from collections import Counter

import numpy as np
import pytest

import vacform
from vacform import VacformError
from vacform.config.training import read_settings
from vacform.crystal.prototypes import PROTOTYPES
from vacform.fitting.replay import ReplayBuffer
from vacform.networks import TwoHop
from vacform.torch_backend import export
from vacform.training import train


@pytest.mark.parametrize(("batches_per_epoch", "replays"), [(1, 3), (5, 1), (12, 7), (300, 2)])
def test_replay_buffer_creates_each_batch_once_and_reuses_it(batches_per_epoch, replays):
    created = []
    buffer = ReplayBuffer(lambda index: created.append(index) or index, batches_per_epoch, replays)
    used = [buffer(step) for step in range(6 * batches_per_epoch * (1 + replays))]
    assert len(created) == len(set(created))
    assert {Counter(used)[index] for index in range(batches_per_epoch, 4 * batches_per_epoch)} == {1 + replays}
    resumed = ReplayBuffer(lambda index: index, batches_per_epoch, replays)
    assert [resumed(step) for step in range(17, len(used))] == used[17:]


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ({"removal_energy": False}, 2),
        ({"octupoles": True, "pairs": True, "removal_energy": False}, 3),
        ({"pairs": True}, 4),
    ],
)
def test_long_range_network_trains_on_replayed_batches_and_exports(small_data, tmp_path, options, version):
    network = {"reach": 2.3, "shell_reach": 1.8, "radial_functions": 12, "quadrupoles": True} | options
    model = train(small_data, tmp_path / "far.safetensors", network | {"epochs": 3, "replays": 7}, progress=False)
    label_std = np.nanstd([state.energy for cell in small_data.cells() for state in small_data.read_states(cell)])
    assert model.card["test_errors"]["by positions"]["relaxed"]["energy MAE"] < 0.3 * label_std
    assert model.card["geometry"]["shell_cutoff"] == pytest.approx(1.8 * model.card["domain"]["spacing"], abs=0.01)
    assert (model.card["format_version"], model.tensors()["basis"].shape[1]) == (version, 12)
    assert export(model.path, tmp_path / "far.pt") < 1e-4
    with pytest.raises(VacformError, match="keeps the reach"):
        train(small_data, tmp_path / "other.safetensors", {"reach": 2.0}, base=model.path)
    tuned = train(small_data, tmp_path / "tuned.safetensors", {"epochs": 1}, base=model.path, progress=False)
    assert {name: tensor.shape for name, tensor in vacform.load(tuned.path).tensors().items()} == {
        name: tensor.shape for name, tensor in model.tensors().items()
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architecture": "deepsets", "reach": 2.0}, "for the two-hop architecture"),
        ({"fixed_first_layer": True}, "for the deepsets architecture"),
        ({"architecture": "deepsets", "fixed_first_layer": "yes"}, "true or false"),
        ({"architecture": "deepsets", "width": 8}, "multiple of 16"),
        ({"quadrupoles": "yes"}, "true or false"),
        ({"pairs": 1}, "true or false"),
        ({"visits": {"ideal": -1}}, "`visits` must be a table in which each value is a number.*ideal"),
        ({"reach": 5.4}, "`reach` must be"),
        ({"raech": 2.0}, "reach"),
    ],
)
def test_invalid_network_settings_are_rejected(settings, message):
    with pytest.raises(VacformError, match=message):
        read_settings(settings)


@pytest.mark.parametrize("functions", [4, 10, 64])
@pytest.mark.parametrize("reach", [1.2, 2.16, 3.5])
def test_radial_basis_sums_to_one_until_the_taper(reach, functions):
    settings = read_settings({"reach": reach, "shell_reach": 1.1, "radial_functions": functions})
    network = TwoHop.from_settings(2, PROTOTYPES["fcc"], 2.5, settings)
    for table in network.basis, network.shell_basis:
        sums = table.sum(1).numpy()
        assert sums[0] == pytest.approx(1) and sums[-1] == 0 and (np.diff(sums) < 1e-6).all()


def test_shell_cutoff_above_the_cutoff_is_rejected(small_data, tmp_path):
    with pytest.raises(VacformError, match="may not exceed `reach`"):
        train(small_data, tmp_path / "model.safetensors", {"shell_reach": 3.0})
