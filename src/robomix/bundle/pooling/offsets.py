"""Members that agree with their head in all but a dimension or two, as after a bad calibration.

A task in another part of the workspace can look the same, so this evidence is weak.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from robomix.bundle.pooling.members import Member, Mismatch, doubt
from robomix.bundle.pooling.scales import Comparison, comparisons, usual_range
from robomix.bundle.pooling.wording import dimension_label
from robomix.mixture import paired_dimensions
from robomix.transforms import ROLES, Floats

# The share of a dimension's usual range by which both of its ends must be shifted.
_SHIFTED = 0.4
# Shares of the widest dimension's range: the least shift, since small ones come with any task; and
# the least distance between the actions and the state.
_NOTICEABLE, _STATE_GAP = 0.25, 0.1
# A shift must also be this many times the median shift of the head's members.
_UNUSUAL = 4
_FIX = (
    'If its zero, sign or unit differs, declare that in a group, with "offset" and "scale", or '
    'with a gripper\'s "closed" and "open". If the task simply uses another range, nothing needs '
    "to change."
)


def odd_dimensions(
    members: Sequence[Member], grippers: Mapping[str, Collection[int]]
) -> Iterator[Mismatch]:
    """Find single dimensions with a shifted range. `grippers` has indices in the head, by role."""
    members = [member for member in members if member.shows_its_range]
    found = set()
    for role in ROLES:
        by_part = defaultdict(list)
        for comparison in comparisons(members, role):
            by_part[comparison.peer, comparison.peer_dims.tobytes()].append(comparison)
        for part in by_part.values():
            for mismatch in _shifted(part, grippers[role]):
                found.add(mismatch.member)
                yield mismatch
    for comparison in comparisons(members, "actions"):
        if comparison.member not in found:
            yield from _offset_from_state(comparison, grippers["actions"])


def _shifted(part: Sequence[Comparison], grippers: Collection[int]) -> Iterator[Mismatch]:
    """Find the shifted members among comparisons that all use the same dimensions of one peer."""
    _, _, peer, peer_dims, role, members = part[0]
    there = usual_range(peer.summary(role), peer_dims)
    ranges = np.array([usual_range(c.member.summary(role), c.dims) for c in part])
    # How far both ends have moved the same way. The peer counts too, with a shift of 0.
    moves = ranges - there
    shifts = np.maximum(np.maximum(moves.min(axis=1), -moves.max(axis=1)), 0)
    usual = np.quantile([np.zeros(len(peer_dims)), *shifts], 0.5, axis=0, method="lower")
    is_gripper = np.isin(np.array(peer.layout(role))[peer_dims], list(grippers))
    for comparison, here, shift in zip(part, ranges, shifts, strict=True):
        member, dims = comparison.member, comparison.dims
        narrow, wide = np.sort([here[1] - here[0], there[1] - there[0]], axis=0)
        # A joint that a task holds still may be held anywhere.
        is_compared = narrow > np.maximum(wide, np.median(wide)) / 5
        least = np.maximum(_SHIFTED * wide, _NOTICEABLE * wide[~is_gripper].max(initial=0))
        is_odd = is_compared & (shift > np.maximum(least, _UNUSUAL * usual))
        # Delta actions have no zero to calibrate.
        is_odd &= role == "state" or member.motion.form != "delta"
        if is_odd.sum() > max(1, is_compared.sum() / 4):
            is_odd[:] = False
        are_commands = _has_whole_ends(here) & _has_whole_ends(there)
        are_commands &= member.levels(role).is_switch[dims] & peer.levels(role).is_switch[peer_dims]
        is_odd |= is_gripper & are_commands & (here != there).any(axis=0)
        if is_odd.any():
            first = is_odd.argmax()
            message = (
                f"most dimensions agree with those of {peer.name} in the head {member.entry.head}, "
                f"but dimension {dims[first]} has the range {here[0, first]:.3g} to "
                f"{here[1, first]:.3g} here, and {there[0, first]:.3g} to {there[1, first]:.3g} "
                f"there. That suggests another calibration.{doubt(members - 1, 1)}"
            )
            place = dimension_label(member.entry.as_frames, role, dims[is_odd].tolist())
            yield Mismatch(member, "dimension_range", place, message, _FIX)


def _has_whole_ends(ends: Floats) -> NDArray[np.bool_]:
    return np.asarray((ends == ends.round()).all(axis=0))


def _offset_from_state(comparison: Comparison, grippers: Collection[int]) -> Iterator[Mismatch]:
    """Find actions that are offset from the state, as with a miscalibrated leader arm."""
    member, dims, peer, peer_dims, role, _ = comparison
    if member.motion.form != "absolute" or peer.motion.form != "absolute":
        return
    here, there = _gaps(member)[dims], _gaps(peer)[peer_dims]
    spans = np.ptp(usual_range(member.summary(role), dims), axis=0)
    is_gripper = np.isin(np.array(member.layout(role))[dims], list(grippers))
    least = _STATE_GAP * spans[~is_gripper].max(initial=0)
    is_odd = (np.abs(here) > np.maximum(least, _UNUSUAL * np.abs(there))) & ~is_gripper
    if is_odd.any():
        first = is_odd.argmax()
        message = (
            f"on average, dimension {dims[first]} differs from the state by {here[first]:.3g}, but "
            f"in {peer.name} of the head {member.entry.head} by {there[first]:.3g}. That suggests "
            "another calibration of the actions or the state."
        )
        place = dimension_label(member.entry.as_frames, role, dims[is_odd].tolist())
        yield Mismatch(member, "dimension_range", place, message, _FIX)


def _gaps(member: Member) -> Floats:
    """Each action dimension's mean, less that of the state which follows it; NaN without one."""
    dims, state_dims = paired_dimensions(member.entry.as_frames)
    means = member.summary("actions").mean
    gaps = np.full(len(means), np.nan)
    gaps[dims] = means[dims] - member.summary("state").mean[state_dims]
    return gaps
