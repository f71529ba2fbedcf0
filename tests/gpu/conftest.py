import pytest

from vacform import VacformError, _core


@pytest.fixture(params=["emulated", "cuda", "hip"])
def device(request):
    """The emulated device and each kind of GPU; skips those that are unavailable."""
    try:
        _core.get_device_count(request.param)
    except VacformError as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def to_device(device):
    """Makes a torch tensor on `device` from an array."""
    torch = pytest.importorskip("torch")
    if device != "emulated" and not torch.cuda.is_available():
        pytest.skip("this torch has no GPU support")
    return lambda array: torch.as_tensor(array, device="cpu" if device == "emulated" else "cuda")
