"""`MemorySource`: episodes that a program already holds as arrays."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from robomix.base.errors import ConfigError, DataError, listing
from robomix.sources.arrays import depth_size
from robomix.sources.source import Column, Rows, SourceInfo, image_shape

if TYPE_CHECKING:
    from robomix.media import Clip

_Cells = NDArray[Any] | list[str]


class MemorySource:
    """A dataset made from episodes in memory.

    It gives exactly the batches that the same data would give from a LeRobot folder. Numbers and
    text are copied. Images are not, so do not change them afterwards.

    >>> source = MemorySource([{"action": a, "observation.state": s, "task": "lift"}], fps=10)
    >>> mixture = Mixture.open({"datasets": [{"source": source, "name": "lift"}]})

    Each column of an episode holds one of these:

    - Numbers: a `(frames, ...)` array, list or tensor.
    - Text: one string for the whole episode, or one string per frame.
    - Images: an array with four axes. A column whose name starts with `observation.image` may also
      hold a list of Pillow images, encoded bytes or paths.
    - Depth images: one channel, as floats in metres or 16-bit integers in millimetres. They may
      also be a `(frames, height, width)` array with `depth` in its name.

    Args:
        episodes: one dict of columns for each episode, all with the same column names. The episodes
            are numbered from 0.
        fps: frames per second.
        robot_type: together with the entry's `control_mode`, this decides which datasets share
            normalization statistics.

    Raises:
        ConfigError: if an argument has the wrong type or value.
        DataError: if the episodes disagree on their columns, or the columns on their length.
    """

    info: SourceInfo
    identity: str
    _tables: list[dict[str, _Cells]]
    _images: list[dict[str, Any]]

    def __init__(
        self, episodes: Iterable[Mapping[str, Any]], fps: float, robot_type: str | None = None
    ) -> None:
        if isinstance(fps, bool) or not isinstance(fps, Real) or not 0 < float(fps) < math.inf:
            raise ConfigError(
                f"fps must be a positive number of frames per second, not {fps!r:.80}."
            )
        if not isinstance(robot_type, str | None):
            raise ConfigError(f"robot_type must be text, not {robot_type!r:.80}.")
        given = _checked(episodes)
        cameras = [name for name, values in given[0].items() if _holds_images(name, values)]
        self._tables = [_table(n, episode, cameras) for n, episode in enumerate(given)]
        columns = {name: _column(name, self._tables) for name in self._tables[0]}
        cameras += [name for name in columns if _holds_depth(name, given[0][name])]
        self._images = [{name: episode[name] for name in cameras} for episode in given]
        shapes = {name: _image_shape(given[0][name][0]) for name in cameras}
        self.info = SourceInfo(
            fps=float(fps),
            lengths={n: len(next(iter(table.values()))) for n, table in enumerate(self._tables)},
            columns=columns,
            cameras={name: shape and shape[:2] for name, shape in shapes.items()},
            non_colour=[name for name, shape in shapes.items() if shape and shape[2] == 1],
            robot_type=robot_type or "",
        )
        self.identity = _hash(self._tables)

    def read(self, episodes: Sequence[int], columns: Sequence[str]) -> Iterator[Rows]:
        for episode in episodes:
            yield Rows(episode, {name: self._tables[episode][name] for name in columns})

    def clip(self, episode: int, camera: str) -> "Clip":
        from robomix.media import ImageClip

        images = self._images[episode][camera]
        is_metres = camera in self.info.non_colour and np.asarray(images[0]).dtype.kind == "f"
        return ImageClip(images, depth_unit=1.0 if is_metres else None)

    def __repr__(self) -> str:
        return f"<MemorySource of {len(self._tables):,} episodes: {listing(self.info.columns)}>"


def _checked(episodes: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    given = list(episodes) if isinstance(episodes, Iterable) else []
    if not given or not all(isinstance(episode, Mapping) for episode in given):
        raise ConfigError(
            'MemorySource takes a list of episodes, each a dict like {"action": ..., "task": ...}.'
        )
    for number, episode in enumerate(given):
        if unshared := sorted(map(str, episode.keys() ^ given[0].keys())):
            raise DataError(
                f"MemorySource: only one of episodes 0 and {number} has {listing(unshared)}. "
                "Give every episode the same columns.",
                kind="malformed_rows",
                episode=number,
            )
    return given


def _holds_images(name: str, values: Any) -> bool:
    if str(name).startswith("observation.image"):
        return True
    # A list of frames is judged by its first, so as not to copy them all into one array.
    is_list = isinstance(values, list | tuple) and len(values) > 0
    return (np.ndim(values[0]) + 1 if is_list else np.ndim(values)) == 4


def _holds_depth(name: str, values: Any) -> bool:
    """Whether a non-image column holds depth images. It is then both a column and a camera."""
    first = np.asarray(values if isinstance(values, str) else values[0])
    return depth_size(str(name), first.shape, first.dtype) is not None


def _image_shape(image: Any) -> tuple[int, int, int] | None:
    """Height, width and channels of an array or a Pillow image; None for a file."""
    return None if isinstance(image, str | bytes | PathLike) else image_shape(np.shape(image))


def _table(number: int, episode: Mapping[str, Any], cameras: list[str]) -> dict[str, _Cells]:
    """An episode's numbers as `(frames, width)` arrays, and its texts as one string per frame."""
    place = f"MemorySource, episode {number}"
    per_frame = {name: values for name, values in episode.items() if not isinstance(values, str)}
    try:
        counts = {name: len(values) for name, values in per_frame.items()}
    except TypeError:
        name = next(name for name, values in per_frame.items() if np.ndim(values) == 0)
        raise DataError(
            f"{place}: {name} is a single value. Give one value for each frame.",
            kind="malformed_rows",
            episode=number,
        ) from None
    if len(set(counts.values())) != 1 or 0 in counts.values() or counts.keys() <= set(cameras):
        found = listing(f"{name} has {count}" for name, count in counts.items()) or "it has none"
        raise DataError(
            f"{place} needs actions, and every column must have the same number of frames (at "
            f"least one), but {found}.",
            kind="malformed_rows",
            episode=number,
        )
    frames = next(iter(counts.values()))
    return {
        name: [values] * frames if isinstance(values, str) else _cells(values, number, name)
        for name, values in episode.items()
        if name not in cameras
    }


def _cells(values: Any, episode: int, name: str) -> _Cells:
    place = f"MemorySource, episode {episode}: {name}"
    if all(isinstance(value, str) for value in values):
        return list(map(str, values))
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(
            f"{place} is not an array ({error}). Give it the shape (frames, width).",
            kind="malformed_rows",
            episode=episode,
        ) from None
    if array.dtype.kind not in "biuf":
        raise DataError(
            f"{place} holds {array.dtype.name}, not numbers or text. Leave it out.",
            kind="malformed_rows",
            episode=episode,
        )
    return array.reshape(len(array), array.size // len(array)).copy()


def _column(name: str, tables: list[dict[str, _Cells]]) -> Column:
    """Describe a column with a kind that holds it exactly in every episode."""
    found = [_kind_and_width(table[name]) for table in tables]
    first = found[0]
    for number, column in enumerate(found):
        if column.width != first.width or (column.kind == "text") != (first.kind == "text"):
            raise DataError(
                f"MemorySource, episode {number}: {name} is {column.width} wide ({column.kind}), "
                f"but in episode 0 it is {first.width} wide ({first.kind}). "
                "Use the same width and type in every episode.",
                kind="malformed_rows",
                episode=number,
            )
    return first if len(set(found)) == 1 else first._replace(kind="float64")


def _kind_and_width(cells: _Cells) -> Column:
    if isinstance(cells, list):
        return Column("text")
    if cells.dtype.kind != "f":
        return Column("integer", cells.shape[1])
    return Column("float32" if cells.itemsize <= 4 else "float64", cells.shape[1])


def _hash(tables: list[dict[str, _Cells]]) -> str:
    digest = xxhash.xxh3_128()
    for table in tables:
        for name, cells in table.items():
            is_text = isinstance(cells, list)
            digest.update(ascii((name, cells if is_text else np.shape(cells))).encode())
            if isinstance(cells, np.ndarray):
                digest.update(cells.dtype.str.encode() + cells.tobytes())
    return digest.hexdigest()
