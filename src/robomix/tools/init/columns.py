"""Choosing each dataset's columns and the order of its joints."""

import re
from collections import Counter
from collections.abc import Sequence

from robomix.base.errors import listing
from robomix.mixture import (
    RobotEntry,
    body_part,
    candidate_columns,
    customary_state,
    is_simulated,
    joint_fields,
    names_a_gripper,
    robot_positions,
)
from robomix.mixture.config import INDEX_FIELDS, EntryConfig
from robomix.sources import SourceInfo
from robomix.tools.init.draft import MAPPING, Draft
from robomix.transforms import ROLES

_STEPS = re.compile(r"delta|rel(ative)?\b|vel|effort|torque")
_JOINTS = re.compile(r"joint|qpos")
_ROTATION = re.compile(r"rot|orient|quat|euler")


def choose_columns(draft: Draft, info: SourceInfo, config: EntryConfig) -> bool:
    """Write down the columns that are not the usual ones, unless `config` maps them already.

    Returns whether the draft must be measured again, because it now reads other values.
    """
    actions, actions_are_unclear = candidate_columns(info, "actions")
    inferred, state_is_unclear = candidate_columns(info, "state")
    must_choose = actions_are_unclear or state_is_unclear
    state = (
        _choose_state(draft, info, inferred, must_choose)
        if config.columns("state") is None
        else None
    )
    # Naming the actions also confirms that there is no state.
    if actions and not config.columns("actions") and (actions != ["action"] or state == []):
        chosen = _one_description(actions, info) if must_choose else actions
        _write_choice(draft, "actions", chosen, actions)
    if state == ["state"] and _is_push_t(info) and not (config.state_index or config.state_groups):
        draft.set({"state_index": [0, 1]})
        draft.choices.append(
            "state_index leaves out the block's pose, which only the simulator knows."
        )
        return True
    return must_choose or state not in (None, inferred)


def _choose_state(
    draft: Draft, info: SourceInfo, inferred: list[str], must_choose: bool
) -> list[str]:
    """Choose the state's columns, using only those that a real robot could send."""
    if inferred == ["observation.state"]:
        return inferred
    candidates = [name for name in inferred if not is_simulated(name, info)]
    if candidates in ([], ["states"]) and customary_state(info):
        chosen, candidates = customary_state(info), robot_positions(info)
    elif candidates:
        chosen = _one_description(candidates, info) if must_choose else candidates
    else:
        candidates = robot_positions(info)
        chosen = _one_description(candidates, info)
    if chosen:
        _write_choice(draft, "state", chosen, candidates)
    else:
        if inferred:
            draft.set({MAPPING: {"state": []}})
        draft.choices.append(
            "state: none, because no column is known to hold the robot's position."
        )
    if simulated := [name for name in inferred if is_simulated(name, info)]:
        draft.choices.append(f"The state leaves out {listing(simulated)}, which is simulator data.")
    return chosen


def _write_choice(draft: Draft, role: str, chosen: list[str], candidates: list[str]) -> None:
    draft.set({MAPPING: {role: chosen}})
    others = [name for name in candidates if name not in chosen]
    rest = f" It could also be taken from {listing(others, most=40)}." if others else ""
    if chosen != ["action"] or rest:
        draft.choices.append(f"{role}: {' + '.join(chosen)}.{rest}")


def _is_push_t(info: SourceInfo) -> bool:
    """Whether the arrays are Diffusion Policy's Push-T, whose state ends in the block's pose."""
    widths = {name: column.width for name, column in info.columns.items()}
    return widths.items() >= {"action": 2, "state": 5, "keypoint": 18, "n_contacts": 1}.items()


def confirm_prompt(draft: Draft) -> None:
    """Write down the prompt's column if there was a choice, so that no command warns about it."""
    entry = draft.entry
    is_usual = entry.roles.prompt in (None, "task", "task_index")
    has_rival = any(oddity.kind == "other_prompt" for oddity in entry.roles.oddities)
    if not entry.config.columns("prompt") and (has_rival or not is_usual):
        chosen = "task" if is_usual else str(entry.roles.prompt)
        rivals = [name for name in entry.info.other_prompts if name != entry.roles.prompt]
        _write_choice(draft, "prompt", [chosen], rivals)


def _one_description(columns: list[str], info: SourceInfo) -> list[str]:
    """Choose one set from columns that describe the same motion in several ways.

    Absolute joint positions are preferred, because they need no convention to be understood and
    have no rotation that wraps. The grippers are always kept.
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
    """Put the joints of one robot's datasets in the most common order.

    Returns the drafts whose order changed.
    """
    orders = {draft: tuple(joint_names(draft.entry, role) for role in ROLES) for draft in drafts}
    counts = Counter(orders.values())
    commonest_first = sorted(drafts, key=lambda draft: -counts[orders[draft]])
    fields = joint_fields([draft.entry for draft in commonest_first], {})
    for draft in drafts:
        draft.set(fields[draft.entry.name])
        for role, field in INDEX_FIELDS.items():
            if index := fields[draft.entry.name].get(field):
                usual = listing(joint_names(draft.entry, role)[dim] for dim in index)
                draft.choices.append(f"{field} gives the usual order: {usual}.")
    return [draft for draft in drafts if fields[draft.entry.name]]


def joint_names(entry: RobotEntry, role: str) -> tuple[str, ...]:
    return tuple(name.lower() for name in entry.dimension_names(role) or ())
