"""Padding chunks to the width, and the number type, that the tokenizer takes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.transforms.layout import ValueLayout
from robomix.transforms.step import Step
from robomix.transforms.values import Values


@dataclass(frozen=True)
class Pad(Step):
    """Pads normalized actions from `dims` dimensions to `width`. The inverse drops the padding."""

    name = "pad"
    changes_state = False

    dims: int
    # None leaves each robot at its own width.
    width: int | None = None
    # The padding value of each of the `width` dimensions, or empty for zeros. A trainer that pads
    # before it normalizes has nonzero values there.
    fill: tuple[float, ...] = ()
    # FAST rounds in the precision of its input, so the type can decide a token.
    dtype: str = "float64"

    def forward(self, values: Values) -> Values:
        return values._replace(actions=self._padded(values.actions))

    def inverse(self, values: Values) -> Values:
        return values._replace(actions=values.actions[..., : self.dims])

    def layout(self, role: str, before: ValueLayout) -> ValueLayout:
        return replace(before, width=self.width or self.dims) if role == "actions" else before

    def without_zeros(self, actions: NDArray[Any]) -> NDArray[Any]:
        """Like `forward`, but leave out zero padding, which the tokenizer handles faster itself."""
        return self._padded(actions) if self.fill else np.asarray(actions, self.dtype)

    def _padded(self, actions: NDArray[Any]) -> NDArray[Any]:
        padded = np.empty((*actions.shape[:-1], self.width or self.dims), self.dtype)
        padded[:] = self.fill or 0
        padded[..., : actions.shape[-1]] = actions
        return padded
