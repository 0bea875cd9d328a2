"""`EpisodeSource`: all that the rest of robomix knows about a dataset."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray
from typing_extensions import TypedDict

from robomix.storage import cache_dir

if TYPE_CHECKING:
    from robomix.media import Clip

# The kinds of column that can be actions or state.
NUMERIC = ("float32", "float64", "integer")


class Correction(TypedDict, total=False):
    """What makes a camera's stored images upright and RGB, in the form of `camera_options`."""

    # Clockwise degrees: 0, 90, 180 or 270.
    rotate: int
    # The order of the stored colours.
    channels: Literal["rgb", "bgr"]
    # For depth: the metres in one stored unit.
    depth_scale: float
    # For depth: the colour camera that shows the same view, or "none".
    aligned_with: str


class Column(NamedTuple):
    """One value, or one vector, for each frame."""

    # "float32", "float64", "integer" (booleans too), "text", or "other" for what cannot be read.
    kind: str
    width: int = 1
    # The name of each dimension, if known.
    names: Sequence[str] = ()
    # For a column of ids: the text that each stands for. Without it, no number is read as text.
    labels: Mapping[int, str] | None = None


class Slice(NamedTuple):
    """Dimensions `start` to `stop` of a column."""

    column: str
    start: int
    stop: int


class Fault(NamedTuple):
    """Why an episode cannot be used."""

    episode: int
    # One of the kinds of error in docs/check.md.
    kind: str
    # Names the file and the fix. The caller adds the entry.
    message: str


class Oddity(NamedTuple):
    """Something untidy that reading works around."""

    kind: str
    # What was found and what is done about it, as a sentence.
    message: str
    fix: str


class Suspicion(NamedTuple):
    """A sign that a camera's clips may be those of other episodes."""

    # Those that may show another's pictures; none if the sign is harmless to all.
    episodes: Sequence[int]
    message: str


@dataclass(frozen=True)
class StoredSplit:
    """The sides that a dataset gives to its episodes. It need not give one to all."""

    trained: Sequence[int] = ()
    held_out: Sequence[int] = ()
    # For a merge, by the name of each of its entries: an episode's id here, to its id there.
    merged_from: Mapping[str, Mapping[int, int]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SourceInfo:
    """What a dataset holds. Only the first three fields are needed."""

    # Frames per second; None if the dataset does not say.
    fps: float | None
    # The id of each readable episode, to its number of frames, which is at least 1.
    lengths: Mapping[int, int]
    columns: Mapping[str, Column]
    # In the order of their slots; each with the height and width that it records at, if known.
    cameras: Mapping[str, tuple[int, int] | None] = field(default_factory=dict)
    # The cameras that are known to hold depth or the like. They take no slot unless asked to.
    non_colour: Collection[str] = ()
    # By camera and episode, where the files say that the stored images are not upright RGB.
    corrections: Mapping[str, Mapping[int, Correction]] = field(default_factory=dict)
    # A frame's prompt is in the column `prompt`, else in one named "task", else in `tasks`, by
    # episode.
    prompt: str | None = None
    tasks: Mapping[int, str] = field(default_factory=dict)
    # Columns that word the task otherwise than `prompt` does, and may do it better.
    other_prompts: Sequence[str] = ()
    # For "actions" or "state": the columns that the format's convention makes it, where names alone
    # would mislead. An empty list says that no column is the obvious one.
    usual: Mapping[str, Sequence[str]] = field(default_factory=dict)
    robot_type: str = ""
    control_mode: str = ""
    # Parts of columns that a mapping may name, such as "action.left_arm", in their order.
    slices: Mapping[str, Slice] = field(default_factory=dict)
    # Readable episodes that are used only when an entry names them.
    unlisted: Collection[int] = ()
    # Readable episodes that lack frames in the middle, so that a chunk would jump there.
    with_gaps: Collection[int] = ()
    # Names by which a mixture file may list episodes, such as a file and a group in it.
    episode_names: Mapping[int, str] = field(default_factory=dict)
    # The ids that can come to mean other episodes, as when files are added or written again.
    movable: Collection[int] = ()
    # Episodes that should be there and cannot be read; they are not in `lengths`.
    faults: Sequence[Fault] = ()
    oddities: Sequence[Oddity] = ()
    # Where the data lives. Sources with the same location are split as one dataset.
    location: str | None = None
    # The version that was downloaded from there, which bundles record.
    commit: str | None = None
    # What messages call the place that states `fps`.
    metadata: str = "metadata"


class Rows(NamedTuple):
    """Consecutive frames, from `frame` of `episode` on.

    They may run on into the episodes that follow it among those that were asked for.
    """

    episode: int
    # Each column asked for: `(frames, width)` numbers, or one string per frame.
    columns: Mapping[str, NDArray[Any] | Sequence[str]]
    frame: int = 0


@dataclass(frozen=True)
class MissingClip:
    """The answer of `EpisodeSource.clip` for images that are not on this machine."""

    # Where they should be.
    path: str

    @property
    def is_remote(self) -> bool:
        """Whether the dataset has a home elsewhere. This asks nobody."""
        return False

    def can_fetch(self) -> bool:
        """Whether that home has these images. This downloads none of them."""
        return False

    def fetch(self) -> "Clip | None":
        """Download the images, if that can be done."""
        return None


class EpisodeSource(Protocol):
    """A dataset of episodes in any format. Give one to a mixture as `{"source": ..., "name": ...}`.

    Several threads may call it at once, as may forked processes. For Ray and for spawned workers
    it must be picklable. It raises a `DataError` with the place and the fix for data that it
    cannot read, and leaves it to the caller to name the entry.

    It may also have any of the methods in `robomix.sources.optional_methods`.
    """

    @property
    def info(self) -> SourceInfo:
        """What it holds. It is read once, when a mixture is opened."""
        ...

    @property
    def identity(self) -> str:
        """A text that changes whenever its numbers or texts do, and is otherwise the same in every
        process. Decoded columns are cached under it."""
        ...

    def read(self, episodes: Sequence[int], columns: Sequence[str]) -> Iterable[Rows | Fault]:
        """Every frame of `episodes`, which ascend, exactly once, in blocks of any size and order.

        A `Fault` in place of an episode's frames lets `robomix check` go on to find the others.
        """
        ...

    def clip(self, episode: int, camera: str) -> "Clip | MissingClip":
        """The images of one of `info.cameras`, one for each frame. Nothing is decoded yet."""
        ...


def cache_folder(location: str) -> str:
    """Where the index and the decoded columns of the dataset at `location` are kept."""
    # Text, not Path: building paths would be a third of the time to open an indexed dataset.
    return f"{cache_dir()}/columns/{xxhash.xxh3_128_hexdigest(os.fsencode(location))}"


def within_episodes(
    blocks: Iterable[Rows | Fault], info: SourceInfo, episodes: Sequence[int]
) -> Iterator[Rows | Fault]:
    """What `read` gave for `episodes`, cut so that no block runs on into another episode."""
    slots = {episode: slot for slot, episode in enumerate(episodes)}
    for block in blocks:
        if isinstance(block, Fault):
            yield block
            continue
        slot, frame, done = slots[block.episode], block.frame, 0
        while done < len(next(iter(block.columns.values()))) and slot < len(episodes):
            rows = slice(done, done := done + info.lengths[episodes[slot]] - frame)
            yield Rows(episodes[slot], {n: own[rows] for n, own in block.columns.items()}, frame)
            slot, frame = slot + 1, 0


def by_episode(
    source: EpisodeSource, info: SourceInfo, episodes: Sequence[int], column: str
) -> Iterator[tuple[int, NDArray[Any] | Sequence[str]] | Fault]:
    """Each episode with all of its frames of one column, once they have come."""
    pieces: dict[int, dict[int, Any]] = defaultdict(dict)
    for block in within_episodes(source.read(episodes, [column]), info, episodes):
        if isinstance(block, Fault):
            yield block
        elif len(cells := block.columns[column]) == info.lengths[block.episode]:
            yield block.episode, cells
        else:
            own = pieces[block.episode]
            own[block.frame] = cells
            if sum(map(len, own.values())) == info.lengths[block.episode]:
                yield (
                    block.episode,
                    np.concatenate([own[n] for n in sorted(pieces.pop(block.episode))]),
                )


def image_shape(shape: object) -> tuple[int, int, int] | None:
    """Height, width and channels, from a shape with its channels first, last or left out."""
    if not isinstance(shape, list | tuple) or not all(type(side) is int for side in shape):
        return None
    if len(shape) != 3:
        return (shape[0], shape[1], 1) if len(shape) == 2 else None
    return (shape[0], shape[1], shape[2]) if shape[2] <= 4 else (shape[1], shape[2], shape[0])


def equal_spans(ids: NDArray[Any]) -> Iterator[tuple[int, int]]:
    """The (start, stop) of each stretch of equal values in a `(rows,)` column that has rows."""
    return pairwise([0, *((ids[1:] != ids[:-1]).nonzero()[0] + 1).tolist(), len(ids)])
