"""The parts of the training pipeline that every kind of model shares."""

from math import inf, nan
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import vacform
from vacform import VacformError
from vacform.config.training import read_settings
from vacform.fitting.checkpoints import Checkpoints
from vacform.fitting.report import ErrorStatistics
from vacform.inference.model_writer import create_export_check, write_model


@pytest.mark.parametrize(
    ("losses", "expected_epoch"), [([3, 1, 1, 2], 1), ([inf, nan, 2, nan], 2), ([inf, nan], 0), ([1, 2], 0)]
)
def test_checkpoints_keep_the_earliest_best_epoch_and_skip_nan(losses, expected_epoch):
    network, exports = torch.nn.Linear(1, 1), []
    task = SimpleNamespace(
        network=network,
        rankings={"overall": ("validation_loss",)},
        first_ranked_epoch=0,
        export_model=lambda path, epoch, metrics: exports.append((epoch, network.bias.item())),
    )
    checkpoints = Checkpoints(task)
    for epoch, loss in enumerate(losses):
        torch.nn.init.constant_(network.bias, epoch)
        checkpoints.record_epoch(epoch, 0.0, {"validation_loss": loss})
    with checkpoints.open_best_model():
        assert exports == [(expected_epoch, expected_epoch)]


def test_error_statistics_accumulate_chunks_and_skip_missing_values():
    statistics = ErrorStatistics(2)
    for chunk in [[3.0, nan], [nan, nan]], [[], []], [[-4.0], [nan]]:
        statistics.add_errors(np.array(chunk))
    assert statistics.get_metrics(0) == pytest.approx({"RMSE": 12.5**0.5, "MAE": 3.5, "bias": -0.5, "largest": 4})
    assert set(statistics.get_metrics(1).values()) == {None}
    assert (statistics.sample_count, statistics.counts.tolist()) == (3, [2, 0])


@pytest.mark.parametrize("prediction", [2e-4, nan])
def test_failed_export_check_writes_nothing(tmp_path, prediction):
    model = vacform.load("CoCrFeNi")
    check = create_export_check(lambda path: np.array([0, prediction]), np.zeros(2))
    with pytest.raises(VacformError, match="above the tolerance of 0.0001 eV"):
        write_model(tmp_path / "model.safetensors", model.tensors(), model.card, check)
    assert not list(tmp_path.iterdir())


def test_settings_are_stored_under_their_recipe_keys_with_zero_for_defaults():
    stored = read_settings({"reach": 2, "replays": 3, "made_up_cells": 1}).to_metadata()
    expected = {"reach": 2.0, "replays": 3, "made_up_cells": 1, "shell_reach": 0, "volume_weight": 0, "lattice": ""}
    assert expected.items() <= stored.items()
    assert read_settings({}).relative_cutoff is None
