"""Which columns are an entry's actions, state, prompt and cameras: as mapped, or inferred."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from robomix.config import CAMERA_ROLE, EntryConfig
from robomix.errors import ConfigError, DataError, listing, nearest
from robomix.sources.lerobot.index import DatasetIndex, Oddity

_USUAL = {
    "actions": ("action", "actions"),
    "state": (
        "observation.state",
        "state",
        "observation.robot_state",
        "observation.states",
        "states",
        "observation.qpos",
        "observation.proprio",
        "proprio",
    ),
}
_SPLIT = {
    "actions": re.compile(r"actions?[._/]"),
    "state": re.compile(r"(observations?[._/])?states?[._/]"),
}
# Words for how a body part's motion is written. Two action columns whose names differ only in
# these describe the same part twice, and only the user knows which one the robot takes.
_FORM_WORDS = re.compile(
    r"actions?|arm|joints?|q?pos(e|itions?)?|q?vel(ocity|ocities)?|eef?|end|effector|tcp|"
    r"cartesian|delta|abs(olute)?|rel(ative)?|rot(ation)?|orientation|quat(ernion)?|euler|"
    r"width|close|open|effort|torque|target|command|raw|original|norm(alized)?"
)
_NOT_VALUES = re.compile(r".*(is_pad|mask|timestamps?|index)$")
_NUMERIC = ("float32", "float64", "integer")

TASK = "task_index"


class Column(NamedTuple):
    """Dimensions `start` to `stop` of a stored column that is `width` wide."""

    name: str
    width: int
    start: int
    stop: int


@dataclass(frozen=True)
class Vector:
    """Columns joined in order, then cut down to the dimensions in `keep`."""

    columns: tuple[Column, ...]
    keep: tuple[int, ...] | None
    # "float32" if that holds every value exactly, else "float64".
    dtype: str

    @property
    def joined_width(self) -> int:
        return sum(column.stop - column.start for column in self.columns)

    @property
    def width(self) -> int:
        return self.joined_width if self.keep is None else len(self.keep)


@dataclass(frozen=True)
class Roles:
    actions: Vector
    state: Vector
    # A column of text or of task ids. With no prompt column, the episode list gives the task.
    prompt: str | None
    response: str | None
    # Camera slot to feature key.
    cameras: dict[int, str]
    oddities: tuple[Oddity, ...]


def resolve_roles(index: DatasetIndex, config: EntryConfig) -> Roles:
    """Apply the entry's own mapping, and infer each role that it leaves out."""
    oddities: list[Oddity] = []
    actions = config.columns("actions") or _infer(index, "actions", oddities)
    state = config.columns("state") or _infer(index, "state", oddities)
    return Roles(
        actions=_vector(index, "actions", actions, "action_index", config.action_index),
        state=_vector(index, "state", state, "state_index", config.state_index),
        prompt=_prompt(index, config),
        response=_response(index, config),
        cameras=_cameras(index, config),
        oddities=tuple(oddities),
    )


def dimension_names(index: DatasetIndex, vector: Vector) -> list[str] | None:
    """The joint names of `vector`'s dimensions, or None unless the metadata names them all."""
    names: list[str] = []
    for column in vector.columns:
        given = index.info.features.get(column.name, [])
        if len(given) != column.width:
            return None
        names += given[column.start : column.stop]
    return names if vector.keep is None else [names[dim] for dim in vector.keep]


def _infer(index: DatasetIndex, role: str, oddities: list[Oddity]) -> list[str]:
    numeric = [name for name, (kind, _) in index.columns.items() if kind in _NUMERIC]
    usual = _USUAL[role]
    if usual[0] in numeric:
        return [usual[0]]
    found = [name for name in numeric if name.lower() in usual]
    ambiguous = len(found) > 1
    if not found:
        found = _split_columns(index, role, numeric)
        ambiguous = role == "actions" and len({_body_part(name) for name in found}) < len(found)
    if ambiguous:
        raise ConfigError(
            f"several columns could be the {role}: {listing(found, most=40)}. Choose one, or "
            f"several to join in order, with {_mapping_line(role, found[:1])}."
        )
    if not found and role == "actions":
        raise DataError(
            f"there is no action column among {listing(index.columns, most=40)}. "
            f"Name it with {_mapping_line(role, ['COLUMN'])}."
        )
    said = f"{' + '.join(found)} is read as the {role}" if found else "the state is empty"
    fix = f"To confirm or change that, write {_mapping_line(role, found or ['COLUMN'])}."
    oddities.append(Oddity("inferred_columns", f"there is no {usual[0]} column; {said}.", fix))
    return found


def _split_columns(index: DatasetIndex, role: str, numeric: Sequence[str]) -> list[str]:
    """The columns of a role that is stored in pieces, in the order that the metadata gives."""
    group = "action." if role == "actions" else "state."
    parts = [
        name
        for name, (column, *_) in index.info.parts.items()
        if name.startswith(group) and column in numeric
    ]
    return parts or [
        name
        for name in dict.fromkeys([*index.info.features, *numeric])
        if name in numeric and _SPLIT[role].match(name) and not _NOT_VALUES.match(name)
    ]


def _body_part(column: str) -> frozenset[str]:
    words = re.findall(r"[a-z]+|\d+", column.lower())
    return frozenset(word for word in words if not _FORM_WORDS.fullmatch(word))


def _mapping_line(role: str, columns: list[str]) -> str:
    return f'"data_features_name_mapping": {json.dumps({role: columns})}'


def _vector(
    index: DatasetIndex, role: str, names: list[str], field: str, keep: list[int] | None
) -> Vector:
    columns = tuple(_column(index, role, name) for name in names)
    narrow = all(index.columns[column.name][0] == "float32" for column in columns)
    vector = Vector(columns, (keep and tuple(keep)) or None, "float32" if narrow else "float64")
    if keep and max(keep) >= vector.joined_width:
        raise ConfigError(
            f"{field} asks for dimension {max(keep)}, but {' + '.join(names) or role} has "
            f"{vector.joined_width}, counted from 0."
        )
    return vector


def _column(index: DatasetIndex, role: str, name: str) -> Column:
    stored, start, stop = name, 0, None
    if name not in index.columns and name in index.info.parts:
        stored, start, stop = index.info.parts[name]
    if stored not in index.columns:
        raise _no_such(role, stored, [*index.columns, *index.info.parts])
    kind, width = index.columns[stored]
    if kind not in _NUMERIC:
        raise DataError(f"the column {stored!r} holds no numbers. Map {role} to another column.")
    if stop is not None and stop > width:
        raise DataError(
            f"meta/modality.json ends {name} at {stop}, but {stored} is {width} wide. Correct it."
        )
    return Column(stored, width, start, stop or width)


def _prompt(index: DatasetIndex, config: EntryConfig) -> str | None:
    (name,) = config.columns("prompt") or ["task"]
    if name != "task":
        return _text(index, "prompt", name)
    if index.tasks:
        usual = [TASK, "task", "annotation.human.action.task_description"]
    else:
        # Ids mean nothing without a task table; keep them only to report that no task is known.
        usual = ["task"] if any(index.episode_tasks) else ["task", TASK]
    return next((column for column in usual if column in index.columns), None)


def _response(index: DatasetIndex, config: EntryConfig) -> str | None:
    (name,) = config.columns("response") or [""]
    # OpenTau's mappings name "response" as a matter of course, for datasets without one too.
    if name in ("", "response") and name not in index.columns:
        return None
    return _text(index, "response", name)


def _text(index: DatasetIndex, role: str, name: str) -> str:
    if name not in index.columns:
        raise _no_such(role, name, list(index.columns))
    if index.columns[name][0] == "other" or index.columns[name][1] != 1:
        raise DataError(f"the column {name!r} holds no text or task ids. Map {role} to another.")
    return name


def _cameras(index: DatasetIndex, config: EntryConfig) -> dict[int, str]:
    mapped = {
        int(match[1]): columns[0]
        for role, columns in (config.data_features_name_mapping or {}).items()
        if (match := CAMERA_ROLE.fullmatch(role))
    }
    for slot, key in mapped.items():
        if key not in index.info.cameras:
            raise _no_such(f"camera{slot}", key, list(index.info.cameras) or ["(no cameras)"])
    return dict(sorted(mapped.items())) or dict(enumerate(index.info.cameras))


def _no_such(role: str, name: str, choices: Sequence[str]) -> DataError:
    return DataError(
        f"data_features_name_mapping gives {role} the column {name!r}, which is missing. "
        + nearest(name, choices)
    )
