"""An HDF5 file, or a folder of them, as an `EpisodeSource`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np

from robomix.base import limits
from robomix.base.conventions import CONVENTIONS
from robomix.base.errors import ConfigError, DataError, listing, nearest
from robomix.base.properties import cached_property
from robomix.media import StillClip
from robomix.sources.arrays import (
    as_bytes,
    as_cells,
    in_slot_order,
    malformed,
    prompt_column,
    runs_to_255,
)
from robomix.sources.files import across, index_cache, naturally
from robomix.sources.hdf5.scan import TOO_LARGE, Demo, FileScan, opened, scan_file, stored_array
from robomix.sources.hdf5.writers import usual_columns
from robomix.sources.source import (
    Column,
    Correction,
    Fault,
    MissingClip,
    Oddity,
    Rows,
    SourceInfo,
    StoredSplit,
)
from robomix.storage import AnyPath, Json, Stamp, digest, prefetch, require_stamp, stamp

# Raise this when a rule of scanning changes: older indexes are then rebuilt.
_FORMAT = "hdf5 4"
_SUFFIXES = (".hdf5", ".h5", ".hdf")
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_EPISODE_FILE = re.compile(r"episode[_-]?\d+", re.IGNORECASE)
# The names that an HDF5 file gives to its list of validation episodes, under `mask/`.
_HELD_OUT_MASKS = ("valid", "val", "validation")
_NUMBER = re.compile(r"(\d{1,15})$")
# A read holds a lock that all of h5py shares, so it takes only this many images at a time.
_IMAGES_AT_ONCE = 32
# Episodes are read together up to these counts.
_EPISODES_AT_ONCE, _FRAMES_AT_ONCE = 64, 100_000
# Each value is copied a few times on its way into the column cache, some of them as float64.
_WORKING_BYTES_PER_VALUE = 32


class _File(NamedTuple):
    path: AnyPath
    stamp: Stamp
    # The file's scan, or a message that says why it cannot be read.
    scan: FileScan | str


class _Episode(NamedTuple):
    file: _File
    # None if the file cannot be read.
    demo: Demo | None

    @property
    def group(self) -> str:
        """The name of the episode's group within `data`, or "" if the file is one episode."""
        return self.demo["group"].removeprefix("data").lstrip("/") if self.demo else ""

    @property
    def number(self) -> int | None:
        """The number at the end of the episode's name, or None.

        A file without a suffix is named by a hash, as in the Hub's cache, so its digits do not
        count.
        """
        path = self.file.path
        found = _NUMBER.search(self.group or (path.stem if path.suffix else ""))
        return int(found[1]) if found else None

    @property
    def is_episode_file(self) -> bool:
        return not self.group and bool(_EPISODE_FILE.fullmatch(self.file.path.stem))


@dataclass(frozen=True, eq=False)
class Hdf5Source:
    """Reads episodes from one HDF5 file, or from a folder of them."""

    info: SourceInfo
    identity: str
    _episodes: dict[int, _Episode]
    # Each column's and camera's path within an episode.
    _keys: dict[str, str]
    # The arguments of `open`.
    _root: AnyPath
    _split: str | None

    @staticmethod
    def recognizes(root: AnyPath) -> bool:
        """True for one HDF5 file, or for a folder with files named like `episode_0.hdf5`."""
        files = _files(root)
        return files == [root] or any(_EPISODE_FILE.fullmatch(path.stem) for path in files)

    @staticmethod
    def may_open(root: AnyPath) -> bool:
        return bool(_files(root))

    @classmethod
    def open(cls, root: AnyPath, *, split: str | None = None) -> "Hdf5Source":
        """Open a file or folder. With `split`, use the episodes in `mask/SPLIT` by default."""
        return cls._of(root, split, _scanned(root), CONVENTIONS)

    def with_conventions(self, version: int) -> "Hdf5Source":
        """The dataset as the given version of the conventions reads it.

        Version 1 corrected no images, and did not know the columns of Isaac Lab or Mobile ALOHA. It
        also numbered a whole folder from 0 if one file had an unusual name.
        """
        if not self._episodes:
            return self
        return self._of(self._root, self._split, _scanned(self._root), version)

    @classmethod
    def _of(
        cls,
        root: AnyPath,
        split: str | None,
        files: list[_File],
        conventions: int,
    ) -> "Hdf5Source":
        scans = [file.scan for file in files if not isinstance(file.scan, str)]
        episodes = _numbered(files, keeps_numbers=conventions >= 2)
        demos = {number: demo for number, (_, demo) in episodes.items() if demo}
        keys = {
            _column_name(key): key for scan in scans for key in [*scan["columns"], *scan["cameras"]]
        }
        columns = _columns(scans)
        sizes = {_column_name(key): size for scan in scans for key, size in scan["cameras"].items()}
        # robomimic stores each observation a second time, shifted by one step.
        cameras = in_slot_order(name for name in sizes if not name.startswith("next_obs."))
        depth = {
            _column_name(key) for scan in scans for key in scan["cameras"] if key in scan["columns"]
        }
        oddities = list(_oddities(demos))
        unlisted = [] if split is None else _outside_mask(root, episodes, split, oddities)
        names = {number: _episode_name(root, episode) for number, episode in episodes.items()}
        info = SourceInfo(
            fps=_common_fps(root, scans),
            lengths={number: demo["frames"] for number, demo in demos.items() if demo["frames"]},
            columns=columns,
            cameras={name: _size_tuple(sizes[name]) for name in cameras},
            non_colour=[name for name in cameras if name in depth],
            corrections=_corrections(episodes) if conventions >= 2 else {},
            prompt=prompt_column(columns),
            tasks={number: demo["task"] for number, demo in demos.items() if demo["task"]},
            usual=usual_columns(columns, conventions),
            unlisted=unlisted,
            episode_names=names,
            # In a folder, another file may bring a demo of the same number.
            movable={
                number
                for number, episode in episodes.items()
                if number != episode.number
                or not (episode.is_episode_file or episode.file.path == root)
            },
            faults=[
                Fault(number, "unreadable_file", file.scan)
                for number, (file, _) in episodes.items()
                if isinstance(file.scan, str)
            ],
            oddities=oddities,
            location=str(root),
            metadata="attributes",
        )
        identity = digest(_FORMAT, [(f.path.name, f.stamp) for f in files], names)
        return cls(info, identity, episodes, keys, root, split)

    def read(self, episodes: Sequence[int], columns: Sequence[str]) -> Iterator[Rows | Fault]:
        runs = [list(run) for _, run in groupby(episodes, lambda e: self._episodes[e].file.path)]
        for run in runs:
            longest = max(self.info.lengths.get(episode, 1) for episode in run)
            at_once = min(max(_FRAMES_AT_ONCE // longest, 1), _EPISODES_AT_ONCE)
            for first in range(0, len(run), at_once):
                yield from self._blocks(run[first : first + at_once], columns)

    def clip(self, episode: int, camera: str) -> "_Hdf5Clip | MissingClip":
        file, demo = self._episodes[episode]
        assert demo and not isinstance(file.scan, str)
        counts = dict(zip(file.scan["cameras"], demo["images"], strict=True))
        name = f"{demo['group']}/{self._keys[camera]}".lstrip("/")
        if count := counts.get(self._keys[camera]):
            return _Hdf5Clip(file.path, name, count, is_depth=camera in self.info.non_colour)
        return MissingClip(f"{name} in {file.path}")

    def episode_metadata(self) -> dict[int, Json]:
        return {number: demo["fields"] for number, (_, demo) in self._episodes.items() if demo}

    def stored_split(self) -> StoredSplit:
        """In a file with `mask/valid`, the listed demos are held out and the others train."""
        listed: dict[str, set[str]] = {}
        trained: list[int] = []
        held_out: list[int] = []
        for number, episode in self._episodes.items():
            path, _, scan = episode.file
            if path.name not in listed:
                masks = {} if isinstance(scan, str) else scan["masks"]
                listed[path.name] = {g for name in _HELD_OUT_MASKS for g in masks.get(name, ())}
            if episode.group in listed[path.name]:
                held_out.append(number)
            elif listed[path.name]:
                trained.append(number)
        return StoredSplit(trained, held_out)

    def require_unchanged(self, episode: int) -> None:
        require_stamp(*self._episodes[episode].file[:2])

    def _blocks(self, episodes: list[int], columns: Sequence[str]) -> list[Rows | Fault]:
        """Read episodes that are all in the same file."""
        path = self._episodes[episodes[0]].file.path
        try:
            self.require_unchanged(episodes[0])
            with opened(path) as file:
                return [self._rows(file, episode, columns) for episode in episodes]
        except DataError as error:
            if len(episodes) == 1:
                return [Fault(episodes[0], "unreadable_file", str(error))]
        # Retry one at a time, so that only the damaged episode gets a fault.
        return [block for episode in episodes for block in self._blocks([episode], columns)]

    def _rows(self, file: Any, episode: int, columns: Sequence[str]) -> Rows | Fault:
        (path, *_), demo = self._episodes[episode]
        assert demo is not None
        cells = {}
        frames = demo["frames"]
        for name in columns:
            key = f"{demo['group']}/{self._keys[name]}".lstrip("/")
            column = self.info.columns[name]
            array = stored_array(file, key, path)
            size = 0 if array is None else max(array.nbytes, array.size * _WORKING_BYTES_PER_VALUE)
            try:
                limits.require_memory(f"episode {episode}: {key} in {path}", size, TOO_LARGE)
            except ConfigError as error:
                return Fault(episode, "unreadable_file", str(error))
            try:
                if array is None:
                    raise ValueError("is absent")
                values = np.asarray(array[()])
                if array.ndim == 0 or (column.kind == "text" and array.size == 1):
                    values = np.broadcast_to(values.reshape(1), frames)
                cells[name] = as_cells(values, column, frames)
            except ValueError as error:
                return malformed(episode, key, error, path)
        return Rows(episode, cells)


@dataclass(frozen=True)
class _Hdf5Clip(StillClip):
    """The images of one camera in one episode, stored as an HDF5 array."""

    path: AnyPath
    name: str
    count: int
    is_depth: bool

    @property
    def frames(self) -> int:
        return self.count

    @property
    def files(self) -> list[AnyPath]:
        return [self.path]

    @cached_property
    def address(self) -> str:
        return ascii((str(self.path), self.name))

    def cells(self, numbers: Sequence[int]) -> Iterator[Any]:
        for first in range(0, len(numbers), _IMAGES_AT_ONCE):
            with opened(self.path) as file:
                array = stored_array(file, self.name, self.path)
                cells = [np.asarray(array[n]) for n in numbers[first : first + _IMAGES_AT_ONCE]]
            for cell in cells:
                if cell.ndim < 2:
                    yield cell.tobytes()
                elif cell.dtype.kind == "f" and not self.is_depth:
                    yield as_bytes(cell, self._pixel_maximum)
                else:
                    yield cell

    def prefetch(self, numbers: Sequence[int]) -> None:
        # Downloading under h5py's lock would make all threads take turns.
        with opened(self.path) as file:
            spans = list(_byte_ranges(stored_array(file, self.name, self.path), numbers))
        prefetch(self.path, spans)

    @cached_property
    def _pixel_maximum(self) -> int:
        with opened(self.path) as file:
            samples = (file[self.name][n] for n in (0, self.count // 2, self.count - 1))
            return 255 if runs_to_255(samples) else 1


def _byte_ranges(array: Any, rows: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yield the (start, stop) byte ranges in the file that hold these rows of an array."""
    if array.chunks is None:
        start = array.id.get_offset() or 0
        size = array.id.get_storage_size() // len(array)
        yield from ((start + row * size, start + (row + 1) * size) for row in rows)
        return
    corners = [range(0, side, step) for side, step in zip(array.shape, array.chunks, strict=True)]
    for corner in product({row - row % array.chunks[0] for row in rows}, *corners[1:]):
        chunk = array.id.get_chunk_info_by_coord(corner)
        if chunk.size:
            yield chunk.byte_offset, chunk.byte_offset + chunk.size


def _files(root: AnyPath) -> list[AnyPath]:
    is_folder = root.is_dir()
    # A root's links are resolved, and in the Hub's cache they lead to files without a suffix.
    if not is_folder and not root.suffix and root.is_file():
        with root.open("rb") as file:
            return [root] if file.read(len(_SIGNATURE)) == _SIGNATURE else []
    paths = root.iterdir() if is_folder else [root]
    named = (path for path in paths if path.suffix.lower() in _SUFFIXES and path.name[0] != ".")
    return sorted((path for path in named if path.is_file()), key=lambda p: naturally(p.name))


def _scanned(root: AnyPath) -> list[_File]:
    """Scan each file under `root`, using the cached scan of a file that has not changed."""
    cached = index_cache(root, f"hdf5-{_FORMAT}")
    known = cached.read_json() or {}
    files = list(across(root, partial(_scanned_file, known), _files(root)))
    # A failed scan is not cached, because the cause may only be the file's permissions.
    now = {f.path.name: [list(f.stamp), f.scan] for f in files if not isinstance(f.scan, str)}
    if now != known:
        cached.write_json(now)
    return files


def _scanned_file(known: dict[str, Any], path: AnyPath) -> _File:
    current = stamp(path)
    before, scan = known.get(path.name, ((), None))
    if current != tuple(before):
        size = current.size
        prefetch(path, [(0, 1), (size - 1, size)] if size else [])
        try:
            scan = scan_file(path)
        except DataError as error:
            scan = str(error)
    return _File(path, current, scan)


def _numbered(files: list[_File], *, keeps_numbers: bool) -> dict[int, _Episode]:
    """Give each episode its id: the number in its name if all are distinct, or else count from 0.

    With `keeps_numbers`, a file like `episode_7.hdf5` keeps its number whatever else is in the
    folder, and the other episodes are numbered after the last such file.
    """
    episodes = []
    for file in files:
        # An unreadable file may hold any number of episodes, so later ids would be wrong.
        if isinstance(file.scan, str) and (
            len(files) == 1 or not _EPISODE_FILE.fullmatch(file.path.stem)
        ):
            raise DataError(file.scan)
        demos = [None] if isinstance(file.scan, str) else file.scan["demos"]
        episodes += [_Episode(file, demo) for demo in demos]
    by_number = {e.number: e for e in episodes if e.number is not None}
    if len(by_number) < len(episodes):
        usual = [e for e in reversed(episodes) if keeps_numbers and e.is_episode_file]
        by_number = {e.number: e for e in usual if e.number is not None}
        others = [e for e in episodes if e.number is None or by_number.get(e.number) is not e]
        by_number |= dict(enumerate(others, max(by_number, default=-1) + 1))
    return dict(sorted(by_number.items()))


def _episode_name(root: AnyPath, episode: _Episode) -> str:
    """`lift.hdf5/demo_3`. The file is left out if it is the root, and the demo if there is none."""
    if episode.file.path == root and episode.group:
        return episode.group
    return f"{episode.file.path.name}/{episode.group}".rstrip("/")


def _size_tuple(size: list[int] | None) -> tuple[int, int] | None:
    return (size[0], size[1]) if size else None


def _column_name(key: str) -> str:
    return key.replace("/", ".")


def _columns(scans: list[FileScan]) -> dict[str, Column]:
    """Each column with its most common width, and a kind that holds it exactly in every file."""
    seen: dict[str, Counter[Column]] = {}
    for scan in scans:
        for key, column in scan["columns"].items():
            seen.setdefault(_column_name(key), Counter())[Column(*column)] += len(scan["demos"])
    columns = {name: counts.most_common(1)[0][0] for name, counts in sorted(seen.items())}
    for name, usual in columns.items():
        kinds = {column.kind for column in seen[name]}
        if len(kinds) > 1 and kinds.isdisjoint(("text", "other")):
            columns[name] = usual._replace(kind="float64")
    return columns


def _corrections(episodes: dict[int, _Episode]) -> dict[str, dict[int, Correction]]:
    """The image corrections by camera and episode. A folder may mix compressed and raw files."""
    corrections: dict[str, dict[int, Correction]] = {}
    for number, (file, _) in episodes.items():
        if not isinstance(file.scan, str):
            for key, correction in file.scan["corrections"].items():
                corrections.setdefault(_column_name(key), {})[number] = correction
    return corrections


def _common_fps(root: AnyPath, scans: list[FileScan]) -> float | None:
    rates = sorted({scan["fps"] for scan in scans if scan["fps"]})
    if len(rates) > 1:
        raise DataError(
            f"the files in {root} have different frame rates ({listing(rates)}). Give the files "
            "of each rate their own entry."
        )
    return float(rates[0]) if rates else None


def _outside_mask(
    root: AnyPath, episodes: dict[int, _Episode], split: str, oddities: list[Oddity]
) -> list[int]:
    """The episodes that `mask/SPLIT` does not list. Names that match none go into `oddities`."""
    scans = {f.path: f.scan for f, _ in episodes.values() if not isinstance(f.scan, str)}
    split = split.removeprefix("mask/")
    if lacking := [scan for scan in scans.values() if split not in scan["masks"]]:
        hint = nearest(split, list(lacking[0]["masks"]) or ["(none)"])
        raise ConfigError(f'{root} has no mask/{split}. Correct "split". {hint}')
    listed = {(path, f"data/{name}") for path, s in scans.items() for name in s["masks"][split]}
    present = {(file.path, demo["group"]): n for n, (file, demo) in episodes.items() if demo}
    absent = sorted((group for _, group in listed - present.keys()), key=naturally)
    if absent:
        message = f"mask/{split} lists {listing(absent, most=3)}, which the file does not contain."
        oddities.append(
            Oddity("absent_in_mask", message, "The other episodes in the mask are used.")
        )
    return [number for key, number in present.items() if key not in listed]


def _oddities(demos: dict[int, Demo]) -> Iterator[Oddity]:
    if empty := [number for number, demo in demos.items() if not demo["frames"]]:
        message = f"episodes with no frames are skipped: {listing(empty)}."
        yield Oddity("empty_episode", message, "Remove them.")
