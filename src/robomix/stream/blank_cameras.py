"""Treating cameras that are black for a whole episode, like Bridge's placeholders, as absent.

Only an episode that gave a dark image in some batch can be blank, and that test is almost free.
Each such episode is then checked once, from the dataset's own images. The result therefore depends
neither on the frame cache nor on which samples came first.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from robomix.media import AbsentClip, NamedClip, Pixels, Size
from robomix.mixture import Entry, RobotEntry
from robomix.transforms import Ints

# The brightest value of a blank episode, which allows for the rounding of a video codec.
_BLANK = 2
# A blank image stays below this, even after the lossy storages of the frame cache.
_DARK = 16
# The quick test for darkness reads about this many pixels along each side of an image.
_GLANCE = 4


class _Camera(Protocol):
    def clip(self, number: int) -> NamedClip | None: ...


class BlankCameras:
    """Thread-safe detector of blank cameras in batches.

    Args:
        entries: the mixture's entries.
        cameras: the cameras, by the index of their entry and then by their own number.
    """

    def __init__(
        self, entries: Sequence[Entry], cameras: Mapping[int, Mapping[int, _Camera]]
    ) -> None:
        self._entries: Mapping[int, RobotEntry] = {
            number: entry
            for number, entry in enumerate(entries)
            if isinstance(entry, RobotEntry) and hides_blank_cameras(entry)
        }
        self._cameras = cameras
        self._verdicts: dict[tuple[int, int, int], bool] = {}

    def hide(self, images: Pixels, boxes: Ints, datasets: Ints, cameras: Ints, rows: Ints) -> None:
        """Make each blank image absent: its pixels and its box become zeros.

        Args:
            images: (n, history, slots, height, width, 3), black around the boxes.
            boxes: (n, history, slots, 4), each image's top, left, height and width.
            datasets: (n,), each sample's entry.
            cameras: (n, slots), the number of the camera in each slot.
            rows: (n, history), the rows of that entry.
        """
        height, width = images.shape[3:5]
        down, across = (-(-side // _GLANCE) for side in (height, width))
        glance = images[:, 0, :, down // 2 :: down, across // 2 :: across].max(axis=(2, 3, 4))
        for sample, slot in np.argwhere((glance < _DARK) & (boxes[:, 0, :, 2] > 0)).tolist():
            dataset = int(datasets[sample])
            if dataset not in self._entries or images[sample, 0, slot].max() >= _DARK:
                continue
            episodes, _ = self._entries[dataset].locate(rows[sample, :1])
            camera, episode = int(cameras[sample, slot]), int(episodes[0])
            key = dataset, camera, episode
            if key not in self._verdicts:
                clip = self._cameras[dataset][camera].clip(episode)
                self._verdicts[key] = clip is not None and is_blank_clip(clip, (height, width))
            if self._verdicts[key]:
                images[sample, :, slot], boxes[sample, :, slot] = 0, 0


def hides_blank_cameras(entry: RobotEntry) -> bool:
    """Under version 1 of the conventions, a blank camera is shown like any other."""
    return entry.config.conventions >= 2


def is_blank_image(pixels: Pixels) -> bool:
    """Whether an image, or each of several, is black."""
    return bool(pixels.max() <= _BLANK)


def is_blank_clip(clip: NamedClip, box: Size) -> bool:
    """Whether every image of the clip is black. It stops at the first one that is not."""
    if isinstance(clip.clip, AbsentClip):
        return clip.clip.brightest <= _BLANK
    # If a clip knows which of its images are identical, the repeats need not be decoded.
    numbers = getattr(clip.clip, "distinct_numbers", range(clip.frames))
    return all(map(is_blank_image, clip.read(numbers, box)))
