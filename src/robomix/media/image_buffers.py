"""Reuse of the memory that holds a batch's images.

Fresh memory is mapped page by page as it is first written. That costs as much as copying a cached
frame, and threads cannot do it in parallel.
"""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from robomix.base.jit import kernel

# Enough for the batches that one loop releases at the same time. Any more are freed.
_MAX_IDLE = 4


class ImageBuffers:
    """Thread-safe pool of reusable image buffers, which keeps at most `most_idle` unused ones."""

    def __init__(self, most_idle: int | None = _MAX_IDLE) -> None:
        self._idle: deque[NDArray[np.uint8]] = deque(maxlen=most_idle)

    def take(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Return an uninitialized array. It goes back to the pool when its last view is deleted."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        try:
            memory = self._idle.pop()
        except IndexError:
            memory = np.empty(size, np.uint8)
        if len(memory) != size:
            memory = np.empty(size, np.uint8)
        # Every view of this array has the array as its base, so the finalizer waits for all views.
        lent = np.frombuffer(memory.data, dtype)
        weakref.finalize(lent, self._idle.append, memory).atexit = False
        return lent.reshape(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageBuffers, ()


def blacken_around(images: NDArray[np.uint8], boxes: NDArray[np.int64]) -> None:
    """Set the letterbox bars of `(..., height, width, 3)` images to black, in place.

    `boxes` is `(..., 4)`, with the top, left, height and width of each image's content.
    """
    height, width, _ = images.shape[-3:]
    _blacken_around(images.reshape(-1, height * width * 3), 3 * width, boxes.reshape(-1, 4))


@kernel
def _blacken_around(images: NDArray[np.uint8], stride: int, boxes: NDArray[np.int64]) -> None:
    for number in range(len(images)):
        image = images[number]
        top, left, height, width = boxes[number]
        end = 0
        for row in range(top, top + height):
            start = row * stride + 3 * left
            image[end:start] = 0
            end = start + 3 * width
        image[end:] = 0
