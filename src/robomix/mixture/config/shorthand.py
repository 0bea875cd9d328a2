"""Short ways to write many entries: `defaults`, one `root`, a `weight` on each, patterns, and the
`edits` of their matches.

They are expanded when a mixture is loaded, so other code and stored files see only the long form.
"""

import os
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from robomix.base import limits
from robomix.base.errors import ConfigError, listing, nearest
from robomix.mixture.config.document import WrittenPath, merged, written_path
from robomix.mixture.config.names import entry_names
from robomix.mixture.config.schema import CAMERA_ROLE, DatasetEdits, EntryConfig, MixtureConfig
from robomix.mixture.config.section import Section

_Config = TypeVar("_Config", bound=Section)

_MAPPING = "data_features_name_mapping"
NAME_ONE_DATASET = ("name", "repo_id", "root", "vqa", "dataset", "source")
# The defaults that VQA entries take. The other fields are about a robot's columns and episodes.
_FOR_VQA_TOO = (
    "weight",
    "weight_factor",
    "val_split_ratio",
    "image_transforms",
    "accept",
    "conventions",
)


def with_defaults(data: dict[str, Any], label: str) -> dict[str, Any]:
    """The unchecked mixture `data`, with its `defaults` merged under each entry."""
    defaults, entries = data.get("defaults"), data.get("datasets")
    if not isinstance(defaults, dict) or not isinstance(entries, list):
        return data
    allowed = [key for key in EntryConfig.model_fields if key not in NAME_ONE_DATASET]
    for key in defaults:
        if key in NAME_ONE_DATASET:
            raise ConfigError(f"{label}: defaults: {key} names one dataset. Move it to an entry.")
        if key not in allowed:
            hint = nearest(str(key)[:80], allowed)
            raise ConfigError(f"{label}: defaults: unknown key {key!r:.80}. {hint}")
    if is_too_large(defaults, len(entries)):
        raise ConfigError(
            f"{label}: under {len(entries):,} entries, defaults come to more than the limit of "
            f"{limits.EXPANDED_VALUES:,} values. Move long lists to the entries that need them."
        )
    return data | {
        "datasets": [
            merged(_defaults_for(e, defaults), e) if isinstance(e, dict) else e for e in entries
        ]
    }


def under_root(data: dict[str, Any], label: str) -> dict[str, Any]:
    """The unchecked mixture `data`, with its `root` put before each entry's relative root."""
    entries = data.get("datasets")
    if data.get("root") is None or not isinstance(entries, list):
        return data
    try:
        base = written_path(data["root"])
    except ValueError as error:
        raise ConfigError(f"{label}: root: {error}") from None

    def moved(entry: Any) -> Any:
        root = entry.get("root") if isinstance(entry, dict) else None
        if not isinstance(root, str | os.PathLike | WrittenPath):
            return entry
        text = root.text if isinstance(root, WrittenPath) else os.fspath(root)
        if (
            not text.strip()
            or WrittenPath(text).address
            or text.startswith("~")
            or Path(text).is_absolute()
        ):
            return entry
        return entry | {"root": WrittenPath(f"{base.text.rstrip('/')}/{text}", base.folder)}

    others = {key: value for key, value in data.items() if key != "root"}
    return others | {"datasets": list(map(moved, entries))}


def written_out(config: MixtureConfig, label: str) -> MixtureConfig:
    """`config` with an entry for each folder that a root matches, and weights only as a list."""
    return written_out_with_origins(config, label)[0]


def written_out_with_origins(config: MixtureConfig, label: str) -> tuple[MixtureConfig, list[int]]:
    """Return `written_out`, and for each of its entries the index of the item that it came from."""
    config = _with_chunk_size(_with_entry_weights(config, label))
    entries: list[EntryConfig] = []
    origins = []
    for index, entry in enumerate(config.datasets):
        room = limits.ENTRIES + 1 - len(entries)
        matches = _matches(_without(entry, "weight"), room, f"{label}: datasets[{index}]")
        entries += matches
        origins += [index] * len(matches)
        if len(entries) > limits.ENTRIES:
            raise too_many_entries(label)
    if len(config.stages or ()) * len(entries) > limits.EXPANDED_VALUES:
        raise ConfigError(
            f"{label}: over {len(entries):,} entries, the stages come to more than the limit of "
            f"{limits.EXPANDED_VALUES:,} weights. Use fewer stages."
        )
    if config.edits:
        entries = _with_edits(entries, config.edits, label)
    expanded = _without(_without(config, "defaults"), "edits").for_entries(origins)
    return expanded.model_copy(update={"datasets": entries}), origins


def _with_edits(
    entries: list[EntryConfig], edits: dict[str, DatasetEdits], label: str
) -> list[EntryConfig]:
    by_name = dict(zip(entry_names(entries), entries, strict=True))
    for name, edit in edits.items():
        if name not in by_name:
            raise ConfigError(
                f"{label}: edits: the mixture has no dataset {name!r:.80}. Correct the name, or "
                f"remove its edits. {nearest(name[:80], list(by_name))}"
            )
        by_name[name] = _edited(by_name[name], edit, f"{label}: edits: {name}")
    return list(by_name.values())


def _edited(entry: EntryConfig, edit: DatasetEdits, place: str) -> EntryConfig:
    given = {field: value for field, value in edit if value is not None}
    rows = [*(edit.excluded_episodes or ()), *(edit.val_episodes or ())]
    has_names = any(isinstance(row, str) for row in rows)
    if entry.is_vqa and (edit.episode_trims or edit.episode_tasks or has_names):
        raise ConfigError(
            f"{place}: VQA rows have no frames, tasks or names. List rows by number under "
            "excluded_episodes or val_episodes."
        )
    update = _added(dict(entry), given)
    if recipe := entry.recipe:
        # A bundle may put another version of the recipe under these fields.
        plain = edit.model_dump(exclude_none=True)
        update["recipe"] = replace(recipe, written=recipe.written | _added(recipe.written, plain))
    return entry.model_copy(update=update)


def _added(fields: dict[str, Any], edits: dict[str, Any]) -> dict[str, Any]:
    """The value of each field of `edits`, once it is added to the same one of `fields`."""
    added = dict(edits)
    for field, value in edits.items():
        if isinstance(value, dict):
            added[field] = (fields.get(field) or {}) | value
        elif field == "excluded_episodes":
            added[field] = [*(fields.get(field) or ()), *value]
    return added


def too_many_entries(label: str) -> ConfigError:
    return ConfigError(f"{label} has more than the limit of {limits.ENTRIES:,} datasets.")


def is_too_large(fields: object, entries: int) -> bool:
    """Whether giving `fields` to this many entries would pass the limit on a file's size."""
    return _size(fields) * entries > limits.EXPANDED_VALUES


def _size(value: object) -> int:
    """How many values `value` contains, counting itself."""
    if isinstance(value, dict):
        return 1 + sum(map(_size, value.values()))
    if isinstance(value, list):
        return 1 + sum(map(_size, value))
    return 1


def _defaults_for(entry: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """The defaults that apply to `entry`. If it chooses cameras in either form, that wins."""
    if entry.get("vqa") is not None or entry.get("dataset") is not None:
        return {key: value for key, value in defaults.items() if key in _FOR_VQA_TOO}
    if _camera_roles(entry):
        defaults = {key: value for key, value in defaults.items() if key != "cameras"}
    return _without_camera_roles(defaults) if entry.get("cameras") is not None else defaults


def without_rival_cameras(recipe: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    """The fields of `recipe`, without its cameras if `entry` chooses any in either form."""
    if entry.get("cameras") is None and not _camera_roles(entry):
        return recipe
    return _without_camera_roles({key: value for key, value in recipe.items() if key != "cameras"})


def _without_camera_roles(fields: dict[str, Any]) -> dict[str, Any]:
    roles = _camera_roles(fields)
    if not roles:
        return fields
    return fields | {_MAPPING: {r: name for r, name in fields[_MAPPING].items() if r not in roles}}


def _camera_roles(fields: dict[str, Any]) -> list[str]:
    mapping = fields.get(_MAPPING)
    return (
        [r for r in mapping if CAMERA_ROLE.fullmatch(str(r))] if isinstance(mapping, dict) else []
    )


def _with_entry_weights(config: MixtureConfig, label: str) -> MixtureConfig:
    """Collect the entries' `weight` fields, if they have any, into the mixture's `weights`."""
    weights = [entry.weight for entry in config.datasets if entry.weight is not None]
    if not weights:
        return config
    if config.weights is not None:
        raise ConfigError(f"{label} has both weights and a weight on entries. Remove either.")
    lacking = [f"datasets[{n}]" for n, e in enumerate(config.datasets) if e.weight is None]
    if lacking:
        raise ConfigError(
            f"{label}: some entries have a weight, but not {listing(lacking)}. "
            'Give each one, or write "defaults": {"weight": 1}.'
        )
    return config.model_copy(update={"weights": weights})


def _with_chunk_size(config: MixtureConfig) -> MixtureConfig:
    """The offsets of the actions give the chunk size, unless the file states one."""
    actions = (config.features or {}).get("actions")
    if not (actions and actions.offsets) or "action_chunk" in config.model_fields_set:
        return config
    return config.model_copy(update={"action_chunk": len(actions.offsets)})


def _matches(entry: EntryConfig, most: int, place: str) -> list[EntryConfig]:
    """One entry per match of the root. A pattern without matches fails later, as a missing root."""
    if entry.root is None or entry.is_vqa or not entry.root.is_pattern():
        return [entry]
    if "**" in entry.root.text:
        raise ConfigError(
            f"{place}: ** would match the folders inside a dataset. Write one * per level."
        )
    roots = sorted(islice(entry.root.matches(), most), key=lambda root: root.text)
    if roots and (entry.name or entry.repo_id):
        raise ConfigError(
            f"{place}: root is a pattern, whose matches are named for their folders. "
            "Remove name and repo_id."
        )
    return [entry.model_copy(update={"root": root}) for root in roots] or [entry]


def _without(config: _Config, field: str) -> _Config:
    """A copy of `config` as if `field` had never been written."""
    if field not in config.model_fields_set:
        return config
    return config.model_construct(config.model_fields_set - {field}, **dict(config) | {field: None})
