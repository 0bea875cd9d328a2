"""Reductions that respect a batch's masks, and reading the masks without stalling a GPU.

A GPU works through a queue, and Python runs ahead to fill it. Anything that needs a tensor's values
(`tolist`, `if`, indexing by a mask) waits until the queue is empty. So the masks stay on the host
as NumPy arrays, and the device is sent only the indices of the rows and tokens to work on.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from robomix.torch import peak_error

Batch = Mapping[str, Any]
"""A stream's batch or an observation, with arrays or with tensors."""

Mask = NDArray[np.bool_]


def on_host(values: NDArray[Any] | Tensor) -> NDArray[Any]:
    """`values` as an array. This is free unless they are on a device."""
    return values.cpu().numpy() if isinstance(values, Tensor) else values


def has_actions(batch: Batch) -> Any:
    """A (batch,) mask that is true for robot samples and false for VQA rows."""
    return ~batch["action_is_pad"].all(1)


def masked_mean(errors: Tensor, batch: Batch) -> Tensor:
    """Average (batch, chunk, dims) over each sample's real steps and dimensions; 0 for VQA rows."""
    real = _real_values(batch)
    return errors.where(real, 0).sum(dim=(1, 2)) / real.sum(dim=(1, 2)).clamp(min=1)


def masked_peak(errors: Tensor, batch: Batch) -> Tensor:
    """Like `masked_mean`, but the mean of only each sample's worst step."""
    return peak_error(errors, _real_values(batch))


def _real_values(batch: Batch) -> Tensor:
    return ~batch["action_is_pad"][:, :, None] & batch["action_dim_mask"][:, None, :]


def masked_l1(predicted: Tensor, batch: Batch) -> Tensor:
    """Compute each sample's mean absolute error, ignoring padded steps and dimensions.

    Return this as `L1 Loss` from a custom policy, so that it is comparable with other policies.

    >>> errors = masked_l1(predicted, batch)
    >>> metrics = {"Loss": errors, "L1 Loss": errors}

    Args:
        predicted: normalized actions that broadcast to the (batch, chunk, padded dims) of
            `batch["actions"]`.
        batch: a batch of tensors with `actions`, `action_is_pad` and `action_dim_mask`.

    Returns:
        A (batch,) tensor in normalized units. It is 0 for VQA rows.
    """
    return masked_mean((predicted - batch["actions"]).abs(), batch)
