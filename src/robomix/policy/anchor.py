"""Where a robot is about to be told to go, if nothing new happens.

Most robots' actions are targets close to their state. A network must rebuild that closeness from
scratch, and loses it on the first episode unlike its training data: it then does worse than holding
still. So a linear map from the state, one for each head, predicts the chunk's first action, and the
network predicts only how the chunk departs from that.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from robomix.policy.config import Shapes
from robomix.policy.weight_transfer import Inheritance
from robomix.transforms import Floats, Ints, Normalizer

# How far the ends of an action's range may lie from those of the state's, as a share of it.
_SAME_RANGE = 0.15


class Anchor(nn.Module):
    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self._heads = list(shapes.heads)
        # For each head and step of the history, a row for each state dimension.
        sizes = len(shapes.heads), shapes.history, shapes.state_dim, shapes.action_dim
        weight, bias = np.zeros(sizes, np.float32), np.zeros(sizes[::3], np.float32)
        for head, own in enumerate(shapes.normalizers):
            dims, factors, shifts = _copies(own.actions, own.state)
            weight[head, -1, dims, dims], bias[head, dims] = factors, shifts
        self.weight = nn.Parameter(torch.from_numpy(weight))
        self.bias = nn.Parameter(torch.from_numpy(bias))

    def forward(self, state: Tensor, heads: Tensor) -> Tensor:
        """(batch, action dims) from (batch, history * dims) states, in full precision."""
        with torch.autocast(state.device.type, enabled=False):
            weights = self.weight.index_select(0, heads).flatten(1, 2)
            return (state[:, None] @ weights)[:, 0] + self.bias.index_select(0, heads)

    def inherit(self, taken: Inheritance, prefix: str, heads: Sequence[str]) -> None:
        """Fit its weights to those of a parent with these `heads`."""
        for name, fresh in self.state_dict(prefix=prefix).items():
            old, grown = taken.weights.pop(name, None), fresh.clone()
            if old is None or old.shape[1:-2] != grown.shape[1:-2]:
                continue
            common = tuple(slice(min(sizes)) for sizes in zip(old.shape, grown.shape, strict=True))
            rows = dict(zip(heads, old, strict=True))
            for number, key in enumerate(self._heads):
                if key in rows:
                    grown[number][common[1:]] = rows[key][common[1:]]
            taken.weights[name] = grown


def _copies(actions: Normalizer, state: Normalizer) -> tuple[Ints, Floats, Floats]:
    """Where the action likely follows the state of its number, and the map that makes them equal.

    That is only a start, which spares thousands of steps. Training undoes a wrong guess.
    """
    both = slice(min(len(actions.center), len(state.center)))
    spread, apart = actions.spread[both], state.center[both] - actions.center[both]
    ends_apart = abs(apart) + abs(state.spread[both] - spread)
    dims = np.flatnonzero(ends_apart < 2 * _SAME_RANGE * spread)
    return dims, state.spread[dims] / spread[dims], apart[dims] / spread[dims]
