"""Cameras that are black for a whole episode, as the placeholders in Bridge are, count as absent.

A batch's images are there already, so they say for free which episodes could be blank: only those
that gave a dark image. Each such episode is then judged once, from the dataset's images. The
verdict therefore depends neither on the frame cache nor on which samples came first.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from robomix.media import NamedClip, Pixels, Size
from robomix.mixture import Entry, RobotEntry
from robomix.transforms import Ints

# The brightest value of a blank episode, which allows for the rounding of a video codec.
_BLANK = 2
# A blank image stays below this, even after the JPEG storage of the frame cache.
_DARK = 16
# A first look takes about this many pixels along each side of an image.
_GLANCE = 4


class _Camera(Protocol):
    def clip(self, number: int) -> NamedClip | None: ...


class BlankCameras:
    """Finds the blank images of batches. Threads can share it.

    Args:
        cameras: by the number of their entry, and then by their own number.
    """

    def __init__(
        self, entries: Sequence[Entry], cameras: Mapping[int, Mapping[int, _Camera]]
    ) -> None:
        # The first conventions showed a blank camera like any other.
        self._entries: Mapping[int, RobotEntry] = {
            number: entry
            for number, entry in enumerate(entries)
            if isinstance(entry, RobotEntry) and entry.config.conventions >= 2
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
            place = dataset, camera, episode
            if place not in self._verdicts:
                clip = self._cameras[dataset][camera].clip(episode)
                self._verdicts[place] = clip is not None and _is_blank(clip, (height, width))
            if self._verdicts[place]:
                images[sample, :, slot], boxes[sample, :, slot] = 0, 0


def is_blank_image(pixels: Pixels) -> bool:
    """Whether an image, or each of several, is black."""
    return bool(pixels.max() <= _BLANK)


def _is_blank(clip: NamedClip, box: Size) -> bool:
    """This stops at the first image that shows anything."""
    # A clip that knows which of its images are stored identically spares decoding the repeats.
    numbers = getattr(clip.clip, "distinct_numbers", range(clip.frames))
    return all(map(is_blank_image, clip.read(numbers, box)))
