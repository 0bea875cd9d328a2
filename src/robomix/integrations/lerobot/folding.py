"""Whether a dataset's conversion is simple enough to fold into a policy's statistics.

LeRobot's own steps can choose dimensions, subtract the state, shift and scale. The conversion is
probed with numbers to learn whether it does no more, so no step of ours is named here.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomix.transforms import Floats, Ints, Pipeline, Values

# Values of these sizes show an angle that wraps, in radians and in degrees.
_MAGNITUDES = (1.0, 1e2, 1e4)
_PROBES = 8


class Affine(NamedTuple):
    """Converted values are `stored[..., dims] * scale + offset`."""

    dims: Ints
    scale: Floats
    offset: Floats

    def apply(self, chosen: Floats) -> Floats:
        return chosen * self.scale + self.offset


class Folded(NamedTuple):
    state: Affine
    actions: Affine
    # For each chosen action dimension: whether the state's at the same index is subtracted first.
    is_relative: NDArray[np.bool_]


def fold(pipeline: Pipeline, action_dim: int, state_dim: int) -> Folded | None:
    """`pipeline` for values of these stored widths in that simple form, or None if it has none."""

    def converted(stored: Floats) -> tuple[Floats, Floats]:
        actions, state = np.split(stored[:, None], [action_dim], axis=-1)
        with np.errstate(all="ignore"):  # Numbers that are no rotation become NaN.
            values = pipeline.forward(Values(actions, state))
        return values.actions[:, 0], values.state[:, 0]

    width = action_dim + state_dim
    if not np.isfinite(np.hstack(converted(np.zeros((1, width))))).all():
        return None
    actions, state = converted(np.vstack([np.zeros(width), np.eye(width)]))
    action_slopes, state_slopes = actions[1:] - actions[0], state[1:] - state[0]
    of_actions = _affine(action_slopes[:action_dim], actions[0])
    of_state = _affine(state_slopes[action_dim:], state[0])
    is_relative = action_slopes[action_dim:].any(axis=0)
    if is_relative.any() and len(of_state.dims) < len(of_actions.dims):
        return None

    noise = np.random.default_rng(0).uniform(-1, 1, (_PROBES, width))
    probes = np.vstack([noise * magnitude for magnitude in _MAGNITUDES])
    chosen_actions, chosen_state = probes[:, of_actions.dims], probes[:, action_dim + of_state.dims]
    chosen_actions[:, is_relative] -= chosen_state[:, np.flatnonzero(is_relative)]
    expected = np.hstack([of_actions.apply(chosen_actions), of_state.apply(chosen_state)])
    is_same = np.allclose(np.hstack(converted(probes)), expected, rtol=1e-8, atol=1e-8)
    return Folded(of_state, of_actions, is_relative) if is_same else None


def _affine(slopes: Floats, offset: Floats) -> Affine:
    """`slopes` is (stored dims, converted dims). Each converted one follows its steepest."""
    dims = np.abs(slopes).argmax(axis=0) if slopes.size else np.zeros(0, np.int64)
    return Affine(dims, slopes[dims, np.arange(len(dims))], offset)
