"""Faults that show only between entries: copied episodes, camera slots, and unlike members."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, count

import numpy as np

from robomix.checks.finding import Finding, Survey, episodes_text
from robomix.checks.signals import dimension_label
from robomix.errors import listing
from robomix.mixture import RobotEntry, is_blank
from robomix.stats import Summary
from robomix.transforms import ROLES, Floats

# How many times larger a member's values must be than its peer's: in half of the dimensions,
# or in any one. One robot at different tasks differs by up to about 4.
_BROADLY, _ANYWHERE = 10, 30
_SEPARATE = 'Convert the data, or give the entry a "control_mode" of its own.'


def duplicates(entries: Sequence[RobotEntry], surveys: dict[str, Survey]) -> Iterator[Finding]:
    """Episodes whose actions equal an earlier one's. The earliest usable copy is not reported."""
    first: dict[int, tuple[RobotEntry, int]] = {}
    for entry in entries:
        survey = surveys[entry.name]
        excluded = survey.excluded
        copies: dict[str, dict[int, int]] = defaultdict(dict)
        for episode, digest in survey.digests.items():
            if episode not in excluded:
                owner, original = first.setdefault(digest, (entry, episode))
                # Entries of one dataset are split together, so an episode in both cannot leak.
                if not (original == episode and _same_dataset(owner, entry)):
                    copies[owner.name][episode] = original
        for name, pairs in copies.items():
            message = (
                f"the actions duplicate those of {episodes_text(pairs.values())} of {name}. "
                "One copy can be trained on while the other is held out, which flatters validation."
            )
            fix = "Keep one copy; --write excludes these."
            yield Finding.at(pairs, "warning", "duplicate", message, fix).excluding().of(entry.name)


def _same_dataset(a: RobotEntry, b: RobotEntry) -> bool:
    same_repo = a.config.repo_id is not None and a.config.repo_id == b.config.repo_id
    return same_repo or a.origin == b.origin


def disagreements(members: Sequence[RobotEntry], surveys: dict[str, Survey]) -> Iterator[Finding]:
    """The members of one head, all of equal width, that differ from most of it."""
    for role in ROLES:
        yield from _names(members, role)
        summaries = {
            member: summary
            for member in members
            if (summary := surveys[member.name].summaries.get(role)) and len(summary.min)
        }
        if len(summaries) > 1:
            peer = _typical(summaries)
            for member, summary in summaries.items():
                if difference := _difference(summary, summaries[peer]):
                    yield _range_finding(member, peer, role, summaries, *difference)


def namesakes(entries: Sequence[RobotEntry]) -> Iterator[Finding]:
    """Robot types that may be one robot, whose data then gets two sets of statistics."""
    alike: dict[object, dict[str, RobotEntry]] = defaultdict(dict)
    for entry in entries:
        if not is_blank(entry.robot_type):
            shape = (entry.control_mode.strip(), entry.action_dim, entry.state_dim)
            alike[shape].setdefault(entry.robot_type.strip(), entry)
    for by_type in alike.values():
        for (name, first), (other, entry) in combinations(by_type.items(), 2):
            if evidence := _one_robot(name, first, other, entry):
                message = (
                    f"{other} may be the robot that {first.name} calls {name}: the widths are "
                    f"equal, and {evidence}. Under two names it gets two sets of statistics."
                )
                mode = ', and both the same "control_mode"' * is_blank(entry.control_mode)
                fix = f'If it is, give this entry "robot_type": {json.dumps(name)}{mode}.'
                yield Finding("warning", "robot_names", "robot_type", message, fix).of(entry.name)


def camera_orders(entries: Sequence[RobotEntry]) -> Iterator[Finding]:
    """Entries that share two cameras or more with a more usual layout, but not their slots.

    A policy knows a camera only by its slot, whatever the head.
    """
    users: dict[tuple[tuple[str, int], ...], list[RobotEntry]] = defaultdict(list)
    for entry in entries:
        users[tuple(_slots(entry).items())].append(entry)
    accepted: list[tuple[dict[str, int], RobotEntry]] = []
    for layout, members in sorted(users.items(), key=lambda pair: -len(pair[1])):
        own = dict(layout)
        for usual, peer in accepted:
            shared = [name for name in usual if name in own]
            if len(shared) > 1 and (moved := [n for n in shared if own[n] != usual[n]]):
                places = (f"{n} is in slot {own[n]} here and {usual[n]} there" for n in moved)
                message = f"beside {peer.name}, {listing(places, most=3)}."
                for member in members:
                    fix = f"Align them with {_aligned(member, usual)}."
                    yield Finding("warning", "camera_order", "cameras", message, fix).of(
                        member.name
                    )
                break
        else:
            accepted.append((own, members[0]))


def _slots(entry: RobotEntry) -> dict[str, int]:
    """By the last part of each camera's name, or by all of it where that part repeats."""
    names = {slot: key.rpartition(".")[2] for slot, key in entry.cameras.items()}
    counts = Counter(names.values())
    return {name if counts[name] == 1 else entry.cameras[s]: s for s, name in names.items()}


def _aligned(entry: RobotEntry, usual: dict[str, int]) -> str:
    """The field that puts the entry's cameras in their `usual` slots, and its others between."""
    own = _slots(entry)
    names = {usual[name]: name for name in own if name in usual}
    free = (slot for slot in count() if slot not in names)
    names |= {next(free): name for name in own if name not in usual}
    if max(names) < len(names) and not entry.config.mapped_cameras:
        return f'"cameras": {json.dumps([names[slot] for slot in sorted(names)])}'
    mapping = {f"camera{slot}": entry.cameras[own[names[slot]]] for slot in sorted(names)}
    return f'"data_features_name_mapping": {json.dumps(mapping)}'


def _one_robot(name: str, first: RobotEntry, other: str, second: RobotEntry) -> str | None:
    plain, other_plain = (re.sub(r"[\W_]", "", text.casefold()) for text in (name, other))
    stem, other_stem = (re.sub(r"\d", "", text) for text in (plain, other_plain))
    if stem == other_stem:
        # ur5 and ur10 are two robots. Names that differ only in spelling are warned of elsewhere.
        is_general = plain != other_plain and stem in (plain, other_plain)
        return "one name is the other without its number" if is_general else None
    # Joint names alone are no evidence: LeRobot gives the Koch and the SO arms the same ones.
    words, other_words = (set(re.findall(r"[^\W_]+", text.casefold())) for text in (name, other))
    joints = first.dimension_names("actions")
    is_part = words <= other_words or other_words <= words
    if is_part and joints and joints == second.dimension_names("actions"):
        return "so are the joint names"
    return None


def _names(members: Sequence[RobotEntry], role: str) -> Iterator[Finding]:
    given = {m: m.dimension_names(role) for m in members}
    named = {m: tuple(name.lower() for name in names) for m, names in given.items() if names}
    if not named:
        return
    usual = Counter(named.values()).most_common(1)[0][0]
    peer = next(member for member, names in named.items() if names == usual)
    for member, names in named.items():
        if dims := [dim for dim, name in enumerate(names) if name != usual[dim]]:
            message = (
                f"the joint names differ from those of {peer.name} in the head {member.head}, "
                f"which has {listing(usual[dim] for dim in dims)} there."
            )
            place, fix = dimension_label(member, role, dims), _fix_names(member, role, names, usual)
            yield Finding("warning", "joint_names", place, message, fix).of(member.name)


def _fix_names(member: RobotEntry, role: str, names: Sequence[str], usual: Sequence[str]) -> str:
    if sorted(names) != sorted(usual) or len(set(names)) < len(names):
        return f"If these are other joints, and not other spellings: {_SEPARATE}"
    field = "action_index" if role == "actions" else "state_index"
    stored = getattr(member.config, field) or range(len(names))
    return f'Reorder them with "{field}": {[stored[names.index(name)] for name in usual]}.'


def _size(summary: Summary) -> Floats:
    return np.maximum(np.abs(summary.q01), np.abs(summary.q99))


def _typical(summaries: dict[RobotEntry, Summary]) -> RobotEntry:
    """The member whose values are of median size; of two, the one with more frames."""
    ranked = sorted(summaries, key=lambda member: float(np.median(_size(summaries[member]))))
    middle = ranked[(len(ranked) - 1) // 2 : len(ranked) // 2 + 1]
    return max(middle, key=lambda member: (member.whole.frames, -member.position))


def _difference(own: Summary, peer: Summary) -> tuple[list[int], str] | None:
    """The dimensions that differ, and the likely cause."""
    moving = np.flatnonzero((own.q99 > own.q01) & (peer.q99 > peer.q01))
    ratios = np.log(_size(own)[moving] / _size(peer)[moving])
    far = np.abs(ratios) > math.log(_BROADLY)
    if 2 * far.sum() < len(moving):
        far = np.abs(ratios) > math.log(_ANYWHERE)
    if far.any():
        factor = math.exp(np.median(np.abs(ratios[far])))
        way = "larger" if np.median(ratios[far]) > 0 else "smaller"
        units = "degrees pooled with radians" if 35 < factor < 90 else "other units"
        times = f"{factor:,.0f}" if factor < 1e9 else f"{factor:.1g}"
        return moving[far].tolist(), f"about {times} times {way}, which suggests {units}"
    gap = np.maximum(own.min - peer.max, peer.min - own.max)
    apart = moving[(gap > np.maximum(own.max - own.min, peer.max - peer.min))[moving]]
    if len(apart) and 2 * len(apart) >= len(moving):
        return apart.tolist(), "far apart, which suggests another calibration"
    return None


def _range_finding(
    member: RobotEntry,
    peer: RobotEntry,
    role: str,
    summaries: dict[RobotEntry, Summary],
    dims: list[int],
    cause: str,
) -> Finding:
    own, other = (
        f"{summaries[entry].q01[dims[0]]:.3g} to {summaries[entry].q99[dims[0]]:.3g}"
        for entry in (member, peer)
    )
    message = (
        f"beside those of {peer.name} in the head {member.head}, the values are {cause}. "
        f"Dimension {dims[0]} has the range {own} here, and {other} there."
    )
    place = dimension_label(member, role, dims)
    return Finding("warning", "head_ranges", place, message, _SEPARATE).of(member.name)
