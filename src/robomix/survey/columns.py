"""Choosing each dataset's columns and the order of its joints."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from robomix.errors import listing
from robomix.mixture import body_part, candidate_columns, names_a_gripper
from robomix.sources import SourceInfo
from robomix.survey.draft import MAPPING, Draft
from robomix.transforms import ROLES

_STEPS = re.compile(r"delta|rel(ative)?\b|vel|effort|torque")
_JOINTS = re.compile(r"joint|qpos")
_ROTATION = re.compile(r"rot|orient|quat|euler")


def choose_columns(draft: Draft, info: SourceInfo) -> bool:
    """Write down the columns that are not the usual ones. True if a choice had to be made."""
    candidates = {role: candidate_columns(info, role) for role in ROLES}
    must_choose = any(is_ambiguous for _, is_ambiguous in candidates.values())
    for role, (found, _) in candidates.items():
        if found and found != [{"actions": "action", "state": "observation.state"}[role]]:
            chosen = _one_description(found, info) if must_choose else found
            draft.set({MAPPING: {role: chosen}})
            others = [name for name in found if name not in chosen]
            rest = f" It could also be taken from {listing(others, most=40)}." if others else ""
            draft.choices.append(f"{role}: {' + '.join(chosen)}.{rest}")
    return must_choose


def _one_description(columns: list[str], info: SourceInfo) -> list[str]:
    """Of columns that say the same in several ways: absolute joints if there are any, and grippers.

    Joints need no convention to be understood, and have no rotation that wraps.
    """
    grippers = [name for name in columns if names_a_gripper(name)]
    arms = [name for name in columns if name not in grippers]
    arms = [name for name in arms if not _STEPS.search(name.lower())] or arms
    arms = [name for name in arms if _JOINTS.search(name.lower())] or arms
    if any(not re.search(r"[._/]", name) for name in arms):
        return arms[:1]  # Whole vectors under two of the usual names.
    parts: dict[object, str] = {}
    for name in [*arms, *sorted(grippers, key=lambda name: _width(name, info))]:
        parts.setdefault((body_part(name), bool(_ROTATION.search(name.lower()))), name)
    return list(parts.values())


def _width(name: str, info: SourceInfo) -> int:
    if name in info.columns:
        return info.columns[name].width
    return info.slices[name].stop - info.slices[name].start


def order_joints(drafts: Sequence[Draft]) -> list[Draft]:
    """Give one robot's datasets that list the same joints its usual order. Returns those moved."""
    moved: dict[Draft, None] = {}
    for role, field in zip(ROLES, ("action_index", "state_index"), strict=True):
        alike = defaultdict(list)
        for draft in drafts:
            names = joint_names(draft, role)
            if names and len(set(names)) == len(names):
                alike[frozenset(names)].append((draft, names))
        for members in alike.values():
            usual = Counter(names for _, names in members).most_common(1)[0][0]
            for draft, names in members:
                if names != usual:
                    draft.set({field: [names.index(name) for name in usual]})
                    draft.choices.append(f"{field} gives the usual order: {listing(usual)}.")
                    moved[draft] = None
    return list(moved)


def joint_names(draft: Draft, role: str) -> tuple[str, ...]:
    return tuple(name.lower() for name in draft.entry.dimension_names(role) or ())
