"""The DLPack protocol: the keywords of `__dlpack__`, and torch tensors as `positions`."""

from contextlib import contextmanager

import numpy as np
import pytest
import reference_geometry as reference

import vacform
from vacform.features import FeatureBuilder

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("to_device")

CPU = (1, 0)


def build_features(device, site_count=50):
    atoms = reference.build_crystal()
    builder = FeatureBuilder("deepsets", reference.DEEPSETS, 4, device=device)
    builder.bin(atoms.positions, reference.get_species(atoms), len(atoms))
    return builder.compute_rows(np.arange(site_count))


@pytest.mark.parametrize("name", ["neighbour_features", "neighbour_species", "inside"])
def test_copy_keyword_controls_memory_sharing(device, name):
    array = build_features(device)[name]
    shared, copied = (torch.from_dlpack(array.__dlpack__(copy=copy)) for copy in (False, True))
    assert torch.from_dlpack(array).data_ptr() == shared.data_ptr() != copied.data_ptr()
    assert copied.device == shared.device and torch.equal(copied, shared)


@pytest.mark.parametrize("site_count", [50, 0])
def test_dl_device_copies_to_the_host(device, site_count):
    array = build_features(device, site_count)["neighbour_features"]
    on_host = np.from_dlpack(array, device="cpu", copy=True)
    np.testing.assert_array_equal(on_host, torch.from_dlpack(array).cpu().numpy())
    if array.__dlpack_device__() != CPU:
        with pytest.raises(BufferError, match="copy=False"):
            array.__dlpack__(dl_device=CPU, copy=False)


def test_invalid_keywords_are_rejected(device):
    array = build_features(device)["invariants"]
    with pytest.raises(BufferError, match=r"dl_device must be .* not \(2, 99\)"):
        array.__dlpack__(dl_device=(2, 99))
    for stream in -2, {"emulated": 1, "cuda": 0, "hip": 1}[device]:
        with pytest.raises(ValueError, match=f"stream must be .* not {stream}"):
            array.__dlpack__(stream=stream)
    with pytest.raises(TypeError):
        array.__dlpack__(unknown_keyword=True)


def test_tensor_is_exported_while_its_device_is_current(device, to_device, monkeypatch):
    """torch raises otherwise. This checks the order of the calls, so that it needs no second GPU."""
    events, export = [], torch.Tensor.__dlpack__

    @contextmanager
    def record_scope(tensor):
        events.append(tensor.device)
        yield
        events.append("restored")

    monkeypatch.setattr(torch.cuda, "device_of", record_scope)
    monkeypatch.setattr(torch.Tensor, "__dlpack__", lambda *args, **kw: events.append("export") or export(*args, **kw))
    atoms, model = reference.build_crystal(), vacform.load("CoCrFeNi")
    positions = to_device(atoms.positions).requires_grad_()
    sites = model.predict(atoms, positions=positions, device=device, outside="keep")
    assert events == [positions.device, "export", "restored"]
    np.testing.assert_allclose(sites.energy, model.predict(atoms, outside="keep").energy, atol=1e-4)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_positions_may_be_on_a_gpu_that_is_not_current(device, backend):
    if device == "emulated" or torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    atoms, model = reference.build_crystal(), vacform.load("CoCrFeNi", backend=backend)
    positions = torch.as_tensor(atoms.positions, device="cuda:1")
    with torch.cuda.device(0):
        sites = model.predict(atoms, positions=positions, device=f"{device}:1", outside="keep")
        assert torch.cuda.current_device() == 0
    np.testing.assert_allclose(sites.energy, model.predict(atoms, outside="keep").energy, atol=1e-4)
