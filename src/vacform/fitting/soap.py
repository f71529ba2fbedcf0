"""AdamW in the eigenbasis of each weight matrix's gradient covariance (SOAP: Vyas et al., arXiv:2409.11321).

On networks this small the rotations cost little, and the error falls several times faster than with plain AdamW.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from vacform.fitting.replay import capture_graph

_MOMENTUM, _SQUARE_DECAY, _COVARIANCE_DECAY = 0.95, 0.99, 0.99
_BASIS_INTERVAL = 20  # steps between updates of the eigenbases
# On a GPU such an update takes as long as twenty steps, so it becomes rarer late in a run.
_LATE_STEP, _LATE_GPU_BASIS_INTERVAL = 2000, 100

# Checkpoints store its keys: count, momentum, square, left, right, left_basis and right_basis.
type _State = dict[str, Any]


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self._graph: torch.cuda.CUDAGraph | None = None
        self._static_factors = torch.zeros(3)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        parameters = group["params"]
        for parameter in parameters:
            state = self.state[parameter]
            if not state:
                state.update(_create_state(_get_gradient_matrix(parameter)))
            state["count"] = step_count = state["count"] + 1
        bias_correction = (1 - _SQUARE_DECAY**step_count) ** 0.5 / (1 - _MOMENTUM**step_count)
        factors = (bias_correction, 1 - group["lr"] * group["weight_decay"], group["lr"])
        is_on_gpu = parameters[0].is_cuda
        if is_on_gpu:
            self._update_on_gpu(parameters, factors)
        else:
            for parameter in parameters:
                _update_parameter(parameter, self.state[parameter], *factors)
        interval = _LATE_GPU_BASIS_INTERVAL if is_on_gpu and step_count > _LATE_STEP else _BASIS_INTERVAL
        if step_count < _BASIS_INTERVAL or step_count % interval == 0:
            for parameter in parameters:
                _update_bases(self.state[parameter])

    def _update_on_gpu(self, parameters: list[Tensor], factors: tuple[float, ...]) -> None:
        """Update all parameters concurrently, in one CUDA graph. The gradients' addresses must not change."""
        self._static_factors = self._static_factors.to(parameters[0].device)
        for static_factor, factor in zip(self._static_factors, factors, strict=True):
            static_factor.fill_(factor)
        if self._graph is not None:
            return self._graph.replay()
        streams = [torch.cuda.Stream() for _ in parameters]  # type: ignore[no-untyped-call]

        def update_parameters() -> None:
            main_stream = torch.cuda.current_stream()
            for parameter, stream in zip(parameters, streams, strict=True):
                stream.wait_stream(main_stream)
                with torch.cuda.stream(stream):
                    _update_parameter(parameter, self.state[parameter], *self._static_factors)
            for stream in streams:
                main_stream.wait_stream(stream)

        self._graph = capture_graph(update_parameters)[0]


def _get_gradient_matrix(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad.view(len(parameter), -1)


def _create_state(gradient: Tensor) -> _State:
    state: _State = {"count": 0, "momentum": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
    for side, covariance in (("left", gradient @ gradient.T), ("right", gradient.T @ gradient)):
        state[side] = covariance
        state[f"{side}_basis"] = torch.linalg.eigh(covariance.cpu().double())[1].flip(1).to(gradient)
    return state


def _update_parameter(parameter: Tensor, state: _State, bias_correction: Any, decay: Any, learning_rate: Any) -> None:
    gradient, left, right = _get_gradient_matrix(parameter), state["left_basis"], state["right_basis"]
    state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
    state["square"].lerp_((left.T @ gradient @ right).square_(), 1 - _SQUARE_DECAY)
    rotated_update = (left.T @ state["momentum"] @ right).div_(state["square"].sqrt().add_(1e-12))
    # A new basis has directions with no second moment yet; the clamp bounds the update along them.
    rotated_update.mul_(bias_correction).clamp_(-3, 3).mul_(learning_rate)
    state["left"].addmm_(gradient, gradient.T, beta=_COVARIANCE_DECAY, alpha=1 - _COVARIANCE_DECAY)
    state["right"].addmm_(gradient.T, gradient, beta=_COVARIANCE_DECAY, alpha=1 - _COVARIANCE_DECAY)
    parameter.mul_(decay).sub_((left @ rotated_update @ right.T).view_as(parameter))


def _update_bases(state: _State) -> None:
    """Do one step of subspace iteration, largest eigenvalues first. It is in place, as the CUDA graph requires."""
    for axis, side in enumerate(("left", "right")):
        basis = state[f"{side}_basis"]
        image = state[side] @ basis
        order = (image * basis).sum(0).argsort(descending=True)
        state["square"].copy_(state["square"].index_select(axis, order))
        basis.copy_(torch.linalg.qr(image[:, order].double())[0])
