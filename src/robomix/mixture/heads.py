"""Normalization heads: the entries that share statistics, and what they must agree on."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from robomix.base.errors import (
    ConfigError,
    DataError,
    RobomixError,
    grouped_warnings,
    listing,
    warn,
)
from robomix.mixture.entries import RobotEntry
from robomix.transforms import ROLES, HeadGroups, describe_groups, in_one_order

_HOW_TO_POOL = (
    'To share statistics between entries, give them the same "robot_type" and "control_mode".'
)


def members_by_head(entries: Sequence[RobotEntry]) -> dict[str, list[RobotEntry]]:
    members = defaultdict(list)
    for entry in entries:
        members[entry.head].append(entry)
    return dict(members)


def assemble_heads(
    entries: Sequence[RobotEntry],
) -> tuple[list[RobotEntry], dict[str, RobomixError]]:
    """Give each entry the groups of its head, and find the entries that do not fit their head.

    A member that declares no groups is assumed to store all of the head's groups, already
    converted. Where members disagree, the majority wins.

    Returns:
        All entries, and an error for the name of each entry that does not fit.
    """
    errors: dict[str, RobomixError] = {}
    placed: dict[str, RobotEntry] = {}
    for head, members in members_by_head(entries).items():
        groups = {}
        for role in ROLES:
            groups[role], mismatches = _head_groups(head, members, role)
            errors |= mismatches
        agreeing = [e.placed_among(groups) for e in members if e.name not in errors]
        placed |= {entry.name: entry for entry in agreeing}
        errors |= _shape_mismatches(head, agreeing)
    tagged = {entry.head for entry in entries if not entry.falls_back}
    for entry in entries:
        if entry.name in tagged and (entry.falls_back or entry.head != entry.name):
            errors[entry.name] = ConfigError(
                f"{entry.name} is also a head's key (robot_type::control_mode), so the two would "
                'be confused. Give the entry another "name".'
            )
    return [placed.get(entry.name, entry) for entry in entries], errors


def _head_groups(
    head: str, members: Sequence[RobotEntry], role: str
) -> tuple[HeadGroups, dict[str, RobomixError]]:
    """Return a head's groups for `role`, and an error for each member that conflicts with them."""
    declaring = defaultdict(list)
    for member in members:
        declaring[member.groups(role)].append(member.name)
    if (groups := in_one_order(declaring)) is not None:
        return groups, {}
    agreed: list[HeadGroups] = []
    errors: dict[str, RobomixError] = {}
    for declared in sorted(declaring, key=lambda declared: -len(declaring[declared])):
        if in_one_order([*agreed, declared]) is not None:
            agreed.append(declared)
            continue
        conflicting = [other for other in agreed if in_one_order([other, declared]) is None]
        peers = " and ".join(
            f"{declaring[other][0]} has {describe_groups(other)}"
            for other in conflicting[:1] or filter(None, agreed[:4])
        )
        errors |= {
            name: DataError(
                f"{name} has the groups {describe_groups(declared)} in its {role}, but in the same "
                f"head {head}, {peers}. Groups with the same name need the same kind and width, "
                "and must be listed in the same order. Make them match, or give one entry another "
                '"robot_type" or "control_mode".'
            )
            for name in declaring[declared]
        }
    return in_one_order(declared for declared in declaring if declared in agreed) or (), errors


def _shape_mismatches(head: str, members: Sequence[RobotEntry]) -> dict[str, RobomixError]:
    shapes = [member.shape for member in members]
    return {
        member.name: DataError(
            f"{member.name} has {shape}, but {members[shapes.index(usual)].name} in the same head "
            f"{head} has {usual}. Entries that share a normalization head need equal widths. Give "
            'one of them another "robot_type" or "control_mode", or select matching dimensions '
            'with "action_index" and "state_index".'
        )
        for usual, _ in Counter(shapes).most_common(1)
        for member, shape in zip(members, shapes, strict=True)
        if shape != usual
    }


def all_accept(members: Sequence[RobotEntry], kind: str) -> bool:
    """Whether every member accepts `kind`, which is what silences a warning about a whole head."""
    return all(member.accepts(kind) for member in members)


@grouped_warnings()
def warn_about_separate_heads(entries: Sequence[RobotEntry]) -> None:
    """Point out entries and groups that get statistics of their own, perhaps by accident."""
    _warn_about_fallbacks(entries)
    _warn_about_similar_heads(entries)
    _warn_about_unshared_groups(entries)


def _warn_about_unshared_groups(entries: Sequence[RobotEntry]) -> None:
    """Warn about heads in which no member has all groups, since one group may have two names.

    A one-armed robot in a head with a two-armed robot gives no warning.
    """
    for head, members in members_by_head(entries).items():
        if all_accept(members, "unshared_groups"):
            continue
        for role in ROLES:
            if all(role in member.among for member in members):
                examples = {
                    ", ".join(group.name for group in member.groups(role)): member.name
                    for member in reversed(members)
                }
                has = listing((f"{name} has {groups}" for groups, name in examples.items()), most=4)
                warn(
                    f"No member of {head} has all the groups of its {role}: {has}. The groups "
                    "that a dataset lacks are masked in its samples. If two of these groups are "
                    "the same part of the robot, give them the same name.",
                    "unshared_groups",
                )


def _warn_about_fallbacks(entries: Sequence[RobotEntry]) -> None:
    fallen = [entry for entry in entries if entry.falls_back]
    if names := [entry.name for entry in fallen if not entry.accepts("separate_head")]:
        warn(
            "These entries have no robot_type or no control_mode, so each falls back to a head of "
            f"its own, with its own normalization statistics: {listing(names, most=4)}. "
            f"{_HOW_TO_POOL}",
            "separate_head",
        )
    by_repo = defaultdict(list)
    for entry in fallen:
        by_repo[entry.config.repo_id or entry.origin].append(entry)
    repeated = [
        f"{repo} ({listing(entry.name for entry in same)})"
        for repo, same in by_repo.items()
        if len(same) > 1 and not all_accept(same, "repeated_dataset")
    ]
    if repeated:
        warn(
            f"Duplicate entries without robot tags get separate heads: {listing(repeated)}. "
            f"The same data, listed more than once, is then normalized differently. {_HOW_TO_POOL}",
            "repeated_dataset",
        )


def _warn_about_similar_heads(entries: Sequence[RobotEntry]) -> None:
    spellings = defaultdict(set)
    tagged = [e for e in entries if not (e.falls_back or e.accepts("similar_heads"))]
    for head in {entry.head for entry in tagged}:
        unaccented = unicodedata.normalize("NFKD", head).casefold()
        spellings[re.sub(r"[^\w:]|_", "", unaccented)].add(head)
    for similar in sorted(sorted(heads) for heads in spellings.values() if len(heads) > 1):
        warn(
            f"The heads {listing(similar)} differ only in letter case, accents or punctuation, yet "
            f"get separate statistics. {_HOW_TO_POOL}",
            "similar_heads",
        )
