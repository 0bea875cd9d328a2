"""An entry's rows, decoded once into the cache and memory-mapped by every worker and rank."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from robomix.errors import DataError, listing
from robomix.sources.lerobot.dataset import Dataset
from robomix.sources.lerobot.index import cache_folder
from robomix.sources.roles import Roles
from robomix.storage import mapped

# Raise this when the file's layout changes: older files are then no longer found.
_FORMAT = 1
TRAILER_SIZE = 8


class Slab(NamedTuple):
    """Where one `(rows, width)` array lies in the file."""

    offset: int
    dtype: str
    width: int

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * self.width


@dataclass(frozen=True, eq=False)
class Frames:
    """The frames of `episodes` laid end to end. Nothing is read until it is asked for."""

    dataset: Dataset
    episodes: Sequence[int]
    rows: int
    roles: Roles
    _summary: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def array(self, role: str) -> NDArray[Any]:
        """The read-only `(rows, width)` array of "actions" or "state", in the stored precision.

        Index it and let it go: holding it keeps its pages in this process's memory.
        """
        slab = self.layout[role]
        try:
            buffer = mapped(self.path) if self.summary else b""
        except FileNotFoundError:
            self._decode()  # Somebody emptied the cache.
            buffer = mapped(self.path)
        return np.ndarray((self.rows, slab.width), slab.dtype, buffer, slab.offset)

    def texts(self, role: str, rows: NDArray[np.int64]) -> list[str]:
        """The "prompt" or "response" of each row, for a role that has a column."""
        if unknown := self.summary["unknown_tasks"]:
            found = listing((f"{task} ({place})" for task, place in unknown.items()), most=3)
            raise DataError(
                f"the task table under {self.dataset.root / 'meta'} lacks {found}. "
                "Add the tasks, or list those episodes under excluded_episodes."
            )
        texts = self.summary["texts"]
        return [texts[code] for code in self.array(role)[rows, 0].tolist()]

    @property
    def summary(self) -> dict[str, Any]:
        """`digests` of each array's bytes, `texts` and `unknown_tasks`. Decodes if need be."""
        # Python 3.11's cached_property has one lock for all instances: one decode at a time.
        if not self._summary:
            try:
                self._summary.update(self._read_trailer())
            except (OSError, ValueError):
                self._decode()
                self._summary.update(self._read_trailer())
        return self._summary

    @cached_property
    def layout(self) -> dict[str, Slab]:
        roles = self.roles
        shapes = {"actions": roles.actions, "state": roles.state}
        wanted = [(role, vector.dtype, vector.width) for role, vector in shapes.items()]
        wanted += [(role, "int32", 1) for role in ("prompt", "response") if getattr(roles, role)]
        layout, offset = {}, 0
        for role, dtype, width in wanted:
            layout[role] = Slab(offset, dtype, width)
            offset += -(-self.rows * layout[role].row_bytes // 64) * 64
        return layout

    @property
    def data_bytes(self) -> int:
        return max(slab.offset + self.rows * slab.row_bytes for slab in self.layout.values())

    @cached_property
    def path(self) -> Path:
        """Named by all that decides its bytes, so a file that exists is never out of date."""
        index, roles = self.dataset.index, self.roles
        choice = (roles.actions, roles.state, roles.prompt, roles.response)
        key = json.dumps([_FORMAT, index.stamps, list(self.episodes), repr(choice)])
        return cache_folder(self.dataset.root) / f"{xxhash.xxh3_128_hexdigest(key.encode())}.frames"

    def _read_trailer(self) -> dict[str, Any]:
        with self.path.open("rb") as file:
            if os.fstat(file.fileno()).st_size < self.data_bytes + TRAILER_SIZE:
                raise ValueError("cut short")
            file.seek(self.data_bytes)
            tail = file.read()
        if int.from_bytes(tail[-TRAILER_SIZE:], "little") != len(tail) - TRAILER_SIZE:
            raise ValueError("cut short")
        return json.loads(tail[:-TRAILER_SIZE])

    def _decode(self) -> None:
        from robomix.sources.decode import decode

        decode(self, self.path)
