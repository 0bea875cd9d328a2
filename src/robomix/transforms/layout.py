"""What the dimensions of actions and states are after each step, and their places in a head.

A head has every group that one of its members has. A member that lacks some, as one arm does beside
two, keeps its own width in robot units, and takes its places in the head as it is normalized.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from robomix.transforms.groups import Conversion, Group, placed
from robomix.transforms.rotations import ROT6D, RotationForm

T = TypeVar("T")


@dataclass(frozen=True)
class HeadGroup(Group):
    """A group in the mixture's action space, and so as the members of a head must agree on it."""

    # Only a pose has one.
    form: RotationForm | None = None
    is_relative: bool = False

    def written_as(self, form: RotationForm, is_relative: bool = False) -> "HeadGroup":
        if self.kind != "pose":
            return replace(self, is_relative=is_relative)
        return replace(self, width=3 + form.width, form=form, is_relative=is_relative)

    def in_frames(self) -> "HeadGroup":
        """As it is before the steps on samples."""
        return self.written_as(ROT6D)

    def describe(self) -> str:
        words = ["relative", self.kind] if self.is_relative else [self.kind]
        if self.form:
            words += filter(None, ["in", self.form.name, self.form.axes])
        wraps = f", wrapping {list(self.wraps)}" if self.wraps else ""
        return f"{self.name} ({' '.join(words)}, {self.width} wide{wraps})"


HeadGroups = tuple[HeadGroup, ...]


@dataclass(frozen=True)
class ValueLayout:
    """The dimensions of the actions or of the state after some steps. By default, as stored."""

    # None while it is the stored width.
    width: int | None = None
    # The stored dimensions that are used, in the order of their use; None for all of them.
    kept: tuple[int, ...] | None = None
    # What the dimensions mean, and how the dataset stores each of those; none if undeclared.
    groups: HeadGroups = ()
    conversions: tuple[Conversion, ...] = ()
    # For actions: each dimension from which a plain subtraction takes one of the state, with that.
    origins: tuple[tuple[int, int], ...] = ()

    def with_groups(self, groups: HeadGroups) -> "ValueLayout":
        width = sum(group.width for group in groups) if groups else self.width
        return replace(self, width=width, groups=groups)

    def of_kept(self, stored: Sequence[T]) -> list[T]:
        """Of one item for each stored dimension, those of the dimensions that are used."""
        return list(stored) if self.kept is None else [stored[dim] for dim in self.kept]

    def names(self, stored: Sequence[str]) -> list[str]:
        """The name of each dimension, given the stored ones. Groups name their own."""
        labels = [label for group in self.groups for label in group.labels(group.form or ROT6D)]
        return labels or self.of_kept(stored)


def in_one_order(declared: Iterable[HeadGroups]) -> HeadGroups | None:
    """All the groups of these members, in an order that keeps each member's.

    None if there is no such order, or if one name stands for unlike groups.
    """
    waiting, order = list(dict.fromkeys(declared)), []
    while waiting := [own for own in waiting if own]:
        later = {group for own in waiting for group in own[1:]}
        if (first := next((own[0] for own in waiting if own[0] not in later), None)) is None:
            return None
        order.append(first)
        waiting = [own[1:] if own[0] == first else own for own in waiting]
    return tuple(order) if len({group.name for group in order}) == len(order) else None


def places(own: HeadGroups, among: HeadGroups) -> tuple[int, ...]:
    """Where the dimensions of a member's `own` groups stand `among` those of its head."""
    spans = (dims for group, dims in placed(among) if group in own)
    return tuple(dim for dims in spans for dim in range(dims.start, dims.stop))


def describe_groups(groups: HeadGroups) -> str:
    return ", ".join(group.describe() for group in groups) or "none"
