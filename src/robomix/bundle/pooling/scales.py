"""Detects values whose sizes differ so much that they almost certainly have different units.

A task can leave one arm, a wrist or a gripper at rest near zero, so a few small dimensions prove
nothing. A wrong unit shows in nearly all dimensions at once, or in the three of a position or of a
rotation.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomix.bundle.pooling.members import Member, shared_dimensions
from robomix.bundle.statistics import Summary
from robomix.mixture import RobotEntry, named_grippers
from robomix.transforms import Floats, Ints

DEGREE = math.pi / 180
# No recording in radians holds two full turns.
MOST_RADIANS = 4 * math.pi
# How many times larger the largest values must be. One robot at different tasks differs by up to
# about 4. Datasets without common tags get less benefit of the doubt.
TAGGED_LIMIT, _UNTAGGED_LIMIT = 15, 7

_LENGTH = re.compile(r"(^|[\W_])d?[xyz]$", re.IGNORECASE)
_ANGLE = re.compile(r"rot|ori|ang|euler|quat", re.IGNORECASE)
_EULER = re.compile(r"roll|pitch|yaw|rot|euler|ori|(^|[\W_])r[xyz]$", re.IGNORECASE)


def names_a_length(name: str) -> bool:
    return bool(_LENGTH.search(name)) and not _ANGLE.search(name)


def names_an_euler_angle(name: str) -> bool:
    return bool(_EULER.search(name))


class Comparison(NamedTuple):
    """Some dimensions of a member, paired with the same ones of the head's most typical member."""

    member: Member
    dims: Ints
    peer: Member
    peer_dims: Ints
    role: str
    # How many members have these dimensions.
    members: int


class Conflict(NamedTuple):
    """A comparison in which some dimensions are far out of scale."""

    comparison: Comparison
    # The dimensions that are out of scale, as indices into the comparison's.
    far: Ints


def comparisons(members: Sequence[Member], role: str) -> Iterator[Comparison]:
    """Pair each member with the head's most typical member, for the dimensions that they share.

    A member that accepts `head_ranges` is not compared, and is never the reference. The rotations
    of declared poses are left out, since the sizes of their numbers mean nothing.
    """
    compared = [member for member in members if not member.entry.accepts("head_ranges")]
    for part in shared_dimensions(compared, role):
        peer = _typical(part, role)
        declaring = next((member for member in part if member.entry.config.has_groups), peer)
        kept = ~np.isin(part[declaring], _rotation_dims(declaring.entry.as_frames, role))
        for member, dims in part.items():
            if member is not peer and kept.any():
                yield Comparison(member, dims[kept], peer, part[peer][kept], role, len(part))


def scale_conflicts(members: Sequence[Member], role: str) -> Iterator[Conflict]:
    """The members that are out of scale. This needs only their sampled ranges."""
    for comparison in comparisons(members, role):
        member, dims, peer, peer_dims, _, _ = comparison
        far = out_of_scale(
            member.entry.as_frames,
            role,
            dims,
            member.sampled_range(role, dims),
            peer.sampled_range(role, peer_dims),
            is_tagged=member.entry.head == peer.entry.head,
        )
        if len(far):
            yield Conflict(comparison, far)


def usual_range(summary: Summary, dims: Ints) -> Floats:
    """`(2, dims)`: the ends that leave out 1% of the values on each side."""
    return np.array([summary.q01[dims], summary.q99[dims]])


def out_of_scale(
    entry: RobotEntry, role: str, dims: Ints, here: Floats, there: Floats, *, is_tagged: bool = True
) -> Ints:
    """The indices into `dims` at which the entry's values cannot have the others' unit.

    Args:
        here: the `usual_range` of those dimensions of the entry.
        there: that of the values which it would be pooled with.
        is_tagged: whether the user has given both the same robot_type and control_mode.
    """
    limit = TAGGED_LIMIT if is_tagged else _UNTAGGED_LIMIT
    moves = (here[1] > here[0]) & (there[1] > there[0])
    found = np.zeros(len(dims), bool)
    for large, small in ((here, there), (there, here)):
        sizes = np.abs(large).max(axis=0), np.abs(small).max(axis=0)
        is_far = moves & (sizes[0] / (limit / 2) > sizes[1])
        if not is_far.any():
            continue
        is_gripper = _may_be_grippers(entry, role)[dims]
        is_fraction = np.isclose(small[1], 1) & np.isin(small[0].round(3), (0, -1))
        found |= is_far & is_gripper & is_fraction & (sizes[0] > limit)
        all_names = entry.dimension_names(role)
        names = [all_names[dim] for dim in dims] if all_names else None
        found |= _in_another_unit(*sizes, is_far & ~is_gripper, moves & ~is_gripper, names, limit)
    return np.flatnonzero(found)


def _in_another_unit(
    large: Floats,
    small: Floats,
    is_far: NDArray[np.bool_],
    is_compared: NDArray[np.bool_],
    names: Sequence[str] | None,
    limit: float,
) -> NDArray[np.bool_]:
    """A mask of the far dimensions that must have another unit, and are not merely at rest.

    `large` and `small` are the `(dims,)` largest absolute values on each side.
    """

    def dwarfs_the_rest(dims: Sequence[int]) -> bool:
        return bool(large[dims].max() / limit > small[is_compared].max())

    far = np.flatnonzero(is_far).tolist()
    if len(far) >= 2 and 3 * len(far) > 2 * is_compared.sum() and dwarfs_the_rest(far):
        return is_far
    found = np.zeros_like(is_far)
    lengths = [dim for dim in far if names and names_a_length(names[dim])]
    if len(lengths) >= 2 and dwarfs_the_rest(lengths):
        found[lengths] = np.median(large[lengths] / small[lengths]) > 50
    for is_run, run in groupby(range(len(is_far)), is_far.__getitem__):
        dims = list(run)
        if not is_run or len(dims) != 3:
            continue
        ratio = np.median(large[dims] / small[dims])
        are_millimetres = 400 < ratio < 2500 and dwarfs_the_rest(dims)
        if names:
            is_rotation = all(names_an_euler_angle(names[dim]) for dim in dims)
        else:
            is_rotation = dims[0] == 3 and len(is_far) <= 7
        are_degrees = 25 < ratio < 130 and small[dims].max() < MOST_RADIANS < large[dims].max()
        found[dims] |= are_millimetres or (is_rotation and are_degrees)
    return found


def _may_be_grippers(entry: RobotEntry, role: str) -> NDArray[np.bool_]:
    """A `(dims,)` mask of possible grippers, which often have another unit than their arm.

    Without names or groups, the last dimension of each arm counts as one.
    """
    found = named_grippers(entry, role)
    width = len(found)
    if not found.any() and not entry.groups(role) and width > 3:
        found[-1] = True
        found[width // 2 - 1] |= width >= 12 and width % 2 == 0
    return found


def _rotation_dims(entry: RobotEntry, role: str) -> list[int]:
    dims: list[int] = []
    start = 0
    for group in entry.groups(role):
        dims += range(start + 3, start + group.width) if group.kind == "pose" else ()
        start += group.width
    return dims


def _typical(part: Mapping[Member, Ints], role: str) -> Member:
    """The member whose ranges are nearest to the median ranges. `standing` breaks ties."""
    ranges = np.array([member.sampled_range(role, dims) for member, dims in part.items()])
    sizes = np.log(np.maximum(np.abs(ranges).max(axis=1), 1e-9))
    distances = np.abs(sizes - np.median(sizes, axis=0)).sum(axis=1)
    # Another zero or order need not change the sizes.
    spread = np.maximum(np.ptp(ranges, axis=(0, 1)), 1e-300)
    distances += (np.abs(ranges - np.median(ranges, axis=0)) / spread).sum(axis=(1, 2))
    least = distances.min() + 1e-6
    nearest = [member for member, far in zip(part, distances, strict=True) if far < least]
    return max(nearest, key=lambda member: member.standing)
