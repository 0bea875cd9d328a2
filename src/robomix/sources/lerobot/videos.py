"""Finding each episode's video from the metadata, and detecting when the metadata is wrong.

In v3, many episodes share a video file. An episode's *pointer* gives the file and its *span*, the
time range within that file. Tools that merge, split or delete episodes rewrite the pointers, and
often get them wrong. A wrong pointer still leads to frames, so nothing fails, but the images are
another episode's. Three signs reveal this: spans that overlap, *stray* files that nothing points
to, and spans with exactly the number of frames that another episode needs.
"""

import filecmp
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from robomix.base.errors import DataError, listing
from robomix.base.properties import cached_property
from robomix.media import VideoClip, video_index
from robomix.sources.lerobot import metadata
from robomix.sources.lerobot.index import DatasetIndex
from robomix.sources.source import Suspicion
from robomix.sources.swapped_videos import misplaced_videos
from robomix.storage import AnyPath, in_order_of_names, is_remote, relative, stamp


class Pointer(NamedTuple):
    """Where an episode lies in a shared video: the (chunk, file) numbers, and times in seconds."""

    file: tuple[int, int]
    start: float
    end: float | None


# In frame periods: how far a video's length may be from that of its spans.
_SLACK = 2.5


class CameraVideos:
    """One camera's pointers, of all listed episodes, whether or not their rows are readable."""

    def __init__(
        self, root: AnyPath, index: DatasetIndex, camera: str, remote_root: AnyPath | None
    ) -> None:
        """Videos that `root` lacks are read from `remote_root`, if that is given."""
        self._root = root
        self._index = index
        self._camera = camera
        self._remote_root = remote_root
        # For each shared file: its episodes, the extent of their spans, and those that overlap.
        self._episodes: dict[tuple[int, int], list[int]] = defaultdict(list)
        self.pointers: dict[int, Pointer] = {}
        self.extents: dict[tuple[int, int], tuple[float, float]] = {}
        self.overlaps: dict[int, int] = {}
        for episode, chunk, file, start, end in sorted(index.videos.get(camera, ()), key=_start):
            self.pointers[episode] = Pointer((chunk, file), start, end)
            self._episodes[chunk, file].append(episode)
        for shared, episodes in self._episodes.items():
            self._find_overlaps(shared, episodes)

    def names(self, episode: int) -> list[str]:
        """The relative paths that the episode's video may have, likeliest first."""
        pointer = self.pointers.get(episode)
        file = None
        if pointer:
            file = pointer.file
        elif len(self._index.episodes) == 1:
            # A dataset's only episode needs no pointer into a shared file.
            file = (0, 0)
        return metadata.video_paths(self._index.info, episode, self._camera, file)

    def path(self, episode: int) -> AnyPath | None:
        roots = filter(None, (self._root, self._remote_root))
        paths = (root / name for root in roots for name in self.names(episode))
        return next((path for path in paths if path.is_file()), None)

    def clip(self, episode: int, path: AnyPath) -> VideoClip:
        """The episode's span of the video at `path`, without its timestamps or any doubt."""
        pointer = self.pointers.get(episode)
        return VideoClip(
            path,
            self._index.lengths[self._index.slots[episode]],
            self._index.info.fps,
            span=pointer and (pointer.start, pointer.end),
            extent=pointer and self.extents[pointer.file],
        )

    def doubt(self, episode: int, path: AnyPath) -> str | None:
        """Why the episode's span of the shared video at `path` may be another episode's.

        For a tidy dataset this lists the camera's folders once, and opens no video.
        """
        if episode not in self.pointers:
            return None
        if episode in self.overlaps:
            reason = (
                "its time range in the shared video overlaps that of episode "
                f"{self.overlaps[episode]}"
            )
        elif self._is_misnumbered(self.pointers[episode].file, path):
            reason = (
                "the video pointers in meta/episodes skip a file, and run past the end of "
                f"{path.name}"
            )
        elif episode in self._may_belong_in_strays:
            reason = f"its frames may really be in {self._stray_names}, which no episode points to"
        elif self._has_short_span and episode in self.misplaced:
            reason = "its time range has exactly the number of frames that another episode needs"
        else:
            return None
        return f"{reason}, so it may show another episode's images. Run `robomix check`."

    def suspicions(self) -> Iterator[Suspicion]:
        """Yield each sign of wrong pointers. This lists the folders, and opens stray videos."""
        if self.overlaps:
            pairs = dict.fromkeys(f"{min(p)} and {max(p)}" for p in sorted(self.overlaps.items()))
            message = (
                f"the time ranges of episodes {listing(pairs, most=3)} overlap in {self._camera}."
            )
            yield Suspicion(sorted(self.overlaps), message)
        for file, episodes in self._episodes.items():
            path = self.path(episodes[0])
            if path and self._is_misnumbered(file, path):
                message = (
                    f"the video pointers of {self._camera} skip a file, and run past the end of "
                    f"{path.name}."
                )
                yield Suspicion(sorted(episodes), message)
        if self._strays:
            names = self._stray_names
            message = (
                f"no episode points to {names}, so the video pointers of {self._camera} may be "
                "wrong."
            )
            yield Suspicion(sorted(self._may_belong_in_strays), message)

    def _find_overlaps(self, file: tuple[int, int], episodes: list[int]) -> None:
        """Record a shared file's extent and its overlaps. `episodes` are sorted by start time."""
        period = 1 / self._index.info.fps
        slots = self._index.slots
        # The latest end so far, and the episode that has it.
        reach, furthest = -math.inf, episodes[0]
        for episode, following in zip(episodes, [*episodes[1:], None], strict=True):
            _, start, end = self.pointers[episode]
            if end is None:
                frames = self._index.lengths[slots[episode]] if episode in slots else 0
                end = start + period * frames
                # Whatever the rows need, the next episode's frames are not this one's.
                if following is not None and self.pointers[following].start > start:
                    end = self.pointers[following].start
                    self.pointers[episode] = Pointer(file, start, end)
            # Episodes with one file each may all have the same file numbers and start at 0.
            if (
                min(reach, end) - start > period / 2
                and self.names(episode)[0] == self.names(furthest)[0]
            ):
                self.overlaps.setdefault(furthest, episode)
                self.overlaps[episode] = furthest
            if end > reach:
                reach, furthest = end, episode
        self.extents[file] = self.pointers[episodes[0]].start, reach

    def _follows_a_gap(self, file: tuple[int, int]) -> bool:
        """Whether no episode points to the file before this one."""
        chunk, number = file
        if number:
            return (chunk, number - 1) not in self._episodes
        return chunk > 0 and (chunk - 1, 0) not in self._episodes

    def _is_misnumbered(self, file: tuple[int, int], path: AnyPath) -> bool:
        """Whether pointers meant for earlier files name this one, and so run past its end.

        This does not look for the skipped files, because a download from the Hub leaves them out.
        """
        if not self._follows_a_gap(file) or path != self.path(self._episodes[file][-1]):
            return False
        earliest, latest = self.extents[file]
        return 0 < self._seconds(path) < latest - earliest - _SLACK / self._index.info.fps

    @cached_property
    def _has_short_span(self) -> bool:
        """Whether the pointers alone give some episode too few frames."""
        index = self._index
        return any(
            end is not None
            and round((end - start) * index.info.fps) < index.lengths[index.slots[e]] - 1
            for e, (_, start, end) in self.pointers.items()
            if e in index.slots
        )

    @cached_property
    def misplaced(self) -> set[int]:
        """The episodes with exactly the frames that another one needs. This opens all videos."""
        paths = {episode: self.path(episode) for episode in self._index.episodes}
        clips = {episode: self.clip(episode, path) for episode, path in paths.items() if path}
        return {e for found in misplaced_videos(self._camera, clips) for e in found.episodes}

    @cached_property
    def _episodes_by_video(self) -> dict[AnyPath, list[int]]:
        """Each video on disk that an episode leads to, with those episodes."""
        known = {*self._index.episodes, *(fault[0] for fault in self._index.faults)}
        groups = [[episode] for episode in known - self.pointers.keys()]
        for episodes in self._episodes.values():
            is_shared = self.path(episodes[0]) == self.path(episodes[-1])
            groups += [episodes] if is_shared else [[episode] for episode in episodes]
        by_video: dict[AnyPath, list[int]] = defaultdict(list)
        for episodes in groups:
            path = self.path(episodes[0])
            if path and is_remote(path) == is_remote(self._root):
                by_video[path] += episodes
        return by_video

    @cached_property
    def _strays(self) -> list[AnyPath]:
        # Search the same relative path in every chunk's folder, with any number in the name.
        patterns = {
            metadata.any_number(relative(p, self._root), self._camera)
            for p in self._episodes_by_video
        }
        found = {path for pattern in patterns for path in self._root.glob(pattern)}
        # A video that has been downloaded since `_episodes_by_video` was made is not a stray.
        expected = {self._root / self.names(episodes[0])[0] for episodes in self._episodes.values()}
        return in_order_of_names(
            path
            for path in found - self._episodes_by_video.keys() - expected
            if not path.name.startswith(".")
        )

    @property
    def _stray_names(self) -> str:
        return listing((relative(path, self._root) for path in self._strays), most=3)

    @cached_property
    def _may_belong_in_strays(self) -> set[int]:
        return set(self._may_belong_in(self._strays)) if self._strays else set()

    def _may_belong_in(self, strays: list[AnyPath]) -> Iterator[int]:
        """Yield the episodes that would fit one of `strays` as well as the file they point to."""
        seconds = {path: self._seconds(path) for path in strays}
        slack = _SLACK / self._index.info.fps
        for video, episodes in self._episodes_by_video.items():
            # An exact copy would show the same images.
            others = [s for path, s in seconds.items() if not _are_copies(path, video)]
            duration = self._seconds(video)
            pointer = self.pointers.get(episodes[0])
            if pointer is None:
                # A file that is named for its episode is trusted if it has the episode's length.
                slot = self._index.slots.get(episodes[0])
                if slot is not None:
                    needed = self._index.lengths[slot] / self._index.info.fps
                    fits_a_stray = any(abs(s - needed) <= slack for s in others)
                    if abs(duration - needed) > slack and fits_a_stray:
                        yield from episodes
                continue
            if self.overlaps:
                # Some pointers are wrong for certain, so any that would fit elsewhere may be.
                longest = max(others, default=0) + slack
                for episode in episodes:
                    span = self.pointers[episode]
                    if (span.end or span.start) <= longest:
                        yield episode
                continue
            needed = self.extents[pointer.file][1]
            if any(needed - slack <= s <= needed + abs(duration - needed) + slack for s in others):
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
