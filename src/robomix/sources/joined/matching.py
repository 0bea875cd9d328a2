"""Matching a side table's rows to the frames of a dataset's episodes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import ConfigError, DataError, listing, nearest
from robomix.sources.joined.tables import FRAME_INDEX, TIMESTAMP, Cells, Table, read_table
from robomix.sources.optional_methods import episode_metadata, with_closing_steps
from robomix.sources.options import as_number
from robomix.sources.source import NUMERIC, Column, EpisodeSource, Fault, SourceInfo, by_episode
from robomix.sources.transformed import ColumnReader, FaultyEpisodeError
from robomix.storage import AnyPath, Stamp

_FIELD = re.compile(r"\{([^{}]+)\}")
UNMATCHED = "unmatched_rows"

Value = bool | float | str


@dataclass(frozen=True)
class Join:
    """One side table, and how to add it to a dataset.

    Attributes:
        path: its file.
        columns: maps the name of each new column to the table's. None joins all under their names.
        default: the value for a frame without a row, for all columns or by the new column's name.
        episode_key: a template such as "{folder}--{file}", if the table lists episodes by fields of
            their metadata instead of by number.
    """

    path: AnyPath
    columns: Mapping[str, str] | None = None
    default: Value | Mapping[str, Value] | None = None
    episode_key: str | None = None


class Matched(NamedTuple):
    """The new columns of one episode."""

    cells: dict[str, Cells]
    # The number of frames that have no row of their own, and so took the default.
    defaulted: int


class Matcher:
    """Finds the values that a table gives the frames of some ascending `episodes`."""

    def __init__(
        self, source: EpisodeSource, join: Join, version: Stamp, episodes: Sequence[int]
    ) -> None:
        self._source, self._join = source, join
        wanted = tuple(dict.fromkeys(join.columns.values())) if join.columns else None
        self.table: Table = read_table(join.path, version, wanted)
        self._stored_names = join.columns or {name: name for name in self.table.columns}
        self._defaults = self._checked_defaults()
        self.columns = {name: self._column(name) for name in self._stored_names}
        self._reader = ColumnReader(source, episodes)
        self._complete_lengths = with_closing_steps(source).info.lengths

    def match(self, episode: int, slot: int | None) -> Matched:
        """Return an episode's columns, from the rows of the table's episode at `slot`.

        Raises `FaultyEpisodeError` if the rows do not fit the frames.
        """
        frames = self._frame_numbers(episode)
        if slot is None:
            if not self._defaults:
                raise self._lacking(episode, "has no rows for this episode")
            cells = {name: self._filled(name, len(frames)) for name in self.columns}
            return Matched(cells, len(frames))
        rows = self.table.rows(slot, frames)
        self._require_no_surplus(episode, frames, rows.numbers)
        order = np.argsort(rows.numbers, kind="stable")
        numbers = rows.numbers[order]
        firsts, stops = numbers.searchsorted(frames), numbers.searchsorted(frames, "right")
        if not self._defaults:
            self._require_one_row_each(episode, frames, stops - firsts)
        firsts = np.minimum(firsts, len(numbers) - 1)
        stored = {name: rows.cells[self._stored_names[name]][order] for name in self.columns}
        # Repeated rows give a value only if they all agree.
        changes = np.cumsum(np.any([_differs_from_previous(c) for c in stored.values()], axis=0))
        has_row = (numbers[firsts] == frames) & (changes[firsts] == changes[stops - 1])
        cells = {name: self._values(name, stored[name][firsts], has_row) for name in self.columns}
        return Matched(cells, int((~has_row).sum()))

    def _frame_numbers(self, episode: int) -> NDArray[Any]:
        """`(frames,)`: what the table's rows call each frame of the episode."""
        info, name = self._source.info, self.table.matched_by
        if name is None:
            return np.zeros(info.lengths[episode], np.int64)
        if stores_numbers(info, name):
            stored = self._reader.stored(episode, name)[:, 0]
            return stored.astype(np.float32) if name == TIMESTAMP else stored
        if name == TIMESTAMP:
            raise DataError(
                f"{self._join.path} lists frames by their timestamp, but the dataset has no such "
                f"column. Write the table as parquet, with a {FRAME_INDEX} column."
            )
        return np.arange(info.lengths[episode])

    def _require_no_surplus(
        self, episode: int, frames: NDArray[Any], numbers: NDArray[Any]
    ) -> None:
        """Rows for frames that do not exist show that the table belongs to other episodes."""
        closing_steps = np.arange(len(frames), self._complete_lengths[episode])
        surplus = np.setdiff1d(
            numbers, np.append(frames, closing_steps) if len(closing_steps) else frames
        )
        if len(surplus):
            raise self._fault(
                episode,
                f"has a row for {self._named(surplus)}, which this episode of {len(frames):,} "
                "frames lacks. The table was probably made for another version of the dataset. "
                "Make it again.",
            )

    def _require_one_row_each(
        self, episode: int, frames: NDArray[Any], counts: NDArray[Any]
    ) -> None:
        if (counts == 0).any():
            raise self._lacking(episode, f"has no row for {self._named(frames[counts == 0])}")
        if (counts > 1).any():
            problem = f"has more than one row for {self._named(frames[counts > 1])}"
            raise self._lacking(episode, problem)

    def _named(self, numbers: NDArray[Any]) -> str:
        if self.table.matched_by is None:
            return f"the episode, and no {FRAME_INDEX} column"
        word = "the timestamp" if self.table.matched_by == TIMESTAMP else "frame"
        return f"{word} {listing([f'{number:.9g}' for number in numbers.tolist()], most=3)}"

    def _lacking(self, episode: int, problem: str) -> FaultyEpisodeError:
        fix = 'Correct the table, or give its item of "join" a "default".'
        return self._fault(episode, f"{problem}. {fix}")

    def _fault(self, episode: int, problem: str) -> FaultyEpisodeError:
        message = f"episode {episode}: {self._join.path} {problem}"
        return FaultyEpisodeError(Fault(episode, UNMATCHED, message))

    def _values(self, name: str, cells: Cells, has_row: NDArray[np.bool_]) -> Cells:
        """`cells` with the default in place of missing rows and nulls."""
        is_text = self.columns[name].kind == "text"
        if is_text:
            is_given = has_row & np.array([text is not None for text in cells])
            return np.where(is_given, cells, self._defaults.get(name, ""))
        if self._defaults:
            is_given = has_row[:, None] & ~np.isnan(cells)
            cells = np.where(is_given, cells, self._filled(name, len(cells)))
        return cells.astype(_dtype(self.columns[name]))

    def _filled(self, name: str, frames: int) -> Cells:
        column = self.columns[name]
        if column.kind == "text":
            return np.full(frames, self._defaults[name], object)
        return np.full((frames, column.width), self._defaults[name], _dtype(column))

    def _column(self, name: str) -> Column:
        column, default = self.table.columns[self._stored_names[name]], self._defaults.get(name)
        is_fraction = isinstance(default, float) and not default.is_integer()
        return (
            column._replace(kind="float64") if column.kind == "integer" and is_fraction else column
        )

    def _checked_defaults(self) -> dict[str, float | str]:
        default, names = self._join.default, self._stored_names
        if default is None:
            return {}
        by_name = default if isinstance(default, Mapping) else dict.fromkeys(names, default)
        if by_name.keys() != names.keys():
            raise ConfigError(
                f"join: {self._join.path} adds {listing(names)}, but its default is for "
                f"{listing(by_name)}. Give a default for exactly the columns that are added, and "
                'choose those with "columns".'
            )
        return {name: self._in_type_of(name, value) for name, value in by_name.items()}

    def _in_type_of(self, name: str, default: Value) -> float | str:
        is_text = self.table.columns[self._stored_names[name]].kind == "text"
        if is_text and isinstance(default, str):
            return default
        if not is_text and (number := as_number(default)) is not None:
            return number
        raise ConfigError(
            f"join: {name} in {self._join.path} holds {'text' if is_text else 'numbers'}, but its "
            f'default is {default!r:.40}. Give each column its default, as in "default": '
            f'{{"{name}": ...}}, or list only those that you need under "columns".'
        )


def stores_numbers(info: SourceInfo, name: str) -> bool:
    """Whether the dataset has a numeric column `name`, by which a table's rows are then matched."""
    return name in info.columns and info.columns[name].kind in NUMERIC


def _dtype(column: Column) -> type:
    # As in every source, integers are held as floats, so that a null can be NaN.
    return np.float32 if column.kind == "float32" else np.float64


def _differs_from_previous(cells: Cells) -> NDArray[np.bool_]:
    now, before = cells[1:], cells[:-1]
    if cells.dtype == object:
        return np.append(False, now != before)
    differs = (now != before) & ~(np.isnan(now) & np.isnan(before))
    return np.append(False, differs.any(axis=1))


def episode_keys(
    source: EpisodeSource, template: str | None, episodes: Sequence[int]
) -> dict[int, str | Fault]:
    """What a table calls each episode: its number, or `template` with its fields filled in."""
    if template is None:
        return {episode: str(episode) for episode in episodes}
    fields = {name: dict(_field(source, name, episodes)) for name in _FIELD.findall(template)}

    def key_of(episode: int) -> str | Fault:
        values = {name: found[episode] for name, found in fields.items()}
        fault = next((value for value in values.values() if isinstance(value, Fault)), None)
        return fault or _FIELD.sub(lambda match: str(values[match[1]]), template)

    return {episode: key_of(episode) for episode in episodes}


def _field(
    source: EpisodeSource, name: str, episodes: Sequence[int]
) -> Iterator[tuple[int, object]]:
    """Yield each episode with its value of a metadata field, or of a column's first frame."""
    info = source.info
    column = info.column_named(name)
    if column is None:
        described = episode_metadata(source)
        for episode in episodes:
            fields = described.get(episode, {})
            if name not in fields:
                raise ConfigError(
                    f"join: episode_key names {name!r:.80}, which is neither a column nor a field "
                    f"of episode {episode}'s metadata. {nearest(name, [*info.columns, *fields])}"
                )
            yield episode, fields[name]
        return
    kind, width, *_ = info.columns[column]
    if kind not in ("text", "integer") or width != 1:
        raise ConfigError(f"join: episode_key needs text or a whole number, but {name} is neither.")
    for found in by_episode(source, info, episodes, column):
        if isinstance(found, Fault):
            yield found.episode, found
        else:
            first = found[1][0]
            yield found[0], first if kind == "text" else f"{float(first[0]):.0f}"
