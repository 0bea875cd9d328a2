"""Writing new exclusions, trims, tasks and held-out episodes of single datasets into their file.

A change goes into the dataset's entry if the file has one that belongs to that dataset alone.
Otherwise it goes under the mixture's `edits`. Files that are included with `$ref` never change,
because other mixtures may include them too.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter

from robomix.base.errors import ConfigError
from robomix.mixture.config import DatasetEdits, EpisodeId, MixtureConfig
from robomix.mixture.editing.mixture_file import MixtureFile
from robomix.mixture.editing.patching import UnsafeEditError
from robomix.mixture.editing.spelling import pair_lines
from robomix.storage import Json

_FIELDS = list(DatasetEdits.model_fields)
_episode_id = TypeAdapter[int | str](EpisodeId).validate_python


def with_episode_fields(file: MixtureFile, changes: Mapping[int, Json]) -> MixtureFile:
    """Return the file with new values for some fields of `DatasetEdits`, and nothing else changed.

    Args:
        changes: by the position of an entry in `file.config`, the whole new value of each field
            that changes, in the form of `episode_fields`.

    Raises:
        ConfigError: if that cannot be done safely. The message has the lines to write by hand.
    """
    try:
        values = file.values
        for position, fields in changes.items():
            for field, wanted in fields.items():
                values = _FieldChange(file, position, field, wanted).applied_to(values)
        edited = file.with_values(values)
        _require_only(changes, file, edited)
    except ConfigError as error:
        lines = [
            line
            for position, fields in changes.items()
            for line in pair_lines(file.names[position], fields)
        ]
        raise UnsafeEditError(
            f"{file.path} cannot be changed safely, because {error} Make the change in an editor, "
            "by giving the dataset's entry these fields:\n\n" + "\n".join(lines)
        ) from None
    return edited


def episode_fields(config: MixtureConfig, position: int) -> Json:
    """An entry's fields of `DatasetEdits` as plain values. Only `val_episodes` may be None."""
    given = config.datasets[position].model_dump(include=set(_FIELDS), exclude_none=True)
    empty: Json = {"excluded_episodes": [], "episode_trims": {}, "episode_tasks": {}}
    return empty | {"val_episodes": None} | given


class _FieldChange:
    """The change of one field of one entry, made in the values that are written in the file."""

    def __init__(self, file: MixtureFile, position: int, field: str, wanted: Any) -> None:
        self._file, self._field, self._wanted = file, field, wanted
        self._now = episode_fields(file.config, position)[field]
        name, origin = file.names[position], file.origins[position]
        written_edits = file.fields.get("edits") or {}
        key = next((key for key in written_edits if str(key).strip() == name), name)
        self._edits_steps = [*file.keys, "edits", key]
        self._in_edits = (written_edits.get(key) or {}).get(field)
        self._entry_steps: list[Any] = [*file.keys, "datasets", origin]
        defaults = file.fields.get("defaults") or {}
        self._default = None if file.config.datasets[position].is_vqa else defaults.get(field)
        self._in_entry = file.fields["datasets"][origin].get(field, self._default)

        nodes, depth = file.text.nodes_to([*self._entry_steps, field]), len(self._entry_steps)
        is_written_here = len(nodes) > depth and nodes[depth].is_mapping
        is_shared = file.is_pattern(position) or any(node.is_repeated for node in nodes)
        self._has_entry = is_written_here and not is_shared
        self._inherits = self._default is not None or (
            is_written_here and not {"<<", "$ref"}.isdisjoint(nodes[depth].pairs)
        )

    def applied_to(self, values: Any) -> Any:
        if self._field == "val_episodes":
            is_in_entry = self._has_entry and self._in_edits is None
            steps = self._entry_steps if is_in_entry else self._edits_steps
            return _with(values, [*steps, self._field], self._wanted)
        if isinstance(self._wanted, list):
            return self._with_list(values)
        return self._with_map(values)

    def _with_list(self, values: Any) -> Any:
        now = set(self._now)
        removed = now.difference(self._wanted)
        added = [episode for episode in self._wanted if episode not in now]
        in_entry, in_edits = (
            [episode for episode in written or () if _episode_id(episode) not in removed]
            for written in (self._in_entry, self._in_edits)
        )
        (in_entry if self._has_entry else in_edits).extend(added)
        if self._has_entry and in_entry != (self._in_entry or []):
            # An entry's list replaces an inherited one, so even an empty one may be needed.
            value = in_entry if in_entry or self._inherits else None
            values = _with(values, [*self._entry_steps, self._field], value)
        if in_edits != (self._in_edits or []):
            values = _with(values, [*self._edits_steps, self._field], in_edits or None)
        return values

    def _with_map(self, values: Any) -> Any:
        in_entry, in_edits = (
            {_episode_id(key): (key, value) for key, value in (written or {}).items()}
            for written in (self._in_entry, self._in_edits)
        )
        defaults = {_episode_id(key): value for key, value in (self._default or {}).items()}
        for episode in self._now | self._wanted:
            value = self._wanted.get(episode)
            if value == self._now.get(episode):
                continue
            goes_to_edits = episode in in_edits or not self._has_entry
            if goes_to_edits:
                key = in_edits.get(episode, (episode,))[0]
                values = _with(values, [*self._edits_steps, self._field, key], value)
            if self._has_entry and (value is None or not goes_to_edits):
                key, was = in_entry.get(episode, (episode, None))
                if isinstance(value, dict) and self._inherits:
                    # Objects merge, so an end that is only inherited has to be switched off.
                    value = dict.fromkeys((was or {}) | defaults.get(episode, {})) | value
                values = _with(values, [*self._entry_steps, self._field, key], value)
        return values


def _with(values: Any, steps: Sequence[Any], value: Any) -> Any:
    """A copy of `values` with `value` under `steps`. None removes it, and any object left empty."""
    step, *rest = steps
    if isinstance(values, list):
        return [*values[:step], _with(values[step], rest, value), *values[step + 1 :]]
    changed = dict(values or {})
    if rest:
        value = _with(changed.get(step), rest, value) or None
    if value is None:
        changed.pop(step, None)
    else:
        changed[step] = value
    return changed


def _require_only(changes: Mapping[int, Json], file: MixtureFile, edited: MixtureFile) -> None:
    """Raise unless the `edited` file means the same as `file`, apart from all of the `changes`."""
    before, after = file.config, edited.config
    if edited.names != file.names or dict(after, datasets=None) != dict(before, datasets=None):
        raise UnsafeEditError("that would change more than the dataset's entry.")
    ignored = dict.fromkeys(_FIELDS)
    for position, name in enumerate(file.names):
        wanted = episode_fields(before, position) | changes.get(position, {})
        for field, value in episode_fields(after, position).items():
            if _unordered(value) != _unordered(wanted[field]):
                raise UnsafeEditError(
                    f"{name} gets its {field} from a place that others share: a pattern, an "
                    "anchor, the defaults, a recipe or an included file."
                )
        if dict(after.datasets[position]) | ignored != dict(before.datasets[position]) | ignored:
            raise UnsafeEditError(f"that would change other fields of {name}.")


def _unordered(value: Any) -> Any:
    return set(value) if isinstance(value, list) else value
