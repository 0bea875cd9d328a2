"""The optimizer, its schedule and the weight average.

None of them depends on the planned number of steps. So a run that is stopped and extended equals
one that was planned that long, and the average gives every checkpoint the polish that a decaying
schedule gives only the last.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from robomix.errors import ConfigError
from robomix.training.settings import OptimizerSettings

_LEARNING_RATE = 1e-3


def trainable(policy: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in policy.named_parameters() if weight.requires_grad}


def make_optimizer(policy: nn.Module, settings: OptimizerSettings) -> torch.optim.Optimizer:
    """The policy's preset or AdamW. A set learning rate becomes that of the fastest group."""
    if not trainable(policy):
        raise ConfigError("The policy has no parameters to train.")
    preset: Any = getattr(policy, "make_optimizer", None)
    optimizer = preset() if preset else _adamw(policy)
    fastest = max(group["lr"] for group in optimizer.param_groups)
    for group in optimizer.param_groups:
        group["peak_lr"] = group["lr"] / fastest * (settings.learning_rate or fastest)
        if settings.weight_decay is not None:
            group["weight_decay"] = settings.weight_decay
    return optimizer


def schedule(optimizer: torch.optim.Optimizer, settings: OptimizerSettings, step: int) -> float:
    """Set the learning rates for `step`, counted from 1, and return the highest."""
    warming = step / max(settings.warmup_steps, 1)
    factor = min(1.0, warming, math.sqrt((settings.decay_after or step) / step))
    for group in optimizer.param_groups:
        group["lr"] = factor * group["peak_lr"]
    return max(group["lr"] for group in optimizer.param_groups)


class WeightAverage:
    """A running average whose window grows with the run (Karras et al. 2024, power function)."""

    def __init__(self, policy: nn.Module, share: float) -> None:
        """Starts at the policy's weights. With a `share` of 0 it holds nothing and does nothing."""
        self._share = share
        self.live = trainable(policy) if share else {}
        self._means = [weight.detach().clone() for weight in self.live.values()]

    @torch.no_grad()
    def update(self, step: int) -> None:
        for mean, weight in zip(self._means, self.live.values(), strict=True):
            mean.lerp_(weight, 1 - (1 - 1 / step) ** (1 / self._share))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Let the policy hold the averaged weights inside the block."""
        self.swap()
        try:
            yield
        finally:
            self.swap()

    def swap(self) -> None:
        for number, weight in enumerate(self.live.values()):
            weight.data, self._means[number] = self._means[number], weight.data


def optimizer_state(optimizer: torch.optim.Optimizer) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The optimizer's state as named tensors and named JSON values, since pickle is not used."""
    flat = {
        f"{number}/{key}": value
        for number, state in optimizer.state_dict()["state"].items()
        for key, value in state.items()
    }
    tensors = {key: value for key, value in flat.items() if isinstance(value, Tensor)}
    return tensors, {key: value for key, value in flat.items() if key not in tensors}


def restore_optimizer(optimizer: torch.optim.Optimizer, flat: dict[str, Any]) -> None:
    """The inverse of `optimizer_state`, given both of its parts in one dict."""
    state: dict[int, dict[str, Any]] = defaultdict(dict)
    for name, value in flat.items():
        number, key = name.split("/", 1)
        state[int(number)][key] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(state)})


def _adamw(policy: nn.Module) -> torch.optim.Optimizer:
    scales: dict[nn.Parameter, float] = getattr(policy, "learning_rate_scales", dict)()
    by_scale = defaultdict(list)
    for weight in trainable(policy).values():
        by_scale[scales.get(weight, 1.0)].append(weight)
    groups = [{"params": weights, "lr": _LEARNING_RATE * s} for s, weights in by_scale.items()]
    return torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)
