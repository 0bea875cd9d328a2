"""Types for comparing the members of a normalization head, and the majority vote among them."""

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
        """Sort key for choosing the reference dataset: declared groups first, then more frames."""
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
        """For each of the member's dimensions, its index in the head."""
        return self.entry.as_frames.layout(role)


class Change(NamedTuple):
    """A conversion of one dimension: `value * scale + offset` matches the rest of the head."""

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
    # The conversions that would fix it. `find_mismatches` adds the lines for them to the fix.
    changes: Sequence[Change] = ()
    episodes: tuple[int, ...] = ()
    # The entry's fields that the fix says to set, if that alone pools it with its head.
    lines: Json | None = None
    # Whether valid data practically never looks so. Commands then refuse to pool it.
    is_strong: bool = False


def shared_dimensions(members: Sequence[Member], role: str) -> Iterator[dict[Member, Ints]]:
    """Split the head into sets of dimensions that the same members have.

    For each set, this yields every such member with its indices of those dimensions. There is only
    one set unless some members lack a group. Sets that only one member has are skipped.
    """
    by_layout = defaultdict(list)
    for member in members:
        by_layout[member.layout(role)].append(member)
    parts = defaultdict(list)
    for head_dim in sorted({head_dim for layout in by_layout for head_dim in layout}):
        parts[tuple(layout for layout in by_layout if head_dim in layout)].append(head_dim)
    for layouts, head_dims in parts.items():
        dims = {layout: np.searchsorted(layout, head_dims) for layout in layouts}
        holders = {m: dims[m.layout(role)] for m in members if m.layout(role) in dims}
        if len(holders) > 1:
            yield holders


def gripper_places(members: Sequence[Member]) -> dict[str, set[int]]:
    """By role, the indices of the head's likely gripper dimensions.

    A dimension counts if any member names it as a gripper, or if it switches between two values in
    every member in which it moves.
    """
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
    """The outcome of a vote that was not unanimous. `odd` are the members outside the majority."""

    odd: list[Member]
    # The majority's reference dataset, and the size of the majority.
    peer: Member
    agreeing: int

    @property
    def doubt(self) -> str:
        """A caveat to append to a message if the vote was a tie, with a leading space; or ""."""
        return doubt(self.agreeing, len(self.odd))


def vote(answers: Mapping[Member, object]) -> Vote | None:
    """Find the members that differ from the most common answer. Returns None if all agree."""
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
