"""Muon, the optimizer of the default policy's hidden layers.

Muon replaces a weight matrix's momentum by a nearly orthogonal matrix, so that the directions with
small gradients are learned as fast as the others. The method is from Jordan et al. (2024), "Muon:
An optimizer for hidden layers in neural networks". The update has the usual size of AdamW's, as in
Liu et al. (2025), "Muon is Scalable for LLM Training", so both can share one learning rate.

`torch.optim.Muon` takes no convolutions, and computes in bfloat16, which most CPUs do very slowly.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
# Each iteration maps a singular value s to a s + b s^3 + c s^5, which moves it towards 1.
_POLYNOMIAL = 3.4445, -4.775, 2.0315
_ITERATIONS = 4
# The usual root mean square of AdamW's update, for a learning rate of 1.
_UPDATE_SIZE = 0.2
# Keeps a gradient of nothing but rounding errors from being scaled up to a full update.
_EPSILON = 1e-6


class MuonWithAdamW(torch.optim.AdamW):
    """Trains the parameter groups that have `"muon": True` with Muon, and the others with AdamW."""

    def __init__(self, groups: list[dict[str, Any]], **options: Any) -> None:
        super().__init__(groups, **options)
        # Makes an fp16 loss scaler unscale the gradients itself, and skip a step that overflowed.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        """Update the weights. This uses up the gradients of Muon's groups."""
        for group in (group for group in self.param_groups if group.get("muon")):
            by_shape = defaultdict(list)
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._update(weights, group["lr"], group["weight_decay"])
        super().step(closure)

    def _update(self, weights: list[Tensor], rate: float, decay: float) -> None:
        """Update weights of one shape together."""
        directions = torch.stack([self._take_direction(weight) for weight in weights]).flatten(2)
        size = _UPDATE_SIZE * max(directions.shape[1:]) ** 0.5
        for weight, update in zip(weights, orthogonalize(directions), strict=True):
            weight.mul_(1 - rate * decay).sub_(update.reshape(weight.shape), alpha=rate * size)

    def _take_direction(self, weight: Tensor) -> Tensor:
        """Nesterov's momentum. The gradient is removed, so that AdamW leaves the weight alone."""
        gradient, weight.grad = weight.grad, None
        assert gradient is not None
        state = self.state[weight]
        if not state:
            # AdamW expects a step count in every state that it loads.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        return gradient.lerp(state["momentum"], _MOMENTUM)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of (batch, rows, columns) matrices near 1, by Newton-Schulz."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    a, b, c = _POLYNOMIAL
    result = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + _EPSILON)
    for _ in range(_ITERATIONS):
        gram = result @ result.mT
        result = result.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), result, beta=a)
    return result
