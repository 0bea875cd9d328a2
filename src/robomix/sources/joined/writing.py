"""Writing a side table that an entry's `join` reads as it is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.sources.joined.matching import stores_numbers
from robomix.sources.joined.tables import EPISODE_INDEX, FRAME_INDEX
from robomix.sources.source import EpisodeSource, Fault, by_episode

_EPISODES_PER_ROW_GROUP = 256


def write_side_table(
    path: Path,
    source: EpisodeSource,
    episodes: Sequence[int],
    columns: Callable[[int], Mapping[str, NDArray[Any]]],
) -> None:
    """Write a parquet table with one row for each frame of these ascending `episodes`, in order.

    Args:
        path: the file to write.
        source: the dataset, without side tables or transforms. Unreadable episodes get no rows.
        episodes: the episodes to write.
        columns: gives an episode's values, by column, as `(frames,)` arrays.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    def rows(episode: int, frames: NDArray[Any]) -> Any:
        keys = {EPISODE_INDEX: np.full(len(frames), episode, np.int64), FRAME_INDEX: frames}
        return pa.table({**keys, **columns(episode)})

    tables = (rows(*numbered) for numbered in _frame_numbers(source, episodes))
    writer = None
    with ExitStack() as stack:
        while group := list(islice(tables, _EPISODES_PER_ROW_GROUP)):
            writer = writer or stack.enter_context(pq.ParquetWriter(path, group[0].schema))
            writer.write_table(pa.concat_tables(group))


def _frame_numbers(
    source: EpisodeSource, episodes: Sequence[int]
) -> Iterator[tuple[int, NDArray[np.int64]]]:
    """Yield each episode with what a table must call its frames. They need not start at 0."""
    info = source.info
    if not stores_numbers(info, FRAME_INDEX):
        yield from ((episode, np.arange(info.lengths[episode])) for episode in episodes)
        return
    for found in by_episode(source, info, episodes, FRAME_INDEX):
        if not isinstance(found, Fault):
            yield found[0], np.asarray(found[1])[:, 0].astype(np.int64)
