"""The memory of a batch's images, used again once nobody holds it.

Fresh memory is mapped page by page as it is first written. That costs as much as copying a cached
frame, and threads take turns at it.
"""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from robomix.base.jit import kernel

# Enough for the batches that one loop lets go of together. More are simply freed.
_MOST_IDLE = 4


class ImageBuffers:
    """Threads can share it."""

    def __init__(self, most_idle: int | None = _MOST_IDLE) -> None:
        self._idle: deque[NDArray[np.uint8]] = deque(maxlen=most_idle)

    def take(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """An array with any contents. Its memory returns when its last view or tensor is gone."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        try:
            memory = self._idle.pop()
        except IndexError:
            memory = np.empty(size, np.uint8)
        if len(memory) != size:
            memory = np.empty(size, np.uint8)
        # NumPy gives every view of this array the array itself as its base, since its own is none.
        lent = np.frombuffer(memory.data, dtype)
        weakref.finalize(lent, self._idle.append, memory).atexit = False
        return lent.reshape(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageBuffers, ()


def blacken_around(canvases: NDArray[np.uint8], boxes: NDArray[np.int64]) -> None:
    """`boxes` has the top, left, height and width of each canvas's picture."""
    height, width, _ = canvases.shape[-3:]
    _blacken_around(canvases.reshape(-1, height * width * 3), 3 * width, boxes.reshape(-1, 4))


@kernel
def _blacken_around(canvases: NDArray[np.uint8], stride: int, boxes: NDArray[np.int64]) -> None:
    for number in range(len(canvases)):
        canvas, (top, left, height, width), end = canvases[number], boxes[number], 0
        for row in range(top, top + height):
            start = row * stride + 3 * left
            canvas[end:start] = 0
            end = start + 3 * width
        canvas[end:] = 0
