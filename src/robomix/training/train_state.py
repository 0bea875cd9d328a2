"""A policy with its optimizer, schedule and weight average: one step, and what a checkpoint holds.

Nothing here depends on the planned number of steps. So a run that is stopped and extended equals
one that was planned that long, and the average gives every checkpoint the polish that a decaying
schedule gives only the last.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from numpy.typing import NDArray
from torch import Tensor, nn

from robomix.errors import ConfigError, DataError, listing
from robomix.policy import Batch
from robomix.training import checkpoints
from robomix.training.checkpoints import CheckpointRecord
from robomix.training.distributed import seed_for
from robomix.training.policies import SampleMetrics, policy_input, sample_metrics
from robomix.training.settings import OptimizerSettings

_LEARNING_RATE = 1e-3
# Marks the unaveraged weights among the optimizer's tensors.
_LIVE = "weights/"
_ADVICE = (
    "The last checkpoint is untouched. Run `robomix check` on the mixture; if the data is sound, "
    "lower optimizer.learning_rate."
)

Sums = dict[str, tuple[float, float]]
"""Per metric, a sum and what to divide it by. Those of several steps or ranks add up."""


class TrainState:
    """All that a step changes. Every rank holds a whole and equal copy."""

    def __init__(
        self, policy: nn.Module, settings: OptimizerSettings, accelerator: Accelerator
    ) -> None:
        self.policy = policy.to(accelerator.device).train()
        self._settings = settings
        self._accelerator = accelerator
        optimizer = _make_optimizer(policy, settings)
        self._model, self._optimizer = accelerator.prepare(policy, optimizer)
        # Accelerate builds autocast into `forward`; validation must measure full precision.
        accelerator.unwrap_model(self._model, keep_fp32_wrapper=False)
        self.average = WeightAverage(policy, settings.average)

    def step(self, batches: Sequence[Batch], step: int, seed: int) -> Sums:
        """Take optimizer step number `step`, counted from 1, on this rank's batches of arrays.

        The device is waited for once, between the gradient and the update. If a metric or the
        gradient is not finite, a `DataError` is raised there and the weights stay as they were.
        """
        # Seeding every step keeps dropout the same after a resume, with no generator to save.
        torch.manual_seed(seed_for(seed, step, self._accelerator.process_index))
        sums: Sums = {"Learning Rate": (_schedule(self._optimizer, self._settings, step), 1)}
        metrics = [self._accumulate_gradient(batch, seed) for batch in batches]
        most = self._settings.max_grad_norm or torch.inf
        norm = self._accelerator.clip_grad_norm_(self.policy.parameters(), most)
        wanted = [norm.reshape(1), *(values for m in metrics for values in m.values.values())]
        fetched = iter(_fetch(wanted, self._accelerator.device))
        gradient_norm = next(fetched).item()
        for batch, (_, masks) in zip(batches, metrics, strict=True):
            for name, mask in masks.items():
                values = next(fetched)
                _require_finite(name, values.numpy(), mask, batch, step)
                total, count = sums.get(name, (0.0, 0))
                sums[name] = (total + values[mask].sum().item(), count + int(mask.sum()))
        if math.isfinite(gradient_norm):
            sums["Gradient Norm"] = (gradient_norm, 1)
        elif (
            not self._accelerator.scaler
        ):  # With fp16 it is routine, and the scaler skips the step.
            raise DataError(f"The gradient is not finite at step {step}. {_ADVICE}")
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.average.update(step)
        return sums

    def record_state(self) -> dict[str, Any]:
        """This state's fields of a `CheckpointRecord`."""
        scaler = self._accelerator.scaler
        return {
            "optimizer": _optimizer_state(self._optimizer)[1],
            "loss_scaler": scaler.state_dict() if scaler else {},
        }

    def save(self, folder: Path) -> None:
        live = {_LIVE + name: weight for name, weight in self.average.live.items()}
        tensors, _ = _optimizer_state(self._optimizer)
        checkpoints.write_tensors(folder / checkpoints.TRAINING, tensors | live)
        with self.average.applied():
            checkpoints.write_tensors(folder / checkpoints.MODEL, self.policy.state_dict())
            if save_extra := getattr(self.policy, "save_extra", None):
                save_extra(folder)

    @torch.no_grad()
    def restore(self, folder: Path, record: CheckpointRecord) -> None:
        with self.average.applied():
            checkpoints.load_weights(self.policy, folder)
        tensors = checkpoints.read_tensors(folder / checkpoints.TRAINING)
        for name, weight in self.average.live.items():
            weight.copy_(tensors.pop(_LIVE + name))
        _restore_optimizer(self._optimizer, tensors | record.optimizer)
        if self._accelerator.scaler and record.loss_scaler:
            self._accelerator.scaler.load_state_dict(record.loss_scaler)

    def _accumulate_gradient(self, batch: Batch, seed: int) -> SampleMetrics:
        seeds = (seed_for(seed, position) for position in batch["position"].tolist())
        inputs = policy_input(self.policy, batch, seeds, self._accelerator.device)
        with self._accelerator.accumulate(self._model):
            with self._accelerator.autocast():
                metrics = sample_metrics(self._model(inputs), batch)
            self._accelerator.backward(metrics.values["Loss"].mean())
        return metrics


def _fetch(vectors: Sequence[Tensor], device: torch.device) -> Sequence[Tensor]:
    """One-dimensional tensors as float32 on the host, in a single transfer from `device`."""
    joined = torch.cat([vector.detach().to(device, torch.float32) for vector in vectors])
    return joined.cpu().split([len(vector) for vector in vectors])


def _require_finite(
    name: str, values: NDArray[np.float32], mask: NDArray[np.bool_], batch: Batch, step: int
) -> None:
    places = [
        f"{batch['dataset'][row]} (episode {batch['episode'][row]}, frame {batch['frame'][row]})"
        for row in np.flatnonzero(mask & ~np.isfinite(values))
    ]
    if places:
        raise DataError(f"{name} is not finite at step {step} for {listing(places, 3)}. {_ADVICE}")


def _trainable(policy: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in policy.named_parameters() if weight.requires_grad}


def _make_optimizer(policy: nn.Module, settings: OptimizerSettings) -> torch.optim.Optimizer:
    """The policy's preset or AdamW. A set learning rate becomes that of the fastest group."""
    if not _trainable(policy):
        raise ConfigError("The policy has no parameters to train.")
    preset: Any = getattr(policy, "make_optimizer", None)
    optimizer = preset() if preset else _adamw(policy)
    fastest = max(group["lr"] for group in optimizer.param_groups)
    for group in optimizer.param_groups:
        group["peak_lr"] = group["lr"] / fastest * (settings.learning_rate or fastest)
        if settings.weight_decay is not None:
            group["weight_decay"] = settings.weight_decay
    return optimizer


def _schedule(optimizer: torch.optim.Optimizer, settings: OptimizerSettings, step: int) -> float:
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
        self.live = _trainable(policy) if share else {}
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


def _optimizer_state(optimizer: torch.optim.Optimizer) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The optimizer's state as named tensors and named JSON values, since pickle is not used."""
    flat = {
        f"{number}/{key}": value
        for number, state in optimizer.state_dict()["state"].items()
        for key, value in state.items()
    }
    tensors = {key: value for key, value in flat.items() if isinstance(value, Tensor)}
    return tensors, {key: value for key, value in flat.items() if key not in tensors}


def _restore_optimizer(optimizer: torch.optim.Optimizer, flat: dict[str, Any]) -> None:
    """The inverse of `_optimizer_state`, given both of its parts in one dict."""
    state: dict[int, dict[str, Any]] = defaultdict(dict)
    for name, value in flat.items():
        number, key = name.split("/", 1)
        state[int(number)][key] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(state)})


def _adamw(policy: nn.Module) -> torch.optim.Optimizer:
    scales: dict[nn.Parameter, float] = getattr(policy, "learning_rate_scales", dict)()
    by_scale = defaultdict(list)
    for weight in _trainable(policy).values():
        by_scale[scales.get(weight, 1.0)].append(weight)
    groups = [{"params": weights, "lr": _LEARNING_RATE * s} for s, weights in by_scale.items()]
    return torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)
