"""Decode an entry's columns from parquet into one flat file, which `frames` then maps."""

import json
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from robomix.errors import DataError
from robomix.sources.frames import TRAILER_SIZE, Frames
from robomix.sources.lerobot.parquet import equal_spans
from robomix.sources.lerobot.rows import Block, read_blocks
from robomix.storage import atomic, writing_cache


def decode(frames: Frames, path: Path) -> None:
    """Write the arrays of `frames.layout`, then a JSON trailer, then that trailer's length.

    A value that is not finite stops the work, so a file that exists holds none.
    """
    roles, texts = frames.roles, _Texts(frames)
    vectors = {"actions": roles.actions, "state": roles.state}
    worded = {role: name for role in ("prompt", "response") if (name := getattr(roles, role))}
    columns = [column.name for vector in vectors.values() for column in vector.columns]
    with writing_cache(), atomic.new_file(path) as scratch, scratch.open("w+b") as file:
        for block in read_blocks(frames.dataset, frames.episodes, [*columns, *worded.values()]):
            arrays = {role: _finite(block, role, block.vector(v)) for role, v in vectors.items()}
            arrays |= {role: texts.codes(block, name) for role, name in worded.items()}
            for role, values in arrays.items():
                file.seek(frames.layout[role].offset + block.row * frames.layout[role].row_bytes)
                file.write(values.data)
        digests = {role: _digest(file, frames, role) for role in frames.layout}
        trailer = json.dumps({"digests": digests, **texts.summary()}).encode()
        file.seek(frames.data_bytes)
        file.write(trailer + len(trailer).to_bytes(TRAILER_SIZE, "little"))


def _finite(block: Block, role: str, values: NDArray[Any]) -> NDArray[Any]:
    if not np.isfinite(values).all():
        row, dim = np.argwhere(~np.isfinite(values))[0]
        value = "NaN" if np.isnan(values[row, dim]) else "infinite"
        raise DataError(
            f"{block.place(row)}: {role} dimension {dim} is {value}. List the episode under "
            "excluded_episodes; `robomix check --write` does that for every such episode."
        )
    return values


def _digest(file: BinaryIO, frames: Frames, role: str) -> str:
    digest, left = xxhash.xxh3_128(), frames.rows * frames.layout[role].row_bytes
    file.seek(frames.layout[role].offset)
    while left and (piece := file.read(min(left, 1 << 20))):
        digest.update(piece)
        left -= len(piece)
    return digest.hexdigest()


class _Texts:
    """Numbers each distinct prompt and response, whether stored as text or as a task id."""

    def __init__(self, frames: Frames) -> None:
        self._tasks = dict(frames.dataset.index.tasks)
        self._kinds = frames.dataset.index.columns
        self._codes: dict[str, int] = {}
        self._unknown: dict[str, str] = {}

    def codes(self, block: Block, name: str) -> NDArray[np.int32]:
        """`(rows,)` numbers into `summary()["texts"]`; -1 for a task id that is not listed."""
        if self._kinds[name][0] == "text":
            cells = block.column(name).to_pylist()
            texts = [cell[0] if isinstance(cell, list) and cell else cell for cell in cells]
            return np.array([self._code(str(text or "")) for text in texts], np.int32)
        # Task ids come in long runs, so only the first of each is looked up.
        ids = block.matrix(name, 1)[:, 0]
        codes = np.empty(len(ids), np.int32)
        for first, end in equal_spans(ids):
            codes[first:end] = self._task_code(block, name, ids.item(first), first)
        return codes

    def summary(self) -> dict[str, Any]:
        return {"texts": list(self._codes), "unknown_tasks": self._unknown}

    def _task_code(self, block: Block, name: str, task: float, row: int) -> int:
        if task in self._tasks:
            return self._code(self._tasks[task])
        self._unknown.setdefault(f"{name} {task:g}", block.place(row))
        return -1

    def _code(self, text: str) -> int:
        return self._codes.setdefault(text, len(self._codes))
