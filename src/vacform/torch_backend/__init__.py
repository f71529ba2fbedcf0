"""Running a torch module on the core's features, for LAMMPS and for ASE. See docs/how-to/torch.md."""

from vacform.errors import create_missing_extra_error

try:
    import torch  # noqa: F401
except ImportError as error:
    raise create_missing_extra_error(
        "the torch back end needs PyTorch", "train", error, "use the native back end"
    ) from error

from vacform.torch_backend.description import Description, describe
from vacform.torch_backend.export import export, save
from vacform.torch_backend.model import TorchModel, load

__all__ = ["Description", "TorchModel", "describe", "export", "load", "save"]
