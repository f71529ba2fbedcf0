"""The base class of the vacancy networks: their outputs, feature batches, and tensors in model files."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vacform.networks.layers import Dense

# The columns of a network's output, which has the first 4 or all 10. docs/reference/model-format.md defines them.
ENERGY, VOLUME, LOG_SIGMA, OUTSIDE, REMOVAL_ENERGY, PRESSURE, ATOMIC_VOLUME, STABLE, CRYSTALLINE, LOG_NOISE = range(10)
BASIC_OUTPUT_COUNT, FULL_OUTPUT_COUNT = 4, 10
Arrays = dict[str, np.ndarray]


class Cell(NamedTuple):
    """A periodic structure, and the indices of the sites to predict."""

    positions: np.ndarray
    cell_matrix: np.ndarray
    species: np.ndarray
    sites: np.ndarray
    deformation: np.ndarray | None = None  # if present, Deep Sets uses it instead of the local strain


class Network(nn.Module):
    """Maps features to [sites, `output_count`]."""

    architecture = ""
    output_scale: Tensor
    output_shift: Tensor
    output_limits: Tensor

    def __init__(self, n_species: int, geometry: Mapping[str, Any], output_count: int = BASIC_OUTPUT_COUNT) -> None:
        super().__init__()
        self.n_species = n_species
        self.geometry = dict(geometry)
        self.has_removal_energy = output_count == FULL_OUTPUT_COUNT
        self.register_buffer("output_scale", torch.ones(output_count))
        self.register_buffer("output_shift", torch.zeros(output_count))
        self.register_buffer("output_limits", torch.tensor([[-1.0, 1.0]] * 3))

    def get_format_version(self) -> int:
        """Return the earliest model format that can store this network."""
        return 1

    def scale_outputs(self, head: Tensor) -> Tensor:
        """Scale and shift the last layer's values. In evaluation mode, one beyond its limits sets the logit to 1."""
        values = head * self.output_scale + self.output_shift
        if self.training:
            return values
        within_limits = (values[:, :3] >= self.output_limits[:, 0]) & (values[:, :3] <= self.output_limits[:, 1])
        logit = torch.where(within_limits.all(1), values[:, 3], torch.ones_like(values[:, 3]))
        return torch.cat([values[:, :3], logit.unsqueeze(1), values[:, 4:]], 1)

    def compute_cell_features(self, cell: Cell) -> Arrays:
        """Return the core's features for the cell's sites."""
        raise NotImplementedError

    def compute_features(self, cells: Sequence[Cell], width_multiple: int = 1) -> dict[str, Tensor]:
        """Return the input of `forward` for these cells. Neighbour lists are padded to `width_multiple`."""
        return self.collate_features([self.compute_cell_features(cell) for cell in cells], width_multiple)

    def collate_features(self, frames: Sequence[Arrays], width_multiple: int) -> dict[str, Tensor]:
        """Concatenate the features of several frames on the network's device."""
        arrays = {name: _concatenate_padded([f[name] for f in frames], name, width_multiple) for name in frames[0]}
        return {name: torch.from_numpy(array).to(self.output_scale.device) for name, array in arrays.items()}

    @torch.no_grad()
    def fit_standardisation(self, features: dict[str, Tensor], preserve_function: bool) -> None:
        """Fit each layer's standardisation to its inputs for `features`, in the order of the forward pass."""

        def fit_layer(layer: Dense, inputs: tuple[Tensor]) -> None:
            layer.fit_standardisation(self._remove_padding(inputs[0], features), preserve_function)

        hooks = [layer.register_forward_pre_hook(fit_layer) for layer in self.modules() if isinstance(layer, Dense)]
        self(features)
        for hook in hooks:
            hook.remove()

    def _remove_padding(self, inputs: Tensor, features: dict[str, Tensor]) -> Tensor:
        return inputs

    @torch.no_grad()
    def export_tensors(self) -> Arrays:
        """Return the tensors of the model file, with the standardisation folded into the weights."""
        tensors = self._get_plain_tensors()
        for name, layer in self._get_dense_layers().items():
            tensors[f"{name}.weight"], bias = layer.fold_weights()
            if bias is not None:
                tensors[f"{name}.bias"] = bias
        return {name: np.array(tensor.detach().cpu().numpy(), np.float32) for name, tensor in tensors.items()}

    @torch.no_grad()
    def load_tensors(self, arrays: Arrays) -> None:
        """The inverse of `export_tensors`."""
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        for name, tensor in self._get_plain_tensors().items():
            tensor.copy_(tensors[name])
        for name, layer in self._get_dense_layers().items():
            layer.set_weights(tensors[f"{name}.weight"], tensors.get(f"{name}.bias"))

    def _get_dense_layers(self) -> dict[str, Dense]:
        return {name: layer for name, layer in self.named_children() if isinstance(layer, Dense)}

    def _get_plain_tensors(self) -> dict[str, Tensor]:
        dense_layers = self._get_dense_layers()
        return {key: tensor for key, tensor in self.state_dict().items() if key.partition(".")[0] not in dense_layers}


def _concatenate_padded(arrays: list[np.ndarray], name: str, width_multiple: int) -> np.ndarray:
    """Concatenate the arrays of the feature `name`, padding the second axis if it indexes neighbours."""
    if not name.startswith(("shell_", "neighbour_")):
        return np.concatenate(arrays)
    width = -(-max(array.shape[1] for array in arrays) // width_multiple) * width_multiple
    shape = (sum(map(len, arrays)), width, *arrays[0].shape[2:])
    result, row = np.full(shape, -1 if name == "neighbour_species" else 0, arrays[0].dtype), 0
    for array in arrays:
        result[row : row + len(array), : array.shape[1]] = array
        row += len(array)
    return result
