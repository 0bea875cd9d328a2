"""GR00T's `meta/modality.json`, which names the parts of the state and of the actions."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from robomix.mixture import RobotEntry
from robomix.storage import Json
from robomix.tools.merge.members import Member

_SECTIONS = {"state": "state", "actions": "action"}
# Only the forms that GR00T reads as we write them. It takes a quaternion for wxyz.
_ROTATION_TYPES = {
    "rot6d": "rotation_6d",
    "quat_wxyz": "quaternion",
    "rotvec": "axis_angle",
    "matrix": "matrix",
}
# Its data configs ask for the task by either name.
_ANNOTATIONS = ("human.task_description", "human.action.task_description")


def modality(members: Sequence[Member], cameras: Sequence[str]) -> Json:
    """Build the content of `modality.json`.

    Its parts are the declared groups. Without groups, they are the slices that all datasets name in
    the same way, or else one part for the whole vector.
    """
    entries = [member.entry for member in members]
    document: Json = {}
    for role, section in _SECTIONS.items():
        grouped = next((entry for entry in entries if entry.groups(role)), None)
        first, *others = (_stored_parts(entry, role) for entry in entries)
        if grouped:
            parts = list(_group_parts(grouped, role))
        elif first and all(other == first for other in others):
            parts = first
        else:
            parts = [(section, width, {})] if (width := entries[0].widths[role]) else []
        document[section], start = {}, 0
        for name, width, more in parts:
            while name in document[section]:
                name += "_"
            document[section][name] = {"start": start, "end": start + width, **more}
            start += width
    video = {key.removeprefix("observation.").removeprefix("images."): key for key in cameras}
    return document | {
        "video": {name: {"original_key": key} for name, key in video.items()},
        "annotation": {name: {"original_key": "task_index"} for name in _ANNOTATIONS},
    }


def _group_parts(entry: RobotEntry, role: str) -> Iterator[tuple[str, int, Json]]:
    """A part has one rotation or none, so a pose is two."""
    for group in entry.groups(role):
        if group.form:
            kind = _ROTATION_TYPES.get(group.form.name)
            yield f"{group.name}_position", 3, {}
            yield f"{group.name}_rotation", group.width - 3, {"rotation_type": kind} if kind else {}
        else:
            yield group.name, group.width, {}


def _stored_parts(entry: RobotEntry, role: str) -> list[tuple[str, int, Json]]:
    """The source's own slices, as far as they are kept; none unless they cover every dimension."""
    prefix = f"{_SECTIONS[role]}."
    owners = {
        (column, dim): name.removeprefix(prefix)
        for name, (column, start, stop) in reversed(list(entry.info.slices.items()))
        if name.startswith(prefix) and column in entry.info.columns
        for dim in range(start, min(stop, entry.info.columns[column].width))
    }
    spans = getattr(entry.roles, role).columns
    names = [owners.get((s.name, dim), "") for s in spans for dim in range(s.start, s.stop)]
    names = entry.pipeline.layout(role).of_kept(names)
    return [(name, len(list(run)), {}) for name, run in groupby(names)] if all(names) else []
