"""Runs of images that are read and cached together: one camera in one episode, as a rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from robomix.errors import DataError, naming
from robomix.media.images import Cells, Pixels, Size, load_image, parquet_cells
from robomix.media.video import read_frames, video_index


class Clip(Protocol):
    """Numbered images. One with files is small and picklable, for another machine to decode."""

    @property
    def frames(self) -> int: ...

    @property
    def files(self) -> list[Path]:
        """What it is read from. A clip without files is never put in the frame cache."""
        ...

    @property
    def address(self) -> str:
        """Equal for clips of the same images, whichever entry or mixture they came through."""
        ...

    def read(self, numbers: Sequence[int], box: Size) -> Iterator[Pixels]:
        """Yield the images `numbers`, which ascend strictly, resized to fit `box`."""
        ...

    def caveat(self) -> str | None:
        """What a user should be warned about."""
        ...


@dataclass(frozen=True)
class VideoClip:
    """The images of `frames` rows, in a video file."""

    path: Path
    frames: int
    fps: float
    # In a file that episodes share: the seconds at which this one starts and, if known, ends.
    span: tuple[float, float | None] | None = None

    @property
    def start(self) -> int:
        """The number in the file of its first frame."""
        return round(self.span[0] * self.fps) if self.span else 0

    @property
    def files(self) -> list[Path]:
        return [self.path]

    @cached_property
    def address(self) -> str:
        return ascii((str(self.path.resolve()), self.start, self.frames))

    def read(self, numbers: Sequence[int], box: Size) -> Iterator[Pixels]:
        last = self.start + self._frames_present() - 1
        clamped = np.minimum(np.add(numbers, self.start), last)
        distinct, repeats = np.unique(clamped, return_counts=True)
        images = read_frames(self.path, distinct.tolist(), box)
        for image, count in zip(images, repeats, strict=True):
            yield from [image] * count

    def caveat(self) -> str | None:
        present = self._frames_present()
        if present == self.frames:
            return None
        return f"{self._counts(present)}, so its last frame is used twice."

    def _frames_present(self) -> int:
        """Cutting a video often loses its last frame. A larger loss means a wrong video."""
        present = min(self.frames, max(0, video_index(self.path).frames - self.start))
        if present < max(1, self.frames - 1):
            raise DataError(
                f"{self._counts(present)}. Restore the video, or add the episode to "
                "excluded_episodes."
            )
        return present

    def _counts(self, present: int) -> str:
        return (
            f"the table has {self.frames} rows, but {self.path} has {present} frames "
            f"from frame {self.start} on"
        )


@dataclass(frozen=True)
class TableClip:
    """Images in parquet cells. A cell that holds only a path is read from under `folder`."""

    parts: Sequence[Cells]
    folder: Path | None = None

    @property
    def frames(self) -> int:
        return sum(len(part.rows) for part in self.parts)

    @property
    def files(self) -> list[Path]:
        return [part.path for part in self.parts]

    @cached_property
    def address(self) -> str:
        return ascii([(str(path.resolve()), column, rows) for path, column, rows in self.parts])

    def read(self, numbers: Sequence[int], box: Size) -> Iterator[Pixels]:
        first = 0
        for path, column, rows in self.parts:
            wanted = [rows[number - first] for number in numbers if 0 <= number - first < len(rows)]
            for row, cell in zip(wanted, parquet_cells(path, column, wanted), strict=True):
                place = f"row {row} of {path}"
                yield load_image(cell, box, folder=self.folder or path.parent, place=place)
            first += len(rows)

    def caveat(self) -> None:
        return None


@dataclass(frozen=True)
class ImageClip:
    """Images in any sequence: arrays, tensors, Pillow images, encoded bytes or paths.

    Only those that a batch needs are taken from it, so it may load them lazily.
    """

    images: Any
    address = ""

    @property
    def frames(self) -> int:
        return len(self.images)

    @property
    def files(self) -> list[Path]:
        return []

    def read(self, numbers: Sequence[int], box: Size) -> Iterator[Pixels]:
        for number in numbers:
            yield load_image(self.images[number], box, folder=None, place=f"frame {number}")

    def caveat(self) -> None:
        return None


@dataclass(frozen=True)
class NamedClip:
    """A clip whose errors and caveats begin with `place`, such as "lab/arm, episode 3, wrist"."""

    place: str
    clip: Clip

    @property
    def frames(self) -> int:
        return self.clip.frames

    @property
    def files(self) -> list[Path]:
        return self.clip.files

    @property
    def address(self) -> str:
        return self.clip.address

    def read(self, numbers: Sequence[int], box: Size) -> Iterator[Pixels]:
        with naming(self.place):
            yield from self.clip.read(numbers, box)

    def caveat(self) -> str | None:
        with naming(self.place):
            caveat = self.clip.caveat()
        return caveat and f"{self.place}: {caveat}"
