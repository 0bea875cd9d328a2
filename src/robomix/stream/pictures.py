"""The images of a batch: each distinct frame is read once, in file order, and put in its places."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from robomix import limits
from robomix.errors import ConfigError
from robomix.media import Augmentation, FrameCache, Pixels, Size, centre
from robomix.mixture import Entry, VqaEntry
from robomix.storage import cache_dir
from robomix.stream.cameras import cameras_of
from robomix.stream.order import Ints

_LONGEST_SIDE = 8192
_MOST_CAMERAS = 100


def checked_size(image_size: object) -> Size:
    """`image_size` as (height, width); one number means a square."""
    sides = list(image_size) if isinstance(image_size, tuple | list) else [image_size] * 2
    if len(sides) != 2:
        raise ConfigError(f"image_size must be (height, width) or None, not {image_size!r}.")
    height, width = (limits.whole_number("image_size", side, 1, _LONGEST_SIDE) for side in sides)
    return height, width


def checked_cameras(max_cameras: object) -> int | None:
    if max_cameras is None:
        return None
    return limits.whole_number("max_cameras", max_cameras, 1, _MOST_CAMERAS)


class Pictures:
    """Reads the cameras of the entries numbered `used`. The slots cover all of `entries`."""

    def __init__(
        self,
        entries: Sequence[Entry],
        used: Sequence[int],
        *,
        size: Size,
        max_cameras: int | None,
        augment: bool,
    ) -> None:
        self.size = size
        last_slots = [0 if isinstance(e, VqaEntry) else max(e.cameras, default=-1) for e in entries]
        self.slots = min(max(last_slots) + 1, max_cameras or _MOST_CAMERAS)
        self._store = FrameCache(cache_dir(), size)
        self._cameras = {number: cameras_of(entries[number], max_cameras) for number in used}
        self._augmentations = {
            number: Augmentation.of(entries[number].config.image_transforms, entries[number].name)
            for number in (used if augment else ())
        }

    def read(
        self, datasets: Ints, rows: Ints, keys: NDArray[np.uint64]
    ) -> tuple[Pixels, NDArray[np.bool_]]:
        """Images (n, history, camera, height, width, 3) of `rows` (n, history), and their mask.

        `keys` seed the augmentation, which is the same along a sample's history.
        """
        images = np.zeros((*rows.shape, self.slots, *self.size, 3), np.uint8)
        mask = np.zeros((len(rows), self.slots), bool)
        for dataset in np.unique(datasets).tolist():
            samples = np.flatnonzero(datasets == dataset)
            places = _places(samples, rows[samples])
            augmentation = self._augmentations.get(dataset)
            for slot, camera in self._cameras[dataset].items():
                mask[samples, slot] = True
                frames = camera.read(np.array(list(places)), self._store)
                for image, row_places in zip(frames, places.values(), strict=True):
                    for sample, step in row_places:
                        key = int(keys[sample]), slot
                        shown = augmentation.apply(image, key) if augmentation else image
                        centre(images[sample, step, slot], shown)
        return images, mask


def _places(samples: Ints, rows: Ints) -> dict[int, list[tuple[int, int]]]:
    """Each distinct row, in ascending order, with the samples and history steps that show it."""
    places: dict[int, list[tuple[int, int]]] = {}
    for sample, history in zip(samples.tolist(), rows.tolist(), strict=True):
        for step, row in enumerate(history):
            places.setdefault(row, []).append((sample, step))
    return dict(sorted(places.items()))
