"""LeRobot's language columns, whose cells are lists of messages, read and written as they are."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from robomix.sources.lerobot.metadata import LANGUAGE, LANGUAGE_STYLES
from robomix.sources.lerobot.parquet import open_parquet
from robomix.sources.lerobot.source import LeRobotSource
from robomix.storage import Json

# A persistent message has the time from which it holds. An event lies in the frame that it is for.
PERSISTENT, EVENTS = LANGUAGE, "language_events"
# The names under which a source offers them, and the texts that it makes of them.
SOURCE_COLUMNS = (*LANGUAGE_STYLES, EVENTS)

_TEXTS = [(name, pa.string()) for name in ("role", "content", "style")]
_DETAILS = [("camera", pa.string()), ("tool_calls", pa.list_(pa.string()))]
TYPES = {
    PERSISTENT: pa.list_(pa.struct([*_TEXTS, ("timestamp", pa.float32()), *_DETAILS])),
    EVENTS: pa.list_(pa.struct([*_TEXTS, *_DETAILS])),
}

Messages = list[Json]


def language_columns(source: object) -> list[str]:
    """Those that the source stores. Only a LeRobot dataset has any."""
    if not isinstance(source, LeRobotSource):
        return []
    return [name for name in TYPES if source.index.columns.get(name, [""])[0] == "other"]


class LanguageReader:
    """Reads one dataset's language columns by episode. It keeps the file that it read last."""

    def __init__(self, source: LeRobotSource, columns: Sequence[str]) -> None:
        self._source, self._columns = source, [*columns, "timestamp"]
        self._file, self._table = "", pa.table({})

    def read(self, episode: int) -> dict[str, list[Any]]:
        """Each column's cells, and "timestamp". What a file lacks is None."""
        index = self._source.index
        rows = []
        for file, start, count in index.segments[index.slots[episode]]:
            if file != self._file:
                with open_parquet(self._source.root / file) as parquet:
                    self._file, self._table = file, parquet.read(self._columns, use_threads=False)
            rows += self._table.slice(start, count).to_pylist()
        return {name: [row.get(name) for row in rows] for name in self._columns}
