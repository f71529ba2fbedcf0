"""Deep Sets with a frozen first layer, constructed from the neighbour shells."""

import numpy as np
import pytest
import torch

import vacform
from vacform import VacformError
from vacform.crystal.prototypes import PROTOTYPES
from vacform.fitting.history import read_history
from vacform.networks.layers import Dense, Whitened
from vacform.networks.shell_units import create_shell_units
from vacform.training import train

FIXED = {"architecture": "deepsets", "fixed_first_layer": True, "optimiser": "soap", "huber_delta": 0.1}
FIRST_LAYER = ("embedding.weight", "encoder1.weight", "encoder1.bias")


@pytest.mark.parametrize("structure_type", PROTOTYPES)
def test_shell_units_span_each_feature_per_species_and_shell(structure_type):
    torch.manual_seed(0)
    shells, shell, species = (
        2.5 * torch.tensor(PROTOTYPES[structure_type].shells),
        torch.randint(3, [3000]),
        torch.randint(3, [3000]),
    )
    noise = torch.randn(3000, 4)
    features = torch.tensor([0.0, 1.57, -0.02, 0.32]) + noise * torch.tensor([0.015, 0.002, 0.002, 0.01])
    features[:, 0] += shells[shell]
    species_weight, feature_weight, bias = create_shell_units(features, shells, 3, 64)
    units = (species_weight.T[species] + features @ feature_weight.T + bias).relu().double()
    one_hot = torch.nn.functional.one_hot(3 * species + shell)
    expected = (one_hot[:, :, None] * torch.cat([torch.ones(3000, 1), noise], 1)[:, None]).flatten(1).double()
    assert (units @ torch.linalg.lstsq(units, expected, driver="gelsd").solution - expected).abs().max() < 0.01


def test_whitening_preserves_the_function_and_decorrelates_inputs():
    torch.manual_seed(0)
    dense, inputs = Dense(6, 5), 3 + torch.randn(2000, 6) + 2 * torch.randn(2000, 1)
    layer = Whitened(dense)
    layer.fit_standardisation(inputs, preserve_function=True)
    torch.testing.assert_close(layer(inputs), dense(inputs), rtol=0, atol=1e-4)
    whitened = (inputs - layer.shift) / layer.scale @ layer.mixing.T
    torch.testing.assert_close(whitened.T.cov(), torch.eye(6), rtol=0, atol=0.02)


def test_first_layer_stays_frozen_in_training_and_fine_tuning(small_data, tmp_path):
    model = train(small_data, tmp_path / "fixed.safetensors", FIXED | {"epochs": 16}, progress=False)
    layers = ("embedding", "encoder1", "encoder2", "hidden")
    assert [model.tensors()[f"{name}.weight"].shape for name in layers] == [(2, 64), (128, 68), (128, 128), (128, 131)]
    errors = read_history(model.path)["validation_mae"]
    assert errors.min() < 0.6 * errors[0]

    tuned = train(small_data, tmp_path / "tuned.safetensors", {"epochs": 3}, base=model.path, progress=False)
    assert read_history(tuned.path)["validation_mae"][0] == pytest.approx(errors[-1], rel=0.2)
    assert tuned.card["provenance"]["epoch"] > 0
    for name, tensor in model.tensors().items():
        if name.startswith(("emb", "enc", "hidden")):
            assert np.array_equal(tuned.tensors()[name], tensor) == (name in FIRST_LAYER)


def test_bundled_deepsets_model_can_be_fine_tuned(small_data, tmp_path):
    tuned = train(small_data, tmp_path / "m.safetensors", {"epochs": 10}, base="CoCrFeNi-deepsets", progress=False)
    errors = read_history(tuned.path)["validation_mae"]
    assert errors[-1] < 0.9 * errors[0]
    for name in FIRST_LAYER:
        np.testing.assert_array_equal(tuned.tensors()[name], vacform.load("CoCrFeNi-deepsets").tensors()[name])


def test_training_rejects_a_width_too_small_for_the_elements(small_data, tmp_path):
    with pytest.raises(VacformError, match="15 of `width` for each element"):
        train(small_data, tmp_path / "narrow.safetensors", FIXED | {"width": 16}, progress=False)
    assert not list(tmp_path.iterdir())
