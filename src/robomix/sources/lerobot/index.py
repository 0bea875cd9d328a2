"""What a dataset holds, kept in the cache so that its files are scanned once per change."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from robomix.sources.lerobot.metadata import Info
from robomix.sources.source import cache_folder
from robomix.storage import atomic, stamp, writing_cache

# Raise this when a rule of indexing changes: older indexes are then rebuilt.
_FORMAT = 2


@dataclass(frozen=True)
class DatasetIndex:
    """The rows' account of a dataset. Only lists and dicts, as it lives in JSON."""

    info: Info
    # Parquet file to its [size, modification time], for all under meta/ and the data folder.
    stamps: dict[str, list[int]]
    # The readable episodes in order of id, their frame counts, and their [file, row, count] runs.
    episodes: list[int]
    lengths: list[int]
    segments: list[list[list[Any]]]
    # Readable episodes that the metadata does not list. They are used only when named.
    unlisted: list[int]
    # [episode, kind, message] for each listed episode that cannot be read.
    faults: list[list[Any]]
    # [kind, message, fix] each.
    oddities: list[list[str]]
    # Column to [kind, width]; see `parquet.column_kinds`.
    columns: dict[str, list[Any]]
    # [task_index, text] each, and per readable episode the task that the listing gives it.
    tasks: list[list[Any]]
    episode_tasks: list[str | None]
    # Camera to each readable episode's [chunk, file, from, to seconds], for shared video files.
    videos: dict[str, list[list[Any] | None]]

    @cached_property
    def slots(self) -> dict[int, int]:
        """The place of each readable episode in the lists."""
        return {episode: slot for slot, episode in enumerate(self.episodes)}


def cached_index(root: Path) -> DatasetIndex | None:
    """The stored index, if no file that it was built from has changed, come or gone."""
    try:
        with open(f"{cache_folder(str(root))}/index.json", "rb", buffering=0) as file:  # noqa: PTH123
            stored = json.loads(file.read().decode())
        if stored["format"] != _FORMAT or stored["index"]["stamps"] != stamps(root, stored["data"]):
            return None
        return DatasetIndex(**stored["index"] | {"info": Info(**stored["index"]["info"])})
    except (OSError, ValueError, KeyError, TypeError):
        return None


def store_index(root: Path, data_folder: str, index: DatasetIndex) -> None:
    """Keep `index` for `cached_index` to find."""
    fields = {field: getattr(index, field) for field in index.__dataclass_fields__}
    fields["info"] = vars(index.info)
    stored = {"format": _FORMAT, "root": str(root), "data": data_folder, "index": fields}
    with writing_cache():
        path = Path(cache_folder(str(root)), "index.json")
        atomic.write_text(path, json.dumps(stored, separators=(",", ":")))


def stamps(root: Path, data_folder: str) -> dict[str, list[int]]:
    """Relative path to `stamp`, for the metadata and the parquet files."""
    found: dict[str, list[int]] = {}
    for folder in ("meta", data_folder):
        _walk(f"{root}/", folder, found)
    return found


def _walk(base: str, folder: str, found: dict[str, list[int]]) -> None:
    try:
        items = list(os.scandir(base + folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    for item in items:
        name = item.name
        if name.startswith("."):
            continue
        if name.endswith((".parquet", ".json", ".jsonl")) and item.is_file():
            found[f"{folder}/{name}"] = list(stamp(item))
        # The depth limit ends a loop of links.
        elif item.is_dir() and folder.count("/") < 8:
            _walk(base, f"{folder}/{name}", found)
