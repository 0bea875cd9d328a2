"""Finds angles that jump by a full turn, and quaternions that flip sign, where that harms samples.

Either is harmless as long as frames are only copied. A difference across the jump is a turn too
large, and a blend across it is a value that the robot never had.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from robomix.mixture import RobotEntry
from robomix.transforms import ROLES, Floats, Ints

# A full turn in radians and in degrees.
TURNS = (2 * math.pi, 360.0)
# The most that an angle really moves in the frame in which it wraps, as a fraction of a turn.
_SLACK = 0.15
# Quaternions are recognized on this many frames.
_SAMPLE = 256


class Wrap(NamedTuple):
    """The jumps of one angle or quaternion of `entry.values(role)`."""

    role: str
    # The angle, or the first of the quaternion's four.
    dim: int
    # A full turn in the angle's unit; None for a quaternion.
    turn: float | None
    # Whether deltas are taken across the jumps. If not, linear resampling blends across them.
    in_deltas: bool
    episodes: tuple[int, ...]
    # What happens, where first, and what it does to the samples.
    evidence: str

    @property
    def dims(self) -> range:
        return range(self.dim, self.dim + (1 if self.turn else 4))


def find_wraps(entry: RobotEntry) -> Iterator[Wrap]:
    """Find the wraps that corrupt the entry's samples, through delta actions or resampling.

    Declared poses and joints declared with `wraps` are handled correctly, so they are not reported.
    """
    if not entry.whole.frames:
        return
    origins = dict(entry.pipeline.layout("actions").origins)
    for role in ROLES:
        subtracted = set(origins) if role == "actions" else set()
        if not (exposed := subtracted | _blended(entry, role)):
            continue
        values = entry.values(role)
        for dim in quaternions_in(values):
            dims = set(range(dim, dim + 4))
            if dims & exposed:
                exposed -= dims
                origin = next((origins[d] - d + dim for d in sorted(dims & subtracted)), None)
                yield from _flips(entry, role, dim, origin)
        with np.errstate(over="ignore"):
            spans = np.ptp(values, axis=0)
        for dim in sorted(exposed):
            yield from _turns(
                entry, role, dim, float(spans[dim]), origins[dim] if dim in subtracted else None
            )


def quaternions_in(values: NDArray[Any]) -> list[int]:
    """The first index of each likely quaternion in `(rows, dims)` values.

    A quaternion is four neighbouring dimensions whose norm is always 1.
    """
    if values.shape[1] < 4 or not len(values):
        return []
    sample = np.clip(values[:: -(-len(values) // _SAMPLE)], -2, 2).astype(np.float64)
    windows = sliding_window_view(sample, 4, axis=1)
    errors = np.abs(np.linalg.norm(windows, axis=-1) - 1).max(axis=0)
    # Beside a component that stays near zero, the window next to it passes too, but less well.
    found: list[int] = []
    for dim in np.argsort(errors, kind="stable").tolist():
        if errors[dim] < 0.01 and all(abs(dim - other) >= 4 for other in found):
            found.append(dim)
    return sorted(found)


def _blended(entry: RobotEntry, role: str) -> set[int]:
    """The dimensions that resampling takes along a straight line between two frames."""
    resample = entry.pipeline.resample
    stride = resample.stride
    steps = resample.chunk_size if role == "actions" else len(entry.features.state.offsets)
    if resample.strategy != "linear" or stride == round(stride) or steps == 1:
        return set()
    is_plain = [
        group.kind in ("joints", "values") and n not in group.wraps
        for group in entry.pipeline.on_frames.layout(role).groups
        for n in range(group.width)
    ]
    return set(np.flatnonzero(is_plain or [True] * entry.as_frames.widths[role]).tolist())


def _flips(entry: RobotEntry, role: str, dim: int, origin: int | None) -> Iterator[Wrap]:
    quaternions = entry.values(role)[:, dim : dim + 4]
    rows = _steps_within(entry, np.einsum("ij,ij->i", quaternions[1:], quaternions[:-1]) < -0.5)
    what = "is a quaternion that flips its sign"
    if not len(rows) and origin in quaternions_in(entry.values("state")):
        assert origin is not None
        state = entry.values("state")[:, origin : origin + 4]
        rows = np.flatnonzero(np.einsum("ij,ij->i", quaternions, state) < -0.5)
        what = "is a quaternion whose sign is opposite to the state's"
    if len(rows):
        subject = f"{role} dimension {dim} to {dim + 3} {what}"
        yield _wrap(entry, role, dim, None, origin is not None, rows, subject)


def _turns(
    entry: RobotEntry, role: str, dim: int, span: float, origin: int | None
) -> Iterator[Wrap]:
    angles = entry.values(role)[:, dim]
    for turn in TURNS:
        rows = np.empty(0, np.int64)
        unit = "360" if turn == 360 else "2 pi"
        if 1 - _SLACK < span / turn < 1 + 2 * _SLACK:
            rows = _jumps(entry, angles.astype(np.float64), turn)
        if len(rows):
            what = f"jumps by a full turn of {unit}, from {angles[rows[0] - 1]:.4g} to"
            what += f" {angles[rows[0]]:.4g},"
        elif origin is not None:
            gaps = np.subtract(angles, entry.values("state")[:, origin], dtype=np.float64) / turn
            rows = _turns_apart(gaps)
            what = f"lies a full turn of {unit} from the state"
        if len(rows):
            subject = f"{role} dimension {dim} {what}"
            yield _wrap(entry, role, dim, turn, origin is not None, rows, subject)
            return


def _jumps(entry: RobotEntry, angles: Floats, turn: float) -> Ints:
    """The rows that lie a turn from the row before."""
    steps = np.abs(np.diff(angles))
    is_jump = np.abs(steps - turn) < _SLACK * turn
    rows = _steps_within(entry, is_jump)
    if not len(rows):
        return rows
    # Once the turn is subtracted, a true wrap is as small as any other step. A command that really
    # moves from -3 to 3 is not.
    others = steps[_steps_within(entry, ~is_jump) - 1]
    usual = 3 * np.quantile(others, 0.99) if len(others) else 0
    return rows if np.median(np.abs(steps[rows - 1] - turn)) <= usual + turn / 500 else rows[:0]


def _turns_apart(gaps: Floats) -> Ints:
    """The rows whose gap is whole turns, if all gaps are nearly that or nothing."""
    if not np.abs(gaps).max() > 1 - _SLACK:
        return np.empty(0, np.int64)
    turns = np.rint(gaps)
    is_whole = np.abs(gaps - turns) < _SLACK / 4
    is_apart = is_whole & (turns != 0)
    is_angle = is_whole.mean() > 0.9 and 2 * is_apart.sum() > np.count_nonzero(turns)
    return np.flatnonzero(is_apart & is_angle)


def _steps_within(entry: RobotEntry, is_chosen: NDArray[np.bool_]) -> Ints:
    """The row that each chosen step between rows leads to, unless it starts an episode."""
    within = np.append(False, is_chosen)
    within[entry.whole.first_rows] = False
    return np.flatnonzero(within)


def _wrap(
    entry: RobotEntry,
    role: str,
    dim: int,
    turn: float | None,
    in_deltas: bool,
    rows: Ints,
    subject: str,
) -> Wrap:
    episodes, frames = entry.locate(rows)
    more = f" and in {len(rows) - 1:,} more" if len(rows) > 1 else ""
    harm = (
        "the delta actions contain that jump" if in_deltas else "linear resampling blends across it"
    )
    evidence = f"{subject} in episode {episodes[0]}, frame {frames[0]}{more}, and {harm}"
    return Wrap(role, dim, turn, in_deltas, tuple(np.unique(episodes).tolist()), evidence)
