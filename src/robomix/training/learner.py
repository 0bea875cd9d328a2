"""A policy with its optimizer: one step of learning, and the state that a checkpoint holds."""

from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from robomix.errors import DataError, listing
from robomix.policy import Batch
from robomix.training import checkpoints, optimization
from robomix.training.checkpoints import Record
from robomix.training.policies import measure
from robomix.training.settings import OptimizerSettings

_LIVE = "weights/"


class Learner:
    def __init__(
        self, policy: nn.Module, settings: OptimizerSettings, accelerator: Accelerator
    ) -> None:
        self.policy = policy.to(accelerator.device).train()
        self._settings = settings
        self._accelerator = accelerator
        optimizer = optimization.make_optimizer(policy, settings)
        self._model, self._optimizer = accelerator.prepare(policy, optimizer)
        # Accelerate builds autocast into `forward`; validation must measure full precision.
        accelerator.unwrap_model(self._model, keep_fp32_wrapper=False)
        self.average = optimization.WeightAverage(policy, settings.average)

    def learn(self, batches: list[Batch], step: int) -> dict[str, tuple[float, int]]:
        """Take optimizer step `step` on this rank's batches. Returns (sum, count) per metric."""
        rate = optimization.schedule(self._optimizer, self._settings, step)
        sums = {"Learning Rate": (rate, 1)}
        for batch in batches:
            with self._accelerator.accumulate(self._model):
                with self._accelerator.autocast():
                    metrics, masks = measure(self._model, batch)
                for name, values in metrics.items():
                    _require_finite(name, values.where(masks[name], 0), batch, step)
                self._accelerator.backward(metrics["Loss"].mean())
            for name, values in metrics.items():
                total, count = sums.get(name, (0.0, 0))
                present = values.detach()[masks[name]]
                sums[name] = (total + present.float().sum().item(), count + len(present))
        norm = self._clip(step)
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.average.update(step)
        return sums if norm is None else sums | {"Gradient Norm": (norm, 1)}

    def record_state(self) -> dict[str, Any]:
        """This learner's fields of a `Record`."""
        scaler = self._accelerator.scaler
        return {
            "optimizer": optimization.optimizer_state(self._optimizer)[1],
            "loss_scaler": scaler.state_dict() if scaler else {},
        }

    def save(self, folder: Path) -> None:
        live = {_LIVE + name: weight for name, weight in self.average.live.items()}
        tensors, _ = optimization.optimizer_state(self._optimizer)
        checkpoints.write_tensors(folder / checkpoints.TRAINING, tensors | live)
        with self.average.applied():
            checkpoints.write_tensors(folder / checkpoints.MODEL, self.policy.state_dict())
            if save_extra := getattr(self.policy, "save_extra", None):
                save_extra(folder)

    @torch.no_grad()
    def restore(self, folder: Path, record: Record) -> None:
        with self.average.applied():
            checkpoints.load_weights(self.policy, folder)
        tensors = checkpoints.read_tensors(folder / checkpoints.TRAINING)
        for name, weight in self.average.live.items():
            weight.copy_(tensors.pop(_LIVE + name))
        optimization.restore_optimizer(self._optimizer, tensors | record.optimizer)
        if self._accelerator.scaler and record.loss_scaler:
            self._accelerator.scaler.load_state_dict(record.loss_scaler)

    def _clip(self, step: int) -> float | None:
        """Clip the gradients and return their norm, or None if fp16 is about to skip the step."""
        most = self._settings.max_grad_norm or torch.inf
        norm = self._accelerator.clip_grad_norm_(self.policy.parameters(), most)
        if norm.isfinite():
            return norm.item()
        if self._accelerator.scaler:
            return None
        raise DataError(f"The gradient is not finite at step {step}. {_ADVICE}")


_ADVICE = (
    "The last checkpoint is untouched. Run `robomix check` on the mixture; if the data is sound, "
    "lower optimizer.learning_rate."
)


def _require_finite(name: str, values: Tensor, batch: Batch, step: int) -> None:
    places = [
        f"{batch['dataset'][row]} (episode {batch['episode'][row]}, frame {batch['frame'][row]})"
        for row in (~values.isfinite()).nonzero()[:, 0].tolist()
    ]
    if places:
        raise DataError(f"{name} is not finite at step {step} for {listing(places, 3)}. {_ADVICE}")
