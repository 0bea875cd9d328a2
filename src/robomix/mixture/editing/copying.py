"""A changed copy of a YAML mixture file, which keeps the original's comments and short forms."""

from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from robomix.mixture.config import SCHEMA_KEY, DatasetEdits, EntryConfig
from robomix.mixture.editing.mixture_file import MixtureFile
from robomix.mixture.editing.moving import absolute_path, with_absolute_paths
from robomix.mixture.editing.patching import Rearranged
from robomix.mixture.editing.placing import with_episode_fields
from robomix.storage import Json


def changed_copy(
    file: MixtureFile, path: Path, entries: Mapping[int, Json], settings: Json
) -> MixtureFile:
    """Return the file as it would be written to `path`, with some changes.

    Includes are resolved, paths are made absolute, and a pattern is written out if its matches come
    to differ.

    Args:
        entries: the entries to keep, by their position in `file.config`, ascending. Each has the
            new values of its changed fields, where None removes a field.
        settings: new values for the mixture's other fields. `weights` and `stages` must be given
            if the mixture has them, with one weight for each of `entries`.

    Raises:
        ConfigError: if the copy cannot be made by changing the file's text.
    """
    copy = file.with_values(_Copy(file, entries, settings).values(), path)
    changes = {
        position: {key: value for key, value in fields.items() if key in DatasetEdits.model_fields}
        for position, fields in enumerate(entries.values())
    }
    return with_episode_fields(copy, changes) if any(changes.values()) else copy


class _Copy:
    """The values of the copy, apart from the fields that `with_episode_fields` writes."""

    def __init__(self, file: MixtureFile, entries: Mapping[int, Json], settings: Json) -> None:
        self._file = file
        self._entries, self._settings = entries, dict(settings)
        self._fields = with_absolute_paths(file.fields)
        self._slots = {position: slot for slot, position in enumerate(entries)}
        # For each item of the new `datasets`, the position of its first entry.
        self._items: list[int] = []
        self._written_out: set[int] = set()
        for origin, group in groupby(entries, file.origins.__getitem__):
            positions = list(group)
            if file.is_pattern(positions[0]) and self._differ(origin, positions):
                self._written_out.update(positions)
                self._items += positions
            else:
                self._items.append(positions[0])

    def values(self) -> Json:
        file, fields, settings = self._file, self._fields, self._settings
        datasets = [self._item(position) for position in self._items]
        if isinstance(weights := settings.get("weights"), list):
            settings["weights"] = self._per_item(weights)
            if fields.get("weights") is None and file.config.weights is not None:
                # This file gives its weights in the entries.
                pairs = zip(self._items, datasets, settings.pop("weights"), strict=True)
                for position, item, weight in pairs:
                    if weight != file.config.weights[position]:  # type: ignore[index]
                        item["weight"] = weight
        if settings.get("stages"):
            settings["stages"] = [
                stage | {"weights": self._per_item(stage["weights"])}
                for stage in settings["stages"]
            ]
        values: Json = fields | settings | {"datasets": self._rearranged(datasets)}
        if edits := values.get("edits"):
            names = {file.names[position] for position in self._entries}
            values["edits"] = {key: edit for key, edit in edits.items() if str(key) in names}
        if SCHEMA_KEY in file.values:
            values = {SCHEMA_KEY: file.values[SCHEMA_KEY]} | values
        return values

    def _differ(self, origin: int, positions: list[int]) -> bool:
        """Whether the kept matches of a pattern can no longer be written as that pattern."""
        stages = self._settings.get("stages") or ()
        lists = [self._settings.get("weights"), *(stage["weights"] for stage in stages)]
        return (
            len(positions) < self._file.origins.count(origin)
            or any(self._entries[position] for position in positions)
            or any(
                len({weights[self._slots[position]] for position in positions}) > 1
                for weights in lists
                if isinstance(weights, list)
            )
        )

    def _item(self, position: int) -> Json:
        item = dict(self._fields["datasets"][self._file.origins[position]])
        if position in self._written_out:
            root = self._file.config.datasets[position].root
            assert root is not None
            item["root"] = absolute_path(root)
            if base := self._fields.get("root"):
                item["root"] = item["root"].removeprefix(base.rstrip("/") + "/")
        for field, value in self._entries[position].items():
            if field in DatasetEdits.model_fields:
                continue
            if value is not None:
                item[field] = value
            elif field in (self._fields.get("defaults") or ()) or "recipe" in item:
                item[field] = EntryConfig.model_fields[field].default
            else:
                item.pop(field, None)
        return item

    def _per_item(self, weights: Any) -> Any:
        if not isinstance(weights, list):
            return weights
        return self._rearranged([weights[self._slots[position]] for position in self._items])

    def _rearranged(self, items: list[Any]) -> Rearranged:
        return Rearranged(items, (self._file.origins[position] for position in self._items))
