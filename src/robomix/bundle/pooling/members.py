"""The members of one head, side by side: what they share, and who speaks for most of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robomix.bundle.pooling.measuring import Measurements
from robomix.bundle.pooling.motion import Levels, Motion
from robomix.bundle.statistics import Summary
from robomix.mixture import RobotEntry
from robomix.storage import Json
from robomix.transforms import ROLES, Floats, Ints


@dataclass(frozen=True, eq=False)
class Member:
    """An entry with what was measured on it. Its dimensions are those of `entry.values`."""

    entry: RobotEntry
    survey: Measurements

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def motion(self) -> Motion:
        assert self.survey.motion is not None
        return self.survey.motion

    @property
    def standing(self) -> tuple[bool, int, int]:
        """Of two that disagree, the one is believed that declares its groups, or has more data."""
        return self.entry.config.has_groups, self.entry.whole.frames, -self.entry.position

    @property
    def shows_its_range(self) -> bool:
        """Whether it has enough episodes to tell its task's range from that of one attempt."""
        return len(self.entry.whole.episodes) >= 3

    def summary(self, role: str) -> Summary:
        return self.survey.summaries[role]

    def sampled_range(self, role: str, dims: Ints) -> Floats:
        return self.survey.sampled_ranges[role][:, dims]

    def levels(self, role: str) -> Levels:
        return self.motion.levels[role]

    def layout(self, role: str) -> tuple[int, ...]:
        """The place in the head of each dimension."""
        return self.entry.as_frames.layout(role)


class Change(NamedTuple):
    """Value * scale + offset is what the rest of the head holds in this dimension."""

    role: str
    dim: int
    scale: float
    offset: float = 0.0


@dataclass(frozen=True)
class Mismatch:
    """One way in which a member differs from the rest of its head, or from its declaration."""

    member: Member
    kind: str
    place: str
    message: str
    fix: str
    # The conversions that would end it. `find_mismatches` adds the lines for them to the fix.
    changes: Sequence[Change] = ()
    episodes: tuple[int, ...] = ()
    # The entry's fields that the fix says to set, if that alone pools it with its head.
    lines: Json | None = None
    # Whether sound data practically never looks so. Commands then refuse to pool it.
    is_strong: bool = False


def shared_dimensions(members: Sequence[Member], role: str) -> Iterator[dict[Member, Ints]]:
    """Each part of the head that the same members have, as their own dimensions of it.

    That is the whole head, unless some members lack a group. Parts of one member are left out.
    """
    by_layout = defaultdict(list)
    for member in members:
        by_layout[member.layout(role)].append(member)
    parts = defaultdict(list)
    for place in sorted({place for layout in by_layout for place in layout}):
        parts[tuple(layout for layout in by_layout if place in layout)].append(place)
    for layouts, places in parts.items():
        dims = {layout: np.searchsorted(layout, places) for layout in layouts}
        holders = {m: dims[layout] for m in members if (layout := m.layout(role)) in dims}
        if len(holders) > 1:
            yield holders


def gripper_places(members: Sequence[Member]) -> dict[str, set[int]]:
    """By role, the places that some member calls a gripper, or at which all of them switch."""
    found = {}
    for role in ROLES:
        named, switching, smooth = set(), set(), set()
        for member in members:
            layout, levels = np.array(member.layout(role), np.int64), member.levels(role)
            named |= set(layout[levels.is_gripper].tolist())
            switching |= set(layout[levels.is_switch].tolist())
            smooth |= set(layout[~levels.is_switch & levels.moves].tolist())
        found[role] = named | (switching - smooth)
    return found


class Vote(NamedTuple):
    odd: list[Member]
    # The best of those who agree, and how many they are.
    peer: Member
    agreeing: int

    @property
    def doubt(self) -> str:
        """A sentence for a vote that was a tie, after a space; else nothing."""
        return doubt(self.agreeing, len(self.odd))


def vote(answers: Mapping[Member, object]) -> Vote | None:
    """Who differs from the commonest answer. None if nobody does."""
    camps = defaultdict(list)
    for member, answer in answers.items():
        camps[answer].append(member)
    if len(camps) < 2:
        return None
    usual = max(camps.values(), key=lambda camp: (len(camp), max(m.standing for m in camp)))
    odd = [member for camp in camps.values() if camp is not usual for member in camp]
    return Vote(odd, max(usual, key=lambda member: member.standing), len(usual))


def doubt(agreeing: int, odd: int) -> str:
    if agreeing > odd:
        return ""
    if agreeing + odd == 2:
        return " With only two datasets to compare, either may be the wrong one."
    return " There is no majority, so either side may be the wrong one."
