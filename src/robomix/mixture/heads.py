"""Entries that share statistics: what they must agree on, and which stay apart by accident."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from robomix.errors import ConfigError, DataError, RobomixError, listing, warn
from robomix.mixture.entries import RobotEntry
from robomix.transforms import ROLES

_HOW_TO_POOL = 'To pool entries, give them the same "robot_type" and "control_mode".'


def members_by_head(entries: Sequence[RobotEntry]) -> dict[str, list[RobotEntry]]:
    members = defaultdict(list)
    for entry in entries:
        members[entry.head].append(entry)
    return dict(members)


def misfits(entries: Sequence[RobotEntry]) -> dict[str, RobomixError]:
    """By name, each entry that cannot share statistics with most of its head, and why."""
    errors: dict[str, RobomixError] = {}
    for head, members in members_by_head(entries).items():
        shapes = [_shape(member) for member in members]
        usual = Counter(shapes).most_common(1)[0][0]
        errors |= {
            member.name: DataError(
                f"{member.name} has {shape}, but {members[shapes.index(usual)].name} in the same "
                f"head {head} has {usual}. Members of a head need equal widths: give one another "
                '"robot_type" or "control_mode", or choose "action_index" and "state_index".'
            )
            for member, shape in zip(members, shapes, strict=True)
            if shape != usual
        }
        errors |= _unlike_groups(head, members)
    tagged = {entry.head for entry in entries if not entry.falls_back}
    for entry in entries:
        if entry.name in tagged and (entry.falls_back or entry.head != entry.name):
            errors[entry.name] = ConfigError(
                f"{entry.name} is also a head's key. Rename the entry."
            )
    return errors


def _unlike_groups(head: str, members: Sequence[RobotEntry]) -> dict[str, RobomixError]:
    """Members without groups are taken to store what those of the others become."""
    errors: dict[str, RobomixError] = {}
    for role in ROLES:
        declared = {member.name: ", ".join(g) for member in members if (g := member.groups(role))}
        for usual, _ in Counter(declared.values()).most_common(1):
            peer = next(name for name, groups in declared.items() if groups == usual)
            errors |= {
                name: DataError(
                    f"{name} has the groups {groups} in its {role}, but {peer} in the same head "
                    f"{head} has {usual}. Write the same groups in the same order, or give one "
                    'another "robot_type" or "control_mode".'
                )
                for name, groups in declared.items()
                if groups != usual
            }
    return errors


def warn_about_separate_heads(entries: Sequence[RobotEntry]) -> None:
    """Point out entries that get statistics of their own, perhaps by accident."""
    _warn_about_fallbacks(entries)
    _warn_about_lookalikes(entries)


def _warn_about_fallbacks(entries: Sequence[RobotEntry]) -> None:
    fallen = [entry for entry in entries if entry.falls_back]
    if fallen:
        warn(
            "With no robot_type or no control_mode, each of these falls back to a head of its "
            f"own, with its own statistics: {listing(e.name for e in fallen)}. {_HOW_TO_POOL}"
        )
    by_repo = defaultdict(list)
    for entry in fallen:
        by_repo[entry.config.repo_id or entry.origin].append(entry.name)
    repeated = [f"{repo} ({listing(names)})" for repo, names in by_repo.items() if len(names) > 1]
    if repeated:
        warn(
            f"Duplicate entries without robot tags get separate heads: {listing(repeated)}. "
            f"The same data, listed more than once, is then normalized differently. {_HOW_TO_POOL}"
        )


def _warn_about_lookalikes(entries: Sequence[RobotEntry]) -> None:
    spellings = defaultdict(set)
    for head in {entry.head for entry in entries if not entry.falls_back}:
        spellings[re.sub(r"[^\w:]|_", "", unicodedata.normalize("NFKD", head).casefold())].add(head)
    for alike in sorted(sorted(heads) for heads in spellings.values() if len(heads) > 1):
        warn(
            f"The heads {listing(alike)} differ only in letter case, accents or punctuation, yet "
            f"get separate statistics. {_HOW_TO_POOL}"
        )


def _shape(entry: RobotEntry) -> str:
    shape = f"action width {entry.action_dim} and state width {entry.state_dim}"
    # Steps on frames may differ: they are how unlike datasets come to mean the same.
    steps = entry.pipeline.on_samples
    return f"{shape}, with {steps.describe()}" if steps.steps else shape
