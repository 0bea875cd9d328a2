"""The cache of an episode transform's results, in one file for each block of episodes.

A file holds only what the transform changed: the frames that it kept, and the new values. It is a
zip of arrays, so each is read alone and checked against its CRC. Blocks bound the memory, run side
by side on an engine, and let an interrupted run keep what it has finished.
"""

import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import xxhash
from numpy.typing import NDArray

from robomix.base.errors import DataError
from robomix.sources.source import EpisodeSource, Fault, cache_folder
from robomix.sources.transformed.episode import (
    Cells,
    ColumnReader,
    EpisodeTransform,
    FaultyEpisodeError,
    given_columns,
)
from robomix.sources.transformed.kept_frames import runs_of
from robomix.sources.transformed.results import Result, run_transform
from robomix.sources.wrapping import innermost
from robomix.storage import atomic, digest, writing_cache

# Raise this when the files, or what a transform gets, change. Older files are then not found.
_FORMAT = 1
_FRAMES_PER_BLOCK = 2**16
_VALUES_PER_BLOCK = 2**23
_UNREADABLE = (OSError, ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile)


class Summary(TypedDict):
    """All that opening a mixture needs to know of a block."""

    # For each episode that the transform finished: the first frame and the count of each run of
    # frames that it kept.
    runs: list[tuple[int, list[tuple[int, int]]]]
    # Each distinct set of columns, from a name to the kind and width, with its first episode.
    layouts: list[tuple[int, dict[str, tuple[str, int]]]]
    # By column, the episodes in which it changed, each with its number of frames.
    changed: dict[str, list[tuple[int, int]]]
    faults: list[tuple[int, str, str]]
    # A hash of the new values.
    values: str


@dataclass(frozen=True, eq=False)
class Block:
    """Some ascending episodes of a source, and the file of a transform's results for them."""

    source: EpisodeSource
    transform: EpisodeTransform
    episodes: Sequence[int]
    path: Path

    def cached(self) -> Summary | None:
        """The summary from the cached file, or None if the transform must be run.

        A result with faults is never reused, because the source's problem may have been fixed.
        """
        with suppress(*_UNREADABLE), self.path.open("rb") as file, np.load(file) as arrays:
            summary: Summary = _from_json(arrays["summary"])
            return None if summary["faults"] else summary
        return None

    def run(self) -> Summary:
        """Run the transform on each episode, and write the file. This is the engine's task."""
        reader = ColumnReader(self.source, self.episodes)
        results, faults = {}, []
        for episode in self.episodes:
            try:
                results[episode] = run_transform(self.transform, reader, episode)
            except FaultyEpisodeError as error:
                faults.append(error.fault)
        arrays = _packed(results, faults)
        identity = self.path.name.partition("-")[0]
        with writing_cache(), atomic.new_file(self.path) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)
            for other in self.path.parent.glob("*.transformed"):
                if not other.name.startswith(identity):
                    other.unlink(missing_ok=True)  # Made from the dataset as it was before.
        return _from_json(arrays["summary"])

    def changed_cells(self, name: str, version: str) -> dict[int, Cells]:
        """The new values of one column, for the episodes in which it has any.

        A file that is damaged or gone is written again.

        Args:
            version: the `version_of` the summary that the mixture was opened with.
        """
        with suppress(*_UNREADABLE):
            return self._read(name, version)
        self.run()
        return self._read(name, version)

    def _read(self, name: str, version: str) -> dict[int, Cells]:
        with self.path.open("rb") as file, np.load(file) as arrays:
            summary: Summary = _from_json(arrays["summary"])
            if version_of(summary) != version:
                raise DataError(
                    f"the transform {self.transform.name} gave different results when it was run "
                    "again to rebuild its cache. Seed its random numbers, and open the mixture "
                    "again.",
                )
            if name not in summary["changed"]:
                return {}
            packed = arrays[str(list(summary["changed"]).index(name))]
        episodes, lengths = zip(*summary["changed"][name], strict=True)
        return dict(zip(episodes, _unpacked(packed, lengths), strict=True))


def version_of(summary: Summary) -> str:
    """A hash that changes whenever any of the block's results do."""
    return digest(summary)


def plan_blocks(
    source: EpisodeSource, transform: EpisodeTransform, episodes: Sequence[int]
) -> Iterator[Block]:
    """Divide `episodes` into blocks of bounded size.

    The boundaries do not depend on which episodes are chosen, so a new choice reuses most files.
    """
    info = source.info
    chosen = set(episodes)
    root = innermost(source)
    width = sum(column.width for column in given_columns(info).values())
    frames_per_block = max(1, min(_FRAMES_PER_BLOCK, _VALUES_PER_BLOCK // width))
    groups: dict[int, list[int]] = {}
    frames = 0
    for episode in sorted(info.lengths):
        if episode in chosen:
            groups.setdefault(frames // frames_per_block, []).append(episode)
        frames += info.lengths[episode]
    identity = digest(type(root).__qualname__, root.identity)
    folder = cache_folder(info.location or identity)
    # The conventions and a source's options can change these without changing its identity.
    described = digest(_FORMAT, source.identity, list(info.columns.items()), info.prompt)
    for group in groups.values():
        inputs = [(e, info.lengths[e], info.tasks.get(e)) for e in group]
        name = f"{identity}-{digest(described, transform.digest, inputs)}.transformed"
        yield Block(source, transform, group, Path(folder, name))


def _packed(results: Mapping[int, Result], faults: Sequence[Fault]) -> dict[str, Any]:
    """The arrays of a block's file."""
    layouts: dict[object, tuple[int, dict[str, tuple[str, int]]]] = {}
    changed: dict[str, dict[int, Cells]] = {}
    for episode, result in results.items():
        if len(result.kept):
            layout = {name: (column.kind, column.width) for name, column in result.columns.items()}
            layouts.setdefault(tuple(layout.items()), (episode, layout))
        for name, cells in result.changed.items():
            changed.setdefault(name, {})[episode] = cells
    arrays = {str(n): _joined(list(parts.values())) for n, parts in enumerate(changed.values())}
    hashes = [xxhash.xxh3_128_hexdigest(array.tobytes()) for array in arrays.values()]
    summary = Summary(
        runs=[(episode, runs_of(result.kept).tolist()) for episode, result in results.items()],
        layouts=list(layouts.values()),
        changed={name: [(e, len(c)) for e, c in parts.items()] for name, parts in changed.items()},
        faults=list(faults),
        values=digest(hashes),
    )
    return arrays | {"summary": _to_json(summary)}


def _joined(parts: Sequence[Cells]) -> NDArray[Any]:
    """Numbers as one flat array, and texts as JSON.

    Episodes that disagree on the column can be joined too: opening refuses them by `layouts`.
    """
    if any(part.dtype == object for part in parts):
        return _to_json([str(cell) for part in parts for cell in part])
    return np.concatenate([part.reshape(-1) for part in parts])


def _unpacked(packed: NDArray[Any], lengths: Sequence[int]) -> list[Cells]:
    is_text = packed.dtype == np.uint8
    cells = np.array(_from_json(packed), object) if is_text else packed.reshape(sum(lengths), -1)
    return np.split(cells, np.cumsum(lengths[:-1], dtype=np.int64))


def _to_json(value: object) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _from_json(array: NDArray[np.uint8]) -> Any:
    return json.loads(array.tobytes())
