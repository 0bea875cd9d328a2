"""One LeRobot dataset (v2.0, v2.1 or v3.0), on disk or on the Hub."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from robomix.errors import DataError
from robomix.sources.lerobot import templates
from robomix.sources.lerobot.index import DatasetIndex, Fault, Oddity, cached_index
from robomix.sources.lerobot.info import read_info
from robomix.sources.lerobot.listing import read_episodes

if TYPE_CHECKING:
    from robomix.storage.hub import Snapshot as Location


class Segment(NamedTuple):
    """Consecutive rows of an episode in one parquet file."""

    path: Path
    start: int
    rows: int


class VideoSpan(NamedTuple):
    """Where an episode lies in a video file: its frame `i` is the file's `start_frame + i`."""

    path: Path
    start_frame: int
    frames: int


@dataclass(frozen=True, eq=False)
class Dataset:
    """A dataset as its rows show it. Errors leave it to the caller to name the entry."""

    root: Path
    index: DatasetIndex
    hub: "Location | None" = None

    @classmethod
    def open(cls, root: Path, hub: "Location | None" = None) -> "Dataset":
        """Index the dataset at the absolute path `root`, or take its index from the cache."""
        index = cached_index(root)
        if index is None:
            from robomix.sources.lerobot.reconcile import build_index

            index = build_index(root)
        return cls(root, index, hub)

    @classmethod
    def from_cache(cls, root: Path) -> "Dataset | None":
        """As `open`, but None where that would have to scan."""
        index = cached_index(root)
        return cls(root, index) if index else None

    @classmethod
    def from_hub(cls, hub: "Location", wanted: Collection[int] | None) -> "Dataset":
        """Fetch the rows of the `wanted` episodes (None for all), and no video, then open it."""
        info = read_info(hub.root)
        listed = read_episodes(hub.root, info) or {}
        episodes = [episode for episode in listed if wanted is None or episode in wanted]
        paths = {templates.data_paths(info, e, listed[e].data_file)[0] for e in episodes}
        hub.fetch(sorted(paths))
        dataset = cls.open(hub.root, hub)
        if listed and not dataset.faults.keys() & set(episodes):
            return dataset
        # The metadata points to the wrong files, so look in all of them.
        folder = f"{templates.data_folder(info)}/"
        hub.fetch([f for f in hub.listing() if f.startswith(folder) and f.endswith(".parquet")])
        return cls.open(hub.root, hub)

    @property
    def fps(self) -> float:
        return self.index.info.fps

    @property
    def cameras(self) -> dict[str, str]:
        """Feature key to "video" or "image" (embedded in the parquet files)."""
        declared, columns = self.index.info.cameras, self.index.columns
        embedded = {key for key in declared if key in columns and columns[key][0] == "other"}
        return {key: "image" if key in embedded else kind for key, kind in declared.items()}

    @property
    def faults(self) -> dict[int, Fault]:
        """The listed episodes that cannot be read."""
        return {episode: Fault(kind, message) for episode, kind, message in self.index.faults}

    @property
    def oddities(self) -> list[Oddity]:
        return [Oddity(*oddity) for oddity in self.index.oddities]

    def lengths(self, episodes: Iterable[int]) -> list[int]:
        """The frame count of each of these readable episodes."""
        lengths, slot = self.index.lengths, self.slot
        return [lengths[slot(episode)] for episode in episodes]

    def slot(self, episode: int) -> int:
        """The place of a readable episode in the index's lists."""
        try:
            return self._slots[episode]
        except KeyError:
            raise DataError(f"{self.root} has no readable episode {episode}.") from None

    def segments(self, episode: int) -> list[Segment]:
        """Where an episode's rows are, in frame order. Nearly always there is one segment."""
        runs = self.index.segments[self.slot(episode)]
        return [Segment(self.root / file, start, rows) for file, start, rows in runs]

    def video(self, episode: int, key: str) -> VideoSpan:
        """An episode's video of camera `key`, fetched from the Hub if need be."""
        paths, start = self.video_candidates(episode, key)
        path = self._first_on_disk(paths)
        if path is None and self.hub is not None:
            self.hub.fetch(paths[:1])
            if self._first_on_disk(paths) is None:
                self.hub.fetch(paths[1:])
            path = self._first_on_disk(paths)
        if path is None:
            raise DataError(
                f"episode {episode} has no video of {key}: {self.root / paths[0]} is missing. "
                "Restore it, exclude the episode, or work without images."
            )
        return VideoSpan(path, start, self.index.lengths[self.slot(episode)])

    def video_candidates(self, episode: int, key: str) -> tuple[list[str], int]:
        """The relative paths that the video may have, and the episode's first frame in it."""
        slot = self.slot(episode)
        pointer = self.index.videos[key][slot] if key in self.index.videos else None
        if pointer is None and len(self.index.episodes) == 1:
            pointer = [0, 0, 0.0]  # A lone episode needs no pointer into a shared file.
        paths = templates.video_paths(self.index.info, episode, key, pointer)
        return paths, round(pointer[2] * self.fps) if pointer else 0

    @cached_property
    def _slots(self) -> dict[int, int]:
        return {episode: slot for slot, episode in enumerate(self.index.episodes)}

    def _first_on_disk(self, paths: Sequence[str]) -> Path | None:
        return next((self.root / path for path in paths if (self.root / path).is_file()), None)
