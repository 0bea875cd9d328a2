"""The built-in policy: a backbone that predicts tokens, and a flow-matching action expert."""

# ruff: noqa: E402
from robomix.base.errors import require_extra

require_extra("train", "torch")

import robomix.torch  # noqa: F401  (sets up OpenMP, so it comes before torch)
from robomix.policy.batches import Batch, has_actions, masked_l1, masked_mean
from robomix.policy.config import (
    BaselineOptions,
    PreciseOptions,
    PretrainedOptions,
    Shapes,
    SmallOptions,
)
from robomix.policy.constrained_decoding import ChunkConstraint, ChunkLogitsProcessor
from robomix.policy.model import Policy
from robomix.policy.weight_transfer import Inheritance, Parent

__all__ = [
    "BaselineOptions",
    "Batch",
    "ChunkConstraint",
    "ChunkLogitsProcessor",
    "Inheritance",
    "Parent",
    "Policy",
    "PreciseOptions",
    "PretrainedOptions",
    "Shapes",
    "SmallOptions",
    "has_actions",
    "masked_l1",
    "masked_mean",
]
