"""Builds named groups from a label for each dimension of a head.

The groups that `init` proposes and those in the fix of a mismatch are both laid out here.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from robomix.transforms import ROLES


class Label(NamedTuple):
    """What one dimension is. Neighbouring dimensions with equal labels make one group."""

    kind: str
    # For deltas: how much further on the state's dimension lies than the action's.
    shift: int | None = None
    # What keeps it apart from neighbours of its kind, such as the first dimension of its pose.
    place: int | None = None
    # Whether its group is named as a gripper, whatever its kind.
    is_gripper: bool = False


class ProposedGroup(NamedTuple):
    name: str
    kind: str
    dims: list[int]


def propose_layout(labels: Mapping[str, Sequence[Label]]) -> dict[str, list[ProposedGroup]]:
    """By role, the groups in the order of their dimensions.

    A group of deltas has the name of the state's group that it is relative to.
    """
    layout: dict[str, list[ProposedGroup]] = {role: [] for role in ROLES}
    counts = {role: Counter[str]() for role in ROLES}
    # By role and first dimension.
    names: dict[tuple[str, int], str] = {}
    for role in ROLES:
        for label, run in groupby(range(len(labels[role])), labels[role].__getitem__):
            dims = list(run)
            word = "gripper" if label.is_gripper else label.kind
            if (role, dims[0]) not in names:
                counts[role][word] += 1
                count = counts[role][word]
                names[role, dims[0]] = f"{word}{count}" if count > 1 else word
            name = names[role, dims[0]]
            if role == "actions" and label.shift is not None:
                names["state", dims[0] + label.shift] = name
                counts["state"][word] = counts[role][word]
            layout[role].append(ProposedGroup(name, label.kind, dims))
    return layout
