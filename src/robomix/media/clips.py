"""Runs of images that are read and cached together: one camera in one episode, as a rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from robomix.errors import DataError
from robomix.media.images import Cells, Pixels, Size, load_image, parquet_cells
from robomix.media.video import read_frames, video_index


class Clip(Protocol):
    """Picklable and small, so that another machine can decode it."""

    @property
    def frames(self) -> int: ...

    @property
    def files(self) -> list[Path]:
        """What it is read from."""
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
    """`frames` frames of a video, from frame `start` on."""

    place: str
    path: Path
    start: int
    frames: int

    @property
    def files(self) -> list[Path]:
        return [self.path]

    @cached_property
    def address(self) -> str:
        return ascii((str(self.path.resolve()), self.start, self.frames))

    def read(self, numbers: Sequence[int], box: Size) -> Iterator[Pixels]:
        try:
            last = self.start + self._frames_present() - 1
            clamped = np.minimum(np.add(numbers, self.start), last)
            distinct, repeats = np.unique(clamped, return_counts=True)
            images = read_frames(self.path, distinct.tolist(), box)
            for image, count in zip(images, repeats, strict=True):
                yield from [image] * count
        except DataError as error:
            raise DataError(f"{self.place}: {error}") from error

    def caveat(self) -> str | None:
        present = self._frames_present()
        if present == self.frames:
            return None
        return f"{self.place}: {self._counts(present)}, so its last frame is used twice."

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

    place: str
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
                place = f"{self.place}, row {row} of {path}"
                yield load_image(cell, box, folder=self.folder or path.parent, place=place)
            first += len(rows)

    def caveat(self) -> None:
        return None
