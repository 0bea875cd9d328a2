"""How one entry moves: whether its actions are targets or steps, their lead, and its grippers.

All of it is measured on the values after conversion, and on a bounded sample of the frames.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from robomix.mixture import RobotEntry, named_grippers, switches
from robomix.pooling.wraps import TURNS, quaternions_in
from robomix.stats import Summary
from robomix.transforms import ROLES, Floats, Ints

Form = Literal["absolute", "delta"]

# The most frames and dimensions that are held against the state.
_SAMPLE, _DIMS = 1500, 64
# The state is searched this far on either side of an action, in this many steps at most.
_SECONDS, _SHIFTS = 1.0, 30
# Correlations from which the state follows the actions' levels, and their steps.
_FOLLOWS, _IN_STEP = 0.75, 0.6
_USUAL_FPS = 10
# The parts of an episode in `Levels.course`.
_PHASES = 10


@dataclass(frozen=True)
class Levels:
    """Where each dimension of one role dwells. Arrays are `(dims,)`, unless they say otherwise."""

    # Its two ends, which leave out 1% of the frames on each side.
    low: Floats
    high: Floats
    # The mean of the episodes' first frames.
    start: Floats
    # `(phases, dims)`: the mean in each part of an episode, from 0 at `low` to 1 at `high`.
    course: Floats
    moves: NDArray[np.bool_]
    # Whether it is named as a gripper or declared one; and whether it switches between its ends.
    is_gripper: NDArray[np.bool_]
    is_switch: NDArray[np.bool_]
    # -1 or 1 for the end at which something stops the state short of its command, else 0.
    blocked_end: Ints

    @property
    def starting_end(self) -> Ints:
        """-1 or 1 where episodes start near the low or the high end, else 0."""
        off_centre = self.start - (self.low + self.high) / 2
        is_near = (4 * np.abs(off_centre) > self.high - self.low) & self.moves
        return np.sign(off_centre).astype(np.int64) * is_near


@dataclass(frozen=True)
class Motion:
    levels: dict[str, Levels]
    # Whether the actions follow the state or its steps; None if that does not show.
    form: Form | None = None
    # The median correlation that shows it.
    correlation: float = 0.0
    # Seconds by which the actions come before the state; None if that does not show.
    lead: float | None = None


def measure_motion(entry: RobotEntry, summaries: dict[str, Summary]) -> Motion:
    """`entry` is without its steps on samples, and `summaries` are its own."""
    dims, state_dims = (
        paired[:: -(-len(paired) // _DIMS) or 1] for paired in paired_dimensions(entry)
    )
    stride = max(1, math.ceil(judged_fps(entry) * _SECONDS / _SHIFTS))
    reach = int(min(judged_fps(entry) * _SECONDS, np.median(entry.whole.lengths) / 4) // stride)
    rows = _inner_rows(entry, (reach + 1) * stride)
    blocked = {role: np.zeros(entry.widths[role], np.int64) for role in ROLES}
    following: tuple[Any, ...] = ()
    if dims and reach and len(rows) >= 20:
        around = rows + stride * np.arange(-reach, reach + 2)[:, None]
        actions = entry.values("actions")[around[reach - 1 : reach + 2, :, None], dims]
        state = entry.values("state")[around[..., None], state_dims]
        actions, state = actions.astype(np.float64), state.astype(np.float64)
        following = _following(actions, state, stride / judged_fps(entry))
        # Without the rate, there are no seconds to compare.
        following = following if entry.fps else following[:2]
        summary = summaries["actions"]
        ends = _blocked_end(actions, state[reach:], summary.q01[dims], summary.q99[dims])
        blocked["actions"][dims] = blocked["state"][state_dims] = ends
    levels = {role: _levels(entry, role, summaries[role], blocked[role]) for role in summaries}
    return Motion(levels, *following)


def judged_fps(entry: RobotEntry) -> float:
    """For how far a check looks, and never for what it reports."""
    return entry.fps or _USUAL_FPS


def paired_dimensions(entry: RobotEntry) -> tuple[list[int], list[int]]:
    """Action dimensions and those of the state that may answer them: by name, else by place."""
    names, state_names = (entry.dimension_names(role) or [] for role in ROLES)
    places = {name: dim for dim, name in enumerate(state_names)}
    named = [dim for dim, name in enumerate(names) if name in places]
    if len(places) == len(state_names) and 2 * len(named) > min(entry.widths.values()):
        return named, [places[names[dim]] for dim in named]
    both = list(range(min(entry.widths.values())))
    return both, both


def _inner_rows(entry: RobotEntry, margin: int) -> Ints:
    """Evenly spaced rows that lie `margin` frames or more inside their episodes."""
    counts = np.maximum(entry.whole.lengths - 2 * margin, 0)
    ends = np.cumsum(counts)
    numbers = np.linspace(0, ends[-1] - 1, min(_SAMPLE, ends[-1])).astype(np.int64)
    slots = ends.searchsorted(numbers, side="right")
    return entry.whole.first_rows[slots] + margin + numbers - (ends - counts)[slots]


def _following(
    actions: Floats, state: Floats, seconds: float
) -> tuple[Form | None, float, float | None]:
    """From `(3, rows, dims)` actions around each row, and the state `seconds` apart around it."""
    now, steps = actions[1], np.diff(state, axis=0)
    curves = {"absolute": _correlations(now, state[:-1]), "delta": _correlations(now, steps)}
    shifts = np.arange(len(steps)) - len(steps) // 2
    distance = (np.abs(shifts) / shifts[-1])[:, None]
    # A swing looks like its own steps a quarter of a period later, so the nearer match wins.
    as_target, as_step = ((curve - 0.1 * distance).max(axis=0) for curve in curves.values())
    is_target, is_step = (
        as_target > np.maximum(as_step, _FOLLOWS),
        as_step > np.maximum(as_target, _FOLLOWS),
    )
    form: Form
    # A gripper is mostly absolute even beside deltas.
    if is_step.sum() > is_target.sum():
        form, chosen, timing = "delta", is_step, curves["delta"]
    elif is_target.sum() > 2 * is_step.sum():
        # Steps have a sharper peak than levels.
        form, chosen, timing = "absolute", is_target, _correlations(actions[2] - now, steps)
    else:
        return None, 0.0, None
    correlation = float(np.median(curves[form].max(axis=0)[chosen]))
    timed = timing[:, chosen & (timing.max(axis=0) > _IN_STEP)]
    if not timed.size:
        return form, correlation, None
    peaks = [_peak(curve) for curve in (timed - 1e-4 * distance).T]
    return form, correlation, float(np.median(peaks) + shifts[0]) * seconds


def _correlations(fixed: Floats, shifted: Floats) -> Floats:
    """`(shifts, dims)` between `(rows, dims)` and `(shifts, rows, dims)`; 0 where either rests."""
    fixed, shifted = (v - v.mean(axis=-2, keepdims=True) for v in (fixed, shifted))
    with np.errstate(all="ignore"):
        sizes = np.sqrt((fixed**2).sum(axis=0) * np.einsum("krd,krd->kd", shifted, shifted))
        correlations = np.einsum("rd,krd->kd", fixed, shifted) / sizes
    # What is left of a constant is the rounding of its mean.
    moves = (np.ptp(fixed, axis=0) > 0) & (np.ptp(shifted[len(shifted) // 2], axis=0) > 0)
    return np.where(moves & np.isfinite(correlations), correlations, 0)


def _peak(curve: Floats) -> float:
    """Where the parabola through the highest point and its neighbours has its top."""
    top = int(curve.argmax())
    if top in (0, len(curve) - 1):
        return top
    before, at, after = curve[top - 1 : top + 2]
    return top + (before - after) / (2 * (before - 2 * at + after))


def _blocked_end(actions: Floats, later: Floats, low: Floats, high: Floats) -> Ints:
    """A gripper that closes on something stays short of its command. One that opens never does.

    `later` is `(shifts, rows, dims)`: the state from each row on.
    """
    span = high - low
    is_steady = np.ptp(actions, axis=0) <= span / 50
    # The nearest that the state comes, since it takes a while to follow.
    short = (later - actions[1]).min(axis=0), (actions[1] - later).min(axis=0)
    shares = []
    for gap, at_end in zip(short, (actions[1] - low, high - actions[1]), strict=True):
        there = is_steady & (at_end < span / 4)
        # If it never gets there, the state has other units or another zero.
        arrives = (there & (np.abs(later[-1] - actions[1]) < span / 10)).any(axis=0)
        shares.append(((there & (gap > span / 10)).sum(axis=0) / len(is_steady), arrives))
    (at_low, reaches_low), (at_high, reaches_high) = shares
    is_low = reaches_low & (at_low > np.maximum(4 * at_high, 0.02))
    is_high = reaches_high & (at_high > np.maximum(4 * at_low, 0.02))
    return is_high.astype(np.int64) - is_low


def _levels(entry: RobotEntry, role: str, summary: Summary, blocked: Ints) -> Levels:
    values, low, high = entry.values(role), summary.q01, summary.q99
    sample = values[:: -(-len(values) // _SAMPLE)]
    # An angle that rests near half a turn switches too, and so does a quaternion's sign.
    is_angle = np.array([np.isclose(span, TURNS, rtol=0.02).any() for span in high - low], bool)
    for dim in quaternions_in(values):
        is_angle[dim : dim + 4] = True
    if groups := entry.groups(role):
        of_dims = [group for group in groups for _ in range(group.width)]
        is_angle |= np.array([group.kind == "pose" for group in of_dims])
    # A sensor at rest flickers between two readings, which are no ends.
    moves = high - low > np.maximum(np.abs(low), np.abs(high)) / 50
    start = np.clip(values[entry.whole.first_rows], low, high).mean(axis=0)
    is_switch = switches(sample, low, high) & ~is_angle & moves
    course = (np.clip(_by_phase(entry, role), low, high) - low) / np.maximum(high - low, 1e-300)
    is_gripper = named_grippers(entry, role)
    return Levels(
        low, high, start, course.mean(axis=0), moves, is_gripper, is_switch, blocked * moves
    )


def _by_phase(entry: RobotEntry, role: str) -> Floats:
    """`(episodes, phases, dims)`: the values in the middle of each part of some episodes."""
    chosen = slice(None, None, -(-len(entry.whole.lengths) * _PHASES // _SAMPLE))
    frames = entry.whole.lengths[chosen, None] * (2 * np.arange(_PHASES) + 1) // (2 * _PHASES)
    return entry.values(role)[entry.whole.first_rows[chosen, None] + frames].astype(np.float64)
