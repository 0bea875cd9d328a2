"""Finds members of a head whose gripper is reversed.

The values alone do not say which end is closed, but there are two hints. The stronger one is that
an object stops the fingers short of their command only when they close. This needs a state that
shows the fingers' position. The weaker one is that episodes tend to start with the gripper at the
same end. That counts only if the rest of the episodes is mirrored too.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from robomix.bundle.pooling.members import Change, Member, Mismatch, Vote, shared_dimensions, vote
from robomix.bundle.pooling.units import gripper_factor
from robomix.bundle.pooling.wording import dimension_label
from robomix.transforms import Floats

_ENDS = {-1: "low", 1: "high"}


class Reversal(NamedTuple):
    """One dimension of `member` that runs against `peer_dim` of the vote's peer."""

    member: Member
    role: str
    dim: int
    peer_dim: int
    vote: Vote
    # Whether objects in the gripper show it, and not just where episodes start.
    by_objects: bool


def find_reversals(
    members: Sequence[Member], role: str, grippers: Collection[int]
) -> Iterator[Reversal]:
    """Find the reversed gripper dimensions. `grippers` are the grippers' indices in the head."""
    for part in shared_dimensions(members, role):
        first, first_dims = next(iter(part.items()))
        for n in np.flatnonzero(np.isin(np.array(first.layout(role))[first_dims], list(grippers))):
            yield from _reversals({member: int(dims[n]) for member, dims in part.items()}, role)


def polarity(reversals: Sequence[Reversal], factors: Floats) -> Mismatch:
    """One mismatch for all of a member's reversals.

    `factors` are the unit factors that were found for the member's other dimensions.
    """
    member, role, dim, peer_dim, outcome, by_objects = reversals[0]
    here, there = _ends(reversals[0])
    peer = outcome.peer
    levels, peer_levels = member.levels(role), peer.levels(role)
    evidence = (
        f"objects stop it short of its {_ENDS[here]} end here, and of its {_ENDS[there]} end there"
        if by_objects
        else f"episodes start at its {_ENDS[here]} end here, and at its {_ENDS[there]} end there"
    )
    more = f" and {outcome.agreeing - 1:,} more" if outcome.agreeing > 1 else ""
    message = (
        f"the gripper seems to be reversed compared with {peer.name}{more} of the head "
        f"{member.entry.head}: {evidence}. It starts at {levels.start[dim]:.3g} within "
        f"{levels.low[dim]:.3g} to {levels.high[dim]:.3g} here, and at "
        f"{peer_levels.start[peer_dim]:.3g} within {peer_levels.low[peer_dim]:.3g} to "
        f"{peer_levels.high[peer_dim]:.3g} there.{outcome.doubt}"
    )
    place = " and ".join(
        dimension_label(member.entry.as_frames, role, [r.dim for r in reversals if r.role == role])
        for role in dict.fromkeys(reversal.role for reversal in reversals)
    )
    fix = "Watch an episode of each, to see which end is closed and which open."
    if not by_objects:
        fix += (
            " If this task simply starts with the gripper at its other end, nothing needs to "
            "change."
        )
    changes = [_mirror(reversal, factors) for reversal in reversals]
    return Mismatch(member, "gripper_polarity", place, message, fix, changes)


def _reversals(dims: dict[Member, int], role: str) -> Iterator[Reversal]:
    blocked = {m: end for m, dim in dims.items() if (end := m.levels(role).blocked_end[dim])}
    starts = {m: end for m, dim in dims.items() if (end := m.levels(role).starting_end[dim])}
    # Each member that shows both tells where its kind of start lies: at the closed end or not.
    habits = [starts[member] * end for member, end in blocked.items() if member in starts]
    habit = 1 if sum(habits) >= 0 else -1
    outcome = vote({member: end * habit for member, end in starts.items()} | blocked)
    if outcome is None:
        return
    # From the majority, choose the most reliable reference for each kind of evidence.
    agreeing = sorted(dims.keys() - outcome.odd, key=lambda member: member.standing)
    sure = next((member for member in reversed(agreeing) if member in blocked), None)
    starting = {starts[member]: member for member in agreeing if member in starts}
    for member in outcome.odd:
        by_objects = member in blocked and sure is not None
        if peer := sure if by_objects else starting.get(-starts.get(member, 0)):
            reversal = Reversal(
                member, role, dims[member], dims[peer], outcome._replace(peer=peer), by_objects
            )
            if by_objects or _is_mirrored_throughout(reversal):
                yield reversal


def _is_mirrored_throughout(reversal: Reversal) -> bool:
    """Whether the gripper is mirrored over whole episodes, and not only at their start.

    Rollouts may start at the other end than demonstrations do, but then move in the same way.
    """
    member, role, dim, peer_dim, outcome, _ = reversal
    here, there = member.levels(role), outcome.peer.levels(role)
    if here.low[dim] > there.high[peer_dim] or here.high[dim] < there.low[peer_dim]:
        return True
    # A gripper that has stopped on objects in the peer would have to do so here, at the other end.
    if there.blocked_end[peer_dim] and here.blocked_end[dim] != -there.blocked_end[peer_dim]:
        return False
    course, peer_course = here.course[:, dim], there.course[:, peer_dim]
    return bool(2 * np.abs(1 - course - peer_course).sum() < np.abs(course - peer_course).sum())


def _ends(reversal: Reversal) -> tuple[int, int]:
    """The ends of the member and of its peer that mean the same."""
    levels = reversal.member.levels(reversal.role)
    here = int((levels.blocked_end if reversal.by_objects else levels.starting_end)[reversal.dim])
    return here, -here


def _mirror(reversal: Reversal, factors: Floats) -> Change:
    """The change that flips the gripper, so that its known end lands on the peer's."""
    member, role, dim, peer_dim, outcome, _ = reversal
    levels, peer_levels = member.levels(role), outcome.peer.levels(role)
    span, peer_span = (
        levels.high[dim] - levels.low[dim],
        peer_levels.high[peer_dim] - peer_levels.low[peer_dim],
    )
    ratio = float(span / peer_span)
    are_switches = levels.is_switch[dim] and peer_levels.is_switch[peer_dim]
    if are_switches and abs(math.log(ratio)) > 0.4:
        scale = -1 / _round_within(ratio, ratio / 1000)
    else:
        # Tasks open a gripper more or less far, so its span gives only the order of the unit.
        scale = -1 / gripper_factor(ratio, factors)
    is_low = _ends(reversal)[0] < 0
    here, there = (levels.low, peer_levels.high) if is_low else (levels.high, peer_levels.low)
    offset = float(there[peer_dim] - scale * here[dim])
    tolerance = span / (100 if are_switches else 12)
    return Change(role, dim, scale, scale * _round_within(offset / scale, tolerance))


def _round_within(value: float, tolerance: float) -> float:
    """The number with the fewest digits within `tolerance` of `value`."""
    candidates = [0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 8))]
    return next((near for near in candidates if abs(near - value) <= tolerance), value)
