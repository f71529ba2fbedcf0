import copy

import numpy as np
import pytest
import reference_geometry as reference
from ase.data import chemical_symbols
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reference_networks import TwoHop

import vacform
from vacform import VacformError

SMALL_NETWORK = TwoHop(8, 8, 8, 8, 8)
VALID_FILE = SMALL_NETWORK.to_bytes()
HEADER_END = 8 + int.from_bytes(VALID_FILE[:8], "little")
fuzz = settings(max_examples=300, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


def load_bytes(directory, content):
    path = directory / "model.safetensors"
    path.write_bytes(content)
    return vacform.load(path)


def test_metadata_and_tensors_round_trip(network, tmp_path):
    network.card["provenance"] = {"note": 'é 🙂 "quoted"\n', "nested": [1e-3, None, True, {}], "worst": float("inf")}
    directory = tmp_path / "modèles d'été"
    directory.mkdir()
    model = vacform.load(network.save(directory))
    assert model.card == network.card
    assert model.elements == ("Co", "Cr", "Fe", "Ni") and model.cutoff == network.card["geometry"]["cutoff"]
    assert model.tensors().keys() == network.tensors.keys()
    for name, tensor in model.tensors().items():
        np.testing.assert_array_equal(tensor, network.tensors[name].astype(np.float32))


def test_unknown_name_lists_bundled_models(tmp_path):
    for name in ("CoCrFeNj", tmp_path):
        with pytest.raises(VacformError, match=f"unknown model.*{', '.join(vacform.shipped_models())}"):
            vacform.load(name)
    with pytest.raises(VacformError, match="backend must be 'native' or 'torch', not 'jax'"):
        vacform.load("CoCrFeNi", backend="jax")


@fuzz
@given(st.integers(0, len(VALID_FILE) - 1))
def test_truncated_file_is_rejected(tmp_path, size):
    with pytest.raises(VacformError, match="model.safetensors.*truncated"):
        load_bytes(tmp_path, VALID_FILE[:size])


@fuzz
@given(st.integers(0, HEADER_END) | st.integers(0, len(VALID_FILE) - 1), st.integers(0, 3), st.binary(max_size=3))
def test_corrupt_file_is_rejected_or_equivalent(tmp_path, start, removed, inserted):
    try:
        model = load_bytes(tmp_path, VALID_FILE[:start] + inserted + VALID_FILE[start + removed :])
    except VacformError:
        return
    assert model.card == SMALL_NETWORK.card
    for name, tensor in model.tensors().items():
        np.testing.assert_array_equal(tensor, SMALL_NETWORK.tensors[name].astype(np.float32))


@fuzz
@given(st.sampled_from(sorted(reference.TWO_HOP)), st.floats() | st.floats(0, 8) | st.lists(st.integers(), max_size=3))
def test_any_geometry_is_rejected_or_gives_finite_energies(tmp_path, key, value):
    network = copy.deepcopy(SMALL_NETWORK)
    network.card["geometry"] = reference.TWO_HOP | {key: value}
    try:
        model = load_bytes(tmp_path, network.to_bytes())
    except VacformError:
        return
    assert np.isfinite(model.predict(reference.build_crystal(1), outside="keep").energy).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "not a safetensors file"),
        ((2).to_bytes(8, "little") + b"{}", "no vacform metadata"),
        ((100_005).to_bytes(8, "little") + b'{"a":' + b"[" * 100_000, "not valid JSON"),
        (VALID_FILE[:-1] + b"\x01", "checksum"),
        (VALID_FILE + b"\n", "belong to no tensor"),
        (VALID_FILE.replace(b"F32", b"F16", 1), "is F16, not F32"),
    ],
    ids=range(6),
)
def test_invalid_file_error_names_the_cause(tmp_path, content, message):
    with pytest.raises(VacformError, match=message):
        load_bytes(tmp_path, content)


@pytest.mark.parametrize(
    ("card", "tensors", "message"),
    [
        ({"format_version": 5}, {}, "format version 5.*update vacform"),
        ({"format_version": 4}, {}, "head.weight.*10"),
        ({"architecture": "three-hop"}, {}, "the choices are two-hop, deepsets"),
        ({"units": {"length": "nm", "energy": "eV"}}, {}, "must be Å and eV"),
        ({"elements": ["Co", "Co", "Fe", "Ni"]}, {}, "lists Co twice"),
        ({"elements": ["Co"]}, {}, r"must have the shape \[8, 10\], not \[8, 40\]"),
        ({}, {"bond_scale": np.full(8, np.nan)}, "'bond_scale' holds a value that is not finite"),
        ({}, {"hidden2.weight": np.ones((7, 8))}, "a multiple of 16"),
        ({"geometry": reference.TWO_HOP | {"degree": 3}}, {}, "lacks the tensor 'octupole.weight'"),
        ({"geometry": reference.TWO_HOP | {"degree": 4}}, {}, "degree"),
        ({"elements": chemical_symbols[1:18]}, {"dipole.weight": np.ones((16, 1))}, "17 elements, and the limit is 16"),
        (
            {"elements": chemical_symbols[1:17]},
            {"basis": np.zeros((1024, 1))} | dict.fromkeys(["dipole.weight", "scalar.weight"], np.ones((128, 16))),
            "256 pairs of elements, and the limit is 512",
        ),
        ({}, {"extra": np.ones(3)}, "'extra' that its architecture does not use"),
        ({}, {"gate.weight": None}, "lacks the tensor 'gate.weight'"),
    ],
)
def test_invalid_model_error_names_the_cause(tmp_path, card, tensors, message):
    network = copy.deepcopy(SMALL_NETWORK)
    network.card |= card
    network.tensors = {name: tensor for name, tensor in (network.tensors | tensors).items() if tensor is not None}
    with pytest.raises(VacformError, match=message):
        load_bytes(tmp_path, network.to_bytes())
