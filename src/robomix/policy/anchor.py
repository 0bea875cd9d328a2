"""A linear prediction of a chunk's first action from the state.

Most robots' actions are targets close to their state. A network has to learn that relation from
scratch, and loses it on episodes unlike its training data, where it does worse than holding still.
So a linear map for each normalization head predicts the first action, and the network predicts only
the chunk's difference from it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from robomix.policy.config import Shapes
from robomix.policy.weight_transfer import Inheritance
from robomix.transforms import Floats, Ints, Normalizer

# How far the ends of an action's range may be from the ends of the state's range, as a fraction of
# the action's range.
_SAME_RANGE = 0.15


class Anchor(nn.Module):
    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self._heads = list(shapes.heads)
        # For each head and step of the history, a row for each state dimension.
        sizes = len(shapes.heads), shapes.history, shapes.state_dim, shapes.action_dim
        weight = np.zeros(sizes, np.float32)
        bias = np.zeros((len(shapes.heads), shapes.action_dim), np.float32)
        for head, normalizers in enumerate(shapes.normalizers):
            dims, factors, shifts = _identity_map(normalizers.actions, normalizers.state)
            weight[head, -1, dims, dims] = factors
            bias[head, dims] = shifts
        self.weight = nn.Parameter(torch.from_numpy(weight))
        self.bias = nn.Parameter(torch.from_numpy(bias))

    def forward(self, state: Tensor, heads: Tensor) -> Tensor:
        """Predict (batch, action dims) from (batch, history * dims) states, in full precision."""
        with torch.autocast(state.device.type, enabled=False):
            weights = self.weight.index_select(0, heads).flatten(1, 2)
            return (state[:, None] @ weights)[:, 0] + self.bias.index_select(0, heads)

    def inherit(self, inherited: Inheritance, prefix: str, heads: Sequence[str]) -> None:
        """Adapt the parent's anchor weights to this module. `heads` are the parent's head keys."""
        for name, fresh in self.state_dict(prefix=prefix).items():
            old = inherited.weights.pop(name, None)
            grown = fresh.clone()
            if old is None or old.shape[1:-2] != grown.shape[1:-2]:
                continue
            common = tuple(slice(min(sizes)) for sizes in zip(old.shape, grown.shape, strict=True))
            rows = dict(zip(heads, old, strict=True))
            for number, key in enumerate(self._heads):
                if key in rows:
                    grown[number][common[1:]] = rows[key][common[1:]]
            inherited.weights[name] = grown


def _identity_map(actions: Normalizer, state: Normalizer) -> tuple[Ints, Floats, Floats]:
    """Find the action dimensions with about the same range as the state dimension of that index.

    Such an action is probably a target for that state. This only initializes the anchor, which
    saves thousands of steps, and training corrects a wrong guess.

    Returns:
        Those dimensions, and the factors and shifts that map the normalized state to the normalized
            action with the same value in robot units.
    """
    both = slice(min(len(actions.center), len(state.center)))
    spread = actions.spread[both]
    center_gap = state.center[both] - actions.center[both]
    end_gap = abs(center_gap) + abs(state.spread[both] - spread)
    dims = np.flatnonzero(end_gap < 2 * _SAME_RANGE * spread)
    return dims, state.spread[dims] / spread[dims], center_gap[dims] / spread[dims]
