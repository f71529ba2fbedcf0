from typing import Any

from torch import Tensor


def convert_to_arrays(*tensors: Tensor) -> list[Any]:
    """Return the tensors as contiguous NumPy arrays, for the core."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]
