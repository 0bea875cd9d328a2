"""The masks of a batch: reductions that honour them, and reading them without stalling a device.

A GPU works through a queue, and Python runs ahead to fill it. Whatever needs a tensor's values
(`tolist`, `if`, indexing by a mask) waits until the queue is empty. So masks decide on the host,
as NumPy arrays, which rows and tokens to work on, and the device is only sent their numbers.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Batch = Mapping[str, Any]
"""A stream's batch or an observation, with arrays or with tensors."""

Mask = NDArray[np.bool_]


def on_host(values: NDArray[Any] | Tensor) -> NDArray[Any]:
    """`values` as an array. This is free unless they are on a device."""
    return values.cpu().numpy() if isinstance(values, Tensor) else values


def has_actions(batch: Batch) -> Any:
    """(batch,) true for robot samples and false for VQA rows: an array or tensor, as given."""
    return ~batch["action_is_pad"].all(1)


def masked_mean(errors: Tensor, batch: Batch) -> Tensor:
    """Average (batch, chunk, dims) over each sample's real steps and dimensions; 0 for VQA rows."""
    real = ~batch["action_is_pad"][:, :, None] & batch["action_dim_mask"][:, None, :]
    return errors.where(real, 0).sum(dim=(1, 2)) / real.sum(dim=(1, 2)).clamp(min=1)


def masked_l1(predicted: Tensor, batch: Batch) -> Tensor:
    """(batch,) mean absolute error of normalized chunks: what `L1 Loss` means for every policy.

    `predicted` broadcasts to the (batch, chunk, padded dims) of `batch["actions"]`.
    """
    return masked_mean((predicted - batch["actions"]).abs(), batch)
