"""Members of a head whose values have another size, and the units that would explain it."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from robomix.errors import numbered
from robomix.pooling.members import Change, Member, Mismatch, doubt, shared_dimensions
from robomix.pooling.wording import SEPARATE, dimension_label, fields_text
from robomix.transforms import ROLES, Floats, Ints, Select

DEGREE = math.pi / 180
# No recording in radians holds two full turns.
MOST_RADIANS = 4 * math.pi
# How many times larger a member's values must be than its peer's: in half of the dimensions,
# or in any one. One robot at different tasks differs by up to about 4.
_BROADLY, _ANYWHERE = 10, 30
# Each factor, with the larger and the smaller number's unit.
_UNITS = {
    1 / DEGREE: ("degrees", "radians"),
    100.0: ("centimetres or percent", "metres or fractions"),
    1000.0: ("millimetres", "metres"),
}
_LENGTH = re.compile(r"(^|[\W_])d?[xyz]$", re.IGNORECASE)
_ANGLE = re.compile(r"rot|ori|ang|euler|quat", re.IGNORECASE)


def unlike_ranges(
    members: Sequence[Member],
    role: str,
    grippers: Collection[int],
    explained: Mapping[Member, Collection[int]],
) -> Iterator[Mismatch]:
    """`grippers` are places in the head. `explained` dimensions have another finding already."""
    for part in shared_dimensions(members, role):
        peer = _typical(part, role)
        for member, own in part.items():
            kept = ~np.isin(own, list(explained.get(member, ())))
            pair = _Pair(member, own[kept], peer, part[peer][kept], role)
            if member is not peer and (difference := pair.difference()):
                yield pair.mismatch(*difference, grippers, doubt(len(part) - 1, 1))


def angles_beyond_radians(member: Member) -> Iterator[Mismatch]:
    """Groups that take degrees for radians and then wrap them, which hides it from the ranges."""
    entry = member.entry
    for role, field in zip(ROLES, ("action_groups", "state_groups"), strict=True):
        groups, start = getattr(entry.config, field) or {}, 0
        for name, group in groups.items():
            dims = getattr(entry.pipeline.find(Select), role)[
                start : (start := start + len(group.dims))
            ]
            stored = np.array(entry.columns.load()["ranges"][role])[:, dims]
            is_angle = np.array(group.wraps)
            if group.rotation in ("euler", "rotvec"):
                is_angle = np.arange(len(dims)) >= 3
            most = (np.abs(stored * group.scale + group.offset) * is_angle).max()
            # Beyond 360 it is a joint that counts its turns.
            if group.angle_unit == "rad" and MOST_RADIANS < most <= 361:
                yield Mismatch(
                    member, "angle_unit", f"{field}.{name}",
                    f"its angles are read as radians, but reach {most:.4g}, as degrees would.",
                    f"If they are, give the group {fields_text({'angle_unit': 'deg'})}.",
                )  # fmt: skip


def names_a_length(name: str) -> bool:
    return bool(_LENGTH.search(name)) and not _ANGLE.search(name)


def _size(member: Member, role: str, dims: Ints) -> Floats:
    summary = member.summary(role)
    return np.maximum(np.abs(summary.q01[dims]), np.abs(summary.q99[dims]))


def _typical(part: Mapping[Member, Ints], role: str) -> Member:
    """The member whose sizes are nearest to the median ones; of two, that of better standing."""
    sizes = np.log(np.maximum([_size(m, role, dims) for m, dims in part.items()], 1e-9))
    distances = np.abs(sizes - np.median(sizes, axis=0)).sum(axis=1)
    centres = np.array([member.summary(role).q50[dims] for member, dims in part.items()])
    spread = np.maximum(np.ptp(centres, axis=0), 1e-300)
    # Another zero need not change the size.
    distances += (np.abs(centres - np.median(centres, axis=0)) / spread).sum(axis=1)
    nearest = [m for m, far in zip(part, distances, strict=True) if far < distances.min() + 1e-6]
    return max(nearest, key=lambda member: member.standing)


class _Pair:
    """A member beside its peer, over some dimensions of each. Masks and indices count those."""

    def __init__(self, member: Member, dims: Ints, peer: Member, peer_dims: Ints, role: str):
        self._member, self._dims, self._peer, self._role = member, dims, peer, role
        self._peer_dims = peer_dims
        # Of the member and the peer: the least, q01, q99 and the greatest value.
        self._own, self._other = (
            np.array([s.min, s.q01, s.q99, s.max])[:, chosen]
            for s, chosen in ((member.summary(role), dims), (peer.summary(role), peer_dims))
        )
        self._sizes = _size(member, role, dims), _size(peer, role, peer_dims)
        with np.errstate(all="ignore"):
            self._ratios = np.log(self._sizes[0]) - np.log(self._sizes[1])

    def difference(self) -> tuple[Ints, str] | None:
        """The dimensions that differ, and the likely cause."""
        own, other = self._own, self._other
        moving = np.flatnonzero((own[2] > own[1]) & (other[2] > other[1]))
        ratios = self._ratios[moving]
        far = np.abs(ratios) > math.log(_BROADLY)
        if 2 * far.sum() < len(moving):
            far = np.abs(ratios) > math.log(_ANYWHERE)
        if far.any():
            factor = math.exp(np.median(np.abs(ratios[far])))
            way = "larger" if np.median(ratios[far]) > 0 else "smaller"
            units = "degrees pooled with radians" if 35 < factor < 90 else "other units"
            times = f"{factor:,.0f}" if factor < 1e9 else f"{factor:.1g}"
            return moving[far], f"about {times} times {way}, which suggests {units}"
        gap = np.maximum(own[0] - other[3], other[0] - own[3])
        apart = moving[(gap > np.maximum(own[3] - own[0], other[3] - other[0]))[moving]]
        if len(apart) and 2 * len(apart) >= len(moving):
            return apart, "far apart, which suggests another calibration"
        return None

    def mismatch(self, far: Ints, cause: str, grippers: Collection[int], unsure: str) -> Mismatch:
        member, role = self._member, self._role
        own, other = (f"{r[1, far[0]]:.3g} to {r[2, far[0]]:.3g}" for r in (self._own, self._other))
        places = np.array(member.layout(role))[self._dims]
        factors = self._factors(np.isin(places, list(grippers)))
        if np.isin(factors[far], (1000, 0.001)).any():
            cause += ", such as millimetres pooled with metres"
        message = (
            f"beside those of {self._peer.name} in the head {member.entry.head}, the values are "
            f"{cause}. Dimension {self._dims[far[0]]} has the range {own} here, and {other} there."
        )
        changes, fix = [], SEPARATE
        if (factors[far] != 1).all():
            changes = [
                Change(role, int(dim), float(1 / factor))
                for dim, factor in zip(self._dims, factors, strict=True)
                if factor != 1
            ]
            fix = f"It looks like {self._explanation(factors)}.{unsure}"
        place = dimension_label(member.entry.as_frames, role, self._dims[far].tolist())
        return Mismatch(member, "head_ranges", place, message, fix, changes)

    def _factors(self, is_gripper: NDArray[np.bool_]) -> Floats:
        """By how much known units make each dimension larger here; 1 where none explains it."""
        factors, ratios = np.ones(len(self._dims)), self._ratios
        is_length = self._are_lengths() & ~is_gripper
        entry = self._member.entry.as_frames
        is_named = not entry.groups(self._role) and entry.dimension_names(self._role)
        # Halfway, by ratio, between 1 and the least factor, and between degrees and millimetres.
        steps = np.digitize(np.abs(ratios), np.log([7.5, 240, 4000]))
        steps = np.where(np.isfinite(ratios) & (steps < 3), steps * np.sign(ratios), 0)
        for kind in (is_length, ~is_length & ~is_gripper):
            for step in sorted(set(steps[kind].tolist()) - {0}):
                alike = kind & (steps == step)
                # One joint with a name is more likely at rest in this task than in another unit.
                if is_named and alike.sum() == 1 and kind is not is_length and kind.sum() > 1:
                    continue
                factors[alike] = factor = self._factor(alike, kind is is_length)
                # A joint that one task holds near zero has the unit of most others all the same.
                if 2 * alike.sum() > (kind & np.isfinite(ratios)).sum():
                    leans = ~np.isfinite(ratios) | (ratios * np.sign(step) > math.log(2))
                    factors[kind & leans & (steps == 0)] = factor
        for dim in np.flatnonzero(is_gripper & (steps != 0)):
            factors[dim] = gripper_factor(math.exp(ratios[dim]), factors)
        return factors

    def _factor(self, alike: NDArray[np.bool_], is_length: bool) -> float:
        ratio = float(np.median(self._ratios[alike]))
        times, smaller = math.exp(abs(ratio)), self._sizes[ratio > 0][alike]
        factor = 1000.0 if 400 < times < 2500 else 100.0 if 50 < times < 240 else 1.0
        if not is_length and 25 < times < 90 and smaller.max() < MOST_RADIANS:
            factor = 1 / DEGREE
        return factor if ratio > 0 else 1 / factor

    def _are_lengths(self) -> NDArray[np.bool_]:
        found = np.zeros(len(self._dims), bool)
        for member, dims in ((self._member, self._dims), (self._peer, self._peer_dims)):
            if names := member.entry.as_frames.dimension_names(self._role):
                found |= [names_a_length(names[dim]) for dim in dims]
        return found

    def _explanation(self, factors: Floats) -> str:
        parts = []
        for factor in dict.fromkeys(factors[factors != 1].tolist()):
            times = max(factor, 1 / factor)
            units = (pair for known, pair in _UNITS.items() if math.isclose(known, times))
            pair = next(units, ("a larger scale", "a smaller one"))
            here, there = pair if factor > 1 else pair[::-1]
            dims = numbered("dimension", self._dims[factors == factor].tolist())
            parts.append(f"{here} beside {there} (a factor of {times:.4g}) in {dims}")
        return ", and ".join(parts)


def gripper_factor(ratio: float, others: Floats) -> float:
    """The factor near `ratio`: degrees if the other dimensions are in them, else a power of ten."""
    for factor in (DEGREE, 1 / DEGREE):
        if np.isclose(others, factor).any() and 1 / 3 < ratio / factor < 3:
            return factor
    return 10.0 ** round(math.log10(ratio))
