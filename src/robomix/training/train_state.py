"""A policy with its optimizer, learning rate schedule and weight average.

Nothing here depends on the planned number of steps, so a run that is stopped and extended equals
one that was planned that long. The weight average gives every checkpoint the benefit that a
decaying schedule gives only the last.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from numpy.typing import NDArray
from torch import Tensor, nn

from robomix.base.errors import ConfigError, DataError, listing
from robomix.policy import Batch
from robomix.runs import BatchLosses
from robomix.torch import to_device
from robomix.training import checkpoints
from robomix.training.checkpoints import CheckpointRecord, Sums
from robomix.training.distributed import seed_for
from robomix.training.muon import MuonWithAdamW
from robomix.training.policies import SampleMetrics, policy_input, sample_metrics
from robomix.training.settings import OptimizerSettings

_LEARNING_RATE = 1e-3
# Prefixes in training.safetensors. They mark the unaveraged weights, and the exact values of the
# averages that model.safetensors holds in lower precision.
_LIVE = "weights/"
_MEAN = "average/"
_ADVICE = (
    "The last checkpoint is untouched. Run `robomix check` on the mixture. If it finds no "
    "problem, lower optimizer.learning_rate."
)


class TrainState:
    """Everything that a training step changes. Every rank holds a full, identical copy."""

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

    def step(
        self, batches: Sequence[Batch], step: int, seed: int
    ) -> tuple[Sums, list[BatchLosses]]:
        """Take optimizer step number `step`, counted from 1, on this rank's batches of arrays.

        The device is waited for once, between the gradient and the update. If a metric or the
        gradient is not finite, a `DataError` is raised there and the weights stay as they were.

        Returns:
            The sums of this rank's metrics, and the losses of each batch's samples.
        """
        # Seeding every step keeps dropout the same after a resume, with no generator to save.
        torch.manual_seed(seed_for(seed, step, self._accelerator.process_index))
        # All ranks have the same learning rate and gradient norm. Only the main rank counts them,
        # so that a step has the same weight in a logged mean after a resume with another number of
        # ranks.
        count = int(self._accelerator.is_main_process)
        rate = _schedule(self._optimizer, self._settings, step)
        sums: Sums = {"Learning Rate": (count * rate, count)}
        metrics = [self._accumulate_gradient(batch, seed) for batch in batches]
        max_norm = self._settings.max_grad_norm or torch.inf
        norm = self._accelerator.clip_grad_norm_(self.policy.parameters(), max_norm)
        to_fetch = [norm.reshape(1), *(values for m in metrics for values in m.values.values())]
        fetched = iter(_fetch(to_fetch, self._accelerator.device))
        gradient_norm = next(fetched).item()
        losses = []
        for batch, (_, masks) in zip(batches, metrics, strict=True):
            by_name = {name: next(fetched) for name in masks}
            losses.append(_batch_losses(batch, by_name, masks))
            for name, mask in masks.items():
                values = by_name[name]
                _require_finite(name, values.numpy(), mask, batch, step)
                present = values[mask.tolist()]
                sums = add_sums(sums, {name: (present.sum().item(), len(present))})
        if math.isfinite(gradient_norm):
            sums["Gradient Norm"] = (count * gradient_norm, count)
        elif not self._accelerator.scaler:
            # With fp16 an overflow is routine, and the scaler skips the step instead.
            raise DataError(f"The gradient is not finite at step {step}. {_ADVICE}")
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.average.update(step)
        return sums, losses

    def recorded_in(self, record: CheckpointRecord) -> CheckpointRecord:
        """Return a copy of `record` with the parts of this state that are not tensors."""
        scaler = self._accelerator.scaler
        values = {
            "optimizer": _optimizer_state(self._optimizer)[1],
            "loss_scaler": scaler.state_dict() if scaler else {},
        }
        return record.model_copy(update=values)

    def save(self, folder: Path) -> None:
        """Write the tensors and the policy's own files into a new checkpoint."""
        tensors, _ = _optimizer_state(self._optimizer)
        checkpoints.write_tensors(folder / checkpoints.TRAINING, tensors | self.average.tensors())
        with self.average.applied():
            checkpoints.write_tensors(folder / checkpoints.MODEL, self.policy.state_dict())
            if save_extra := getattr(self.policy, "save_extra", None):
                save_extra(folder)

    def restore(self, folder: Path, record: CheckpointRecord) -> None:
        """The inverse of `save` and `recorded_in`."""
        model = folder / checkpoints.MODEL
        checkpoints.load_weights(self.policy, checkpoints.read_tensors(model), folder)
        tensors = checkpoints.read_tensors(folder / checkpoints.TRAINING)
        self.average.restore(tensors)
        _restore_optimizer(self._optimizer, tensors | record.optimizer)
        if self._accelerator.scaler and record.loss_scaler:
            self._accelerator.scaler.load_state_dict(record.loss_scaler)

    def _accumulate_gradient(self, batch: Batch, seed: int) -> SampleMetrics:
        seeds = (seed_for(seed, position) for position in batch["position"].tolist())
        inputs = policy_input(self.policy, batch, seeds, self._accelerator.device)
        with self._accelerator.accumulate(self._model):
            with self._accelerator.autocast():
                metrics = sample_metrics(self._model(inputs), batch)
            if "loss_weight" in batch:
                # The mean below divides by the number of samples, and not by the weights' sum. So a
                # step does not depend on how its samples are split among batches and ranks.
                loss = metrics.values["Loss"]
                metrics.values["Loss"] = loss * to_device(batch["loss_weight"], loss.device)
            self._accelerator.backward(metrics.values["Loss"].mean())
        return metrics


def add_sums(first: Sums, second: Sums) -> Sums:
    """Add two sets of sums, keeping the metrics that only one of them has."""
    sums = dict(first)
    for name, (total, count) in second.items():
        old_total, old_count = sums.get(name, (0.0, 0))
        sums[name] = (old_total + total, old_count + count)
    return sums


def _batch_losses(
    batch: Batch, metrics: Mapping[str, Tensor], masks: Mapping[str, NDArray[np.bool_]]
) -> BatchLosses:
    """The samples of a batch with their weighted losses, from the policy's `metrics` on the host.

    Each metric whose name ends in `Loss` is a term. A policy that gives all samples the `Loss` of
    the whole batch may report an `Action Loss` for each, which then takes its place.
    """
    weights = batch.get("loss_weight", np.ones(len(batch["dataset"]), np.float32))
    terms = {}
    for name in (name for name in metrics if name.endswith("Loss")):
        # `Loss` has its weights already.
        values = np.where(masks[name], metrics[name].numpy(), 0) * (
            1 if name == "Loss" else weights
        )
        unweighted = values[weights > 0] / weights[weights > 0]
        if len(unweighted) < 2 or not np.allclose(unweighted, unweighted[0], rtol=1e-6, atol=0):
            terms[name] = values
    if "Action Loss" in terms and "Loss" not in terms:
        terms["Loss"] = terms.pop("Action Loss")
    return BatchLosses.of(batch)._replace(loss=metrics["Loss"].mean().item(), terms=terms)


def _fetch(vectors: Sequence[Tensor], device: torch.device) -> Sequence[Tensor]:
    """One-dimensional tensors as float32 on the host, in a single transfer from `device`."""
    joined = torch.cat([vector.detach().to(device, torch.float32) for vector in vectors])
    return joined.cpu().split([len(vector) for vector in vectors])


def _require_finite(
    name: str, values: NDArray[np.float32], mask: NDArray[np.bool_], batch: Batch, step: int
) -> None:
    bad_samples = [
        f"{batch['dataset'][row]} (episode {batch['episode'][row]}, frame {batch['frame'][row]})"
        for row in np.flatnonzero(mask & ~np.isfinite(values))
    ]
    if bad_samples:
        raise DataError(
            f"{name} is not finite at step {step} for {listing(bad_samples, 3)}. {_ADVICE}"
        )


def _trainable(policy: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in policy.named_parameters() if weight.requires_grad}


def _make_optimizer(policy: nn.Module, settings: OptimizerSettings) -> torch.optim.Optimizer:
    """Create the policy's own optimizer, or else the default one.

    A learning rate in `settings` applies to the fastest parameter group, and the others keep their
    ratio to it.
    """
    if not _trainable(policy):
        raise ConfigError(
            "The policy has no parameters to train. Check that `freeze` does not cover all of them."
        )
    preset: Any = getattr(policy, "make_optimizer", None)
    optimizer = preset() if preset else _default_optimizer(policy)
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
    """A running average whose window grows with the run (Karras et al. 2024, power function).

    It is kept in at least float32. Late in a run a step moves it by far less than bfloat16 can
    tell apart, so in the weights' own type it would stand still.
    """

    def __init__(self, policy: nn.Module, share: float) -> None:
        """Start at the policy's weights.

        `share` is roughly the fraction of the steps so far that the average covers. 0 turns it off.
        """
        self._share = share
        self._weights = _trainable(policy) if share else {}
        self._means = {
            name: weight.detach().to(torch.promote_types(weight.dtype, torch.float32), copy=True)
            for name, weight in self._weights.items()
        }

    @torch.no_grad()
    def update(self, step: int) -> None:
        for name, mean in self._means.items():
            weight = self._weights[name].to(mean.dtype)
            mean.lerp_(weight, 1 - (1 - 1 / step) ** (1 / self._share))

    def apply(self) -> None:
        """Let the policy hold the averaged weights from now on."""
        for name, weight in self._weights.items():
            weight.data = self._means[name].to(weight.dtype)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Let the policy hold the averaged weights inside the block."""
        live = [(weight, weight.data) for weight in self._weights.values()]
        self.apply()
        try:
            yield
        finally:
            for weight, data in live:
                weight.data = data

    def tensors(self) -> dict[str, Tensor]:
        """The tensors that resuming needs in addition to the averaged weights of the model file."""
        tensors: dict[str, Tensor] = {}
        for name, weight in self._weights.items():
            tensors[_LIVE + name] = weight
            if weight.dtype != self._means[name].dtype:
                tensors[_MEAN + name] = self._means[name]
        return tensors

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Restore from `tensors`, removing the items used. Load the model file first."""
        for name, weight in self._weights.items():
            self._means[name].copy_(tensors.pop(_MEAN + name, weight))
            weight.copy_(tensors.pop(_LIVE + name))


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


def _default_optimizer(policy: nn.Module) -> torch.optim.Optimizer:
    """AdamW, with Muon for any weights that the policy names."""
    scales: dict[nn.Parameter, float] = getattr(policy, "learning_rate_scales", dict)()
    for_muon = set(getattr(policy, "muon_weights", list)())
    grouped = defaultdict(list)
    for weight in _trainable(policy).values():
        grouped[scales.get(weight, 1.0), weight in for_muon].append(weight)
    groups = [
        {"params": weights, "lr": _LEARNING_RATE * scale, "muon": muon}
        for (scale, muon), weights in grouped.items()
    ]
    optimizer = MuonWithAdamW if for_muon else torch.optim.AdamW
    return optimizer(groups, betas=(0.9, 0.95), fused=True)
