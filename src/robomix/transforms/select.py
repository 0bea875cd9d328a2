"""Which stored dimensions to keep, and in what order: those of an index, or of the groups."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.transforms.layout import ValueLayout
from robomix.transforms.step import Step
from robomix.transforms.values import Values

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

    def forward(self, values: Values) -> Values:
        return values._replace(
            actions=_taken(values.actions, self.actions), state=_taken(values.state, self.state)
        )

    def inverse(self, values: Values) -> Values:
        actions, state = (
            index and tuple(np.argsort(index)) for index in (self.actions, self.state)
        )
        return Select(actions, state).forward(values)

    def layout(self, role: str, before: ValueLayout) -> ValueLayout:
        index = getattr(self, role)
        if index is None:
            return before
        kept = index if before.kept is None else tuple(before.kept[dim] for dim in index)
        return replace(before, width=len(kept), kept=kept)


def _taken(values: NDArray[Any], index: Index) -> NDArray[Any]:
    return values if index is None else values.take(index, axis=-1)
