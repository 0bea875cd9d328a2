"""Write a LeRobot dataset (v2.0, v2.1 or v3.0), laid out as LeRobot does.

`write_dataset` takes episodes that are all in memory. It is made of `episode_table`, `write_rows`
and `write_metadata`, with which a dataset of any size is written a file at a time.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from robomix.sources.lerobot import language, metadata
from robomix.storage import Json, atomic

# The sizes at which v3.0 starts a new file.
DATA_FILE_MB, VIDEO_FILE_MB = 100, 200
# The columns that `episode_table` adds.
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_FILES_PER_CHUNK = 1000
_EPISODES_PER_ROW_GROUP = 1000
# LeRobot reads the tasks with pandas, and takes their texts from its index.
_TASKS_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": a, "numpy_type": b, "metadata": None}
        for name, a, b in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}

Stats = Mapping[str, Mapping[str, ArrayLike]]
"""Column or camera to its statistics by name."""


@dataclass(frozen=True)
class Episode:
    # Column to its `(frames, width)` values, such as "action" and "observation.state".
    columns: Mapping[str, NDArray[Any]]
    task: str

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))


@dataclass(frozen=True)
class Recording:
    """The settings that are the same for all episodes of a dataset."""

    fps: float = 30
    robot_type: str | None = None
    version: str = "v3.0"
    # Column to the names of its dimensions.
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # v3.0 only: how many episodes share a parquet file.
    episodes_per_file: int = 1000

    @property
    def shares_files(self) -> bool:
        """Whether episodes share files. If not, each has files that are named with its number."""
        return self.version == "v3.0"

    def data_path(self, file: int) -> str:
        """The relative path of a parquet file. Files are numbered from 0, across chunks."""
        template = metadata.DATA_SHARED if self.shares_files else metadata.DATA_PER_EPISODE
        return template.format(**_fields(file))

    def video_path(self, camera: str, file: int) -> str:
        template = metadata.VIDEO_SHARED if self.shares_files else metadata.VIDEO_PER_EPISODE
        return template.format(**_fields(file), video_key=camera)


class Written(NamedTuple):
    """What the metadata says of an episode whose files are written."""

    length: int
    tasks: Sequence[str]
    # The number of its parquet file.
    file: int
    stats: Stats
    # By camera: the number of its video file, and the seconds that it spans there.
    videos: Mapping[str, tuple[int, float, float]] = {}
    # Further columns of the table of episodes.
    more: Json = {}  # noqa: RUF012


@dataclass(frozen=True)
class Contents:
    """All that `meta/` says, besides the `Recording`."""

    episodes: Sequence[Written]
    tasks: Sequence[str]
    # As `meta/info.json` lists them: see `column_features` and `video_feature`.
    features: Json
    stats: Stats
    control_mode: str = ""
    # Whether to add what LeRobot's own tools need and robomix does not: pandas' index of the tasks,
    # counts and sizes of files, and statistics both by episode and for the whole.
    for_lerobot: bool = False


def write_dataset(root: Path, episodes: Sequence[Episode], recording: Recording) -> None:
    """Write `episodes`, numbered from 0, with their metadata and statistics. There is no video."""
    tasks = list(dict.fromkeys(episode.task for episode in episodes))
    starts = np.cumsum([0, *map(len, episodes)]).tolist()
    tables = [
        episode_table(e.columns, number, starts[number], tasks.index(e.task), recording.fps)
        for number, e in enumerate(episodes)
    ]
    per_file = recording.episodes_per_file if recording.shares_files else 1
    for file, first in enumerate(range(0, len(tables), per_file)):
        table = pa.concat_tables(tables[first : first + per_file])
        write_rows(root / recording.data_path(file), [table])
    # v2.1 stores statistics for each episode, and the other versions for the whole dataset.
    by_episode = recording.version == "v2.1"
    written = []
    for number, episode in enumerate(episodes):
        episode_stats = column_stats([episode.columns]) if by_episode else {}
        written.append(Written(len(episode), [episode.task], number // per_file, episode_stats))
    stats = {} if by_episode else column_stats([episode.columns for episode in episodes])
    features = column_features(tables[0].schema, recording)
    write_metadata(root, recording, Contents(written, tasks, features, stats))


def episode_table(
    columns: Mapping[str, NDArray[Any] | pa.Array],
    number: int,
    start: int,
    tasks: ArrayLike,
    fps: float,
) -> pa.Table:
    """The rows of episode `number`, the first of which is row `start` of the dataset.

    A column is `(frames, width)`, or `(frames,)` for single numbers or texts, or an Arrow array.
    `tasks` is the id of each frame's task, or one id for all.
    """
    frames = np.arange(len(next(iter(columns.values()))))
    cells = {
        name: values
        if isinstance(values, pa.Array) or values.ndim == 1
        else pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        for name, values in columns.items()
    }
    times = (frames / fps).astype(np.float32)
    episode = np.full_like(frames, number)
    bookkeeping = times, frames, episode, start + frames, np.full_like(frames, tasks)
    return pa.table(cells | dict(zip(BOOKKEEPING, bookkeeping, strict=True)))


def write_rows(path: Path, tables: Iterable[pa.Table]) -> None:
    """Write a parquet file from one table or more, of which one at a time is in memory."""
    tables = iter(tables)
    first = next(tables)
    with atomic.new_file(path) as scratch, pq.ParquetWriter(scratch, first.schema) as file:
        for table in chain([first], tables):
            file.write_table(table)


def column_features(schema: pa.Schema, recording: Recording) -> Json:
    """The `features` entries of meta/info.json for the schema of an `episode_table`."""
    features = {}
    for column in schema:
        is_vector = pa.types.is_fixed_size_list(column.type)
        kind = column.type.value_type if is_vector else column.type
        dtype = f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)
        features[column.name] = {
            "dtype": "language" if column.name in language.TYPES else dtype,
            "shape": [column.type.list_size if is_vector else 1],
            "names": list(recording.names.get(column.name, ())) or None,
        }
    return features


def video_feature(size: tuple[int, int], codec: str, pixel_format: str, fps: float) -> Json:
    """The feature of a colour camera whose videos have this height and width."""
    stream = {"height": size[0], "width": size[1], "codec": codec, "pix_fmt": pixel_format}
    stream |= {"is_depth_map": False, "fps": fps, "channels": 3}
    return {
        "dtype": "video",
        "shape": [*size, 3],
        "names": ["height", "width", "channels"],
        "info": {f"video.{key}": value for key, value in stream.items()} | {"has_audio": False},
    }


def column_stats(episodes: Sequence[Mapping[str, NDArray[Any]]]) -> Stats:
    """The min, max, mean, std and count of each vector column over these episodes."""
    stats = {}
    for name in episodes[0] if episodes else ():
        values = np.concatenate([columns[name] for columns in episodes], dtype=np.float64)
        values = values[(np.abs(values) < 1e150).all(axis=1)]
        if not len(values):
            continue
        stats[name] = {
            stat: getattr(values, stat)(axis=0) for stat in ("min", "max", "mean", "std")
        } | {"count": [len(values)]}
    return stats


def write_metadata(root: Path, recording: Recording, contents: Contents) -> None:
    """Write `meta/`. Its `info.json`, which makes the folder a dataset, comes last."""
    meta, episodes = root / "meta", contents.episodes
    tasks = [{"task_index": number, "task": task} for number, task in enumerate(contents.tasks)]
    if recording.shares_files:
        rows = _shared_rows(contents)
        groups = iter(lambda: list(islice(rows, _EPISODES_PER_ROW_GROUP)), [])
        write_rows(meta / "episodes/chunk-000/file-000.parquet", map(pa.Table.from_pylist, groups))
        pandas = {"pandas": json.dumps(_TASKS_AS_INDEX)} if contents.for_lerobot else None
        write_rows(meta / "tasks.parquet", [pa.Table.from_pylist(tasks, metadata=pandas)])
    else:
        _write_lines(meta / "episodes.jsonl", (_row(n, e) for n, e in enumerate(episodes)))
        _write_lines(meta / "tasks.jsonl", tasks)
    if recording.version == "v2.1":
        stats = ({"episode_index": n, "stats": _listed(e.stats)} for n, e in enumerate(episodes))
        _write_lines(meta / "episodes_stats.jsonl", stats)
    if recording.version != "v2.1" or contents.for_lerobot:
        atomic.write_json(meta / "stats.json", _listed(contents.stats))
    atomic.write_json(meta / "info.json", _info(recording, contents))


def _fields(file: int) -> dict[str, int]:
    """A file's number as the path templates of either version ask for it."""
    chunk, file_index = divmod(file, _FILES_PER_CHUNK)
    shared = {"chunk_index": chunk, "file_index": file_index}
    return shared | {"episode_chunk": chunk, "episode_index": file}


def _row(number: int, episode: Written) -> Json:
    row = {"episode_index": number, "tasks": list(episode.tasks), "length": episode.length}
    return row | episode.more


def _shared_rows(contents: Contents) -> Iterator[Json]:
    def pointer(folder: str, file: int) -> Json:
        return {f"{folder}/{key}": _fields(file)[key] for key in ("chunk_index", "file_index")}

    ends = accumulate(episode.length for episode in contents.episodes)
    for number, (episode, end) in enumerate(zip(contents.episodes, ends, strict=True)):
        row = _row(number, episode) | pointer("data", episode.file)
        row |= {"dataset_from_index": end - episode.length, "dataset_to_index": end}
        for camera, (file, *span) in episode.videos.items():
            row |= pointer(f"videos/{camera}", file)
            for side, seconds in zip(("from", "to"), span, strict=True):
                row[f"videos/{camera}/{side}_timestamp"] = seconds
        for name, stats in _listed(episode.stats).items():
            row |= {f"stats/{name}/{stat}": values for stat, values in stats.items()}
        yield row | pointer("meta/episodes", 0)


def _info(recording: Recording, contents: Contents) -> Json:
    count, shared = len(contents.episodes), recording.shares_files
    cameras = sum(feature["dtype"] == "video" for feature in contents.features.values())
    videos = metadata.VIDEO_SHARED if shared else metadata.VIDEO_PER_EPISODE
    more: Json = {"control_mode": contents.control_mode} if contents.control_mode else {}
    if contents.for_lerobot and shared:
        more |= {"data_files_size_in_mb": DATA_FILE_MB, "video_files_size_in_mb": VIDEO_FILE_MB}
    elif contents.for_lerobot:
        more |= {"total_videos": count * cameras, "total_chunks": -(-count // _FILES_PER_CHUNK)}
    return {
        "codebase_version": recording.version,
        "robot_type": recording.robot_type,
        "fps": recording.fps,
        "total_episodes": count,
        "total_frames": sum(episode.length for episode in contents.episodes),
        "total_tasks": len(contents.tasks),
        "chunks_size": _FILES_PER_CHUNK,
        **more,
        "splits": {"train": f"0:{count}"},
        "data_path": metadata.DATA_SHARED if shared else metadata.DATA_PER_EPISODE,
        "video_path": videos if cameras else None,
        "features": contents.features,
    }


def _listed(stats: Stats) -> Json:
    return {
        name: {stat: np.asarray(values).tolist() for stat, values in by_name.items()}
        for name, by_name in stats.items()
    }


def _write_lines(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    with atomic.new_file(path) as scratch, scratch.open("wb") as file:
        file.writelines(json.dumps(record).encode() + b"\n" for record in records)
