"""What a dataset holds, kept in the cache so that its files are scanned once per change."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from robomix import atomic
from robomix.cachedir import cache_dir, writing_cache
from robomix.sources.info import Info

# Raise this when a rule of indexing changes: older indexes are then rebuilt.
_FORMAT = 1


class Oddity(NamedTuple):
    """Something untidy that reading works around."""

    kind: str
    # What was found and what is done about it, as a sentence.
    message: str
    fix: str


class Fault(NamedTuple):
    """Why an episode cannot be read."""

    kind: str
    message: str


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


def cache_folder(root: Path) -> Path:
    """Where the index and the decoded columns of the dataset at `root` are kept."""
    return cache_dir().joinpath("columns", xxhash.xxh3_128_hexdigest(os.fsencode(root)))


def cached_index(root: Path) -> DatasetIndex | None:
    """The stored index, if no file that it was built from has changed, come or gone."""
    try:
        stored = json.loads((cache_folder(root) / "index.json").read_bytes())
        if stored["format"] != _FORMAT or stored["index"]["stamps"] != stamps(root, stored["data"]):
            return None
        return DatasetIndex(**stored["index"] | {"info": Info(**stored["index"]["info"])})
    except (OSError, ValueError, KeyError, TypeError):
        return None


def store_index(root: Path, data_folder: str, index: DatasetIndex) -> None:
    """Keep `index`, and drop the columns decoded from the dataset as it was before."""
    folder = cache_folder(root)
    fields = vars(index) | {"info": vars(index.info)}
    stored = {"format": _FORMAT, "root": str(root), "data": data_folder, "index": fields}
    with writing_cache():
        for outdated in folder.glob("*.frames"):
            outdated.unlink(missing_ok=True)
        atomic.write_text(folder / "index.json", json.dumps(stored, separators=(",", ":")))


def stamps(root: Path, data_folder: str) -> dict[str, list[int]]:
    """Relative path to `stamp`, for the metadata and the parquet files."""
    base = f"{root}/"
    return dict(sorted([*_walk(base, "meta", 0), *_walk(base, data_folder, 0)]))


def stamp(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns]


def _walk(base: str, folder: str, depth: int) -> Iterator[tuple[str, list[int]]]:
    try:
        with os.scandir(base + folder) as scan:
            items = [item for item in scan if not item.name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return
    for item in items:
        # The depth limit ends a loop of links.
        if item.is_dir() and depth < 8:
            yield from _walk(base, f"{folder}/{item.name}", depth + 1)
        elif item.name.endswith((".parquet", ".json", ".jsonl")) and item.is_file():
            yield f"{folder}/{item.name}", stamp(item.stat())
