"""Read chosen episodes' columns from parquet, in blocks of bounded size."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robomix.errors import DataError
from robomix.sources.lerobot.dataset import Dataset
from robomix.sources.lerobot.index import stamp
from robomix.sources.lerobot.parquet import RaggedError, open_parquet, to_matrix
from robomix.sources.roles import Vector

_BLOCK_ROWS = 1 << 16


@dataclass(order=True)
class _Run:
    """Rows `start` to `stop` of a file, which are the selection's rows from `row` on."""

    start: int
    stop: int
    row: int


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a selection: the chosen episodes laid end to end, from row 0."""

    row: int
    table: pa.RecordBatch
    path: Path
    episodes: Sequence[int]
    # The first row of each episode.
    starts: NDArray[np.int64]

    def place(self, offset: int) -> str:
        """`episode 17, frame 4` for the row `offset` into this block."""
        slot = int(np.searchsorted(self.starts, self.row + offset, side="right")) - 1
        return f"episode {self.episodes[slot]}, frame {self.row + offset - self.starts[slot]}"

    def column(self, name: str) -> pa.Array:
        try:
            return self.table.column(name)
        except KeyError:
            raise DataError(
                f"{self.place(0)}: {self.path} lacks the column {name!r}. "
                "Add it, or list the file's episodes under excluded_episodes."
            ) from None

    def matrix(self, name: str, width: int) -> NDArray[Any]:
        """A numeric column as `(rows, width)`, in its stored type. NaN is left for the caller."""
        try:
            return to_matrix(self.column(name), width)
        except RaggedError as error:
            raise DataError(
                f"{self.place(error.row)}: {name} has {error.found} values where the rest have "
                f"{width}. Mend {self.path}, or list the episode under excluded_episodes."
            ) from None
        except pa.ArrowException:
            raise DataError(
                f"{self.place(0)}: {name} holds no numbers in {self.path}. "
                "Mend it, or list the file's episodes under excluded_episodes."
            ) from None

    def vector(self, vector: Vector) -> NDArray[Any]:
        """`(rows, vector.width)` of `vector.dtype`: its columns joined, its dimensions chosen."""
        parts = [self.matrix(c.name, c.width)[:, c.start : c.stop] for c in vector.columns]
        if len(parts) != 1:
            parts = [np.hstack([np.empty((len(self.table), 0), vector.dtype), *parts])]
        values = parts[0] if vector.keep is None else parts[0][:, list(vector.keep)]
        return np.ascontiguousarray(values, dtype=vector.dtype)


def read_blocks(
    dataset: Dataset, episodes: Sequence[int], columns: Sequence[str]
) -> Iterator[Block]:
    """Yield every row of `episodes` once, in the order of the files, with only these `columns`."""
    starts = np.cumsum([0, *dataset.lengths(episodes)])[:-1]
    for file, runs in _runs_by_file(dataset, episodes).items():
        path = dataset.root / file
        with open_parquet(path) as parquet:
            if stamp(path.stat()) != dataset.index.stamps[file]:
                raise DataError(f"{path} changed after the mixture was opened. Open it again.")
            for row, table in _read_runs(parquet, sorted(runs), list(dict.fromkeys(columns))):
                yield Block(row, table, path, episodes, starts)


def _runs_by_file(dataset: Dataset, episodes: Sequence[int]) -> dict[str, list[_Run]]:
    runs: dict[str, list[_Run]] = defaultdict(list)
    row, last = 0, None
    for episode in episodes:
        for file, start, count in dataset.index.segments[dataset.slot(episode)]:
            if last == (file, start):
                runs[file][-1].stop += count
            else:
                runs[file].append(_Run(start, start + count, row))
            row, last = row + count, (file, start + count)
    return runs


def _read_runs(
    parquet: pq.ParquetFile, runs: list[_Run], columns: list[str]
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield (selection row, rows) for sorted `runs`, from the row groups that they span."""
    metadata = parquet.metadata
    sizes = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
    edges = list(accumulate(sizes, initial=0))
    groups = [
        n for n in range(len(sizes)) if edges[n] < runs[-1].stop and edges[n + 1] > runs[0].start
    ]
    position, pending = edges[groups[0]], runs[::-1]
    for batch in parquet.iter_batches(_BLOCK_ROWS, groups, columns, use_threads=False):
        end = position + len(batch)
        while pending and pending[-1].start < end:
            run = pending[-1]
            start, stop = max(run.start, position), min(run.stop, end)
            yield run.row + start - run.start, batch.slice(start - position, stop - start)
            if run.stop > end:
                break
            pending.pop()
        position = end
