"""The steps from stored frames to a chunk in robot units: resample, then delta."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.config import EntryConfig

Floats = NDArray[np.float64]
Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Window:
    """Moments around each of `n` frames, as `(n, steps)` positions within its own episode.

    Positions count from the episode's first frame, so that a chunk, ties included, depends on
    nothing but its episode. Those outside the episode are clamped to it and marked in `is_pad`.
    """

    first_rows: Rows
    positions: NDArray[Any]
    is_pad: NDArray[np.bool_]

    @classmethod
    def around(
        cls, first_rows: Rows, frames: Rows, lengths: Rows, offsets: NDArray[Any]
    ) -> "Window":
        """`offsets` is `(steps,)`, in frames; the others are `(n,)`."""
        positions, lengths = frames[:, None] + offsets, lengths[:, None]
        is_pad = (positions >= lengths) | (positions < 0)
        return cls(first_rows[:, None], np.minimum(np.maximum(positions, 0), lengths - 1), is_pad)

    def nearest_rows(self) -> Rows:
        """`(n, steps)`. A position halfway between two frames goes to the even one."""
        if self.positions.dtype.kind == "i":
            return self.first_rows + self.positions
        return self.first_rows + np.rint(self.positions).astype(np.int64)

    def sample(self, values: NDArray[Any], strategy: str) -> Floats:
        """`(n, steps, dims)` from the entry's `(rows, dims)` values, "nearest" or "linear"."""
        if strategy == "nearest" or self.positions.dtype.kind == "i":
            return _take(values, self.nearest_rows())
        below = np.floor(self.positions)
        fraction = (self.positions - below)[..., None]
        low = _take(values, self.first_rows + below.astype(np.int64))
        high = _take(values, self.first_rows + np.ceil(self.positions).astype(np.int64))
        # In this form a value that does not move stays exactly itself.
        return low + fraction * (high - low)


def step_offsets(steps: range, fps: float, action_freq: float | None) -> NDArray[Any]:
    """How many frames from now each of `steps` lies: integers at the native rate."""
    numbers = np.arange(steps.start, steps.stop)
    return numbers if action_freq in (None, fps) else numbers * fps / action_freq


@dataclass(frozen=True)
class Delta:
    """Makes some action dimensions relative to the state at the chunk's start."""

    # (action dimension, state dimension), after column selection. Empty for absolute actions.
    pairs: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, config: EntryConfig) -> "Delta":
        def selected(dim: int, kept: list[int] | None) -> int:
            return dim if kept is None else kept.index(dim)

        pairs = [
            (selected(action, config.action_index), selected(state, config.state_index))
            for action, state in (config.delta_action_state_map or {}).items()
        ]
        return cls(tuple(sorted(pairs)))

    def apply(self, actions: Floats, state: Floats) -> Floats:
        """`actions` is `(..., chunk, dims)` and `state` is `(..., state dims)`, in robot units."""
        return actions - self._origin(actions, state) if self.pairs else actions

    def invert(self, actions: Floats, state: Floats) -> Floats:
        return actions + self._origin(actions, state) if self.pairs else actions

    def _origin(self, actions: Floats, state: Floats) -> Floats:
        action_dims, state_dims = map(list, zip(*self.pairs, strict=True))
        origin = np.zeros((*state.shape[:-1], 1, actions.shape[-1]))
        origin[..., 0, action_dims] = state[..., state_dims]
        return origin


def _take(values: NDArray[Any], rows: Rows) -> Floats:
    return values.take(rows, axis=0).astype(np.float64, copy=False)
