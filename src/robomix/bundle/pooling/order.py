"""Finds members whose dimensions have no meaningful names and seem to be in another order."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from robomix.bundle.pooling.members import Member, Mismatch, doubt
from robomix.bundle.pooling.scales import Comparison, comparisons
from robomix.bundle.pooling.wording import dimension_label, fields_text
from robomix.bundle.statistics import QUANTILES
from robomix.mixture.config import INDEX_FIELDS
from robomix.transforms import Floats, Ints

# Distances between two dimensions are shares of their usual range. Dimensions are out of place if
# they are this far from the peer's in their place, and this many times nearer to others.
_FAR, _NEARER = 0.3, 2
# The comparison grows with the square of the width.
_MOST_DIMS = 128


def other_orders(members: Sequence[Member], role: str) -> list[Mismatch]:
    """The mismatches of members whose dimensions seem to be reordered.

    Nothing is reported if most members differ from the reference, because its order is then no
    guide.
    """
    members = [member for member in members if member.shows_its_range]
    found = list(_reordered(members, role))
    return found if 2 * len(found) <= len(members) else []


def _reordered(members: Sequence[Member], role: str) -> Iterator[Mismatch]:
    for comparison in comparisons(members, role):
        member, dims = comparison.member, comparison.dims
        is_whole = 1 < len(dims) == len(member.layout(role)) <= _MOST_DIMS
        if not is_whole or member.entry.groups(role):
            continue
        if _has_telling_names(member, role) and _has_telling_names(comparison.peer, role):
            continue
        distances = _distances(comparison)
        order = _better_order(distances)
        if (order != dims).any():
            yield _mismatch(comparison, order, distances)


def _has_telling_names(member: Member, role: str) -> bool:
    """Whether the dimension names mean something, unlike motor_0 and motor_1."""
    names = member.entry.as_frames.dimension_names(role) or ()
    return len({re.sub(r"\d+", "", name) for name in names}) > 1


def _distances(comparison: Comparison) -> Floats:
    """How much the quantiles of each pair of dimensions differ: `(peer dims, member dims)`."""
    member, dims, peer, peer_dims, role, _ = comparison
    here, there = (
        np.array([getattr(side.summary(role), name)[chosen] for name in QUANTILES])
        for side, chosen in ((member, dims), (peer, peer_dims))
    )
    spans = (np.ptp(there, axis=0)[:, None] + np.ptp(here, axis=0)) / 2
    gaps = np.abs(there[:, :, None] - here[:, None, :]).mean(axis=0)
    # This stays below 1, so that one dimension without a match cannot decide the order.
    return gaps / np.maximum(gaps + spans, 1e-300)


def _better_order(distances: Floats) -> Ints:
    """For each of the peer's dimensions, the index of the member's dimension that matches it.

    A dimension keeps its index unless another one matches much better.
    """
    from scipy.optimize import linear_sum_assignment  # It is slow to import.

    # The small reward keeps a dimension in its place where another is hardly nearer.
    indices, best = linear_sum_assignment(distances - 0.03 * np.eye(len(distances)))
    order, left = indices.copy(), set(indices[indices != best].tolist())
    while left:
        cycle = [left.pop()]
        while best[cycle[-1]] != cycle[0]:
            cycle.append(int(best[cycle[-1]]))
        left.difference_update(cycle)
        before, after = distances[cycle, cycle], distances[cycle, best[cycle]]
        is_far = np.sort(before)[-2] > _FAR / (1 + _FAR)
        if is_far and before.sum() > _NEARER * after.sum():
            order[cycle] = best[cycle]
    return order


def _mismatch(comparison: Comparison, order: Ints, distances: Floats) -> Mismatch:
    member, dims, peer, _, role, members = comparison
    moved = np.flatnonzero(order != dims)
    message = (
        f"the dimensions seem to be in another order than those of {peer.name} in the head "
        f"{member.entry.head}. Dimension {order[moved[0]]} here has the range of dimension "
        f"{moved[0]} there.{doubt(members - 1, 1)}"
    )
    field = INDEX_FIELDS[role]
    fix = f'Compare how the two were recorded. If the order differs, set "{field}" in this entry.'
    nearest = np.sort(distances[moved], axis=1)
    matches = distances[moved, order[moved]]
    # Two arms look exchanged if each task uses another one.
    are_arms = len(dims) >= 10 and (2 * np.abs(order - dims)[moved] == len(dims)).all()
    if (nearest[:, 1] > 1.5 * matches + 0.03).all() and not are_arms:
        stored = getattr(member.entry.config, field) or range(len(dims))
        lines = fields_text({field: [stored[dim] for dim in order]})
        fix = f"Compare how the two were recorded, to confirm it. Set in this entry: {lines}."
    place = dimension_label(member.entry.as_frames, role, moved.tolist())
    return Mismatch(member, "dimension_order", place, message, fix)
