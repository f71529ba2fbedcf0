"""Linear layers with built-in standardisation of their inputs."""

import torch
from torch import Tensor, nn

_ROUND_OFF_STD = 1e-5  # an input with a smaller standard deviation is constant
_MIN_VARIANCE = 1e-3  # of a principal component; whitening a smaller one would amplify float32 round-off


class Dense(nn.Module):
    """A linear layer whose parameters act on standardised inputs, which conditions the optimisation.

    The standardisation is folded into the weights at each call, so it costs nothing per atom and is absent from model
    files. The bias is the last column of the single parameter, so that a matrix optimiser preconditions both together.
    """

    shift: Tensor
    scale: Tensor

    def __init__(self, input_count: int, output_count: int, bias: bool = True, gain: float = 1.0) -> None:
        super().__init__()
        self.has_bias = bias
        self.matrix = nn.Parameter(torch.zeros(output_count, input_count + bias))
        nn.init.normal_(self.matrix.data[:, :input_count], std=gain / input_count**0.5)
        self.register_buffer("shift", torch.zeros(input_count))
        self.register_buffer("scale", torch.ones(input_count))

    def fold_weights(self) -> tuple[Tensor, Tensor | None]:
        """Return the weight and the bias that act on raw inputs."""
        if not self.has_bias:
            return self.matrix / self.scale, None
        weight = self._get_standardised_weight() / self.scale
        return weight, self.matrix[:, -1] - weight @ self.shift

    def _get_standardised_weight(self) -> Tensor:
        return self.matrix[:, :-1]

    def forward(self, inputs: Tensor) -> Tensor:
        weight, bias = self.fold_weights()
        return nn.functional.linear(inputs, weight, bias)

    @torch.no_grad()
    def set_weights(self, weight: Tensor, bias: Tensor | None) -> None:
        """The inverse of `fold_weights`."""
        columns = [weight * self.scale] + ([] if bias is None else [(bias + weight @ self.shift)[:, None]])
        self.matrix.copy_(torch.cat(columns, dim=1))

    @torch.no_grad()
    def fit_standardisation(self, inputs: Tensor, preserve_function: bool) -> None:
        """Set `shift` and `scale` from the mean and the standard deviation of `inputs`."""
        previous_weights = self.fold_weights()
        rows = inputs.reshape(-1, inputs.shape[-1])
        if self.has_bias:
            self.shift.copy_(rows.mean(0))
        std = (rows - self.shift).square().mean(0).sqrt()
        # The floor limits the gain of an input that is almost constant in this sample but may vary later.
        self.scale.copy_(std + 0.1 * std.median() + 1e-4)
        if std.median() < _ROUND_OFF_STD:  # for example, the species embedding of a pure metal
            self.scale[std < _ROUND_OFF_STD] = 1.0
        if preserve_function:
            self.set_weights(*previous_weights)


class Whitened(Dense):
    """A dense layer that also decorrelates its inputs, so that low-variance directions converge as fast."""

    mixing: Tensor

    def __init__(self, layer: Dense) -> None:
        """Start as the same function as `layer`, which must have a bias."""
        super().__init__(len(layer.shift), len(layer.matrix))
        self.register_buffer("mixing", torch.eye(len(layer.shift)))
        self.set_weights(*layer.fold_weights())

    def _get_standardised_weight(self) -> Tensor:
        return self.matrix[:, :-1] @ self.mixing

    @torch.no_grad()
    def set_weights(self, weight: Tensor, bias: Tensor | None) -> None:
        super().set_weights(weight, bias)
        self.matrix[:, :-1] = torch.linalg.solve(self.mixing.double(), self.matrix[:, :-1].double(), left=False)

    @torch.no_grad()
    def fit_standardisation(self, inputs: Tensor, preserve_function: bool) -> None:
        previous_weights = self.fold_weights()
        super().fit_standardisation(inputs, preserve_function=False)
        rows = ((inputs.reshape(-1, inputs.shape[-1]) - self.shift) / self.scale).double()
        variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
        self.mixing.copy_(axes * (variances.clamp(min=0) + _MIN_VARIANCE).rsqrt() @ axes.T)
        if preserve_function:
            self.set_weights(*previous_weights)
