"""The groups of a head, and where those of each member stand among them.

A head has every group that one of its members has. A member that lacks some, as one arm does beside
two, keeps its own width in robot units, and takes its places in the head as it is normalized.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from robomix.transforms.action_space import RelativeGroups, Rotations
from robomix.transforms.groups import Group, Groups, placed
from robomix.transforms.pipeline import Pipeline
from robomix.transforms.rotations import ROT6D, RotationForm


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
        words = ["relative"] * self.is_relative + [self.kind]
        if self.form:
            words += filter(None, ["in", self.form.name, self.form.axes])
        wraps = f", wrapping {list(self.wraps)}" if self.wraps else ""
        return f"{self.name} ({' '.join(words)}, {self.width} wide{wraps})"


HeadGroups = tuple[HeadGroup, ...]


def head_groups(pipeline: Pipeline, role: str) -> HeadGroups:
    """The groups of "actions" or "state" at the end of `pipeline`; none if none is declared."""
    if (step := pipeline.find(Groups)) is None:
        return ()
    rotations, relative = pipeline.find(Rotations), pipeline.find(RelativeGroups)
    moved = [group for group, *_ in relative.pairs] if relative and role == "actions" else []
    return tuple(
        HeadGroup(**vars(group)).written_as(rotations.form if rotations else ROT6D, group in moved)
        for group in step.groups(role)
    )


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


def describe_shape(pipeline: Pipeline, widths: Mapping[str, int], actions: HeadGroups) -> str:
    """What the members of a head must have in common besides their groups, in words.

    `widths` by role and the groups of the `actions` are the head's, as this member has them. Steps
    on frames may differ: they are how unlike datasets come to mean the same.
    """
    steps = [s for s in pipeline.on_samples.steps if not isinstance(s, RelativeGroups | Rotations)]
    words = [step.describe() for step in steps]
    words += ["relative groups"] * any(group.is_relative for group in actions)
    shape = f"action width {widths['actions']} and state width {widths['state']}"
    return f"{shape}, with {' and '.join(words)}" if words else shape
