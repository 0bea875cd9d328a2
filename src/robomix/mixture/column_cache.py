"""The column cache: an entry's frames, decoded and validated once, then memory-mapped.

A file holds the arrays of `ColumnCache.layout`, a JSON trailer, and the trailer's checksum. The
pipeline's steps on single frames have already been applied. A fault in any row prevents the file
from being written, so an existing file has no faults, and fitting, training and `check` always
agree about which data is valid.

Each process verifies a file's checksums once, and afterwards only checks that the file has not
changed. A file that is damaged, truncated or missing is decoded again.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray
from typing_extensions import NotRequired, TypedDict

from robomix.base.errors import DataError, listing
from robomix.base.properties import cached_property
from robomix.mixture.column_mapping import Roles, Vector
from robomix.mixture.config import TemplateColumn
from robomix.mixture.trims import Trims
from robomix.sources import (
    EpisodeSource,
    Fault,
    Rows,
    SourceInfo,
    cache_folder,
    equal_spans,
    innermost,
    recorded_frames,
    within_episodes,
)
from robomix.storage import atomic, digest, mapped, writing_cache
from robomix.transforms import ROLES, Ints, Pipeline, Values

# Raise this when the file's layout changes: older files are then no longer found.
_FORMAT = 2
_CHECKSUM_BYTES = 8
# The role of the loss weights. It has a space, so that it is not the name of a feature.
LOSS_WEIGHT = "loss weight"

_Version = tuple[int, int, int]


class FaultyEpisodesError(DataError):
    """Holds every fault that decoding found in `faults`. Its message is that of the first."""

    def __init__(self, message: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(message)
        if faults:
            self.kind, self.episode = faults[0].kind, int(faults[0].episode)
        self.faults = faults


class Trailer(TypedDict):
    # By role, a hash of that array's bytes.
    digests: dict[str, str]
    # What the codes of the prompts and responses stand for.
    texts: list[str]
    # [episode, first frame, column and ids] for each episode with ids that have no text.
    unknown_ids: list[tuple[int, int, str]]
    # Only with groups: by role, the minimum and maximum stored value of each dimension.
    ranges: NotRequired[dict[str, list[list[float]]]]


Verified = dict[_Version, Trailer]
"""The versions of a file that passed verification. A task returns this from its own process."""


class _Array(NamedTuple):
    """Where one `(rows, width)` array lies in the file."""

    offset: int
    dtype: np.dtype[Any]
    width: int

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * self.width


@dataclass(frozen=True, eq=False)
class ColumnCache:
    """The frames of `episodes`, concatenated. Nothing is read until it is needed."""

    source: EpisodeSource
    info: SourceInfo
    episodes: Sequence[int]
    rows: int
    roles: Roles
    steps: Pipeline
    # The frames that are left out at the start and at the end of each episode.
    trims: Trims = field(default_factory=Trims)
    # The column of loss weights. Opening has checked those of the frames that start samples.
    weight_column: str | None = None
    verified: Verified = field(default_factory=dict, init=False, repr=False)

    def array(self, role: str) -> NDArray[Any]:
        """Return the read-only `(rows, width)` array of "actions", "state" or a column feature.

        Features are float32, and the actions and the state have their stored precision. Index the
        array and then drop it, because holding it keeps its pages in this process's memory.
        """
        return self.arrays(role)[0]

    def arrays(self, *roles: str) -> list[NDArray[Any]]:
        """Like `array`, for several roles at once. The file is checked only once."""
        buffer = mapped(self.path, self._verify_or_decode()[0])
        locations = (self.layout[role] for role in roles)
        return [
            np.ndarray((self.rows, location.width), location.dtype, buffer, location.offset)
            for location in locations
        ]

    def texts(self, role: str, rows: Ints) -> list[str]:
        """The text of each row, for one of the roles in `worded`."""
        trailer = self.load()
        if unknown := trailer["unknown_ids"]:
            found = listing((f"{ids} (episode {e}, frame {f})" for e, f, ids in unknown), most=3)
            raise DataError(
                f"the task table lacks {found}. Add the missing tasks to the table, or list those "
                "episodes under excluded_episodes.",
                kind="unknown_task",
                episode=unknown[0][0],
            )
        texts = trailer["texts"]
        return [texts[code] for code in self.array(role)[rows, 0].tolist()]

    def recorded(self, episodes: ArrayLike, frames: ArrayLike) -> Ints:
        """Return the original numbers of these frames, from before any trim or transform."""
        return recorded_frames(self.source, episodes, np.add(frames, self.trims.starts(episodes)))

    def load(self) -> Trailer:
        """Decode the columns unless they are cached. Raises `FaultyEpisodesError`."""
        return next(iter(self.verified.values()), None) or self._verify_or_decode()[1]

    def for_prompts(self) -> "ColumnCache":
        """The cache from which the prompts are cheapest to read.

        That is this one if it is decoded already, and otherwise one that has only the prompts.
        """
        if self.verified:
            return self
        nothing = Vector((), "float32")
        roles = replace(self.roles, actions=nothing, state=nothing, feature_columns={})
        roles = replace(roles, response=None, template_columns=())
        narrow = replace(self, roles=roles, steps=Pipeline(), weight_column=None)
        return narrow if narrow.path.exists() or not self.path.exists() else self

    @cached_property
    def layout(self) -> dict[str, _Array]:
        """Where the array of each role and column feature lies in the file."""
        # Running the steps on empty arrays gives the widths and types of their results.
        vectors = (self.roles.actions, self.roles.state)
        actions, state = (np.empty((0, vector.width), vector.dtype) for vector in vectors)
        probe = self.steps.forward(Values(actions, state))
        arrays = {role: getattr(probe, role) for role in ROLES}
        arrays |= {role: np.empty((0, 1), np.int32) for role in self.worded}
        for name, vector in self.roles.feature_columns.items():
            arrays[name] = np.empty((0, vector.width), vector.dtype)
        if self.weight_column:
            arrays[LOSS_WEIGHT] = np.empty((0, 1), np.float32)
        layout, offset = {}, 0
        for role, array in arrays.items():
            dtype = np.dtype(np.float32 if array.dtype == np.float32 else np.float64)
            layout[role] = _Array(offset, dtype if role in ROLES else array.dtype, array.shape[1])
            offset += -(-self.rows * layout[role].row_bytes // 64) * 64
        return layout

    @property
    def lengths(self) -> list[int]:
        lengths = self.info.lengths
        return [self.trims.length(episode, lengths[episode]) for episode in self.episodes]

    @property
    def worded(self) -> dict[str, str]:
        """By role, the columns of the prompts, the response and the prompt template."""
        columns = self.roles.prompt_roles | {"response": self.roles.response}
        columns |= {role: name for name, role in self.roles.template_roles.items()}
        return {role: name for role, name in columns.items() if name}

    @property
    def wordings(self) -> dict[str, TemplateColumn]:
        """For the roles of `worded` whose columns hold numbers, how the template words them."""
        template, wordings = self.roles.template, {}
        for name, role in self.roles.template_roles.items():
            assert template is not None
            column, wording = self.info.columns[name], template.columns[name]
            if column.kind != "text" and (column.labels is None or wording.words):
                wordings[role] = wording
        return wordings

    @property
    def data_bytes(self) -> int:
        return max(array.offset + self.rows * array.row_bytes for array in self.layout.values())

    @cached_property
    def path(self) -> Path:
        """The cache file.

        Its name hashes all that decides its bytes, so it is never out of date.
        """
        # Files of another identity are removed, and several wrappers may share one source.
        reader = innermost(self.source)
        identity = digest(_FORMAT, type(reader).__qualname__, reader.identity)
        wrapper = [] if reader is self.source else [self.source.identity]
        roles, lengths = self.roles, self.lengths
        trim = [self.trims.key] if self.trims else []
        columns = (
            roles.actions,
            roles.state,
            self.worded,
            *roles.feature_columns.items(),
            *trim,
            *((role, w.words, w.thresholds) for role, w in self.wordings.items()),
            *([(LOSS_WEIGHT, self.weight_column)] if self.weight_column else []),
        )
        choice = digest(list(self.episodes), lengths, columns, self.steps.to_json(), *wrapper)
        return Path(cache_folder(self.info.location or identity), f"{identity}-{choice}.frames")

    def _verify_or_decode(self) -> tuple[_Version, Trailer]:
        # Reading a mapped file past its end crashes the process, so every use starts with a stat.
        with suppress(OSError, ValueError):
            version = _version(os.stat(self.path))  # noqa: PTH116
            return version, self.verified.get(version) or self._verify()
        trailer = self._decode()
        version = _version(self.path.stat())
        self.verified[version] = trailer
        return version, trailer

    def _verify(self) -> Trailer:
        with self.path.open("rb", buffering=0) as file:
            version = _version(os.fstat(file.fileno()))
            file.seek(self.data_bytes)
            tail = file.read()
            if tail[-_CHECKSUM_BYTES:] != xxhash.xxh3_64_digest(tail[:-_CHECKSUM_BYTES]):
                raise ValueError("damaged")
            trailer: Trailer = json.loads(tail[:-_CHECKSUM_BYTES])
            if self.digests(file) != trailer["digests"]:
                raise ValueError("damaged")
        self.verified[version] = trailer
        return trailer

    def digests(self, file: BinaryIO) -> dict[str, str]:
        """Hash each array in `file`.

        The file is read, not mapped, so it does not stay in memory.
        """
        digests = {}
        for role, location in self.layout.items():
            hashed, left = xxhash.xxh3_128(), self.rows * location.row_bytes
            file.seek(location.offset)
            while left and (piece := file.read(min(left, 1 << 18))):
                hashed.update(piece)
                left -= len(piece)
            digests[role] = hashed.hexdigest()
        return digests

    def _decode(self) -> Trailer:
        identity = self.path.name.partition("-")[0]
        with writing_cache(), atomic.new_file(self.path) as scratch, scratch.open("w+b") as file:
            trailer = _Decoder(self, file).write()
            for other in chain(*map(self.path.parent.glob, ("*.frames", "*.active"))):
                if not other.name.startswith(identity):
                    other.unlink(missing_ok=True)  # Decoded from the dataset as it was before.
        return trailer


class _Decoder:
    """Writes one cache file. It continues past each fault, so that it finds them all."""

    def __init__(self, cache: ColumnCache, file: BinaryIO) -> None:
        self._cache, self._file = cache, file
        self._episodes = np.array(cache.episodes, np.int64)
        self._starts = np.cumsum([0, *cache.lengths])
        self._written: list[tuple[int, int]] = []
        self._faults: dict[tuple[int, str], Fault] = {}
        self._codes: dict[str, int] = {}
        self._ranges: dict[str, NDArray[Any]] = {}
        self._unknown: dict[int, tuple[int, dict[str, set[float]]]] = {}

    def write(self) -> Trailer:
        cache = self._cache
        vectors = (cache.roles.actions, cache.roles.state, *cache.roles.feature_columns.values())
        names = [column.name for vector in vectors for column in vector.columns]
        weights = [cache.weight_column] if cache.weight_column else []
        names = list(dict.fromkeys([*names, *cache.worded.values(), *weights]))
        blocks = _blocks(cache.source, cache.episodes, names)
        for block in _trimmed(blocks, cache) if cache.trims else blocks:
            if isinstance(block, Fault):
                self._note(block)
            else:
                self._write_block(block, self._rows_of(block, names))
        self._require_valid()
        trailer = Trailer(
            digests=cache.digests(self._file),
            texts=list(self._codes),
            unknown_ids=[(e, f, _ids_text(ids)) for e, (f, ids) in sorted(self._unknown.items())],
        )
        if self._ranges:
            trailer["ranges"] = {role: ends.tolist() for role, ends in self._ranges.items()}
        data = json.dumps(trailer).encode()
        self._file.seek(cache.data_bytes)
        self._file.write(data + xxhash.xxh3_64_digest(data))
        return trailer

    def _rows_of(self, block: Rows, names: list[str]) -> range:
        """Return the rows that a block fills. Raise if a custom source got its shape wrong."""
        columns = self._cache.info.columns
        count = len(block.columns.get(names[0], ()))
        for name in names:
            cells, column = block.columns.get(name), columns[name]
            if column.kind == "text":
                fits = isinstance(cells, list | tuple | np.ndarray) and len(cells) == count
            else:
                fits = isinstance(cells, np.ndarray) and cells.shape == (count, column.width)
            if not fits:
                needed = "strings" if column.kind == "text" else f"rows of {column.width} numbers"
                found = getattr(cells, "shape", type(cells).__name__)
                raise DataError(
                    f"episode {block.episode}: the source must give {count} {needed} as {name}, "
                    f"not {found}. Correct its read() or its info.",
                    kind="malformed_rows",
                    episode=block.episode,
                )
        slot = int(self._episodes.searchsorted(block.episode))
        if slot == len(self._episodes) or self._episodes[slot] != block.episode:
            raise DataError(
                f"the source returned episode {block.episode}, which was not requested. Correct "
                "its read() method.",
                kind="malformed_rows",
                episode=block.episode,
            )
        first = int(self._starts[slot]) + block.frame
        self._written.append((first, first + count))
        return range(first, first + count)

    def _write_block(self, block: Rows, rows: range) -> None:
        cache = self._cache
        if not rows or rows.stop > cache.rows:
            return
        actions, state = (_joined(block, getattr(cache.roles, role), len(rows)) for role in ROLES)
        if cache.steps.needs_ranges:
            for role, stored in zip(ROLES, (actions, state), strict=True):
                seen = np.vstack([stored, *self._ranges.get(role, ())])
                self._ranges[role] = np.array([seen.min(axis=0), seen.max(axis=0)])
        with np.errstate(all="ignore"):  # Values that are not finite are reported below.
            values = cache.steps.forward(Values(actions, state))
            arrays = {role: getattr(values, role) for role in ROLES}
            for role, vector in cache.roles.feature_columns.items():
                arrays[role] = _joined(block, vector, len(rows))
        for role, array in arrays.items():
            if not np.isfinite(array).all():
                self._note_not_finite(role, array, rows)
        arrays |= {role: self._text_codes(block, role, rows) for role in cache.worded}
        if cache.weight_column:
            with np.errstate(over="ignore"):
                arrays[LOSS_WEIGHT] = np.asarray(block.columns[cache.weight_column], np.float32)
        for role, array in arrays.items():
            location = cache.layout[role]
            self._file.seek(location.offset + rows.start * location.row_bytes)
            self._file.write(np.ascontiguousarray(array, location.dtype).data)

    def _text_codes(self, block: Rows, role: str, rows: range) -> NDArray[np.int32]:
        """Return a code for each row's text, stored as text, an id or a number to be worded.

        Unknown ids get -1.
        """
        name, codes = self._cache.worded[role], self._codes
        cells, labels = block.columns[name], self._cache.info.columns[name].labels
        if wording := self._cache.wordings.get(role):
            numbers = np.asarray(cells)
            if not np.isfinite(numbers).all():
                self._note_not_finite(name, numbers, rows)
                return np.full(len(rows), -1, np.int32)
            cells, labels = wording.worded(name, numbers[:, 0]), None
        if labels is None:
            return np.array([codes.setdefault(str(text), len(codes)) for text in cells], np.int32)
        # Ids come in long runs, so only the first of each is looked up.
        ids = np.asarray(cells)[:, 0]
        coded = np.full(len(rows), -1, np.int32)
        for first, end in equal_spans(ids):
            if (text := labels.get(ids.item(first))) is not None:
                coded[first:end] = codes.setdefault(text, len(codes))
                continue
            for episode, frame, _ in self._by_episode(rows[first:end]):
                recorded = int(self._cache.recorded(episode, frame))
                unknown = self._unknown.setdefault(episode, (recorded, {}))[1]
                unknown.setdefault(name, set()).add(ids.item(first))
        return coded

    def _note_not_finite(self, role: str, values: NDArray[Any], rows: range) -> None:
        for episode, frame, part in self._by_episode(rows):
            bad = np.argwhere(~np.isfinite(values[part]))
            if len(bad):
                row, dim = bad[0]
                value = "NaN" if np.isnan(values[part][row, dim]) else "infinite"
                others = f" ({len(bad):,} such values)" if len(bad) > 1 else ""
                recorded = self._cache.recorded(episode, frame + row)
                where = f"episode {episode}, frame {recorded}: {role} dimension {dim}"
                message = f"{where} is {value}{others}"
                layout = self._cache.steps.layout(role) if role in ROLES else None
                if layout and layout.groups:
                    label = layout.names([])[dim]
                    message += (
                        f": the stored values for {label} are not finite, or are not a valid "
                        "rotation in the form that the group declares"
                    )
                self._note(Fault(episode, "not_finite", message))

    def _note(self, fault: Fault) -> None:
        self._faults.setdefault((fault.episode, fault.kind), fault)

    def _by_episode(self, rows: range) -> Iterator[tuple[int, int, slice]]:
        """Yield each episode in `rows`, with its first frame there and its slice of them."""
        first, last = self._starts.searchsorted([rows[0], rows[-1]], side="right") - 1
        for slot in range(first, last + 1):
            start, stop = self._starts[slot : slot + 2].tolist()
            part = slice(max(start, rows.start) - rows.start, stop - rows.start)
            yield int(self._episodes[slot]), max(rows.start - start, 0), part

    def _require_valid(self) -> None:
        if faults := sorted(self._faults.values()):
            message = faults[0].message
            if faults[0].kind == "not_finite":
                message += (
                    ". List the episode under excluded_episodes; `robomix check --write` does "
                    "that for every such episode."
                )
            raise FaultyEpisodesError(message, faults)
        # A row that no block filled would read as zeros.
        row = 0
        for start, stop in [*sorted(self._written), (self._cache.rows, self._cache.rows)]:
            if start != row:
                wrong = min(start, row, self._cache.rows - 1)
                episode, *_ = next(self._by_episode(range(wrong, wrong + 1)))
                raise DataError(
                    f"episode {episode}: the source did not give each of the "
                    f"{self._cache.info.lengths[episode]} frames in its info exactly once. "
                    "Correct its read() method or the episode lengths in its info.",
                    kind="malformed_rows",
                    episode=episode,
                )
            row = stop


def _version(status: os.stat_result) -> _Version:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _blocks(
    source: EpisodeSource, episodes: Sequence[int], names: list[str]
) -> Iterator[Rows | Fault]:
    """Call `source.read`, and report its file errors as the dataset's and not the cache's."""
    try:
        yield from source.read(episodes, names)
    except OSError as error:
        raise DataError(
            f"cannot be read ({error}). Restore its files.", kind="unreadable_file"
        ) from error


def _trimmed(blocks: Iterator[Rows | Fault], cache: ColumnCache) -> Iterator[Rows | Fault]:
    for block in within_episodes(blocks, cache.info, cache.episodes):
        if isinstance(block, Fault):
            yield block
            continue
        kept = cache.trims.kept(block.episode, cache.info.lengths[block.episode])
        rows = slice(max(kept.start - block.frame, 0), max(kept.stop - block.frame, 0))
        cells = {name: column[rows] for name, column in block.columns.items()}
        if len(next(iter(cells.values()))):
            yield Rows(block.episode, cells, max(block.frame - kept.start, 0))


def _joined(block: Rows, vector: Vector, rows: int) -> NDArray[Any]:
    """Join a block's columns into one `(rows, vector.width)` array of `vector.dtype`."""
    parts = [np.asarray(block.columns[c.name])[:, c.start : c.stop] for c in vector.columns]
    if len(parts) != 1:
        parts = [np.hstack([np.empty((rows, 0), vector.dtype), *parts])]
    return np.asarray(parts[0], vector.dtype)


def _ids_text(ids: dict[str, set[float]]) -> str:
    """Format ids for a message, such as `task_index 7, 9`."""
    return " and ".join(
        f"{name} {listing((f'{number:.15g}' for number in sorted(numbers)), most=3)}"
        for name, numbers in ids.items()
    )
