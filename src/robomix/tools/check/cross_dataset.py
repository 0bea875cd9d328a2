"""Faults that show only between entries: copied episodes, camera slots, and robots' names."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, count

from robomix.base.errors import listing
from robomix.bundle.pooling import fields_text
from robomix.engine import Engine
from robomix.mixture import RobotEntry, camera_names, find_copies, is_blank
from robomix.storage import Json
from robomix.tools.check.finding import Finding, Survey, episodes_text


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
                "Copies stay on one side of the train/validation split, but every copy is "
                "sampled, so the recording gets extra weight."
            )
            fix = "Keep one copy. --write saves a mixture that excludes these episodes."
            yield Finding.at(pairs, "warning", "duplicate", message, fix).excluding().of(entry.name)


def near_copies(
    entries: Sequence[RobotEntry], surveys: dict[str, Survey], engine: Engine
) -> Iterator[Finding]:
    """Episodes that repeat an earlier one, but rounded, trimmed or with other columns."""
    first: dict[int, tuple[RobotEntry, int]] = {}
    digests: set[int | None] = set()
    copies = find_copies(entries, engine)
    for entry, recordings, signatures in zip(
        entries, copies.recordings, copies.signatures, strict=True
    ):
        survey = surveys[entry.name]
        excluded = survey.excluded
        repeats: dict[str, dict[int, int]] = defaultdict(dict)
        moves = signatures["span"] > 0
        episodes = entry.whole.episodes[moves].tolist()
        for episode, recording in zip(episodes, recordings[moves].tolist(), strict=True):
            if episode in excluded:
                continue
            owner, original = first.setdefault(recording, (entry, episode))
            # `duplicates` reports the equal ones.
            is_new = survey.digests.get(episode) not in digests
            digests.add(survey.digests.get(episode))
            if is_new and not (original == episode and _same_dataset(owner, entry)):
                repeats[owner.name][episode] = original
        for name, pairs in repeats.items():
            message = (
                f"the actions repeat those of {episodes_text(pairs.values())} of {name}, but "
                "rounded, trimmed or rearranged. Copies stay on one side of the split."
            )
            fix = 'To draw each recording once, list one copy under "excluded_episodes".'
            yield Finding.at(pairs, "warning", "duplicate", message, fix).of(entry.name)


def _same_dataset(a: RobotEntry, b: RobotEntry) -> bool:
    same_repo = a.config.repo_id is not None and a.config.repo_id == b.config.repo_id
    return same_repo or a.origin == b.origin


def namesakes(entries: Sequence[RobotEntry]) -> Iterator[Finding]:
    """Robot types that may be one robot, whose data then gets two sets of statistics."""
    by_shape: dict[object, dict[str, RobotEntry]] = defaultdict(dict)
    for entry in entries:
        if not is_blank(entry.robot_type):
            shape = (entry.control_mode.strip(), entry.action_dim, entry.state_dim)
            by_shape[shape].setdefault(entry.robot_type.strip(), entry)
    for by_type in by_shape.values():
        for (name, first), (other, entry) in combinations(by_type.items(), 2):
            if evidence := _one_robot(name, first, other, entry):
                message = (
                    f"{other} may be the robot that {first.name} calls {name}: the widths are "
                    f"equal, and {evidence}. Under two names it gets two sets of statistics."
                )
                mode = ""
                if is_blank(entry.control_mode):
                    mode = ', and give both entries the same "control_mode"'
                fix = f'If it is, give this entry "robot_type": {json.dumps(name)}{mode}.'
                yield Finding("warning", "robot_names", "robot_type", message, fix).of(entry.name)


def camera_orders(entries: Sequence[RobotEntry]) -> Iterator[Finding]:
    """Entries that share two cameras or more with a more usual layout, but not their slots.

    A policy knows a camera only by its slot, whatever the head. Opening has aligned the entries
    that state no slots, so these differences are written in the mixture file.
    """
    users: dict[tuple[tuple[str, int], ...], list[RobotEntry]] = defaultdict(list)
    for entry in entries:
        users[tuple(_slots_by_name(entry).items())].append(entry)
    accepted: list[tuple[dict[str, int], RobotEntry]] = []
    for layout, members in sorted(users.items(), key=lambda pair: -len(pair[1])):
        slots = dict(layout)
        for usual, peer in accepted:
            shared = [name for name in usual if name in slots]
            moved = [name for name in shared if slots[name] != usual[name]]
            if len(shared) > 1 and moved:
                differences = (
                    f"{n} is in slot {slots[n]} here and {usual[n]} there" for n in moved
                )
                message = (
                    f"the camera order differs from that of {peer.name}: "
                    f"{listing(differences, most=3)}."
                )
                for member in members:
                    fix = f"Align them with {fields_text(aligned_cameras(member, usual))}."
                    yield Finding("warning", "camera_order", "cameras", message, fix).of(
                        member.name
                    )
                break
        else:
            accepted.append((slots, members[0]))


def _slots_by_name(entry: RobotEntry) -> dict[str, int]:
    return {name: slot for slot, name in camera_names(entry.cameras).items()}


def aligned_cameras(entry: RobotEntry, usual: dict[str, int]) -> Json:
    """The entry's fields that put its cameras in their `usual` slots, and the rest in free ones."""
    slots = _slots_by_name(entry)
    names = {usual[name]: name for name in slots if name in usual}
    free = (slot for slot in count() if slot not in names)
    names |= {next(free): name for name in slots if name not in usual}
    fields = camera_fields(
        entry, {slot: entry.cameras[slots[names[slot]]] for slot in sorted(names)}
    )
    # A mapping cannot stand beside a list of cameras.
    return ({} if entry.config.cameras is None else {"cameras": None}) | fields


def camera_fields(entry: RobotEntry, keys: dict[int, str]) -> Json:
    """The mixture field that gives the entry exactly the cameras in `keys`, a map from slot to key.

    That is a list of names, or else a mapping, which can leave slots empty.
    """
    # A depth camera, which has no slot, may end in the same word.
    endings = Counter(key.rpartition(".")[2] for key in entry.info.cameras)
    short = {key: key.rpartition(".")[2] for key in keys.values()}
    names = [short[key] if endings[short[key]] == 1 else key for key in keys.values()]
    has_gaps = list(keys) != list(range(len(keys)))
    has_odd_names = not all(name and name == name.strip() for name in names)
    if keys and (has_gaps or has_odd_names or entry.config.mapped_cameras):
        return {"data_features_name_mapping": {f"camera{s}": key for s, key in keys.items()}}
    return {"cameras": names}


def plain_spelling(tag: str) -> str:
    """The tag in lower case and without punctuation, for comparing different spellings."""
    return re.sub(r"[\W_]", "", tag.casefold())


def _one_robot(name: str, first: RobotEntry, other: str, second: RobotEntry) -> str | None:
    """The evidence that two robot types name the same robot, as a clause, or None."""
    plain, other_plain = plain_spelling(name), plain_spelling(other)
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
