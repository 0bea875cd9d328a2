"""Write episodes as a LeRobot dataset (v2.0, v2.1 or v3.0), laid out as LeRobot does."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robomix.sources.lerobot import metadata
from robomix.storage import Json, atomic


@dataclass(frozen=True)
class Episode:
    # Column to its `(frames, width)` values, such as "action" and "observation.state".
    columns: Mapping[str, NDArray[Any]]
    task: str

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))


@dataclass(frozen=True)
class Recording:
    """What is the same for all episodes of a dataset."""

    fps: float = 30
    robot_type: str | None = None
    version: str = "v3.0"
    # Column to the names of its dimensions.
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # v3.0 only: how many episodes share a parquet file.
    episodes_per_file: int = 1000


def write_dataset(root: Path, episodes: Sequence[Episode], recording: Recording) -> None:
    """Write `episodes`, numbered from 0, with their metadata and statistics. There is no video."""
    tasks = list(dict.fromkeys(episode.task for episode in episodes))
    starts = np.cumsum([0, *map(len, episodes)]).tolist()
    tables = [
        _table(episode, number, starts[number], tasks.index(episode.task), recording.fps)
        for number, episode in enumerate(episodes)
    ]
    listed = [
        {"episode_index": number, "tasks": [episode.task], "length": len(episode)}
        for number, episode in enumerate(episodes)
    ]
    task_rows = [{"task_index": number, "task": task} for number, task in enumerate(tasks)]
    if recording.version == "v3.0":
        _write_shared_files(root, tables, listed, starts, recording.episodes_per_file)
        _write_table(root / "meta" / "tasks.parquet", pa.Table.from_pylist(task_rows))
    else:
        for number, table in enumerate(tables):
            path = metadata.DATA_PER_EPISODE.format(
                episode_chunk=number // 1000, episode_index=number
            )
            _write_table(root / path, table)
        _write_lines(root / "meta" / "episodes.jsonl", listed)
        _write_lines(root / "meta" / "tasks.jsonl", task_rows)
    if recording.version == "v2.1":
        stats = [{"episode_index": n, "stats": _stats([e])} for n, e in enumerate(episodes)]
        _write_lines(root / "meta" / "episodes_stats.jsonl", stats)
    else:
        atomic.write_json(root / "meta" / "stats.json", _stats(episodes))
    atomic.write_json(
        root / "meta" / "info.json", _info(episodes, tables[0], len(tasks), recording)
    )


def _table(episode: Episode, number: int, start: int, task: int, fps: float) -> pa.Table:
    frames = np.arange(len(episode))
    vectors = {
        name: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        for name, values in episode.columns.items()
    }
    bookkeeping = {
        "timestamp": (frames / fps).astype(np.float32),
        "frame_index": frames,
        "episode_index": np.full_like(frames, number),
        "index": start + frames,
        "task_index": np.full_like(frames, task),
    }
    return pa.table(vectors | bookkeeping)


def _write_shared_files(
    root: Path, tables: list[pa.Table], listed: list[Json], starts: list[int], each: int
) -> None:
    for file, first in enumerate(range(0, len(tables), each)):
        path = root / metadata.DATA_SHARED.format(chunk_index=0, file_index=file)
        _write_table(path, pa.concat_tables(tables[first : first + each]))
    rows = [
        row
        | {"data/chunk_index": 0, "data/file_index": number // each}
        | {"dataset_from_index": starts[number], "dataset_to_index": starts[number + 1]}
        | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        for number, row in enumerate(listed)
    ]
    _write_table(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(rows))


def _info(episodes: Sequence[Episode], table: pa.Table, tasks: int, recording: Recording) -> Json:
    features = {}
    for name in table.column_names:
        values = episodes[0].columns.get(name)
        values = table[name].to_numpy()[:, None] if values is None else values
        names = list(recording.names.get(name, ())) or None
        features[name] = {"dtype": str(values.dtype), "shape": [values.shape[1]], "names": names}
    shared = recording.version == "v3.0"
    return {
        "codebase_version": recording.version,
        "robot_type": recording.robot_type,
        "fps": recording.fps,
        "total_episodes": len(episodes),
        "total_frames": sum(map(len, episodes)),
        "total_tasks": tasks,
        "chunks_size": 1000,
        "splits": {"train": f"0:{len(episodes)}"},
        "data_path": metadata.DATA_SHARED if shared else metadata.DATA_PER_EPISODE,
        "video_path": None,
        "features": features,
    }


def _stats(episodes: Sequence[Episode]) -> Json:
    """The figures that other tools expect to find stored. robomix never reads them."""
    stats = {}
    for name in episodes[0].columns:
        values = np.concatenate([episode.columns[name] for episode in episodes], dtype=np.float64)
        values = values[(np.abs(values) < 1e150).all(axis=1)]
        if not len(values):
            continue
        stats[name] = {
            stat: getattr(values, stat)(axis=0).tolist() for stat in ("min", "max", "mean", "std")
        } | {"count": [len(values)]}
    return stats


def _write_table(path: Path, table: pa.Table) -> None:
    with atomic.new_file(path) as scratch:
        pq.write_table(table, scratch)


def _write_lines(path: Path, records: Sequence[Mapping[str, Any]]) -> None:
    atomic.write_text(path, "".join(json.dumps(record) + "\n" for record in records))
