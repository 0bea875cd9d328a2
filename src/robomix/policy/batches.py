"""Per-sample reductions that honour the masks of a batch of tensors."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

Batch = Mapping[str, Any]


def has_actions(batch: Batch) -> Tensor:
    """(batch,) true for robot samples and false for VQA rows."""
    return ~batch["action_is_pad"].all(dim=1)


def masked_mean(errors: Tensor, batch: Batch) -> Tensor:
    """Average (batch, chunk, dims) over each sample's real steps and dimensions; 0 for VQA rows."""
    real = ~batch["action_is_pad"][:, :, None] & batch["action_dim_mask"][:, None, :]
    return errors.where(real, 0).sum(dim=(1, 2)) / real.sum(dim=(1, 2)).clamp(min=1)


def masked_l1(predicted: Tensor, batch: Batch) -> Tensor:
    """(batch,) mean absolute error of normalized chunks: what `L1 Loss` means for every policy.

    `predicted` broadcasts to the (batch, chunk, padded dims) of `batch["actions"]`.
    """
    return masked_mean((predicted - batch["actions"]).abs(), batch)
