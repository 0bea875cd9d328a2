"""The statistics that a dataset's metadata holds, read and pooled as other trainers do it.

robomix never relies on these. They are here to foresee what such a trainer feeds its tokenizer.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.errors import DataError
from robomix.sources.lerobot.dataset import Dataset
from robomix.sources.roles import Vector
from robomix.storage import read_json_object

# Some of min, max, mean, std and the quantiles, each `(dims,)`.
Stored = dict[str, NDArray[np.float64]]

_NAMES = ("min", "max", "mean", "std", "q01", "q10", "q50", "q90", "q99")
_WHOLE, _BY_EPISODE = "meta/stats.json", "meta/episodes_stats.jsonl"


class StoredStatistics:
    """One dataset's. Each file is read once, and only if it is needed."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._version = dataset.index.info.version.lstrip("vV")

    def of(self, vector: Vector, episodes: Sequence[int] | None) -> Stored:
        """The statistics of these dimensions over `episodes`, or over the whole dataset for None.

        A statistic that is absent, of the wrong width or not finite is left out.
        """
        parts = [
            {
                name: values[column.start : column.stop]
                for name, values in self._column(column.name, column.width, episodes).items()
            }
            for column in vector.columns
        ]
        keep = slice(None) if vector.keep is None else list(vector.keep)
        joined = {name: np.concatenate([p[name] for p in parts])[keep] for name in _common(parts)}
        return {name: values for name, values in joined.items() if np.isfinite(values).all()}

    def _column(self, column: str, width: int, episodes: Sequence[int] | None) -> Stored:
        # v2.0 has statistics only for the whole dataset, v2.1 only per episode, and v3.0 both.
        if self._version == "2.0" or (episodes is None and self._version != "2.1"):
            return _arrays(self._whole.get(column), width)
        episodes = self._dataset.index.episodes if episodes is None else episodes
        parts = [_arrays(self._by_episode.get(e, {}).get(column), width) for e in episodes]
        return pooled(parts, self._dataset.lengths(episodes))

    @cached_property
    def _whole(self) -> dict[str, Any]:
        path = self._fetched(_WHOLE)
        return read_json_object(path) if path.is_file() else {}

    @cached_property
    def _by_episode(self) -> dict[int, dict[str, Any]]:
        if not self._version.startswith("2"):
            return dict(self._table_rows())
        path = self._fetched(_BY_EPISODE)
        try:
            lines = path.read_bytes().splitlines() if path.is_file() else []
            records = [json.loads(line) for line in lines if line.strip()]
            return {int(record["episode_index"]): dict(record["stats"]) for record in records}
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DataError(
                f"{path} is unreadable ({error!r:.200}). Restore it from its source."
            ) from None

    def _table_rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        from robomix.sources.lerobot.parquet import open_parquet

        cameras = self._dataset.cameras
        for path in sorted((self._dataset.root / "meta" / "episodes").glob("**/[!.]*.parquet")):
            with open_parquet(path) as file:
                places = {
                    name: name.removeprefix("stats/").rpartition("/")[::2]
                    for name in file.schema_arrow.names
                    if name.startswith("stats/")
                }
                places = {name: at for name, at in places.items() if at[0] not in cameras}
                rows = file.read(["episode_index", *places], use_threads=False).to_pylist()
            for row in rows:
                stats: dict[str, Any] = {}
                for name, (column, statistic) in places.items():
                    stats.setdefault(column, {})[statistic] = row[name]
                yield int(row["episode_index"]), stats

    def _fetched(self, relative: str) -> Path:
        if self._dataset.hub:
            self._dataset.hub.fetch([relative])
        return self._dataset.root / relative


def pooled(parts: Sequence[Stored], weights: Sequence[int]) -> Stored:
    """Extremes, and weighted moments. Quantiles are averaged, so they are no longer quantiles."""
    stacked = {name: np.stack([part[name] for part in parts]) for name in _common(parts)}
    result = {name: np.average(rows, axis=0, weights=weights) for name, rows in stacked.items()}
    for name, extreme in (("min", np.fmin), ("max", np.fmax)):
        if name in stacked:
            result[name] = extreme.reduce(stacked[name])
    if result.pop("std", None) is not None and "mean" in result:
        squares = stacked["std"] ** 2 + (stacked["mean"] - result["mean"]) ** 2
        result["std"] = np.sqrt(np.average(squares, axis=0, weights=weights))
    return result


def _common(parts: Sequence[Stored]) -> Iterable[str]:
    return [name for name in _NAMES if parts and all(name in part for part in parts)]


def _arrays(raw: object, width: int) -> Stored:
    arrays = {}
    for name in _NAMES:
        if isinstance(raw, Mapping) and raw.get(name) is not None:
            try:
                arrays[name] = np.array(raw[name], np.float64).reshape(width)
            except (TypeError, ValueError, OverflowError):
                continue
    return arrays
