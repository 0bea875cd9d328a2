"""The episode and task tables under `meta/`, as JSON Lines (v2) or parquet (v3).

Whichever is there is read, whatever version the dataset claims, because hybrids are common.
"""

import json
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from robomix.errors import DataError
from robomix.sources.lerobot.info import Info, whole

Record = dict[str, Any]


class Listed(NamedTuple):
    """An episode as the metadata describes it. The rows may say otherwise."""

    length: int | None
    task: str | None
    # v3: the [chunk, file] numbers of its rows, and per camera [chunk, file, from, to seconds].
    data_file: tuple[int, int] | None
    videos: dict[str, list[Any]]


def read_episodes(root: Path, info: Info) -> dict[int, Listed] | None:
    """Episode id to its description, or None if the dataset lists no episodes."""
    tables = sorted((root / "meta" / "episodes").glob("**/[!.]*.parquet"))
    records = _records(tables, root / "meta" / "episodes.jsonl", info, _describes_episode)
    episodes = {}
    for place, record in records:
        episode = _required_id(record, "episode_index", place)
        episodes[episode] = _listed(record, info)
    return episodes or None


def read_tasks(root: Path, info: Info) -> dict[int, str]:
    """`task_index` to its text. The join is by that id, never by row position."""
    table = root / "meta" / "tasks.parquet"
    records = _records(
        [table] if table.is_file() else [], root / "meta" / "tasks.jsonl", info, bool
    )
    tasks: dict[int, str] = {}
    for place, record in records:
        # pandas saves the text as its index, whose column has had several names.
        texts = [
            value for value in (record.get("task"), *record.values()) if isinstance(value, str)
        ]
        number = _required_id(record, "task_index", place)
        if texts and tasks.setdefault(number, texts[0]) != texts[0]:
            raise DataError(f"{place} gives task_index {number} a second text. Remove one.")
    return tasks


def _describes_episode(column: str) -> bool:
    return column in ("episode_index", "length", "tasks") or column.startswith(("data/", "videos/"))


def _records(
    tables: list[Path], lines: Path, info: Info, wanted: Callable[[str], bool]
) -> list[tuple[str, Record]]:
    """Rows with their places. Where both forms exist, the claimed version decides."""
    if lines.is_file() and not (tables and not info.version.lstrip("vV").startswith("2")):
        return _read_lines(lines)
    return [row for path in tables for row in zip(repeat(str(path)), _read_table(path, wanted))]


def _read_lines(path: Path) -> list[tuple[str, Record]]:
    records = []
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise DataError(f"{place} is not a JSON object. Mend or remove that line.")
        records.append((place, record))
    return records


def _read_table(path: Path, wanted: Callable[[str], bool]) -> list[Record]:
    from robomix.sources.lerobot.parquet import open_parquet

    with open_parquet(path) as file:
        columns = [name for name in file.schema_arrow.names if wanted(name)]
        return file.read(columns, use_threads=False).to_pylist()


def _required_id(record: Record, key: str, place: str) -> int:
    number = whole(record.get(key))
    if number is None:
        raise DataError(f"{place} has {key} {record.get(key)!r}. Each row needs a whole number.")
    return number


def _listed(record: Record, info: Info) -> Listed:
    videos = {}
    for key in info.cameras:
        numbers = _file_numbers(record, f"videos/{key}")
        start, end = (record.get(f"videos/{key}/{end}_timestamp") for end in ("from", "to"))
        if numbers and isinstance(start, int | float) and 0 <= start < 1e9:
            videos[key] = [*numbers, start, end if isinstance(end, int | float) else None]
    tasks = record.get("tasks")
    task = tasks[0] if isinstance(tasks, list) and tasks else tasks
    length, data_file = whole(record.get("length")), _file_numbers(record, "data")
    return Listed(length, task if isinstance(task, str) else None, data_file, videos)


def _file_numbers(record: Record, prefix: str) -> tuple[int, int] | None:
    chunk, file = record.get(f"{prefix}/chunk_index"), record.get(f"{prefix}/file_index")
    chunk, file = whole(chunk), whole(file)
    return None if chunk is None or file is None else (chunk, file)
