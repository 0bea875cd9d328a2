"""Which stored dimensions to keep, and in what order: those of an index, or of the groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from robomix.errors import ConfigError
from robomix.transforms.groups import grouped_dimensions
from robomix.transforms.step import Setup, Step, Values

Index = tuple[int, ...] | None


@dataclass(frozen=True)
class Select(Step):
    """Keeps these dimensions, in this order; all of them for None.

    The inverse puts them back in stored order. Those that were dropped stay out, since nothing
    predicts them: they are never filled with zeros.
    """

    name = "select"

    actions: Index = None
    state: Index = None

    @classmethod
    def of(cls, setup: Setup) -> Self | None:
        actions_kept = setup.entry.action_index or grouped_dimensions(setup, "actions")
        state_kept = setup.entry.state_index or grouped_dimensions(setup, "state")
        actions = _checked("action", actions_kept, setup.action_dim)
        state = _checked("state", state_kept, setup.state_dim)
        return cls(actions, state) if actions or state else None

    def forward(self, values: Values) -> Values:
        return values._replace(
            actions=_taken(values.actions, self.actions), state=_taken(values.state, self.state)
        )

    def inverse(self, values: Values) -> Values:
        actions, state = (
            index and tuple(np.argsort(index)) for index in (self.actions, self.state)
        )
        return Select(actions, state).forward(values)

    def names(self, role: str, names: list[str]) -> list[str]:
        index = getattr(self, role)
        return names if index is None else [names[dim] for dim in index]


def _checked(role: str, index: list[int] | None, width: int) -> Index:
    if index and max(index) >= width:
        raise ConfigError(
            f"{role}_index asks for dimension {max(index)}, but {role} has {width}, counted from 0."
        )
    return tuple(index) if index else None


def _taken(values: NDArray[Any], index: Index) -> NDArray[Any]:
    return values if index is None else values.take(index, axis=-1)
