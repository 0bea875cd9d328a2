"""Delta actions: some action dimensions, less the state at the chunk's start."""

from dataclasses import dataclass

import numpy as np
from typing_extensions import Self

from robomix.errors import ConfigError
from robomix.transforms.step import Floats, Setup, Step, Values


@dataclass(frozen=True)
class Relative(Step):
    """Subtracts the sample's own state, the last of its history, from every step of its chunk."""

    name = "relative"
    changes_state = False

    # (action dimension, state dimension), counted after selection, and sorted.
    pairs: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, setup: Setup) -> Self | None:
        entry = setup.entry
        pairs = [
            (
                _selected("action", action, setup.action_dim, entry.action_index),
                _selected("state", state, setup.state_dim, entry.state_index),
            )
            for action, state in (entry.delta_action_state_map or {}).items()
        ]
        return cls(tuple(sorted(pairs))) if pairs else None

    def forward(self, values: Values) -> Values:
        return values._replace(actions=values.actions - self._origin(values))

    def inverse(self, values: Values) -> Values:
        return values._replace(actions=values.actions + self._origin(values))

    def describe(self) -> str:
        return f"delta actions {dict(self.pairs)}"

    def _origin(self, values: Values) -> Floats:
        """`(n, 1, action dims)`, with 0 in the dimensions that stay absolute."""
        action_dims, state_dims = map(list, zip(*self.pairs, strict=True))
        origin = np.zeros((*values.state.shape[:-2], 1, values.actions.shape[-1]))
        origin[..., action_dims] = values.state[..., -1:, state_dims]
        return origin


def _selected(role: str, dim: int, width: int, kept: list[int] | None) -> int:
    """The place after selection of a dimension that the mixture file counts as stored."""
    if dim >= width:
        raise ConfigError(
            f"delta_action_state_map uses {role} dimension {dim}, but there are {width}, "
            "counted from 0."
        )
    return dim if kept is None else kept.index(dim)
