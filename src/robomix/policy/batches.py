"""Stream batches as tensors, and the per-sample reductions that honour their masks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

Batch = Mapping[str, Any]


def as_tensors(batch: Batch, device: torch.device) -> dict[str, Any]:
    """Put the arrays of a batch on `device`. String lists stay as they are."""
    return {key: _on_device(value, device) for key, value in batch.items()}


def has_actions(batch: Batch) -> Tensor:
    """(batch,) true for robot samples and false for VQA rows."""
    return ~batch["action_is_pad"].all(dim=1)


def masked_mean(errors: Tensor, batch: Batch) -> Tensor:
    """Average (batch, chunk, dims) over each sample's real steps and dimensions; 0 for VQA rows."""
    real = ~batch["action_is_pad"][:, :, None] & batch["action_dim_mask"][:, None, :]
    return errors.where(real, 0).sum(dim=(1, 2)) / real.sum(dim=(1, 2)).clamp(min=1)


def masked_l1(predicted: Tensor, batch: Batch) -> Tensor:
    """(batch,) mean absolute error of normalized chunks: what `L1 Loss` means for every policy."""
    return masked_mean((predicted - batch["actions"]).abs(), batch)


def _on_device(value: Any, device: torch.device) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = torch.from_numpy(np.require(value, requirements=["C", "W"]))
    return value.to(device) if isinstance(value, Tensor) else value
