"""Where the metadata says that each episode's video lies, and when not to believe it.

Tools that merge, split or delete episodes rewrite the pointers into shared video files, and often
get them wrong. A wrong pointer still leads to frames, so nothing fails: the pictures are just
another episode's. Two traces give it away: spans that overlap, and files that nothing points to.
"""

import filecmp
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from robomix.errors import DataError, listing
from robomix.media import video_index
from robomix.properties import cached_property
from robomix.sources.lerobot import metadata
from robomix.sources.lerobot.index import DatasetIndex
from robomix.sources.source import Suspicion
from robomix.storage import AnyPath, in_order_of_names, is_remote, relative, stamp


class Pointer(NamedTuple):
    """An episode's place in a shared file: its [chunk, file] numbers, and seconds."""

    file: tuple[int, int]
    start: float
    end: float | None


class CameraVideos:
    """One camera's pointers, of all listed episodes, whether or not their rows are readable."""

    def __init__(
        self, root: AnyPath, index: DatasetIndex, camera: str, home: AnyPath | None
    ) -> None:
        """`home` is where the videos that `root` lacks are read in place, if anywhere."""
        self._root, self._index, self._camera, self._home = root, index, camera, home
        # For each shared file: its episodes, the extent of their spans, and those that overlap.
        self._episodes: dict[tuple[int, int], list[int]] = defaultdict(list)
        self.pointers: dict[int, Pointer] = {}
        self.extents: dict[tuple[int, int], tuple[float, float]] = {}
        self.overlaps: dict[int, int] = {}
        for episode, chunk, file, start, end in sorted(index.videos.get(camera, ()), key=_start):
            self.pointers[episode] = Pointer((chunk, file), start, end)
            self._episodes[chunk, file].append(episode)
        for shared, episodes in self._episodes.items():
            self._survey(shared, episodes)

    def names(self, episode: int) -> list[str]:
        """The relative paths that the episode's video may have, likeliest first."""
        pointer = self.pointers.get(episode)
        # A lone episode needs no pointer into a shared file.
        file = pointer.file if pointer else (0, 0) if len(self._index.episodes) == 1 else None
        return metadata.video_paths(self._index.info, episode, self._camera, file)

    def path(self, episode: int) -> AnyPath | None:
        roots = filter(None, (self._root, self._home))
        paths = (root / name for root in roots for name in self.names(episode))
        return next((path for path in paths if path.is_file()), None)

    def doubt(self, episode: int) -> str | None:
        if episode not in self.overlaps:
            return None
        return (
            f"its span of the shared video overlaps that of episode {self.overlaps[episode]}, so "
            "it may show another episode's pictures. Run `robomix check`."
        )

    def suspicions(self) -> Iterator[Suspicion]:
        """This lists the camera's folders, and opens the videos that nothing points to."""
        if self.overlaps:
            pairs = dict.fromkeys(f"{min(p)} and {max(p)}" for p in sorted(self.overlaps.items()))
            message = f"the spans of episodes {listing(pairs, most=3)} overlap in {self._camera}."
            yield Suspicion(sorted(self.overlaps), message)
        if strays := self._strays():
            names = listing((relative(path, self._root) for path in strays), most=3)
            message = f"no episode points to {names}, so the pointers of {self._camera} may be off."
            yield Suspicion(sorted(self._may_belong_in(strays)), message)

    def _survey(self, file: tuple[int, int], episodes: list[int]) -> None:
        """`episodes` are in the order of their starts."""
        period, slots = 1 / self._index.info.fps, self._index.slots
        reach, furthest = -math.inf, episodes[0]
        for episode, following in zip(episodes, [*episodes[1:], None], strict=True):
            _, start, end = self.pointers[episode]
            if end is None:
                end = start + period * (
                    self._index.lengths[slots[episode]] if episode in slots else 0
                )
                # Whatever the rows need, the next episode's frames are not this one's.
                if following is not None and self.pointers[following].start > start:
                    end = self.pointers[following].start
                    self.pointers[episode] = Pointer(file, start, end)
            # With its own file each, episodes may all have the same numbers and start at 0.
            if (
                min(reach, end) - start > period / 2
                and self.names(episode)[0] == self.names(furthest)[0]
            ):
                self.overlaps.setdefault(furthest, episode)
                self.overlaps[episode] = furthest
            if end > reach:
                reach, furthest = end, episode
        self.extents[file] = self.pointers[episodes[0]].start, reach

    @cached_property
    def _homes(self) -> dict[AnyPath, list[int]]:
        """Each video on disk that an episode leads to, with those episodes."""
        homes = defaultdict(list)
        for episode in {*self._index.episodes, *(fault[0] for fault in self._index.faults)}:
            if (path := self.path(episode)) and is_remote(path) == is_remote(self._root):
                homes[path].append(episode)
        return homes

    def _strays(self) -> list[AnyPath]:
        # The same place in every chunk's folder, with any number in the name.
        patterns = {metadata.any_number(relative(p, self._root), self._camera) for p in self._homes}
        found = {path for pattern in patterns for path in self._root.glob(pattern)}
        return in_order_of_names(
            path for path in found - self._homes.keys() if not path.name.startswith(".")
        )

    def _may_belong_in(self, strays: list[AnyPath]) -> Iterator[int]:
        """The episodes whose frames could as well be in one of `strays` as where they point."""
        seconds = {path: self._seconds(path) for path in strays}
        slack = 2.5 / self._index.info.fps
        for home, episodes in self._homes.items():
            # An exact copy would show the same pictures.
            others = [s for path, s in seconds.items() if not _are_copies(path, home)]
            own = self._seconds(home)
            if (pointer := self.pointers.get(episodes[0])) is None:
                # A file that is named for its episode is believed, if it has the episode's length.
                slot = self._index.slots.get(episodes[0])
                needed = own if slot is None else self._index.lengths[slot] / self._index.info.fps
                is_suspect = abs(own - needed) > slack and any(
                    abs(s - needed) <= slack for s in others
                )
                yield from episodes * is_suspect
                continue
            if self.overlaps:
                # Some pointers are wrong for certain, so any that would fit elsewhere may be.
                longest = max(others, default=0) + slack
                spans = (self.pointers[episode] for episode in episodes)
                yield from (
                    e for e, p in zip(episodes, spans, strict=True) if (p.end or p.start) <= longest
                )
                continue
            needed = self.extents[pointer.file][1]
            if any(needed - slack <= s <= needed + abs(own - needed) + slack for s in others):
                yield from episodes

    def _seconds(self, path: AnyPath) -> float:
        with suppress(DataError):
            index = video_index(path)
            return float(index.times[-1] - index.times[0]) + (index.period or 0)
        return 0.0


def _are_copies(first: AnyPath, second: AnyPath) -> bool:
    if isinstance(first, Path) and isinstance(second, Path):
        return filecmp.cmp(first, second, shallow=False)
    return stamp(first) == stamp(second)


def _start(pointer: list[float]) -> float:
    return pointer[3]
