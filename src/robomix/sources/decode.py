"""Decode an entry's columns from parquet into one flat file, which `frames` then maps."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from robomix import atomic
from robomix.cachedir import writing_cache
from robomix.errors import DataError
from robomix.sources.frames import TRAILER_SIZE, Frames
from robomix.sources.rows import Block, read_blocks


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
        self._codes: dict[str, int] = {}
        self._unknown: dict[str, str] = {}

    def codes(self, block: Block, name: str) -> NDArray[np.int32]:
        """`(rows,)` numbers into `summary()["texts"]`; -1 for a task id that is not listed."""
        column = block.column(name)
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_list(column.type) or pa.types.is_fixed_size_list(column.type):
            column = column.flatten() if len(column.flatten()) == len(column) else column
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            return np.array([self._code(text or "") for text in column.to_pylist()], np.int32)
        # Task ids come in long runs, so only the first of each is looked up.
        ids = block.matrix(name, 1)[:, 0]
        firsts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
        codes = self._task_codes(block, name, ids[firsts].tolist(), firsts)
        return np.repeat(np.array(codes, np.int32), np.diff(firsts, append=len(ids)))

    def summary(self) -> dict[str, Any]:
        return {"texts": list(self._codes), "unknown_tasks": self._unknown}

    def _task_codes(
        self, block: Block, name: str, ids: Sequence[float], rows: NDArray[np.intp]
    ) -> list[int]:
        for task, row in zip(ids, rows, strict=True):
            if task not in self._tasks and f"{name} {task:g}" not in self._unknown:
                self._unknown[f"{name} {task:g}"] = block.place(row)
        return [self._code(self._tasks[task]) if task in self._tasks else -1 for task in ids]

    def _code(self, text: str) -> int:
        return self._codes.setdefault(text, len(self._codes))
