"""Reading one episode's stored columns, and keeping the most recent ones in memory."""

from typing import Any

from numpy.typing import NDArray

from robomix.base.errors import DataError, naming
from robomix.sources import ColumnReader, FaultyEpisodeError
from robomix.storage import bounded_cache
from robomix.tools.explore.player.episode import Episode

_CACHED_BYTES = 256 * 2**20


@bounded_cache(
    _CACHED_BYTES,
    lambda cells: cells.nbytes + 1000,
    key=lambda episode, name: (episode.source.identity, episode.number, episode.frames, name),
)
def stored_column(episode: Episode, name: str) -> NDArray[Any]:
    """Return a column's `(frames, width)` numbers or `(frames,)` texts, including any NaN.

    The name "task" gives the dataset's prompts, wherever it stores them.
    """
    reader = ColumnReader(episode.source, [episode.number])
    read = reader.given if name == "task" else reader.stored
    with naming(episode.entry.name):
        try:
            return read(episode.number, name)
        except FaultyEpisodeError as error:
            raise DataError(str(error), kind=error.fault.kind, episode=episode.number) from None
