"""Delta actions: subtracting the state at the chunk's start from some action dimensions."""

from dataclasses import dataclass, replace

import numpy as np

from robomix.transforms.layout import ValueLayout
from robomix.transforms.step import Step
from robomix.transforms.values import Floats, Values


@dataclass(frozen=True)
class Relative(Step):
    """Subtracts the sample's own state, the last of its history, from every step of its chunk."""

    name = "relative"
    changes_state = False

    # (action dimension, state dimension), counted after selection, and sorted.
    pairs: tuple[tuple[int, int], ...]

    def forward(self, values: Values) -> Values:
        return values._replace(actions=values.actions - self._origin(values))

    def inverse(self, values: Values) -> Values:
        return values._replace(actions=values.actions + self._origin(values))

    def layout(self, role: str, before: ValueLayout) -> ValueLayout:
        return replace(before, origins=self.pairs) if role == "actions" else before

    def describe(self) -> str:
        pairs = ", ".join(f"action {action} minus state {state}" for action, state in self.pairs)
        return f"delta actions ({pairs})"

    def _origin(self, values: Values) -> Floats:
        """`(n, 1, action dims)`, with 0 in the dimensions that stay absolute."""
        action_dims, state_dims = map(list, zip(*self.pairs, strict=True))
        origin = np.zeros((*values.state.shape[:-2], 1, values.actions.shape[-1]))
        origin[..., action_dims] = values.state[..., -1:, state_dims]
        return origin
