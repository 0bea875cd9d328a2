"""Read every row once, going on past whatever would stop a fit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from robomix.checks.finding import EXCLUDE, Finding, examples
from robomix.checks.timing import Clock
from robomix.errors import DataError, listing
from robomix.sources.lerobot.dataset import Dataset
from robomix.sources.lerobot.rows import Block, read_blocks
from robomix.sources.roles import Roles

_TIMESTAMP = "timestamp"


@dataclass
class RowFaults:
    """Episode to what is wrong with its rows."""

    unreadable: dict[int, str] = field(default_factory=dict)
    malformed: dict[int, str] = field(default_factory=dict)
    not_finite: dict[int, str] = field(default_factory=dict)
    unknown_tasks: dict[int, str] = field(default_factory=dict)

    @property
    def undecodable(self) -> set[int]:
        return {*self.unreadable, *self.malformed, *self.not_finite}


def check_rows(
    dataset: Dataset, episodes: Sequence[int], roles: Roles
) -> tuple[list[Finding], list[int]]:
    """The findings, and the episodes whose actions and state are all readable and finite."""
    reader = _Reader(dataset, roles)
    by_file = defaultdict(list)
    for episode in episodes:
        by_file[dataset.segments(episode)[0].path].append(episode)
    for group in by_file.values():
        reader.read(group)
    findings = [*_findings(reader.faults), *reader.clock.findings()]
    bad = reader.faults.undecodable
    return findings, [episode for episode in episodes if episode not in bad]


class _Reader:
    def __init__(self, dataset: Dataset, roles: Roles) -> None:
        self.faults = RowFaults()
        self.clock = Clock(dataset.fps)
        self._dataset = dataset
        self._vectors = {"actions": roles.actions, "state": roles.state}
        kinds = {name: kind for name, (kind, _) in dataset.index.columns.items()}
        self._worded = [name for name in (roles.prompt, roles.response) if name]
        self._task_columns = [name for name in self._worded if kinds[name] != "text"]
        self._tasks = {task for task, _ in dataset.index.tasks}
        self._is_timed = kinds.get(_TIMESTAMP) in ("float32", "float64", "integer")

    def read(self, episodes: list[int]) -> None:
        columns = [column.name for vector in self._vectors.values() for column in vector.columns]
        columns += self._worded + [_TIMESTAMP] * self._is_timed
        unread = dict(zip(episodes, self._dataset.lengths(episodes), strict=True))
        try:
            for block in read_blocks(self._dataset, episodes, columns):
                for episode, frame, piece in _split_by_episode(block):
                    self._inspect(episode, frame, piece)
                    unread[episode] -= len(piece.table)
                    if not unread[episode]:
                        self.clock.finish(episode)
        except DataError as error:
            self.faults.unreadable |= {e: str(error) for e, rows in unread.items() if rows}

    def _inspect(self, episode: int, frame: int, piece: Block) -> None:
        try:
            for role, vector in self._vectors.items():
                self._note_not_finite(episode, piece, role, piece.vector(vector))
            for name in self._worded:
                piece.column(name)
            for name in self._task_columns:
                self._note_unknown_tasks(episode, name, piece.matrix(name, 1))
        except DataError as error:
            self.faults.malformed.setdefault(episode, str(error))
        if self._is_timed:
            try:
                times = piece.matrix(_TIMESTAMP, 1)[:, 0]
            except DataError:
                times = np.full(len(piece.table), np.nan)
            self.clock.add(episode, frame, times)

    def _note_not_finite(self, episode: int, piece: Block, role: str, values: np.ndarray) -> None:
        bad = ~np.isfinite(values)
        if bad.any() and episode not in self.faults.not_finite:
            row, dim = np.argwhere(bad)[0]
            value = "NaN" if np.isnan(values[row, dim]) else "infinite"
            others = f" ({bad.sum():,} such values)" if bad.sum() > 1 else ""
            text = f"{piece.place(row)}: {role} dimension {dim} is {value}{others}"
            self.faults.not_finite[episode] = text

    def _note_unknown_tasks(self, episode: int, name: str, ids: np.ndarray) -> None:
        if unknown := [task for task in np.unique(ids).tolist() if task not in self._tasks]:
            numbers = listing((f"{task:.15g}" for task in unknown), most=3)
            self.faults.unknown_tasks.setdefault(episode, f"{name} {numbers} in episode {episode}")


def _split_by_episode(block: Block) -> Iterator[tuple[int, int, Block]]:
    """Yield (episode, first frame, its rows), so that a bad row blames one episode alone."""
    row, end = block.row, block.row + len(block.table)
    while row < end:
        slot = int(np.searchsorted(block.starts, row, side="right")) - 1
        stop = min(end, int(block.starts[slot + 1])) if slot + 1 < len(block.starts) else end
        piece = replace(block, row=row, table=block.table.slice(row - block.row, stop - row))
        yield block.episodes[slot], row - int(block.starts[slot]), piece
        row = stop


def _findings(faults: RowFaults) -> Iterator[Finding]:
    yield from by_message("unreadable_file", faults.unreadable)
    if bad := faults.malformed:
        yield Finding.at(bad, "error", "malformed_rows", bad[min(bad)], EXCLUDE)
    if bad := faults.not_finite:
        yield Finding.at(bad, "error", "not_finite", f"{examples(bad.values())}.", EXCLUDE)
    if bad := faults.unknown_tasks:
        message = f"the task table lacks {examples(bad.values())}."
        yield Finding.at(bad, "error", "unknown_task", message, EXCLUDE)


def by_message(kind: str, messages: dict[int, str]) -> Iterator[Finding]:
    """An error for each distinct message, such as each bad file. Past a few, one for the rest."""
    groups = defaultdict(list)
    for episode, message in sorted(messages.items()):
        groups[message].append(episode)
    items = list(groups.items())
    for message, episodes in items if len(items) <= 4 else items[:3]:
        yield Finding.at(episodes, "error", kind, message, EXCLUDE)
    if len(items) > 4:
        rest = [episode for _, episodes in items[3:] for episode in episodes]
        message = f"{len(items) - 3:,} more files are like this one: {items[3][0]}"
        yield Finding.at(rest, "error", kind, message, EXCLUDE)
