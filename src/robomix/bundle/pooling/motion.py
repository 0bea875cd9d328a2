"""Measures how one entry moves: absolute or delta actions, their lead, and the grippers.

All of it is measured on the values after conversion, and on a bounded sample of the frames.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robomix.bundle.pooling.wraps import TURNS, quaternions_in
from robomix.bundle.statistics import Summary
from robomix.mixture import Form, RobotEntry, measured_form, named_grippers, sample_pairs, switches
from robomix.transforms import ROLES, Floats, Ints

# The most frames that levels are measured on.
_SAMPLE = 1500
# The parts of an episode in `Levels.course`.
_PHASES = 10


@dataclass(frozen=True)
class Levels:
    """The typical values of each action or state dimension. Arrays are `(dims,)` unless noted."""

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
    """How an entry's actions relate to its state, and the levels of each role."""

    levels: dict[str, Levels]
    # Whether the actions follow the state or its steps; None if that does not show.
    form: Form | None = None
    # The median correlation that shows it.
    correlation: float = 0.0
    # Seconds by which the actions come before the state; None if that does not show.
    lead: float | None = None


def measure_motion(entry: RobotEntry, summaries: dict[str, Summary]) -> Motion:
    """Measure an entry that has no steps on samples, given its statistics by role."""
    blocked = {role: np.zeros(entry.widths[role], np.int64) for role in ROLES}
    pairs = sample_pairs(entry)
    if pairs:
        low, high = summaries["actions"].q01[pairs.dims], summaries["actions"].q99[pairs.dims]
        ends = _blocked_end(pairs.actions, pairs.later_state, low, high)
        blocked["actions"][pairs.dims] = blocked["state"][pairs.state_dims] = ends
    levels = {role: _levels(entry, role, summaries[role], blocked[role]) for role in summaries}
    return Motion(levels, *measured_form(pairs))


def _blocked_end(actions: Floats, later: Floats, low: Floats, high: Floats) -> Ints:
    """For each dimension, the end at which the state stops short of its command: -1, 1 or 0.

    A gripper that closes on an object stays short of its command, and one that opens never does.
    `later` is `(shifts, rows, dims)`: the state at each row and at the rows after it.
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
