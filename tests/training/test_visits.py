"""`visits`: the sampling weight of each kind of frame."""

from collections import Counter

import numpy as np
import pytest

from vacform import VacformError
from vacform.config.training import read_settings
from vacform.inference.network_files import load_network
from vacform.labelling import read_recipe
from vacform.training import train
from vacform.training.batches import BatchSampler
from vacform.training.dataset_split import DatasetSplit, sample_epoch_frames
from vacform.training.domain import Domain


@pytest.fixture
def split(small_data):
    return DatasetSplit([small_data], small_data.elements, "train", 1)


def test_visits_multiply_and_are_rounded_anew_in_each_epoch(split):
    visits = split.compute_sampling_weights({"bulk": 2, "unstrained": 0.25, "600 K": 0.125, "ideal": 1.5})
    expected = {"relaxed": 2, "ideal": 3, "600 K": 0.25}
    for index, weight in enumerate(visits):
        sample = split[index]
        strained = not np.allclose(sample.state.deformation, np.eye(3))
        assert weight == expected[sample.frame.variant] * (1 if strained else 0.25)
    epochs = [Counter(sample_epoch_frames(visits, np.random.default_rng(seed)).tolist()) for seed in range(400)]
    counts = np.array([[epoch[index] for index in range(len(split))] for epoch in epochs])
    assert np.abs(counts - visits).max() < 1.1
    np.testing.assert_allclose(counts.mean(0), visits, rtol=0.05, atol=0.08)


def test_epoch_samples_each_frame_by_its_weight(small_data, small_model, split):
    settings = read_settings({"visits": {"600 K": 4}, "frames_per_batch": 1, "made_up_cells": 1})
    sampler = BatchSampler(split, load_network(small_model), Domain.from_metadata(small_model.card["domain"]), settings)
    # A state's three frames share their labels, so each state occurs 1 + 1 + 4 times.
    label_counts = Counter(
        float(sampler.create_training_batch(step).energy[0]) for step in range(sampler.count_batches(1))
    )
    assert list(label_counts.values()) == [6] * (len(split) // 3)


@pytest.mark.parametrize(
    ("visits", "message"),
    [({"600K": 2}, "names '600K'.*600 K, bulk, ideal, relaxed, unstrained"), ({"bulk": 0}, "from 0.01")],
)
def test_invalid_visits_are_rejected(small_data, tmp_path, visits, message):
    with pytest.raises(VacformError, match=message):
        train(small_data, tmp_path / "model.safetensors", {"visits": visits}, progress=False)
    assert not list(tmp_path.iterdir())


def test_recipe_rejects_invalid_visits_before_labelling(small_data, tmp_path):
    text = (small_data.directory.parent / "small.toml").read_text()
    (tmp_path / "bad.toml").write_text(text + 'visits = { "900 K" = 2 }')
    with pytest.raises(VacformError, match="names '900 K'.*600 K, bulk, ideal, relaxed, unstrained"):
        read_recipe(tmp_path / "bad.toml")
