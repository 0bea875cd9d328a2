"""The numbers and texts of the merged dataset: exact statistics, one list of tasks, the rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robomix import progress
from robomix.engine import Engine
from robomix.merging.members import COLUMNS, Member
from robomix.mixture import Mixture, RobotEntry
from robomix.sources.lerobot import writer
from robomix.stats import compute_statistics
from robomix.storage import Json
from robomix.transforms import ROLES

# Values that never repeat take a third more than their bytes, for parquet numbers them too.
_GROWTH = 4 / 3
# The bookkeeping columns; and the metadata of one episode, and of one file.
_BYTES_PER_ROW = 20
_BYTES_PER_EPISODE, _BYTES_PER_FILE = 4000, 3000
_FILES_PER_TASK = 500


class Tables(NamedTuple):
    """What the metadata says of the parquet files."""

    episodes: list[writer.Written]
    tasks: list[str]
    features: Json
    stats: writer.Stats


@dataclass(frozen=True)
class Schema:
    """The columns that all members are written with."""

    # By role, for those that have any dimension.
    dtypes: Mapping[str, str]
    has_responses: bool
    row_bytes: int

    @classmethod
    def of(cls, members: Sequence[Member]) -> "Schema":
        widths = members[0].entry.widths
        dtypes = {role: max(m.dtype(role) for m in members) for role in ROLES if widths[role]}
        size = sum(widths[role] * np.dtype(dtype).itemsize for role, dtype in dtypes.items())
        return cls(
            dtypes,
            any(m.entry.roles.response for m in members),
            round(size * _GROWTH) + _BYTES_PER_ROW,
        )

    def bytes_of(self, member: Member, recording: writer.Recording) -> int:
        """About what its rows and their metadata take."""
        each = _BYTES_PER_EPISODE + _BYTES_PER_FILE * (not recording.shares_files)
        return member.frames * self.row_bytes + len(member.lengths) * each


class _Task(NamedTuple):
    """Consecutive episodes of one member: one file, or a file for each."""

    entry: RobotEntry
    # Their places among the member's episodes.
    slots: range
    # The numbers in the merged dataset of the member's first episode and first row.
    episode: int
    row: int
    task_ids: Mapping[str, int]


def write_tables(
    root: Path, members: Sequence[Member], recording: writer.Recording, engine: Engine
) -> Tables:
    """Write `data/` under `root`. The statistics are those of all written frames."""
    schema = Schema.of(members)
    with _converted(members, engine) as mixture:
        [summaries] = compute_statistics(mixture, engine).heads.values()
        prompts = list(engine.map(_prompts, mixture.robots))
        joined = list(dict.fromkeys(prompt for own in prompts for prompt in own))
        ids = {prompt: number for number, prompt in enumerate(joined)}
        own_ids = [{prompt: ids[prompt] for prompt in own} for own in prompts]
        tasks = list(enumerate(_tasks(mixture.robots, own_ids, schema, recording)))
        written = engine.map(partial(_write, root, recording, schema), tasks)
        episodes = [e for own in progress.track(written, "Writing rows", len(tasks)) for e in own]
    held_out = (flag for member in members for flag in member.entry.held_out.tolist())
    episodes = [e._replace(more=e.more | {"held_out": next(held_out)}) for e in episodes]
    stats: writer.Stats = {
        COLUMNS[role]: {**summaries[role].arrays, "count": [summaries[role].count]}
        for role in schema.dtypes
    }
    features = writer.column_features(pq.read_schema(root / recording.data_path(0)), recording)
    return Tables(episodes, joined, features, stats)


@contextmanager
def _converted(members: Sequence[Member], engine: Engine) -> Iterator[Mixture]:
    """The members as a mixture of one head that holds nothing out."""
    tags = {"robot_type": "merged", "control_mode": "merged"}
    datasets = [
        {"source": member, "name": member.name, **tags}
        | {"data_features_name_mapping": {"response": "response"}}
        for member in members
    ]
    mixture = Mixture.open({"datasets": datasets, "val_split_ratio": 0}, engine=engine)
    try:
        yield mixture
    finally:
        # Nothing else would read these decoded columns, or ever remove them.
        for entry in mixture.robots:
            with suppress(OSError):
                entry.columns.path.unlink()
                entry.columns.path.parent.rmdir()


def _rows(entry: RobotEntry, slot: int) -> NDArray[np.int64]:
    return entry.whole.first_rows[slot] + np.arange(entry.whole.lengths[slot])


def _prompts(entry: RobotEntry) -> list[str]:
    """The engine's task: each prompt once, in the order of first use."""
    tasks: dict[str, None] = {}
    for slot in range(len(entry.whole.episodes)):
        tasks |= dict.fromkeys(entry.prompts(_rows(entry, slot)))
    return list(tasks)


def _tasks(
    entries: Sequence[RobotEntry],
    task_ids: Sequence[Mapping[str, int]],
    schema: Schema,
    recording: writer.Recording,
) -> Iterator[_Task]:
    most = writer.DATA_FILE_MB * 2**20 // schema.row_bytes
    episode = row = 0
    for entry, ids in zip(entries, task_ids, strict=True):
        ends, first = np.cumsum(entry.whole.lengths), 0
        while first < len(ends):
            stop = int(ends.searchsorted(entry.whole.first_rows[first] + most, side="right"))
            stop = stop if recording.shares_files else min(stop, first + _FILES_PER_TASK)
            yield _Task(entry, range(first, first := max(stop, first + 1)), episode, row, ids)
        episode, row = episode + len(ends), row + entry.whole.frames


def _write(
    root: Path, recording: writer.Recording, schema: Schema, numbered: tuple[int, _Task]
) -> list[writer.Written]:
    """The engine's task. One episode at a time is in memory, and becomes a row group."""
    (number, task), written = numbered, []

    def tables(file: int, slots: Sequence[int]) -> Iterator[pa.Table]:
        for slot in slots:
            table, described = _episode(task, slot, schema, recording.fps, file)
            written.append(described)
            yield table

    files: Mapping[int, Sequence[int]] = {number: task.slots}
    if not recording.shares_files:
        files = {task.episode + slot: [slot] for slot in task.slots}
    for file, slots in files.items():
        writer.write_rows(root / recording.data_path(file), tables(file, slots))
    return written


def _episode(
    task: _Task, slot: int, schema: Schema, fps: float, file: int
) -> tuple[pa.Table, writer.Written]:
    entry, rows = task.entry, _rows(task.entry, slot)
    vectors = {COLUMNS[r]: entry.values(r)[rows].astype(kind) for r, kind in schema.dtypes.items()}
    origin = {"source": entry.name, "source_episode": int(entry.whole.episodes[slot])}
    # LeRobot takes a feature of one number for a plain column, not for one of lists.
    columns = {name: v[:, 0] if v.shape[1] == 1 else v for name, v in vectors.items()}
    columns |= {name: np.full(len(rows), value) for name, value in origin.items()}
    if schema.has_responses:
        columns["response"] = np.array(entry.responses(rows), object)
    prompts = entry.prompts(rows)
    ids = [task.task_ids[prompt] for prompt in prompts]
    table = writer.episode_table(columns, task.episode + slot, task.row + rows[0], ids, fps)
    tasks, stats = list(dict.fromkeys(prompts)), writer.column_stats([vectors])
    return table, writer.Written(len(rows), tasks, file, stats, more=origin)
